import signal
from collections.abc import Callable
from typing import Annotated

import typer

from ..version import VERSION
from . import operations, serving, slides, training

_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Train": [training.demo, training.init, training.validate, training.retrain, training.compare, training.reproduce],
    "Serve": [serving.score, serving.models, serving.promote, serving.rollback],
    "Operate": [operations.ui],
    "Without a study": [slides.inspect, slides.embed],
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for panel, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _about(version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False) -> None:
    """From a folder of slides and a table of diagnoses to a classifier that retrains itself."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's stop is a Ctrl-C
    app(prog_name="slideops")
