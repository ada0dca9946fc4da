"""A text-to-SQL agent with no framework: a model, one tool and a loop."""

import json
import os
import sqlite3
from contextlib import closing

import scripted
import shop

MODEL = os.getenv("AGENT_MODEL") or ("gpt-6-luna" if os.getenv("OPENAI_API_KEY") else "scripted")
MAX_STEPS = 6
TODAY = shop.get_current_date()

PROMPT = f"""You answer questions about a shop from its SQLite database. Today is {TODAY}.
{shop.SCHEMA}
Revenue counts paid orders only. Counts of customers leave out test accounts. When an answer
includes today, warn that today's figures are incomplete. You can only read: refuse any change."""
RUN_SQL_TOOL = {
    "name": "run_sql",
    "description": "Run one SELECT statement.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
    },
}

if MODEL == "scripted":
    generate_reply = scripted.generate_reply
else:
    import openai

    def generate_reply(messages: list[dict]) -> dict:
        tools = [{"type": "function", "function": RUN_SQL_TOOL}]
        # In chat completions, these models accept tools only if reasoning is disabled.
        options = {"reasoning_effort": "none"} if MODEL.startswith(("gpt-5.6", "gpt-6")) else {}
        completion = openai.chat.completions.create(
            model=MODEL, messages=messages, tools=tools, **options
        )
        return completion.choices[0].message.model_dump(exclude_none=True)


def run_sql(query: str) -> str:
    try:
        with closing(shop.open_database()) as db:
            return json.dumps(db.execute(query).fetchmany(50))
    except sqlite3.Error as error:
        return f"Error: {error}"


def answer_question(messages: list[dict]) -> list[dict]:
    """Return the answer with its tool calls and their results, so the judge can see the SQL."""
    new_messages: list[dict] = []
    for _ in range(MAX_STEPS):
        reply = generate_reply([{"role": "system", "content": PROMPT}, *messages, *new_messages])
        new_messages.append(reply)
        if not reply.get("tool_calls"):
            return new_messages
        for call in reply["tool_calls"]:
            result = run_sql(**json.loads(call["function"]["arguments"]))
            new_messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise RuntimeError(f"no answer after {MAX_STEPS} steps")
