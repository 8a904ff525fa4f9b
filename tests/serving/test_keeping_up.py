"""The model in service follows the lab's cases, labels and settings, and what people do in MLflow."""

import json
from dataclasses import asdict

import mlflow
import pytest
from labs import add_features, change_row, configure, read_csv, run, write_csv

from slideops import api
from slideops.errors import InvalidCohortError
from slideops.flows import retraining
from slideops.serving.promotion.decisions import history


def relabel(table, label_of):
    write_csv(table, [row | {"label": label_of(int(row["slide_id"][1:]), row["label"])} for row in read_csv(table)])


def swapped(label):
    return {"normal": "tumor", "tumor": "normal"}[label]


@pytest.mark.slow
def test_more_cases_bring_a_better_champion_and_a_spoilt_batch_does_not(quick):
    add_features(quick.lab, range(60, 160), shift=1.5)
    grown = run("retrain", "--study", quick.study)
    assert grown.stderr.startswith("Since the last data version: 100 slides added, 0 relabelled, 0 removed.")
    assert "Version 2 is the champion, the model in service: it beats the champion: its Brier score" in grown.stdout
    assert "on 160 patients" in grown.stdout

    add_features(quick.lab, range(160, 400), shift=1.5)
    relabel(quick.table, lambda n, label: swapped(label) if n >= 160 and n % 4 < 2 else label)
    spoilt = api.retrain(quick.study)
    assert (spoilt.promoted, quick.registry.champion_number()) == (False, 2)
    assert ("may be faulty" in spoilt.reason, "`slideops promote 3 --force`" in spoilt.reason) == (True, True)


def test_swapped_labels_stop_a_schedule_and_restoring_them_restores_the_champion(quick):
    relabel(quick.table, lambda _, label: swapped(label))
    configure(quick.study, schedule={"settle_seconds": 0})
    with pytest.raises(InvalidCohortError, match="60 of the study's 60 slides have another label") as stopped:
        retraining.retrain(quick.study, scheduled=True)
    assert len(repr(stopped.value)) < 400
    assert api.retrain(quick.study).promoted

    relabel(quick.table, lambda _, label: swapped(label))
    restored = api.retrain(quick.study)
    assert (restored.trained, restored.promoted, restored.model_version) == (False, True, 1)
    assert "version 2 was trained on 48 labels that have since been changed" in restored.reason


def test_a_champion_that_rests_on_a_corrected_or_withdrawn_case_is_replaced(quick):
    first, second, *_ = (row for row in read_csv(quick.study / "data/labels.csv") if row["split"] == "train")
    change_row(quick.table, first["slide_id"], label=swapped(first["label"]))
    corrected = api.retrain(quick.study)
    assert (corrected.promoted, "1 label that has since been changed" in corrected.reason) == (True, True)
    assert "has since been changed" in api.promote(quick.study, 1).reason
    assert quick.registry.champion_number() == 2

    write_csv(quick.table, [row for row in read_csv(quick.table) if row["slide_id"] != second["slide_id"]])
    withdrawn = api.retrain(quick.study)
    assert (withdrawn.promoted, "1 slide since removed" in withdrawn.reason) == (True, True)


@pytest.mark.long
def test_a_renamed_class_is_recognised_and_a_new_question_is_sent_elsewhere(quick):
    relabel(quick.table, lambda _, label: label.replace("tumor", "carcinoma"))
    assert api.validate(quick.study).changes.renamed == {"tumor": "carcinoma"}
    worse = api.retrain(quick.study, recipe="majority")
    assert (worse.promoted, [own.kind for own in history(quick.registry)]) == (False, ["gate", "settings", "gate"])
    found = api.score(quick.lab / "features", quick.lab / "out", study=quick.study).table
    assert set(found.prediction) == {"normal", "carcinoma"}

    write_csv(
        quick.table,
        [row | {"other": "normal" if n % 4 < 2 else "carcinoma"} for n, row in enumerate(read_csv(quick.table))],
    )
    configure(quick.study, labels={"path": str(quick.table), "label_column": "other"})
    with pytest.raises(InvalidCohortError, match="init NEW --from"):
        api.retrain(quick.study)


@pytest.mark.long
def test_settings_reach_the_champion_without_training(quick):
    new = add_features(quick.lab, range(100, 140), "new", "new.csv", shift=0.7) / "new"
    before = api.score(new, quick.lab / "before", study=quick.study).table
    configure(quick.study, classes=["tumor", "normal"], positive_class="tumor", target_sensitivity=0.99, review_below=1)
    result = api.retrain(quick.study)
    assert (result.trained, result.promoted, result.model_version) == (False, True, 2)
    assert history(quick.registry)[-1].kind == "settings"
    after = api.score(new, quick.lab / "after", study=quick.study).table
    assert list(after.p_tumor) == pytest.approx(list(before.p_tumor))
    assert (after.prediction == "tumor").sum() > (before.prediction == "tumor").sum()
    assert (set(after.status), list(after.filter(regex="^p_"))) == ({"review"}, ["p_tumor", "p_normal"])
    served = mlflow.pyfunc.load_model(quick.registry.version("champion").source).predict([str(new / "s101.h5")])
    assert (served.status[0], served.p_tumor[0]) == ("review", pytest.approx(after.p_tumor[1]))
    assert "nothing has changed since version 2" in api.retrain(quick.study).reason
    assert api.reproduce(quick.study, 2).largest_difference == 0


def test_what_people_do_in_mlflow_is_recorded_or_left_alone(quick):
    study, registry = quick.study, quick.registry
    client = registry.client
    second = api.retrain(study, recipe="majority")
    client.update_model_version("study", "2", f"{registry.version('2').description}\nAsk Dr Okafor first.")
    client.delete_run(second.run_id)
    assert not api.promote(study, 2).promoted
    assert (
        registry.version("2").description.count("Ask Dr Okafor first.")
        == registry.version("2").description.count("Recipe")
        == 1
    )

    client.delete_registered_model_tag("study", "decision.000001")
    client.set_registered_model_tag("study", "decision.000009", "looks fine")
    client.set_registered_model_tag("study", "decision.by", "{}")
    client.set_registered_model_alias("study", "champion", "2")
    assert [own.kind for own in api.models(study)[0].decisions] == ["gate", "gate", "manual"]
    assert api.rollback(study).version == 1
    assert registry.version("2").tags["decision"] == "no longer the champion: rolled back to version 1"
    assert not api.retrain(study, recipe="majority").promoted
    shown = {name: text for name, text in registry.model.tags.items() if name.startswith("decision.0")}
    assert (len(history(registry)), shown["decision.000009"]) == (5, "looks fine")
    assert not [text for text in shown.values() if text.startswith("{")]

    client.delete_registered_model_alias("study", "champion")
    assert (api.rollback(study).version, registry.champion_number()) == (1, 1)


def test_a_decision_that_was_recorded_and_then_killed_is_carried_out(quick):
    api.retrain(quick.study, recipe="majority")
    unfinished = asdict(history(quick.registry)[-1]) | {"promoted": True, "kind": "forced"}
    quick.registry.client.set_registered_model_tag("study", "mlflow.slideops.decision.000003", json.dumps(unfinished))
    newest = api.models(quick.study)[0]
    assert (newest.champion, [own.kind for own in newest.decisions]) == (True, ["gate", "forced"])
