"""The screen shows the user slideops's own words, results and progress."""

import json
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn

from ..utils.privacy import redacted

_PLAIN_PROGRESS_SECONDS = 10


class Screen(logging.Handler):
    def __init__(self, out: TextIO, err: TextIO, as_json: bool) -> None:
        super().__init__()
        self._out = out
        self._as_json = as_json
        # With markup off, a user's text is never taken for styling.
        self._err = Console(file=err, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        self._bars = Progress(*columns, console=self._err, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._tasks: dict[str, TaskID] = {}
        self._last_line = ("", 0.0)  # a task, and when it began or was last reported

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._advance(*progress)
        elif not getattr(record, "log_only", False):
            self._err.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)

    def show(self, result: object, lines: Iterable[str]) -> None:
        """Print the result as JSON if that was asked for, and otherwise the lines."""
        self.end_progress()
        with suppress(BrokenPipeError):  # as under `| head`
            for line in [json.dumps(result, indent=2, default=_plain)] if self._as_json else lines:
                print(line, file=self._out, flush=True)

    def say(self, *lines: str) -> None:
        self.show(None, lines)

    def tell(self, *lines: str) -> None:
        """These are for the person at the terminal alone, and reach neither the log nor standard output."""
        self._err.print("\n".join(lines))

    def fail(self, message: str, status: int) -> typer.Exit:
        self.end_progress()
        self._err.print(redacted(message), style="red")
        return typer.Exit(status)

    def end_progress(self) -> None:
        while self._tasks:
            self._bars.remove_task(self._tasks.popitem()[1])
        if self._bars.live.is_started:
            self._bars.stop()

    def _advance(self, task: str, done: float, total: float) -> None:
        if not self._err.is_terminal:  # a scheduler's log gets a line now and then
            begun = task == self._last_line[0]
            now = time.monotonic()
            if due := begun and done < total and now - self._last_line[1] > _PLAIN_PROGRESS_SECONDS:
                self._err.print(f"{task}: {done / total:.0%}")
            if due or not begun or done >= total:
                self._last_line = (task if done < total else "", now)
        elif done >= total:
            self.end_progress()
        else:
            if task not in self._tasks:
                self._bars.start()
                self._tasks[task] = self._bars.add_task(task, total=total)
            self._bars.update(self._tasks[task], completed=done)


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else asdict(value)
