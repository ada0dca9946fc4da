import pytest

from tests.faults.injector import LARGE_TURN_COUNT, run_fault_injection


@pytest.mark.long
@pytest.mark.parametrize("database_kind", ["sqlite", "postgresql"])
def test_faults_cause_no_data_loss_or_duplication(database_kind):
    """Run a short fault injection. `python -m benchmarks.faults` runs a long one."""
    statistics = run_fault_injection(
        database_kind, conversation_count=300, kill_count=3, fault_interval=0.7
    )
    assert statistics["sessions"] == 300 + LARGE_TURN_COUNT
