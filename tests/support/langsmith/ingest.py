"""Routes for the real SDK's uploads: single, batched, multipart and compressed."""

import io
import json
import re

import zstandard

from tests.support.langsmith.server import FakeHTTPError, register_route


@register_route("POST", "/runs")
def post_run(fake, request):
    return _store_runs(fake, [request.json])


@register_route("PATCH", "/runs/([^/]+)")
def patch_run(fake, request, run_id):
    return _store_runs(fake, [request.json | {"id": run_id}])


@register_route("POST", "/runs/batch")
def ingest_batch(fake, request):
    return _store_runs(fake, request.json.get("post", []) + request.json.get("patch", []))


@register_route("POST", "/runs/multipart")
def ingest_multipart(fake, request):
    runs = {}
    for name, content in parse_multipart_body(request):
        operation, run_id, *field = name.split(".")
        if operation in ("post", "patch"):
            value = json.loads(content)
            runs.setdefault((operation, run_id), {"id": run_id}).update(
                {field[0]: value} if field else value
            )
    return _store_runs(fake, runs.values())


def parse_multipart_body(request):
    """Yield the name and content of each part of a multipart body."""
    body = request.body
    if request.headers.get("content-encoding") == "zstd":
        body = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body), read_across_frames=True)
        body = body.read()
    boundary = request.headers["content-type"].partition("boundary=")[2].strip('"')
    for part in body.split(f"--{boundary}".encode()):
        head, _, content = part.partition(b"\r\n\r\n")
        if name := re.search(rb' name="([^"]+)"', head):
            yield name[1].decode(), content.removesuffix(b"\r\n")


def _store_runs(fake, runs):
    for run in runs:
        if "id" not in run:
            raise FakeHTTPError(422, "a run needs an id")
        project = (
            fake.find_project_by_run_id(run["id"])
            or fake.find_project_by_id(run.get("session_id"))
            or fake.add_project(run.get("session_name") or "default")
        )
        project.upsert_run(run)
    return {"message": "Runs batch ingested"}
