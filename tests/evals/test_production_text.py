"""The text of a case with a `source` is stored only with its session, and erased with it."""

import pytest

from monitor.domain.durations import DAY
from monitor.evals import history
from monitor.evals.drafts import draft_case_from_thread
from monitor.evals.suite_editor import append_case
from monitor.privacy.erasure import erase_threads
from monitor.storage import retention, schema
from tests.evals.helpers import invoke_eval_command, run_eval_suite_in_process, write_suite
from tests.web import factories

CRITERION = "Mentions the platypus"
REASON = "It ignored the platypus."


@pytest.fixture
def judge(fake_servers):
    fake_servers[1].answer = lambda _: {
        "criterion_1": True,
        "criterion_2": False,
        "criterion_3": False,
        "criterion_2_NOTE": REASON,
    }


def store_thread(app_context):
    """Store session 1, and return a case drafted from it, with a criterion of the user's own."""
    messages = {1: factories.build_messages("My platypus is on fire.")}
    factories.store_sessions(app_context, [factories.build_session(1, 9 * DAY)], messages)
    case = draft_case_from_thread(app_context, "thread-1", None)
    return case | {"criteria": [*case["criteria"], CRITERION], "contains": "platypus"}


def run_case(case):
    append_case(write_suite("", top_level_yaml="criteria: Is brief"), case)
    return run_eval_suite_in_process("suite.yaml").experiment.id


def list_failure_reasons(app_context, run_id):
    return history.get_run_by_id(app_context, run_id).trials[0].failure_reasons


def dump_eval_tables(app_context):
    with app_context.db.begin_read() as tx:
        tables = (schema.trials, schema.trial_texts)
        return repr([tuple(row) for table in tables for row in tx.execute(table.select())])


def test_reasons_are_stored_until_thread_is_erased(judge, database_url, monkeypatch):
    monkeypatch.setenv("MONITOR_DATABASE_URL", database_url)
    with factories.open_app_context(database_url) as app_context:
        case = store_thread(app_context) | {"id": "renamed"}
        run_id = run_case(case)
        assert list_failure_reasons(app_context, run_id)[0] == f"{CRITERION}: {REASON}"
        for export in (invoke_eval_command("export"), invoke_eval_command("export", "latest")):
            assert "renamed" in export and "platypus" not in export

        erase_threads(app_context, "thread-1")
        for erased_run_id in (run_id, run_case(case)):
            assert list_failure_reasons(app_context, erased_run_id) == [
                "Criterion 2 of the case, in the suite file",
                "Is brief",
            ]
        assert "platypus" not in dump_eval_tables(app_context)


def test_reasons_expire_with_session_that_source_names_by_thread_id(judge, sqlite_url):
    with factories.open_app_context(sqlite_url) as app_context:
        case = store_thread(app_context) | {"source": "support/thread-1"}
        run_case(case)
        assert REASON in dump_eval_tables(app_context)
        with app_context.db.begin_write() as tx:
            retention.delete_session_text(tx, [factories.build_session(1)])
        run_case(case)
        assert "platypus" not in dump_eval_tables(app_context)


def test_no_text_is_stored_with_session_of_same_id_in_another_database(judge, sqlite_url):
    with factories.open_app_context("sqlite:///production.db") as production:
        case = store_thread(production)
    with factories.open_app_context(sqlite_url) as app_context:
        store_thread(app_context)
        run = history.get_run_by_id(app_context, run_case(case))
        assert "platypus" not in dump_eval_tables(app_context)
    assert [finding.text for finding in run.trials[0].findings][:2] == [
        "The check `contains`",
        case["criteria"][0],
    ]
