import pytest

from tests.evals.helpers import (
    BARRIER_AGENT_SOURCE,
    build_passing_answer,
    list_stored_runs,
    write_suite,
)


def test_plugin_runs_selected_cases_concurrently_as_separate_tests(
    fake_servers, monkeypatch, capsys
):
    judge = fake_servers[1]
    judge.answer = build_passing_answer
    judge.fault = lambda request: "odd" in request.text and "refusal"
    monkeypatch.setenv("FROM_DOTENV", "!")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    cases = """
        - {input: fine, criteria: Is polite}
        - {input: odd, criteria: Is polite}
        - {input: wrong, contains: absent}
        - {input: deselected}
    """
    write_suite(cases, BARRIER_AGENT_SOURCE.replace("20", "3"), top_level_yaml="timeout: 60s")
    exit_code = pytest.main(["-p", "monitor", "-sq", "-rA", "suite.yaml", "-k", "not deselected"])
    output = capsys.readouterr().out
    assert exit_code == pytest.ExitCode.TESTS_FAILED, output
    for line in ("PASSED suite.yaml::fine", "ERROR suite.yaml::odd", "FAILED suite.yaml::wrong"):
        assert line in output
    assert 'Says "absent": the reply was: false!' in output
    assert [run.experiment.cases for run in list_stored_runs()] == [3]
