"""These commands choose a model and use it."""

import shlex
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


def review(
    results: Annotated[
        Path | None, Argument(help="A folder that `score` wrote to. By default, all the study's.")
    ] = None,
    study: StudyOption = HERE,
    port: Annotated[int, Option(min=0, max=65535, help="On this machine's loopback address.")] = 8300,
) -> None:
    """Check calls at full magnification, and correct them, until Ctrl-C."""
    with terminal(study):
        api.review(results, study=study, port=port)


def export(
    out: Out,
    version: Annotated[str, Argument(help="A model version or alias.")] = "champion",
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Write a model to a folder for someone else, with its card and no trace of a patient."""
    with terminal(study, json) as screen:
        lineage = api.export(out, study=study, version=version)
        use = f"slideops score SLIDES --model {shlex.quote(str(out))} --out results"
        screen.show(lineage, [f"Version {lineage['version']} is in {out}, with its model card.", f"To use it: {use}"])


def score(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Slides or feature files, folders or s3:// prefixes.")
    ],
    out: Out,
    model: Annotated[
        str, Option(metavar="NAME", help="A version, an alias, an MLflow URI, or an exported model's folder.")
    ] = "champion",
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
