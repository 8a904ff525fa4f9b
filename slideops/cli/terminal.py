"""Around every command, all that libraries and servers print goes to a log file, and failures are told."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_log_path
from typer import Argument, Option

from ..errors import InvalidCohortError, SlideopsError
from ..utils.files import WORK_FOLDER, is_writable
from ..utils.logging import LOG_FILE, log
from ..utils.privacy import redacted
from .screen import Screen

SOME_FAILED, WRONG_REQUEST, BROKE, INTERRUPTED = 1, 2, 3, 130
_LARGEST_LOG = 20_000_000

StudyOption = Annotated[
    Path, Option("--study", metavar="DIR", show_default=False, help="The study's folder, if not the current one.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else, on standard output.")]
Mpp = Annotated[float | None, Option("--mpp", metavar="N", help="Microns per pixel, for slides that do not state it.")]
Slides = Annotated[list[Path], Argument(metavar="SLIDE...", help="Slides, or folders of them.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
Annotations = Annotated[Path | None, Option(metavar="FOLDER", help="Annotation files, each named after its slide.")]

HERE = Path()


@contextmanager
def terminal(study: Path | None = None, as_json: bool = False) -> Iterator[Screen]:
    """Wrap a whole command, and turn each kind of failure into a message and an exit status."""
    in_study = study is not None and (study / "study.yaml").exists() and is_writable(study)
    path = (study / WORK_FOLDER if study and in_study else user_log_path("slideops")).absolute() / LOG_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size > _LARGEST_LOG:
        path.replace(path.with_suffix(".log.old"))
    out, err = (os.fdopen(os.dup(number), "w", encoding="utf-8", errors="backslashreplace") for number in (1, 2))
    path.touch(mode=0o666 if in_study else 0o600)  # it names slides, and here no study's permissions guard it
    with path.open("a") as file:
        for number in (1, 2):
            os.dup2(file.fileno(), number)
    logging.raiseExceptions = False  # a full disk is for the work to report, not for its log
    screen = Screen(out, err, as_json)
    record = logging.StreamHandler(sys.stderr)
    record.setLevel(logging.INFO)
    record.addFilter(lambda line: not getattr(line, "screen_only", False))  # such as an address with its token
    log.handlers, log.propagate = [screen, record], False
    log.setLevel(logging.DEBUG)
    try:
        yield screen
    except typer.Exit:
        raise
    except KeyboardInterrupt:
        raise screen.fail("Stopped. Finished work is kept for the next run.", INTERRUPTED) from None
    except InvalidCohortError as error:
        raise screen.fail(
            "\n".join([*error.validation.lines(), "Nothing was versioned or trained."]), SOME_FAILED
        ) from None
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
