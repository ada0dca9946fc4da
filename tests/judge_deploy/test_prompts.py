"""Pushed prompts, pulled by the real SDK into real LangChain."""

import asyncio
import re
import time

import langsmith
import pytest

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge, JudgeFile
from monitor.judge_deploy.core.manifest import build_hosted_manifest
from monitor.judges.core.prompt import (
    build_hosted_rubric,
    build_response_schema,
    build_rubric,
    format_transcript,
)
from monitor.judges.loader import load_judge_files
from monitor.sources.langsmith.source import LangSmithSource
from tests.judge_deploy.helpers import (
    build_hosted_judge_config,
    build_judge_config,
    get_single_resource,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta")

TEMPLATE_SYNTAX_TEXT = 'Is {this}, {{that}}, {{{it}}}, {{#x}}, {{=| |=}}, { or <b> & "naïve" text?'
TRANSCRIPT = format_transcript([Message("user", TEMPLATE_SYNTAX_TEXT)])


@pytest.fixture
def prompt_puller(fake_langsmith, url):
    sdk = langsmith.Client(api_url=url, api_key=fake_langsmith.api_key, auto_batch_tracing=False)

    async def pull_prompt(name, **options):
        return await asyncio.to_thread(sdk.pull_prompt, name, skip_cache=True, **options)

    return pull_prompt


async def test_pulled_prompt_renders_the_daemon_messages(deploy_runner, prompt_puller):
    content = build_judge_config("lc", TEMPLATE_SYNTAX_TEXT, instructions=TEMPLATE_SYNTAX_TEXT)
    project_settings = {"support": {"judge_context": TEMPLATE_SYNTAX_TEXT}}
    await deploy_runner({"tone": content}, projects="support", project=project_settings)
    prompt = await prompt_puller("monitor-acme--tone")

    judge = Judge.from_files([JudgeFile(name="tone", **content)], "", TEMPLATE_SYNTAX_TEXT)
    messages = prompt.invoke({"transcript": TRANSCRIPT}).messages
    assert [(message.type, message.content) for message in messages] == [
        ("system", build_rubric(judge)),
        ("human", TRANSCRIPT),
    ]
    assert prompt.schema_.items() >= build_response_schema(judge).items()


async def test_hosted_prompt_loads_with_its_model(deploy_runner, prompt_puller):
    content = build_hosted_judge_config("on_policy", TEMPLATE_SYNTAX_TEXT)
    await deploy_runner({"policy": content}, judge_model="gpt-small", judge_reasoning_effort="low")
    secrets = {"OPENAI_API_KEY": "sk-fake"}
    chain = await prompt_puller("monitor-acme--policy", include_model=True, secrets=secrets)

    model = chain.steps[1].bound
    assert (model.model_name, model.store, model.reasoning_effort) == ("gpt-small", False, "low")
    messages = chain.first.invoke({"all_messages": TRANSCRIPT}).messages
    judge = Judge.from_files([JudgeFile(name="policy", **content)], "")
    assert [message.content for message in messages] == [
        build_hosted_rubric(judge, "monitor.hosted."),
        TRANSCRIPT,
    ]


async def test_hosted_feedback_is_not_read_as_a_user_rating(fake_langsmith, client, deploy_runner):
    await deploy_runner({"policy": build_hosted_judge_config("on_policy")})
    prompt = get_single_resource(fake_langsmith, "repos")["commits"][0]["manifest"]["kwargs"][
        "first"
    ]
    keys = prompt["kwargs"]["schema_"]["properties"].keys() - {"comment"}
    assert keys == {"monitor.hosted.on_policy"}

    now = time.time()
    run = fake_langsmith.add_turn("support", "thread", now - 60, "Hello", "Hi")
    for key in (*keys, "thumbs"):
        fake_langsmith.add_feedback(run, key, 1)
    source = LangSmithSource(client, "support")
    [trace] = await source.fetch_traces(await anext(source.scan_traces(now - 100, now)))
    assert trace.ratings == {"thumbs": 1}


def test_hosted_rubric_names_the_keys_of_its_own_schema():
    judge = Judge.from_files(load_judge_files(None), "gpt-4.1-mini")
    prompt = build_hosted_manifest(judge, None)["kwargs"]["first"]["kwargs"]
    rubric = prompt["messages"][0]["kwargs"]["content"]
    keys = re.findall(r"^([\w.]+)(?: \(.*\))?: ", rubric.partition("Answer in JSON.")[2], re.M)
    assert keys == prompt["schema_"]["required"]
    assert "numbered" not in rubric
