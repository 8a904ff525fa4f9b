"""What is known of each registered version: its lineage, its figures and the decisions on it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from mlflow.entities import Metric
from mlflow.entities.model_registry import ModelVersion
from numpy.typing import NDArray

from ..models.metrics import HEADLINE, Outcomes, summary, why_undefined
from ..services.registry import CARD, MODEL_FOLDER, Registry
from .decisions import Decision, history

_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auroc": "AUROC"}

Figures = dict[str, float | int | str | None]


@dataclass(frozen=True)
class VersionInfo:
    version: int
    champion: bool
    created: str
    run_id: str
    card: str  # where its model card is
    dataset_version: str
    recipe: str
    code_version: str
    seed: int
    cv: Figures  # out of fold, on the training patients
    test: Figures | None  # on the held-out patients, when it was last before the gate
    external: Figures | None
    decisions: list[Decision]


def figures(outcomes: Outcomes) -> Figures:
    measured = summary(outcomes)
    counts = {"cases": len(outcomes.labels), "patients": len(set(outcomes.patients))}
    return {name: measured[name] for name in HEADLINE} | counts | {"note": why_undefined(outcomes)}


def in_words(values: Figures) -> str:
    shown = ", ".join(
        f"{_NAMES[name]} {'undefined' if values[name] is None else f'{values[name]:.3f}'}" for name in HEADLINE
    )
    return f"{shown} on {values['cases']} cases from {values['patients']} patients. {values['note']}".strip()


def record_results(
    registry: Registry,
    version: ModelVersion,
    answers: Outcomes,
    held_out: NDArray[np.bool_],
    sites: NDArray[np.str_],
    uses: int,
) -> None:
    from .card import write_card

    parts = {"test": figures(answers[held_out]) | {"decisions_served": uses}}
    if not held_out.all():
        parts["external"] = figures(answers[~held_out])
    now = int(datetime.now(UTC).timestamp() * 1000)
    for part, values in parts.items():
        registry.client.set_model_version_tag(registry.name, version.version, part, json.dumps(values))
        metrics = [Metric(f"{part}_{n}", v, now, uses) for n in HEADLINE if isinstance(v := values[n], float)]
        registry.client.log_batch(str(version.run_id), metrics)
    write_card(registry, version, answers, held_out, sites, uses)


def list_versions(registry: Registry) -> list[VersionInfo]:
    """Newest first."""
    champion, decisions = registry.champion(), history(registry)
    return [
        VersionInfo(
            version=int(version.version),
            champion=champion is not None and int(champion.version) == int(version.version),
            created=datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
            run_id=str(version.run_id),
            card=str(version.source).removesuffix(MODEL_FOLDER) + CARD,
            dataset_version=version.tags.get("dataset_version", ""),
            recipe=version.tags.get("recipe", ""),
            code_version=version.tags.get("code_version", ""),
            seed=int(version.tags.get("seed", 0)),
            cv=json.loads(version.tags.get("cv", "{}")),
            test=json.loads(version.tags.get("test", "null")),
            external=json.loads(version.tags.get("external", "null")),
            decisions=[decision for decision in decisions if decision.version == int(version.version)],
        )
        for version in registry.versions()
    ]
