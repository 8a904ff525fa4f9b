"""What is known of each registered version: its lineage, its figures and the decisions on it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from ..services.addresses import local_path
from ..services.registry import CARD, MODEL_FOLDER, Registry
from .decisions import Decision, history
from .figures import Figures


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


def list_versions(registry: Registry) -> list[VersionInfo]:
    """Newest first."""
    champion, decisions = registry.champion_number(), history(registry)
    return [
        VersionInfo(
            version=int(version.version),
            champion=champion == int(version.version),
            created=datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
            run_id=str(version.run_id),
            card=str(local_path(str(version.source)) or version.source).removesuffix(MODEL_FOLDER) + CARD,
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
