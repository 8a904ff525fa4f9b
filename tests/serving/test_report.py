"""The report, the model card and the comparison page, in a real browser with no network."""

import json
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from labs import tissue
from PIL import Image
from playwright.sync_api import expect

from slideops.cohort.settings import StudySettings
from slideops.cohort.study import Study
from slideops.evaluation.metrics import Predictions, summary
from slideops.models.artifacts import OUT_OF_FOLD, PLAN, predictions_table
from slideops.models.method import Case
from slideops.models.model import Marker
from slideops.models.recipes import load_recipe
from slideops.models.targets.classes import Classes
from slideops.services.registry import CARD, Registry
from slideops.serving.promotion.card import write_card
from slideops.serving.promotion.decisions import Decision
from slideops.serving.promotion.held_out import HeldOutResults
from slideops.serving.records import Record
from slideops.serving.reports.pictures import illustrate
from slideops.serving.reports.report import write_report
from slideops.serving.reports.worklist import with_doubts_of
from slideops.serving.scoring.output import Output
from slideops.serving.summary import Drift, Summary
from slideops.training.comparison.charts import accuracy_by_factor, sweep
from slideops.training.comparison.findings import draw_up
from slideops.training.comparison.page import render_comparison
from slideops.training.comparison.results import ComparisonResult
from slideops.training.plan import Plan

CLASSES = ["normal", "dysplasia", "cancer"]
MARKUP = ["<b>x</b>", "</script><script>document.title='run'</script>", "<!--<script>", "=1+1", "../x #é", "$a^$"]
MARKED_UP = Classes(classes=MARKUP[:3])


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards checks that it asked for nothing else and raised no error."""
    page, opened, requests, errors = browser.new_page(offline=True), [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda note: note.type == "error" and errors.append(note.text))  # such as what the policy blocks

    def visit(path):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == opened
    assert not errors


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Of two by two cells, the last is hottest. The first head attends to the first, and the second to the second."""
    folder = tmp_path_factory.mktemp("pictures")
    Image.fromarray(tissue(0)).save(folder / "s.png")
    coords, heads = np.array([[0, 0], [224, 0], [0, 224], [224, 224]]), np.eye(4, 2)
    heat = {"coords": coords, "side": 224, "values": np.array([0, 0, 1, 3]), "heads": heads}
    illustrate(folder / "s.png", heat, 1, folder / "h.png", folder / "q.geojson", folder / "p.json")
    return folder / "p.json"


def scored(slide_id, call, status="ok", share=0.9, classes=CLASSES, **fields):
    probabilities = {name: share if name == call else (1 - share) / (len(classes) - 1) for name in classes}
    support = {"confidence": share, "strength": 1 - probabilities[classes[0]]}
    return Record(
        slide_id, status, prediction=call, probabilities=probabilities, info={"mpp": 0.5}, **support, **fields
    )


ROWS = [
    scored("s10", "normal", share=0.97),
    scored("s2", "cancer", share=0.8, label="dysplasia"),
    Record("s3", "error", "it is half copied"),
    scored("s4", "dysplasia", "review", 0.5, message="uncertain between dysplasia and normal"),
    Record("s5", "no_tissue", "it is blank glass"),
    scored("s6", "dysplasia"),
]


def report(folder, rows, pictures, classes=CLASSES):
    profile = {"calls": dict.fromkeys(classes, 0.25), "colour": [200, 150, 190], "sharpness": 0.6, "cells": 4}
    drift = Drift(True, "5 of 6 slides are unlike the training data.", 0.8, 1.4, profile, profile)
    metrics = {"accuracy": 0.75, "balanced_accuracy": 0.7, "auroc": None, "cases": 4, "patients": 3, "note": "No case."}
    measured = (drift, metrics) if any(row.scored for row in rows) else (None, None)
    statuses, lineage = Counter(row.status for row in rows), {"study": "lab", "dataset_version": "abc123"}
    batch = Summary(folder, "7", lineage, classes, dict(statuses), {}, *measured, {"accuracy": (0.5, 1)})
    write_report(folder / "report.html", rows, batch, Classes(classes=classes), lambda _: pictures)
    return folder / "report.html"


def column(page, number=1):
    return page.locator(f"#rows .row > span:nth-child({number})")


def table(page, name):
    rows = page.locator(f"#{name} tbody tr").all()
    return [[" ".join(text.split()) for text in row.locator("th, td").all_text_contents()] for row in rows]


def tinted_quarters(page):
    return page.locator("#map").evaluate(
        """map => [[1, 1], [3, 1], [1, 3], [3, 3]].map(([x, y]) =>
            map.getContext("2d").getImageData(x * map.width / 4, y * map.height / 4, 1, 1).data[3] > 0)"""
    )


def test_the_worklist_starts_with_review_and_sorts_and_filters(visit, tmp_path, pictures):
    page = visit(report(tmp_path, ROWS, pictures))
    expect(column(page)).to_have_text(["s4", "s2", "s6", "s3", "s10", "s5"])
    expect(column(page, 2)).to_have_text(["review", "finding", "finding", "error", "ok", "no tissue"])
    expect(page.locator("#rows").get_by_text("it is half copied")).to_be_visible()
    assert page.title() == "4 of 6 slides scored"
    page.get_by_role("button", name="Slide").click()
    expect(column(page)).to_have_text(["s2", "s3", "s4", "s5", "s6", "s10"])
    page.get_by_role("button", name="Slide").click()
    expect(column(page)).to_have_text(["s10", "s6", "s5", "s4", "s3", "s2"])
    page.get_by_label("1 ok").uncheck()
    page.get_by_label("2 finding").uncheck()
    expect(column(page)).to_have_text(["s5", "s4", "s3"])
    page.get_by_label("Filter").fill("HALF")
    expect(column(page)).to_have_text(["s3"])
    expect(page.locator("#name")).to_have_text("s3")
    page.get_by_label("Filter").fill("nothing like it")
    expect(page.locator("#slide")).to_be_hidden()


def test_the_keys_walk_through_the_slides(visit, tmp_path, pictures):
    page = visit(report(tmp_path, ROWS, pictures))
    expect(page.locator("#message")).to_have_text("uncertain between dysplasia and normal")
    expect(page.locator("#probabilities span")).to_have_text(["normal", "25%", "dysplasia", "50%", "cancer", "25%"])
    expect(page.locator("#mildest")).to_be_hidden()
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#message")).to_have_text("it is half copied")
    expect(page.locator("#overview")).to_be_hidden()
    for _ in ROWS:
        page.keyboard.press("ArrowDown")
    expect(page.locator("#name")).to_have_text("s5")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#name")).to_have_text("s10")
    expect(page.get_by_text("merely the least like normal")).to_be_visible()


def test_the_filter_finds_a_status_and_a_name_however_it_is_typed(visit, tmp_path, pictures):
    page = visit(report(tmp_path, [*ROWS, scored("s7", "normal", patient_id="Mu\u0308ller")], pictures))
    for typed, found in (("review", "s4"), ("Müller", "s7"), ("muller", "s7")):
        page.get_by_label("Filter").fill(typed)
        expect(column(page)).to_have_text([found])


def test_a_long_list_keeps_its_place_when_sorted_and_prints_whole(visit, tmp_path, pictures):
    page = visit(report(tmp_path, [scored(f"colon_testA_{n}", "cancer") for n in range(120)], pictures))
    for _ in range(2):
        page.get_by_role("button", name="Slide").click()
    expect(page.locator("#rows [aria-current]")).to_be_in_viewport()
    page.emulate_media(media="print")
    assert page.locator("#rows").evaluate(
        "rows => rows.scrollHeight <= rows.clientHeight + 1 && rows.clientHeight > 3000"
    )


def test_a_patient_who_needs_review_flags_their_slides():
    patient = Record("a", "review", "its slides disagree: cancer, normal", patient_id="P 1")
    flagged, other = with_doubts_of([patient], [scored("a", "cancer", patient_id="p1"), scored("b", "cancer")])
    assert (flagged.status, "its slides disagree" in flagged.message, other.status) == ("review", True, "ok")


def test_the_heat_map_is_shown_by_head_and_can_be_hidden(visit, tmp_path, pictures):
    page = visit(report(tmp_path, ROWS, pictures))
    expect(page.locator("#head option")).to_have_count(3)
    assert tinted_quarters(page) == [False, False, True, True]
    expect(page.locator("#cells figcaption")).to_have_text(["1 · heat 1.00", "2 · heat 0.33"])
    page.get_by_alt_text("Cell 1").click()
    assert page.locator("#enlarged img").bounding_box()["width"] > 500
    page.keyboard.press("Escape")
    page.locator("#head").select_option(label="Attention of head 2")
    assert tinted_quarters(page) == [False, True, False, False]
    assert [own.get_attribute("title") for own in page.locator("#cells figure").all()] == ["At x 224, y 0 px"]
    page.keyboard.press("h")
    expect(page.locator("#marks div")).to_be_visible()
    expect(page.locator("#map")).to_be_hidden()
    expect(page.locator("#overview")).to_be_visible()


def test_the_batch_is_summed_up(visit, tmp_path, pictures):
    page = visit(report(tmp_path, ROWS, pictures))
    page.get_by_text("Lineage and drift").click()
    text = " ".join(page.locator("body").inner_text().split())
    for fact in ("model version 7", "abc123", "5 of 6 slides", "Accuracy 0.75 0.50 to 1.00", "AUROC undefined"):
        assert fact in text
    assert text.count("not a medical device") == 1


def test_a_batch_in_which_nothing_was_scored(visit, tmp_path):
    page = visit(report(tmp_path, [Record("s", "error", "it is empty")], None))
    expect(page.locator("#message")).to_have_text("it is empty")


def test_text_stays_text_in_the_report(visit, tmp_path, pictures):
    rows = [scored(t, t, classes=MARKUP, message=t, label=t, patient_id=t) for t in reversed(MARKUP)]
    page = visit(report(tmp_path, rows, pictures, MARKUP))
    for row in rows:
        expect(page.locator("#name")).to_have_text(row.slide_id)
        expect(page.locator("#message")).to_have_text(row.slide_id)
        link = page.locator("#png").evaluate("a => [decodeURIComponent(a.pathname), a.hash]")
        assert link == [str(Output(tmp_path, "").shown(row.slide_id)[0]), ""]
        page.keyboard.press("ArrowDown")
    for number in (1, 3, 5):
        expect(column(page, number)).to_have_text(MARKUP[::-1])
    assert page.title() == "6 slides scored"


def test_two_thousand_slides_take_little_memory_and_room(visit, tmp_path, pictures):
    rows = [scored(f"s{n}", "cancer") for n in range(2000)]
    tracemalloc.start()
    path = report(tmp_path, rows, pictures)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert path.stat().st_size < 60e6
    page = visit(path)
    expect(page.locator("#reduced")).to_be_hidden()
    page.get_by_label("Filter").fill("s1999")
    expect(page.locator("#reduced")).to_be_visible()
    expect(page.locator("#head option")).to_have_count(3)
    assert tinted_quarters(page) == [False, False, True, True]


def outcomes(classes, count, skill, seed=0):
    labels = np.arange(count) % len(classes)
    odds = np.exp(np.random.default_rng(seed).normal(size=(count, len(classes))) + skill * np.eye(len(classes))[labels])
    patients = np.array([f"patient-{n // 2}" for n in range(count)], str)
    return Predictions(classes, labels, odds.argmax(axis=1), odds / odds.sum(axis=1, keepdims=True), patients)


@pytest.fixture(scope="module")
def registered(tmp_path_factory):
    root, classes = tmp_path_factory.mktemp("card"), MARKUP[:3]
    settings = StudySettings(name="lab", slides=root, labels={"path": root}, synthetic_slides=60)
    registry = Registry(Study(root, settings))
    run = registry.client.create_run(registry.experiment).info.run_id
    named = {"dataset_version": "abc123", "recipe_name": "default", "seed": 0, "annotation_classes": {}}
    plan = Plan(recipe=load_recipe("default", {}), target=MARKED_UP, by_patient=False, **named)
    cases = [Case(f"slide-{n}", (), site=("north", "<i>south</i>")[n >= 24]) for n in range(60)]
    registry.client.log_text(run, plan.model_dump_json(), PLAN)
    registry.client.log_text(
        run, predictions_table(MARKED_UP, outcomes(classes, 60, 2), cases, Marker(b""), fold=0), OUT_OF_FOLD
    )
    tags = {"dataset_version": "abc123", "cv": json.dumps({"calibration_error_before": 0.2, "calibration_error": 0.05})}
    return registry, registry.register(tmp_path_factory.mktemp("model"), run, tags)


def put_before_the_gate(registry, version, answers, held_out, uses):
    cases = [Case(f"slide-{n}", (), site="north" if own else "east") for n, own in enumerate(held_out)]
    stored = predictions_table(MARKED_UP, answers, cases, Marker(b""), split=np.where(held_out, "test", "external"))
    HeldOutResults(MARKED_UP, answers, held_out, stored, uses).record(registry, version)
    write_card(registry._study, registry, Decision(int(version.version), None, False, "it is <no> better. Retrain"))


def test_the_model_card(visit, registered):
    (registry, version), answers, held_out = registered, outcomes(MARKUP[:3], 32, 2, seed=1), np.arange(32) < 30
    put_before_the_gate(registry, version, answers, held_out, 3)
    path = registry.artifact(version, CARD)
    page, accuracy = visit(path), summary(answers[held_out])["accuracy"]

    results = table(page, "results")
    assert [row[:3] for row in results] == [
        ["Held out", "30", "15"],
        ["External", "2", "1"],
        ["Out of fold", "60", "30"],
    ]
    value, low, _, high = results[0][3].split()
    assert float(low) < float(value) == round(accuracy, 2) < float(high)
    assert table(page, "data")[0] == ["Training", "<i>south</i>", "12", "12", "12", "36", "18"]
    assert table(page, "classes")[5][:3] == [MARKUP[2], "0", "undefined"]
    assert [int(count) for count in table(page, "confusion")[0][2:]] == answers[held_out].confusion()[0, :3].tolist()
    text = page.locator("body").inner_text()
    assert "it was not promoted: it is <no> better." in text
    for fact in ("used in 3 decisions", f"No case is labelled {MARKUP[2]}", "synthetic", "0.200", "0.050"):
        assert fact in text
    description = registry.version(str(version.version)).description
    assert f"Held out: accuracy {accuracy:.3f}" in description
    assert not any(name in path.read_text() + description for name in ("patient-", "slide-"))


def test_a_model_card_with_no_held_out_cases(visit, registered):
    put_before_the_gate(*registered, outcomes(MARKUP[:3], 0, 2), np.zeros(0, bool), 1)
    page = visit(registered[0].artifact(registered[1], CARD))
    assert [row[0] for row in table(page, "results")] == ["Out of fold"]
    expect(page.get_by_text("There were no held-out patients")).to_be_visible()


ABOUT = {"study": "<i>lab</i>", "dataset_version": "abc123", "folds_by": "patient"}


def result(name, classes, skill, count=60, seed=0):
    sizes = [((1024, 1360), (3096, 4140))[n % 4 == 0] for n in range(count)]
    factors = np.prod(sizes, axis=1) / 224**2 if "whole" in name else np.ones(count)
    rules = ("vote", "share", "mean", "cluster") if "patch" in name else ()
    variants = {rule: outcomes(classes, count, skill, number) for number, rule in enumerate(rules)}
    own, names = outcomes(classes, count, skill, seed), [f"slide-{n}" for n in range(count)]
    return ComparisonResult(
        name, f"About {name}", "run", own, variants, factors, sizes, names, Classes(classes=classes)
    )


@pytest.mark.parametrize("classes", [MARKUP[:2], MARKUP[2:]], ids=["two classes", "four classes"])
def test_the_comparison_page(visit, tmp_path, classes):
    results = [
        result("majority", classes, 0),
        result("whole $a^$ <b>", classes, 1.5, count=64),  # four of its cases failed under the other recipes
        result("patch", classes, 9),
    ]
    comparison = draw_up(results, {"window": "<b>no boxes</b>"}, True, path := tmp_path / "comparison.html")
    path.write_text(render_comparison(comparison, results, ABOUT))
    page = visit(path)

    expect(page.locator("h1")).to_have_text("Recipes compared: <i>lab</i>")
    expect(page.locator("p.note").first).to_contain_text(
        "The best is patch, with balanced accuracy 1.000, and that is sure"
    )
    expect(page.get_by_text("4 more could not be scored")).to_be_visible()
    expect(page.locator("#skipped dd")).to_have_text("<b>no boxes</b>")
    assert [row[0] for row in table(page, "results")] == ["patch", "whole $a^$ <b>", "majority baseline"]
    assert table(page, "paired")[0][2].startswith(f"{comparison.recipes[1].accuracy - 1:+.3f} ")
    assert len(table(page, "aggregations")) == 4
    large, small = (results[0].predictions[(np.arange(60) % 4 == 0) == side] for side in (True, False))
    assert table(page, "sizes")[2][1:] == [f"{summary(own)['accuracy']:.2f}" for own in (small, large)]
    assert page.locator("img").evaluate_all("all => all.filter(image => image.naturalWidth).length") == 3 + 2 + 1


def test_many_image_sizes_are_grouped(visit, tmp_path):
    results = [replace(result("default", CLASSES, 3), sizes=[(100 * n, 500) for n in range(1, 61)])]
    (path := tmp_path / "page.html").write_text(render_comparison(draw_up(results, {}, False, Path()), results, ABOUT))
    heads = [f"Up to {width:,} × 500 px15 cases" for width in (1500, 3000, 4500, 6000)]
    expect(visit(path).locator("#sizes thead th")).to_have_text(["Recipe", *heads])


def test_the_sweep_and_the_downscaling_groups_give_known_answers():
    disease = np.array([0.1, 0.6, 0.4, 0.9])
    calls, probabilities = (disease > 0.5).astype(int), np.column_stack([1 - disease, disease])
    own = Predictions(["normal", "EoE"], np.array([0, 0, 1, 1]), calls, probabilities, np.array(list("abcd")))
    assert {name: values.tolist() for name, values in sweep(own, np.array([0.3, 0.7])).items()} == {
        "sensitivity": [1, 0.5],
        "specificity": [0.5, 1],
        "accuracy": [0.75, 0.75],
        "predicted_prevalence": [0.75, 0.25],
    }
    assert sweep(own, np.array([0.3]), shares=np.array([0, 0, 0.2, 0.5]))["sensitivity"] == [0.5]
    assert accuracy_by_factor(own, np.array([4, 30, 34, 4])) == [(4, 1, 2), (32, 0, 2)]
