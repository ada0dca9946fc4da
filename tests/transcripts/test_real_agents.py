"""Agents written with LangGraph, OpenAI's and Anthropic's SDKs, traced by LangSmith's."""

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from langsmith import traceable
from langsmith.wrappers import wrap_anthropic, wrap_openai
from msgspec.structs import replace

from monitor.transcripts.assembly import assemble_transcript, collect_tool_names
from tests.transcripts.helpers import build_transcript, format_message_lines, round_trip_turn
from tests.transcripts.recording import TraceRecordingServer

THREAD_CONFIG = {"configurable": {"thread_id": "t"}}
QUESTIONS = ["VPN is down", "yes", "yes"]
SCRIPTED_REPLIES = [("Let me look.", "search"), "Use TCP. Go on?", "Go on?", "Go on?"]
EXPECTED_LINES = [
    "user: VPN is down",
    "assistant: Let me look.<search>",
    "tool: KB-1",
    "assistant: Use TCP. Go on?",
    *["user: yes", "assistant: Go on?"] * 2,
]


@tool
def search(query: str) -> str:
    """Search the knowledge base."""
    return "KB-1"


@pytest.fixture(scope="module")
def recording_server():
    with TraceRecordingServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def recorder(recording_server):
    with recording_server.enable_tracing():
        recording_server.scripted_replies += SCRIPTED_REPLIES
        yield recording_server


def build_chat_model(recorder, **options):
    return ChatOpenAI(model="m", base_url=recorder.url, api_key="test", max_retries=0, **options)


def build_openai_client(recorder):
    return openai.OpenAI(base_url=recorder.url, api_key="test", max_retries=0)


def assert_transcript(recorder, expected_lines=EXPECTED_LINES, tools=("search",)):
    """Assert the recorded transcript, both as one session and split into two at every turn."""
    wait_for_all_tracers()
    turns = [round_trip_turn(trace) for trace in recorder.collect_traces()]
    assert [turn.read_error for turn in turns if turn.read_error or turn.failed] == []
    assert format_message_lines(assemble_transcript(turns)) == expected_lines
    assert collect_tool_names(turns) == set(tools)
    for split_index in range(1, len(turns)):
        session_lines = format_message_lines(
            assemble_transcript(turns[split_index:], turns[:split_index][-2:])
        )
        assert session_lines == expected_lines[-len(session_lines) :]
    return turns


@pytest.mark.parametrize(
    ("mode", "is_wrapped"),
    [
        ("messages", False),
        *((mode, True) for mode in ["values", "updates", "messages", ["updates", "messages"]]),
    ],
)
def test_streamed_graph_is_parsed(recorder, mode, is_wrapped):
    agent = create_agent(build_chat_model(recorder), [search], checkpointer=InMemorySaver())

    def stream_reply(question):
        yield from agent.stream({"messages": [("user", question)]}, THREAD_CONFIG, stream_mode=mode)

    for question in QUESTIONS:
        list((traceable(stream_reply) if is_wrapped else stream_reply)(question))
    assert_transcript(recorder)


def test_graph_on_responses_api_with_caller_history_is_parsed(recorder):
    agent, messages = create_agent(build_chat_model(recorder, use_responses_api=True), [search]), []
    for question in QUESTIONS:
        messages = agent.invoke({"messages": [*messages, HumanMessage(question)]})["messages"]
    assert_transcript(recorder)


@pytest.mark.parametrize("keep_count", [1, 2])
def test_history_summary_is_excluded(recorder, keep_count):
    summariser = FakeListChatModel(responses=["They have VPN trouble."])
    summary = SummarizationMiddleware(
        summariser, trigger=("messages", 3), keep=("messages", keep_count)
    )
    agent = create_agent(
        build_chat_model(recorder), [search], middleware=[summary], checkpointer=InMemorySaver()
    )
    for question in QUESTIONS:
        agent.invoke({"messages": question}, THREAD_CONFIG)
    assert_transcript(recorder)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_langchain_model_root_run_is_parsed(recorder, is_streamed):
    chat_model, messages = build_chat_model(recorder), []
    for question in QUESTIONS:
        messages.append(HumanMessage(question))
        while not isinstance(messages[-1], AIMessage):
            if is_streamed:
                first, *rest = chat_model.stream(messages)
                messages.append(sum(rest, first))
            else:
                messages.append(chat_model.invoke(messages))
            for call in messages[-1].tool_calls:
                messages.append({"role": "tool", "content": "KB-1", "tool_call_id": call["id"]})
    assert_transcript(recorder)


def test_chain_with_separate_history_key_is_parsed(recorder):
    recorder.scripted_replies[:] = ["Go on?"] * 3
    prompt = ChatPromptTemplate([("placeholder", "{chat_history}"), ("human", "{input}")])
    chain, history, expected_lines = prompt | build_chat_model(recorder) | StrOutputParser(), [], []
    for question in QUESTIONS:
        answer = chain.invoke({"input": question, "chat_history": history})
        history = [*history, HumanMessage(question), AIMessage(answer)]
        expected_lines += [f"user: {question}", "assistant: Go on?"]
    assert_transcript(recorder, expected_lines, tools=())


@pytest.mark.parametrize("is_streamed", [False, True])
def test_openai_chat_root_run_is_parsed(recorder, is_streamed):
    create = wrap_openai(build_openai_client(recorder)).chat.completions.create
    messages = [{"role": "system", "content": "Be kind."}]
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        while messages[-1]["role"] != "assistant":
            next_reply = recorder.scripted_replies[0]
            list(create(model="m", messages=list(messages), stream=is_streamed))
            if isinstance(next_reply, str):
                messages.append({"role": "assistant", "content": next_reply})
                continue
            call = {"id": "c", "function": {"name": next_reply[1], "arguments": "{}"}}
            messages.append({"role": "assistant", "content": next_reply[0], "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": "c", "content": "KB-1"})
    assert_transcript(recorder)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_responses_api_root_run_is_parsed(recorder, is_streamed):
    create, items = wrap_openai(build_openai_client(recorder)).responses.create, []
    for question in QUESTIONS:
        items.append({"role": "user", "content": [{"type": "input_text", "text": question}]})
        while items[-1].get("role") != "assistant":
            response = create(model="m", input=list(items), stream=is_streamed)
            response = list(response)[-1].response if is_streamed else response
            items += [item.model_dump() for item in response.output]
            if call_id := items[-1].get("call_id"):
                items.append({"type": "function_call_output", "call_id": call_id, "output": "KB-1"})
    assert_transcript(recorder)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_anthropic_root_run_is_parsed(recorder, is_streamed):
    client, messages = (
        wrap_anthropic(anthropic.Anthropic(base_url=recorder.url, api_key="test")),
        [],
    )
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        while messages[-1]["role"] == "user":
            request = {"model": "m", "max_tokens": 9, "system": "Be kind.", "messages": [*messages]}
            if is_streamed:
                with client.messages.stream(**request) as stream:
                    list(stream)
                    content = stream.get_final_message().content
            else:
                content = client.messages.create(**request).content
            messages.append(
                {"role": "assistant", "content": [block.model_dump() for block in content]}
            )
            if content[-1].type == "tool_use":
                result = {"type": "tool_result", "tool_use_id": content[-1].id, "content": "KB-1"}
                messages.append({"role": "user", "content": [result]})
    assert_transcript(recorder)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "langchain", "text"])
def test_yielded_stream_chunks_are_merged(recorder, api):
    recorder.scripted_replies[:] = ["Use TCP.", ("One moment.", "transfer")]

    @traceable
    def stream_reply(message):
        messages = [{"role": "user", "content": message}]
        if api == "chat":
            create = build_openai_client(recorder).chat.completions.create
            yield from create(model="m", messages=messages, stream=True)
        elif api == "responses":
            yield from build_openai_client(recorder).responses.create(
                model="m", input=message, stream=True
            )
        elif api == "anthropic":
            create = anthropic.Anthropic(base_url=recorder.url, api_key="test").messages.create
            yield from create(model="m", max_tokens=9, messages=messages, stream=True)
        else:
            for chunk in build_chat_model(recorder).stream(messages):
                yield chunk if api == "langchain" else chunk.text

    list(stream_reply("VPN is down"))
    list(stream_reply("A person, please"))
    expected_lines = ["user: VPN is down", "assistant: Use TCP.", "user: A person, please"]
    turns = assert_transcript(
        recorder, [*expected_lines, "assistant: One moment.<transfer>"], tools=["transfer"]
    )
    assert [turn.tools for turn in turns] == [(), ("transfer",)]


def test_tool_messages_are_restored_from_next_turn_history(recorder):
    create, history = build_openai_client(recorder).chat.completions.create, []

    @traceable
    def answer_question(messages):
        while (reply := create(model="m", messages=history).choices[0].message).tool_calls:
            result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "KB-1"}
            history.extend([reply.model_dump(), result])
        history.append(reply.model_dump())
        return reply.content

    for question in QUESTIONS:
        history.append({"role": "user", "content": question})
        answer_question(list(history))
    turns = assert_transcript(recorder)
    assert [turn.tools for turn in turns] == [(), (), ()]
    assert collect_tool_names(turns[1:], turns[:1]) == collect_tool_names(turns[1:]) == set()


def test_inputs_mutated_by_the_agent_are_parsed(recorder):
    @traceable
    def answer_question(messages):
        messages.append({"role": "assistant", "content": "Go on?"})
        return messages

    history = []
    for _ in range(3):
        history.append({"role": "user", "content": "yes"})
        answer_question(history)
    assert_transcript(recorder, ["user: yes", "assistant: Go on?"] * 3, tools=())


@pytest.mark.parametrize(
    ("stored_messages", "question"),
    [
        ("nothing", "Which laptop?"),
        ("answer", {"question": "Which laptop?"}),
        ("both", "Which laptop?"),
    ],
)
def test_repeated_node_interrupts_are_parsed(recorder, stored_messages, question):
    def ask_user(state):
        messages = [AIMessage("Which laptop?"), HumanMessage(interrupt(question))]
        return {
            "messages": {"nothing": [], "answer": messages[1:], "both": messages}[stored_messages]
        }

    def confirm_order(state):
        return {"messages": [AIMessage("Ordered.")]}

    graph = StateGraph(MessagesState).add_sequence(
        [("ask", ask_user), ("again", ask_user), confirm_order]
    )
    agent = graph.add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    agent.invoke({"messages": [("user", "I need a charger")]}, THREAD_CONFIG)
    agent.invoke(Command(resume="The X1"), THREAD_CONFIG)
    agent.invoke(Command(resume="The X1"), THREAD_CONFIG)
    question_lines = ["assistant: Which laptop?", "user: The X1"] * 2
    expected_lines = ["user: I need a charger", *question_lines, "assistant: Ordered."]
    assert_transcript(recorder, expected_lines, tools=())

    # Without the node's own run, the question is known only if the graph's state keeps it.
    root_traces = [replace(trace, steps=[]) for trace in recorder.collect_traces()]
    expected_root_lines = [
        line for line in expected_lines if stored_messages == "both" or line != question_lines[0]
    ]
    assert format_message_lines(build_transcript(root_traces)) == expected_root_lines


def test_tool_interrupt_is_parsed(recorder):
    @tool
    def ask(query: str) -> str:
        """Ask the user."""
        return interrupt("Which laptop?")

    recorder.scripted_replies[:] = [("", "ask"), "Ordered.", "Bye."]
    agent = create_agent(build_chat_model(recorder), [ask], checkpointer=InMemorySaver())
    agent.invoke({"messages": "I need a charger"}, THREAD_CONFIG)
    agent.invoke(Command(resume="The X1"), THREAD_CONFIG)
    agent.invoke({"messages": "Thanks"}, THREAD_CONFIG)
    expected_lines = [
        "user: I need a charger",
        "assistant: <ask>",
        "assistant: Which laptop?",
        "user: The X1",
        "tool: The X1",
        "assistant: Ordered.",
        "user: Thanks",
        "assistant: Bye.",
    ]
    assert_transcript(recorder, expected_lines, tools=["ask"])
