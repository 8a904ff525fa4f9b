"""All that can be checked with no container engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from running import require

from slideops.utils.privacy import SILENCE

CHECKOUT = Path(__file__).parents[2]
INFRA = CHECKOUT / "infra"
SECRETS = ("POSTGRES_PASSWORD", "PREFECT_PASSWORD", "RAY_AUTH_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
GIVEN = {name: f"given-{name}" for name in SECRETS} | {"STUDY": "/srv/study", "LAB": "/srv/lab"}


def compose(variables):
    require(shutil.which("docker-compose"), "docker-compose")
    options = ["--file", INFRA / "compose.yaml", "--env-file", os.devnull, "--profile", "schedule"]
    command = ["docker-compose", *options, "config", "--format", "json"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, check=False)


def test_compose_publishes_on_loopback_and_takes_every_secret_from_the_user():
    services = json.loads(compose(GIVEN).stdout)["services"]
    assert {"postgres", "s3", "mlflow", "prefect", "ray-head", "ray-worker", "schedule"} <= services.keys()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for service in services.values():
        secret = [v for k, v in service["environment"].items() if re.search("PASSWORD|TOKEN|KEY|AUTH_STRING", k)]
        assert secret
        assert all("given-" in value for value in secret)
        assert "given-" not in str(service.get("command"))
    assert [v["read_only"] for v in services["schedule"]["volumes"] if v["source"] == GIVEN["LAB"]] == [True]


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_refuses_to_start_without_a_secret(secret):
    refused = compose(GIVEN | {secret: ""})
    assert refused.returncode
    assert secret.encode() in refused.stderr


def test_the_image_is_built_from_what_is_sent_and_is_silent():
    dockerfile = (INFRA / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (INFRA / "Dockerfile.dockerignore").read_text(), re.M))
    assert all((CHECKOUT / name).exists() for name in copied)
    assert SILENCE.items() <= dict(re.findall(r'([A-Z_]+)="?([^\s"]*)', dockerfile)).items()
    assert re.search(r"^USER 1000$", dockerfile, re.M)


def test_the_ray_cluster_has_gpu_workers_that_share_no_disk():
    spec = yaml.safe_load((INFRA / "kuberay.yaml").read_text())["spec"]
    assert f"\nray=={spec['rayVersion']}" in (CHECKOUT / "requirements.txt").read_text()
    (group,) = spec["workerGroupSpecs"]
    head, worker = (part["template"]["spec"] for part in (spec["headGroupSpec"], group))
    (on_head,), (on_worker,) = head["containers"], worker["containers"]
    assert all(on_head[key] == on_worker[key] for key in ("image", "env", "envFrom"))
    assert {"name": "RAY_AUTH_MODE", "value": "token"} in on_head["env"]
    assert "RAY_AUTH_TOKEN" in [variable["name"] for variable in on_worker["env"]]  # all that wait-gcs-ready is given
    assert {mount["name"] for mount in on_head["volumeMounts"]} == {volume["name"] for volume in head["volumes"]}
    assert "volumes" not in worker
    assert on_worker["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert 1 <= group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
