"""These commands make a study and train on it."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .. import api
from ..errors import InvalidCohortError
from . import wording
from .terminal import HERE, SOME_FAILED, Annotations, Json, Mpp, Out, StudyOption, terminal

Column = Annotated[str | None, Option(metavar="C", help="Needed only where the table's headers leave doubt.")]


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("slideops-demo")) -> None:
    """Run the whole loop on a small synthetic cohort."""
    with terminal() as screen:
        retrained, batch = api.demo(folder)
        screen.say(*wording.retrained(retrained), "", *batch.lines(), "")
        screen.say(
            "The slides are synthetic, so these figures say nothing of clinical accuracy. Where to look:",
            f"  the worklist and heat maps   {folder / 'results/report.html'}",
            f"  the predictions              {folder / 'results/predictions.csv'}",
            f"  the trials, in MLflow        slideops ui --study {shlex.quote(str(folder))}",
            f"  the slides, in the viewer    slideops review --study {shlex.quote(str(folder))}",
        )


def init(
    study: Annotated[Path, Argument(help="The folder to make.")],
    slides: Annotated[
        str | None, Option(metavar="FOLDER", help="The lab's slides, or an s3:// prefix. They are only ever read.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="TABLE", help="CSV, TSV or xlsx. Without it, each class has its own folder.")
    ] = None,
    features: Annotated[
        str | None, Option(metavar="FOLDER", help="In place of slides: an .h5, .npy or .pt file of features for each.")
    ] = None,
    from_study: Annotated[
        Path | None, Option("--from", metavar="STUDY", help="Share this study's slides, features and split.")
    ] = None,
    in_place: Annotated[
        bool | None,
        Option("--in-place/--copy", help="Version the files' hashes, or copies. By default, by their size."),
    ] = None,
    patients: Annotated[Path | None, Option(metavar="TABLE", help="A second table, joined on the patient.")] = None,
    annotations: Annotations = None,
    mpp: Mpp = None,
    slide_column: Column = None,
    label_column: Column = None,
    patient_column: Column = None,
    split_column: Column = None,
    classes: Annotated[str | None, Option(metavar="A,B,C", help="The classes, from least to most severe.")] = None,
    target: Annotated[
        str | None, Option(metavar="KIND", help="What to predict: class (the default), ordinal, number or survival.")
    ] = None,
    time_column: Annotated[str | None, Option(metavar="C", help="For survival: the length of follow-up.")] = None,
    event_column: Annotated[
        str | None, Option(metavar="C", help="For survival: whether the event happened then, as yes or no.")
    ] = None,
    folds_by: Annotated[
        str | None, Option(metavar="UNIT", help="What each fold keeps whole: patient (the default) or site.")
    ] = None,
    one_slide_per_patient: Annotated[
        bool, Option("--one-slide-per-patient", help="No two slides share a patient.")
    ] = False,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="The default recipe's strong encoder. `slideops encoders` lists some.")
    ] = None,
) -> None:
    """Make a study that follows a lab's folder of slides and table of labels."""
    with terminal() as screen:
        settings = api.init(
            study,
            slides,
            labels,
            features=features,
            from_study=from_study,
            in_place=in_place,
            patients=patients,
            annotations=annotations,
            mpp=mpp,
            one_slide_per_patient=one_slide_per_patient,
            slide_column=slide_column,
            label_column=label_column,
            patient_column=patient_column,
            split_column=split_column,
            classes=classes or (),
            encoder=encoder,
            target=target,
            time_column=time_column,
            event_column=event_column,
            folds_by=folds_by,
        ).settings
        screen.say(*wording.assumptions(study, settings))


def validate(study: StudyOption = HERE, json: Json = False) -> None:
    """Check the lab's table and slides, and name the bad rows."""
    with terminal(study, json) as screen:
        result = api.validate(study)
        screen.show(result, [*result.lines(), "No problems."] if result.ok else result.lines())
        raise Exit(0 if result.ok else SOME_FAILED)


def retrain(
    study: StudyOption = HERE,
    recipe: Annotated[str | None, Option(metavar="NAME", help="By default, the one in study.yaml.")] = None,
    json: Json = False,
) -> None:
    """Validate, version, embed, search, register, promote."""
    with terminal(study, json) as screen:
        try:
            result = api.retrain(study, recipe=recipe)
        except InvalidCohortError as error:
            nothing = dict.fromkeys(("dataset_version", "run_id", "model_version", "test"))
            refusal = {"promoted": False, "reason": str(error), "slides_embedded": 0}
            screen.show(nothing | refusal | asdict(error.validation), [])
            raise
        screen.show(result, wording.retrained(result))
        raise Exit(SOME_FAILED if result.failed else 0)


def reproduce(
    version: Annotated[str, Argument(help="A model version.")], study: StudyOption = HERE, json: Json = False
) -> None:
    """Bring back a version's exact data, and train it again."""
    with terminal(study, json) as screen:
        result = api.reproduce(study, version)
        screen.show(result, wording.reproduced(result))


def report(
    out: Out,
    version: Annotated[str | None, Argument(help="By default the champion or, with none, the newest.")] = None,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Write what a paper needs: each case's prediction, the metrics, the figures and the methods."""
    with terminal(study, json) as screen:
        result = api.report(out, study=study, version=version)
        screen.show(result, result.lines())


def compare(
    study: StudyOption = HERE,
    recipe: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it for each. By default, all.")] = None,
    quick: Annotated[bool, Option("--quick", help="Smaller networks and shorter training.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the page.")] = None,
    json: Json = False,
) -> None:
    """Cross-validate the papers' methods and the default side by side."""
    with terminal(study, json) as screen:
        result = api.compare(study, recipes=recipe or (), quick=quick, out=out)
        screen.show(result.recipes, result.lines())
