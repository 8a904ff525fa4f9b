"""Patients' ids stay in the study."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from labs import add_slides, change_row, make_study, read_csv, run

from slideops import api
from slideops.utils.hashing import digest_files, digest_of


def marks_of(study):
    return set(json.loads(next(study.rglob("model.json")).read_text())["trained_on"])


def test_no_id_can_be_found_in_mlflow_or_tried_on_a_models_marks(trained, tmp_path):
    ids = {row[key] for row in read_csv(trained.lab / "labels.csv") for key in ("slide_id", "patient_id")}
    work = trained.study / ".slideops"
    for file in [work / "mlflow.db", *(file for file in work.glob("artifacts/**/*.*") if "code" not in file.parts)]:
        if file.suffix not in (".safetensors", ".png"):
            assert not ids & set(re.findall(r'"(\w+)"', file.read_text(errors="ignore"))), file

    unkeyed = {digest_of("patient", name) for name in ids} | {digest_files([f]) for f in trained.lab.glob("slides/*")}
    assert len(marks_of(trained.study)) >= 48
    assert not marks_of(trained.study) & unkeyed

    other = make_study(tmp_path / "other", trained.lab)
    shutil.copytree(work / "features", other / ".slideops/features")
    api.retrain(other, recipe="majority")
    assert not marks_of(other) & marks_of(trained.study)

    model = Path(api.models(trained.study)[0].card).with_name("model")
    batch = api.score(
        trained.lab / "unseen", tmp_path / "out", study=other, model=model, labels=trained.lab / "unseen.csv"
    )
    assert "Only the model's own study can tell" in batch.metrics["note"]


def test_the_secret_comes_with_the_data_and_not_with_git(trained, tmp_path):
    secret = next(trained.study.glob(".slideops/secrets/*")).read_text()
    assert secret.encode() not in subprocess.check_output(["git", "log", "--patch", "--all"], cwd=trained.study)
    shutil.rmtree(trained.study / ".slideops/secrets")
    seen = next(row["slide_id"] for row in read_csv(trained.study / "data/labels.csv") if row["split"] == "train")
    api.score(trained.lab / f"slides/{seen}.svs", tmp_path / "out", study=trained.study)
    assert read_csv(tmp_path / "out/predictions.csv")[0]["in_training"] == "true"


@pytest.mark.usefixtures("shared_prefect")
def test_a_failed_flow_leaves_no_id_in_the_home_folder(tmp_path):
    lab, home = add_slides(tmp_path / "lab", range(6)), tmp_path / "home"
    change_row(lab / "labels.csv", "s0", slide_id="MRN-0042")
    study = make_study(tmp_path / "study", lab)
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    assert "MRN-0042" in run("validate", "--study", study, status=1, env=environment | {"HOME": str(home)}).stdout
    assert [file for file in home.rglob("*") if file.is_file() and "storage" in file.parts] == []
    assert [file for file in home.rglob("*") if file.is_file() and b"MRN-0042" in file.read_bytes()] == []
