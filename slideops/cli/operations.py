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

Port = Annotated[int, Option(min=1, max=65535, help="On this machine's loopback address.")]


def schedule(study: StudyOption = HERE, port: Port = 4200) -> None:
    """Retrain, and score the inbox, at the times in study.yaml, until Ctrl-C."""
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
    """Erase patients from every data version, the features, the results and the logs, for good."""
    with terminal(study, json) as screen:

        def confirm(erasure: "Erasure") -> bool:
            screen.tell(*erasure.lines())
            if dry_run or yes or not sys.stdin.isatty():
                return not dry_run
            screen.tell("This cannot be undone. Type yes to go on:")
            return sys.stdin.readline().strip().lower() in ("y", "yes")

        erasure = api.forget(patients, study=study, confirm=confirm)
        screen.show(erasure, ["They are forgotten." if erasure.done else "Nothing was erased."])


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
