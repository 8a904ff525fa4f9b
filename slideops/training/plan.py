"""Everything that decides what a training run produces."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..cohort.dataset import Dataset, Entry
from ..cohort.severity import present_classes
from ..cohort.splits import EXTERNAL
from ..cohort.study import Study
from ..errors import SlideopsError
from ..features.store import Embedded
from ..features.weights import Weights
from ..files import digest_of
from ..models.method import Case, Context
from ..models.recipes import Recipe, load_recipe
from ..settings import Settings
from ..slides.facts import PREPROCESSING_VERSION
from ..version import VERSION


def study_recipe(study: Study, name: str, quick: bool = False) -> Recipe:
    """With the study's own changes, its region, and its paths made absolute."""
    settings: dict[str, Any] = load_recipe(name, study.settings.recipes, quick).model_dump()
    features, encoder = settings["features"], settings["features"]["encoder"]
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
    positive_class: str
    by_patient: bool
    annotation_classes: dict[str, str]
    target_sensitivity: float | None
    review_below: float

    @classmethod
    def of(cls, study: Study, dataset: Dataset, name: str, recipe: Recipe) -> "Plan":
        settings = study.settings
        classes = present_classes((e.label for e in dataset.entries if e.side != EXTERNAL), settings.classes)
        if settings.target_sensitivity and len(classes) != 2:
            raise SlideopsError(f"target_sensitivity needs two classes, and the study has {len(classes)}. Remove it.")
        if settings.target_sensitivity and settings.positive_class not in (None, *classes):
            raise SlideopsError(f"positive_class in study.yaml must be one of {', '.join(classes)}.")
        return cls(
            dataset_version=dataset.version,
            recipe_name=name,
            recipe=recipe,
            classes=classes,
            positive_class=settings.positive_class if settings.positive_class in classes else classes[-1],
            by_patient=settings.labels_belong_to == "patient",
            **settings.model_dump(include={"seed", "annotation_classes", "target_sensitivity", "review_below"}),
        )

    def key(self, weights: Weights, failed: Iterable[str]) -> str:
        """Equal for two runs that would train the same model."""
        plan = self.model_dump(exclude={"recipe": {"description": True, "features": {"encoder"}}})
        return digest_of(plan, weights.config, sorted(failed), VERSION, PREPROCESSING_VERSION)

    def context(self, weights: Weights) -> Context:
        return Context(self.classes, self.recipe.embedding, weights, self.seed, self.annotation_classes)

    def cases(self, slides: Iterable[tuple[Entry, Embedded]]) -> list[Case]:
        groups = defaultdict(list)
        for entry, slide in slides:
            if not slide.error:
                groups[entry.patient if self.by_patient else entry.slide.slide_id].append((entry, slide))
        return [
            Case(name, tuple(slide for _, slide in group), first.patient, self.classes.index(first.label), first.site)
            for name, group in groups.items()
            for first, _ in group[:1]
        ]
