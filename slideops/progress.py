"""What slideops tells its user, through `logging`, so that whoever calls decides how it is shown."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_MANY, _NAMED = 5, 20

# Named in full, since a registered model carries this package under another name.
log = logging.getLogger("slideops")


@contextmanager
def quiet() -> Iterator[None]:
    """For small inner work, whose progress and rate would only confuse."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def advance(task: str, done: float, total: float) -> None:
    log.debug("%s: %s of %s", task, done, total, extra={"progress": (task, done, total)})


def tracked(task: str, results: Iterable[T], of: Collection[object]) -> Iterator[T]:
    for done, result in enumerate(results, 1):
        advance(task, done, len(of))
        yield result


def grouped(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each name and its message, but one for them all where many share the message."""
    names = defaultdict(list)
    for name, message in remarks:
        names[message].append(name)
    lines = []
    for message, own in names.items():
        if len(own) > _MANY:
            more = f" and {len(own) - _NAMED:,} more, which --json lists" * (len(own) > _NAMED)
            lines.append(f"Each of {len(own):,}: {message}. They are {', '.join(own[:_NAMED])}{more}.")
        else:
            lines += [f"{name}: {message}" if name else message for name in own]
    return lines
