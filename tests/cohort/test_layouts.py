"""A lab's folders and file names can say what a table would."""

import os
import shutil

import pytest
from labs import ONE_TRIAL, add_features, configure, read_csv, splits_of, take_version, write_box, write_csv

from slideops import api
from slideops.errors import SlideopsError

pytestmark = pytest.mark.usefixtures("shared_prefect")


def arranged(lab, name_of):
    for n in range(12):
        path = lab / "sorted" / f"{name_of(n, 'tumor' if n % 2 else 'benign')}.svs"
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(lab / f"slides/s{n}.svs", path)
    return lab / "sorted"


def test_a_folder_for_each_class_needs_no_table_and_a_moved_slide_keeps_its_side(lab, tmp_path):
    slides = arranged(lab, lambda n, label: f"{label}/{n // 2}")
    (lab / "drawn/tumor").mkdir(parents=True)
    write_box(lab / "drawn/tumor/1.geojson", "tumor", 0, 0, 100, 100)
    study = api.init(tmp_path / "study", slides, annotations=lab / "drawn").root
    entries = {entry.slide.slide_id: entry for entry in take_version(study).entries}
    assert {name: entry.label for name, entry in entries.items()} == {
        f"{label}/{n}": label for label in ("benign", "tumor") for n in range(6)
    }
    assert entries["tumor/1"].slide.path.read_bytes() == (lab / "slides/s3.svs").read_bytes()
    assert [name for name, entry in entries.items() if entry.slide.annotations] == ["tumor/1"]

    held_out = next(name for name, side in splits_of(study).items() if side == "test" and "benign" in name)
    (slides / f"{held_out}.svs").rename(slides / "tumor/corrected.svs")
    after = {entry.slide.slide_id: entry for entry in take_version(study).entries}
    assert (after["tumor/corrected"].label, after["tumor/corrected"].split, len(after)) == ("tumor", "test", 12)


def test_folders_can_give_the_side_and_the_patient(lab, tmp_path):
    slides = arranged(lab, lambda n, label: f"{'test' if n > 7 else 'train'}/{label}/P{n // 4}{n % 2}/{n}")
    result = api.validate(api.init(tmp_path / "study", slides).root)
    assert (result.ok, result.classes, result.patients) == (True, {"benign": 6, "tumor": 6}, 6)
    assert result.splits["test"] == {"slides": 4, "patients": 2}


def test_a_row_must_say_which_of_two_namesakes_it_means(lab, tmp_path):
    slides = arranged(lab, lambda n, label: f"{label}/{n // 2}")
    rows = read_csv(lab / "labels.csv")
    paths = ["0.svs", *(f"{'tumor' if n % 2 else 'benign'}\\{n // 2}.svs" for n in range(1, 12))]
    write_csv(lab / "labels.csv", [row | {"slide_id": path} for row, path in zip(rows, paths, strict=True)])
    [problem] = api.validate(api.init(tmp_path / "study", slides, lab / "labels.csv").root).problems
    assert ("benign/0.svs or" in problem.message, "tumor/0.svs" in problem.message) == (True, True)


def test_slides_in_one_folder_need_a_table(lab, tmp_path):
    with pytest.raises(SlideopsError, match="--labels, or put the slides in a folder for each class"):
        api.init(tmp_path / "study", lab / "slides")


def test_barcodes_join_a_clinical_table_and_normal_tissue_is_left_out(lab, tmp_path):
    slides = arranged(
        lab, lambda n, _: f"{n}/TCGA-ZZ-{n % 10:04}-{'11A' if n == 11 else f'01{chr(65 + n)}'}-00-DX1.{n}"
    )
    rows = [
        {"case_id": f"u{n}", "cases.submitter_id": f"TCGA-ZZ-{n:04}", "stage": "I" * (1 + n % 2)} for n in range(10)
    ]
    write_csv(lab / "clinical.csv", rows * 2)
    result = api.validate(api.init(tmp_path / "study", slides, lab / "clinical.csv").root)
    assert (result.ok, result.slides, result.patients) == (True, 11, 10)
    assert list(result.table.message) == ["is normal tissue, by its barcode"]


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("class-folders", {"labels": "labels.csv"}),
        ("stamp-h5-names", {"labels": "slide.csv", "patients": "clini.csv"}),
        (
            "tcga-patient-table",
            {"labels": "clinical.tsv", "label_column": "ajcc_pathologic_stage", "patient_column": "case_submitter_id"},
        ),
    ],
)
def test_the_layouts_of_other_tools(case, options, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(real_data / "cases" / case)
    result = api.validate(api.init(tmp_path / "study", "slides", **options).root)
    assert (result.problems, result.slides, result.patients) == ([], 8, 8)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.long
def test_figures_on_unknown_patients_say_so_wherever_they_are_given(tmp_path, declared):
    files = add_features(tmp_path / "lab", range(40)) / "features"
    for n in range(40):
        os.renames(files / f"s{n}.h5", files / ("tumor" if n % 2 else "normal") / f"s{n}.h5")
    study = api.init(tmp_path / "study", features=files, one_slide_per_patient=declared).root
    configure(study, recipes=ONE_TRIAL)
    api.retrain(study)
    api.report(paper := tmp_path / "paper", study=study)
    told = [
        " ".join(api.validate(study).notes),
        *((paper / name).read_text() for name in ("methods.md", "model_card.html")),
    ]
    assert ["to be of another one" in text for text in told] == [not declared] * 3

    write_csv(table := tmp_path / "other.csv", [{"slide_id": "new", "label": "tumour, probably"}])
    shutil.copyfile(add_features(tmp_path / "later", [41]) / "features/s41.h5", new := tmp_path / "new.h5")
    assert "no class 'tumour, probably'" in api.score(new, tmp_path / "out", study=study, labels=table).metrics["note"]
