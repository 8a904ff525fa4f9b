"""These commands choose a model and use it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .. import api
from . import wording
from .terminal import HERE, SOME_FAILED, Annotations, Json, Mpp, Out, StudyOption, terminal


def models(study: StudyOption = HERE, json: Json = False) -> None:
    """List the registered versions, with their lineage, figures and decisions."""
    with terminal(study, json) as screen:
        versions = api.models(study)
        screen.show(versions, wording.versions(versions))


def promote(
    version: Annotated[str | None, Argument(help="By default, the newest.")] = None,
    force: Annotated[bool, Option("--force", help="Promote it whatever the gate says, and record that.")] = False,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Make a version the champion, if it beats the champion on held-out patients."""
    with terminal(study, json) as screen:
        decision = api.promote(study, version, force=force)
        screen.show(decision, wording.decided(decision))


def rollback(study: StudyOption = HERE, json: Json = False) -> None:
    """Restore the previous champion."""
    with terminal(study, json) as screen:
        decision = api.rollback(study)
        screen.show(decision, wording.decided(decision))


def score(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Slides, folders or s3:// prefixes.")],
    out: Out,
    model: Annotated[str, Option(metavar="VERSION_OR_URI", help="A version, alias or MLflow URI.")] = "champion",
    mpp: Mpp = None,
    labels: Annotated[
        Path | None, Option(metavar="TABLE", help="The slides' patients, scales or known labels.")
    ] = None,
    annotations: Annotations = None,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Write predictions, heat maps and a report for a batch of slides."""
    with terminal(study, json) as screen:
        batch = api.score(sources, out, study=study, model=model, mpp=mpp, labels=labels, annotations=annotations)
        screen.show(batch, [*batch.lines(), f"See {out / 'report.html'} and {out / 'predictions.csv'}."])
        raise Exit(SOME_FAILED if "error" in batch.statuses else 0)
