"""Everything that decides what a training run produces."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..cohort.dataset import Dataset, Entry, cases_of
from ..cohort.severity import arrange_classes, respelled
from ..cohort.splits import EXTERNAL
from ..cohort.study import Study
from ..digests import digest_of
from ..errors import SlideopsError
from ..features.store import Embedded
from ..features.weights import Weights
from ..models.folds import patient_folds
from ..models.method import Case, Context
from ..models.recipes import Recipe, load_recipe
from ..settings import Settings
from ..slides.facts import PREPROCESSING_VERSION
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
        classes, ordered = arrange_classes((e.label for e in dataset.entries if e.side != EXTERNAL), settings.classes)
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
