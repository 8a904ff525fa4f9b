"""After `forget`, no byte of a study, its remote or its results holds the patient's id or their slide."""

import os
import pty
import subprocess
import tarfile
from pathlib import Path

import pytest
from labs import ONE_TRIAL, SLIDEOPS, add_slides, change_row, configure, make_study, read_csv, run, tissue, write_csv
from servers import BUCKET

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.services.registry import Registry

PATIENT, SLIDE = "Müller-88412", "biopsy_7731"


def holding(needles, *folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return [file for file in files if any(needle in os.fsencode(file) + file.read_bytes() for needle in needles)]


@pytest.mark.slow
def test_a_forgotten_patient_leaves_no_trace_and_is_not_taken_in_again(tmp_path, monkeypatch):
    for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"):
        monkeypatch.delenv(name, raising=False)
    lab, remote, out = add_slides(tmp_path / "lab", range(20)), tmp_path / "remote", tmp_path / "out"
    slide = (lab / "slides/s1.svs").rename(lab / f"slides/{SLIDE}.svs")
    (lab / "annotations/s1.geojson").rename(lab / f"annotations/{SLIDE}.geojson")
    change_row(lab / "labels.csv", "s1", slide_id=SLIDE, patient_id=PATIENT, split="train")
    study = make_study(tmp_path / "study", lab, recipes=ONE_TRIAL, services={"dvc_remote": str(remote)})
    first_scan = slide.read_bytes()
    run("retrain", "--study", study)
    write_svs(slide, tissue(101, lesion=(0, 0)), 0.5)
    change_row(lab / "labels.csv", SLIDE, mpp="99")
    run("retrain", "--study", study, status=1)
    change_row(lab / "labels.csv", SLIDE, mpp="")
    run("retrain", "--study", study)
    run("score", slide, lab / "slides/s2.svs", "--labels", lab / "labels.csv", "--out", out, "--study", study)
    needles = [b"ller-88412", SLIDE.encode(), first_scan[2000:2100], slide.read_bytes()[2000:2100]]
    assert {"prefect.db", "slideops.log", "report.html"} <= {
        file.name.removesuffix("-wal") for file in holding(needles, study, out)
    }

    with pytest.raises(SlideopsError, match="never had a patient 'nobody'"):
        api.forget([PATIENT, "nobody"], study=study)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"no\n")
    declined = subprocess.run(
        [SLIDEOPS, "forget", PATIENT, "--study", study], stdin=terminal, capture_output=True, text=True, check=True
    )
    assert ("2 data versions" in declined.stderr, declined.stdout) == (True, "Nothing was erased.\n")
    assert holding(needles[2:3], remote)

    run("forget", "müller 88412", "--study", study, stdin=subprocess.DEVNULL)
    assert holding(needles, study, remote, out) == []
    assert len(list(study.glob(".slideops/features/*/*.h5"))) == 19
    assert [row["slide_id"] for row in read_csv(out / "predictions.csv")] == ["s2"]
    assert (slide.exists(), [version.forgotten for version in api.models(study)]) == (True, [True, True])

    after = run("retrain", "--study", study)
    assert (
        "Version 3 is the champion, the model in service: version 2 was trained on a patient who has been forgotten"
        in after.stdout
    )
    assert ("0 slides newly embedded" in after.stdout, "has been forgotten, and should" in after.stderr) == (True, True)
    assert holding(needles, study, remote, out) == []
    with pytest.raises(SlideopsError, match="has been forgotten"):
        api.rollback(study)


def test_forgetting_reaches_a_remote_on_s3_a_second_label_and_earlier_ids(quick, s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    configure(quick.study, services={"dvc_remote": f"s3://{BUCKET}/dvc"})
    rows = read_csv(quick.table)
    write_csv(quick.table, [row | {"patient_id": f"new-{row['patient_id']}", "again": row["label"]} for row in rows])
    api.retrain(quick.study)
    second = api.init(tmp_path / "second", from_study=quick.study, label_column="again").root
    api.retrain(second)

    assert api.forget("new-MRN00007", study=quick.study).done
    needles = [b"MRN00007", (quick.lab / "features/s7.h5").read_bytes()]
    assert holding(needles, quick.study, second) == []
    stored = [s3.client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in s3.keys("dvc")]
    assert any(b"MRN00008" in own for own in stored)
    assert not [own for own in stored for needle in needles if needle in own]
    assert api.validate(second).slides == 59
    assert len(read_csv(api.reproduce(quick.study, 1).data / "labels.csv")) == 59


def test_a_champion_with_no_fit_successor_is_retired(quick):
    trained = next(row for row in read_csv(quick.study / "data/labels.csv") if row["split"] == "train")
    api.forget(trained["patient_id"], study=quick.study)
    assert not api.retrain(quick.study, recipe="majority").promoted
    assert quick.registry.champion_number() is None
    assert api.retrain(quick.study).promoted


def test_the_ids_that_release_0_1_0_left_in_mlflow_are_erased(shared_prefect, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored/release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    study = tmp_path / "study"
    table = next(study.rglob("out_of_fold.json"))
    patient = next(row for row in read_csv(study / "data/labels.csv") if row["split"] == "train")["patient_id"]
    assert f'"{patient}"' in table.read_text()
    api.forget(patient, study=study)
    assert f'"{patient}"' not in table.read_text()
    assert "forgotten" in Registry(Study.open(study)).version("1").tags
    assert api.score(tmp_path / "lab/slides", tmp_path / "out", study=study, mpp=1).failures == {}
