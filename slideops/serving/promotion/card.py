"""A model card says what a version was trained on, how well it does and where, and its limits. It names no patient."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...cohort.study import Study
from ...errors import SlideopsError
from ...evaluation.intervals import Interval
from ...evaluation.metrics import Predictions, defined, in_words
from ...models.artifacts import OUT_OF_FOLD, PLAN, read_predictions, read_table
from ...models.recipes import Recipe
from ...models.targets.target import Target, stored_target
from ...services.registry import CARD, Registry
from ...utils.pages import templates_beside
from .held_out import HeldOutResults


@dataclass(frozen=True)
class Measured:
    cases: int
    patients: int
    counts: dict[str, int]  # by class
    metrics: dict[str, float | None]
    intervals: dict[str, Interval]
    caveat: str
    sites: dict[str, "Measured"]  # empty where no case names its site

    @classmethod
    def of(cls, target: Target, predictions: Predictions, sites: NDArray[np.str_] | None = None) -> "Measured":
        patients = len(set(predictions.patients))
        named = np.unique(sites).tolist() if sites is not None and any(sites) else []
        return cls(
            cases=len(predictions.labels),
            patients=patients,
            counts={name: int(sum(predictions.labels == index)) for index, name in enumerate(predictions.classes)},
            metrics=defined(target.measure(predictions)),
            intervals=target.intervals(predictions) if patients > 1 else {},
            caveat=target.caveat(predictions),
            sites={name: cls.of(target, predictions[sites == name]) for name in named},
        )


def card_of(study: Study, registry: Registry, version: ModelVersion) -> str:
    """A version whose card the gate never wrote, or that has lost it, has only its out-of-fold figures."""
    if "test" in version.tags:
        with suppress(SlideopsError):
            return registry.artifact(version, CARD).read_text(encoding="utf-8")
    return _card(study, registry, version, None)[0]


def write_card(study: Study, registry: Registry, version: ModelVersion, evaluated: HeldOutResults) -> None:
    card, description = _card(study, registry, version, evaluated)
    registry.client.log_text(str(version.run_id), card, CARD)
    registry.describe(version.version, description)


def _card(study: Study, registry: Registry, version: ModelVersion, evaluated: HeldOutResults | None) -> tuple[str, str]:
    """Return the page, and a few lines that sum it up."""
    synthetic = bool(study.settings.synthetic_slides)
    plan = json.loads(registry.artifact(version, PLAN).read_text(encoding="utf-8"))
    target = stored_target(plan)
    table = registry.artifact(version, OUT_OF_FOLD)
    sets = {}
    if evaluated:
        sets["Held out"] = (evaluated.held_out, evaluated.sites[evaluated.is_held_out])
        sets["External"] = (evaluated.external, evaluated.sites[~evaluated.is_held_out])
    sets["Out of fold"] = (read_predictions(table, target), read_table(table).site.to_numpy(str))
    sets = {name: (predictions, own) for name, (predictions, own) in sets.items() if len(own)}
    page = templates_beside(__file__).get_template("card.html")
    card = page.render(
        version=version.version,
        about=version.tags | {"study": registry.name, "run_id": version.run_id},
        date=datetime.now(UTC).date(),
        plan=plan,
        target=target.model_dump(),
        headline=target.headline,
        encoder=Recipe.model_validate(plan["recipe"]).encoder_names,
        classes=(evaluated.target if evaluated else target).classes,
        parts={name: Measured.of(target, *own) for name, own in sets.items()},
        cv=json.loads(version.tags.get("cv", "{}")),
        uses=evaluated.uses if evaluated else 0,
        synthetic=synthetic,
    )
    data = "synthetic data" if synthetic else "data"
    description = [
        f"Recipe {plan['recipe_name']}, on {data} version {plan['dataset_version'][:8]}.",
        *(f"{name}: {in_words(target.metrics(predictions))}" for name, (predictions, _) in sets.items()),
        f"For research only. The model card is the run's {CARD}.",
    ]
    return card, "\n\n".join(description)
