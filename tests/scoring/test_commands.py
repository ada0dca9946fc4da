"""`monitor rejudge` and `monitor judges compare`, run in a subprocess."""

import json
import re
from pathlib import Path

from tests.support.commands import run_monitor


def test_rejudge_with_another_model_then_compare_versions(fake_servers, monkeypatch):
    _, openai = fake_servers
    messages = [{"role": "user", "content": "Help"}, {"role": "assistant", "content": "Done"}]
    Path("chats.jsonl").write_text(json.dumps({"id": "thread-1", "messages": messages}))
    run_monitor("score", "chats.jsonl")
    assert "no session has verdicts from two versions" in run_monitor("judges", "compare").stdout

    monkeypatch.setenv("MONITOR_JUDGE_MODEL", "gpt-4.1-nano")
    openai.answer = lambda _: {"resolution": "unresolved"}
    assert "Estimated cost: 1 judge call" in run_monitor("rejudge", "--dry-run").stdout
    assert openai.call_count == 1
    assert "files: 1 session to judge" in run_monitor("rejudge", "--yes").stdout
    assert openai.call_count == 2

    output = run_monitor("judges", "compare").stdout
    assert re.search(r"resolution +0\.000 +1\.000 +0% +not significant", output)
    assert "resolution differs on: thread-1" in output
