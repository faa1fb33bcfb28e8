"""The report in a real browser. Every test also fails on a console error or a network request."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix

from scorewatch import api
from scorewatch.report import page as report_page
from support import CLASSES, day, many_classes, predictions, put, sklearn_metrics

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")
DAYS = [predictions(900, seed, 2) for seed in range(3)]
MARKUP = '</script><img src=x onerror="document.title=1"><b>'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def opened(browser):
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))

    def open_report(config=None, fragment=""):
        Path("report.html").write_text(api.report_html(config or {}), encoding="utf-8")
        page.goto(Path("report.html").resolve().as_uri() + fragment)
        page.wait_for_selector("body[data-shown]")
        return page

    yield open_report
    page.close()
    assert not trouble


def after(page, action):
    before = page.get_attribute("body", "data-shown")
    action()
    page.wait_for_selector(f"body:not([data-shown='{before}'])")


def cells(page, table):
    return [float(cell.get_attribute("data-value")) for cell in page.locator(f"{table} td").all()]


def agrees(page, frame, weight=None):
    threshold = float(page.inner_text("#threshold-value"))
    expected = sklearn_metrics(frame, threshold, weight)
    assert cells(page, "#matrix") == pytest.approx([expected[name] for name in ("tp", "fn", "fp", "tn")])
    for name in ("precision", "recall", "f1", "accuracy"):
        assert float(page.get_attribute(f"#figure-{name}", "data-value")) == pytest.approx(expected[name])
    assert float(page.inner_text("#figure-roc_auc").split()[0]) == pytest.approx(expected["roc_auc"], abs=6e-4)
    page.wait_for_function("([x]) => Math.abs(roc.data[2].x[0] - x) < 1e-9", arg=[expected["fpr"]])
    return threshold


@pytest.mark.parametrize("weight", [None, "w"])
def test_the_slider_is_exact_at_its_stops_for_any_range_and_slice(run, opened, weight):
    for date, frame in enumerate(DAYS):
        put(frame, date)
    run(by="region", threshold=0.333, weight=weight, cost={"fp": 1, "fn": 4})
    page, pooled = opened(), pl.concat(DAYS)
    assert agrees(page, pooled, weight) == 0.333
    for key in ("ArrowRight", "PageUp", "ArrowLeft", "Home"):
        page.press("#threshold", key)
        assert agrees(page, pooled, weight) != 0.333
    rivals = [sklearn_metrics(pooled, cut / 20, weight) for cut in range(1, 18)]
    page.click("#best-f1")
    assert float(page.get_attribute("#figure-f1", "data-value")) >= max(rival["f1"] for rival in rivals) - 1e-12
    page.click("#lowest-cost")
    assert (
        float(page.get_attribute("#figure-cost", "data-value"))
        <= min(rival["fp"] + 4 * rival["fn"] for rival in rivals) + 1e-9
    )
    after(page, lambda: page.select_option("#group", label="region = eu"))
    after(page, lambda: page.select_option("#from", label=str(day(1))))
    threshold = agrees(page, pl.concat(DAYS[1:]).filter(region="eu"), weight)
    page.reload()
    page.wait_for_selector("body[data-shown]")
    assert agrees(page, pl.concat(DAYS[1:]).filter(region="eu"), weight) == threshold


def test_markup_in_names_stays_text(run, opened):
    named = DAYS[0].with_columns(
        pl.col("label").replace_strict({1: MARKUP, 0: "ok"}), pl.col("region").replace("eu", MARKUP), date=day(0)
    )
    put(pl.concat(named.with_columns(model=pl.lit(name)) for name in (MARKUP, "/*{plotly}*/")), folder="")
    run(by="region", positive_label=MARKUP)
    page = opened()
    for place in ("#fleet", "#slice-table", "#matrix", "#models", "#histogram"):
        assert MARKUP in page.text_content(place)
    assert page.locator("img, main b").count() == 0
    assert page.title() == "scorewatch report"


def test_an_alert_leads_to_its_slice_and_explanation(opened, demo_home):
    page = opened(demo_home / "scorewatch.toml")
    assert "fraud needs attention" in page.inner_text("h1")
    assert page.locator("#fleet tbody tr").first.inner_text().startswith("fraud")
    after(page, lambda: page.press("#incidents button", "Enter"))
    assert page.locator("#group option:checked").inner_text() == "region = latam"
    assert page.locator("#explanation tbody tr").first.inner_text().startswith("region = latam")
    drawn = page.evaluate("Object.fromEntries($('over-time').data.map((trace) => [trace.name, trace.x.length]))")
    assert drawn["Alert"] > 5
    assert drawn["Estimated from scores"] == 5
    page.fill("#search", "REGION")
    page.click("#slice-table th >> text=ROC AUC")
    assert [row.split("\t")[0] for row in page.locator("#slice-table tbody tr").all_inner_texts()][::5] == [
        "region = latam"
    ]
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")


def test_several_classes(run, opened):
    frame = many_classes().filter(pl.col("label") != "d")
    put(frame)
    run(classes=CLASSES)
    page, predicted = (
        opened(),
        pl.Series(list(CLASSES)).gather(frame.select(CLASSES.values()).to_numpy().argmax(axis=1)),
    )
    assert cells(page, "#class-matrix") == confusion_matrix(frame["label"], predicted).ravel().tolist()
    assert "absent" in page.inner_text("#class-table")


def test_models_with_little_to_show_say_why(opened):
    put(DAYS[0].with_columns(label=None), model="unlabelled")
    put(DAYS[0].filter(label=0), model="one class")
    put(DAYS[0].clear(), model="empty")
    put(DAYS[0], model="broken").write_bytes(b"")
    put(pl.DataFrame({"label": [0, 1, 1], "score": [float("-inf"), 2, float("inf")]}), model="raw")
    api.run({"input": "predictions", "models": {"raw": {"score_type": "raw"}}})
    page = opened()
    said = {
        "unlabelled": "no labelled rows",
        "one class": "no positives",
        "empty": "no labelled rows",
        "broken": "could not be evaluated",
        "raw": "not probabilities",
    }
    for model, words in said.items():
        after(page, lambda model=model: page.select_option("#model", label=model))
        assert words in page.inner_text("#alerts" if model == "broken" else "#operating")


def test_a_large_store_is_cut_down_and_says_so(run, opened, monkeypatch):
    monkeypatch.setattr(report_page, "ROWS", 60)
    monkeypatch.setattr(report_page, "COUNTS", 500)
    for date, frame in enumerate(DAYS):
        put(frame.with_columns(shop=pl.col("id") % 50), date)
    run(by="shop")
    page = opened()
    assert "the 31 smallest slices" in page.inner_text("#left-out")
    assert "--model" in page.inner_text("#left-out")
    agrees(page, pl.concat(DAYS))


@pytest.mark.parametrize("scored", [True, False])
def test_logged_decisions_are_shown_apart_from_any_threshold(run, opened, scored):
    frames = [frame.with_columns(decision=(pl.col("score") > 0.3) & (pl.col("device") == "ios")) for frame in DAYS]
    for date, frame in enumerate(frames):
        put(frame if scored else frame.drop("score"), date)
    run(by="region", prediction="decision")
    page, pooled = opened(), pl.concat(frames)
    assert page.inner_text("#classes-title") == "Logged decisions"
    assert cells(page, "#class-matrix") == confusion_matrix(pooled["label"], pooled["decision"]).ravel().tolist()
    assert page.is_visible("#operating") == scored
    assert page.input_value("#metric") == ("roc_auc" if scored else "f1")
    if scored:
        agrees(page, pooled)
        assert page.is_disabled("#configured")


def test_the_slider_has_exact_stops_among_bunched_scores(run, opened):
    frames = [predictions(900, seed).with_columns(score=0.496 + pl.col("score") / 1000) for seed in range(3)]
    for date, frame in enumerate(frames):
        put(frame, date)
    run(by="region")
    page = opened()
    page.click("#best-f1")
    assert 0.496 < agrees(page, pl.concat(frames)) < 0.497
    assert int(page.get_attribute("#threshold", "max")) > 100
