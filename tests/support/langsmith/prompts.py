"""Routes for the prompt registry: repos by (workspace, handle), each with a list of commits."""

import json
import re
import uuid
from hashlib import sha256

from tests.support.langsmith.server import FakeHTTPError, register_route

OTHER_WORKSPACE_ID = "5e1f0000-0000-4000-8000-00000000ffff"
_CREATED_AT = "2026-01-01T00:00:00+00:00"


def add_prompt(fake, handle, manifest=None, *, workspace=None, **fields):
    """Create a prompt repo as the UI does. `workspace=OTHER_WORKSPACE_ID` makes it public."""
    repo = {
        "id": str(uuid.uuid4()),
        "repo_handle": handle,
        "tenant_id": workspace or fake.workspace_id,
        "repo_type": "prompt",
        "is_public": workspace is not None,
        "is_archived": False,
        "description": None,
        "tags": [],
        "commits": [],
        **fields,
    }
    fake.state["repos"][repo["tenant_id"], handle] = repo
    if manifest:
        add_commit(repo, manifest)
    return repo


def add_commit(repo, manifest):
    content = json.dumps([_get_latest_commit(repo).get("commit_hash"), manifest], sort_keys=True)
    commit = {"commit_hash": sha256(content.encode()).hexdigest(), "manifest": manifest}
    repo["commits"].append(commit)
    # The server tags a repo with the type of its manifest.
    repo["tags"] = list(dict.fromkeys([*repo["tags"], _remove_model(manifest)["id"][-1]]))
    return commit


def require_workspace_prompt(fake, handle):
    if repo := fake.state["repos"].get((fake.workspace_id, handle)):
        return repo
    raise FakeHTTPError(404, "Repo not found")


def require_commit(fake, handle, reference):
    for commit in reversed(require_workspace_prompt(fake, handle)["commits"]):
        if reference in ("latest", commit["commit_hash"]):
            return commit
    raise FakeHTTPError(404, "Commit not found")


def paginate_items(fake, request, name, items):
    """Return one page of `items` under the key `name`, for offset pagination."""
    offset, limit = int(request.get_param("offset", 0)), int(request.get_param("limit", 20))
    if not 1 <= limit <= 100:
        raise FakeHTTPError(422, "limit must be 1 to 100")
    return {name: items[offset : offset + min(limit, fake.max_page)], "total": len(items)}


@register_route("GET", "/settings")
def get_workspace_settings(fake, request):
    return {"id": fake.workspace_id, "display_name": "Workspace", "created_at": _CREATED_AT}


@register_route("GET", "/repos")
def list_repos(fake, request):
    archived = {"true": {True}, "allow": {True, False}, "false": {False}}
    with_manifest = request.get_param("with_latest_manifest") == "true"
    repos = [
        _serialize_repo(repo, with_manifest)
        for repo in fake.state["repos"].values()
        if (repo["is_public"] or repo["tenant_id"] == fake.workspace_id)
        and request.get_param("tenant_id") in (None, repo["tenant_id"])
        and request.get_param("is_public") in (None, json.dumps(repo["is_public"]))
        and repo["is_archived"] in archived[request.get_param("is_archived", "false")]
        and repo["repo_type"] in request.params.get("repo_types", ["prompt"])
        and set(request.params.get("tags", ())) <= set(repo["tags"])
    ]
    return paginate_items(fake, request, "repos", repos)


@register_route("POST", "/repos")
def create_repo(fake, request):
    fields = dict(request.json)
    handle = fields.pop("repo_handle", "")
    if "is_public" not in fields or not re.fullmatch(r"[a-z][a-z0-9_-]*", handle):
        raise FakeHTTPError(422, "is_public and a lower-case repo_handle are required")
    if (fake.workspace_id, handle) in fake.state["repos"]:
        raise FakeHTTPError(409, "Repo handle already exists")
    return {"repo": _serialize_repo(add_prompt(fake, handle, **fields))}


@register_route("GET", "/repos/-/([^/]+)")
def read_repo(fake, request, handle):
    return {"repo": _serialize_repo(require_workspace_prompt(fake, handle))}


@register_route("PATCH", "/repos/-/([^/]+)")
def update_repo(fake, request, handle):
    require_workspace_prompt(fake, handle).update(request.json)
    return read_repo(fake, request, handle)


@register_route("DELETE", "/repos/-/([^/]+)")
def delete_repo(fake, request, handle):
    fake.state["repos"].pop((fake.workspace_id, handle), None)
    return {}


@register_route("POST", "/commits/-/([^/]+)")
def create_commit(fake, request, handle):
    repo = require_workspace_prompt(fake, handle)
    if request.json.get("parent_commit") != _get_latest_commit(repo).get("commit_hash"):
        raise FakeHTTPError(409, "Parent commit is not the latest commit")
    if request.json["manifest"] == _get_latest_commit(repo).get("manifest"):
        raise FakeHTTPError(409, "Nothing to commit: prompt has not changed since latest commit")
    return {"commit": add_commit(repo, request.json["manifest"])}


@register_route("GET", "/commits/-/([^/]+)/([^/]+)")
def read_commit(fake, request, handle, reference):
    commit = require_commit(fake, handle, reference)
    if request.get_param("include_model") not in ("true", "True"):
        commit = commit | {"manifest": _remove_model(commit["manifest"])}
    return commit | {"examples": []}


def _get_latest_commit(repo):
    return repo["commits"][-1] if repo["commits"] else {}


def _remove_model(manifest):
    return manifest["kwargs"]["first"] if manifest["id"][-1] == "RunnableSequence" else manifest


def _serialize_repo(repo, with_manifest=False):
    fields = {name: value for name, value in repo.items() if name != "commits"}
    fields["last_commit_hash"] = (latest := _get_latest_commit(repo)).get("commit_hash")
    if with_manifest and latest:
        # Whether a listing keeps the model is not documented, so assume that it does not.
        fields["latest_commit_manifest"] = latest | {"manifest": _remove_model(latest["manifest"])}
    return fields
