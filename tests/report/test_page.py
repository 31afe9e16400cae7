import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.synthetic import MARKUP


@pytest.fixture(scope="module")
def visit(report, tmp_path_factory):
    """The page in a browser, far from the report's other files, and all that the browser fetched or complained of."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH to open the page in")
    alone = tmp_path_factory.mktemp("page") / "index.html"
    shutil.copy(report / "index.html", alone)
    events = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.on("request", lambda request: events.append(request.url.rpartition("/")[2]))
        page.on("console", lambda message: events.append(message.text))
        page.goto(alone.as_uri())
        yield page, events


@pytest.fixture
def page(visit):
    """The page with every fold open."""
    visit[0].evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    return visit[0]


def test_the_page_needs_no_other_file_and_every_picture_loads(visit):
    page, events = visit
    assert set(events) == {"index.html"}
    assert page.locator("script").count() == 0
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 20
    assert min(widths) > 0


def test_the_answer_is_on_the_first_screen(page):
    for part in ("h2", ".opening img", ".use pre >> nth=1"):
        box = page.locator("#study-1").locator(part).bounding_box()
        assert box["y"] + box["height"] < 800
    sentence = r"\d+ -> \d+ \(\+\d+, 95% interval \d+ to \d+\): switching between your 3 agents by situation beats"
    assert re.fullmatch(f"{sentence} the best one, _first.", page.locator("h2").first.inner_text())
    assert page.locator(".use pre").first.inner_text() == "llmens export lander lander_policy"


def test_the_detail_is_folded_until_it_is_asked_for(visit):
    page, _ = visit
    page.reload()
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
    assert not page.locator("table.scores").is_visible()
    page.get_by_text("Table 1").first.click()
    assert page.locator("table.scores").is_visible()


def test_the_best_agent_is_the_baseline_and_has_no_verdict(page):
    [row] = page.locator("#study-1 table.ranked tr", has_text="best_single").filter(has_text="(_first)").all()
    assert row.locator(".verdict").inner_text() == "baseline" and "Same scores: agent:_first." in row.inner_text()


def test_markup_in_a_name_is_shown_and_not_obeyed(page):
    for place in (".why", "#study-1 table.words", ".gallery", "table.confusion"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert "agent:<b>third</b>" in page.locator("table.scores").inner_text()
    assert page.locator("[onerror]").count() == 0


def test_a_study_has_every_part(page):
    assert page.locator("#study-1 h3").all_inner_texts() == [
        "Use the policy",
        "Test scores",
        "What was selected, and why",
        "Controls",
        "Who is best in which situation",
        "Can the labels be trusted?",
        "Switches in one episode",
        "Score histograms",
        "Spread and intervals of the scores",
        "Learning curves",
        "What each method cost",
        "Checks of the logs",
        "Source files and settings",
    ]
    actors = page.locator("#study-1 table.assignments").first.locator("tbody tr").nth(1).locator("td")
    assert actors.all_inner_texts() == ["<b>third</b>", "$x^$", "$x^$"]


def test_the_page_shows_the_checks_where_their_results_were_kept(page):
    assert page.locator("#study-1 .checks small").inner_text() == "1 of 2 checks by Great Expectations passed"
    assert page.locator("#study-1 .checks tbody tr").last.text_content().endswith("no step is labelled twicefailed")
    assert "without the results of their checks" in page.locator("#study-3").inner_text()


def test_the_page_says_what_its_summaries_cover(page):
    assert "sets no scale: bare." in page.locator("#across").inner_text()
    assert page.locator("#human tbody th").all_inner_texts() == ["boxing"]
    assert "lander: the test episodes of one pool" in page.locator("#intervals").inner_text()
    assert page.locator("#intervals").inner_text().count("the parameter repeats") == 1  # not for the pool of a file
    assert "boxing: test episodes and training seeds, from 2 repeats" in page.locator("#intervals").inner_text()


@pytest.mark.parametrize("width", [390, 1100])
def test_the_page_never_scrolls_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
