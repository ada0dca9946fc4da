"""The use case behind `monitor judges deploy`."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.judge_deploy.core.changes import DeployChange
from monitor.judge_deploy.core.plan import DeployPlan
from monitor.judge_deploy.deployer import (
    DesiredState,
    JudgeDeployer,
    load_desired_state,
    validate_deploy_plan,
)
from monitor.sources.registry import open_langsmith


class DeployResult(Struct, frozen=True):
    status: Literal["unchanged", "dry_run", "applied", "failed"]
    plan: DeployPlan
    applied_count: int = 0
    #: With status `applied`: the changes that a new plan still has.
    remaining_changes: Sequence[DeployChange] = ()
    #: With status `failed`: the error that stopped the deploy.
    error: MonitorError | None = None

    @property
    def is_in_sync(self) -> bool:
        """Whether LangSmith is known to match the repository."""
        return self.status in ("unchanged", "applied") and not self.remaining_changes


async def deploy_judges(
    settings: Settings,
    *,
    dry_run: bool = False,
    allow_wipe: bool = False,
    on_plan: Callable[[DesiredState, DeployPlan], object] = lambda desired_state, plan: None,
    on_change: Callable[[DeployChange], object] = lambda change: None,
) -> DeployResult:
    """Synchronize LangSmith with the repository's judge files.

    `on_plan` is called before the plan is validated, and `on_change` after each write. An error
    before the first write raises `MonitorError`. A later one is returned in the result.
    """
    desired_state = load_desired_state(settings, allow_wipe=allow_wipe)
    async with open_langsmith(settings) as client:
        deployer = JudgeDeployer(client, desired_state)
        plan = await deployer.build_plan()
        on_plan(desired_state, plan)
        validate_deploy_plan(plan, allow_wipe=allow_wipe)
        if not plan.changes:
            return DeployResult("unchanged", plan)
        if dry_run:
            return DeployResult("dry_run", plan)
        applied_count = 0
        try:
            async for change in deployer.apply_plan(plan):
                applied_count += 1
                on_change(change)
            # A server can accept a field and ignore it, so the result is verified by a new plan.
            verification_plan = await deployer.build_plan()
        except MonitorError as error:
            return DeployResult("failed", plan, applied_count, error=error)
        return DeployResult("applied", plan, applied_count, verification_plan.changes)
