"""A client for the current workspace's prompts in LangSmith's prompt registry."""

from copy import replace

from msgspec import Struct, field

from monitor.judge_deploy.core.manifest import Manifest
from monitor.judge_deploy.core.state import RemotePrompt
from monitor.sources.langsmith.client import LangSmithClient, OffsetPage
from monitor.sources.langsmith.errors import RequestRejectedError

_REPOS_PATH = "/api/v1/repos"
_README = "Deployed by `monitor judges deploy`. The next deploy undoes any change made here."


class _Commit(Struct):
    commit_hash: str
    manifest: Manifest | None = None


class _Repo(Struct):
    repo_handle: str
    tenant_id: str
    is_public: bool
    is_archived: bool = False
    tags: list[str] | None = None
    description: str | None = None
    upstream_repo_id: str | None = None
    last_commit_hash: str | None = None
    latest_commit_manifest: _Commit | None = None

    def to_remote_prompt(self) -> RemotePrompt:
        commit = self.latest_commit_manifest
        return RemotePrompt(
            self.repo_handle,
            self.tags or (),
            self.description or "",
            is_public=self.is_public,
            is_archived=self.is_archived,
            is_fork=self.upstream_repo_id is not None,
            commit_hash=commit.commit_hash if commit else self.last_commit_hash,
            manifest=commit.manifest if commit else None,
        )


class _RepoPage(OffsetPage[_Repo]):
    items: list[_Repo] | None = field(name="repos")


class _RepoResponse(Struct):
    repo: _Repo


class _CommitResponse(Struct):
    commit: _Commit


class _Workspace(Struct):
    id: str


class PromptClient:
    """Reads and writes prompts, which LangSmith's API calls repos."""

    def __init__(self, client: LangSmithClient) -> None:
        self._client = client
        self._workspace_id: str | None = None

    async def list_prompts_by_tag(self, tag: str) -> list[RemotePrompt]:
        """Return the prompts with `tag`, with their manifests, which may omit the model."""
        return await self._list_repos(tags=tag, with_latest_manifest=True)

    async def list_prompts(self) -> list[RemotePrompt]:
        """Return every repo that occupies a handle, of any type, without manifests."""
        return await self._list_repos(repo_types=["prompt", "file", "agent", "skill"])

    async def fetch_latest_commit(self, prompt: RemotePrompt) -> RemotePrompt:
        """Return `prompt` with the hash and the complete manifest of its latest commit."""
        path = f"/api/v1/commits/-/{prompt.handle}/latest"
        params = {"include_model": True}
        latest = await self._client.send_request("GET", path, response_type=_Commit, params=params)
        return replace(prompt, commit_hash=latest.commit_hash, manifest=latest.manifest)

    async def create_prompt(self, handle: str, description: str, tag: str) -> RemotePrompt:
        """Create a private prompt with no commit. If `handle` exists, return that prompt."""
        body = {"repo_handle": handle, "description": description, "readme": _README}
        try:
            response = await self._client.send_request(
                "POST",
                _REPOS_PATH,
                body=body | {"is_public": False, "tags": [tag]},
                response_type=_RepoResponse,
            )
        except RequestRejectedError as error:
            if error.status_code != 409:
                raise
            response = await self._client.send_request(
                "GET", f"{_REPOS_PATH}/-/{handle}", response_type=_RepoResponse
            )
        return response.repo.to_remote_prompt()

    async def update_prompt_metadata(self, prompt: RemotePrompt, description: str) -> None:
        """Set the description of `prompt`, and make it private and unarchived."""
        body: dict[str, object] = {"description": description, "is_archived": False}
        # Visibility requires a separate permission, so it is sent only if it must change.
        if prompt.is_public:
            body["is_public"] = False
        await self._client.send_request(
            "PATCH", f"{_REPOS_PATH}/-/{prompt.handle}", body=body, response_type=bytes
        )

    async def commit_manifest(self, prompt: RemotePrompt, manifest: Manifest) -> str:
        """Make `manifest` the latest commit of `prompt`, and return the commit's hash."""
        body: dict[str, object] = {"manifest": manifest}
        if prompt.commit_hash:
            body["parent_commit"] = prompt.commit_hash
        path = f"/api/v1/commits/-/{prompt.handle}"
        try:
            response = await self._client.send_request(
                "POST", path, body=body, response_type=_CommitResponse
            )
        except RequestRejectedError as error:
            # A conflict means that this manifest is committed, or that the prompt was edited.
            if error.status_code == 409:
                latest = await self.fetch_latest_commit(prompt)
                if latest.commit_hash and latest.manifest == manifest:
                    return latest.commit_hash
            raise
        return response.commit.commit_hash

    async def delete_prompt(self, handle: str) -> None:
        await self._client.delete_resource(f"{_REPOS_PATH}/-/{handle}")

    async def _list_repos(self, **params: object) -> list[RemotePrompt]:
        if not self._workspace_id:
            settings = await self._client.send_request(
                "GET", "/api/v1/settings", response_type=_Workspace
            )
            self._workspace_id = settings.id
        # By default, the listing includes all public prompts and excludes archived ones.
        params |= {"tenant_id": self._workspace_id, "is_archived": "allow"}
        # The default order is by likes, where most prompts tie, so pagination is unstable.
        params |= {"sort_field": "updated_at", "sort_direction": "asc"}
        repos = await self._client.list_all_items(_REPOS_PATH, _RepoPage, params)
        return [repo.to_remote_prompt() for repo in repos if repo.tenant_id == self._workspace_id]
