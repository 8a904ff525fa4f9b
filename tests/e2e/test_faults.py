"""Runs that are killed, interrupted or starved: nothing is lost or torn, and the next run goes on from there."""

import csv
import hashlib
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import h5py
import psutil
import pytest
import yaml
from labs import SMALL_SEARCH, add_slides, configure, make_study, read_csv, run, run_json
from PIL import Image
from running import can_unshare, free_ports, slideops
from servers import BUCKET, ray_cluster

from slideops.cohort.study import Study
from slideops.services.registry import Registry
from slideops.serving.registered_model import RegisteredModel
from slideops.training.trial import Trial

pytestmark = pytest.mark.slow

SIX_TRIALS = {"default": SMALL_SEARCH["default"] | {"search": {"heads": [0, 1], "l2": [0.03, 0.1, 0.3]}}}
FEATURES, TRIALS = ".slideops/features/*/[!.]*.h5", ".slideops/search/*/*/[fs]*-*/results.npz"
RECORDS = ".slideops/records/[!.]*.json"


class Witness:
    """Remembers all finished work that it has seen in a study, and checks that it is whole and never done again."""

    def __init__(self, study):
        self.study, self.files, self.sides, self.had_champion = study, {}, {}, False

    def check(self, out=None):
        self._check_versions()
        for file in self.study.glob(FEATURES):
            with h5py.File(file) as content:
                assert len(content["features"][:]) == len(content["coords"]) > 0
            self._unchanged(file)
        for file in self.study.glob(TRIALS):
            assert Trial({}, file.parent).history.size
            self._unchanged(file)
        if out:
            self._check_batch(out)
        if self.had_champion or (self.study / ".slideops/mlflow.db").exists():
            registry = Registry(Study.open(self.study))
            if self.had_champion or registry.champion_number():
                with RegisteredModel.named(registry, "champion").loaded():
                    self.had_champion = True

    def check_finished(self):
        self.check()
        hidden = [*self.study.glob("data/**/.*"), *self.study.glob(".slideops/features/**/.*")]
        assert [path for path in hidden if path.name != ".in-use"] == []  # which is the store's lock
        assert all(len(version["decisions"]) >= 1 for version in run_json("models", "--study", self.study)[:1])
        assert "data.dvc" not in self._git("status", "--porcelain")

    def _check_versions(self):
        commits = self._git("log", "--format=%H", "--", "data.dvc").split()
        pointers = [self._git("show", f"{commit}:data.dvc") for commit in reversed(commits)]
        for pointer in pointers + [file.read_text() for file in self.study.glob("data.dvc")]:
            listed = json.loads(self._cached(yaml.safe_load(pointer)["outs"][0]["md5"]))
            files = {entry["relpath"]: self._cached(entry["md5"]) for entry in listed}
            for patient, side in csv.reader(files["splits.csv"].decode().splitlines()):
                assert self.sides.setdefault(patient, side) == side
            for row in csv.DictReader(files["labels.csv"].decode().splitlines()):
                assert f"slides/{row['file']}.svs" in files

    def _check_batch(self, out):
        for file in out.glob(RECORDS):
            if (record := json.loads(file.read_bytes())).get("row", {}).get("prediction"):
                Image.open(heatmap := out / "heatmaps" / f"{record['slide_id']}.png").load()
                self._unchanged(heatmap)
        for table in out.glob("predictions.csv"):
            assert len(read_csv(table)) == len(list(out.glob(RECORDS)))
            assert (out / "report.html").exists()

    def _cached(self, name):
        content = (self.study / ".dvc/cache/files/md5" / name[:2] / name[2:]).read_bytes()
        assert hashlib.md5(content).hexdigest() == name.removesuffix(".dir")
        return content

    def _unchanged(self, file):
        assert self.files.setdefault(file, file.stat().st_mtime_ns) == file.stat().st_mtime_ns, f"{file} was redone"

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.study, text=True)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return add_slides(add_slides(tmp_path / "lab", range(30)), range(1000, 1040), "unseen", "unseen.csv")


def appears(folder, pattern, more_than=0):
    def condition():
        with suppress(OSError):  # a folder was renamed under the search
            return len(list(folder.glob(pattern))) > more_than

    return condition


def assert_scored(out, lab):
    calls = {row["slide_id"]: row["prediction"] for row in read_csv(out / "predictions.csv")}
    assert calls.keys() == {row["slide_id"] for row in read_csv(lab / "unseen.csv")}
    assert all(calls.values())
    assert list(out.rglob(".partial-*")) == []


def kill(command):
    """Its servers' temporary folders must go with it."""
    folders = set()
    for process in command.family():
        with suppress(psutil.Error, KeyError):
            folders.add(process.environ()["SLIDEOPS_CLEANUP"])
    command.process.kill()
    command.finish()
    assert [folder for folder in folders if Path(folder).exists()] == []


def test_kill_9_at_each_stage_of_a_first_run(lab, tmp_path):
    witness = Witness(study := make_study(tmp_path / "study", lab, recipes=SIX_TRIALS))
    stages = [
        ".slideops/prefect/prefect.db-wal",
        ".slideops/.partial-*",  # MLflow's database
        "data/slides/*",
        ".dvc/cache/files/md5/*/*",
        FEATURES,
        TRIALS,
        ".slideops/search/*/*/full-[1-9]",  # a finalist
        ".slideops/artifacts/*/artifacts/model",
    ]

    def registered():  # and not yet decided on
        with closing(sqlite3.connect(study / ".slideops/mlflow.db")) as database:
            return database.execute("select 1 from model_versions").fetchone()

    for reached in [*(appears(study, stage) for stage in stages), registered]:
        with slideops(tmp_path, "retrain", "--study", study) as command:
            command.wait_until(reached, every=0.005)
            command.process.kill()
            command.finish()
        witness.check()
    result = run_json("retrain", "--study", study)
    assert (result["model_version"], result["trained"], result["promoted"]) == (1, False, True)
    witness.check_finished()
    assert result["cv"] == run_json("retrain", "--study", make_study(tmp_path / "calm", lab, recipes=SIX_TRIALS))["cv"]


def test_kill_9_at_twenty_random_moments(lab, tmp_path):
    witness = Witness(study := make_study(tmp_path / "study", lab, recipes=SIX_TRIALS))
    chance, rounds = random.Random(7), count(1)

    def new_slides():
        first = 30 + 4 * next(rounds)
        add_slides(lab, range(first, first + 4))
        return ["retrain", "--study", study], None

    def new_batch():
        out = tmp_path / f"out{next(rounds)}"
        return ["score", lab / "unseen", "--out", out, "--study", study], out

    for new_work, wanted in ((new_slides, 12), (new_batch, 8)):
        started = time.monotonic()
        run(*new_work()[0])
        whole, (arguments, out) = time.monotonic() - started, new_work()
        kills = 0
        while kills < wanted:
            with slideops(tmp_path, *arguments) as command:
                try:
                    assert command.process.wait(chance.uniform(0, whole)) == 0, command.output
                except subprocess.TimeoutExpired:
                    kill(command)
                    kills += 1
                witness.check(out)
                if command.finish() == 0:
                    arguments, out = new_work()
        run(*arguments)
        witness.check(out)
    witness.check_finished()
    assert_scored(out, lab)
    versions = [version["dataset_version"] for version in run_json("models", "--study", study)]
    assert len(versions) == len(set(versions))
    assert [path.name for path in (tmp_path / "tmp").rglob("*") if path.is_file()] == []


def test_ctrl_c_and_a_service_managers_stop(lab, tmp_path):
    witness, out = Witness(study := make_study(tmp_path / "study", lab, recipes=SIX_TRIALS)), tmp_path / "out"
    retrain, score = ["retrain", "--study", study], ["score", lab / "unseen", "--out", out, "--study", study]
    for arguments, stops in (
        (retrain, [(study, FEATURES, 0, "ctrl-c"), (study, TRIALS, 0, "ctrl-c"), (study, TRIALS, 3, "terminate")]),
        (score, [(out, RECORDS, 3, "ctrl-c"), (out, RECORDS, 20, "terminate")]),
    ):
        for *stage, how in stops:
            with slideops(tmp_path, *arguments) as command:
                command.wait_until(appears(*stage), every=0.02)
                command.press_ctrl_c() if how == "ctrl-c" else command.process.send_signal(signal.SIGTERM)
                assert command.finish() == 130, (stage, how, command.output)
                assert "Finished work is kept" in command.output
            witness.check(out)
        run(*arguments)
        witness.check(out)
    witness.check_finished()
    assert_scored(out, lab)


def test_a_killed_schedule_leaves_nothing_and_its_batch_is_finished(lab, tmp_path):
    schedule = {"score": "* * * * *", "inbox": str(lab / "unseen"), "settle_seconds": 0}
    witness = Witness(study := make_study(tmp_path / "study", lab, schedule=schedule))
    run("retrain", "--study", study)
    arguments = ["schedule", "--study", study, "--port", *free_ports(1)]
    with slideops(tmp_path, *arguments) as command:
        command.wait_until(appears(study, f"results/*/{RECORDS}", 8), every=0.02)
        kill(command)
    (out,) = (study / "results").iterdir()
    witness.check(out)
    with slideops(tmp_path, *arguments) as command:
        command.wait_until(lambda: " completed." in command.output)
        assert "crashed: it was killed" in command.output
        kill(command)
    witness.check(out)
    assert list((study / "results").iterdir()) == [out]
    assert_scored(out, lab)


@pytest.mark.parametrize("work", ["ray::_work_on", "ray::ImplicitFunc"], ids=["embedding", "search"])
def test_a_lost_node_only_slows_a_run(lab, tmp_path, s3, shared_prefect, work):
    (driver := tmp_path / "driver").mkdir()
    study = make_study(driver / "study", lab, recipes=SIX_TRIALS, services={"storage": f"s3://{BUCKET}/storage"})

    def at_work(node):
        with suppress(psutil.Error):
            return any(work in " ".join(process.cmdline()) for process in node.family())

    with (
        ray_cluster(os.environ | s3.environment, hidden=driver) as ((_, worker), joining),
        slideops(tmp_path, "retrain", "--study", study, env=os.environ | s3.environment | joining) as command,
    ):
        command.wait_until(lambda: at_work(worker))
        worker.destroy()
        assert command.finish() == 0, command.output
    assert "30 slides newly embedded" in command.output
    assert "Version 1 is the champion" in command.output
    Witness(study).check_finished()


def test_an_s3_outage_fails_plainly_and_the_next_run_goes_on(lab, tmp_path, s3, shared_prefect, monkeypatch):
    for name, value in (s3.environment | {"AWS_MAX_ATTEMPTS": "2"}).items():
        monkeypatch.setenv(name, value)
    places = {name: f"s3://{BUCKET}/{name}" for name in ("artifacts", "dvc_remote")}
    witness, out = Witness(study := make_study(tmp_path / "study", lab, services=places)), tmp_path / "out"
    for file in (lab / "unseen").iterdir():
        s3.client.upload_file(str(file), BUCKET, f"batch/{file.name}")
    retrain, score = ["retrain", "--study", study], ["score", f"s3://{BUCKET}/batch", "--out", out, "--study", study]
    for arguments, stages in ((retrain, [(study, "data"), (study, TRIALS)]), (score, [(out, ".slideops")])):
        for stage in stages:
            with slideops(tmp_path, *arguments) as command:
                command.wait_until(appears(*stage), every=0.002)
                s3.stop()
                assert command.finish() == 2, command.output
                assert "run again" in command.output
            s3.start()
            witness.check(out)
        run(*arguments)
    witness.check_finished()
    assert_scored(out, lab)

    subprocess.run(["git", "clone", "--quiet", study, clone := tmp_path / "clone"], check=True)
    run("validate", "--study", clone)
    assert subprocess.run(["diff", "-r", study / "data", clone / "data"], check=False).returncode == 0


def test_a_full_disk_fails_plainly_and_the_next_run_goes_on(lab, tmp_path, request):
    if "SMALL_DISK" not in os.environ:
        if not can_unshare("--mount"):
            pytest.skip("needs the right to make a mount namespace")
        (disk := tmp_path / "disk").mkdir()
        mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=600m none "$SMALL_DISK" && exec "$@"', "-"]
        this = [
            sys.executable,
            "-m",
            "pytest",
            "-m",
            "slow",
            "--tb=short",
            "--basetemp",
            tmp_path / "inner",
            request.node.nodeid,
        ]
        subprocess.run(
            mounted + this, env=os.environ | {"SMALL_DISK": str(disk)}, cwd=request.config.rootpath, check=True
        )
        return

    disk = Path(os.environ["SMALL_DISK"])
    witness, out = Witness(study := make_study(disk / "study", lab)), disk / "out"
    configure(study, recipes=SIX_TRIALS)
    retrain, score = ["retrain", "--study", study], ["score", lab / "unseen", "--out", out, "--study", study]
    training = ["data/slides/*", FEATURES, TRIALS, ".slideops/artifacts/*/artifacts/cv_roc.png"]
    for arguments, stages in ((retrain, [(study, stage) for stage in training]), (score, [(out, RECORDS, 5)])):
        for stage in stages:
            with slideops(tmp_path, *arguments) as command, (disk / "ballast").open("wb", buffering=0) as ballast:
                command.wait_until(appears(*stage), every=0.005)
                while command.process.poll() is None:  # and it stays full
                    with suppress(OSError):
                        os.posix_fallocate(ballast.fileno(), ballast.seek(0, os.SEEK_END), shutil.disk_usage(disk).free)
                    time.sleep(0.02)
                assert command.finish() == 2, (stage, command.output)
                assert "space" in command.output or "room" in command.output, (stage, command.output)
            (disk / "ballast").unlink()
            witness.check(out)
        run(*arguments)
    witness.check(out)
    witness.check_finished()
    assert_scored(out, lab)
