"""These are the commands, for programs to call. Each imports what it needs, so that none pays for the others."""

from __future__ import annotations  # so that `inspect.signature` needs none of the types that are not imported

import csv
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .errors import InvalidCohortError, SlideopsError
from .utils.logging import libraries_logging_to
from .utils.tables import Rows

if TYPE_CHECKING:
    from .cohort.study import Study
    from .cohort.validation import Validation
    from .doctor import Check
    from .features.listing import Listed
    from .features.store import Embedded
    from .flows.reproducing import Reproduced
    from .flows.retraining import Retrained
    from .forgetting.erasure import Erasure
    from .services.registry import Registry
    from .serving.paper.report import Report
    from .serving.promotion.decisions import Decision, VersionInfo
    from .serving.summary import Summary
    from .slides.inspection import Inspected
    from .training.comparison.findings import Comparison

# In a notebook, tqdm and Ray ask for widgets that slideops never shows.
warnings.filterwarnings("ignore", "IProgress not found")
logging.getLogger("ray.widgets").setLevel(logging.WARNING)

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike]

# The slowest imports of each kind of flow, for which there is time while Prefect's server starts.
_TO_VALIDATE = ("great_expectations",)
_TO_TRAIN = ("great_expectations", "mlflow")
_TO_SCORE = ("mlflow", "torch")


def init(
    study: PathLike,
    slides: PathLike | None = None,
    labels: PathLike | None = None,
    *,
    features: PathLike | None = None,
    from_study: PathLike | None = None,
    in_place: bool | None = None,
    patients: PathLike | None = None,
    annotations: PathLike | None = None,
    mpp: float | None = None,
    slide_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
    one_slide_per_patient: bool = False,
    classes: str | Sequence[str] = (),
    encoder: str | None = None,
    target: str | None = None,
    time_column: str | None = None,
    event_column: str | None = None,
    folds_by: str | None = None,
) -> Study:
    """Make a study of a lab's `slides`, of its `features`, or from another study. `classes` go mildest first."""
    from .cohort.creation import create_from, create_study
    from .cohort.tables.columns import TableSource

    if time_column and label_column:
        raise SlideopsError("--time-column takes the place of --label-column. Give only one of them.")
    table = TableSource(
        path=_optional(labels),
        patients=_optional(patients),
        slide_column=slide_column,
        label_column=label_column or time_column,
        event_column=event_column,
        patient_column=patient_column,
        split_column=split_column,
        one_slide_per_patient=one_slide_per_patient,
    )
    listed = next(csv.reader([classes], skipinitialspace=True)) if isinstance(classes, str) else classes
    named = [name.strip() for name in listed]
    stated: dict[str, Any] = {"annotations": _optional(annotations), "mpp": _scale(mpp)}
    given = [os.fspath(source) for source in (slides, features, from_study) if source is not None]
    if len(given) != 1:
        raise SlideopsError("Give exactly one of --slides, --features and --from.")
    chosen = {"encoder": encoder, "target": target or (time_column and "survival"), "folds_by": folds_by}
    stated |= {name: value for name, value in chosen.items() if value is not None}
    if from_study is not None:
        if in_place is False:
            raise SlideopsError("A study that is made with --from shares its slides, and copies none. Remove --copy.")
        return create_from(Path(study), _open(from_study), table, named, **stated)
    stated["slides"] = given[0].rstrip("/") if given[0].startswith("s3://") else _absolute(given[0])
    return create_study(Path(study), table, named, **stated, imported_features=features is not None, in_place=in_place)


def validate(study: PathLike = ".") -> Validation:
    """Check the lab's table and slides, changing nothing."""
    with _flows_of(study, _TO_VALIDATE) as root:
        from .flows import validating

        try:
            return validating.validate(root)
        except InvalidCohortError as error:
            return cast("Validation", error.validation)


def retrain(study: PathLike = ".", *, recipe: str | None = None) -> Retrained:
    """Validate, version, embed, search, register and promote. Raises InvalidCohortError if validation fails."""
    with _flows_of(study, _TO_TRAIN) as root:
        from .flows import retraining

        return retraining.retrain(root, recipe)


def models(study: PathLike = ".") -> Rows[VersionInfo]:
    """Return the registered versions, newest first, with their lineage, figures and decisions."""
    with _registry_of(study) as registry:
        from .cohort.versioning.versions import pinned_version
        from .serving.promotion.decisions import deciding, is_reconciled, list_versions, reconcile

        if not is_reconciled(registry):
            with deciding(registry):
                reconcile(registry, pinned_version(_open(study)))
        return Rows(list_versions(registry))


def promote(study: PathLike = ".", version: int | str | None = None, *, force: bool = False) -> Decision:
    """Put a version, by default the newest, before the promotion gate."""
    with _flows_of(study, _TO_SCORE) as root:
        from .flows import promoting

        return promoting.promote(root, None if version is None else str(version), force)


def rollback(study: PathLike = ".") -> Decision:
    """Restore the previous champion."""
    _open(study).require_writable()
    with _registry_of(study) as registry:
        from .cohort.versioning.versions import pinned_version
        from .serving.promotion.decisions import roll_back

        return roll_back(registry, pinned_version(_open(study)))


def reproduce(study: PathLike, version: int | str) -> Reproduced:
    """Bring back a version's exact data and train it again."""
    with _flows_of(study, _TO_SCORE) as root:
        from .flows import reproducing

        return reproducing.reproduce(root, str(version))


def forget(
    patients: str | Sequence[str], *, study: PathLike = ".", confirm: Callable[[Erasure], bool] = lambda _: True
) -> Erasure:
    """Erase patients from the study for good. `confirm` is first shown what would go, and may decline."""
    opened = _open(study)
    opened.require_writable()
    from .forgetting.erasure import forget
    from .services.error_translation import translating_errors

    with libraries_logging_to(opened.scratch), translating_errors():
        return forget(opened, [patients] if isinstance(patients, str) else list(patients), confirm)


def export(out: PathLike, *, study: PathLike = ".", version: int | str = "champion") -> dict[str, str]:
    """Write a model to a folder for someone else, with its card and no trace of a patient. Returns its lineage."""
    with _registry_of(study) as registry:
        from .serving.export import export_model

        return export_model(_open(study), registry, str(version), _absolute(out))


def report(out: PathLike, *, study: PathLike = ".", version: int | str | None = None) -> Report:
    """Write what a paper needs of a version, by default the champion: its cases, metrics, figures and methods."""
    with _registry_of(study) as registry:
        from .flows import reporting

        return reporting.report(_open(study), registry, None if version is None else str(version), _absolute(out))


def score(
    sources: Sources,
    out: PathLike,
    *,
    study: PathLike = ".",
    model: int | PathLike = "champion",
    mpp: float | None = None,
    labels: PathLike | None = None,
    annotations: PathLike | None = None,
) -> Summary:
    """Score slides, folders of them or s3:// prefixes, writing predictions.csv, heat maps and report.html to `out`."""
    named = [source if source.startswith("s3://") else str(_existing(source)) for source in _listed(sources)]
    options = (_scale(mpp), _optional(labels), _optional(annotations))
    name = str(model)
    has_study = Path(study, "study.yaml").exists()
    is_exported = Path(name, "MLmodel").exists()
    if not is_exported and ((":" not in name and "/" in name) or (Path(name).is_dir() and not has_study)):
        raise SlideopsError(f"{model} is not a model's folder: it has no MLmodel file. `slideops export` writes one.")
    opened = None if is_exported and os.fspath(study) == "." and not has_study else _open(study)
    from .services.addresses import prefect_url
    from .services.error_translation import translating_errors

    if opened and prefect_url(opened) and not is_exported:
        with _flows_of(study, _TO_SCORE, changing=False) as root:
            from .flows import scoring

            return scoring.score(root, named, _absolute(out), name, *options)
    # A Prefect server of the study's own would take longer to start than a slide takes to score.
    with translating_errors(opened.root if opened else None):
        from .serving.scoring.choosing import chosen_model
        from .serving.scoring.sources import score_sources

        return score_sources(opened, chosen_model(opened, name), named, _absolute(out), *options)


def compare(
    study: PathLike = ".", *, recipes: Sequence[str] = (), quick: bool = False, out: PathLike | None = None
) -> Comparison:
    """Cross-validate recipes, by default all, on the same patient folds, and write one page on them."""
    with _flows_of(study, _TO_TRAIN) as root:
        from .flows import comparing

        return comparing.compare(root, list(recipes), quick, _optional(out))


def inspect(
    sources: Sources,
    *,
    mpp: float | None = None,
    overlay: PathLike | None = None,
    annotations: PathLike | None = None,
) -> Rows[Inspected]:
    """Report each slide's size, scale, tissue and cells. It needs no study."""
    from .slides.discovery import slides_in, with_annotations
    from .slides.inspection import inspect_slides

    slides = slides_in(_paths(sources), _scale(mpp))
    return Rows(inspect_slides(with_annotations(slides, _optional(annotations)), _optional(overlay)))


def embed(
    sources: Sources,
    out: PathLike,
    *,
    encoder: str = "resnet18.tv_in1k",
    weights: PathLike | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    cell_um: float | None = None,
    mpp: float | None = None,
    precision: str = "auto",
    stages: bool = False,
) -> Rows[Embedded]:
    """Write each slide's features to `out`/<slide_id>.h5. It needs no study."""
    from .features.encoders.named import scale_of
    from .features.settings import FeatureSettings
    from .features.source import embed
    from .features.store import Store
    from .services.error_translation import translating_errors
    from .slides.discovery import slides_in
    from .utils.settings import checked

    chosen = {"name": encoder, "weights": _optional(weights), "mean": mean, "std": std}
    cell_um = scale_of(encoder) if cell_um is None else cell_um
    settings = checked(
        FeatureSettings, encoder=chosen, cell_um=cell_um, precision=precision, stages=stages, stored_as="float32"
    )
    slides = slides_in(_paths(sources), _scale(mpp))
    _absolute(out).mkdir(parents=True, exist_ok=True)
    store = Store.with_encoders(_absolute(out), settings, by_slide_id=True)
    with translating_errors():
        return Rows(embed(slides, store))


def encoders() -> Rows[Listed]:
    """Return the named encoders, with their terms, size, scale and cost on this machine. It fetches nothing."""
    from .features.listing import list_encoders

    return Rows(list_encoders())


def embed_study(study: PathLike = ".", *, task: str | None = None) -> Rows[Embedded]:
    """Embed a study's slides ahead of a retrain. `task`, such as "3/8", or SLURM's job array names a share of them."""
    from .services.error_translation import translating_errors
    from .training.job_array import embed_share

    opened = _open(study)
    opened.require_writable()
    with translating_errors():
        return Rows(embed_share(opened, task))


def demo(folder: PathLike = "slideops-demo") -> tuple[Retrained, Summary]:
    """Make a study of synthetic slides, retrain it, and score slides that it has not seen."""
    from .demo.cohort import demo_study

    root = demo_study(Path(folder)).root
    with _flows_of(root, _TO_TRAIN):
        from .flows import retraining, scoring

        retrained = retraining.retrain(root)
        lab = root / "lab"
        return retrained, scoring.score(root, [str(lab / "unseen")], root / "results", labels=lab / "unseen.csv")


def ui(study: PathLike = ".", *, port: int = 5000) -> None:
    """Serve the MLflow UI on loopback, until interrupted."""
    with _registry_of(study) as registry:
        from .services.ui import serve_ui

        serve_ui(registry, port)


def review(results: PathLike | None = None, *, study: PathLike = ".", port: int = 8300) -> None:
    """Serve the viewer on loopback, over one folder of results or all the study's, until interrupted."""
    opened = _open(study)
    from .serving.review.server import serve_viewer

    with libraries_logging_to(opened.scratch):
        serve_viewer(opened, _optional(results), port)


def schedule(study: PathLike = ".", *, port: int = 4200) -> None:
    """Retrain, and score the inbox, at the times in study.yaml, until interrupted. `port` is the Prefect UI's."""
    opened = _open(study)
    opened.require_writable()
    from .flows.scheduling import serve_schedules

    serve_schedules(opened, port)


def doctor(study: PathLike = ".") -> Rows[Check]:
    """Check this machine and each configured service. The folder need not be a study."""
    from .doctor import checkup

    return Rows(checkup(_existing(os.fspath(study))))


@contextmanager
def _flows_of(study: PathLike, needed: Sequence[str], changing: bool = True) -> Iterator[Path]:
    from .services.prefect_server import orchestrated

    opened = _open(study)
    if changing:
        opened.require_writable()
    with orchestrated(opened, modules=needed):
        yield opened.root


@contextmanager
def _registry_of(study: PathLike) -> Iterator[Registry]:
    opened = _open(study)
    from .services.registry import Registry

    with libraries_logging_to(opened.scratch):
        yield Registry(opened)


def _open(study: PathLike) -> Study:
    from .cohort.study import Study

    return Study.open(Path(study))


def _listed(sources: Sources) -> list[str]:
    return [os.fspath(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def _paths(sources: Sources) -> list[Path]:
    return list(map(Path, _listed(sources)))


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def _optional(path: PathLike | None) -> Path | None:
    return None if path is None else _absolute(path)


def _existing(path: str) -> Path:
    if not Path(path).exists():
        raise SlideopsError(f"{path} does not exist. Check the path.")
    return Path(path).absolute()


def _scale(mpp: float | None) -> float | None:
    from .slides.slide import checked_mpp

    return None if mpp is None else checked_mpp(mpp)
