"""What stops a retrain, what is only listed, and what a mistake prints."""

import shutil

import numpy as np
import pytest
from labs import change_row, configure, read_csv, run, run_json, tissue, write_csv
from PIL import Image, ImageFilter

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.errors import InvalidCohortError

pytestmark = pytest.mark.usefixtures("shared_prefect")


def add_rows(lab, *rows):
    extra = [{"slide_id": name, "patient_id": name, "label": "normal"} | more for name, more in rows]
    write_csv(lab / "labels.csv", read_csv(lab / "labels.csv") + extra)


def test_every_bad_row_is_named_and_nothing_is_versioned(lab, study):
    (lab / "slides/broken.svs").write_text("not a slide")
    Image.fromarray(tissue(50)).save(lab / "slides/unscaled.png")
    write_svs(lab / "slides/glass.svs", np.full((448, 448, 3), 244, np.uint8), 0.5)
    shutil.copy(lab / "slides/s0.svs", lab / "slides/twin.svs")
    add_rows(lab, *((name, {}) for name in ("broken", "unscaled", "glass", "twin", "absent")))
    change_row(lab / "labels.csv", "s1", label="tumour")
    change_row(lab / "labels.csv", "s2", split="train")
    change_row(lab / "labels.csv", "s4", split="test", patient_id="P2")
    (lab / "annotations/s3.geojson").write_text("{")

    report = run_json("validate", "--study", study, status=1)
    causes = {
        "broken": "not a slide",
        "unscaled": "--mpp",
        "glass": "no tissue",
        "twin": "s0 (row 2) and twin (row 17)",
        "s0": "more than once",
        "absent": "no file",
        "s1": "class 'tumour' has 1 patient",
        "s2": "different splits",
        "s4": "different splits",
        "s3": "s3.geojson",
    }
    found = {problem["slide_id"]: problem["message"] for problem in report["problems"]}
    assert not report["ok"]
    assert set(found) == set(causes)
    assert all(cause in found[name] for name, cause in causes.items())

    assert run_json("retrain", "--study", study, status=1)["dataset_version"] is None
    assert not (study / "data").exists()
    assert not (study / "data.dvc").exists()


def test_every_row_and_file_is_accounted_for_and_ink_and_blur_are_reported(lab, study):
    change_row(lab / "labels.csv", "s0", label="not performed")
    change_row(lab / "labels.csv", "s1", label="Tumor ", slide_id="S1.svs")
    write_svs(lab / "slides/stray.svs", tissue(60), 0.5)
    (lab / "slides/notes.txt").touch()
    write_svs(lab / "slides/s2.svs", np.asarray(Image.fromarray(tissue(2)).filter(ImageFilter.GaussianBlur(5))), 0.5)
    inked = tissue(4)
    inked[:90] = (20, 110, 60)
    write_svs(lab / "slides/s4.svs", inked, 0.5)

    result = api.validate(study)
    assert (result.ok, result.slides, result.patients, result.classes) == (True, 11, 11, {"normal": 5, "tumor": 6})
    assert list(map(str, result.left_out)) == [
        "s0 (row 2): has no label ('not performed')",
        "stray: has no row in the table",
        "notes.txt is not a slide",
    ]
    assert [q.slide_id for q in result.quality if q.blurred] == ["s2"]
    assert [q.slide_id for q in result.quality if q.inked] == ["s4"]


def test_one_class_or_a_patient_of_two_labels_is_refused(lab, study):
    change_row(lab / "labels.csv", "s1", patient_id="p0")
    configure(study, labels_belong_to="patient")
    with pytest.raises(InvalidCohortError, match="different labels"):
        api.retrain(study)
    write_csv(lab / "labels.csv", [row | {"label": "normal"} for row in read_csv(lab / "labels.csv")])
    assert "two labels or more" in api.validate(study).problems[0].message


def test_classes_that_yaml_would_read_as_other_things_stay_text(study):
    text = (study / "study.yaml").read_text().replace("- normal", "- no").replace("- tumor", "- 1.10\n- 007")
    (study / "study.yaml").write_text(text)
    assert Study.open(study).settings.classes == ("no", "1.10", "007")


@pytest.mark.long
def test_a_mistake_gets_a_plain_message_and_status_2(lab, study, tmp_path):
    def said(*arguments):
        return run(*arguments, status=2).stderr

    table, slides = lab / "labels.csv", lab / "slides"
    assert "does not exist" in said("init", tmp_path / "new", "--slides", tmp_path / "no", "--labels", table)
    assert "--label-column" in said(
        "init", tmp_path / "new", "--slides", slides, "--labels", table, "--label-column", "x"
    )
    assert "already holds" in said("init", study, "--slides", slides, "--labels", table)
    write_csv(lab / "short.csv", [{"slide_id": "s0", "label": "a"}])
    assert "--one-slide-per-patient" in said(
        "init", tmp_path / "new", "--slides", slides, "--labels", lab / "short.csv"
    )
    assert not (tmp_path / "new").exists()
    assert "not a study" in said("retrain", "--study", tmp_path)
    assert "not a microscope's scale" in said("inspect", slides, "--mpp", "-1")
    assert "precision" in said("embed", slides, "--out", tmp_path / "out", "--precision", "int3")
    assert "no recipe 'best'" in said("retrain", "--study", study, "--recipe", "best")
    assert "no champion" in said("score", slides, "--study", study, "--out", tmp_path / "out")
    configure(study, recipes={"default": {"params": {"haeds": 2}}})
    assert "unknown setting 'haeds'" in said("retrain", "--study", study)
    configure(study, sead=1)
    assert "unknown setting 'sead'" in said("models", "--study", study)


def test_a_labs_own_data_folder_never_becomes_the_studys(lab):
    (lab / "slides").rename(lab / "data")
    assert (
        "already holds data"
        in run("init", lab, "--slides", lab / "data", "--labels", lab / "labels.csv", status=2).stderr
    )


def test_photos_with_no_scale_get_one_message_and_a_line_to_fill_in(tmp_path):
    (slides := tmp_path / "slides").mkdir()
    for n in range(30):
        Image.fromarray(tissue(n, 224, 224)).save(slides / f"s{n}.jpg")
    write_csv(tmp_path / "t.csv", [{"slide_id": f"s{n}", "patient_id": n, "label": n % 2} for n in range(30)])
    assert "Set mpp in" in run("init", tmp_path / "s", "--slides", slides, "--labels", tmp_path / "t.csv").stderr
    [line] = [line for line in run("retrain", "--study", tmp_path / "s", status=1).stderr.splitlines() if "mpp" in line]
    assert all(part in line for part in ("Each of 30", "study.yaml", "s0 (row 2), s1 (row 3)", "10 more"))
    settings = tmp_path / "s/study.yaml"
    settings.write_text(settings.read_text().replace("mpp: null", "mpp: 0.5"))
    assert api.validate(tmp_path / "s").ok
