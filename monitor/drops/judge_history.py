"""Loading the judge versions of a project, and the paired verdicts between them."""

from msgspec.structs import replace

from monitor.domain.durations import HOUR
from monitor.domain.project import Project
from monitor.drops import queries
from monitor.drops.core.carry_over import JudgeHistory
from monitor.drops.core.sample_plan import DailyTallies, list_judge_versions, plan_sample
from monitor.storage.database import Connection

#: How long after a judge version's first use the detector waits for its pairs.
PAIRS_TIMEOUT_SECONDS = HOUR


def load_judge_history(
    tx: Connection, project: Project, daily_tallies: DailyTallies, now: float
) -> tuple[JudgeHistory, float | None]:
    """Return the history, and the time at which the wait for its pending version ends, if any."""
    versions = list_judge_versions(daily_tallies)
    carry_overs = queries.list_carry_overs(tx, project.id)
    for carry_over in carry_overs:
        versions.add(carry_over.judge_version)
        versions.update(group.old_judge_version for group in carry_over.groups)
    if len(versions) < 2:
        return JudgeHistory(), None

    judges = queries.load_judges(tx, versions)
    history = JudgeHistory({version: judge for version, (judge, _) in judges.items()}, carry_overs)
    if not judges:
        return history, None
    newest_version = max(
        judges, key=lambda version: (judges[version][1], version == project.daemon_judge)
    )
    deadline = judges[newest_version][1] + PAIRS_TIMEOUT_SECONDS
    if now < deadline and plan_sample(newest_version, project.signals, history, daily_tallies):
        return replace(history, pending_versions=frozenset({newest_version})), deadline
    return history, None
