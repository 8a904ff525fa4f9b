"""The whole loop with every part on a server: PostgreSQL, S3, MLflow, Prefect and two Ray nodes."""

import json
import os
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from labs import SMALL_SEARCH, add_slides, make_study, read_csv, run, run_json
from mlflow import MlflowClient
from running import free_ports, slideops
from servers import BUCKET, mlflow_server, postgres, ray_cluster

FOUR_TRIALS = {"default": SMALL_SEARCH["default"] | {"search": {"heads": [0, 1], "l2": [0.03, 0.3]}}}


@pytest.fixture
def servers(s3, shared_prefect, tmp_path):
    (driver := tmp_path / "driver").mkdir()
    password, login = secrets.token_hex(16), secrets.token_hex(16)
    plain = os.environ | s3.environment | {"PGPASSWORD": password}
    with (
        postgres(password) as (database, programs),
        mlflow_server(tmp_path, database, plain) as (port, wait_for_mlflow),
        ray_cluster(plain, hidden=driver) as (nodes, joining),
    ):
        wait_for_mlflow()
        laptop = plain | {"MLFLOW_TRACKING_URI": f"http://lab:{login}@127.0.0.1:{port}"}
        yield SimpleNamespace(
            driver=driver,
            nodes=nodes,
            laptop=laptop,
            cluster=laptop | joining,
            mlflow=MlflowClient(f"http://127.0.0.1:{port}"),
            dump=lambda: subprocess.check_output([programs / "pg_dump", database], env=plain),
            secrets=[password, login, s3.secret, joining["RAY_AUTH_TOKEN"], plain["PREFECT_API_AUTH_STRING"]],
        )


def test_the_loop_runs_on_servers_and_a_clone_reproduces_it(servers, s3, prefect_server):
    root, nodes = servers.driver, servers.nodes
    lab = add_slides(add_slides(root / "lab", range(30)), range(100, 106), "unseen", "unseen.csv")
    places = {name: f"s3://{BUCKET}/{name}" for name in ("artifacts", "storage", "dvc_remote")}
    study = make_study(root / "study", lab, services=places, recipes=FOUR_TRIALS)

    checks = {check["name"]: check["status"] for check in run_json("doctor", "--study", study, env=servers.cluster)}
    assert [checks[name] for name in ("mlflow", "prefect", "ray", *places)] == ["ok"] * 6

    with slideops(root, "retrain", "--study", study, "--json", env=servers.cluster) as first:
        first.wait_until((study / "data.dvc").exists)
        assert "already training" in run("retrain", "--study", study, status=2, env=servers.cluster).stderr
        assert first.finish() == 0, first.output
    result = json.loads(first.output[first.output.index("{\n") :])
    assert (result["promoted"], result["slides_embedded"]) == (True, 30)
    assert _work_by_node(first.output) == {node.id[:8]: 15 for node in nodes}
    parent = servers.mlflow.get_run(result["run_id"]).info
    trials = servers.mlflow.search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")
    assert {trial.data.tags["node"] for trial in trials} <= {node.id for node in nodes}
    assert {float(trial.data.tags["gpus"]) for trial in trials} == {0.5}
    # Only a trial fetches features. The tags may miss a node: one warm actor can finish all of these short finalists.
    assert all(any((node.home / "cache/slideops/parcels").rglob("*.h5")) for node in nodes)
    assert any(key.endswith("/model/MLmodel") for key in s3.keys("artifacts/"))

    # The slides sort after a full page of other keys.
    uploads = {f"batch/notes/{n}.txt": b"" for n in range(1005)} | {"batch2/other.svs": b""}
    uploads |= {f"batch/slides/{file.name}": file.read_bytes() for file in (lab / "unseen").iterdir()}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: s3.client.put_object(Bucket=BUCKET, Key=key, Body=uploads[key]), uploads))
    scored = run("score", f"s3://{BUCKET}/batch", "--out", root / "out", "--study", study, env=servers.cluster)
    calls = {row["slide_id"]: row["prediction"] for row in read_csv(root / "out/predictions.csv")}
    assert calls == {row["slide_id"]: row["label"] for row in read_csv(lab / "unseen.csv")}
    assert _work_by_node(scored.stderr) == {node.id[:8]: 3 for node in nodes}
    assert s3.keys("storage/transit/") == s3.keys("storage/tune/") == []

    lab.rename(root / "far-away")
    subprocess.run(["git", "clone", "--quiet", study, clone := root / "clone"], check=True)
    again = run_json("reproduce", 1, "--study", clone, env=servers.laptop)
    assert again["dataset_version"] == result["dataset_version"]
    assert again["largest_difference"] < 1e-3
    assert json.loads(servers.mlflow.get_model_version("study", "2").tags["cv"])["auroc"] == result["cv"]["auroc"]

    unreachable = re.sub(r"\d+$", str(*free_ports(1)), servers.laptop["MLFLOW_TRACKING_URI"])
    broken = servers.laptop | {"MLFLOW_TRACKING_URI": unreachable, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    failed = run("promote", "--study", study, status=2, env=broken)
    diagnosed = run("doctor", "--study", study, status=1, env=broken)
    assert "Cannot use MLflow" in failed.stderr
    assert "failed  mlflow" in diagnosed.stdout

    files = [*root.rglob("*"), *Path(psutil.Process(prefect_server.process.pid).cwd()).glob("prefect.db*")]
    written = {file: file.read_bytes() for file in files if file.is_file()}
    written |= {key: s3.client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in s3.keys("artifacts/")}
    written |= {
        "database": servers.dump(),
        "git": subprocess.check_output(["git", "log", "--patch", "--all"], cwd=study),
        "terminal": "".join(done.stdout + done.stderr for done in (scored, failed, diagnosed)).encode(),
    }
    assert [place for place, content in written.items() if any(s.encode() in content for s in servers.secrets)] == []


def test_kuberays_workers_are_given_the_token_before_they_wait_for_the_head():
    [group] = yaml.safe_load((Path(__file__).parents[2] / "infra/kuberay.yaml").read_text())["spec"]["workerGroupSpecs"]
    [worker] = group["template"]["spec"]["containers"]
    assert "RAY_AUTH_TOKEN" in [variable["name"] for variable in worker["env"]]  # `envFrom` does not reach that wait


def _work_by_node(output):
    return {node: int(count) for count, node in re.findall(r"(\d+) slides ran on node (\w+), with 1 GPU", output)}
