"""The champion moves only for cause, one decision at a time."""

import getpass
import json
import subprocess

import pytest
from labs import SLIDEOPS, add_slides, change_row, configure, make_study, read_csv, run, tissue, write_box

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.services.registry import Registry
from slideops.serving.promotion.decisions import history
from slideops.serving.promotion.held_out import HeldOutEvaluation

pytestmark = pytest.mark.usefixtures("shared_ray")


def champion(study):
    return next(version.version for version in api.models(study) if version.champion)


@pytest.mark.long
def test_a_worse_model_stays_out_unless_forced_and_can_be_rolled_back(trained):
    study = trained.study
    with pytest.raises(SlideopsError, match="none to restore"):
        api.rollback(study)
    worse = api.retrain(study, recipe="majority")
    assert (worse.promoted, worse.test["balanced_accuracy"], champion(study)) == (False, 0.5, 1)

    run("promote", 2, "--force", "--study", study)
    forced = api.models(study)[0].decisions[-1]
    assert (champion(study), forced.kind, forced.author, forced.evidence["gain"] < -0.2) == (
        2,
        "forced",
        getpass.getuser(),
        True,
    )
    assert not api.promote(study, 2).promoted

    assert "Version 1 is the champion" in run("rollback", "--study", study).stdout
    assert not api.retrain(study, recipe="majority").promoted
    assert champion(study) == 1

    # The gate can see that version 1 is better, on every patient, and nobody has to force it.
    api.promote(study, 2, force=True)
    add_slides(trained.lab, range(30, 50))
    assert not api.retrain(study, recipe="majority").promoted
    better = api.promote(study, 1)
    assert (better.promoted, better.kind, better.evidence["patients"], champion(study)) == (True, "gate", 50, 1)
    assert api.models(study)[-1].test["decisions_served"] == 6


@pytest.mark.slow
def test_a_new_class_is_judged_and_patients_that_a_model_saw_are_left_out(trained):
    lab, table = trained.lab, trained.lab / "labels.csv"
    add_slides(lab, range(30, 70, 2))
    for n in range(30, 70, 2):
        write_svs(lab / f"slides/s{n}.svs", tissue(n)[:, :112].repeat(4, axis=1), 0.5)
        change_row(table, f"s{n}", label="=fibrosis")
    seen = next(row for row in read_csv(trained.study / "data/labels.csv") if row["split"] == "train")
    change_row(table, seen["slide_id"], patient_id="renamed", split="external")
    result = api.retrain(trained.study)
    assert result.promoted, result.reason
    assert (result.test["patients"], result.external["patients"]) == (10, 1)
    api.score(lab / "slides/s30.svs", lab / "out", study=trained.study)
    [row] = read_csv(lab / "out/predictions.csv")
    assert row["prediction"] == "'=fibrosis"
    assert float(row["p_=fibrosis"]) > 0.5
    api.promote(trained.study, 1)
    assert api.models(trained.study)[1].external is None


@pytest.mark.slow
def test_eight_promotions_at_once_are_some_order_of_them(trained):
    study, registry = trained.study, Registry(Study.open(trained.study))
    first = registry.version("champion")
    for _ in range(8):
        registry.client.create_model_version(registry.name, first.source, first.run_id, first.tags)
    commands = [[SLIDEOPS, "promote", str(n), "--force", "--json", "--study", study] for n in range(2, 10)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    told = [json.loads(process.communicate()[0]) for process in processes]
    recorded = history(registry)
    assert [decision.previous for decision in recorded[1:]] == [decision.version for decision in recorded[:-1]]
    assert {(d["version"], d["previous"]) for d in told} == {(d.version, d.previous) for d in recorded[1:]}
    assert (len(recorded), champion(study)) == (9, recorded[-1].version)


@pytest.mark.slow
def test_a_region_bounds_the_model_which_refuses_a_slide_without_one(trained):
    for n in range(30):
        write_box(trained.lab / f"annotations/s{n}.geojson", "Layer 1", 0, 0, 448, 448)
    write_box(trained.lab / "annotations/s100.geojson", "Layer 1", 0, 0, 448, 224)
    configure(trained.study, region="biopsy", annotation_classes={"Layer 1": "biopsy"})
    api.retrain(trained.study)
    batch = api.score(
        [trained.lab / f"unseen/s{n}.svs" for n in (100, 102)], trained.lab / "out", study=trained.study, model=2
    )
    assert list(batch.failures) == ["s102"]
    assert "no region 'biopsy'" in batch.failures["s102"]
    assert batch.drift.batch["cells"] == 2


def test_a_champion_that_a_clone_crowns_meanwhile_is_the_one_to_beat(trained, monkeypatch):
    registry, judge = Registry(Study.open(trained.study)), HeldOutEvaluation.judge
    first = registry.version("champion")
    for _ in range(2):
        registry.client.create_model_version(registry.name, first.source, first.run_id, first.tags)

    def interrupted(*arguments):
        registry.client.set_registered_model_alias(registry.name, "champion", "2")
        return judge(*arguments)

    monkeypatch.setattr(HeldOutEvaluation, "judge", interrupted)
    assert api.promote(trained.study, 3, force=True).previous == 2
    assert api.rollback(trained.study).version == 2


def test_another_study_of_the_same_name_is_not_given_this_ones_champion(trained, tmp_path, monkeypatch):
    other = make_study(tmp_path / "elsewhere/study", trained.lab)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///study/.slideops/mlflow.db")  # as the docs have it for serving
    assert champion(trained.study) == 1
    with pytest.raises(SlideopsError, match="another study named 'study'"):
        api.score(trained.lab / "unseen", tmp_path / "out", study=other)
    configure(other, name="other")
    assert api.models(other) == []
