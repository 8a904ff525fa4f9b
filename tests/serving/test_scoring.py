"""Batches: their tables, their bad slides, and what survives a kill."""

import json
import os
import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from labs import SLIDEOPS, add_slides, read_csv, run, tissue
from PIL import Image

from slideops import api
from slideops.cohort.study import Study
from slideops.demo.svs import write_svs
from slideops.errors import SlideopsError
from slideops.services.registry import CHAMPION, Registry


def test_a_mixed_batch_is_scored_and_every_slide_accounted_for(trained, tmp_path):
    batch, out = trained.lab / "unseen", tmp_path / "out"
    seen = next(row["slide_id"] for row in read_csv(trained.study / "data/labels.csv") if row["split"] == "train")
    shutil.copy(trained.lab / f"slides/{seen}.svs", batch / "=1+1.svs")
    (batch / "broken.svs").write_text("not a slide")
    write_svs(batch / "007.svs", np.full((448, 448, 3), 244, np.uint8), 0.5)
    write_svs(batch / "odd.svs", tissue(1)[::4, ::4].repeat(4, axis=0).repeat(4, axis=1)[:, ::-1] // 4 * 3, 0.2)
    write_svs(batch / "pen.svs", np.vstack([tissue(3), np.full((224, 448, 3), (20, 140, 40), np.uint8)]), 0.5)
    Image.fromarray(tissue(2, 90, 80)).save(batch / "tiny.png")
    with (trained.lab / "unseen.csv").open("a") as table:
        table.write("=1+1,someone,normal,A\n")

    run(
        "score",
        batch,
        "--out",
        out,
        "--study",
        trained.study,
        "--mpp",
        0.5,
        "--labels",
        trained.lab / "unseen.csv",
        status=1,
    )
    rows = {row["slide_id"]: row for row in read_csv(out / "predictions.csv")}
    assert list(rows["s100"])[:7] == [
        "slide_id",
        "status",
        "message",
        "prediction",
        "p_normal",
        "p_tumor",
        "model_version",
    ]
    assert [rows[f"s{n}"]["prediction"] for n in range(100, 106)] == ["normal", "tumor"] * 3
    assert [(rows[name]["status"], rows[name]["p_tumor"]) for name in ("broken", "007")] == [
        ("error", ""),
        ("no_tissue", ""),
    ]
    assert (rows["odd"]["status"], "unlike the training" in rows["odd"]["message"]) == ("review", True)
    assert (rows["pen"]["status"], "dropped as pen" in rows["pen"]["message"]) == ("review", True)
    assert rows["tiny"]["prediction"]
    assert "trained on this slide" in rows["'=1+1"]["message"]
    assert len(list((out / "heatmaps").iterdir())) == len(list((out / "qupath").iterdir())) == 10

    summary = json.loads((out / "summary.json").read_text())
    assert (summary["metrics"]["cases"], summary["metrics"]["accuracy"]) == (6, 1)
    assert summary["lineage"]["dataset_version"] == trained.result["dataset_version"]
    assert "s105" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_killed_batch_resumes_and_two_models_never_mix(trained, tmp_path):
    registry, out = Registry(Study.open(trained.study)), tmp_path / "out"
    first = registry.version("champion")
    registry.client.create_model_version(registry.name, first.source, first.run_id, first.tags)
    batch = add_slides(tmp_path / "batch", range(200, 320)) / "slides"

    def started():
        process = subprocess.Popen([SLIDEOPS, "score", batch, "--out", out, "--study", trained.study])
        before = len(list(out.glob("heatmaps/s*.png")))
        while len(list(out.glob("heatmaps/s*.png"))) < before + 10:
            assert process.poll() is None
            time.sleep(0.01)
        return process

    with started() as process:
        process.kill()
    assert not (out / "predictions.csv").exists()
    time.sleep(1)  # for its readers to notice
    early = {file: file.stat().st_mtime_ns for file in sorted(out.glob("heatmaps/s*.png"))[:5]}
    with started() as process:
        registry.client.set_registered_model_alias(registry.name, CHAMPION, "2")
    assert process.returncode == 0
    assert [row["model_version"] for row in read_csv(out / "predictions.csv")] == ["1"] * 120
    assert early == {file: file.stat().st_mtime_ns for file in early}

    api.retrain(trained.study, recipe="majority")
    api.score(batch / "s300.svs", out, study=trained.study, model=3)
    assert [row["model_version"] for row in read_csv(out / "predictions.csv")] == ["3"]
    assert [file.name for file in out.glob("heatmaps/*")] == ["s300.png"]


def test_another_programs_results_are_not_overwritten(trained, tmp_path):
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(SlideopsError, match="not written by slideops"):
        api.score(trained.lab / "unseen", tmp_path, study=trained.study)
    assert (tmp_path / "predictions.csv").read_text() == "mine"


def test_a_score_that_is_not_a_number_is_an_error_and_a_call_against_the_odds_says_so(trained):
    from slideops.serving.runtime.scorer import Scorer

    scorer = Scorer(next(trained.study.rglob("model.json")).parent)
    cases = [{"slides": [{"slide_id": "s", "path": trained.lab / "unseen/s101.svs"}]}]
    object.__setattr__(scorer.model.manifest.target.calibration, "intercepts", (0, -30))  # as if tumours were very rare
    [rare] = scorer.score(cases)
    assert (rare["prediction"], rare["probabilities"]["tumor"] < 0.5) == ("tumor", True)
    assert "normal is the likelier class" in rare["message"]
    scorer.model.methods[0].head.first_bias.data[:] = np.nan
    assert list(scorer.score(cases)) == [{"status": "error", "message": "the model's score for it is not a number"}]
    scorer.close()


def test_with_no_prefect_server_named_none_is_started_to_score(quick, tmp_path, monkeypatch):
    slides = [quick.lab / f"features/s{n}.h5" for n in (1, 2)]
    in_a_flow = api.score(slides, tmp_path / "flow", study=quick.study).table
    monkeypatch.delenv("PREFECT_API_URL")
    listing = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    run("score", *slides, "--study", quick.study, "--out", tmp_path / "direct", env=listing)
    imported = set(re.findall(r"^import time:.*\| +(\w+)$", (quick.study / ".slideops/slideops.log").read_text(), re.M))
    assert imported & {"torch", "mlflow", "pandas", "prefect"} == {"torch"}
    assert [float(row["p_tumor"]) for row in read_csv(tmp_path / "direct/predictions.csv")] == list(in_a_flow.p_tumor)
    assert not (quick.study / ".slideops/prefect").exists()
    refused = run("score", *slides, "--study", quick.study, "--out", tmp_path / "none", "--model", 7, status=2)
    assert "has no model version '7'" in refused.stderr
