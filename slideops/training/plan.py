"""A plan holds everything that decides what a training run produces."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..cohort.dataset import Dataset, Entry, cases_of
from ..cohort.splits import EXTERNAL
from ..cohort.study import Study
from ..errors import SlideopsError
from ..evaluation.metrics import Integers
from ..features.encoders.encoder import Encoder, fetch_encoders
from ..features.store import Embedded, Store
from ..models.method import Case, Context, labels_of
from ..models.recipes import METHODS, Recipe, load_recipe
from ..models.targets.target import AnyTarget, stored_target
from ..slides.slide import PREPROCESSING_VERSION
from ..utils.hashing import digest_of
from ..utils.settings import Settings
from ..version import VERSION, code_version
from .trial import Job


def study_recipe(study: Study, name: str, quick: bool = False) -> Recipe:
    """Return the recipe with the study's own changes and region, and with its paths made absolute."""
    settings: dict[str, Any] = load_recipe(
        name, study.settings.recipes, quick, study.settings.imported_features
    ).model_dump()
    features = settings["features"]
    if features["region"] and features["region"] != study.settings.region_names:
        raise SlideopsError(f"The recipe '{name}' sets features.region, which comes from `region` in study.yaml.")
    features["region"] = study.settings.region_names
    for encoder in (own["encoder"] for own in (features, *features["views"])):
        encoder["weights"] = encoder["weights"] and study.locate(encoder["weights"])
        if (study.root / encoder["name"]).is_dir():
            encoder["name"] = str(study.root / encoder["name"])
    return Recipe.model_validate(settings)


def store_for(recipe: Recipe, folder: Path) -> Store:
    views = recipe.views if METHODS[recipe.method].reads == "features" else []
    return Store(folder, recipe.embedding, fetch_encoders(views, recipe.features.precision))


class Plan(Settings):
    dataset_version: str
    recipe_name: str
    recipe: Recipe
    seed: int
    target: AnyTarget
    by_patient: bool
    annotation_classes: dict[str, str]

    @classmethod
    def of(cls, study: Study, dataset: Dataset, name: str, recipe: Recipe) -> "Plan":
        settings = study.settings
        target = settings.target_for([entry.label for entry in dataset.entries if entry.split != EXTERNAL])
        target.check()
        if not target.classes and METHODS[recipe.method].reads != "features":
            raise SlideopsError(f"The recipe '{name}' predicts only classes. Choose another.")
        if study.bucket and METHODS[recipe.method].reads == "pixels":
            raise SlideopsError(f"The recipe '{name}' reads every slide again and again, so they must be on a disk.")
        features = recipe.features.model_dump() | {"imported": dataset.feature_kind}
        recipe = Recipe.model_validate(recipe.model_dump() | {"features": features})
        return cls(
            dataset_version=dataset.version,
            recipe_name=name,
            recipe=recipe,
            seed=settings.seed,
            target=target,
            by_patient=settings.by_patient,
            annotation_classes=settings.annotation_classes,
        )

    @classmethod
    def read(cls, path: Path) -> "Plan":
        stored = json.loads(path.read_bytes())
        return cls(**{key: stored[key] for key in cls.model_fields if key != "target"}, target=stored_target(stored))

    def encoders(self) -> dict[float, Encoder]:
        """Fetch those of the recipe's views, by cell size."""
        return fetch_encoders(self.recipe.views, self.recipe.features.precision)

    def key(self, failed: Iterable[str]) -> str:
        """It is equal for two runs that would train the same model."""
        paths: Any = {"encoder": True, "views": {"__all__": {"encoder"}}}
        plan = self.model_dump(exclude={"recipe": {"description": True, "features": paths}, "target": True})
        # The target's other settings reach a trained model as it is. Only some methods learn the order of the classes.
        learnt = (self.target.classes, self.target.ordered) if METHODS[self.recipe.method].fine_tunes else None
        plan["target"] = [self.target.kind, learnt]
        configs = [encoder.config for encoder in self.encoders().values()]
        return digest_of(plan, configs, sorted(failed), VERSION, PREPROCESSING_VERSION)

    @property
    def lineage(self) -> dict[str, str]:
        return {
            "dataset_version": self.dataset_version,
            "recipe": self.recipe_name,
            "code_version": code_version(),
            "seed": str(self.seed),
        }

    def job(self, cases: list[Case]) -> Job:
        strata = self.target.strata(labels_of(cases))
        for name in (*self.target.classes, *set(strata)):
            if len({case.patient for case, own in zip(cases, strata, strict=True) if own == name}) < 2:
                raise SlideopsError(
                    f"Fewer than two training patients of '{name}' could be embedded. Mend their slides."
                )
        pretrained = next(iter(self.encoders().values())) if METHODS[self.recipe.method].fine_tunes else None
        context = Context(self.target, self.recipe.embedding, pretrained, self.seed, self.annotation_classes)
        folds = patient_folds([case.patient for case in cases], strata, self.recipe.folds, self.seed)
        return Job(self.recipe.method, context, cases, folds)

    def cases(self, embedded: Mapping[Entry, Embedded]) -> list[Case]:
        usable = (entry for entry, result in embedded.items() if not result.error)
        return [
            Case(name, tuple(embedded[e] for e in own), own[0].patient, self.target.encode(own[0].label), own[0].site)
            for name, own in cases_of(usable, self.by_patient).items()
        ]


def patient_folds(patient_ids: Sequence[str], strata: Sequence[object], count: int, seed: int) -> Integers:
    """Return the fold of each case. Patients stay whole, and each stratum is spread as evenly as they allow."""
    patients, patient_of = np.unique(patient_ids, return_inverse=True)
    names, stratum_of = np.unique(np.array(strata), return_inverse=True)
    held = np.zeros((len(patients), len(names)))
    np.add.at(held, (patient_of, stratum_of), 1)
    held /= np.maximum(held.sum(axis=0), 1)
    shuffled = np.random.default_rng(seed).permutation(len(patients))
    filled = np.zeros((min(count, len(patients)), held.shape[1]))
    fold_of = np.zeros(len(patients), np.int64)
    # The largest shares go first, each where its classes are scarcest.
    for patient in shuffled[np.argsort(-held[shuffled].max(axis=1).round(1), kind="stable")]:
        fold_of[patient] = np.argmin(filled @ held[patient] + 1e-9 * filled.sum(axis=1))
        filled[fold_of[patient]] += held[patient]
    return fold_of[patient_of]
