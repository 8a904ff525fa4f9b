"""From one data version to the next, whatever happens to the lab's folder and table in between."""

import shutil

import pytest
from labs import add_slides, change_row, configure, read_csv, splits_of, take_version, tissue, write_csv
from PIL import Image

from slideops import api
from slideops.cohort import ingest
from slideops.demo.svs import write_svs
from slideops.errors import InvalidCohortError
from slideops.flows.retraining import retrain

pytestmark = pytest.mark.usefixtures("shared_prefect")


@pytest.mark.parametrize("mishap", ["pending", "row lost", "copy lost"])
def test_an_archived_slide_comes_back_with_its_annotations(lab, study, mishap):
    first, rows = take_version(study), read_csv(lab / "labels.csv")
    for file in (lab / "slides/s3.svs", lab / "annotations/s3.geojson"):
        file.unlink()
    if mishap == "copy lost":
        for file in study.glob("data/*/s3.*"):
            file.unlink()
    else:
        change_row(lab / "labels.csv", "s3", label="pending")
        if mishap == "row lost":
            write_csv(lab / "labels.csv", rows[:3] + rows[4:])
        assert len(take_version(study).entries) == 11
        add_slides(lab, [20])
        assert len(take_version(study).entries) == 12
        rows.append(read_csv(lab / "labels.csv")[-1])
    write_csv(lab / "labels.csv", rows)
    [before], [after] = ([e for e in own.entries if e.patient == "p3"] for own in (first, take_version(study)))
    assert after == before
    assert after.slide.annotations.exists()


def test_another_patients_row_does_not_get_a_slide_that_has_left(lab, study):
    take_version(study)
    (lab / "slides/s3.svs").unlink()
    change_row(lab / "labels.csv", "s3", label="")
    take_version(study)
    change_row(lab / "labels.csv", "s3", label="normal", patient_id="someone else")
    assert "no file of that name" in api.validate(study).problems[0].message


def test_a_table_that_is_cut_short_stops_a_scheduled_run_and_is_told_to_a_person(lab, study):
    add_slides(lab, range(12, 30))
    configure(study, schedule={"settle_seconds": 0})
    take_version(study)
    pointer = (study / "data.dvc").read_text()
    write_csv(lab / "labels.csv", read_csv(lab / "labels.csv")[:14])
    with pytest.raises(InvalidCohortError, match="16 of the study's 30 slides have left the table"):
        retrain(study, None, True)
    assert (study / "data.dvc").read_text() == pointer
    result = api.validate(study)
    assert result.ok
    assert "16 slides of the last data version will leave the study:" in result.lines()


@pytest.mark.parametrize("changed", ["annotation", "slide"])
def test_an_ingest_that_is_stopped_while_a_file_changes_suffix_goes_on(lab, study, changed, monkeypatch):
    take_version(study)
    old, new = {"annotation": ("annotations/s1.geojson", "s1.json"), "slide": ("slides/s1.svs", "s1.tif")}[changed]
    (lab / old).rename((lab / old).with_name(new))

    def stop(*_):
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(ingest, "write_text", stop)
        take_version(study)
    assert (study / "data" / old).exists()
    assert (study / "data" / old).with_name(new).exists()
    take_version(study)
    assert [file.name for file in (study / "data" / old).parent.glob("s1.*")] == [new]


def test_a_slide_that_someone_put_in_data_is_set_aside(lab, study):
    take_version(study)
    write_svs(study / "data/slides/only copy.svs", tissue(99), 0.5)
    content = (study / "data/slides/only copy.svs").read_bytes()
    take_version(study)
    assert [file.read_bytes() for file in study.rglob("only copy.svs")] == [content]


def test_a_rescan_whose_name_differs_in_case_is_taken_in(lab, study):
    for folder, suffix in (("slides", "svs"), ("annotations", "geojson")):
        (lab / f"{folder}/s3.{suffix}").rename(lab / f"{folder}/S3.{suffix}")
    change_row(lab / "labels.csv", "s3", slide_id="S3")
    take_version(study)
    side = splits_of(study)["S3"]
    (lab / "slides/S3.svs").unlink()
    write_svs(lab / "slides/s3.svs", tissue(300, lesion=(0, 0)), 0.5)
    [entry] = [entry for entry in take_version(study).entries if entry.patient == "p3"]
    assert entry.slide.path.read_bytes() == (lab / "slides/s3.svs").read_bytes()
    assert (entry.split, entry.slide.annotations.exists()) == (side, True)


@pytest.mark.parametrize("row", ["2023/s0.svs", r"D:\scans\2023\s0.svs"])
def test_a_row_never_takes_the_file_of_another_folder(lab, study, row):
    (lab / "slides/2024").mkdir()
    shutil.move(lab / "slides/s0.svs", lab / "slides/2024")
    change_row(lab / "labels.csv", "s0", slide_id=row)
    [problem] = api.validate(study).problems
    assert "2024/s0.svs" in problem.message
    change_row(lab / "labels.csv", row, slide_id=row.replace("2023", "2024"))
    assert api.validate(study).ok


def test_a_table_that_names_where_the_slides_once_were_still_matches(lab, study):
    rows = [row | {"slide_id": f"/old/disk/{row['slide_id']}.svs"} for row in read_csv(lab / "labels.csv")]
    write_csv(lab / "labels.csv", rows)
    assert len(take_version(study).entries) == 12
    (lab / "slides/s0.svs").unlink()
    assert len(take_version(study).entries) == 12


def test_a_file_name_that_is_not_utf8_is_listed_and_can_be_named(lab, study):
    Image.fromarray(tissue(40)).save(lab / "slides/caf\udce9.png")
    assert list(map(str, api.validate(study).left_out)) == ["caf%E9: has no row in the table"]
    row = {"slide_id": "caf%E9", "patient_id": "p40", "label": "normal", "mpp": 0.5}
    write_csv(lab / "labels.csv", [*read_csv(lab / "labels.csv"), row])
    assert len(take_version(study).entries) == 13
