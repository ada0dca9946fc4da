"""The price of a conversation, from the requests that `monitor` and openevals really send.

    python -m benchmarks.price [--openevals PYTHON] [--exact-tokens]

A fake of OpenAI counts each request's tokens and applies the documented rules of the prompt cache.
Its responses are priced with the price list alone, not with the code that `monitor` books with.
"""

import argparse
import os
import random
import subprocess
from pathlib import Path

import genai_prices
lazy import bpe_openai

from benchmarks.harness import open_benchmark_harness
from benchmarks.workload import generate_conversation
from monitor.config.settings import DEFAULT_MODEL
from monitor.domain.json import encode_json
from monitor.storage import spend
from monitor.storage.database import Database
from tests.support.openai_providers import NO_FLEX_CAPACITY, FakeOpenAIPlatform
from tests.support.servers import serve_app

CONVERSATION_COUNT = 200
#: Calls overlap, so that concurrent cache writes would be billed.
LATENCY_SECONDS = 0.2


def compute_listed_price(completion):
    usage = completion["usage"]
    tokens = genai_prices.Usage(
        input_tokens=usage["prompt_tokens"],
        output_tokens=usage["completion_tokens"],
        cache_read_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        cache_write_tokens=usage["prompt_tokens_details"]["cache_write_tokens"],
    )
    context = {"service_tier": completion["service_tier"]}
    calculation = genai_prices.calc_price(tokens, completion["model"], price_context=context)
    return float(calculation.total_price)


def run_monitor(provider, *arguments, conversation_count=CONVERSATION_COUNT):
    """Run a command on new conversations. Check that it booked what `provider` billed."""
    provider.latency_seconds = LATENCY_SECONDS
    with open_benchmark_harness() as harness, serve_app(provider.app) as url:
        harness.env["OPENAI_BASE_URL"] = f"{url}/v1"
        harness.add_idle_conversations(conversation_count)
        harness.time_command(*arguments)
        database = Database(f"sqlite:///{harness.working_directory / 'monitor.db'}")
        with database.begin_read() as tx:
            booked_usd = sum(day.usd for day in spend.load_daily_spend(tx, 0).values())
        database.close()
    assert len(provider.completions) == conversation_count
    assert abs(booked_usd / sum(map(compute_listed_price, provider.completions)) - 1) < 1e-6
    return provider.completions, conversation_count


def run_openevals(provider, python):
    rng = random.Random(7)
    conversations = [generate_conversation(rng) for _ in range(CONVERSATION_COUNT)]
    with serve_app(provider.app) as url:
        environment = {
            "PATH": os.defpath,
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "sk-fake",
            "LANGSMITH_TRACING": "false",
        }
        script = Path(__file__).with_name("price_openevals.py")
        subprocess.run(
            [python, "-I", script, DEFAULT_MODEL],
            input=encode_json(conversations).encode(),
            env=environment,
            check=True,
        )
    return provider.completions, CONVERSATION_COUNT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--openevals", metavar="PYTHON", help="an interpreter that has openevals")
    parser.add_argument(
        "--exact-tokens", action="store_true", help="count o200k_base tokens, with bpe-openai"
    )
    arguments = parser.parse_args()
    options = {"should_record_requests": False}
    if arguments.exact_tokens:
        encoding = bpe_openai.get_encoding("o200k_base")
        options["count_tokens"] = lambda text: len(encoding.encode(text))

    def create_provider(fault=None):
        return FakeOpenAIPlatform(fault=fault, **options)

    def reject_flex(request):
        return "service_tier" in request.body and NO_FLEX_CAPACITY

    backfill = ("backfill", "--since", "2d", "--yes")
    results = {}
    if arguments.openevals:
        results["openevals"] = run_openevals(create_provider(), arguments.openevals)
    results["live"] = run_monitor(create_provider(), "run", "--once")
    results["live, one alone"] = run_monitor(
        create_provider(), "run", "--once", conversation_count=1
    )
    results["backfill"] = run_monitor(create_provider(), *backfill)
    results["backfill, no flex capacity"] = run_monitor(create_provider(reject_flex), *backfill)

    peer_price = None
    for name, (completions, count) in results.items():
        price = sum(map(compute_listed_price, completions)) / count
        usages = [completion["usage"] for completion in completions]
        details = [usage["prompt_tokens_details"] for usage in usages]
        print(
            f"{name:27} ${1000 * price:.4f} per 1,000; {len(completions) / count:g} calls, "
            f"{sum(usage['prompt_tokens'] for usage in usages) / count:,.0f} input tokens, "
            f"{sum(item['cached_tokens'] for item in details) / count:,.0f} cached; "
            f"{sum(item['cache_write_tokens'] > 0 for item in details)} writes in all",
            f"1/{peer_price / price:.2f}" if peer_price else "",
        )
        if name == "openevals":
            peer_price = price


if __name__ == "__main__":
    main()
