"""Everything that decides what a training run produces."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..cohort.dataset import Dataset, Entry, cases_of
from ..cohort.splits import EXTERNAL
from ..cohort.study import Study
from ..errors import SlideopsError
from ..evaluation.metrics import Integers
from ..features.encoders.encoder import Weights
from ..features.store import Embedded
from ..models.method import Case, Context
from ..models.recipes import Recipe, load_recipe
from ..models.targets.severity import arrange_classes, respelled
from ..slides.slide import PREPROCESSING_VERSION
from ..utils.hashing import digest_of
from ..utils.settings import Settings
from ..version import VERSION, code_version
from .trial import Job


def study_recipe(study: Study, name: str, quick: bool = False) -> Recipe:
    """With the study's own changes, its region, and its paths made absolute."""
    settings: dict[str, Any] = load_recipe(name, study.settings.recipes, quick).model_dump()
    features, encoder = settings["features"], settings["features"]["encoder"]
    if features["region"] and features["region"] != study.settings.region_names:
        raise SlideopsError(f"The recipe '{name}' sets features.region, which comes from `region` in study.yaml.")
    features["region"] = study.settings.region_names
    encoder["weights"] = encoder["weights"] and study.locate(encoder["weights"])
    if (study.root / encoder["name"]).is_dir():
        encoder["name"] = str(study.root / encoder["name"])
    return Recipe.model_validate(settings)


class Plan(Settings):
    dataset_version: str
    recipe_name: str
    recipe: Recipe
    seed: int
    classes: tuple[str, ...]
    ordered: bool = True  # the classes go from least to most severe
    positive_class: str
    by_patient: bool
    annotation_classes: dict[str, str]
    target_sensitivity: float | None
    review_below: float

    @classmethod
    def of(cls, study: Study, dataset: Dataset, name: str, recipe: Recipe) -> "Plan":
        settings = study.settings
        classes, ordered = arrange_classes((e.label for e in dataset.entries if e.split != EXTERNAL), settings.classes)
        if settings.target_sensitivity and len(classes) != 2:
            raise SlideopsError(f"target_sensitivity needs two classes, and the study has {len(classes)}. Remove it.")
        [positive] = respelled([settings.positive_class or (classes[-1] if ordered else "")], classes)
        if settings.target_sensitivity and positive not in classes:
            raise SlideopsError(f"target_sensitivity needs a positive_class in study.yaml: {' or '.join(classes)}.")
        return cls(
            dataset_version=dataset.version,
            recipe_name=name,
            recipe=recipe,
            classes=classes,
            ordered=ordered,
            positive_class=positive if positive in classes else classes[-1],
            by_patient=settings.by_patient,
            **settings.model_dump(include={"seed", "annotation_classes", "target_sensitivity", "review_below"}),
        )

    def key(self, weights: Weights, failed: Iterable[str]) -> str:
        """Equal for two runs that would train the same model."""
        plan = self.model_dump(exclude={"recipe": {"description": True, "features": {"encoder"}}})
        return digest_of(plan, weights.config, sorted(failed), VERSION, PREPROCESSING_VERSION)

    @property
    def lineage(self) -> dict[str, str]:
        return {
            "dataset_version": self.dataset_version,
            "recipe": self.recipe_name,
            "code_version": code_version(),
            "seed": str(self.seed),
        }

    def job(self, cases: list[Case], weights: Weights) -> Job:
        for index, name in enumerate(self.classes):
            if len({case.patient for case in cases if case.label == index}) < 2:
                raise SlideopsError(
                    f"Fewer than two training patients of class '{name}' could be embedded. Mend their slides."
                )
        context = Context(
            self.classes, self.recipe.embedding, weights, self.seed, self.annotation_classes, self.ordered
        )
        return Job(self.recipe.method, context, cases, patient_folds(cases, self.recipe.folds, self.seed))

    def cases(self, embedded: Mapping[Entry, Embedded]) -> list[Case]:
        usable = (entry for entry, result in embedded.items() if not result.error)
        return [
            Case(name, tuple(embedded[e] for e in own), own[0].patient, self.classes.index(own[0].label), own[0].site)
            for name, own in cases_of(usable, self.by_patient).items()
        ]


def patient_folds(cases: Sequence[Case], count: int, seed: int) -> Integers:
    """The fold of each case. Patients stay whole, and each class is spread as evenly as they allow."""
    patients, patient_of = np.unique([case.patient for case in cases], return_inverse=True)
    held = np.zeros((len(patients), max(case.label for case in cases) + 1))
    np.add.at(held, (patient_of, np.array([case.label for case in cases])), 1)
    held /= np.maximum(held.sum(axis=0), 1)
    shuffled = np.random.default_rng(seed).permutation(len(patients))
    filled, fold_of = np.zeros((min(count, len(patients)), held.shape[1])), np.zeros(len(patients), np.int64)
    # The largest shares go first, each where its classes are scarcest.
    for patient in shuffled[np.argsort(-held[shuffled].max(axis=1).round(1), kind="stable")]:
        fold_of[patient] = np.argmin(filled @ held[patient] + 1e-9 * filled.sum(axis=1))
        filled[fold_of[patient]] += held[patient]
    return fold_of[patient_of]
