"""These commands keep a study running."""

from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from .. import api
from . import wording
from .terminal import HERE, SOME_FAILED, Json, StudyOption, terminal

Port = Annotated[int, Option(min=1, max=65535, help="On this machine's loopback address.")]


def schedule(study: StudyOption = HERE, port: Port = 4200) -> None:
    """Retrain, and score the inbox, at the times in study.yaml, until Ctrl-C."""
    with terminal(study) as screen:
        try:
            api.schedule(study, port=port)
        except KeyboardInterrupt:
            screen.say("The schedule has stopped.")


def doctor(study: StudyOption = HERE, json: Json = False) -> None:
    """Check this machine and each configured service, and say how to mend what is wrong."""
    with terminal(study, json) as screen:
        checks = api.doctor(study)
        screen.show(checks, wording.checked(checks))
        raise Exit(SOME_FAILED if any(check.status == "failed" for check in checks) else 0)


def ui(study: StudyOption = HERE, port: Port = 5000) -> None:
    """Open the MLflow UI on the study, until Ctrl-C."""
    with terminal(study), suppress(KeyboardInterrupt):
        api.ui(study, port=port)
