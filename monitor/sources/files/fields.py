"""The names that files use for each field and role, and the user's own mapping of others."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from monitor.domain.errors import MonitorError
from monitor.domain.json import decode_json
from monitor.transcripts.message_formats import ROLE_ALIASES, has_known_role

_THREAD_NOUNS = (
    "thread conversation session chat dialogue dialog conv convo ticket case interaction"
)
_THREAD_NAMES = " ".join(
    noun + suffix for suffix in ("id", "uuid", "key", "number") for noun in _THREAD_NOUNS.split()
)
#: The normalized names of each field, in order of preference.
_FIELD_NAMES = frozendict(
    (field, tuple(names.split()))
    for field, names in {
        "id": f"{_THREAD_NAMES} conversation thread session chat ticket id",
        "messages": "messages conversations conversation chat turns dialogue dialog transcript "
        "chathistory history",
        "role": "role messagerole authorrole senderrole sendertype authortype speakerrole "
        "speakertype from speaker sender author actor who participant direction",
        "content": "content text message messagetext messagecontent body messagebody utterance "
        "value msg",
        "request": "usermessage userinput usertext customermessage question query prompt input "
        "user",
        "reply": "assistantmessage agentmessage botmessage assistantresponse agentresponse "
        "botresponse agentreply botreply answer response reply completion output assistant bot",
        "timestamp": "timestamp createdat sentat createtime createdtime creationtime created "
        "createdon createddate datecreated datetime ts senttime sent messagetime "
        "messagetimestamp eventtime timestamputc createdatutc timestampms insertedat "
        "startedat starttime startdate started date time",
        "index": "messageindex messagenumber turnindex turnnumber turn sequence seq position index",
        "tool": "toolname tool functionname",
    }.items()
)
#: The fields that `--column` can name.
MAPPABLE_FIELDS = tuple(_FIELD_NAMES)
_FIELD_SYNONYMS = frozendict(
    dict.fromkeys(["threadid", "conversationid", "sessionid", "thread", "conversation"], "id")
    | {"text": "content", "message": "content", "time": "timestamp"}
)
_ROLES = frozendict(
    dict.fromkeys(["client", "visitor", "enduser", "contact", "caller", "guest"], "user")
    | dict.fromkeys(["requester", "employee", "inbound", "incoming", "prompter"], "user")
    | dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "claude", "gemini", "llm"], "assistant")
    | dict.fromkeys(["aiagent", "aiassistant", "virtualagent", "support"], "assistant")
    | dict.fromkeys(["outbound", "outgoing"], "assistant")
    | dict.fromkeys(["observation", "toolresult", "toolresponse", "functionresponse"], "tool")
    | {"functioncall": "function_call", "toolcall": "function_call"}
)
_TARGET_ROLES = ("user", "assistant", "tool", "system")
#: The keys that message readers expect in this spelling.
_MESSAGE_KEYS = frozendict(
    (key.replace("_", ""), key)
    for key in ("role", "content", "text", "type", "id", "name", "tool_calls", "tool_call_id")
)
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `name` without case, spaces and punctuation, so that its spellings are equal.

    A leading underscore stays, because a record may have both `id` and a database's `_id`.
    """
    prefix = "_" if name.startswith("_") else ""
    return prefix + _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name)).casefold()


class FieldMap:
    """Finds the fields of records. `columns` and `roles` take precedence over the usual names."""

    def __init__(
        self, columns: Mapping[str, str] = frozendict(), roles: Mapping[str, str] = frozendict()
    ) -> None:
        self.columns = columns
        self._names = _FIELD_NAMES | {
            field: (normalize_name(name),) for field, name in columns.items()
        }
        self._roles = _ROLES | {normalize_name(name): role for name, role in roles.items()}
        self._find_keys = lru_cache(maxsize=256)(self._match_keys)

    @classmethod
    def from_options(cls, columns: Iterable[str], roles: Iterable[str]) -> FieldMap:
        """Parse the values of `--column` and `--role`. Raises `MonitorError`."""
        names_by_field, roles_by_name = {}, {}
        for option in columns:
            field, separator, name = option.partition("=")
            field = _FIELD_SYNONYMS.get(normalize_name(field), normalize_name(field))
            if not separator or field not in MAPPABLE_FIELDS:
                raise MonitorError(
                    f"--column {option!r} is invalid. Expected FIELD=NAME, where FIELD is one of "
                    f"{', '.join(MAPPABLE_FIELDS)}."
                )
            names_by_field[field] = name
        for option in roles:
            name, separator, role = option.rpartition("=")
            if not separator or normalize_name(role) not in _TARGET_ROLES:
                raise MonitorError(
                    f"--role {option!r} is invalid. Expected NAME=ROLE, where ROLE is one of "
                    f"{', '.join(_TARGET_ROLES)}."
                )
            roles_by_name[name] = normalize_name(role)
        return cls(names_by_field, roles_by_name)

    def find_keys(self, keys: Collection[str]) -> Mapping[str, tuple[str, ...]]:
        """Return those of `keys` that each field may have, in order of preference."""
        return self._find_keys(tuple(keys))

    def _match_keys(self, keys: tuple[str, ...]) -> Mapping[str, tuple[str, ...]]:
        keys_by_name = {normalize_name(key): key for key in reversed(keys)}
        mapped_names = set(map(normalize_name, self.columns.values()))
        keys_by_field = {
            field: tuple(
                keys_by_name[name]
                for name in names
                if name
                and name in keys_by_name
                and (field in self.columns or name not in mapped_names)
            )
            for field, names in self._names.items()
        }
        return {field: matches for field, matches in keys_by_field.items() if matches}

    def get_value(self, record: Mapping[str, Any], field: str) -> Any:
        """Return the first value of `field` in `record` that is not blank, or None."""
        for key in self.find_keys(record).get(field, ()):
            if record[key] not in (None, ""):
                return record[key]
        return None

    def find_message_list(self, record: Mapping[str, Any]) -> Any:
        """Return the list of messages in `record`, which may be JSON text, or None."""
        for key in self.find_keys(record).get("messages", ()):
            value = record[key]
            if isinstance(value, list) or normalize_name(key) == "messages":
                return value
            if isinstance(value, str) and value.startswith("[{"):
                return value
        return None

    def read_conversation(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Return the id, messages, timestamp, metadata and labels of a whole conversation."""
        fields = {normalize_name(key): value for key, value in record.items()}
        metadata = fields.get("metadata")
        thread_id = None if "id" in self.columns else fields.get("id")
        if thread_id in (None, ""):
            values = (record[key] for key in self.find_keys(record).get("id", ()))
            thread_id = next((value for value in values if isinstance(value, str | int)), None)
        timestamp = self._get_timestamp(record)
        return {
            "id": thread_id,
            "messages": self.find_message_list(record),
            "timestamp": timestamp,
            "metadata": metadata,
            "labels": fields.get("labels"),
        }

    def read_message(self, item: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of `item` whose role, content and timestamp are under those keys."""
        message = {
            _MESSAGE_KEYS.get(normalize_name(key), key): value for key, value in item.items()
        }
        keys = self.find_keys(item)
        message["timestamp"] = self._get_timestamp(item)
        if not message["timestamp"] and isinstance(metadata := item.get("metadata"), dict):
            message["timestamp"] = self._get_timestamp(metadata)
        if role := self._find_role(item, keys.get("role", ()), has_known_role(message)):
            message["role"] = role
        content_keys = keys.get("content", ())
        if content_keys and ("content" in self.columns or "content" not in message):
            message["content"] = item[content_keys[0]]
        if message.get("role") == "tool" and (name := self.get_value(item, "tool")):
            message["name"] = name
        if role == "function_call" and "content" in message:
            return _build_call_message(message, self.get_value(item, "tool"))
        return message

    def _find_role(self, item: Mapping[str, Any], keys: Iterable[str], is_known: bool) -> str:
        """Return the first known role under `keys`. Another key may hold a person's name."""
        unknown_role = ""
        for key in keys:
            value = item[key]
            if isinstance(value, dict):
                value = value.get("role") or value.get("type")
            if isinstance(value, str | int):
                name = normalize_name(str(value))
                if role := self._roles.get(name) or (name if name in ROLE_ALIASES else ""):
                    return role
                unknown_role = unknown_role or str(value)
        return "" if is_known else unknown_role

    def _get_timestamp(self, record: Mapping[str, Any]) -> Any:
        keys = self.find_keys(record).get("timestamp", ())
        values = {normalize_name(key): record[key] for key in keys if record[key] not in (None, "")}
        if list(values) == ["date", "time"] and re.match(r"\s*\d\d?:", str(values["time"])):
            return f"{values['date']} {values['time']}"
        if list(values) == ["date", "time"]:
            return values["time"]
        return next(iter(values.values()), None)


def _build_call_message(message: dict[str, Any], tool_name: Any) -> dict[str, Any]:
    """Convert a message whose content is a tool call, as in ShareGPT, or its arguments."""
    calls = message["content"]
    if isinstance(calls, str):
        try:
            calls = decode_json(calls.encode())
        except ValueError:
            calls = {"name": calls}
    if tool_name := tool_name or message.get("name"):
        calls = {"name": tool_name, "arguments": message["content"]}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": calls if isinstance(calls, list) else [calls],
        "timestamp": message["timestamp"],
    }
