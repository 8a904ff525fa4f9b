"""slideops replaces and removes only what it wrote, and passes over nothing else."""

import shutil

import pytest
from labs import add_slides, configure, read_csv, run

from slideops import api
from slideops.cohort.study import Study
from slideops.errors import SlideopsError
from slideops.serving.scoring.inbox import Inbox


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_scoring_into_the_study_keeps_its_features_and_the_users_files(trained):
    study, batch = trained.study, trained.lab / "unseen/s100.svs"
    (study / "patients.csv").write_text("mine")
    (study / ".partial-notes").write_text("mine")
    features = files_in(study / ".slideops/features")
    with pytest.raises(SlideopsError, match=r"patients\.csv was not written by slideops"):
        api.score(batch, study, study=study)
    assert (study / "patients.csv").read_text() == "mine"

    (study / "patients.csv").unlink()
    api.score(batch, study, study=study)
    assert len(features) >= 30
    assert files_in(study / ".slideops/features") == features
    assert (study / ".partial-notes").exists()
    with pytest.raises(SlideopsError, match="study's own files"):
        api.score(batch, study / "data/results", study=study)


def test_a_second_batch_clears_the_first_and_spares_what_the_user_made_or_changed(trained, tmp_path):
    out, unseen = tmp_path / "project", trained.lab / "unseen"
    (out / "qupath").mkdir(parents=True)
    (out / "qupath/s104.geojson").write_text("mine")
    api.score([unseen / "s100.svs", unseen / "s101.svs"], out, study=trained.study)
    (out / "qupath/s101.geojson").write_text("corrected")
    before = files_in(out)
    for name in ("s104", "s101"):
        with pytest.raises(SlideopsError, match=rf"{name}\.geojson was not written by slideops, or has been changed"):
            api.score(unseen / f"{name}.svs", out, study=trained.study)
    assert files_in(out) == before

    api.score(unseen / "s102.svs", out, study=trained.study)
    assert [file.name for file in out.glob("heatmaps/*")] == ["s102.png"]
    assert sorted(file.name for file in out.glob("qupath/*")) == ["s101.geojson", "s102.geojson", "s104.geojson"]
    assert (out / "qupath/s101.geojson").read_text() == "corrected"


@pytest.mark.parametrize("receipts", [True, False], ids=["this release's", "release 0.1.0's"])
def test_a_folder_that_took_results_keeps_its_slides_in_every_scan(trained, receipts):
    monday = shutil.move(trained.lab / "unseen", trained.lab / "inbox/monday")
    api.score(monday, monday, study=trained.study)
    if not receipts:
        shutil.rmtree(monday / ".slideops/receipts")
    add_slides(monday, [106], "heatmaps")
    expected = [f"s{n}" for n in range(100, 107)]
    assert [slide.slide_id for slide in api.inspect(monday.parent)] == expected

    configure(trained.study, schedule={"inbox": str(monday.parent), "settle_seconds": 0})
    [batch] = Inbox(Study.open(trained.study)).batches("1")
    assert [slide.slide_id for slide in batch.slides.values()] == expected
    api.score(monday, monday, study=trained.study)
    assert [row["slide_id"] for row in read_csv(monday / "predictions.csv")] == expected


def test_overlays_replace_no_picture_of_the_users_and_are_not_slides(lab):
    overlays = lab / "slides/overlays"
    for _ in range(2):
        assert len(api.inspect(lab / "slides", overlay=overlays)) == 12
    (overlays / "s0.png").write_text("mine")
    with pytest.raises(SlideopsError, match="not written by slideops"):
        api.inspect(lab / "slides/s0.svs", overlay=overlays)
    assert (overlays / "s0.png").read_text() == "mine"


@pytest.mark.usefixtures("shared_prefect")
@pytest.mark.long
def test_a_comparison_replaces_no_other_file(lab, study):
    table = (lab / "labels.csv").read_text()
    assert "not a comparison" in run("compare", "--study", study, "--out", lab / "labels.csv", status=2).stderr
    assert (lab / "labels.csv").read_text() == table
