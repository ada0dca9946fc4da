"""Routes for evaluators and the rules that attach them to projects. Names are not unique."""

import uuid

from tests.support.langsmith.projects import require_project
from tests.support.langsmith.prompts import paginate_items, require_commit
from tests.support.langsmith.server import FakeHTTPError, register_route

MAX_THREAD_RULES = 10


def add_evaluator(fake, name, **fields):
    """Create and return an evaluator, as the UI does."""
    evaluator = {"id": str(uuid.uuid4()), "name": name, "metadata": None, **fields}
    fake.state["evaluators"][evaluator["id"]] = evaluator
    return evaluator


def add_rule(fake, name, project, **fields):
    """Create and return a rule, as the UI does."""
    body = {
        "display_name": name,
        "sampling_rate": 1,
        "session_id": fake.add_project(project).id,
    }
    return _save_rule(fake, str(uuid.uuid4()), body | fields)


@register_route("GET", "/platform/evaluators")
def list_evaluators(fake, request):
    substring = request.get_param("name_contains", "")
    matches = [
        evaluator
        for evaluator in fake.state["evaluators"].values()
        if substring in evaluator["name"]
    ]
    return paginate_items(fake, request, "evaluators", matches)


@register_route("POST", "/platform/evaluators")
def create_evaluator(fake, request):
    get_evaluator_manifest(fake, request.json)
    return {"evaluator": add_evaluator(fake, **request.json)}


@register_route("PATCH", "/platform/evaluators/([^/]+)")
def update_evaluator(fake, request, id):
    evaluator = _require_resource(fake, "evaluators", id)
    get_evaluator_manifest(fake, evaluator | request.json)
    evaluator.update(request.json)
    return {"evaluator": evaluator}


@register_route("DELETE", "/platform/evaluators/([^/]+)")
def delete_evaluator(fake, request, id):
    _require_resource(fake, "evaluators", id)
    rules = fake.state["rules"]
    rule_ids = [rule["id"] for rule in rules.values() if rule.get("evaluator_id") == id]
    if rule_ids and request.get_param("delete_run_rules") != "true":
        raise FakeHTTPError(409, "Evaluator is in use by run rules")
    for rule_id in rule_ids:
        del rules[rule_id]
    del fake.state["evaluators"][id]
    return b""


@register_route("GET", "/runs/rules")
def list_rules_v1(fake, request):
    return list(fake.state["rules"].values())


@register_route("GET", "/api/v2/runs/rules")
def list_rules(fake, request):
    start = int(request.get_param("cursor", 0))
    end = start + min(int(request.get_param("page_size", 20)), fake.max_page)
    rules = list(reversed(fake.state["rules"].values()))
    items = [_serialize_rule_v2(rule) for rule in rules[start:end]]
    return {"items": items, "next_cursor": str(end) if end < len(rules) else None}


@register_route("POST", "/runs/rules")
def create_rule(fake, request):
    return _save_rule(fake, str(uuid.uuid4()), request.json)


@register_route("PATCH", "/runs/rules/([^/]+)")
def update_rule(fake, request, id):
    """Reset omitted fields to their defaults, the stricter of the two possible behaviours."""
    _require_resource(fake, "rules", id)
    return _save_rule(fake, id, request.json)


@register_route("DELETE", "/runs/rules/([^/]+)")
def delete_rule(fake, request, id):
    _require_resource(fake, "rules", id)
    del fake.state["rules"][id]
    return {}


def _save_rule(fake, id, body):
    if not (body.get("display_name") and 0 <= body.get("sampling_rate", -1) <= 1):
        raise FakeHTTPError(422, "display_name and a sampling_rate of 0 to 1 are required")
    run_filter = body.get("filter") or ""
    if run_filter.count("(") != run_filter.count(")"):
        raise FakeHTTPError(422, "Unable to parse filter")
    if body.get("evaluator_id"):
        evaluator = _require_resource(fake, "evaluators", body["evaluator_id"])
        if get_evaluator_manifest(fake, evaluator)["id"][-1] != "RunnableSequence":
            raise FakeHTTPError(400, "Evaluator failed validation: its prompt has no model")
    # By default LangSmith extends the trace's retention, and bills for it.
    rule = {"id": id, "is_enabled": True, "extend_evaluator_trace_retention": True, **body}
    rule["session_name"] = require_project(fake, body.get("session_id")).name
    rules = {key: other for key, other in fake.state["rules"].items() if key != id} | {id: rule}
    thread_rules = [
        other for other in rules.values() if other.get("group_by") and other["is_enabled"]
    ]
    if len(thread_rules) > MAX_THREAD_RULES:
        raise FakeHTTPError(400, f"A workspace can have {MAX_THREAD_RULES} multi-turn evaluators")
    fake.state["rules"] = rules
    return rule


def _serialize_rule_v2(rule):
    fields = {key.replace("session_", "project_"): value for key, value in rule.items()}
    return fields | {"group_by": (rule.get("group_by") or "").upper() or None}


def get_evaluator_manifest(fake, evaluator):
    llm = evaluator["llm_evaluator"]
    commit = require_commit(fake, llm["prompt_repo_handle"], llm["commit_hash_or_tag"])
    return commit["manifest"]


def _require_resource(fake, resource_type, id):
    if id not in fake.state[resource_type]:
        raise FakeHTTPError(404, "Not found")
    return fake.state[resource_type][id]
