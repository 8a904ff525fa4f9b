"""What each release stored still opens: the study, its data and splits, its features and its registered model."""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import h5py
import pytest
from labs import configure, read_csv, run

from slideops import api
from slideops.cohort import dataset, settings
from slideops.cohort.changes import Changes
from slideops.cohort.study import Study
from slideops.cohort.versioning.versions import pinned_version, restore_data
from slideops.errors import SlideopsError
from slideops.features import hdf5, reading
from slideops.models import model
from slideops.serving.paper import report
from slideops.serving.scoring.inbox import Inbox
from slideops.serving.scoring.output import Output

EXAMPLES = sorted(Path(__file__).parents[1].glob("stored/*.tar.xz"))
WITHOUT_PRIVATE_OPERATORS = """
import sys
if "score" in sys.argv + sys.orig_argv:
    import pathlib, types, torch
    torch.ops.mkldnn = types.SimpleNamespace()
    del torch.cpu._is_avx512_bf16_supported
    pathlib.Path(__file__).with_name("removed").touch()
"""
pytestmark = pytest.mark.usefixtures("shared_prefect")


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.name)
def root(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def only(*names):
    return pytest.mark.parametrize(
        "root", [EXAMPLES[0].with_name(f"{n}.tar.xz") for n in names], ids=names, indirect=True
    )


@only("release-0.2.0")
def test_there_is_an_example_of_the_present_formats(root):
    with h5py.File(next(root.glob("study/.slideops/features/*/*.h5"))) as features:
        stored = {
            settings: Study.open(root / "study").settings.format_version,
            dataset: int((root / "study/data/format_version").read_text()),
            hdf5: features.attrs["format_version"],
            model: json.loads(next(root.rglob(model.MANIFEST)).read_text())["format_version"],
            report: json.loads((root / "outcome/paper/metrics.json").read_text())["format_version"],
        }
    assert stored == {module: module.FORMAT_VERSION for module in stored}


@only("release-0.2.0")
def test_a_stored_study_of_survival_on_features_opens_whole_with_its_batch_and_report(root):
    study, results, paper = (root / "outcome" / name for name in ("study", "results", "paper"))
    risks = json.loads((root / "expected.json").read_text())["risks"]
    assert [float(own.prediction) for own, *_ in Output(results, "").records()] in (risks, risks[::-1])
    again = api.score([root / f"outcome/lab/features/s{n}.h5" for n in (0, 1)], results, study=study)
    assert list(again.table.prediction) == pytest.approx(risks, abs=0.01)
    cases = read_csv(paper / "cases.csv")
    api.report(paper, study=study)
    assert read_csv(paper / "cases.csv") == cases
    assert api.validate(study).changes == Changes(earlier=48)


def test_a_stored_study_opens_whole(root):
    expected, study = json.loads((root / "expected.json").read_text()), Study.open(root / "study")
    shutil.rmtree(study.data)
    restore_data(study)
    assert pinned_version(study) == expected["dataset_version"]
    assert dataset.stored_splits(study.data) == expected["sides"]
    assert api.validate(study.root).slides == 20

    files = list(study.work.glob("features/*/*.h5"))
    assert [reading.read_bag(file).features.shape for file in files] == [(1, 24)] * 20
    assert {reading.read_info(file).mpp for file in files} == {1}

    [version] = api.models(study.root)
    assert (version.champion, version.decisions[-1].promoted) == (True, True)
    api.score(root / "lab/slides", root / "out", study=study.root, mpp=1)
    found = [float(row["p_b"]) for row in read_csv(root / "out/predictions.csv")]
    assert found == pytest.approx(expected["probabilities"], abs=0.02)


@only("release-0.1.0")
@pytest.mark.long
def test_a_stored_study_is_embedded_again_once_and_its_model_can_be_reproduced(root):
    assert api.retrain(root / "study").slides_embedded == 20  # its tissue was found by other rules
    assert api.retrain(root / "study").slides_embedded == 0
    for plan in root.rglob("plan.json"):  # it names the weights where they lay
        plan.write_text(plan.read_text().replace("/tmp/example", str(root)))
    assert api.reproduce(root / "study", 1).largest_difference is not None


@only("release-0.1.0")
def test_a_stored_model_is_exported_without_its_marks(root, monkeypatch):
    [manifest] = root.rglob(model.MANIFEST)
    marks = [mark.encode() for mark in json.loads(manifest.read_text())["trained_on"]]
    api.export(root / "model", study=root / "study")
    contents = b"".join(file.read_bytes() for file in (root / "model").rglob("*") if file.is_file())
    assert marks
    assert not [mark for mark in marks if mark in contents]
    assert (root / "model/model_card.html").exists()
    monkeypatch.chdir(root)
    found = api.score("lab/slides", "out", model="model", mpp=1).table.p_b
    assert list(found) == pytest.approx(json.loads((root / "expected.json").read_text())["probabilities"], abs=0.02)


@only("release-0.1.0", "release-0.2.0")
@pytest.mark.long
def test_a_stored_model_scores_when_a_private_operator_is_gone(root, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_PRIVATE_OPERATORS)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    run("score", root / "lab/slides", "--out", root / "out", "--study", root / "study", "--mpp", 1, env=environment)
    assert (tmp_path / "removed").exists()
    found = [float(row["p_b"]) for row in read_csv(root / "out/predictions.csv")]
    assert found == pytest.approx(json.loads((root / "expected.json").read_text())["probabilities"], abs=0.02)


def test_a_stored_inbox_knows_what_it_has_scored_and_begun(root):
    shutil.copytree(Path(__file__).parents[1] / "stored/inbox-1", root / "study/.slideops/inbox")
    configure(root / "study", schedule={"inbox": "../lab/slides", "settle_seconds": 0})
    inbox = Inbox(Study.open(root / "study"))
    begun = next(batches := inbox.batches("2"))
    assert (begun.version, [slide.slide_id for slide in begun.slides.values()]) == ("1", ["s1"])
    inbox.close(begun, [])
    assert {slide.slide_id for slide in next(batches).slides.values()} == {f"s{n}" for n in range(2, 20)}


def test_what_a_newer_release_stored_is_refused(root):
    study, file = root / "study", next(root.glob("study/.slideops/features/*/*.h5"))
    with h5py.File(file, "r+") as opened:
        opened.attrs["format_version"] = 99
    (study / "data/format_version").write_text("99")
    configure(study, format_version=99)
    [manifest] = study.rglob(model.MANIFEST)
    manifest.write_text('{"format_version": 99}')
    readers = {
        Study.open: study,
        dataset.stored_splits: study / "data",
        reading.read_bag: file,
        model.read_manifest: manifest.parent,
    }
    for read, path in readers.items():
        with pytest.raises(SlideopsError, match="newer slideops"):
            read(path)
