import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from ..utils.parallel import collect_less_often, spin_less
from ..version import VERSION
from . import operations, serving, slides, training
from .help import Command, Commands

app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


_WITHOUT_TEMPORARY_FILES = ("init", "inspect", "encoders", "doctor", "rollback", "schedule")


def _panel(title: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(cls=Command, rich_help_panel=title)(command)


_panel("Train a model", training.demo, training.init, training.validate, training.retrain)
_panel("Use it", serving.score, serving.review, serving.export)
_panel("Evaluate it", training.report, training.compare, training.reproduce)
_panel("Choose the model in service", serving.models, serving.promote, serving.rollback)
_panel("Keep a study running", operations.schedule, operations.ui, operations.doctor, operations.forget)
_panel("Work on slides without a study", slides.inspect, slides.embed, slides.encoders)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _about(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the release and exit.")
    ] = False,
) -> None:
    """Turn a folder of slides and a table of diagnoses into a model that retrains itself.

    A study is the folder that holds the settings, data and models for one question. Add --help to any command.

    slideops demo
    slideops init study --slides lab/slides --labels lab/labels.csv
    slideops retrain --study study
    slideops score new --study study --out results
    """
    if context.invoked_subcommand not in _WITHOUT_TEMPORARY_FILES:
        from ..services.process_cleanup import scratch_space

        context.with_resource(scratch_space())


def _interrupt_again(lost: sys.UnraisableHookArgs) -> None:
    """Python drops a Ctrl-C that arrives within a finaliser, and HDF5 runs many."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    collect_less_often()
    spin_less()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's stop is a Ctrl-C
    sys.unraisablehook = _interrupt_again
    try:
        app(prog_name="slideops")
    except SystemExit as leaving:
        # All is closed by now. Unloading the libraries takes a second, and after a full disk HDF5 crashes in it.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(int(leaving.code or 0))
