"""The list of all projects."""

import re

from monitor.domain.durations import DAY, HOUR
from monitor.web.routes import projects
from tests.support.pipeline import START_TIME
from tests.web import factories
from tests.web.factories import build_session, extract_links, store_sessions


def list_project_names(response):
    return re.findall(r'<th scope="row"><a .*?>(.*?)</a>', response.raise_for_status().text)


def test_projects_are_ordered_worst_first_across_pages(database_url, monkeypatch):
    monkeypatch.setattr(projects, "PAGE_SIZE", 2)
    resolved_counts = {"a": 4, "b": 1, "stalled": 4, "c": 3, "floor": 2, "d": 0}
    with (
        factories.open_app_context(database_url) as app_context,
        factories.open_console_client(app_context) as client,
    ):
        for project_index, (name, resolved_count) in enumerate(resolved_counts.items()):
            outcomes = ["confirmed"] * resolved_count + ["unresolved"] * (4 - resolved_count)
            sessions = [
                build_session(4 * project_index + index, HOUR, outcome)
                for index, outcome in enumerate(outcomes, 1)
            ]
            store_sessions(app_context, sessions, project_name=name)
        last_read = START_TIME - DAY
        factories.update_project_columns(
            app_context, "stalled", live_from=last_read, read_until=last_read
        )
        factories.update_project_columns(app_context, "floor", floors={"resolution": 0.95})

        names, url = [], "/projects?since=24h"
        while url:
            page = client.get(url)
            names += list_project_names(page)
            url = next((url for url, text in extract_links(page) if text == "Next"), None)
        assert names == ["floor", "stalled", "d", "b", "c", "a"]
        assert "5 to 6 of 6 projects" in page.text
        assert ("/?project=a&since=24h", "a") in extract_links(page)
        assert list_project_names(client.get("/projects?name=ALL")) == ["stalled"]
        assert "No project matches" in client.get("/projects?name=x").text


def test_drop_in_unmonitored_project_is_listed(populated_client):
    html = populated_client.get("/projects").text
    assert ">Failing<" in html and "Resolution fell from" in html
