"""The page as a browser runs it. Any error in its scripts, and any request that it makes, fails a test."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from gaudit.records.errors import Location
from gaudit.records.findings import Finding
from gaudit.records.results import Change
from gaudit.report import render
from tests.report.support import ACTIVE, SCALED, awkward_everywhere, every_kind, pictured, report_of, result, sweep

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "report.html"
    pages, faults, requests = [], [], []

    def show(report, **settings):
        path.write_text(render(report, "html"), encoding="ascii")
        page = browser.new_page(**settings)
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        return page

    yield show
    for page in pages:
        page.close()
    assert faults == []
    assert set(requests) == {path.as_uri()}


def test_functions_and_changes_have_their_tables(show):
    lacking = result("b", "skip", functions=("sin",), unsupported=True, reason="there is no sin")
    page = show(report_of(result("a", functions=("exp",)), lacking))
    assert "sin (1)" in page.inner_text("#functions summary")
    page.click("#functions summary")
    assert page.inner_text("#functions tbody").split() == ["exp", "1", "-", "sin", "-", "1"]
    page = show(report_of(changes=(Change("a.yaml::<b>", "pass", None, True),)))
    assert page.inner_text("#changes tbody").split() == ["a.yaml::<b>", "pass", "->", "missing", "worse"]
    assert "1 changed, 1 worse" in page.inner_text("h1")


def listed(page):
    return page.locator("#cases .id").all_text_contents()


def test_the_cases_can_be_filtered(show):
    page = show(every_kind())
    assert "122 pass, 25 fail" in page.inner_text("h1")
    assert listed(page)[:3] == ["a.yaml::diamond", "a.yaml::flat", "b.yaml::typo"]
    page.click(".tile.skip")
    page.click(".tile.inconclusive")
    assert listed(page) == ["a.yaml::flat", "b.yaml::later"]
    page.click("#reset")
    page.fill("input", "GRPAH")
    assert listed(page) == ["b.yaml::typo"]


def test_a_failure_has_its_maps_and_curve_and_a_model_its_depth(show):
    page = show(every_kind())
    assert page.locator(".map h5").all_text_contents() == ["actual", "true", "error / bound"]
    wrong = [title.split("\n")[0] for title in page.locator(".map .wrong title").all_text_contents()]
    assert wrong == ["[0,0]", "[0,5]", "[1,5]", "[2,5]", "[3,5]"]
    assert page.locator(".chart .dot").count() == 14
    assert "real defect" in page.inner_text(".chart figcaption")
    page.fill("input", "net.onnx")
    page.locator(".chart .dot.off").first.hover(force=True)
    assert page.inner_text(".readout") == "/layer0/MatMul: 0"


@pytest.mark.parametrize(
    ("kind", "maps", "columns"),
    [
        ("expect", ["actual", "expected", "error / bound"], ["actual", "expected", "bound"]),
        ("finite:compiled", ["actual"], ["actual"]),
    ],
)
def test_maps_and_tables_name_what_was_compared(show, kind, maps, columns):
    case = pictured("a")
    checks, findings = (case.checks[0]._replace(kind=kind),), (SCALED._replace(check=kind),)
    page = show(report_of(case._replace(checks=checks, findings=findings)))
    assert page.locator(".map h5").all_text_contents() == maps
    assert page.locator(".numbers th").all_text_contents() == ["worst at", *columns]


def test_one_nodes_trouble_is_told_once_with_every_input(show):
    findings = tuple(Finding("blocked", "warning", f"w{n} is cut off", f"w{n}", "Round") for n in range(30))
    page = show(report_of(result("net", findings=findings), result("other")))
    page.fill("input", "w29")
    assert page.locator(".finding").count() == 1
    assert page.inner_text(".names code").split(", ") == [f"w{n}" for n in range(1, 30)]


def test_a_sweeps_grid_needs_no_colour_and_leads_to_its_cases(show):
    page = show(every_kind())
    assert "24 of 144 fail, all with m even and n > 4" in page.inner_text(".sweep summary")
    assert page.locator(".grid td.fail").all_text_contents() == ["\u2715"] * 24
    assert page.locator(".grid td.pass").all_text_contents() == ["\u00b7"] * 120
    page.locator(".grid td.fail").first.click()
    assert listed(page) == ["a.yaml::tiles[m=2,k=1,n=5]"]


def test_it_follows_the_systems_theme_until_told_otherwise(show):
    page = show(report_of(), color_scheme="dark")

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200


def test_ten_thousand_cases_are_drawn_a_page_at_a_time_with_the_failures_first(show):
    page = show(report_of(*sweep("s", lambda a, b, c, d: c == 9 and a == d, **dict.fromkeys("abcd", range(10)))))
    assert page.locator("*").count() < 5_000
    assert page.locator(".grid td.fail").count() == 100
    page.click("#cases .card + .more")
    assert len(listed(page)) == 200
    page.fill("input", "a=9,b=8,c=7,d=6")
    assert page.inner_text("#matches") == "1 of 10,000"


def test_figures_stop_before_the_file_is_too_large_and_say_so(show, monkeypatch):
    monkeypatch.setattr("gaudit.report.html._MOST_MARKS", 100)
    page = show(report_of(pictured("first"), pictured("second")))
    assert page.locator(".map").count() == 3
    page.fill("input", "second")
    assert page.locator(".map").count() == 0
    assert "holds no figures" in page.inner_text(".case")


def test_users_text_stays_text(show):
    page = show(awkward_everywhere())
    page.click(".checks summary")
    page.wait_for_selector(".evidence")
    assert page.locator("img").count() == 0
    assert listed(page)[0].startswith("</script><img src=x>&amp;]]><!--")
    assert not set(ACTIVE) & set(page.text_content("main"))


def test_without_scripts_it_holds_the_text_report(show):
    page = show(awkward_everywhere(), java_script_enabled=False)
    assert "FAIL </script><img src=x>&amp;" in page.inner_text("main")


def test_a_spec_on_one_long_line_is_shown_around_the_mistake(show):
    place = Location("a.yaml", 1, 300_001, "1, " * 100_000 + "nope(x)" + ", 2" * 100_000)
    report = report_of(result("long", "fail", findings=(SCALED._replace(location=place),)))
    assert len(render(report, "html")) < 100_000
    assert "1, nope(x), 2" in show(report).locator("pre:has(mark)").inner_text()
