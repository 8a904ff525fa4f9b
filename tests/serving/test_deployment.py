"""The registered model outside slideops, and slideops under MLflow's own commands."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from labs import SLIDEOPS, SMALL_SEARCH, configure, read_csv
from safetensors.numpy import load_file, save_file

import slideops
from slideops import api
from slideops.cohort.study import Study
from slideops.errors import SlideopsError
from slideops.services.registry import Registry

BIN, CHECKOUT = Path(sys.executable).parent, Path(slideops.__file__).parents[1]
PREDICT = """
import sys, mlflow.pyfunc
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:]).to_json(orient="records", double_precision=15))
"""


@pytest.fixture
def deployed(trained, tmp_path):
    """Adds the champion's folder, the variables that reach it, and what `score` says of the unseen slides."""
    registry = Registry(Study.open(trained.study))
    trained.folder, trained.slides = (
        Path(registry.version("champion").source),
        sorted((trained.lab / "unseen").iterdir()),
    )
    trained.environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": registry.uri,
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
        "XDG_CACHE_HOME": str(tmp_path / "empty"),
    }
    api.score(trained.slides, tmp_path / "scored", study=trained.study)
    trained.expected = [float(row["p_tumor"]) for row in read_csv(tmp_path / "scored/predictions.csv")]
    return trained


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def probabilities(records):
    return pytest.approx([record["p_tumor"] for record in records], abs=1e-9)


@contextmanager
def serving(*command, **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*map(str, command), "--port", str(port)], start_new_session=True, **options) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGTERM)


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request))


@pytest.mark.slow
def test_a_clean_environment_with_the_stated_requirements_gives_the_same_probabilities(deployed, tmp_path):
    requirements = deployed.folder / "requirements.txt"
    assert "slideops" not in requirements.read_text()
    output_of(BIN / "uv", "venv", "--python", sys.executable, tmp_path / "clean")
    python = tmp_path / "clean/bin/python"
    output_of(BIN / "uv", "pip", "install", "--python", python, "-r", requirements, "-c", CHECKOUT / "requirements.txt")
    assert not {"ray", "prefect", "dvc", "slideops"} & {
        p.name for p in (tmp_path / "clean").glob("lib/*/site-packages/*")
    }
    said = output_of(
        python, "-c", PREDICT, "models:/study@champion", *deployed.slides, env=deployed.environment, cwd=tmp_path
    )
    assert deployed.expected == probabilities(json.loads(said))
    shutil.rmtree(tmp_path / "clean")


@pytest.mark.long
def test_the_model_runs_its_own_code_after_slideops_has_changed(deployed, tmp_path):
    package = shutil.copytree(CHECKOUT / "slideops", tmp_path / "newer/slideops")
    with (package / "slides/tissue/detection.py").open("a") as file:
        file.write("\n\nfind_tissue = lambda overview, mpp, find=find_tissue: find(overview * 0 + 240, mpp)\n")
    newer = {"env": os.environ | {"PYTHONPATH": str(package.parent)}, "cwd": tmp_path}
    assert "no_tissue" in output_of(sys.executable, "-m", "slideops", "inspect", deployed.slides[0], **newer)
    output_of(
        sys.executable,
        "-m",
        "slideops",
        "score",
        *deployed.slides,
        "--out",
        "again",
        "--study",
        deployed.study,
        **newer,
    )
    assert (tmp_path / "again/predictions.csv").read_text() == (tmp_path / "scored/predictions.csv").read_text()


def test_a_damaged_model_refuses_to_load(trained, tmp_path):
    [file] = Path(Registry(Study.open(trained.study)).version("champion").source).rglob("encoder.safetensors")
    weights = load_file(file)
    save_file(weights | {"blocks.2.0.conv_pw.weight": np.roll(weights["blocks.2.0.conv_pw.weight"], 1, 0)}, file)
    with pytest.raises(SlideopsError, match="does not give the answer that was stored"):
        api.score(trained.lab / "unseen", tmp_path / "out", study=trained.study)


@pytest.mark.slow
def test_mlflow_predicts_and_serves_only_from_the_named_folder(deployed, tmp_path):
    model = ["--model-uri", "models:/study@champion", "--env-manager", "local"]
    pd.DataFrame({"path": deployed.slides}).to_csv(tmp_path / "in.csv", index=False)
    options = ["--input-path", tmp_path / "in.csv", "--content-type", "csv", "--output-path", tmp_path / "out.json"]
    output_of(BIN / "mlflow", "models", "predict", *model, *options, env=deployed.environment, cwd=tmp_path)
    assert deployed.expected == probabilities(json.loads((tmp_path / "out.json").read_text())["predictions"])

    serve, root = [BIN / "mlflow", "models", "serve", *model, "--host", "127.0.0.1"], deployed.lab / "unseen"
    (root / "link.svs").symlink_to(deployed.lab / "slides/s0.svs")
    with serving(*serve, env=deployed.environment | {"SLIDEOPS_SLIDE_ROOT": str(root)}, cwd=tmp_path) as url:
        inside = post(f"{url}/invocations", {"inputs": [slide.name for slide in deployed.slides]})["predictions"]
        elsewhere = [str(deployed.lab / "slides/s0.svs"), "../slides/s0.svs", "link.svs", "../nothing.svs"]
        outside = post(f"{url}/invocations", {"dataframe_records": [{"path": path} for path in elsewhere]})[
            "predictions"
        ]
    assert deployed.expected == probabilities(inside)
    assert [(row["status"], row["prediction"]) for row in outside] == [("error", None)] * 4
    assert len({row["message"] for row in outside}) == 1  # and so it does not tell which files exist

    refused = subprocess.run(
        serve, env=deployed.environment, cwd=tmp_path, capture_output=True, timeout=300, check=False
    )
    assert b"Start it with SLIDEOPS_SLIDE_ROOT set" in refused.stderr


@pytest.mark.long
def test_the_ui_opens_on_the_study(trained):
    with serving(SLIDEOPS, "ui", "--study", trained.study) as url:
        run = json.load(urllib.request.urlopen(f"{url}/api/2.0/mlflow/runs/get?run_id={trained.result['run_id']}"))
    assert run["run"]["info"]["status"] == "FINISHED"


@pytest.mark.usefixtures("shared_prefect")
@pytest.mark.slow
def test_mlflow_run_retrains_on_the_checkouts_data_and_leaves_git_clean(tmp_path):
    for name in ("MLproject", "study.yaml", "data.dvc", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / name, tmp_path / name)
    configure(tmp_path, recipes=SMALL_SEARCH)
    here = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}}
    for command in ("init", "add .", "-c user.name=a -c user.email=a@localhost commit -m start"):
        output_of("git", *command.split(), **here)
    output_of(BIN / "mlflow", "run", ".", "--env-manager", "local", **here)
    assert output_of("git", "status", "--porcelain", **here) == ""
    assert output_of("git", "rev-list", "--count", "HEAD", **here) == "1\n"
    [version] = api.models(tmp_path)
    assert version.champion
    assert version.dataset_version in (CHECKOUT / "data.dvc").read_text()


@pytest.mark.slow
def test_mlflow_run_on_another_study_uses_that_studys_registry(deployed, tmp_path):
    shutil.copy(CHECKOUT / "MLproject", tmp_path)
    del deployed.environment["MLFLOW_TRACKING_URI"]
    parameters = ["-P", "study=study", "-P", f"source={deployed.slides[0]}", "-P", "out=out"]
    command = [BIN / "mlflow", "run", ".", "-e", "score", "--env-manager", "local", *parameters]
    output_of(*command, env=deployed.environment, cwd=tmp_path)
    assert float(read_csv(tmp_path / "out/predictions.csv")[0]["p_tumor"]) == deployed.expected[0]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(source, tmp_path):
    output_of(BIN / "uv", "build", "--wheel", "--out-dir", tmp_path, CHECKOUT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    output_of(BIN / "uv", "venv", "--python", sys.executable, tmp_path / "env")
    output_of(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", tmp_path / "env/bin/python", package)
    assert "is the champion" in output_of(tmp_path / "env/bin/slideops", "demo", cwd=tmp_path)
    assert len(list(tmp_path.glob("slideops-demo/results/heatmaps/*.png"))) == 8
    shutil.rmtree(tmp_path / "env")
