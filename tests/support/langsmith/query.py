"""Routes for the v2 runs query, with its edge cases. The v1 query returns status 410."""

import json
import time
from collections import defaultdict
from datetime import datetime
from itertools import islice
from statistics import fmean

from tests.support.langsmith.projects import require_project
from tests.support.langsmith.server import FakeHTTPError, register_route
from tests.support.langsmith.store import parse_datetime

DAY = 86_400
RUN_TYPES = {None, "TOOL", "CHAIN", "LLM", "RETRIEVER", "EMBEDDING", "PROMPT", "PARSER"}
QUERY_PARAMETERS = {
    "project_ids",
    "min_start_time",
    "max_start_time",
    "selects",
    "page_size",
    "cursor",
    "is_root",
    "run_type",
    "ids",
    "trace_id",
    "has_error",
}


def _get_metadata(run):
    return run.get("extra", {}).get("metadata") or {}


def _get_thread_id(run):
    """Return the thread id by the documented rule: a string under one of two metadata keys."""
    values = map(_get_metadata(run).get, ("thread_id", "session_id"))
    return next((value for value in values if isinstance(value, str)), None)


def _get_status(run):
    if (run.get("status") or "").upper() in ("INTERRUPTED", "CANCELLED"):
        return run["status"].upper()
    return "ERROR" if run.get("error") else "SUCCESS" if "end_time" in run else "PENDING"


def _format_time(value):
    return value and parse_datetime(value).isoformat().replace("+00:00", "Z")


def _compute_feedback_stats(project, run):
    """Aggregate the feedback on `run`. That on its thread is not included."""
    scores = defaultdict(list)
    for feedback in project.feedback.get(("run", run["id"]), {}).values():
        scores[feedback["key"]].append(feedback.get("score"))
    stats = {}
    for key, key_scores in scores.items():
        numeric_scores = [score for score in key_scores if score is not None]
        stats[key] = {
            "n": len(key_scores),
            "avg": fmean(numeric_scores) if numeric_scores else None,
        }
    return stats


def _build_field_getter(name):
    return lambda project, run: run.get(name)


def _build_usage_getter(name):
    """Return a getter of the run's own usage, which in version 2 excludes that of its children."""

    def get_usage(project, run):
        usage = (
            _get_metadata(run).get("usage_metadata") if type(_get_metadata(run)) is dict else None
        )
        return usage.get(name) if isinstance(usage, dict) else None

    return get_usage


FIELD_GETTERS = {
    **{
        name.upper(): _build_field_getter(name)
        for name in ("id", "name", "inputs", "outputs", "error", "tags", "extra")
    },
    "DOTTED_ORDER": _build_field_getter("dotted_order"),
    "TRACE_ID": lambda project, run: run.get("trace_id", run["id"]),
    "PROJECT_ID": lambda project, run: project.id,
    "THREAD_ID": lambda project, run: _get_thread_id(run),
    "RUN_TYPE": lambda project, run: run["run_type"].upper(),
    "STATUS": lambda project, run: _get_status(run),
    "START_TIME": lambda project, run: _format_time(run["start_time"]),
    "END_TIME": lambda project, run: _format_time(run.get("end_time")),
    "METADATA": lambda project, run: _get_metadata(run),
    "IS_ROOT": lambda project, run: "parent_run_id" not in run,
    "PARENT_RUN_IDS": lambda project, run: [
        part[-36:] for part in run.get("dotted_order", "").split(".")[:-1]
    ],
    "FEEDBACK_STATS": _compute_feedback_stats,
    "PROMPT_TOKENS": _build_usage_getter("input_tokens"),
    "COMPLETION_TOKENS": _build_usage_getter("output_tokens"),
    "TOTAL_COST": _build_usage_getter("total_cost"),
}


@register_route("POST", "/runs/query")
def query_runs_v1(fake, request):
    raise FakeHTTPError(410, "This endpoint has been removed. Use /api/v2/runs/query.")


@register_route("POST", "/api/v2/runs/query")
def query_runs(fake, request):
    if tuple(map(int, fake.version.split(".")[:2])) < (0, 16):
        raise FakeHTTPError(404, "Not Found")
    body = request.json
    selects = body.get("selects") or ["ID"]
    size = body.get("page_size", 100)
    if unknown := (body.keys() - QUERY_PARAMETERS) | (set(selects) - FIELD_GETTERS.keys()):
        raise FakeHTTPError(400, f"the fake server does not support {sorted(unknown)}")
    if not 1 <= size <= 1000 or body.get("run_type") not in RUN_TYPES:
        raise FakeHTTPError(400, "page_size must be 1 to 1000, and run_type upper case")
    if len(body.get("project_ids", ())) != 1:
        raise FakeHTTPError(400, "the fake server accepts exactly one of project_ids")
    project = require_project(fake, body["project_ids"][0])
    start = _parse_time_bound(body, "min_start_time", time.time() - DAY)
    end = _parse_time_bound(body, "max_start_time", time.time())
    if not 0 <= end - start <= 401 * DAY:
        raise FakeHTTPError(400, "the window must span 0 to 401 days")

    *before, was_empty = json.loads(body["cursor"]) if "cursor" in body else (end, "", False)
    size = min(size, fake.max_page)
    keys = list(islice(_iter_matching_keys(project, body, start, tuple(before)), size + 1))
    # Vary the page size only for multi-page results, so that small tests can count requests.
    if fake.ragged_pages and len(keys) > size:
        random_value = fake.random.random()
        if random_value < 0.15 and not was_empty:
            return {"items": [], "next_cursor": json.dumps([*before, True])}
        if random_value > 0.75:
            size -= size // 3
    cursor = json.dumps([*keys[size - 1], False]) if len(keys) > size else None
    fields = [(name.lower(), FIELD_GETTERS[name]) for name in selects]
    items = [_serialize_run(project, run_id, fields) for _, run_id in keys[:size]]
    fake.random.shuffle(items)
    return {"items": items, "next_cursor": cursor}


@register_route("GET", "/api/v2/threads/(.+)/traces")
def list_thread_traces(fake, request, thread):
    """Return a page of the thread's root runs, oldest first and without time bounds."""
    project = require_project(fake, request.get_param("project_id"))
    runs = project.runs.values()
    roots = [run for run in runs if _get_thread_id(run) == thread and not run.get("parent_run_id")]
    roots.sort(key=lambda run: parse_datetime(run["start_time"]))
    offset = int(request.get_param("cursor", 0))
    end = offset + int(request.get_param("page_size", 20))
    selects = {"TRACE_ID", *request.params.get("selects", ())}
    if unknown := selects - FIELD_GETTERS.keys():
        raise FakeHTTPError(400, f"the fake server does not support {sorted(unknown)}")
    fields = [(name.lower(), FIELD_GETTERS[name]) for name in selects]
    return {
        "items": [_serialize_run(project, run["id"], fields) for run in roots[offset:end]],
        "next_cursor": str(end) if end < len(roots) else None,
    }


def _parse_time_bound(body, name, default):
    if name not in body:
        return default
    bound = datetime.fromisoformat(body[name])
    if not bound.tzinfo:
        raise FakeHTTPError(400, f"{name} is not RFC 3339")
    return bound.timestamp()


def _iter_matching_keys(project, body, start, before):
    is_root, run_type = body.get("is_root"), body.get("run_type")
    if "ids" in body:
        existing_keys = {
            project.sort_keys[run_id]
            for run_id in body["ids"]
            if run_id in project.sort_keys and run_id in project.runs
        }
        keys = sorted((key for key in existing_keys if (start, "") <= key < before), reverse=True)
    else:
        keys = project.iterate_keys_descending(is_root, run_type, start, before)
    for key in keys:
        run = project.runs[key[1]]
        if (
            is_root in (None, "parent_run_id" not in run)
            and run_type in (None, run["run_type"].upper())
            and body.get("trace_id") in (None, run.get("trace_id"))
            and body.get("has_error") in (None, bool(run.get("error")))
        ):
            yield key


def _serialize_run(project, run_id, fields):
    run = project.runs[run_id]
    item = {name: get_field(project, run) for name, get_field in fields}
    if overrides := project.overrides.get(run_id):
        item |= {name: value for name, value in overrides.items() if name in item}
    return item
