"""Real servers on loopback."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from running import background, can_unshare, free_ports, listening, require, wait_until

from slideops.services.addresses import with_driver

BUCKET = "lab"


@contextmanager
def short_folder():
    """For Unix sockets, whose paths have a limit, and for servers that run as another user."""
    with tempfile.TemporaryDirectory(prefix="st-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def postgres(password):
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    require(found, "PostgreSQL (initdb)")
    programs, (port,) = Path(found).resolve().parent, free_ports(1)
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with short_folder() as folder:
        (folder / "password").write_text(password)
        if user:
            shutil.chown(folder, **user)
        options = ["-U", "lab", "-A", "scram-sha-256", "--pwfile", folder / "password", "--no-sync"]
        subprocess.run(
            [programs / "initdb", "-D", "data", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL, **user
        )
        control = [programs / "pg_ctl", "-D", "data", "--wait", "-l", "log"]
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off"
        subprocess.run([*control, "-o", settings, "start"], cwd=folder, check=True, **user)
        try:
            yield f"postgresql://lab@127.0.0.1:{port}/postgres", programs
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], cwd=folder, check=True, **user)


class Seaweed:
    """An S3 server that can be stopped and started again."""

    def __init__(self, folder):
        require(shutil.which("weed"), "SeaweedFS (weed)")
        self._folder, self._stack = folder, ExitStack()
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        url, key, self.secret = f"http://127.0.0.1:{self._ports['s3.port']}", "lab", secrets.token_hex(16)
        self.environment = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        once = Config(retries={"total_max_attempts": 1})
        self.client = boto3.Session(key, self.secret).client("s3", "us-east-1", endpoint_url=url, config=once)

    def start(self):
        options = (
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false -volume.max=100 "
            "-master.volumeSizeLimitMB=256 -volume.preStopSeconds=0 -volume.minFreeSpace=100MiB "
            "-s3.localSocket=s3.sock -filer.localSocket=filer.sock"
        )
        ports = [f"-{name}={port}" for name, port in self._ports.items()]
        command = ["weed", "-logtostderr", "server", f"-dir={self._folder}", *options.split(), *ports]
        server = background(command, self._folder / "weed.log", os.environ | self.environment)
        self._stack.enter_context(server).wait_until(self._stores, every=0.5)

    def stop(self):
        self._stack.close()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", []) if not item["Key"].endswith("/")]

    def _stores(self):
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(10_000))
        except BotoCoreError, ClientError:
            return False


@contextmanager
def mlflow_server(folder, database, environment):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"]
    settings = environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background(
        [*command, "--backend-store-uri", with_driver(database)], folder / "mlflow.log", settings
    ) as server:
        yield port, lambda: server.wait_until(lambda: listening(port))


@contextmanager
def ray_cluster(environment, hidden):
    """Two nodes. Where mounts are allowed, neither can see the folder `hidden`, or the other's home."""
    (port,), nodes = free_ports(1), []
    joining = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, and no look-up of a public address
    }
    with short_folder() as root, ExitStack() as stack:
        homes = [root / "head", root / "worker"]
        for home in homes:
            (home / "tmp").mkdir(parents=True)
            (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud's metadata address
        for home, other in zip(homes, reversed(homes), strict=True):
            command = [sys.executable, Path(__file__).with_name("ray_node.py"), home.name, port, root / "ray"]
            if can_unshare("--mount"):
                mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(folder))} && " for folder in (hidden, other))
                command = ["unshare", "--mount", "sh", "-c", f'{mounts}exec "$@"', "sh", *command]
            own = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), "TMPDIR": str(home / "tmp")}
            node = stack.enter_context(background(command, home / "node.log", environment | joining | own))
            node.id = wait_until(lambda n=node: re.search(r"^node (\w+)", n.output, re.M), node.process)[1]
            node.home = home
            nodes.append(node)
        yield nodes, joining | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
