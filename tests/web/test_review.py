import math
import re
from html import unescape

import pytest

from monitor.calibration import review
from monitor.domain.durations import DAY
from monitor.storage.schema import labels
from tests.web import factories
from tests.web.factories import build_session, store_sessions


def test_review_page_is_independent_of_verdict(tmp_path):
    pages = []
    for resolution in ("confirmed", "unresolved"):
        with factories.open_app_context(f"sqlite:///{tmp_path / resolution}") as app_context:
            store_sessions(app_context, [build_session(3, resolution=resolution)])
            with factories.open_console_client(app_context) as client:
                client.cookies["monitor_browser"] = "constant"
                api_response = client.post("/api/review?labeller=Ana")
                with app_context.db.begin_write() as tx:
                    tx.execute(labels.delete())
                pages.append(client.get("/review").text + api_response.text)
    assert pages[0] == pages[1]
    assert "My printer is broken." in pages[0]
    assert f"1: {factories.JUDGE.signals['tone'].anchors[1]}" in pages[0]
    assert factories.REASONING not in pages[0] and "cited" not in pages[0]


def test_saved_notice_needs_a_stored_label_of_this_browser(app_context, client):
    store_sessions(app_context, [build_session(1)])
    client.get("/review")
    assert "Saved." not in client.get("/review?saved=1").text
    page = client.post("/review/1", data={"revision": 1, "skip": True}, follow_redirects=True)
    assert "Skipped." in page.text and "Saved." not in page.text
    fields = {"revision": 1, "answer.resolution": "partial"}
    page = client.post("/review/1", data=fields, follow_redirects=True)
    assert "Saved." in page.text
    client.cookies.clear()
    assert "Saved." not in client.get(page.url).text
    assert client.get(f"/review?saved={10**30}").status_code == 200


def test_period_is_applied_and_survives_a_submission(app_context, client):
    store_sessions(app_context, [build_session(1), build_session(2, 3 * DAY)])
    assert client.post("/api/review?since=5d&until=4d").json() == {"case": None}
    html = client.get("/review?since=5d&until=2d").text
    url = unescape(re.search(r'action="(/review/2.*?)"', html)[1])
    assert "drawn before you chose this period" not in html
    assert "drawn before you chose this period" in client.get("/review?since=24h").text
    page = client.post(url, data={"revision": 1, "answer.tone": 1}, follow_redirects=True)
    assert "since=5d&until=2d" in str(page.url) and "Nothing left to review" in page.text


def test_header_counts_the_labels_that_a_new_judge_version_needs(app_context, client):
    project = store_sessions(app_context, [build_session(id) for id in range(1, 21)])

    def label_cases(count):
        for _ in range(count):
            case = review.claim_next_case(app_context, project, -math.inf)
            answers = {"resolution": "confirmed"}
            review.submit_label(app_context, project, case.session_id, 1, answers)

    label_cases(20)
    assert "See the corrected rates" in client.get("/review").text
    store_sessions(app_context, [build_session(id, judge_version="new") for id in range(21, 45)])
    label_cases(3)
    html = client.get("/review").text
    assert "23 labelled" in html and "See the corrected rates" not in html
    assert "Label at least 17 more" in html and "judged by version new" in html


def test_disagreements_are_counted_and_paged_with_their_filters(app_context, client):
    project = store_sessions(app_context, [build_session(id) for id in range(1, 58)])
    for id in range(1, 58):
        answers = {"satisfaction": 1 if id <= 53 else 4, "resolution": "partial"}
        review.label_session(app_context, project, id, 1, answers)
    first_page = client.get("/calibration?signal=satisfaction&since=30d")
    assert "1 to 50 of 53 disagreements" in first_page.text
    urls_by_text = {text: url for url, text in factories.extract_links(first_page)}
    assert "signal=satisfaction" in urls_by_text["24h"] and "since=30d" in urls_by_text["Next"]
    second_page = client.get(urls_by_text["Next"])
    assert "51 to 53 of 53 disagreements" in second_page.text
    thread_ids = re.findall(r">thread-(\d+)<", first_page.text + second_page.text)
    assert list(map(int, thread_ids)) == list(range(1, 54))
    body = client.get("/api/calibration?signal=satisfaction&offset=50").json()
    assert body["disagreement_count"] == 53
    assert [item["session_id"] for item in body["disagreements"]] == [51, 52, 53]


def test_manual_label_counts_in_agreement_but_not_in_correction(app_context, client):
    store_sessions(app_context, [build_session(1)])
    client.post("/sessions/1/labels", data={"revision": 1, "answer.resolution": "partial"})
    report = client.get("/api/calibration").json()
    (comparison,) = report["comparisons"]
    (disagreement,) = report["disagreements"]
    assert (comparison["drawn"], comparison["picked"]["labels"]) == (None, 1)
    assert (disagreement["person"], disagreement["judge"]) == ("partial", "confirmed")
    assert report["corrected"]["resolution"]["labels"] == 0
    assert "1 picked label" in client.get("/calibration").text


def test_api_draws_answers_and_skips_cases(app_context, client):
    project = store_sessions(app_context, [build_session(1), build_session(2)])
    for signals in ({"resolution": "partial", "tone": 2, "handed_off": True}, {}):
        case = client.post("/api/review").json()["case"]
        assert client.post("/api/review").json()["case"] == case
        body = {"revision": case["revision"], "signals": signals}
        assert client.post(f"/api/review/{case['session_id']}", json=body).status_code == 200
        (label,) = client.get(f"/api/sessions/{case['session_id']}").json()["labels"]
        assert (label["signals"], label["drawn"]) == (signals, True)
    assert client.post("/api/review").json() == {"case": None}
    assert review.get_review_progress(app_context, project) == review.ReviewProgress(
        drawn=1, skipped=1
    )


@pytest.mark.parametrize(
    ("url", "fields", "expected_message"),
    [
        ("/sessions/1/labels", {"revision": 1}, "at least one"),
        ("/sessions/1/labels", {"revision": 1, "answer.tone": 9}, "from 1 to 5"),
        ("/sessions/1/labels", {"revision": 4, "answer.tone": 1}, "no revision 4"),
        ("/sessions/1/labels", {"answer.tone": 1}, "revision"),
        ("/review/1", {"revision": 1, "answer.tone": 1}, "did not draw"),
    ],
)
def test_invalid_label_is_rejected_with_reason(populated_client, url, fields, expected_message):
    response = populated_client.post(url, data=fields)
    assert response.status_code == 400 and expected_message in response.text
    assert populated_client.get("/api/sessions/1").json()["labels"] == []


def test_calibration_page_compares_verdicts_with_user_ratings(populated_client):
    assert "orders 100% of pairs correctly" in populated_client.get("/calibration").text
