"""A report needs no server. Its learning curve is the one part that trains, on features that are already stored."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd

from ..cohort.dataset import LABELS, Dataset
from ..cohort.lab import Lab
from ..cohort.study import Study
from ..cohort.tables.values import TRAIN
from ..cohort.versioning.versions import pinned_version
from ..errors import SlideopsError
from ..models.artifacts import PLAN, answers_of, classes_in
from ..models.method import Case, labels_of
from ..models.recipes import METHODS
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..services.registry import CHAMPION, Registry
from ..serving.paper.figures import LearningCurve
from ..serving.paper.report import Report, write_report
from ..training.folds import patient_folds
from ..training.plan import Plan, store_for
from ..utils.logging import advance

_EIGHTHS = (1, 2, 4, 8)  # of the patients
_FEWEST_PATIENTS = 10


def report(study: Study, registry: Registry, name: str | None, out: Path) -> Report:
    """With no version named, it is the champion or, where there is none, the newest."""
    usual = registry.champion_number() or next((own.version for own in registry.versions()), CHAMPION)
    version = registry.version(name or str(usual))
    if not (study.data / LABELS).exists():
        raise SlideopsError("The study's data are not on this machine yet. `slideops validate` brings them.")
    dataset = Dataset.read(study, pinned_version(study) or "")
    plan = Plan.read(registry.artifact(version, PLAN))
    return write_report(study, registry, version, dataset, out, partial(_learning_curve, study, dataset, plan))


def _learning_curve(
    study: Study, dataset: Dataset, plan: Plan, params: Mapping[str, Any], reported: pd.DataFrame
) -> LearningCurve:
    none = "There is no learning curve by the number of patients, since"
    if METHODS[plan.recipe.method].reads != "features":
        return LearningCurve([], pd.DataFrame(), f"{none} this recipe does not learn from stored features.")
    training = reported[reported.split == TRAIN]
    # The classes may have been renamed since.
    names = dict(zip(plan.target.classes, classes_in(reported), strict=False))
    plan = plan.model_copy(update={"target": plan.target.renamed(names)})
    cases = _stored_cases(study, dataset, plan, training)
    if len(cases) < len(training) / 2:
        return LearningCurve([], pd.DataFrame(), f"{none} the study no longer has the features of this version.")
    patients = [case.patient for case in cases]
    eighth = patient_folds(patients, plan.target.strata(labels_of(cases)), max(_EIGHTHS), plan.seed)
    points = []
    tables = []
    for done, count in enumerate(_EIGHTHS, 1):
        some = list(compress(cases, eighth < count))
        if (size := len({case.patient for case in some})) >= _FEWEST_PATIENTS:
            with suppress(SlideopsError):  # so few may lack a class
                job = plan.job(some)
                *_, scores = job.method_with(dict(params)).fit(job.cases, job.folds)
                points.append(job.predictions(scores))
                columns = {"patients": size, "case": [case.name for case in some], "patient_id": points[-1].patients}
                tables.append(pd.DataFrame(columns | answers_of(plan.target, points[-1])))
        advance("Learning curve", done, len(_EIGHTHS))
    if len(points) < 2:
        return LearningCurve([], pd.DataFrame(), f"{none} there are too few.")
    return LearningCurve(points, pd.concat(tables))


def _stored_cases(study: Study, dataset: Dataset, plan: Plan, training: pd.DataFrame) -> list[Case]:
    """Return the version's training cases that the study still has, under the labels that the version learnt."""
    store = store_for(plan.recipe, study.features)
    name_of = "patient_id" if plan.by_patient else "slide_id"
    labels = dict(zip(training[name_of], training.label, strict=True))
    entries = [
        replace(entry, label=labels[name])
        for entry in dataset.entries
        if (name := entry.patient if plan.by_patient else entry.slide.slide_id) in labels
        and (store.settings.imported or store.find(entry.slide, entry.slide.mpp or 0, store.settings.cell_um))
    ]
    embedded = embed_dataset([entry.slide for entry in entries], store, Lab(study), Cluster(None))
    return plan.cases(dict(zip(entries, embedded, strict=True)))
