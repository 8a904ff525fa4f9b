"""The tutorial, followed to the letter on real images, and what its model then makes of others."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from labs import read_csv, run, write_csv
from PIL import Image, ImageFilter

from slideops import api
from slideops.cohort.dataset import Dataset
from slideops.cohort.study import Study
from slideops.evaluation.metrics import summary
from slideops.evaluation.significance import beats_chance
from slideops.features.encoders.device import threads
from slideops.models.recipes import build_method
from slideops.training.plan import Plan, store_for, study_recipe

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
UNSEEN, LATE = ("P05", "P06", "P11"), "P16"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def followed(real_data, prefect_server, tmp_path_factory):
    """One patient arrives for the second retrain, and three are never trained on."""
    root, rows = tmp_path_factory.mktemp("tutorial"), read_csv(real_data / "glas/labels.csv")

    def deliver(folder, table, wanted):
        (root / folder).mkdir(parents=True, exist_ok=True)
        write_csv(root / table, own := [row for row in rows if wanted(row["patient_id"])])
        for name in (f"{row['slide_id']}.jpg" for row in own):
            if not (root / folder / name).exists():
                shutil.copy(real_data / "glas/slides" / name, root / folder)

    deliver("new", "new.csv", lambda patient: patient in UNSEEN)
    deliver("lab/slides", "lab/labels.csv", lambda patient: patient not in (*UNSEEN, LATE))
    said = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_server.url)
        patch.setenv("PREFECT_API_AUTH_STRING", prefect_server.password)
        for block in re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
            for _, verb, *arguments in map(shlex.split, block.splitlines()):
                if verb == "retrain" and verb in said:
                    deliver("lab/slides", "lab/labels.csv", lambda patient: patient not in UNSEEN)
                said.setdefault(verb, []).append(run(verb, *arguments, cwd=root).stdout)
        late = sum(row["patient_id"] == LATE for row in rows)
        yield SimpleNamespace(root=root, study=root / "study", said=said, late=late)


def scored(followed, source, name, **options):
    api.score(source, followed.root / name, study=followed.study, **options)
    return read_csv(followed.root / name / "predictions.csv")


def share_unlike(rows):
    return np.mean(["unlike the training" in row["message"] for row in rows])


def altered(followed, name, change):
    (folder := followed.root / f"{name}-slides").mkdir()
    for file in sorted((followed.root / "new").iterdir()):
        change(Image.open(file)).save(folder / file.name, quality=92)
    return scored(followed, folder, name, mpp=0.62)


def test_the_tutorial_gives_a_good_champion(followed):
    second, first = api.models(followed.study)
    assert first.champion
    assert min(first.cv["auroc"], second.cv["auroc"]) >= 0.93
    assert f"{followed.late} slides newly embedded" in followed.said["retrain"][1]
    assert "No baseline comes near" in followed.said["compare"][0]
    truth = {row["slide_id"]: row["label"] for row in read_csv(followed.root / "new.csv")}
    rows = read_csv(followed.root / "results/predictions.csv")
    assert np.mean([row["prediction"] == truth[row["slide_id"]] for row in rows]) >= 0.9
    assert len(list(followed.root.glob("results/heatmaps/*.png"))) == len(truth)
    assert share_unlike(rows) < 0.1


def test_the_python_in_the_docs_runs(followed, tmp_path):
    """In a folder of its own, as it makes the study again; with the tutorial's features, to be quick."""
    shutil.copytree(followed.root / "lab", tmp_path / "lab")
    shutil.copytree(followed.study / ".slideops/features", tmp_path / "study/.slideops/features")
    (tmp_path / "new").mkdir()
    shutil.copy(min((followed.root / "new").iterdir()), tmp_path / "new/case_101.jpg")
    pages = "".join((TUTORIAL.parent / name).read_text() for name in ("reference/commands.md", "sharing.md"))
    code = "\n".join(re.findall(r"```python\n(.*?)```", pages, re.DOTALL))
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True, stderr=subprocess.STDOUT)
    reason, statuses, _, row = said.splitlines()  # and not a line from any library
    assert reason.startswith("it beats chance")
    assert re.match(r"0 +case_101 +(ok|review)", row)[1] in statuses
    assert "Beginning flow run" in (tmp_path / "study/.slideops/slideops.log").read_text()


def test_a_whole_slide_is_scored(followed, real_data):
    [row] = scored(followed, real_data / "formats/svs/CMU-1-Small-Region.svs", "cmu")
    assert row["status"] == "review"  # it is skin
    assert Image.open(followed.root / "cmu/heatmaps/CMU-1-Small-Region.png").height > 1000


def test_another_organ_blur_and_a_wrong_scale_are_flagged(followed, real_data):
    assert (
        share_unlike(scored(followed, sorted((real_data / "endometrium/slides").iterdir())[::5], "organ", mpp=0.5))
        >= 0.9
    )
    assert share_unlike(altered(followed, "blur", lambda image: image.filter(ImageFilter.GaussianBlur(2.5)))) >= 0.9
    some = sorted((followed.root / "new").iterdir())[::2]
    for mpp in (0.31, 1.24):
        assert share_unlike(scored(followed, some, f"scale-{mpp}", mpp=mpp)) >= 0.9


def test_under_another_stain_a_call_is_kept_or_flagged(followed):
    before = read_csv(followed.root / "results/predictions.csv")
    for name, density in (("pale", [0.6, 0.75, 0.7]), ("blue", [1.35, 1.15, 0.9])):
        after = altered(
            followed, name, lambda im, d=density: Image.fromarray(np.uint8(255 * (np.asarray(im) / 255) ** d))
        )
        assert all(
            a["prediction"] == b["prediction"] or a["status"] == "review" for a, b in zip(after, before, strict=True)
        )


@threads(1)  # as a trial has; two would wait on each other whenever the machine is busy
def test_shuffled_labels_are_at_chance_and_crown_no_champion(followed):
    """The evidence of a first promotion: the fixed configuration, out of fold and on the held-out patients."""
    study = Study.open(followed.study)
    dataset = Dataset.read(study, "")
    plan = Plan.of(study, dataset, "default", study_recipe(study, "default"))
    store = store_for(plan.recipe, study.features)
    crowned, accuracies = 0, []
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation([entry.label for entry in dataset.entries])
        entries = [replace(entry, label=label) for entry, label in zip(dataset.entries, labels, strict=True)]
        train, test = (
            plan.cases({e: store.find(e.slide, e.slide.mpp, (112.0,)) for e in entries if e.split == side})
            for side in ("train", "test")
        )
        job = plan.job(train)
        method = build_method(job.method, plan.recipe.candidates[0], job.context)
        *_, out_of_fold = method.fit(job.cases, job.folds)
        held_out = np.array([method.predict(case).scores for case in test])
        both = replace(job, cases=train + test).predictions(np.concatenate([out_of_fold, held_out]))
        crowned += beats_chance(both, "").promote
        accuracies.append(summary(both)["balanced_accuracy"])
    assert crowned <= 2
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.04)


@pytest.mark.usefixtures("shared_prefect")
def test_compare_points_out_the_colour_shortcut_in_endometrium(real_data, tmp_path):
    folder = real_data / "endometrium"
    api.init(tmp_path, folder / "slides", folder / "labels.csv", mpp=0.5, one_slide_per_patient=True)
    findings = api.compare(tmp_path, recipes=["default", "pooling"], quick=True).findings
    assert any(finding.startswith("Shortcut: mean colour alone") for finding in findings)
