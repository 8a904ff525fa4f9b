"""These are the checks of `slideops doctor`. It changes nothing, and contacts only the services that are configured."""

import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from .cohort.study import SETTINGS_FILE, Study
from .errors import SlideopsError
from .services import probes
from .utils.privacy import redacted

_REINSTALL = "Reinstall slideops's dependencies with `make install`."
_S3 = "Check the address, that the bucket exists, AWS_ENDPOINT_URL, and AWS_ACCESS_KEY_ID with its secret."
_LITTLE_ROOM_GB = 5
_SERVICE_SECONDS, _LOCAL_SECONDS = 20, 120


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    remedy: str = ""


class _WarningError(Exception):
    """Work can go on. Its arguments are the finding and the remedy."""


def checkup(folder: Path) -> list[Check]:
    checks = []
    study = None
    if (folder / SETTINGS_FILE).exists():
        checks.append(_check("study", lambda: Study.open(folder).settings.name, f"Correct {SETTINGS_FILE}."))
        study = Study.open(folder) if checks[0].status == "ok" else None
    checks += [
        _check("gpu", _gpu, _REINSTALL),
        _check("slide libraries", _slide_libraries, _REINSTALL),
        _check("weights", partial(_weights, study), "Correct the recipe in study.yaml."),
        _check("disk", partial(_disk, folder), "Name a folder that you can write to with --study."),
        _check("git", _git, "Install git, which keeps the history of data versions."),
    ]
    return [*checks, *(_of_study(study) if study else ()), *_of_services(study)]


def _of_study(study: Study) -> Iterator[Check]:
    if study.settings.synthetic_slides is None:
        yield _check("lab", partial(_lab, study), "Correct `slides` and `labels` in study.yaml.")
    if study.settings.schedule.retrain or study.settings.schedule.score:
        from .flows.scheduling import timetable

        yield _check("schedule", lambda: ", ".join(timetable(study)), "Correct `schedule` in study.yaml.")


def _of_services(study: Study | None) -> Iterator[Check]:
    named = study.settings.services.model_dump() if study else {}
    for name, variable, probe, remedy in (
        ("mlflow", "MLFLOW_TRACKING_URI", probes.mlflow, "Start it, and check its credentials and --allowed-hosts."),
        ("prefect", "PREFECT_API_URL", probes.prefect, "Start it, end its URL in /api, check PREFECT_API_AUTH_STRING."),
        ("ray", "RAY_ADDRESS", probes.ray, "Start its head with `ray start --head`, and run slideops on a node."),
        ("storage", "", probes.storage, _S3),
        ("artifacts", "", probes.storage, _S3),
        ("dvc_remote", "", probes.storage, _S3),
    ):
        address = os.environ.get(variable) or named.get(name)
        if not address or address.startswith("sqlite:"):
            continue
        if probe is probes.storage and "://" in address and not address.startswith("s3://"):
            yield Check(name, "warning", f"{address}: not checked", "Only S3 and folders are. Try it by hand.")
            continue
        place = study.address_of(address) if study and not variable else address
        found = _check(name, partial(probe, place), remedy, _SERVICE_SECONDS)
        yield Check(name, found.status, f"{redacted(address).partition('?')[0]}: {found.message}", found.remedy)


def _check(name: str, probe: Callable[[], str], remedy: str, seconds: float = _LOCAL_SECONDS) -> Check:
    """Probe in a thread that can be left behind, since a client or a lost mount may never return."""
    outcome: Future[Check] = Future()

    def run() -> None:
        try:
            outcome.set_result(Check(name, "ok", probe()))
        except _WarningError as warning:
            outcome.set_result(Check(name, "warning", *warning.args))
        except Exception as error:  # noqa: BLE001  (reporting it is the job)
            outcome.set_result(Check(name, "failed", redacted(" ".join(str(error).split()))[:300], remedy))

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        return Check(name, "failed", f"no answer in {seconds} s", remedy)


def _gpu() -> str:
    import torch

    from .features.encoders.device import gpu_fault

    if torch.cuda.is_available() and gpu_fault():
        raise _WarningError(
            f"{gpu_fault()}, so the CPU does the work",
            "Install a build of PyTorch that supports that card, or leave the card out of CUDA_VISIBLE_DEVICES.",
        )
    if torch.cuda.is_available():
        return ", ".join(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    if shutil.which("nvidia-smi"):
        raise _WarningError(
            f"PyTorch {torch.__version__} cannot use the NVIDIA driver, so the CPU does the work",
            "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows a CUDA version no older than PyTorch's.",
        )
    raise _WarningError("none, so the CPU does the work", "For many whole slides, use a machine with an NVIDIA GPU.")


def _slide_libraries() -> str:
    names = ("tifffile", "imagecodecs", "simplejpeg", "PIL", "cv2", "pydicom")
    others = ", ".join(f"{name} {import_module(name).__version__}" for name in names)
    return f"OpenSlide {import_module('openslide').__library_version__}, {others}"


def _weights(study: Study | None) -> str:
    from .features.encoders.encoder import encoder_for
    from .features.encoders.hub import how_to_fetch
    from .models.recipes import load_recipe
    from .training.plan import study_recipe

    recipe = study_recipe(study, study.settings.recipe) if study else load_recipe("default", {})
    views = [] if study and study.settings.imported_features else recipe.views
    folders = {view.encoder.name: encoder_for(view, recipe.features.precision).folder for view in views}
    if missing := [name for name, folder in folders.items() if not folder.exists()]:
        sources = [view.encoder for view in recipe.views if view.encoder.name in missing]
        raise _WarningError(
            f"not on this machine yet: {', '.join(missing)}",
            f"The first retrain fetches them. {how_to_fetch(sources)}",
        )
    return "; ".join(f"{name}, in {folder}" for name, folder in folders.items()) or "the recipe needs none"


def _disk(folder: Path) -> str:
    room = f"{(free := shutil.disk_usage(folder).free / 1e9):.1f} GB free in {folder.resolve()}"
    if not os.access(folder, os.W_OK):
        raise SlideopsError(f"{folder.resolve()} cannot be written to")
    if free < _LITTLE_ROOM_GB:
        raise _WarningError(room, "Make room: a study keeps one copy of each slide, and its features.")
    return room


def _git() -> str:
    return subprocess.run(["git", "--version"], capture_output=True, text=True, check=True).stdout.strip()


def _lab(study: Study) -> str:
    places = [*([] if study.bucket else [study.lab]), *study.table.files]
    if study.bucket:
        probes.storage(study.bucket)
    if missing := [str(place) for place in places if not os.access(place, os.R_OK)]:
        raise _WarningError(f"cannot read {' or '.join(missing)}", "Mount it, or correct its path in study.yaml.")
    return " and ".join(map(str, filter(None, [study.bucket, *places])))
