"""These commands choose a model and use it."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .. import api
from . import wording
from .terminal import HERE, SOME_FAILED, Annotations, Json, Mpp, Out, StudyOption, terminal


def models(study: StudyOption = HERE, json: Json = False) -> None:
    """List the models, with their results and history.

    Each retrain makes a numbered version. The one in service is called the champion.

    slideops models --study study
    """
    with terminal(study, json) as screen:
        versions = api.models(study)
        screen.show(versions, wording.versions(versions))


def promote(
    version: Annotated[str | None, Argument(help="A model version. By default, the newest.")] = None,
    force: Annotated[bool, Option("--force", help="Promote it even if it is no better, and record that.")] = False,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Put a version into service, if it beats the one that is.

    `slideops retrain` tries this itself, so it is mostly needed with --force, to overrule that decision.

    slideops promote 2 --force --study study
    """
    with terminal(study, json) as screen:
        decision = api.promote(study, version, force=force)
        screen.show(decision, wording.decided(decision))


def rollback(study: StudyOption = HERE, json: Json = False) -> None:
    """Put the previous model back into service.

    slideops rollback --study study
    """
    with terminal(study, json) as screen:
        decision = api.rollback(study)
        screen.show(decision, wording.decided(decision))


def review(
    results: Annotated[
        Path | None, Argument(help="A folder that `score` wrote to. By default, all the study's.")
    ] = None,
    study: StudyOption = HERE,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port, which only this machine can reach.")
    ] = 8300,
) -> None:
    """Check predictions at full magnification, and correct them.

    It prints an address to open in your browser, and runs until Ctrl-C. The next retrain learns from the corrections.

    slideops review --study study
    """
    with terminal(study):
        api.review(results, study=study, port=port)


def export(
    out: Out,
    version: Annotated[str, Argument(help="A model version, or its alias in MLflow.")] = "champion",
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Write a model to a folder, to give to someone else.

    The folder has the model's card, and nothing that could name a patient.

    slideops export --study study --out model
    """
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
        Path | None, Option(metavar="TABLE", help="A table of the slides' patients, scales or known labels.")
    ] = None,
    annotations: Annotations = None,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Predict new slides, with a heat map of each.

    It uses the champion, which is the study's model in service. Open report.html in the folder that it writes.

    slideops score new --study study --out results
    slideops score new --model model --out results
    """
    with terminal(study, json) as screen:
        batch = api.score(sources, out, study=study, model=model, mpp=mpp, labels=labels, annotations=annotations)
        screen.show(batch, [*batch.lines(), f"See {out / 'report.html'} and {out / 'predictions.csv'}."])
        raise Exit(SOME_FAILED if "error" in batch.statuses else 0)
