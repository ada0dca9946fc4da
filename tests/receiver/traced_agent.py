"""Run an agent that exports OTLP: `python -m tests.receiver.traced_agent FRAMEWORK`.

The exporter reads the standard OTEL_* variables, and the model is at OPENAI_BASE_URL. It is a
separate process because instrumentation is global.
"""

import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MODEL = "gpt-5-mini"
USER_TEXTS_BY_THREAD = {
    "fixed": ["My VPN is down.", "That fixed it, thanks."],
    "stuck": ["My VPN is down.", "Get me a person."],
}


def transfer_to_human(reason: str) -> str:
    """Pass the user to the service desk."""
    return "Queued."


def run_pydantic_ai(provider):
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings

    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    agent = Agent(f"openai-chat:{MODEL}", tools=[transfer_to_human])
    for thread_id, texts in USER_TEXTS_BY_THREAD.items():
        history = []
        for text in texts:
            result = agent.run_sync(text, message_history=history, conversation_id=thread_id)
            history = result.all_messages()


def run_openai_agents(provider):
    import agents
    from openinference.instrumentation import using_session
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_default_openai_api("chat_completions")
    agents.set_trace_processors([])  # The default processor uploads to OpenAI.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
    agent = agents.Agent("support", model=MODEL, tools=[agents.function_tool(transfer_to_human)])
    for thread_id, texts in USER_TEXTS_BY_THREAD.items():
        history = []
        for text in texts:
            with using_session(thread_id):
                result = agents.Runner.run_sync(
                    agent, [*history, {"role": "user", "content": text}]
                )
            history = result.to_input_list()


def run_langchain(provider):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=provider)
    agent = create_agent(ChatOpenAI(model=MODEL), [transfer_to_human], checkpointer=InMemorySaver())
    for thread_id, texts in USER_TEXTS_BY_THREAD.items():
        for text in texts:
            agent.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread_id}})


FRAMEWORKS = {
    "pydantic_ai": run_pydantic_ai,
    "openai_agents": run_openai_agents,
    "langchain": run_langchain,
}

if __name__ == "__main__":
    tracer_provider = TracerProvider()
    # Small batches split each trace over several requests.
    tracer_provider.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=3)
    )
    FRAMEWORKS[sys.argv[1]](tracer_provider)
    tracer_provider.shutdown()
