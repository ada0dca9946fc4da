"""The size and CPU time of one judge call, on twelve messages and a server with no latency."""

import asyncio
import time
from contextlib import aclosing

from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.conversation import Message
from monitor.domain.json import encode_json
from monitor.domain.judge import Judge
from monitor.judges.backends.openai.backend import OpenAIBackend
from monitor.judges.core import prompt
from monitor.judges.loader import load_judge_files
from tests.support.openai import FakeOpenAI
from tests.support.servers import serve_app

MESSAGES = [Message("user", "word " * 18), Message("assistant", "word " * 39)] * 6
CONCURRENCY, CALLS_PER_WORKER = 32, 60


async def measure_call_milliseconds(judge, url):
    backend = OpenAIBackend(judge.model, api_key=None, base_url=url, concurrency=CONCURRENCY)

    async def make_calls(call_count):
        for _ in range(call_count):
            await backend.judge_transcript(judge, MESSAGES)

    async with aclosing(backend):
        await make_calls(1)
        # This thread's time, which leaves out the server's.
        start = time.thread_time()
        await asyncio.gather(*(make_calls(CALLS_PER_WORKER) for _ in range(CONCURRENCY)))
        return 1000 * (time.thread_time() - start) / (CONCURRENCY * CALLS_PER_WORKER)


def main():
    judge = Judge.from_files(load_judge_files(None), DEFAULT_MODEL)
    parts = (
        prompt.build_rubric(judge),
        prompt.format_transcript(MESSAGES),
        encode_json(prompt.build_response_schema(judge)),
    )
    print("characters of rubric, transcript and schema:", *map(len, parts))
    with serve_app(FakeOpenAI(should_record_requests=False).app) as url:
        print(f"CPU a call: {asyncio.run(measure_call_milliseconds(judge, f'{url}/v1')):.2f} ms")


if __name__ == "__main__":
    main()
