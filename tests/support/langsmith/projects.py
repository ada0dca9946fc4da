"""Routes for server information and projects."""

from tests.support.langsmith.server import FakeHTTPError, register_route


@register_route("GET", "/info")
def get_server_info(fake, request):
    return {
        "version": fake.version,
        "instance_flags": {
            "ch_query_enabled": False,
            "sdb_query_enabled": True,
            "zstd_compression_enabled": fake.compression,
            **fake.state["instance_flags"],
        },
        "batch_ingest_config": {
            "use_multipart_endpoint": fake.multipart,
            "scale_up_qsize_trigger": 1000,
            "scale_up_nthreads_limit": 16,
            "scale_down_nempty_trigger": 4,
            "size_limit": 100,
            "size_limit_bytes": 20 * 2**20,
        },
    }


@register_route("GET", "/sessions")
def list_projects(fake, request):
    offset, limit = int(request.get_param("offset", 0)), int(request.get_param("limit", 100))
    if limit > 100:
        raise FakeHTTPError(422, "limit must be at most 100")
    name = request.get_param("name")
    matches = [project for project in fake.projects.values() if name in (None, project.name)]
    return [_serialize_project(fake, project) for project in matches[offset : offset + limit]]


@register_route("GET", "/sessions/([^/]+)")
def read_project(fake, request, project_id):
    return _serialize_project(fake, require_project(fake, project_id))


def require_project(fake, project_id):
    if project := fake.find_project_by_id(project_id):
        return project
    raise FakeHTTPError(404, "Project not found")


def _serialize_project(fake, project):
    return {
        "id": project.id,
        "name": project.name,
        "tenant_id": fake.workspace_id,
        "start_time": "2026-01-01T00:00:00+00:00",
        "reference_dataset_id": None,
        "trace_tier": project.trace_tier,
    }
