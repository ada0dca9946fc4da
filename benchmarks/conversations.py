"""CPU to read six runs into turns and assemble them, and to redact worst-case text."""

import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from monitor.domain.conversation import Trace
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.redaction import Redactor
from monitor.transcripts.turns import parse_turn

CONVERSATION_COUNT = 300
USER_MESSAGES = [
    "My parcel for order {} was due on Monday and the courier says it never left your depot.",
    "That link only shows an empty page for me. Could you look into request {} once more?",
    "Understood. Will the money for {} go back to the same account, and roughly when?",
    "Since changing my password I get locked out every morning. My customer id is {}.",
    "I sent the form back last week under {} but nobody has been in touch about it since.",
]
AGENT_MESSAGE = (
    "Thank you for waiting while I checked. I found the record under {} and have asked our team to "
    "put it right, which usually takes two working days. May I help with anything more?"
)
WORST_CASE_TEXTS = {
    "prose": "Nothing to hide in this sentence. ",
    "JSON with ids and dates": '{"id": "4983901480", "on": "2026-05-15"}, ',
    "e-mail addresses": "ann@example.com ",
    "spaced digits": "4111 ",
    "names of secrets": "pw .",
}

Chat = list[dict[str, Any]]
redact = Redactor(b"benchmark")


def to_graph_state(chat: Chat) -> Chat:
    message_types = {"user": "human", "assistant": "ai"}
    extras: dict[str, Any] = {"additional_kwargs": {}, "response_metadata": {}}
    return [
        {
            "type": message_types[message["role"]],
            "content": message["content"],
            "id": f"lc-{index:033}",
            **extras,
        }
        for index, message in enumerate(chat)
    ]


#: From the chat so far, a run's input and output messages.
PAYLOAD_FORMATS: dict[str, Callable[[Chat], tuple[Chat, Chat]]] = {
    "new messages only": lambda chat: (chat[-2:-1], chat[-1:]),
    "whole history in": lambda chat: (chat[:-1], chat[-1:]),
    "whole history out (LangGraph)": lambda chat: (chat[-2:-1], to_graph_state(chat)),
}


def build_traces(payload_format: str, rng: random.Random) -> list[Trace]:
    chat: Chat = []
    traces = []
    for turn in range(6):
        for role, text in (("user", rng.choice(USER_MESSAGES)), ("assistant", AGENT_MESSAGE)):
            chat.append({"role": role, "content": text.format(rng.randrange(10**5, 10**6))})
        inputs, outputs = PAYLOAD_FORMATS[payload_format](chat)
        traces.append(
            Trace(
                id=str(turn),
                thread_id="t",
                started_at=turn,
                ended_at=turn + 1,
                inputs={"messages": inputs},
                outputs={"messages": outputs},
                metadata={"thread_id": "t", "ls_method": "traceable"},
            )
        )
    return traces


def assemble_threads(threads: list[list[Trace]]) -> None:
    for traces in threads:
        assert len(assemble_transcript([parse_turn(trace, redact) for trace in traces])) == 12


def measure_min_milliseconds(action: Callable[[], object], round_count: int) -> float:
    durations = []
    for _ in range(round_count):
        start = time.process_time()
        action()
        durations.append(time.process_time() - start)
    return min(durations) * 1000


def main() -> None:
    rng = random.Random(1)
    for payload_format in PAYLOAD_FORMATS:
        threads = [build_traces(payload_format, rng) for _ in range(CONVERSATION_COUNT)]
        milliseconds = (
            measure_min_milliseconds(partial(assemble_threads, threads), 9) / CONVERSATION_COUNT
        )
        print(f"{payload_format:32}{milliseconds:8.2f} ms a conversation")
    for name, pattern in WORST_CASE_TEXTS.items():
        small, large = (
            measure_min_milliseconds(partial(redact, pattern * (size // len(pattern))), 3)
            for size in (10_000, 100_000)
        )
        print(f"{name:32}{small:8.2f} ms for 10,000 characters, {large:.1f} ms for 100,000")


if __name__ == "__main__":
    main()
