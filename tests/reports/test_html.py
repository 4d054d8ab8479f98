"""What a user does with the HTML report, in Chromium and in Firefox. Each browser opens the page once."""

import csv
import json
import re
from dataclasses import replace
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result
from pytest_foldbench.gate.decision import Facts, Policy, decide_outcome
from pytest_foldbench.gate.outcome import Entry
from pytest_foldbench.reports.report import Report

from benchmarks.speed.browser import start_chromium, start_firefox, wait_until_drawn
from support import MARKUP_IDS, MARKUP_NAME, require_program, wait_until

# Under xdist's --dist loadgroup, one worker then starts each browser once.
pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("browsers")]
chromium_only = pytest.mark.parametrize("browser_page", ["chromium"], indirect=True)

# Six folds of four domains. The names of three folds start with that of c.2.
FOLDS = ["c.2", "c.23", "c.26", "c.200", "a.1", "b.1"]
LABELS = {f"d{n}": f"{FOLDS[n // 4]}.1.1" for n in range(24)}
ODD_LABELS = dict(zip(MARKUP_IDS, ["<b>x</b>"] * 3 + ["=z"] * 3, strict=True))
COMMAND = "pytest --foldbench-update 'test_m.py::fallen[<plain>]'"
OPEN = "section:not([hidden])"
QUERIES = f"{OPEN} [data-grid=queries]"


def evaluate_method(library, broken_queries=(), protocol="fold"):
    """Perfect, but each broken query puts the library's last domain first. Its scores are E-values."""
    folds = np.array([label.rsplit(".", 2)[0] for label in library.labels])
    evalues = np.where(folds[:, None] == folds, 0.01, 5.0)
    evalues[list(broken_queries), -1] = 0.001
    result = foldbench.evaluate(foldbench.matrix(evalues, evalues=True), library, protocol)
    result.fold_names = {"b.1": "Single-stranded right-handed beta-helix", "a.1": "Cytochrome c"}
    return result


def make_outcome(method, baseline, result):
    entry = Entry(method, result.library, result.protocol, result=result)
    assessment = assess_result(baseline, result, BUILT_IN_METRICS, tolerances={}, limits={})
    return decide_outcome(Facts(entry, assessment=assessment), Policy(BUILT_IN_METRICS))


@pytest.fixture(scope="module")
def report_file(tmp_path_factory):
    plain = foldbench.Library("plain", LABELS, LABELS.values())
    odd = foldbench.Library("odd", ODD_LABELS, ODD_LABELS.values())
    cases = [
        ("steady", plain, "fold", [], []),
        ("nearly", plain, "fold", [19], [19]),
        ("fallen", plain, "fold", [], range(14)),
        ("steady", plain, "reseek", range(9), range(9)),
        ("fallen", plain, "reseek", [], []),
        (MARKUP_NAME, odd, "fold", [0, 1], []),
    ]
    outcomes = [
        make_outcome(method, *(evaluate_method(library, queries, protocol) for queries in broken_queries))
        for method, library, protocol, *broken_queries in cases
    ]
    report = Report([replace(o, commands=[("To accept the change", COMMAND)]) if o.failures else o for o in outcomes])
    report.references.append(("known", evaluate_method(plain, range(20), "reseek")))
    path = tmp_path_factory.mktemp("page") / "report.html"
    report.write_files([path])
    return path


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def evaluate_each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.browser.execute_script(script, selector)

    def get_texts(self, selector):
        return self.evaluate_each(selector, "e.textContent")

    def wait_for_charts(self):
        wait_until_drawn(self.browser)

    def open_section(self, name):
        if self.find_element(OPEN).get_attribute("data-name") != name:
            self.browser.find_element(By.XPATH, f"//nav/button[starts-with(., '{name}')]").click()
            self.wait_for_charts()

    def get_legend(self, chart):
        return self.get_texts(f"{OPEN} [data-chart={chart}] .role-legend-label text")

    def get_colors(self):
        colors = self.evaluate_each(f"{OPEN} [data-chart=ranks] .role-legend-symbol path", "e.getAttribute('stroke')")
        return dict(zip(self.get_legend("ranks"), colors, strict=True))

    def get_column(self, name):
        return self.get_texts(f"{QUERIES} td:nth-child({self.get_texts(f'{QUERIES} th').index(name) + 1})")

    def apply_filter(self, text):
        field = self.find_element(f"{QUERIES} input")
        # All at once: Chromium warns of a page that changes its address 200 times in 10 seconds.
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(Keys.BACKSPACE + text)
        return set(self.get_column("query"))

    def move_pointer_to(self, selector):
        point = self.find_element(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", point)
        return ActionChains(self.browser, duration=0).move_to_element(point)

    def download_file(self, button, suffix):
        self.find_element(button).click()
        # A browser renames its temporary file when the download ends. Firefox first creates an empty one of that name.
        wait_until(lambda: [path.suffix for path in self.downloads.iterdir()] == [suffix])
        [path] = self.downloads.iterdir()
        wait_until(lambda: path.stat().st_size)
        content = path.read_bytes()
        path.unlink()
        return content

    def download_rows(self, button):
        return list(csv.DictReader(self.download_file(button, ".csv").decode().splitlines()))


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser_page(request, report_file, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    if request.param == "chromium":
        browser = start_chromium(require_program("chromium"), require_program("chromedriver"), downloads)
    else:
        browser = start_firefox(require_program("firefox-esr"), require_program("geckodriver"), downloads)
    with browser:
        browser.get(report_file.as_uri())
        page = Page(browser, downloads)
        page.wait_for_charts()
        page.first_section = page.find_element(OPEN).get_attribute("data-name")
        yield page
        if request.param == "chromium":
            assert browser.get_log("browser") == []
            events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
            urls = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
            assert {url.partition(":")[0] for url in urls} <= {"file", "data", "blob"}


@pytest.fixture
def page(browser_page):
    """The failed section, with no filter. A test that hides or selects a method must restore the selection."""
    browser_page.open_section("plain, fold")
    if browser_page.evaluate_each(f"{QUERIES} input", "e.value") != [""]:
        browser_page.apply_filter("")
    return browser_page


def test_header_has_the_verdict_and_every_section(page):
    assert page.get_texts("h1") == ["foldbench: Failed: 1 of 6 results"]
    assert page.get_texts("nav button") == ["odd, fold", "plain, fold 1 failed", "plain, reseek"]
    assert page.first_section == "plain, fold"
    assert page.get_legend("ranks") == ["steady", "nearly", "fallen", "fallen, baseline", "chance"]
    assert page.get_legend("coverage") == ["steady", "nearly", "fallen"]
    assert page.get_legend("precision-recall") == ["steady", "nearly", "fallen"]
    assert page.get_legend("evalues") == ["steady", "nearly", "fallen", "calibrated"]


def test_significant_and_unclear_differences_are_marked(page):
    table = f"{OPEN} [data-name^=Difference]"
    marks = page.evaluate_each(f"{table} td:nth-child(3)", "getComputedStyle(e, '::after').content")
    by_pair = dict(zip(page.get_texts(f"{table} td:first-child"), marks, strict=True))
    assert by_pair["nearly against steady"] == '"unclear"'
    assert by_pair["fallen against steady"] == '"worse"'
    assert page.find_element(table).is_displayed()
    assert "steady is not clearly different in adjusted rank" in page.find_element(f"{OPEN} .lead").text


@chromium_only
def test_a_section_explains_its_own_measures(page):
    assert "unanswered" in page.get_texts(f"{OPEN} .glossary b")
    assert "sepq_1" not in page.get_texts(f"{OPEN} .glossary b")
    assert "sepq_1" in page.get_texts("[data-name='plain, reseek'] .glossary b")


def test_a_fold_an_id_or_a_status_matches_exactly(page):
    assert page.apply_filter("c.2") == {"d0", "d1", "d2", "d3"}
    assert page.apply_filter("d1") == {"d1"}
    assert page.apply_filter("c.26 LOST") == {"d8", "d9", "d10", "d11"}
    assert page.apply_filter("right") == {f"d{n}" for n in range(14, 24)}
    assert page.apply_filter("wrong") == set()
    assert page.apply_filter("handed") == {"d20", "d21", "d22", "d23"}
    assert page.apply_filter("c.200 hit:d23") == {"d12", "d13"}


def test_every_changed_query_is_a_point_that_leads_to_its_row(page):
    points = f"{OPEN} [data-method]:not([hidden]) .queries_marks path"
    assert page.get_legend("change") == ["better (0)", "worse (14)"]
    assert len(page.get_texts(points)) == 14
    page.move_pointer_to(points).click().perform()
    # All fourteen went from 1 to 1.5, so they share a point.
    assert set(page.get_column("query")) == {f"d{n}" for n in range(14)}
    assert set(page.get_column("best wrong target")) == {"d23"}


def test_selection_persists_across_sections_and_a_reload(page):
    colors = page.get_colors()
    page.find_element(f"{OPEN} input[value=fallen]").click()
    page.apply_filter("c.200")
    header = page.browser.find_element(By.XPATH, "//section[not(@hidden)]//th/button[. = 'query']")
    header.click()
    header.click()
    Select(page.find_element(f"{OPEN} select")).select_by_value("steady")
    page.open_section("plain, reseek")
    page.browser.refresh()
    page.wait_for_charts()
    try:
        assert page.find_element(OPEN).get_attribute("data-name") == "plain, reseek"
        assert page.find_element(f"{OPEN} select").get_attribute("value") == "steady"
        assert page.get_legend("sensitivity") == ["steady", "known (reference)"]
        assert page.get_legend("coverage") == ["steady", "known (reference)"]
        assert page.get_column("query") == ["d15", "d14", "d13", "d12"]
        # Here it comes second, and before it came first.
        assert page.get_colors()["steady"] == colors["steady"]
    finally:
        page.find_element(f"{OPEN} input[value=fallen]").click()
        Select(page.find_element(f"{OPEN} select")).select_by_value("fallen")


@chromium_only
def test_the_last_method_can_be_hidden(page):
    page.open_section("odd, fold")
    for expected in ([], [MARKUP_NAME]):
        page.find_element(f"{OPEN} fieldset input").click()
        page.wait_for_charts()
        assert page.get_legend("coverage") == expected


def test_a_chart_is_saved_with_its_title_on_white(page):
    svg = ElementTree.fromstring(page.download_file(f"{OPEN} [data-chart=ranks] [data-save=svg]", ".svg"))
    assert {"Adjusted ranks", "plain, fold", "steady"} <= set(svg.itertext())
    assert svg[0].get("fill") == "white"
    assert page.download_file(f"{OPEN} [data-chart=ranks] [data-save=png]", ".png").startswith(b"\x89PNG")


def test_a_table_is_saved_with_all_its_rows(page):
    assert len(page.get_column("query")) == 15
    rows = page.download_rows(f"{QUERIES} [data-rows]")
    assert {row["query"]: float(row["adj. rank"]) for row in rows} == {f"d{n}": 1.5 if n < 14 else 1 for n in range(24)}
    summary = page.download_rows(f"{OPEN} [data-name=summary] button")
    assert [row["top_hits"] for row in summary[:3]] == ["24", "23", "10"]


def test_a_command_is_copied_by_keyboard(page):
    page.find_element("header summary").send_keys(Keys.ENTER)
    ActionChains(page.browser).send_keys(Keys.TAB, Keys.TAB, Keys.ENTER).perform()
    page.find_element(f"{QUERIES} input").send_keys(Keys.CONTROL, "v")
    assert page.find_element(f"{QUERIES} input").get_attribute("value") == COMMAND


def test_users_text_stays_text(page):
    page.open_section("odd, fold")
    assert set(page.get_column("query")) == set(MARKUP_IDS)
    assert page.get_texts(f"{OPEN} option") == [MARKUP_NAME]
    assert page.get_legend("coverage") == [MARKUP_NAME]
    page.move_pointer_to(f"{OPEN} .queries_marks path").perform()
    assert page.get_texts("#tooltip") == [f"{MARKUP_IDS[1]} (<b>x</b>): 1.67 → 1"]
    assert page.get_texts("img, a, svg b, #tooltip *") == []
    assert "'=1+1|`x`" in [row["query"] for row in page.download_rows(f"{QUERIES} [data-rows]")]
    svg = ElementTree.fromstring(page.download_file(f"{OPEN} [data-chart=coverage] [data-save=svg]", ".svg"))
    assert MARKUP_NAME in svg.itertext()


# Firefox's window can't be made as narrow as a phone.
@chromium_only
def test_narrow_dark_viewport_has_no_overflow(page):
    command = page.browser.execute_cdp_cmd
    light = page.evaluate_each(f"{OPEN} svg text", "getComputedStyle(e).fill")[0]
    command("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    command(
        "Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    )
    try:
        wait_until(
            lambda: page.evaluate_each(f"{OPEN} [data-chart=ranks] svg", "e.width.baseVal.value < 390") == [True]
        )
        assert page.evaluate_each("html", "e.scrollWidth <= 390") == [True]
        assert all(page.evaluate_each(f"{OPEN} .table td:first-child", "e.scrollWidth <= e.clientWidth + 1"))
        assert page.evaluate_each(f"{OPEN} svg text", "getComputedStyle(e).fill")[0] != light
    finally:
        command("Emulation.clearDeviceMetricsOverride", {})
        command("Emulation.setEmulatedMedia", {"features": []})


@chromium_only
def test_filter_matches_a_name_that_contains_a_class_letter(page):
    assert page.apply_filter("Cytochrome c") == {"d16", "d17", "d18", "d19"}
    assert page.apply_filter("cytochrome c d17") == {"d17"}
    assert page.apply_filter("b helix") == {"d20", "d21", "d22", "d23"}


def test_empty_filter_result_has_a_reason(page):
    assert page.apply_filter("c.2 barrel") == set()
    assert page.get_texts(f"{QUERIES} [data-reason]") == ["No row matches “barrel”."]
    assert page.apply_filter("c.2 right") == set()
    assert page.get_texts(f"{QUERIES} [data-reason]") == ["No row matches “c.2” and “right” together."]


@pytest.mark.parametrize("grid", ["folds", "queries"])
def test_filter_input_stays_in_position_while_typing(page, grid):
    selector = f"{OPEN} [data-grid={grid}] input"
    page.move_pointer_to(selector).click().perform()
    position = page.evaluate_each(selector, "e.getBoundingClientRect().toJSON()")
    for keys in ("zz", Keys.BACKSPACE * 2):
        page.find_element(selector).send_keys(keys)
        assert page.evaluate_each(selector, "e.getBoundingClientRect().toJSON()") == position


def test_back_undoes_a_click_on_a_point(page):
    page.move_pointer_to(f"{OPEN} [data-method]:not([hidden]) .queries_marks path").click().perform()
    assert len(page.get_column("query")) == 14
    page.browser.back()
    wait_until(lambda: page.get_texts(f"{QUERIES} [role=status]") == ["15 of 24 shown"], 5)


def test_link_changes_the_view_of_an_open_page(page, report_file):
    fragment = quote(json.dumps({"section": "plain, reseek", "queries": {"filter": "d7"}}))
    page.browser.get(f"{report_file.as_uri()}#{fragment}")
    wait_until(lambda: page.find_element(OPEN).get_attribute("data-name") == "plain, reseek", 5)
    assert page.get_column("query") == ["d7"]


@chromium_only
def test_csv_of_differences_has_numbers_in_separate_columns(page):
    rows = {row["method"]: row for row in page.download_rows(f"{OPEN} [data-name^=Difference] button")}
    row = rows["fallen against steady"]
    assert float(row["top_hits_difference_low"]) < float(row["top_hits_difference"]) == -14
    assert row["top_hits_difference_verdict"] == "worse"


@chromium_only
def test_groups_and_references_are_shown(page):
    assert page.get_legend("groups") == ["steady", "nearly", "fallen"]
    rows = page.evaluate_each(f"{OPEN} [data-name='Metrics by class'] tr", "[...e.cells].map(c => c.textContent)")
    # Class c has d0 to d15, of which all but two are broken.
    assert [row[2] + " " + row[4].split()[0] for row in rows if row[:2] == ["fallen", "c"]] == ["16 2"]
    page.open_section("plain, reseek")
    assert "known (reference)" in page.get_legend("groups")
    assert "known" in page.get_texts(f"{OPEN} [data-name=summary] td:first-child")


@chromium_only
def test_control_rows_are_explained(page):
    assert "(chance)" in page.get_texts(f"{OPEN} .glossary b")


@pytest.fixture(scope="module")
def large_report_file(tmp_path_factory):
    """A classifier and a failed search method on one library, with more changed queries than an SVG chart takes."""
    size, random = 3200, np.random.default_rng(0)
    library = foldbench.Library("large", [f"d{n}" for n in range(size)], [f"a.{n // 8}.1.1" for n in range(size)])
    fold_indices = np.arange(size) // 8
    is_relative = fold_indices[:, None] == fold_indices
    probabilities = np.eye(size // 8)[fold_indices]
    classifier = foldbench.classifier(probabilities, [f"a.{n}" for n in range(size // 8)], ids=library.ids)
    classified = foldbench.evaluate(classifier, library)
    matrices = (random.random((size, size), np.float32) + signal * is_relative for signal in (0.3, 0.2))
    baseline, result = (foldbench.evaluate(foldbench.matrix(scores, ids=library.ids), library) for scores in matrices)
    path = tmp_path_factory.mktemp("page") / "large.html"
    Report([make_outcome("classifier", classified, classified), make_outcome("search", baseline, result)]).write_files(
        [path]
    )
    return path, result


@chromium_only
def test_large_report_with_a_classifier_in_dark_mode(page, report_file, large_report_file):
    path, result = large_report_file
    command = page.browser.execute_cdp_cmd
    command("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    try:
        page.browser.get(path.as_uri())
        for method in ("classifier", "search"):
            page.open_section(f"large, fold ({method})")
            assert page.get_texts(f"{OPEN} option") == [method]
        page.wait_for_charts()

        canvas = f"{OPEN} [data-chart=change] canvas"
        page.move_pointer_to(f"{OPEN} [data-chart=change]")
        wait_until(lambda: page.evaluate_each(canvas, "e.closest('figure').view !== undefined") == [True])
        assert page.evaluate_each(canvas, "e.getContext('2d').getImageData(0, 0, 1, 1).data[3]") == [0]
        [spec_text] = page.evaluate_each(canvas, "e.closest('figure').querySelector('script').textContent")
        sentence = " ".join(page.get_texts(f"{OPEN} [data-method] > p"))
        worse, better = re.search(r"(\d+) of 3200 queries got worse and (\d+) better", sentence).groups()
        assert f"'better ({int(better):,})', 'worse ({int(worse):,})'" in spec_text

        for _ in range(3):
            page.find_element(f"{QUERIES} [data-more]").click()
        z_scores = {query.id: f"{query.top_z:.2f}" for query in result.queries}
        assert page.get_column("Z") == [z_scores[query] for query in page.get_column("query")]
        assert len(page.get_column("Z")) == 315
    finally:
        command("Emulation.setEmulatedMedia", {"features": []})
        page.browser.get(report_file.as_uri())
        page.wait_for_charts()


def test_five_changed_methods_on_scope1500_take_under_2_mb(tmp_path):
    library, random = foldbench.Library.load("scope1500"), np.random.default_rng(0)
    folds = np.unique([label.rsplit(".", 2)[0] for label in library.labels], return_inverse=True)[1]
    shape, sides = (len(folds), len(folds)), []
    for _ in range(2):
        evalues = random.random(shape) * np.where(folds[:, None] == folds, 30 * random.random(shape) ** 4, 1500)
        sides.append(foldbench.evaluate(foldbench.matrix(evalues, evalues=True), library))
    Report([make_outcome(f"method{n}", *sides) for n in range(5)]).write_files([tmp_path / "r.html"])
    assert (tmp_path / "r.html").stat().st_size < 2_000_000
