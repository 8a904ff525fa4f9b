"""Every command, the Python API, the served model and the viewer, timed on a lab and on one ten times larger."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from timing import SLIDEOPS, timed

from slideops import api
from slideops.demo.cohort import write_cohort

PORT = 5871


def seconds_of(function, *arguments, **options) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def served(study: Path, slides: list[Path]) -> dict[str, float]:
    settings = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{study}/.slideops/mlflow.db",
        "SLIDEOPS_SLIDE_ROOT": str(slides[0].parent),
    }
    settings["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["mlflow", "models", "serve", "-m", "models:/study@champion", "--env-manager", "local", "-p", str(PORT)]

    def ask(paths: list[Path]) -> None:
        body = json.dumps({"inputs": [path.name for path in paths]}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{PORT}/invocations", body, {"Content-Type": "application/json"}
        )
        urllib.request.urlopen(request).read()

    def wait() -> None:
        while server.poll() is None:
            with suppress(OSError):
                return urllib.request.urlopen(f"http://127.0.0.1:{PORT}/ping").close()
            time.sleep(0.1)
        raise SystemExit("The model's server did not start.")

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | settings, start_new_session=True, **quiet) as server:
        try:
            start, one, batch = seconds_of(wait), seconds_of(ask, slides[:1]), seconds_of(ask, slides)
        finally:
            os.killpg(server.pid, signal.SIGTERM)
    return {"served: start": start, "served: one slide": one, "served: the batch": batch}


def viewed(study: Path) -> dict[str, float]:
    """These are the server's answers. `viewer.py` times a browser."""
    started = time.perf_counter()
    with subprocess.Popen([*SLIDEOPS, "review", "--study", study, "--port", "0"], stderr=subprocess.PIPE) as server:
        try:
            origin, token = re.search(r"(http\S+)/(\?\S+)", server.stderr.readline().decode()).groups()

            def ask(path: str) -> bytes:
                return urllib.request.urlopen(origin + path + token).read()

            key = json.loads(ask("/cases"))["slides"][-1]["key"]
            listed = time.perf_counter()
            for path in ("", "/tissue/7/0/0", "/heat/0/7/0/0"):
                ask(f"/cases/{key}{path}")
            return {"review: start and list": listed - started, "review: a slide": time.perf_counter() - listed}
        finally:
            server.terminate()


def measure(folder: Path, slides: int, seed: int) -> dict[str, float]:
    lab, study = folder / "lab", folder / "study"
    write_cohort(lab, seed=seed, slides=slides, unseen=slides // 10)
    unseen, here = sorted((lab / "unseen").iterdir()), ["--study", study]
    commands = {
        "--help": ["--help"],
        "inspect, one slide": ["inspect", unseen[0]],
        "inspect, the lab": ["inspect", lab / "slides"],
        "embed, the batch": ["embed", lab / "unseen", "--out", folder / "features"],
        "init": ["init", study, "--slides", lab / "slides", "--labels", lab / "labels.csv"],
        "validate, first": ["validate", *here],
        "retrain, first": ["retrain", *here],
        "retrain, nothing changed": ["retrain", *here],
        "promote, with nothing to do": ["promote", 1, "--force", *here],
        "reproduce": ["reproduce", 1, *here],
        "promote": ["promote", 2, "--force", *here],
        "rollback": ["rollback", *here],
        "models": ["models", *here],
        "score, one slide": ["score", unseen[0], "--out", folder / "one", *here],
        "score, the batch": ["score", lab / "unseen", "--out", folder / "results", *here],
        "compare, pooling and baselines": ["compare", "--recipe", "pooling", *here],
        "report": ["report", "--out", folder / "paper", *here],
        "export": ["export", "--out", folder / "model", *here],
        "score, one slide, exported": ["score", unseen[0], "--out", folder / "other", "--model", folder / "model"],
        "doctor": ["doctor", *here],
        "encoders": ["encoders"],
    }
    times = {name: timed(*SLIDEOPS, *arguments)[0] for name, arguments in commands.items()}
    times["api.score, the batch"] = seconds_of(api.score, unseen, folder / "again", study=study)
    times |= served(study, unseen) | viewed(study)
    patient = (lab / "labels.csv").read_text().splitlines()[1].split(",")[1]
    return times | {"forget": timed(*SLIDEOPS, "forget", patient, "--yes", *here)[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, nargs="+", default=[40, 400], help="a batch is a tenth as many")
    parser.add_argument("--seed", type=int, default=7, help="of the synthetic lab; the demo's is 0")
    options = parser.parse_args()
    for count in options.slides:
        with tempfile.TemporaryDirectory() as scratch:
            for name, seconds in measure(Path(scratch), count, options.seed).items():
                print(f"{count:5} slides  {name:30}{seconds:7.1f} s", flush=True)
