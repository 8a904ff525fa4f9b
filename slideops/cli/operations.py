"""These commands keep a study running."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from .. import api
from . import wording
from .terminal import HERE, SOME_FAILED, Json, StudyOption, terminal

if TYPE_CHECKING:
    from ..forgetting.erasure import Erasure

Port = Annotated[int, Option(min=1, max=65535, metavar="N", help="The port, which only this machine can reach.")]


def schedule(study: StudyOption = HERE, port: Port = 4200) -> None:
    """Retrain, and score new slides, at set times.

    The times, and the folder in which new slides arrive, are under `schedule` in study.yaml. It runs until Ctrl-C.

    slideops schedule --study study
    """
    with terminal(study) as screen:
        try:
            api.schedule(study, port=port)
        except KeyboardInterrupt:
            screen.say("The schedule has stopped.")


def forget(
    patients: Annotated[list[str], Argument(metavar="PATIENT...", help="Their ids, as in the table.")],
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be erased.")] = False,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Erase patients from a study for good.

    They leave every version of the data, the features, the results and the logs. It shows what will go and, on a
    terminal, asks first.

    slideops forget P0417 --study study
    """
    with terminal(study, json) as screen:

        def confirm(erasure: Erasure) -> bool:
            screen.tell(*erasure.lines())
            if dry_run or yes or not sys.stdin.isatty():
                return not dry_run
            screen.tell("This cannot be undone. Type yes to go on:")
            return sys.stdin.readline().strip().lower() in ("y", "yes")

        erasure = api.forget(patients, study=study, confirm=confirm)
        screen.show(erasure, ["They are forgotten." if erasure.done else "Nothing was erased."])


def doctor(study: StudyOption = HERE, json: Json = False) -> None:
    """Check this machine, and say how to mend what is wrong.

    In a study, it also checks the settings, the lab's paths, and each server that the study names.

    slideops doctor --study study
    """
    with terminal(study, json) as screen:
        checks = api.doctor(study)
        screen.show(checks, wording.checked(checks))
        raise Exit(SOME_FAILED if any(check.status == "failed" for check in checks) else 0)


def ui(study: StudyOption = HERE, port: Port = 5000) -> None:
    """Browse the study's training runs in MLflow.

    It prints an address to open in your browser, and runs until Ctrl-C.

    slideops ui --study study
    """
    with terminal(study), suppress(KeyboardInterrupt):
        api.ui(study, port=port)
