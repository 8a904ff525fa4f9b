"""A version's model card: what it was trained on, how well it does and where, and its limits. It names no patient."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ...evaluation.intervals import Interval, intervals
from ...evaluation.metrics import Predictions, headline, in_words, summary, why_undefined
from ...models.artifacts import OUT_OF_FOLD, PLAN, read_predictions, read_table
from ...services.registry import CARD, Registry
from ...utils.pages import templates_beside
from .held_out import HeldOutResults


@dataclass(frozen=True)
class Measured:
    cases: int
    patients: int
    counts: dict[str, int]  # by class
    unanswered: int
    metrics: dict[str, float | None]
    intervals: dict[str, Interval]
    why_undefined: str

    @classmethod
    def of(cls, predictions: Predictions) -> "Measured":
        patients, confusion = len(set(predictions.patients)), predictions.confusion().astype(int)
        counts = dict(zip(predictions.classes, confusion.sum(axis=1).tolist(), strict=True))
        bounds = intervals(predictions) if patients > 1 else {}
        unanswered, reason = int(confusion[:, -1].sum()), why_undefined(predictions)
        return cls(len(predictions.labels), patients, counts, unanswered, summary(predictions), bounds, reason)


@dataclass(frozen=True)
class Part:
    overall: Measured
    sites: dict[str, Measured]  # empty where no case names its site

    @classmethod
    def of(cls, predictions: Predictions, sites: NDArray[np.str_]) -> "Part":
        names = np.unique(sites).tolist() if any(sites) else []
        return cls(Measured.of(predictions), {name: Measured.of(predictions[sites == name]) for name in names})


def write_card(registry: Registry, version: ModelVersion, evaluated: HeldOutResults) -> None:
    plan = json.loads(registry.artifact(version, PLAN).read_text(encoding="utf-8"))
    table = registry.artifact(version, OUT_OF_FOLD)
    sets = {
        "Held out": (evaluated.held_out, evaluated.sites[evaluated.is_held_out]),
        "External": (evaluated.external, evaluated.sites[~evaluated.is_held_out]),
        "Out of fold": (read_predictions(table, plan["classes"]), read_table(table).site.to_numpy(str)),
    }
    sets = {name: (predictions, own) for name, (predictions, own) in sets.items() if len(own)}
    synthetic, encoder = bool(registry.study.settings.synthetic_slides), plan["recipe"]["features"]["encoder"]["name"]
    page = templates_beside(__file__).get_template("card.html")
    card = page.render(
        version=version.version,
        about=version.tags | {"study": registry.name, "run_id": version.run_id},
        date=datetime.now(UTC).date(),
        plan=plan,
        encoder=Path(encoder).name if Path(encoder).is_absolute() else encoder,
        classes=list(dict.fromkeys([*evaluated.predictions.classes, *plan["classes"]])),
        parts={name: Part.of(*own) for name, own in sets.items()},
        cv=json.loads(version.tags.get("cv", "{}")),
        uses=evaluated.uses,
        synthetic=synthetic,
    )
    registry.client.log_text(str(version.run_id), card, CARD)
    description = [
        f"Recipe {plan['recipe_name']}, on {'synthetic ' * synthetic}data version {plan['dataset_version'][:8]}.",
        *(f"{name}: {in_words(headline(predictions))}" for name, (predictions, _) in sets.items()),
        f"For research only. The model card is the run's {CARD}.",
    ]
    registry.client.update_model_version(registry.name, version.version, "\n\n".join(description))
