import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from ..utils.parallel import collect_less_often
from ..version import VERSION
from . import operations, serving, slides, training

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _panel(title: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=title)(command)


_panel("Train", training.demo, training.init, training.validate, training.retrain)
_panel("Evaluate", training.report, training.compare, training.reproduce)
_panel("Serve", serving.score, serving.review, serving.models, serving.promote, serving.rollback, serving.export)
_panel("Operate", operations.schedule, operations.ui, operations.doctor, operations.forget)
_panel("Without a study", slides.inspect, slides.embed, slides.encoders)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _about(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """From a folder of slides and a table of diagnoses to a classifier that retrains itself."""
    if context.invoked_subcommand in (
        "demo",
        "retrain",
        "compare",
        "report",
        "reproduce",
        "score",
        "promote",
        "models",
        "ui",
        "validate",
        "embed",
        "forget",
    ):
        from ..services.process_cleanup import scratch_space

        context.with_resource(scratch_space())


def main() -> None:
    collect_less_often()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's stop is a Ctrl-C
    try:
        app(prog_name="slideops")
    except SystemExit as leaving:
        # All is closed by now. Unloading the libraries takes a second, and after a full disk HDF5 crashes in it.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(int(leaving.code or 0))
