"""The commands that make a study and train on it."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from .. import api
from .options import HERE, Annotations, Json, Mpp, StudyOption
from .serving import verdict
from .terminal import SOME_FAILED, terminal

if TYPE_CHECKING:
    from ..flows.retraining import Retrained

Column = Annotated[str | None, Option(metavar="C", help="Needed only where the table's headers leave doubt.")]


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("slideops-demo")) -> None:
    """Run the whole loop on a small synthetic cohort."""
    with terminal() as screen:
        retrained, batch = api.demo(folder)
        screen.say(*_account(retrained), "", *batch.lines(), "")
        screen.say(
            "The slides are synthetic, so these figures say nothing of clinical accuracy. Where to look:",
            f"  the worklist and heat maps   {folder / 'results/report.html'}",
            f"  the predictions              {folder / 'results/predictions.csv'}",
            f"  the trials, in MLflow        slideops ui --study {folder}",
        )


def init(
    study: Annotated[Path, Argument(help="The folder to make.")],
    slides: Annotated[Path, Option(metavar="FOLDER", help="The lab's slides. They are only ever read.")],
    labels: Annotated[Path, Option(metavar="TABLE", help="CSV, TSV or xlsx, with a row for each slide.")],
    patients: Annotated[Path | None, Option(metavar="TABLE", help="A second table, joined on the patient.")] = None,
    annotations: Annotations = None,
    mpp: Mpp = None,
    slide_column: Column = None,
    label_column: Column = None,
    patient_column: Column = None,
    one_slide_per_patient: Annotated[
        bool, Option("--one-slide-per-patient", help="No two slides share a patient.")
    ] = False,
) -> None:
    """Make a study that follows a lab's folder of slides and table of labels."""
    with terminal() as screen:
        columns = {"slide_column": slide_column, "label_column": label_column, "patient_column": patient_column}
        settings = api.init(
            study,
            slides,
            labels,
            patients=patients,
            annotations=annotations,
            mpp=mpp,
            one_slide_per_patient=one_slide_per_patient,
            **columns,
        ).settings
        table = settings.labels
        screen.say(
            f"Made the study {study}. Check what was assumed, in {study / 'study.yaml'}:",
            f"  columns: slide {table.slide_column!r}, label {table.label_column!r}, patient {table.patient_column!r}",
            f"  classes, from least to most severe: {', '.join(settings.classes)}",
            f"  a label belongs to a {settings.labels_belong_to}",
            f"Next: slideops retrain --study {study}",
        )


def validate(study: StudyOption = HERE, json: Json = False) -> None:
    """Check the lab's table and slides, and name the bad rows."""
    with terminal(study) as screen:
        result = api.validate(study)
        screen.json(result) if json else screen.say(*result.lines(), *["No problems."] * result.ok)
        raise Exit(0 if result.ok else SOME_FAILED)


def retrain(
    study: StudyOption = HERE,
    recipe: Annotated[str | None, Option(metavar="NAME", help="By default, the one in study.yaml.")] = None,
    json: Json = False,
) -> None:
    """Validate, version, embed, search, register, promote."""
    with terminal(study) as screen:
        from ..cohort.validation import InvalidCohortError

        try:
            result = api.retrain(study, recipe=recipe)
        except InvalidCohortError as error:
            if json:
                nothing = dict.fromkeys(("dataset_version", "run_id", "model_version", "test"))
                screen.json(
                    nothing | {"promoted": False, "reason": str(error), "slides_embedded": 0} | asdict(error.validation)
                )
            raise screen.fail(
                "\n".join([*error.validation.lines(), "Nothing was versioned or trained."]), SOME_FAILED
            ) from None
        screen.json(result) if json else screen.say(*_account(result))
        raise Exit(SOME_FAILED if result.failed else 0)


def reproduce(
    version: Annotated[str, Argument(help="A model version.")], study: StudyOption = HERE, json: Json = False
) -> None:
    """Bring back a version's exact data, and train it again."""
    with terminal(study) as screen:
        result = api.reproduce(study, version)
        gap, code = result.largest_difference, "the same" if result.same_code else "other"
        screen.json(result) if json else screen.say(
            f"Data version {result.dataset_version} is in {result.data}.",
            f"Trained version {result.original} again as version {result.model_version}, with {code} code.",
            "They were trained on different slides."
            if gap is None
            else f"Out-of-fold probabilities differ by at most {gap:.2g}.",
        )


def compare(
    study: StudyOption = HERE,
    recipe: Annotated[list[str] | None, Option(metavar="NAME", help="Repeat it for each. By default, all.")] = None,
    quick: Annotated[bool, Option("--quick", help="Smaller networks and shorter training.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the page.")] = None,
    json: Json = False,
) -> None:
    """Cross-validate the papers' methods and the default side by side."""
    with terminal(study) as screen:
        from ..cohort.validation import InvalidCohortError

        try:
            result = api.compare(study, recipes=recipe or (), quick=quick, out=out)
        except InvalidCohortError as error:
            raise screen.fail("\n".join(error.validation.lines()), SOME_FAILED) from None
        screen.json(result.recipes) if json else screen.say(*result.lines())


def _account(result: "Retrained") -> list[str]:
    from ..serving.results import in_words

    lines = [f"{slide} was not used: {why}" for slide, why in result.failed.items()]
    lines.append(f"Data version {result.dataset_version}; {result.slides_embedded} slide(s) embedded.")
    for name, figures in (("Out of fold", result.cv), ("Held out", result.test), ("External", result.external)):
        lines += [f"{name}: {in_words(figures)}"] if figures and result.trained else []
    if result.trained or result.promoted:
        return [
            *lines,
            verdict(result.model_version, result.promoted, result.reason),
        ]
    return [*lines, f"{result.reason[0].upper()}{result.reason[1:]}."]
