"""Keeping every core busy."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    from joblib import cpu_count  # which knows of affinity and of containers' quotas

    return int(os.environ.get("SLIDEOPS_CORES") or cpu_count())


def ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, each drawn `count` turns early, so that the work which drawing starts is done by then."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > count:
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
