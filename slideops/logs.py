"""The log file, which takes what the libraries have to say."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

LOG_FILE = "slideops.log"
_LINE = "%(asctime)s %(levelname)s %(name)s %(task_run_name)s: %(message)s"
_LIBRARIES = ("prefect", "prefect._internal", "EventsWorker", "APILogWorker", "mlflow", "great_expectations", "dvc")


@contextmanager
def libraries_logging_to(folder: Path) -> Iterator[None]:
    """Import them first, as that sets their handlers. A program's own use of them is as it was afterwards."""
    with closing(logging.FileHandler(folder / LOG_FILE, encoding="utf-8", delay=True)) as file, ExitStack() as restore:
        file.setFormatter(logging.Formatter(_LINE, defaults={"task_run_name": "-"}))
        for logger in map(logging.getLogger, _LIBRARIES):
            restore.callback(vars(logger).update, handlers=logger.handlers, propagate=logger.propagate)
            logger.handlers, logger.propagate = [file], False
        yield
