"""The terminal shows slideops's own words and progress. All that libraries and servers print goes to a log file."""

import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import typer
from platformdirs import user_log_path
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn

from ..errors import SlideopsError
from ..files import WORK_FOLDER
from ..privacy import redacted
from ..progress import log

SOME_FAILED, WRONG_REQUEST, BROKE, INTERRUPTED = 1, 2, 3, 130
_LARGEST_LOG = 20_000_000
_PLAIN_PROGRESS_SECONDS = 10


class Terminal(logging.Handler):
    def __init__(self, out: TextIO, err: TextIO) -> None:
        super().__init__()
        # With markup off, a user's text is never taken for styling.
        self.out, self.err = (
            Console(file=f, markup=False, highlight=False, emoji=False, soft_wrap=True) for f in (out, err)
        )
        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        self._bars = Progress(*columns, console=self.err, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._tasks: dict[str, TaskID] = {}
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._advance(*progress)
        else:
            self.err.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)

    def say(self, *lines: object) -> None:
        self.end_progress()
        for line in lines:
            self.out.print(line)

    def json(self, value: Any) -> None:
        self.end_progress()
        print(json.dumps(value, indent=2, default=_plain), file=self.out.file, flush=True)

    def fail(self, message: str, status: int) -> typer.Exit:
        self.end_progress()
        self.err.print(redacted(message), style="red")
        return typer.Exit(status)

    def end_progress(self) -> None:
        while self._tasks:
            self._bars.remove_task(self._tasks.popitem()[1])
        if self._bars.live.is_started:
            self._bars.stop()

    def _advance(self, task: str, done: float, total: float) -> None:
        if not self.err.is_terminal:  # a scheduler's log gets a line now and then
            if time.monotonic() - self._last_line > _PLAIN_PROGRESS_SECONDS:
                self._last_line = time.monotonic()
                self.err.print(f"{task}: {done / total:.0%}")
        elif done >= total:
            self.end_progress()
        else:
            if task not in self._tasks:
                self._bars.start()
                self._tasks[task] = self._bars.add_task(task, total=total)
            self._bars.update(self._tasks[task], completed=done)


@contextmanager
def terminal(study: Path | None = None) -> Iterator[Terminal]:
    """Around a whole command. It also turns each kind of failure into a message and an exit status."""
    in_study = study is not None and (study / "study.yaml").exists() and os.access(study, os.W_OK)
    path = (study / WORK_FOLDER if study and in_study else user_log_path("slideops")).absolute() / "slideops.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size > _LARGEST_LOG:
        path.replace(path.with_suffix(".log.old"))
    out, err = (os.fdopen(os.dup(number), "w", encoding="utf-8", errors="backslashreplace") for number in (1, 2))
    with path.open("a") as file:
        for number in (1, 2):
            os.dup2(file.fileno(), number)
    logging.raiseExceptions = False  # a full disk is for the work to report, not for its log
    screen, record = Terminal(out, err), logging.StreamHandler(sys.stderr)
    record.setLevel(logging.INFO)
    log.handlers, log.propagate = [screen, record], False
    log.setLevel(logging.DEBUG)
    try:
        yield screen
    except typer.Exit:
        raise
    except KeyboardInterrupt:
        raise screen.fail("Stopped. Finished work is kept for the next run.", INTERRUPTED) from None
    except Exception as error:  # noqa: BLE001
        # A registered model's copy of slideops raises its own copy of the class.
        if any(kind.__name__ == SlideopsError.__name__ for kind in type(error).__mro__):
            raise screen.fail(str(error), WRONG_REQUEST) from None
        record.handle(logging.makeLogRecord({"msg": redacted(traceback.format_exc())}))
        if isinstance(error, OSError) and error.errno:
            where = f": {error.filename}" if error.filename else ""
            raise screen.fail(f"{os.strerror(error.errno)}{where}. Mend that and run again.", WRONG_REQUEST) from None
        raise screen.fail(
            f"slideops failed: {type(error).__name__}: {error}\nThe details are in {path}", BROKE
        ) from None
    finally:
        screen.end_progress()


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else asdict(value)
