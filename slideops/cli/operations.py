"""The commands that keep a study running."""

from typing import Annotated

from typer import Option

from .. import api
from .options import HERE, StudyOption
from .terminal import terminal

Port = Annotated[int, Option(min=1, max=65535, help="On this machine's loopback address.")]


def ui(study: StudyOption = HERE, port: Port = 5000) -> None:
    """Open the MLflow UI on the study, until Ctrl-C."""
    with terminal(study):
        api.ui(study, port=port)
