"""Work is spread over the machines that Ray offers."""

import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from platformdirs import user_cache_path

from ..cohort.study import Study
from ..errors import SlideopsError
from ..utils import s3
from ..utils.logging import log
from ..utils.names import counted
from ..utils.parallel import prefetch
from .addresses import ray_address
from .file_staging import FileStager, Portable, Staged
from .ray_session import environment, joined, private_ray

_LARGEST_CHUNK = 32
_NOT_NVIDIA = re.compile(r"accelerator_type:(AMD|Intel|Apple|MXC|M\d(-|$))")  # as Ray names them


class Cluster:
    """Nothing is started, or even imported, until it is needed."""

    def __init__(self, study: Study | None) -> None:
        """With no study, the work stays on this machine."""
        self.address = ray_address(study) if study else None
        self.storage = study.settings.services.storage if study and self.address else None
        self.stager = FileStager(self.storage)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def nodes(self) -> list[dict[str, float]]:
        """These are the resources of each node that can work."""
        self._stack.enter_context(joined(self.address) if self.address else private_ray())
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise SlideopsError(f"The Ray cluster at {self.address} has no node with a CPU to work on.")
        return working_nodes(nodes)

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

    def spread[S: Portable, T: Portable, R](
        self, work: Callable[[S, Sequence[T]], list[R]], shared: S, items: Sequence[T]
    ) -> Iterator[R]:
        """Chunks of the items go to whole machines. Ray repeats the chunks of a node that is lost."""
        cores = self.cores_per_machine
        size = min(_LARGEST_CHUNK, math.ceil(len(items) / self.machines))
        import ray

        # Each chunk on a GPU gets a new process, as one that has used CUDA cannot move to another GPU.
        remote: Any = ray.remote(num_cpus=cores, num_gpus=int(self.has_gpus))(_work_on)
        common = ray.put(self.stager.stage([shared]))
        done = Counter[str]()
        chunks = (self.stager.stage(items[start : start + size], once=True) for start in range(0, len(items), size))
        for chunk, task in prefetch(((c, remote.remote(work, common, c, cores)) for c in chunks), 2 * self.machines):
            with plain_errors():
                results, where = ray.get(task)
            if chunk.storage:
                s3.remove_under(chunk.storage)
            done[where] += len(results)
            yield from results
        for where, count in done.items():
            log.info(f"{counted(count, 'slide')} ran on {where}.")


def working_nodes(nodes: Sequence[dict[str, float]]) -> list[dict[str, float]]:
    """Where some nodes have GPUs that slideops can use, those do all the work. Other GPUs count for nothing."""
    with_gpus = [node for node in nodes if node.get("GPU") and not any(map(_NOT_NVIDIA.match, node))]
    return with_gpus or [{"CPU": node["CPU"]} for node in nodes]


def node_cache() -> Path:
    """A node keeps here the weights and features that it has been sent."""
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


def _work_on[R](
    work: Callable[[Any, Any], list[R]], shared: Staged[Any], chunk: Staged[Any], cores: int
) -> tuple[list[R], str]:
    import ray

    task = ray.get_runtime_context()
    where = f"node {task.get_node_id()[:8]}, with {task.get_assigned_resources().get('GPU', 0):g} GPU"
    with tempfile.TemporaryDirectory() as folder, environment({"SLIDEOPS_CORES": str(cores)}):
        return work(shared.open(node_cache())[0], chunk.open(Path(folder))), where
