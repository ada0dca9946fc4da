"""Manifests: judges as the serialized LangChain objects that LangSmith's registry stores."""

from typing import Any

from monitor.domain.judge import Judge
from monitor.judges.core.prompt import build_hosted_rubric, build_response_schema, build_rubric

type Manifest = dict[str, Any]

#: LangSmith names feedback after the schema's keys. The daemon never reads a `monitor.` key as a
#: user's rating, and the keys that it writes have no second dot.
HOSTED_KEY_PREFIX = "monitor.hosted."
#: The variable that the multi-turn evaluator fills with a thread's messages.
THREAD_VARIABLE = "all_messages"

_NON_SIGNAL_KEYS = frozenset({"reasoning", "evidence", "comment"})


def build_daemon_manifest(judge: Judge) -> Manifest:
    """Build the manifest of a judge that the daemon runs. Without a model, LangSmith cannot."""
    return _serialize_prompt(build_rubric(judge), "transcript", build_response_schema(judge))


def build_hosted_manifest(judge: Judge, reasoning_effort: str | None) -> Manifest:
    """Build a manifest that includes the model, since an evaluator reads it from the commit."""
    response_schema = build_response_schema(judge)
    properties = {"comment": {"type": "string", "description": "The reasoning."}}
    for name in judge.signals:
        description = {"description": f"The {name}."}
        properties[HOSTED_KEY_PREFIX + name] = response_schema["properties"][name] | description
    response_schema |= {"properties": properties, "required": list(properties)}
    model = _serialize_object(
        "langchain.chat_models.openai.ChatOpenAI",
        model=judge.model,
        openai_api_key={"lc": 1, "type": "secret", "id": ["OPENAI_API_KEY"]},
        store=False,
        **({"reasoning_effort": reasoning_effort} if reasoning_effort else {}),
    )
    rubric = build_hosted_rubric(judge, HOSTED_KEY_PREFIX)
    prompt = _serialize_prompt(rubric, THREAD_VARIABLE, response_schema)
    return _serialize_object("langchain.schema.runnable.RunnableSequence", first=prompt, last=model)


def extract_signal_names(manifest: Manifest | None) -> frozenset[str]:
    """Return the signal names in `manifest`, or none if it was edited to another structure."""
    try:
        prompt = (manifest or {})["kwargs"].get("first", manifest)
        keys = prompt["kwargs"]["schema_"]["properties"].keys()
    except LookupError, TypeError, AttributeError:
        return frozenset()
    return frozenset(key.removeprefix(HOSTED_KEY_PREFIX) for key in keys - _NON_SIGNAL_KEYS)


def _serialize_prompt(rubric: str, variable: str, response_schema: dict[str, Any]) -> Manifest:
    # A literal message, not a template, so that braces in the rubric are not interpreted.
    system_message = _serialize_object("langchain.schema.messages.SystemMessage", content=rubric)
    # Three braces, since two would escape the transcript as HTML.
    template = _serialize_object(
        "langchain.prompts.prompt.PromptTemplate",
        input_variables=[variable],
        template="{{{" + variable + "}}}",
        template_format="mustache",
    )
    human_message = _serialize_object(
        "langchain.prompts.chat.HumanMessagePromptTemplate", prompt=template
    )
    return _serialize_object(
        "langchain_core.prompts.structured.StructuredPrompt",
        input_variables=[variable],
        messages=[system_message, human_message],
        schema_={
            "title": "verdict",
            "description": "The verdict on the conversation.",
            **response_schema,
        },
    )


def _serialize_object(class_path: str, **arguments: object) -> Manifest:
    return {"lc": 1, "type": "constructor", "id": class_path.split("."), "kwargs": arguments}
