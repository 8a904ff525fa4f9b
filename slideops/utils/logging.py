"""slideops speaks to its user through `logging`, so that whoever calls decides how it is shown."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

_MANY = 5
_NAMED, _NAMED_CHARACTERS = 20, 250

# Named in full, since a registered model carries this package under another name.
log = logging.getLogger("slideops")
LOG_FILE = "slideops.log"
_LINE = "%(asctime)s %(levelname)s %(name)s %(task_run_name)s: %(message)s"
_LIBRARIES = ("prefect", "prefect._internal", "EventsWorker", "APILogWorker", "mlflow", "great_expectations", "dvc")


@contextmanager
def quiet() -> Iterator[None]:
    """Wrap small inner work, whose progress and rate would only confuse."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def advance(task: str, done: float, total: float) -> None:
    log.debug("%s: %s of %s", task, done, total, extra={"progress": (task, done, total)})


def tracked[T](task: str, results: Iterable[T], of: Collection[object]) -> Iterator[T]:
    for done, result in enumerate(results, 1):
        advance(task, done, len(of))
        yield result


def grouped(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """Return a line for each name and its message, but one for them all where many share the message."""
    names = defaultdict(list)
    for name, message in remarks:
        names[message].append(name)
    lines = []
    for message, own in names.items():
        if len(own) > _MANY:
            named = max(2, min(_NAMED, _NAMED_CHARACTERS // (len(own[0]) + 1)))
            more = f" and {len(own) - named:,} more, which --json lists" if len(own) > named else ""
            lines.append(f"Each of {len(own):,}: {message}. They are {', '.join(own[:named])}{more}.")
        else:
            lines += [f"{name}: {message}" if name else message for name in own]
    return lines


@contextmanager
def libraries_logging_to(folder: Path) -> Iterator[None]:
    """Import them first, as that sets their handlers. A program's own use of them is as it was afterwards."""
    with closing(logging.FileHandler(folder / LOG_FILE, encoding="utf-8", delay=True)) as file, ExitStack() as restore:
        file.setFormatter(logging.Formatter(_LINE, defaults={"task_run_name": "-"}))
        for logger in map(logging.getLogger, _LIBRARIES):
            restore.callback(vars(logger).update, handlers=logger.handlers, propagate=logger.propagate)
            logger.handlers, logger.propagate = [file], False
        yield
