"""A plan holds everything that decides what a training run produces."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ..cohort.dataset import Dataset, Entry, cases_of
from ..cohort.study import Study
from ..cohort.tables.values import EXTERNAL
from ..errors import SlideopsError
from ..evaluation.metrics import Integers
from ..features.encoders.encoder import Encoder, fetch_encoders
from ..features.store import Embedded, Store
from ..models.method import Case, Context, labels_of
from ..models.recipes import METHODS, Recipe, learns_order, load_recipe
from ..models.targets.target import AnyTarget, stored_target
from ..slides.slide import PREPROCESSING_VERSION
from ..utils.hashing import digest_of
from ..utils.settings import Settings
from ..version import VERSION, code_version
from .folds import patient_folds, site_folds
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
    folds_by: Literal["patient", "site"] = "patient"

    @classmethod
    def of(cls, study: Study, dataset: Dataset, name: str, recipe: Recipe) -> Plan:
        settings = study.settings
        target = settings.target_for([entry.label for entry in dataset.entries if entry.split != EXTERNAL])
        target.check()
        if recipe.needs_classes and not target.classes:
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
            folds_by=settings.folds_by,
        )

    @classmethod
    def read(cls, path: Path) -> Plan:
        stored = json.loads(path.read_bytes())
        return cls(
            **{key: stored[key] for key in cls.model_fields if key in stored} | {"target": stored_target(stored)}
        )

    def encoders(self) -> dict[float, Encoder]:
        """Fetch those of the recipe's views, by cell size."""
        return fetch_encoders(self.recipe.views, self.recipe.features.precision)

    def key(self, failed: Iterable[str]) -> str:
        """It is equal for two runs that would train the same model."""
        paths: Any = {"encoder": True, "views": {"__all__": {"encoder"}}}
        plan = self.model_dump(exclude={"recipe": {"description": True, "features": paths}, "target": True})
        # The target's other settings reach a trained model as it is. Only some methods learn the order of the classes.
        learnt = (self.target.classes, self.target.ordered) if learns_order(self.recipe.method, self.target) else None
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
        if len({case.patient for case in cases}) < 2:
            raise SlideopsError("Fewer than two training patients could be embedded. Mend their slides.")
        for name in self.target.classes:
            if len({case.patient for case, own in zip(cases, strata, strict=True) if own == name}) < 2:
                raise SlideopsError(
                    f"Fewer than two training patients of '{name}' could be embedded. Mend their slides."
                )
        pretrained = next(iter(self.encoders().values())) if METHODS[self.recipe.method].fine_tunes else None
        context = Context(self.target, self.recipe.embedding, pretrained, self.seed, self.annotation_classes)
        try:
            return Job(self.recipe.method, context, cases, self.folds(cases, self.folds_by))
        except SlideopsError as error:
            raise SlideopsError(f"study.yaml says `folds_by: site`, but {error}. Make it `patient`.") from None

    def folds(self, cases: Sequence[Case], by: str) -> Integers:
        strata = self.target.strata(labels_of(cases))
        if by == "site":
            return site_folds(cases, strata, self.target.classes, self.recipe.folds, self.seed)
        return patient_folds([case.patient for case in cases], strata, self.recipe.folds, self.seed)

    def cases(self, embedded: Mapping[Entry, Embedded]) -> list[Case]:
        usable = (entry for entry, result in embedded.items() if not result.error)
        return [
            Case(name, tuple(embedded[e] for e in own), own[0].patient, self.target.encode(own[0].label), own[0].site)
            for name, own in cases_of(usable, self.by_patient).items()
        ]
