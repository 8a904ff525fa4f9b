"""These commands make a study and train on it."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from .. import api
from ..errors import InvalidCohortError
from . import wording
from .terminal import HERE, SOME_FAILED, Annotations, Json, Mpp, Out, StudyOption, terminal

_SOURCES, _COLUMNS, _LABELS = "Where the data are", "Columns, where the headers leave doubt", "What to predict"


def _column(what: str, panel: str = _COLUMNS) -> Any:
    return Option(metavar="NAME", rich_help_panel=panel, help=f"The column that holds {what}.")


def demo(folder: Annotated[Path, Argument(metavar="DIR", help="The folder to make.")] = Path("slideops-demo")) -> None:
    """Try it all on synthetic slides, in about two minutes.

    It draws a small cohort of biopsies, trains a model on them, and scores slides that the model has not seen.

    slideops demo
    """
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
        str | None,
        Option(metavar="FOLDER", rich_help_panel=_SOURCES, help="The slides, or an s3:// prefix. They are only read."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(
            metavar="TABLE", rich_help_panel=_SOURCES, help="A CSV or xlsx file. Without it, each folder is a class."
        ),
    ] = None,
    patients: Annotated[
        Path | None, Option(metavar="TABLE", rich_help_panel=_SOURCES, help="A second table, with a row a patient.")
    ] = None,
    features: Annotated[
        str | None,
        Option(
            metavar="FOLDER", rich_help_panel=_SOURCES, help="In place of slides, an .h5, .npy or .pt file of each."
        ),
    ] = None,
    from_study: Annotated[
        Path | None,
        Option("--from", metavar="STUDY", rich_help_panel=_SOURCES, help="Ask a new question of that study's slides."),
    ] = None,
    in_place: Annotated[
        bool | None,
        Option(
            "--in-place/--copy",
            rich_help_panel=_SOURCES,
            help="Leave the slides where they are, or keep copies. By default, only small cohorts are copied.",
        ),
    ] = None,
    slide_column: Annotated[str | None, _column("the slide's name")] = None,
    label_column: Annotated[str | None, _column("what is to be predicted")] = None,
    patient_column: Annotated[str | None, _column("the patient's id")] = None,
    split_column: Annotated[str | None, _column("train, test or external")] = None,
    one_slide_per_patient: Annotated[
        bool, Option("--one-slide-per-patient", rich_help_panel=_COLUMNS, help="Each slide is of another patient.")
    ] = False,
    target: Annotated[
        str | None,
        Option(metavar="KIND", rich_help_panel=_LABELS, help="class (the default), ordinal, number or survival."),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,C", rich_help_panel=_LABELS, help="The classes, from least to most severe.")
    ] = None,
    time_column: Annotated[str | None, _column("the length of follow-up, for survival", _LABELS)] = None,
    event_column: Annotated[str | None, _column("yes or 1 if the event happened then", _LABELS)] = None,
    annotations: Annotations = None,
    mpp: Mpp = None,
    folds_by: Annotated[
        str | None, Option(metavar="UNIT", help="What cross-validation keeps whole: patient (the default) or site.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="A foundation model to use. `slideops encoders` lists them.")
    ] = None,
) -> None:
    """Make a study from a folder of slides and a table of labels.

    The study goes on following both, so add new cases to them and run `slideops retrain`. Its settings are in
    STUDY/study.yaml.

    slideops init study --slides lab/slides --labels lab/labels.csv
    slideops init grades --slides lab/slides --labels lab/labels.csv --target ordinal --classes NDBE,LGD,HGD
    slideops init outcome --from study --time-column months --event-column died
    """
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
    """Check the table and the slides, and name each bad row.

    It changes nothing. `slideops retrain` makes the same checks, and stops if any fails.

    slideops validate --study study
    """
    with terminal(study, json) as screen:
        result = api.validate(study)
        screen.show(result, [*result.lines(), "No problems."] if result.ok else result.lines())
        raise Exit(0 if result.ok else SOME_FAILED)


def retrain(
    study: StudyOption = HERE,
    recipe: Annotated[str | None, Option(metavar="NAME", help="The method, if not that of study.yaml.")] = None,
    json: Json = False,
) -> None:
    """Train a model on the data as they are now.

    It checks the data, records them as a version, and searches for the best model. That model goes into service, as
    the champion, only if it beats the present champion or, if it is the first, beats chance.

    slideops retrain --study study
    """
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
    """Train a version again, on exactly the data that it had.

    The result is a new version, which is not put into service. It says how far the two differ.

    slideops reproduce 1 --study study
    """
    with terminal(study, json) as screen:
        result = api.reproduce(study, version)
        screen.show(result, wording.reproduced(result))


def report(
    out: Out,
    version: Annotated[
        str | None, Argument(help="A model version. By default, the one in service or else the newest.")
    ] = None,
    study: StudyOption = HERE,
    json: Json = False,
) -> None:
    """Write the tables, figures and methods that a paper needs.

    Each case's prediction comes from a fit that never saw its patient. The figures are SVG and PDF.

    slideops report --study study --out paper
    """
    with terminal(study, json) as screen:
        result = api.report(out, study=study, version=version)
        screen.show(result, result.lines())


def compare(
    study: StudyOption = HERE,
    recipe: Annotated[
        list[str] | None, Option(metavar="NAME", help="A method to compare. Repeat it for each. By default, all.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Use smaller networks and shorter training.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the page, if not in the study.")] = None,
    json: Json = False,
) -> None:
    """Find out which method suits your data best.

    It cross-validates each on the same patients, beside baselines that know nothing of the disease, and writes a page.
    The model in service stays as it is. Without --quick, the methods that train a network take hours on a CPU.

    slideops compare --study study --recipe default --recipe abmil --recipe transmil
    """
    with terminal(study, json) as screen:
        result = api.compare(study, recipes=recipe or (), quick=quick, out=out)
        screen.show(result.recipes, result.lines())
