"""The loop on a small lab: what is versioned, embedded, recorded and registered."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from labs import SMALL_SEARCH, add_slides, change_row, configure, read_csv, run, run_json, tissue, write_csv

from slideops import api
from slideops.cohort.study import Study
from slideops.cohort.versioning.versions import secret_of
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.models.artifacts import OUT_OF_FOLD, read_table
from slideops.models.model import Marker
from slideops.services.registry import Registry

pytestmark = pytest.mark.usefixtures("shared_ray")


def git(study, *arguments):
    return subprocess.run(["git", *arguments], cwd=study, capture_output=True, text=True, check=True).stdout


def test_the_first_retrain_versions_registers_and_promotes(trained):
    result, registry = trained.result, Registry(Study.open(trained.study))
    assert (result["model_version"], result["promoted"], result["slides_embedded"]) == (1, True, 30)
    assert result["test"]["accuracy"] == result["test"]["auroc"] == 1
    assert result["dataset_version"] in git(trained.study, "show", "HEAD:data.dvc")
    assert registry.version("champion").tags["dataset_version"] == result["dataset_version"]
    assert Path(registry.version("champion").source).is_relative_to(
        trained.study
    )  # this is a copy, which must stand alone
    out_of_fold = read_table(registry.artifact(registry.version("champion"), OUT_OF_FOLD))
    sides = {row["patient"]: row["split"] for row in read_csv(trained.study / "data/splits.csv")}
    marker = Marker(secret_of(Study.open(trained.study), result["dataset_version"]))
    assert set(out_of_fold.patient_id) == {marker.patient(name) for name, side in sides.items() if side == "train"}
    assert len(out_of_fold) == 24


@pytest.mark.slow
def test_each_change_in_the_lab_costs_only_what_it_must(trained):
    lab, study, table = trained.lab, trained.study, trained.lab / "labels.csv"
    originals = {file: file.stat() for file in (lab / "slides").iterdir()}
    sides, versions = read_csv(study / "data/splits.csv"), [trained.result["dataset_version"]]
    assert "Nothing has changed since version 1" in run("retrain", "--study", study).stdout

    def embedded():
        result = api.retrain(study)
        assert result.trained
        assert result.dataset_version not in versions
        versions.append(result.dataset_version)
        return result.slides_embedded

    add_slides(lab, range(30, 34))
    (lab / "slides/s0.svs").unlink()  # it leaves the folder but not the table
    del originals[lab / "slides/s0.svs"]
    assert embedded() == 4
    assert len(read_csv(study / "data/labels.csv")) == 34
    change_row(table, "s2", label="tumor")
    assert embedded() == 0
    change_row(table, "s3", mpp=0.6)
    write_svs(lab / "slides/s4.svs", tissue(400), 0.5)
    del originals[lab / "slides/s4.svs"]
    assert embedded() == 2

    os.utime(lab / "slides/s4.svs")
    write_csv(table, read_csv(table)[::-1])
    assert not api.retrain(study).trained
    assert all(row in read_csv(study / "data/splits.csv") for row in sides)
    assert git(study, "status", "--porcelain") == ""
    for file, before in originals.items():
        assert (file.stat().st_mode, file.stat().st_mtime_ns, file.stat().st_nlink) == (
            before.st_mode,
            before.st_mtime_ns,
            1,
        )

    again = api.reproduce(study, 1)
    assert (again.dataset_version, again.largest_difference) == (versions[0], 0)
    assert len(read_csv(again.data / "labels.csv")) == 30
    assert len(read_csv(study / "data/labels.csv")) == 34

    held_out = next(row["patient"] for row in sides if row["split"] == "test")
    change_row(table, held_out.replace("p", "s"), split="train")
    assert "cannot move to train" in api.validate(study).problems[0].message


def test_a_search_stops_poor_trials_and_records_every_one_alike(trained):
    search = {"heads": [1, 2], "kernel": [1, 3], "cell_um": [112, 224]}
    configure(trained.study, recipes={"default": SMALL_SEARCH["default"] | {"search": search}})
    result, registry = api.retrain(trained.study), Registry(Study.open(trained.study))
    client, parent = registry.client, registry.client.get_run(result.run_id)
    children = client.search_runs([registry.experiment], f"tags.mlflow.parentRunId = '{result.run_id}'")
    assert len(children) == 9
    assert len({(frozenset(child.data.params), frozenset(child.data.metrics)) for child in children}) == 1
    assert set(children[0].data.params) <= set(parent.data.params)
    assert (
        parent.data.params["dataset_version"]
        == parent.inputs.dataset_inputs[0].dataset.digest
        == result.dataset_version
    )
    curves = {len(client.get_metric_history(c.info.run_id, "cv_loss")): c.data.tags["stopped_early"] for c in children}
    assert curves == {2: "true", 6: "false"}
    assert {(c.data.tags["stopped_early"], c.info.status) for c in children} == {
        ("true", "KILLED"),
        ("false", "FINISHED"),
    }
    assert sorted(int(child.data.tags["rank"]) for child in children) == list(range(1, 10))
    joined = [child.info.run_name for child in children if child.data.tags["in_model"] != "no"]
    assert sorted(joined) == sorted(parent.data.params["committee"].split("; "))
    for child in children:
        assert child.info.end_time - child.info.start_time == pytest.approx(
            1000 * float(child.data.tags["seconds"]), abs=2
        )
        assert "summary.txt" in {artifact.path for artifact in client.list_artifacts(child.info.run_id)}
    assert {"cv_confusion_matrix.png", "cv_roc.png", "model", "model_card.html"} <= {
        a.path for a in client.list_artifacts(result.run_id)
    }


@pytest.mark.long
def test_patients_as_bags_external_rows_and_a_target_sensitivity(trained):
    table, sides = (
        trained.lab / "labels.csv",
        {r["patient"]: r["split"] for r in read_csv(trained.study / "data/splits.csv")},
    )
    add_slides(trained.lab, range(40, 46))
    tumour = next(patient for patient, side in sides.items() if side == "train" and int(patient[1:]) % 2)
    change_row(table, "s40", patient_id=tumour, label="tumor")  # a healthy block of a patient with a tumour
    for name in ("s42", "s43", "s44"):
        change_row(table, name, split="external")
    configure(trained.study, labels_belong_to="patient", target_sensitivity=0.95)
    result = api.retrain(trained.study)
    assert result.cv["cases"] == result.cv["patients"]
    assert result.cv["patients"] + result.test["patients"] == 32
    assert (result.external["patients"], result.external["accuracy"]) == (3, 1)

    change_row(trained.lab / "unseen.csv", "s100", patient_id="p101", label="tumor")
    out = trained.study / "results"
    batch = api.score(
        trained.lab / "unseen", out, study=trained.study, model=result.model_version, labels=trained.lab / "unseen.csv"
    )
    assert (batch.metrics["cases"], batch.metrics["accuracy"]) == (5, 1)
    assert {row["patient_id"]: row["prediction"] for row in read_csv(out / "patients.csv")}["p101"] == "tumor"


def test_a_missing_lab_is_an_error_where_it_has_been_seen(trained):
    trained.lab.rename(trained.lab.with_name("unmounted"))
    with pytest.raises(SlideopsError, match=r"labels\.csv"):
        api.retrain(trained.study)


def test_models_gives_each_versions_lineage(trained):
    [version] = run_json("models", "--study", trained.study)
    assert (version["champion"], version["run_id"], version["seed"]) == (True, trained.result["run_id"], 0)
    assert np.isfinite([version["cv"]["calibration_error_before"], version["cv"]["calibration_error"]]).all()
    assert "Held-out" in Path(version["card"]).read_text().replace("Held out", "Held-out")
    assert "beats chance" in run("models", "--study", trained.study).stdout


def test_models_go_to_a_place_that_is_named_later_and_earlier_ones_are_kept(trained):
    configure(trained.study, services={"artifacts": "moved"})
    assert api.retrain(trained.study, recipe="majority").reason.startswith(("held-out", "it does not"))
    second, first = (Path(version.card) for version in api.models(trained.study))
    assert (second.is_relative_to(trained.study / "moved"), second.exists(), first.exists()) == (True, True, True)


@pytest.mark.slow
def test_trials_that_diverge_are_recorded_and_never_chosen(trained):
    diverging = {"params": {"steps": 12, "learning_rate": 1e30}, "search": {"learning_rate": [0.003]}, "folds": 3}
    configure(trained.study, recipes={"default": diverging})
    result, registry = api.retrain(trained.study), Registry(Study.open(trained.study))
    children = registry.client.search_runs([registry.experiment], f"tags.mlflow.parentRunId = '{result.run_id}'")
    assert sorted(child.data.tags["diverged"] for child in children) == ["false", "true"]
    assert result.test["accuracy"] == 1
    configure(trained.study, recipes={"default": diverging | {"search": []}})
    with pytest.raises(SlideopsError, match="diverged in every trial"):
        api.retrain(trained.study)
