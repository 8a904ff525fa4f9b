"""The commands that choose a model and use it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from .. import api
from .options import HERE, Annotations, Json, Mpp, Out, StudyOption
from .terminal import SOME_FAILED, terminal

if TYPE_CHECKING:
    from ..serving.decisions import Decision
    from ..serving.results import VersionInfo


def models(study: StudyOption = HERE, json: Json = False) -> None:
    """List the registered versions, with their lineage, figures and decisions."""
    with terminal(study) as screen:
        versions = api.models(study)
        lines = [line for version in versions for line in _history(version)] or [
            "No model yet. Run `slideops retrain`."
        ]
        screen.json(versions) if json else screen.say(*lines)


def promote(
    version: Annotated[str | None, Argument(help="By default, the newest.")] = None,
    force: Annotated[bool, Option("--force", help="Promote it whatever the gate says, and record that.")] = False,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Make a version the champion, if it beats the champion on held-out patients."""
    with terminal(study) as screen:
        decision = api.promote(study, version, force=force)
        screen.json(decision) if json else screen.say(_verdict(decision))


def rollback(study: StudyOption = HERE, json: Json = False) -> None:
    """Restore the previous champion."""
    with terminal(study) as screen:
        decision = api.rollback(study)
        screen.json(decision) if json else screen.say(_verdict(decision))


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
    with terminal(study) as screen:
        batch = api.score(sources, out, study=study, model=model, mpp=mpp, labels=labels, annotations=annotations)
        screen.json(batch) if json else screen.say(
            *batch.lines(), f"See {out / 'report.html'} and {out / 'predictions.csv'}."
        )
        raise Exit(SOME_FAILED if "error" in batch.statuses else 0)


def verdict(version: int, promoted: bool, reason: str) -> str:
    return f"Version {version} {'is the champion' if promoted else 'is not promoted'}: {reason}."


def _verdict(decision: "Decision") -> str:
    return verdict(decision.version, decision.promoted, decision.reason)


def _history(info: "VersionInfo") -> list[str]:
    from ..serving.results import in_words

    lines = [
        f"Version {info.version}{' (champion)' * info.champion}, {info.created}",
        f"  recipe {info.recipe}, seed {info.seed}, data {info.dataset_version}, code {info.code_version}",
        f"  run {info.run_id}" + (f", model card {info.card}" if info.test else ""),
        f"  out of fold: {in_words(info.cv)}",
    ]
    if info.test:
        lines.append(f"  held out: {in_words(info.test)} They had served {info.test['decisions_served']} decision(s).")
    if info.external:
        lines.append(f"  external: {in_words(info.external)}")
    decisions = [
        f"  {d.time} {d.author}: {'promoted' if d.promoted else 'not promoted'}; {d.reason}" for d in info.decisions
    ]
    return [*lines, *decisions, ""]
