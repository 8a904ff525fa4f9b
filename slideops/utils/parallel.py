"""These helpers keep every core busy, within the machine's limits."""

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def usable_cores() -> int:
    from joblib import cpu_count  # which knows of affinity and of containers' quotas

    return int(os.environ.get("SLIDEOPS_CORES") or cpu_count())


def usable_memory(system: Path = Path("/")) -> int:
    """Return the machine's bytes, or fewer where a container or a cluster's job has a limit."""
    import psutil

    limits = [psutil.virtual_memory().total, *_cgroup_limits(system)]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", "0")):  # which not every cluster enforces by a cgroup
        limits.append(megabytes << 20)
    return min(limits)


def _cgroup_limits(system: Path) -> Iterator[int]:
    """Yield those of this process's group and of each group above it, in either version of cgroups."""
    membership = system / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            for limit in ("memory.max", "memory.limit_in_bytes"):
                file = system / "sys/fs/cgroup" / controllers / folder / limit
                if file.exists() and (text := file.read_text().strip()).isdecimal():
                    yield int(text)


def prefetch[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield the same items, each drawn `count` turns early, so that the work which drawing starts is done by then."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > count:
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()


def off_the_event_loop[T](function: Callable[[], T]) -> T:
    """In a notebook a loop is always running, and libraries that see one would hand back a coroutine."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def collect_less_often() -> None:
    """Imports make many lasting objects, and searching those for garbage takes a fifth of their time."""
    gc.set_threshold(10_000, 10, 1000)


def spin_less() -> None:
    """Call it before PyTorch loads. On a busy machine its threads would spend their turns waiting for each other."""
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
