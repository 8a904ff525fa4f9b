import hashlib
import shutil
import subprocess
import sys

import pytest
from labs import add_slides, configure, make_study

from slideops.cohort.study import Study
from slideops.cohort.versioning.versions import export_version, folder_of, record_version, restore_data
from slideops.errors import SlideopsError


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def study(tmp_path):
    root = make_study(tmp_path / "study", add_slides(tmp_path / "lab", range(4)))
    shutil.move(tmp_path / "lab", root / "data")
    return Study.open(root)


def clone_of(study):
    subprocess.run(["git", "clone", "--quiet", study.root, study.root.with_name("clone")], check=True)
    return Study.open(study.root.with_name("clone"))


def test_a_version_is_what_dvc_itself_would_record(study):
    record_version(study)
    pointer = (study.root / "data.dvc").read_text()
    assert {(file.suffix, file.stat().st_nlink > 1) for file in study.data.rglob("*.[cg]*")} == {
        (".csv", False),
        (".geojson", False),
    }
    (study.root / "data.dvc").unlink()
    subprocess.run([sys.executable, "-m", "dvc", "add", "--quiet", "data"], cwd=study.root, check=True)
    assert (study.root / "data.dvc").read_text() == pointer


def test_half_updated_data_is_not_taken_for_the_pinned_version(study):
    version, pinned = record_version(study), contents(study.data)
    assert folder_of(study, version) == study.data
    (study.data / "slides/s0.svs").unlink()
    (study.data / "labels.csv").write_text("torn")
    assert contents(folder_of(study, version)) == pinned


def test_a_clone_gets_every_version_follows_a_pull_and_keeps_edits(study, tmp_path):
    first, before_the_remote = record_version(study), contents(study.data)
    configure(study.root, services={"dvc_remote": str(tmp_path / "remote")})
    add_slides(study.data, [4])
    record_version(study := Study.open(study.root))
    restore_data(clone := clone_of(study))
    assert contents(clone.data) == contents(study.data)
    assert contents(export_version(clone, first)) == before_the_remote

    add_slides(study.data, [5])
    record_version(study)
    subprocess.run(["git", "pull", "--quiet"], cwd=clone.root, check=True)
    restore_data(clone)
    assert contents(clone.data) == contents(study.data)
    (clone.data / "labels.csv").write_text("edited")
    restore_data(clone)
    assert (clone.data / "labels.csv").read_text() == "edited"


def test_a_clone_with_no_remote_says_where_to_get_the_data(study):
    record_version(study)
    with pytest.raises(SlideopsError, match="dvc_remote"):
        restore_data(clone := clone_of(study))
    assert not clone.data.exists()


def stored(root, file):
    digest = hashlib.md5(file).hexdigest()
    return root / "files/md5" / digest[:2] / digest[2:]


def spoil(path, how):
    path.unlink()
    if how == "corrupt":
        path.write_bytes(b"rot")
        path.chmod(0o444)  # which DVC takes for a sign of health


@pytest.mark.parametrize("how", ["lost", "corrupt"])
@pytest.mark.parametrize("side", ["cache", "remote"])
def test_a_file_that_one_side_loses_is_restored_from_the_other(study, tmp_path, side, how):
    configure(study.root, services={"dvc_remote": str(tmp_path / "remote")})
    study, slide = Study.open(study.root), (study.data / "slides/s0.svs").read_bytes()
    first, pinned = record_version(study), contents(study.data)
    (study.data / "slides/s0.svs").unlink()
    spoil(path := stored(study.root / ".dvc/cache" if side == "cache" else tmp_path / "remote", slide), how)
    record_version(study)
    assert path.read_bytes() == slide
    spoil(stored(study.root / ".dvc/cache", slide), how)
    assert contents(export_version(study, first)) == pinned


@pytest.mark.parametrize("how", ["lost", "corrupt"])
def test_a_version_that_cannot_be_pushed_or_brought_back_is_named_with_its_file(study, tmp_path, caplog, how):
    slide, first = (study.data / "slides/s0.svs").read_bytes(), record_version(study)
    (study.data / "slides/s0.svs").unlink()
    spoil(stored(study.root / ".dvc/cache", slide), how)
    configure(study.root, services={"dvc_remote": str(tmp_path / "remote")})
    second = record_version(study := Study.open(study.root))
    assert f"Data version {first} is not whole" in caplog.text
    assert [file.parent.name + file.stem for file in tmp_path.glob("remote/**/*.dir")] == [second]
    with pytest.raises(SlideopsError, match=r"slides/s0\.svs"):
        export_version(study, first)
