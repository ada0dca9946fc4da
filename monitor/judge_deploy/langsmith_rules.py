"""Clients for hosted evaluators, and for the rules that attach them to projects.

LangSmith does not enforce unique names for either, so a retried POST would create a duplicate.
Before a retry, each client therefore looks for the result of the previous attempt.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from monitor.judge_deploy.core.plan import EVALUATOR_VARIABLE_MAPPING
from monitor.judge_deploy.core.state import (
    SAMPLE_RATE_DIGITS,
    RemoteEvaluator,
    RemoteRule,
    RuleSettings,
)
from monitor.sources.langsmith.client import (
    LIST_PAGE_SIZE,
    MAX_LIST_ITEMS,
    LangSmithClient,
    OffsetPage,
    build_list_limit_error,
)
from monitor.sources.langsmith.errors import RequestRejectedError

_EVALUATORS_PATH = "/api/v1/platform/evaluators"
_RULES_PATH = "/api/v1/runs/rules"
_RULES_V2_PATH = "/api/v2/runs/rules"
#: The other rule fields that the LangSmith UI can set, with the values that disable them.
_DISABLED_EXTRA_FIELDS = frozendict(
    thread_filter=None,
    trace_filter=None,
    tree_filter=None,
    webhooks=None,
    add_to_annotation_queue_id=None,
    add_to_dataset_id=None,
    extend_only=False,
)


class _LlmConfig(Struct):
    prompt_repo_handle: str | None = None
    commit_hash_or_tag: str | None = None
    variable_mapping: Any = None


class _Evaluator(Struct):
    id: str
    name: str | None = None
    metadata: dict[str, Any] | None = None
    llm_evaluator: _LlmConfig | None = None

    def to_remote_evaluator(self) -> RemoteEvaluator:
        llm_config = self.llm_evaluator or _LlmConfig()
        return RemoteEvaluator(
            id=self.id,
            name=self.name or "",
            metadata=self.metadata or {},
            prompt_handle=llm_config.prompt_repo_handle,
            commit_hash=llm_config.commit_hash_or_tag,
            variable_mapping=llm_config.variable_mapping,
        )


class _EvaluatorPage(OffsetPage[_Evaluator]):
    items: list[_Evaluator] | None = field(name="evaluators")


class _EvaluatorResponse(Struct):
    evaluator: _Evaluator


class _RulePage(Struct):
    items: list[dict[str, Any]] | None
    next_cursor: str | None = None


class _RuleResponse(Struct):
    id: str


class EvaluatorClient:
    def __init__(self, client: LangSmithClient) -> None:
        self._client = client

    async def list_evaluators(self) -> list[RemoteEvaluator]:
        return [evaluator.to_remote_evaluator() for evaluator in await self._fetch_evaluators()]

    async def save_evaluator(
        self,
        evaluator_id: str | None,
        handle: str,
        commit_hash: str,
        metadata: Mapping[str, object],
    ) -> str:
        """Update the evaluator, or create it if `evaluator_id` is None. Return its id."""
        llm_evaluator = {
            "prompt_repo_handle": handle,
            "commit_hash_or_tag": commit_hash,
            "variable_mapping": EVALUATOR_VARIABLE_MAPPING,
        }
        body = {"name": handle, "metadata": metadata, "llm_evaluator": llm_evaluator}
        if evaluator_id:
            await self._client.send_request(
                "PATCH", f"{_EVALUATORS_PATH}/{evaluator_id}", body=body, response_type=bytes
            )
            return evaluator_id

        async def recover_result() -> _EvaluatorResponse | None:
            for evaluator in await self._fetch_evaluators(name_contains=handle):
                if evaluator.metadata == metadata:
                    return _EvaluatorResponse(evaluator)
            return None

        response = await self._client.send_request(
            "POST",
            _EVALUATORS_PATH,
            body=body | {"type": "llm"},
            response_type=_EvaluatorResponse,
            recover_result=recover_result,
        )
        return response.evaluator.id

    async def delete_evaluator(self, evaluator_id: str) -> None:
        # Never with `delete_run_rules`, which would also delete unmanaged rules.
        await self._client.delete_resource(f"{_EVALUATORS_PATH}/{evaluator_id}")

    async def _fetch_evaluators(self, **params: object) -> list[_Evaluator]:
        return await self._client.list_all_items(_EVALUATORS_PATH, _EvaluatorPage, params)


class RuleClient:
    def __init__(self, client: LangSmithClient) -> None:
        self._client = client

    async def list_rules(self) -> list[RemoteRule]:
        try:
            raw_rules = await self._fetch_v2_rules()
        except RequestRejectedError as error:
            # It is not documented which self-hosted version added the v2 listing.
            if error.status_code not in (404, 405):
                raise
            raw_rules = await self._client.send_request(
                "GET", _RULES_PATH, response_type=list[dict[str, Any]]
            )
        # A rule edited during pagination can be listed twice, and must not count as a duplicate.
        return list({rule["id"]: _parse_rule(rule) for rule in raw_rules}.values())

    async def save_rule(
        self,
        existing_rule: RemoteRule | None,
        project_id: str,
        evaluator_id: str,
        settings: RuleSettings,
    ) -> str:
        """Update `existing_rule`, or create a rule if it is None. Return the rule's id."""
        # Send every field: it is not documented whether an update preserves omitted ones.
        body: dict[str, object] = {
            "display_name": settings.name,
            "session_id": project_id,
            "evaluator_id": evaluator_id,
            "group_by": "thread_id",
            "sampling_rate": settings.sample_rate,
            "filter": settings.filter or None,
            "is_enabled": settings.enabled,
            # If omitted, every judged thread moves to extended retention, which is billed.
            "extend_evaluator_trace_retention": False,
            **_DISABLED_EXTRA_FIELDS,
        }
        if existing_rule:
            if existing_rule.spend_limit is not None:
                body["spend_limit"] = {"limit_usd": existing_rule.spend_limit, "window": "weekly"}
            await self._client.send_request(
                "PATCH", f"{_RULES_PATH}/{existing_rule.id}", body=body, response_type=bytes
            )
            return existing_rule.id

        async def recover_result() -> _RuleResponse | None:
            for rule in await self.list_rules():
                if rule.evaluator_id == evaluator_id and rule.settings.name == settings.name:
                    return _RuleResponse(rule.id)
            return None

        response = await self._client.send_request(
            "POST",
            _RULES_PATH,
            body=body,
            response_type=_RuleResponse,
            recover_result=recover_result,
        )
        return response.id

    async def delete_rule(self, rule_id: str) -> None:
        await self._client.delete_resource(f"{_RULES_PATH}/{rule_id}")

    async def _fetch_v2_rules(self) -> list[dict[str, Any]]:
        raw_rules: list[dict[str, Any]] = []
        params: dict[str, object] = {"page_size": LIST_PAGE_SIZE}
        for _ in range(MAX_LIST_ITEMS // LIST_PAGE_SIZE):
            page = await self._client.send_request(
                "GET", _RULES_V2_PATH, response_type=_RulePage, params=params
            )
            raw_rules += page.items or ()
            if not page.next_cursor:
                return raw_rules
            params["cursor"] = page.next_cursor
        raise build_list_limit_error(_RULES_V2_PATH)


def _parse_rule(rule: dict[str, Any]) -> RemoteRule:
    """Parse a rule from either listing. v1 calls a project a session, and has lowercase enums."""
    settings = RuleSettings(
        name=rule.get("display_name") or "",
        sample_rate=round(rule.get("sampling_rate") or 0, SAMPLE_RATE_DIGITS),
        filter=rule.get("filter") or "",
        enabled=rule.get("is_enabled", True),
        by_thread=(rule.get("group_by") or "").lower() == "thread_id",
        extends_retention=rule.get("extend_evaluator_trace_retention") is not False,
        extras=any(map(rule.get, _DISABLED_EXTRA_FIELDS)),
    )
    return RemoteRule(
        rule["id"],
        rule.get("project_id") or rule.get("session_id"),
        rule.get("evaluator_id"),
        settings,
        rule.get("project_name") or rule.get("session_name"),
        (rule.get("spend_limit") or {}).get("limit_usd"),
    )
