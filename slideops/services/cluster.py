"""Ray: the cluster that is named, or a private one on this machine."""

import logging
import os
import secrets
import signal
import site
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from platformdirs import user_cache_path

from ..cohort.study import Study
from ..errors import SlideopsError
from ..progress import log
from ..slides.workers import ahead, usable_cores
from . import probes
from .addresses import ray_address
from .parcels import Courier, Parcel
from .reaper import reaped

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

_LARGEST_CHUNK = 32
_TOKEN = secrets.token_hex(32)  # one for the process, as Ray keeps the first that it reads


class Cluster:
    """Nothing is started, or even imported, until it is needed."""

    def __init__(self, study: Study) -> None:
        self.address = ray_address(study)
        self.storage = study.settings.services.storage if self.address else None
        self.courier = Courier(self.storage)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def nodes(self) -> list[dict[str, float]]:
        """The resources of each node that can work."""
        self._stack.enter_context(_joined(self.address) if self.address else _private_ray())
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise SlideopsError(f"The Ray cluster at {self.address} has no node with a CPU to work on.")
        return [node for node in nodes if node.get("GPU")] or nodes

    @property
    def has_gpus(self) -> bool:
        return "GPU" in self.nodes[0]

    @property
    def machines(self) -> int:
        """A machine here is one GPU with its share of its node's cores or, where there are no GPUs, a node."""
        return int(sum(node.get("GPU", 1) for node in self.nodes))

    @property
    def cores_per_machine(self) -> int:
        return max(1, int(min(node["CPU"] / node.get("GPU", 1) for node in self.nodes)))

    def spread(self, work: Callable[[S, Sequence[T]], list[R]], shared: S, items: Sequence[T]) -> Iterator[R]:
        """Chunks of the items go to whole machines. Ray repeats the chunks of a node that is lost."""
        cores, size = self.cores_per_machine, min(_LARGEST_CHUNK, -(-len(items) // self.machines))
        import ray

        # Each chunk on a GPU gets a new process, as one that has used CUDA cannot move to another GPU.
        remote: Any = ray.remote(num_cpus=cores, num_gpus=int(self.has_gpus))(_work_on)
        common, done = ray.put(self.courier.pack(shared)), Counter[str]()
        chunks = (self.courier.pack(items[start : start + size], once=True) for start in range(0, len(items), size))
        for chunk, task in ahead(((c, remote.remote(work, common, c, cores)) for c in chunks), 2 * self.machines):
            with plain_errors():
                results, where = ray.get(task)
            chunk.discard()
            done[where] += len(results)
            yield from results
        for where, count in done.items():
            log.info(f"{count} slide(s) ran on {where}.")


def node_cache() -> Path:
    """Where a node keeps the weights and features that it has been sent."""
    return user_cache_path("slideops") / "parcels"


@contextmanager
def plain_errors() -> Iterator[None]:
    """What a user can mend reaches them as it was raised, without the wrapping of a remote traceback."""
    from ray.exceptions import RayError, RayTaskError

    try:
        yield
    except RayTaskError as error:
        raise error.cause from error
    except RayError as error:
        raise SlideopsError(f"The Ray cluster failed: {error}\nRun again: finished work is kept.") from error


def _work_on(
    work: Callable[[Any, Any], list[R]], shared: Parcel[Any], chunk: Parcel[Any], cores: int
) -> tuple[list[R], str]:
    import ray

    task = ray.get_runtime_context()
    where = f"node {task.get_node_id()[:8]}, with {task.get_assigned_resources().get('GPU', 0):g} GPU"
    with tempfile.TemporaryDirectory() as folder, _environment({"SLIDEOPS_CORES": str(cores)}):
        return work(shared.open(node_cache()), chunk.open(Path(folder))), where


@contextmanager
def _joined(address: str) -> Iterator[None]:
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
def _private_ray() -> Iterator[None]:
    # This keeps Ray's listeners on loopback, and stops its look-up of a public address.
    private = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN)}
    with reaped() as reaper, _environment(private):
        import ray

        if ray.is_initialized():  # a program that calls slideops has its own
            yield
            return
        # Unless its home holds this file, a Ray head asks the cloud's metadata address who it is.
        (reaper.folder / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        daemons = dict.fromkeys(("HOME", "TMPDIR"), str(reaper.folder)) | {
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_worker_niceness": "0",  # or trials would all but stop whenever the machine has other work
            **reaper.environment,
        }
        with _environment(daemons):
            _connect(
                "local",
                num_cpus=usable_cores(),
                object_store_memory=200 * 2**20,  # features are read from their files
                include_dashboard=False,
                _temp_dir=str(reaper.folder),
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
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
