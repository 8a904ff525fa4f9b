"""A session joins the Ray cluster that is named, or starts a private one on this machine."""

import logging
import os
import secrets
import signal
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..errors import SlideopsError
from ..utils.parallel import usable_cores
from . import probes
from .process_cleanup import cleaned_up

_TOKEN = secrets.token_hex(32)  # one for the process, as Ray keeps the first that it reads


@contextmanager
def joined(address: str) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # a program that calls slideops has joined already
        yield
        return
    try:
        probes.ray(address)  # Ray itself would try for many minutes
        _connect(address)
    except Exception as error:
        raise SlideopsError(
            f"Cannot join the Ray cluster at {address}: {error}\nCheck that it is up, and RAY_AUTH_TOKEN."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray() -> Iterator[None]:
    # This keeps Ray's listeners on loopback, and stops its look-up of a public address.
    private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN)}
    with cleaned_up() as cleanup, environment(private), ExitStack() as restore:
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():  # a program that calls slideops has its own
            yield
            return
        from ..features.encoders.device import usable_gpus

        gpus = usable_gpus()
        # This process read that variable when Ray was imported, which may have been long ago.
        restore.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Unless its home holds this file, a Ray head asks the cloud's metadata address who it is.
        (cleanup.folder / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        daemons = dict.fromkeys(("HOME", "TMPDIR"), str(cleanup.folder)) | {
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_worker_niceness": "0",  # or trials would all but stop whenever the machine has other work
            **cleanup.environment,
        }
        with environment(daemons):
            _connect(
                "local",
                num_cpus=usable_cores(),
                num_gpus=gpus,  # Ray would count any maker's, and those that PyTorch cannot run on
                object_store_memory=200 * 2**20,  # features are read from their files
                include_dashboard=False,
                _temp_dir=str(cleanup.folder / "ray"),  # Ray opens this one to everybody
            )
        try:
            yield
        finally:
            ray.shutdown()


def _connect(address: str, **options: Any) -> None:
    import ray

    on_termination = signal.getsignal(signal.SIGTERM)
    ray.init(address, log_to_driver=False, logging_level=logging.WARNING, **options)
    if signal.getsignal(signal.SIGTERM) != on_termination:  # Ray's own would exit without a word
        signal.signal(signal.SIGTERM, on_termination)


@contextmanager
def environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
