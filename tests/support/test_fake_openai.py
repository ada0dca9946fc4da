from langchain_openai import ChatOpenAI

from tests.support.openai import FakeOpenAI, build_tool_call_message
from tests.support.servers import serve_app


def test_fake_openai_serves_tool_calls_and_text_to_langchain():
    responses = iter([build_tool_call_message("lookup", order=7), "It has shipped."])
    provider = FakeOpenAI(api_key="sk-test", answer=lambda request: next(responses))
    with serve_app(provider.app) as url:
        model = ChatOpenAI(model="gpt-4.1-mini", base_url=f"{url}/v1", api_key="sk-test")
        assert model.invoke("Where is it?").tool_calls[0]["args"] == {"order": 7}
        assert model.invoke("And?").content == "It has shipped."
