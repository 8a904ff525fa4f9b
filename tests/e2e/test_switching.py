"""A lab brings its archive, its features, its next question, its cluster and its notebook, and hands a model on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from labs import (
    ONE_TRIAL,
    add_features,
    add_slides,
    configure,
    features_of,
    make_feature_study,
    read_csv,
    run,
    splits_of,
    take_version,
    tissue,
    write_csv,
)
from running import slideops
from servers import BUCKET

from slideops import api
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError

pytestmark = pytest.mark.usefixtures("shared_prefect")


def stored_features(study):
    return {file: file.stat().st_mtime_ns for file in study.glob(".slideops/features/*/*.h5")}


def in_place(study, slides, lab):
    api.init(study, slides, lab / "labels.csv", in_place=True)
    configure(study, recipes=ONE_TRIAL)
    return study


@pytest.mark.long
def test_slides_in_place_are_not_copied_and_their_loss_is_noticed(lab, tmp_path):
    study = in_place(tmp_path / "study", lab / "slides", lab)
    first = api.retrain(study)
    slide = (lab / "slides/s0.svs").read_bytes()
    assert not any(file.read_bytes() == slide for file in study.rglob("*") if file.is_file())

    (lab / "slides/s0.svs").unlink()
    write_svs(lab / "slides/s1.svs", tissue(101, lesion=(0, 0)), 0.5)
    notes = " ".join(api.validate(study).notes)
    assert ("s0: it is gone" in notes, "s1: its file has changed" in notes) == (True, True)
    second = api.retrain(study)
    assert (second.slides_embedded, second.failed, second.cv["cases"]) == (1, {}, first.cv["cases"])
    assert api.reproduce(study, 1).largest_difference == 0

    shutil.rmtree(study / ".slideops/features")
    with pytest.raises(SlideopsError, match=r"(?s)2 slide.*s0 .*is gone.*s1 .*has changed"):
        api.reproduce(study, 1)


def test_a_large_archive_is_left_in_place_unless_a_copy_is_asked_for(lab, tmp_path, caplog):
    os.truncate(lab / "slides/s0.svs", 2_000_000_000)
    if subprocess.run(["cp", "--reflink=always", lab / "slides/s1.svs", tmp_path], check=False).returncode == 0:
        pytest.skip("this disk copies for nothing")
    caplog.set_level("INFO", "slideops")
    assert api.init(tmp_path / "one", lab / "slides", lab / "labels.csv").settings.in_place
    assert "2.0 GB, so the files are left in place" in caplog.text
    assert not api.init(tmp_path / "other", lab / "slides", lab / "labels.csv", in_place=False).settings.in_place


@pytest.mark.slow
def test_slides_in_place_on_s3(lab, s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    for file in (lab / "slides").iterdir():
        s3.client.upload_file(file, BUCKET, f"archive/2026/{file.name}")
    study = in_place(tmp_path / "study", f"s3://{BUCKET}/archive/", lab)
    first = api.retrain(study)
    assert (first.slides_embedded, first.test["cases"], first.test["note"]) == (12, 2, "")
    slides = {file.read_bytes() for file in (lab / "slides").iterdir()}
    assert not [file for file in study.rglob("*") if file.is_file() and file.read_bytes() in slides]

    write_svs(lab / "slides/s1.svs", tissue(101, lesion=(0, 0)), 0.5)
    s3.client.upload_file(lab / "slides/s1.svs", BUCKET, "archive/2026/s1.svs")
    assert api.retrain(study).slides_embedded == 1
    shutil.rmtree(study / ".slideops/features")
    api.promote(study, 1)
    assert api.models(study)[-1].test["note"] == ""
    with pytest.raises(SlideopsError, match=r"(?s)1 slide.*s1 .*has changed"):
        api.reproduce(study, 1)
    with pytest.raises(SlideopsError, match="must be on a disk"):
        api.retrain(study, recipe="texture-lda")


def test_a_labs_own_features_train_and_score_and_the_model_travels(tmp_path, monkeypatch):
    lab = add_features(tmp_path / "lab", range(40))
    study = make_feature_study(tmp_path / "study", lab)
    np.save(lab / "features/narrow.npy", features_of(50, width=8))
    np.save(lab / "features/twin.npy", features_of(2))
    shutil.copyfile(lab / "features/s1.h5", lab / "features/other.h5")
    with h5py.File(lab / "features/other.h5", "r+") as file:
        file["features"][0] = 0
        file["features"].attrs["encoder"] = "conch_v1"
    rows = read_csv(lab / "labels.csv")
    extra = [{"slide_id": f"{name}.h5", "patient_id": name, "label": "tumor"} for name in ("narrow", "twin", "other")]
    write_csv(lab / "labels.csv", rows + extra)
    problems = {problem.slide_id: problem.message for problem in api.validate(study).problems}
    assert set(problems) == {"narrow.h5", "twin.h5", "s2", "other.h5"}
    assert ("8 wide" in problems["narrow.h5"], "conch_v1" in problems["other.h5"]) == (True, True)

    write_csv(lab / "labels.csv", rows)
    assert api.retrain(study).promoted
    with pytest.raises(SlideopsError, match="needs slides"):
        api.retrain(study, recipe="grid-attention")
    assert api.export(tmp_path / "model", study=study)["version"] == "1"
    with pytest.raises(SlideopsError, match="already there"):
        api.export(tmp_path / "model", study=study)
    assert not any(b"MRN000" in file.read_bytes() for file in (tmp_path / "model").rglob("*") if file.is_file())

    new = add_features(tmp_path / "new", (100, 101)) / "features"
    np.save(new / "bare.npy", features_of(103))
    for name in ("narrow.npy", "other.h5"):
        shutil.copy(lab / "features" / name, new)
    shutil.rmtree(study)
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")  # it would fail, were a server wanted
    run("score", new, "--model", "model", "--out", "out", status=1, cwd=tmp_path)
    found = {row["slide_id"]: row for row in read_csv(tmp_path / "out/predictions.csv")}
    calls = {name: row["prediction"] for name, row in found.items()}
    assert calls == {"s100": "normal", "s101": "tumor", "bare": "tumor", "narrow": "", "other": ""}
    assert "and the model's are 16 wide from uni_v1" in found["other"]["message"]
    assert {file.stem for file in tmp_path.glob("out/heatmaps/*")} == {"s100", "s101"}
    hottest = json.loads((tmp_path / "out/qupath/s101.geojson").read_text())["features"][0]
    assert hottest["geometry"]["coordinates"][0][0][1] == 2000 + 5 * 512
    assert json.loads((tmp_path / "out/summary.json").read_text())["lineage"]["study"] == "study"


def test_a_second_label_shares_the_slides_the_features_and_the_split(trained, tmp_path):
    (trained.lab / "slides/s0.svs").unlink()  # only the first study has it now
    second = api.init(tmp_path / "second", from_study=trained.study, label_column="site").root
    configure(second, recipes=ONE_TRIAL)
    configure(trained.study, recipes=ONE_TRIAL)
    assert api.retrain(second).slides_embedded == 0
    assert splits_of(second) == splits_of(trained.study)
    assert not [*second.rglob("*.svs"), *second.rglob("*.h5")]

    add_slides(trained.lab, range(30, 50))
    take_version(second)
    take_version(trained.study)
    assert splits_of(second) == splits_of(trained.study)
    with pytest.raises(SlideopsError, match="--label-column"):
        api.init(tmp_path / "third", from_study=trained.study)


def test_scoring_uses_the_features_that_the_study_holds_and_adds_none(trained, tmp_path, caplog):
    before = stored_features(trained.study)
    caplog.set_level("INFO", "slideops")
    copy = shutil.copy(trained.lab / "slides/s1.svs", tmp_path / "again.svs")
    assert list(api.score(copy, tmp_path / "out", study=trained.study).table.prediction) == ["tumor"]
    assert "Embedded" not in caplog.text
    api.score([copy, trained.lab / "unseen/s100.svs"], tmp_path / "other", study=trained.study)
    assert "Embedded" in caplog.text
    assert stored_features(trained.study) == before


@pytest.mark.slow
def test_a_job_array_embeds_each_slide_once_and_a_killed_task_is_made_up_for(lab, tmp_path):
    study = in_place(tmp_path / "study", lab / "slides", lab)

    def task(number):
        array = {"ID": number, "MIN": 4, "STEP": 2, "COUNT": 3}
        environment = os.environ | {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in array.items()}
        return slideops(tmp_path, "embed", "--study", study, env=environment)

    with task(4) as first, task(6) as second, task(8) as killed:
        killed.wait_until(lambda: killed.family()[1:])
        killed.destroy()
        assert (first.finish(), second.finish()) == (0, 0)
    assert len(stored_features(study)) == 8
    assert api.retrain(study).slides_embedded == 4
    with pytest.raises(SlideopsError, match="from 1/8 to 8/8"):
        api.embed_study(study, task="0/8")


@pytest.mark.slow
def test_a_notebook_is_quiet_and_nothing_is_left_to_wait_for(tmp_path, monkeypatch):
    study = make_feature_study(tmp_path / "study", add_features(tmp_path / "lab", range(20)))
    configure(study, recipes={"default": ONE_TRIAL["default"] | {"search": {"heads": [0]}}})
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    code = f"""
from prefect.events.worker import EventsWorker
from slideops import api
tables = [api.retrain({str(study)!r}).table, api.models({str(study)!r}).table]
import gc; gc.collect()
print(list(tables[0].index), list(tables[1].version), len(EventsWorker._instances))"""
    manager, client = start_new_kernel(cwd=tmp_path)
    shown = []
    try:
        reply = client.execute_interactive(code, output_hook=shown.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert reply["content"]["status"] == "ok", reply["content"]
    output = [own["content"] for own in shown if own["msg_type"] in ("stream", "display_data")]
    assert "".join(own.get("text", str(own)) for own in output) == "['cv', 'test'] [1] 0\n"
