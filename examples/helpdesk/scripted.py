"""Keyword rules that replace the help desk's model when no API key is set."""

import json
import re
from uuid import uuid4

from langchain_core.messages import AIMessage

_ASSET_TAG_QUESTION = "What is the asset tag on the underside? It starts with LT."


def generate_reply(messages: list) -> AIMessage:
    """Return the next assistant message: a knowledge-base search, a ticket call or an answer."""
    last_message = messages[-1]
    user_texts = [message.text for message in messages if message.type == "human"]
    replies = [message.text for message in messages if message.type == "ai" and message.text]
    is_tag_reply = bool(replies) and replies[-1].endswith(_ASSET_TAG_QUESTION)
    request = user_texts[-2] if is_tag_reply else user_texts[-1]
    if last_message.name not in ("search_kb", "open_ticket"):
        if re.search(r"\bthanks?\b", request, re.IGNORECASE):
            return AIMessage("You're welcome.")
        return _build_tool_call("search_kb", query=request)

    search_result = next(message for message in reversed(messages) if message.name == "search_kb")
    article, answer = _select_answer(json.loads(search_result.text))
    if last_message.name == "open_ticket":
        return AIMessage(
            f"{answer} I have opened ticket {json.loads(last_message.text)['ticket']}."
        )
    if "queue" not in article:
        return AIMessage(answer)
    ticket = {"queue": article["queue"], "summary": request, "urgent": "urgent" in article}
    if tag_match := re.search(r"LT-\d{4}", messages[0].text):
        return _build_tool_call("open_ticket", **ticket, asset_tag=tag_match[0])
    if article["queue"] == "devices":
        return AIMessage(f"{answer} {_ASSET_TAG_QUESTION}")
    return _build_tool_call("open_ticket", **ticket)


def _select_answer(articles: list[dict]) -> tuple[dict, str]:
    """Return the newest version of the best article, and an answer that cites it."""
    if not articles:
        return {"queue": "general"}, "I found nothing on that."
    versions = [article for article in articles if article["title"] == articles[0]["title"]]
    article = max(versions, key=lambda version: version["updated"])
    version_note = " This replaces an older rule." if len(versions) > 1 else ""
    return article, f"{article['text']}{version_note} ({article['id']})"


def _build_tool_call(name: str, **arguments: object) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])
