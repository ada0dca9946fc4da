"""The fake server's state and options, and methods that add test data."""

import random
import threading
import time
import uuid
from collections import defaultdict, deque

from tests.support.langsmith.server import build_asgi_app
from tests.support.langsmith.store import FakeLangSmithProject, format_iso_timestamp, parse_datetime

API_KEY = "lsv2_pt_stand_in"


class FakeLangSmith:
    """Each option can be passed as a keyword argument, or changed while `app` is served."""

    def __init__(self, **options):
        self.api_key = API_KEY
        self.workspace_id = "5e1f0000-0000-4000-8000-000000000001"
        self.version = "0.18.0"
        #: The upload methods that /info advertises to the SDK.
        self.multipart = True
        self.compression = True
        #: Return some short pages, and empty ones with a cursor. Pages are always shuffled.
        self.ragged_pages = True
        self.max_page = 1000
        self.latency = 0
        self.rate_limited = True
        #: (requests, seconds) by a substring of the path. The first match applies.
        self.limits = {
            "/v2/runs/query": (300, 10),
            "/feedback": (5000, 60),
            "/repos": (100, 60),
            "/commits": (2000, 60),
            "": (2000, 60),
        }
        self.retry_after = False
        #: The response to a duplicate feedback id: "upsert" or "conflict".
        self.repeated_feedback = "upsert"
        #: A fault is a status code, a FakeHTTPError, bytes to send with status 200, "hang",
        #: "garbage", "half_sent" (the request takes effect) or "down". `faults` is a queue with
        #: one entry per request. When it is empty, `fault` applies: None, a fault, or a function
        #: that maps the request to either.
        self.faults = deque()
        self.fault = None
        #: The request log. Pass a bounded deque for a long benchmark.
        self.requests = []
        assert options.keys() <= vars(self).keys(), f"unknown option among {list(options)}"
        vars(self).update(options)

        self.projects = {}
        #: Feedback as it was posted and patched, by id.
        self.feedback = {}
        #: Storage for the route modules, by resource type.
        self.state = defaultdict(dict)
        self.rate_limit_windows = {}
        self.random = random.Random(0)
        self.lock = threading.RLock()
        self.app = build_asgi_app(self)

    def get_next_fault(self, request):
        if self.faults:
            return self.faults.popleft()
        return self.fault(request) if callable(self.fault) else self.fault

    @property
    def queries(self):
        """The JSON body of each runs query received so far."""
        return [
            request.json for request in list(self.requests) if request.path == "/api/v2/runs/query"
        ]

    def add_project(self, name):
        """Return the project `name`, creating it if it does not exist."""
        with self.lock:
            if name not in self.projects:
                self.projects[name] = FakeLangSmithProject(name)
            return self.projects[name]

    def find_project_by_id(self, project_id):
        matches = (project for project in self.projects.values() if project.id == project_id)
        return next(matches, None)

    def find_project_by_run_id(self, run_id):
        matches = (project for project in list(self.projects.values()) if run_id in project.runs)
        return next(matches, None)

    def add_runs(self, project, runs, *, start_time=None):
        """Add runs in the SDK's upload format, shifted so that the first starts at `start_time`."""
        if start_time is not None:
            shift = start_time - min(parse_datetime(run["start_time"]).timestamp() for run in runs)
            runs = [run | _shift_run_times(run, shift) for run in runs]
        with self.lock:
            for run in runs:
                self.add_project(project).upsert_run(run)

    def add_turn(
        self,
        project,
        thread_id,
        started_at,
        user,
        agent,
        *,
        tools=(),
        metadata=None,
        tags=(),
        error=None,
        running=False,
        duration=1.0,
    ):
        """Add a root run and return its id. Each of `tools` is a name or (name, inputs, output).

        With `running`, the run has no outputs until `finish_run` is called.
        """
        run_id = str(uuid.uuid4())
        thread = {} if thread_id is None else {"thread_id": thread_id}
        run = {
            "id": run_id,
            "trace_id": run_id,
            "name": "agent",
            "run_type": "chain",
            "start_time": format_iso_timestamp(started_at),
            "inputs": {"messages": [{"role": "user", "content": user}]},
            "extra": {"metadata": thread | (metadata or {})},
            "tags": list(tags),
        }
        final_patch = {
            "id": run_id,
            "end_time": format_iso_timestamp(started_at + duration),
            "error": error,
        }
        if agent is not None and not error:
            final_patch["outputs"] = {"messages": [{"role": "assistant", "content": agent}]}
        with self.lock:
            self.add_runs(project, [run])
            self._apply_final_patch(final_patch, running)
            tool_interval = duration / (len(tools) + 1)
            for number, tool in enumerate(tools, 1):
                tool = (tool,) if isinstance(tool, str) else tool
                self.add_tool(
                    run_id, started_at + tool_interval * number, *tool, duration=tool_interval / 2
                )
        return run_id

    def add_tool(
        self,
        trace_id,
        started_at,
        name,
        inputs=None,
        output="ok",
        *,
        error=None,
        running=False,
        duration=0.1,
    ):
        """Add a tool run as a child of `trace_id`, and return its id."""
        run_id = str(uuid.uuid4())
        run = {"id": run_id, "trace_id": trace_id, "parent_run_id": trace_id, "run_type": "tool"}
        run |= {
            "name": name,
            "start_time": format_iso_timestamp(started_at),
            "inputs": inputs or {},
        }
        final_patch = {
            "id": run_id,
            "end_time": format_iso_timestamp(started_at + duration),
            "error": error,
        }
        with self.lock:
            self.find_project_by_run_id(trace_id).upsert_run(run)
            self._apply_final_patch(
                final_patch if error else final_patch | {"outputs": {"output": output}}, running
            )
        return run_id

    def finish_run(self, run_id, end_time=None):
        """Finish a run that was added with `running`, at `end_time` or after its duration."""
        final_patch = self.state["pending_patches"].pop(run_id)
        self._apply_final_patch(
            final_patch
            if end_time is None
            else final_patch | {"end_time": format_iso_timestamp(end_time)},
            running=False,
        )

    def add_feedback(self, run_id, key, score, created_at=None):
        """Add a user's feedback to a run, and return it."""
        feedback = {"run_id": run_id, "key": key, "score": score}
        project = self.find_project_by_run_id(run_id)
        return self._store_feedback(project, ("run", run_id), feedback, created_at)

    def add_thread_feedback(self, project, thread_id, key, score, created_at=None):
        """Add a user's feedback to a thread, and return it."""
        feedback = {"feedback_thread_id": thread_id, "key": key, "score": score}
        target = ("thread", thread_id)
        return self._store_feedback(self.add_project(project), target, feedback, created_at)

    def _store_feedback(self, project, target, feedback, created_at):
        feedback["id"] = str(uuid.uuid4())
        feedback["created_at"] = format_iso_timestamp(created_at or time.time())
        with self.lock:
            self.feedback[feedback["id"]] = project.feedback[target][feedback["id"]] = feedback
        return feedback

    def override_run_fields(self, run_id, **fields):
        """Make queries return these v2 `fields` for a run. A `msgspec.Raw` is sent unchanged."""
        self.find_project_by_run_id(run_id).overrides[run_id] = fields

    def delete_run(self, run_id):
        with self.lock:
            del self.find_project_by_run_id(run_id).runs[run_id]

    def _apply_final_patch(self, final_patch, running):
        with self.lock:
            if running:
                self.state["pending_patches"][final_patch["id"]] = final_patch
            else:
                self.find_project_by_run_id(final_patch["id"]).upsert_run(final_patch)


def _shift_run_times(run, seconds):
    names = (name for name in ("start_time", "end_time") if run.get(name))
    return {
        name: format_iso_timestamp(parse_datetime(run[name]).timestamp() + seconds)
        for name in names
    }
