"""Every kind of target runs from `init` to `report`, whose figures the usual libraries find again in cases.csv."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from labs import (
    GRADES,
    ONE_TRIAL,
    TARGETS,
    change_row,
    configure,
    graded_study,
    read_csv,
    run,
    run_json,
    write_csv,
)
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from sklearn import metrics

from slideops import api
from slideops.errors import SlideopsError


def computed_again(kind, cases, classes):
    if kind == "number":
        pair = cases.label.astype(float), cases.prediction.astype(float)
        return {"r2": metrics.r2_score(*pair), "mae": metrics.mean_absolute_error(*pair)}, {}
    if kind == "survival":
        risks = cases.prediction.astype(float)
        high, low = cases[risks > 0], cases[risks <= 0]
        p = logrank_test(high.time, low.time, high.event, low.event).p_value if len(high) and len(low) else None
        return {"c_index": concordance_index(cases.time, -risks, cases.event)}, {"log_rank_p": p}
    pair = cases.label, cases.prediction
    found = {"accuracy": metrics.accuracy_score(*pair), "balanced_accuracy": metrics.balanced_accuracy_score(*pair)}
    details = {"confusion": metrics.confusion_matrix(*pair, labels=classes), "average_precision": {}}
    for name in classes:
        true, called, chances = cases.label == name, cases.prediction == name, cases[f"p_{name}"]
        found |= {
            f"auroc/{name}": metrics.roc_auc_score(true, chances),
            f"sensitivity/{name}": metrics.recall_score(true, called, zero_division=np.nan),
            f"specificity/{name}": metrics.recall_score(~true, ~called, zero_division=np.nan),
            f"precision/{name}": metrics.precision_score(true, called, zero_division=np.nan),
            f"f1/{name}": metrics.f1_score(true, called, zero_division=np.nan),
            f"predicted_prevalence/{name}": called.mean(),
            f"one_vs_rest_accuracy/{name}": metrics.accuracy_score(true, called),
        }
        details["average_precision"] |= {name: metrics.average_precision_score(true, chances)} if true.any() else {}
        gaps = (chances - true).groupby(np.minimum(chances * 10, 9).astype(int)).sum()
        details.setdefault("calibration_error", {})[name] = gaps.abs().sum() / len(cases)
    for name in ("auroc", "one_vs_rest_accuracy"):
        found[name] = np.nanmean([found[f"{name}/{label}"] for label in classes])
    if kind == "ordinal":
        found["weighted_kappa"] = metrics.cohen_kappa_score(*pair, labels=classes, weights="quadratic")
    return found, details


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.UndefinedMetricWarning", "ignore:.*(y_pred|single label|pandas version 4)"
)
@pytest.mark.parametrize(
    "kind", [pytest.param(own, marks=[] if own == "class" else pytest.mark.long) for own in TARGETS]
)
def test_each_target_trains_scores_and_is_reported_truly(kind, shared_prefect, tmp_path):
    lab, study = graded_study(tmp_path, kind)
    result = api.retrain(study)
    assert result.promoted, result.reason
    report = api.report(out := tmp_path / "paper", study=study)
    assert report.metrics["train"] == pytest.approx({name: result.cv[name] for name in report.metrics["train"]})

    cases = pd.read_csv(out / "cases.csv").replace({f"'{GRADES[1]}": GRADES[1]})  # a spreadsheet must not run it
    assert sorted(cases.slide_id) == sorted(f"s{n}" for n in range(90))
    assert (cases.patient_id == cases.slide_id.map(lambda name: f"MRN{int(name[1:]):05}")).all()
    training = cases[cases.split == "train"]
    assert training.groupby("site").by_site_fold.nunique().max() == 1 < training.groupby("site").fold.nunique().min()
    refolded = training.assign(**training.filter(like="by_site_").rename(columns=lambda name: name[8:]))
    stated = json.loads((out / "metrics.json").read_text())
    assert set(stated["splits"]) == {"train", "test", "external", "train_by_site"}
    for side, whole in stated["splits"].items():
        own = refolded if side == "train_by_site" else cases[cases.split == side]
        for rows, part in [(own, whole), *((own[own.site == name], part) for name, part in whole["sites"].items())]:
            found, details = computed_again(kind, rows, stated["classes"])
            assert {k: np.nan if v is None else v for k, v in part["metrics"].items()} == pytest.approx(
                found, nan_ok=True
            )
            for name, value in part["details"].items():
                assert details[name] == pytest.approx(np.array(value) if name == "confusion" else value)
        assert all(own[0] <= whole["metrics"][name] <= own[1] for name, own in whole["intervals"].items() if own)

    errors = pd.read_csv(out / "errors.csv")
    assert len(errors) and errors.wrongness.is_monotonic_decreasing
    figures = {file.name for file in (out / "figures").iterdir()}
    assert {"learning_by_round.pdf", "learning_by_patients.svg", "sites.svg"} < figures
    assert all(name.replace(".svg", ".pdf") in figures for name in figures)
    assert not any(b"Type3" in file.read_bytes() for file in out.glob("figures/*.pdf"))
    methods = (out / "methods.md").read_text()
    text, references = methods.split("## References")
    assert set(re.findall(r"(?<!\\)\[(\d+)\]", text)) == set(re.findall(r"^(\d+)\. ", references, re.MULTILINE))
    assert (
        "3 stratified folds" in text and "12 cases from 12 patients" in text and "{" not in text and "<b>" not in text
    )
    card = (out / "model_card.html").read_text()
    assert "it was <b>promoted</b>" in card and ('id="confusion"' in card) == bool(stated["classes"])
    assert "MRN0" not in card + methods + json.dumps(stated)

    unseen = cases[cases.split != "train"].set_index("slide_id").prediction
    files = [lab / f"features/{name}.h5" for name in unseen.index]
    batch = api.score(files, tmp_path / "scored", study=study, labels=lab / "labels.csv")
    assert list(batch.table.set_index("slide_id").prediction[unseen.index]) == list(unseen)
    assert batch.metrics["cases"] == len(unseen) == len(list((tmp_path / "scored/heatmaps").iterdir()))


def test_each_bad_time_or_event_is_named_with_its_row(shared_prefect, tmp_path):
    lab, study = graded_study(tmp_path, "survival", 30)
    for slide, values in {"s1": {"label": "-3"}, "s2": {"died": "maybe"}, "s3": {"label": "<5"}}.items():
        change_row(lab / "labels.csv", slide, **values)
    problems = {issue.row: issue.message for issue in api.validate(study).problems}
    assert list(problems) == [3, 4, 5]
    assert "-3 is negative" in problems[3] and "'maybe' is neither" in problems[4] and "'<5' is not a" in problems[5]


@pytest.mark.long
def test_longer_follow_up_is_no_relabelling(shared_prefect, tmp_path):
    lab, study = graded_study(tmp_path, "survival")
    api.retrain(study)
    rows = read_csv(lab / "labels.csv")
    write_csv(lab / "labels.csv", [row | {"label": float(row["label"]) + (row["died"] == "0")} for row in rows])
    assert api.validate(study).changes.relabelled == 0
    result = api.retrain(study)
    assert result.trained and "1 − c-index" in result.reason and "since been changed" not in result.reason


@pytest.mark.long
def test_a_model_that_has_learnt_the_hospital_is_found_out(shared_prefect, tmp_path):
    """The features hold nothing but a mark of each of ten sites, and most of a site's cases have one label."""
    (lab := tmp_path / "lab").mkdir()
    rng = np.random.default_rng(0)
    rows = [{"slide_id": f"s{n}", "site": n % 10, "label": "ab"[n % 2 ^ (n >= 110)]} for n in range(120)]
    for row in rows:
        np.save(lab / row["slide_id"], (rng.normal(size=(4, 16)) + 5 * np.eye(16)[row["site"]]).astype(np.float32))
    write_csv(tmp_path / "labels.csv", rows)
    api.init(study := tmp_path / "study", features=lab, labels=tmp_path / "labels.csv", one_slide_per_patient=True)
    configure(study, recipes=ONE_TRIAL)
    said = run("retrain", "--study", study).stdout
    assert "does worse at sites that it has not seen" in said and "The site alone predicts the label" in said
    [mixed] = api.models(study)
    assert mixed.cv["auroc"] > 0.8 and mixed.sites["by_site"]["auroc"] < 0.65

    configure(study, folds_by="site")
    whole = api.retrain(study)
    assert (
        whole.cv["auroc"] == mixed.sites["by_site"]["auroc"] and whole.sites["by_patient"]["auroc"] == mixed.cv["auroc"]
    )
    write_csv(tmp_path / "labels.csv", [row | {"site": row["label"]} for row in rows])
    with pytest.raises(SlideopsError, match="cases of 'a' are from one site"):
        api.retrain(study)


@pytest.mark.long
def test_a_report_replaces_only_its_own_files_and_loses_a_forgotten_patient(quick, tmp_path):
    out = tmp_path / "paper"
    assert run_json("report", "--study", quick.study, "--out", out)["model_version"] == 1
    (mine := out / "figures/mine.svg").write_text("mine")
    held_out = pd.read_csv(out / "cases.csv").query("split == 'test'").patient_id.iloc[0]
    api.forget(held_out, study=quick.study)
    assert not any(held_out.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert len(api.report(out, study=quick.study).table) == 59 and mine.read_text() == "mine"
    (out / "methods.md").write_text("edited")
    with pytest.raises(SlideopsError, match="has been changed since"):
        api.report(out, study=quick.study)


@pytest.mark.long
def test_a_version_that_was_refused_or_never_judged_says_so(quick, tmp_path):
    api.reproduce(quick.study, 1)
    assert len(api.report(tmp_path / "paper", study=quick.study, version=2).table) == 60
    assert "<b>not been promoted</b>" in (tmp_path / "paper/model_card.html").read_text()
    assert not api.promote(quick.study, 2).promoted
    assert "it was <b>not promoted</b>" in Path(api.models(quick.study)[0].card).read_text()


@pytest.mark.parametrize("kind", ["ordinal", "survival"])
@pytest.mark.slow
def test_the_usual_heads_are_compared_and_served(kind, shared_prefect, tmp_path):
    lab, study = graded_study(tmp_path, kind)
    brief = {"params": {"steps": 60, "hidden": 16, "learning_rate": 0.01}, "search": [], "folds": 3}
    configure(study, recipes=ONE_TRIAL | dict.fromkeys(("abmil", "clam", "transmil"), brief))
    comparison = api.compare(study, recipes=["default", "abmil", "clam", "transmil"])
    assert list(comparison.skipped) == (["clam"] if kind == "survival" else [])
    metric = "c_index" if kind == "survival" else "auroc"
    assert all((own.metrics[metric] > 0.6) != own.floor for own in comparison.recipes), comparison.lines()
    page = (study / "comparison.html").read_text()
    assert "The best is" in page and "Recipes compared: study" in page and api.retrain(study).dataset_version in page
    version = api.retrain(study, recipe="transmil" if kind == "survival" else "clam").model_version
    assert api.score(lab / "features/s1.h5", tmp_path / "out", study=study, model=version).failures == {}


def test_a_comparison_stops_once_all_that_was_asked_for_has_failed(shared_prefect, tmp_path, caplog):
    _, study = graded_study(tmp_path, "number", 30)
    with caplog.at_level("INFO", "slideops"), pytest.raises(SlideopsError, match=r"clam: .* predicts only classes"):
        api.compare(study, recipes=["clam"])
    assert "clam: CLAM" in caplog.text and "majority" not in caplog.text
