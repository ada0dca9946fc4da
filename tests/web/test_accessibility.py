"""Every page in Chromium: no axe violation in either theme, and no horizontal overflow.

The pages are found by following links, and a page template that none of them uses fails the test.
"""

import math
import re
from copy import replace

import pytest
from axe_playwright_python.sync_playwright import Axe
from pydantic import SecretStr

from monitor.calibration import review
from monitor.calibration.core.correction import MIN_LABEL_COUNT
from monitor.domain.durations import DAY
from monitor.storage.topics import Topic, insert_topic
from monitor.web.pages import CONSOLE_PAGES
from monitor.web.templating import template_environment
from tests.evals.helpers import run_eval_suite, write_file, write_suite
from tests.support.pipeline import START_TIME
from tests.web import factories
from tests.web.browser import DESKTOP_VIEWPORT

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

UNBROKEN_TEXT = "x" * 64
#: The overview, and the pages to which no link leads.
START_URLS = (
    *("/", "/drops/tone", "/nowhere"),
    "/compare?baseline=release=1.0&candidate=release=2.0",
    "/experiments/compare?before=1&after=2",
)
#: (width, colour scheme, axe rules). None means all rules. The others depend on colour or layout.
AXE_RUNS = (
    (1280, "light", None),
    (1280, "dark", ["color-contrast", "link-in-text-block"]),
    (390, "light", ["scrollable-region-focusable"]),
)
LIST_VIOLATIONS_SCRIPT = """async (runOnly) => {
  const options = {preload: false, resultTypes: ["violations"], ...(runOnly && {runOnly})};
  const {violations} = await axe.run(options);
  return violations.map(({id, nodes}) => `${id}: ${nodes[0].target}: ${nodes[0].html}`);
}"""


@pytest.fixture
def rendered_templates(monkeypatch):
    """The names of the page templates that have been rendered, in order."""
    names = []
    get_template = template_environment.get_template

    def record_template(name, parent=None, *arguments):
        if parent is None:
            names.append(name)
        return get_template(name, parent, *arguments)

    monkeypatch.setattr(template_environment, "get_template", record_template)
    return names


def list_page_templates():
    loader = template_environment.loader
    return {
        name
        for name in template_environment.list_templates()
        if '{% extends "base.html" %}' in loader.get_source(template_environment, name)[0]
    }


def populate_database(app_context, sessions):
    """Store an incident, topics, labels and a stalled project, with long names."""
    project = factories.store_sessions(app_context, [])
    with app_context.db.begin_write() as tx:
        topic_ids = [
            insert_topic(tx, Topic(0, project.id, name, "user")) for name in ("VPN", UNBROKEN_TEXT)
        ]
    teams = ("it", UNBROKEN_TEXT)
    factories.store_sessions(
        app_context,
        [
            replace(
                session,
                topic_id=topic_ids[session.id % 2],
                metadata=session.metadata | {"team": teams[session.id % 5 == 0]},
            )
            for session in sessions
        ],
    )
    for _ in range(MIN_LABEL_COUNT):
        session_id = review.claim_next_case(app_context, project, -math.inf).session_id
        review.submit_label(app_context, project, session_id, 1, {"resolution": "confirmed"})
    factories.store_sessions(app_context, [], project_name=UNBROKEN_TEXT)
    last_read = START_TIME - DAY
    factories.update_project_columns(
        app_context, UNBROKEN_TEXT, live_from=last_read, read_until=last_read
    )


@pytest.fixture
def eval_runs(app_context):
    """Two runs. Request it before `page`, because they need `asyncio.run`."""
    cases = f"- {{id: {UNBROKEN_TEXT}, input: Hi, contains: said}}\n- input: Ho"
    run_eval_suite(write_suite(cases, top_level_yaml="repeats: 2"))
    write_file("my_agent.py", "def answer(messages): return 'No.'")
    run_eval_suite()


def find_page_urls(client, start_urls, rendered_templates):
    """Follow one link of each form. Return the URL of each template's longest page."""
    pending_urls, visited_forms, pages = list(start_urls), set(), {}
    while pending_urls:
        url = pending_urls.pop(0)
        form = re.sub(r"=[^&]*|#.*|\d+|[?&]?(project|since|until)=[^&]*", "", url)
        if form in visited_forms or not re.match("/(?!api/(?!docs))", url):
            continue
        visited_forms.add(form)
        response = client.get(url, follow_redirects=True)
        assert response.is_success or url == "/nowhere", url
        if "text/html" in response.headers["content-type"]:
            name = rendered_templates[-1]
            pages[name] = max(pages.get(name, (0, "")), (len(response.text), url))
            pending_urls += [url for url, _ in factories.extract_links(response)]
    return {name: url for name, (_, url) in pages.items()}


def list_problems(page, client, urls):
    problems = []
    axe_script = Axe().axe_script
    for url in urls:
        page.set_viewport_size(DESKTOP_VIEWPORT)
        page.goto(str(client.base_url.join(url)))
        page.evaluate(axe_script)
        for width, scheme, rules in (*AXE_RUNS, (320, "light", [])):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            violations = [] if rules == [] else page.evaluate(LIST_VIOLATIONS_SCRIPT, rules)
            if (page_width := page.evaluate("document.documentElement.scrollWidth")) > width:
                violations.append(f"the page is {page_width} pixels wide")
            problems += [f"{url} at {width} in {scheme}: {text}" for text in violations]
    return problems


def test_pages_with_data(
    eval_runs, page, app_context, client, regression_sessions, rendered_templates
):
    populate_database(app_context, regression_sessions)
    urls_by_template = find_page_urls(client, START_URLS, rendered_templates)
    # Only a POST of an invalid label renders this page.
    urls_by_template["label_error.html"] = "/sessions/1/labels"
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    page.route(
        "**/sessions/1/labels",
        lambda route: route.continue_(method="POST", post_data="revision=1", headers=headers),
        times=1,
    )
    assert list_page_templates() - urls_by_template.keys() == {"login.html", "welcome.html"}
    urls = [*urls_by_template.values(), f"/?project={UNBROKEN_TEXT}"]
    assert not (problems := list_problems(page, client, urls)), "\n".join(problems)


def test_pages_without_data(page, app_context, client, sqlite_url):
    problems = list_problems(page, client, ["/"])
    factories.store_sessions(app_context, [])
    paths = [console_page.path for console_page in CONSOLE_PAGES]
    problems += list_problems(page, client, paths)
    with (
        factories.open_app_context(sqlite_url, web_token=SecretStr("secret")) as protected_context,
        factories.open_console_client(protected_context) as protected_client,
    ):
        problems += list_problems(page, protected_client, ["/login"])
    assert not problems, "\n".join(problems)
