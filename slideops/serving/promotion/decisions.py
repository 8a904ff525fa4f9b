"""The registered model keeps the record of who made each version champion, or refused to, and why."""

import getpass
import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal

from ...errors import SlideopsError
from ...evaluation.metrics import Metrics
from ...services.addresses import local_path
from ...services.registry import CARD, CHAMPION, MODEL_FOLDER, Registry

DECISION = "decision"  # the tag of a version on which a decision has been carried out


@dataclass(frozen=True)
class Decision:
    version: int
    previous: int | None  # the champion at the time
    promoted: bool
    reason: str
    kind: Literal["gate", "forced", "rollback"] = "gate"
    dataset_version: str | None = None  # whose held-out patients were used
    held_out_uses: int | None = None  # how many decisions held-out patients have now served
    evidence: dict[str, float] = field(default_factory=dict)
    author: str = field(default_factory=getpass.getuser)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


def deciding(registry: Registry) -> AbstractContextManager[object]:
    """The registry has no compare-and-swap, so the champion is read, judged and moved under one lock."""
    return registry.lock("promotion")


def history(registry: Registry) -> list[Decision]:
    tags = model.tags if (model := registry.model) else {}
    return [Decision(**json.loads(tags[key])) for key in sorted(tags) if key.startswith(f"{DECISION}.")]


def carry_out(registry: Registry, decision: Decision) -> Decision:
    """Record first, so that no champion lacks a record. Mark last, so that a run killed between decides again."""
    client = registry.client
    name = registry.name
    version = str(decision.version)
    client.set_registered_model_tag(name, f"{DECISION}.{len(history(registry)) + 1:06}", json.dumps(asdict(decision)))
    if decision.promoted:
        client.set_registered_model_alias(name, CHAMPION, version)
    mark(registry, decision)
    return decision


def mark(registry: Registry, decision: Decision) -> None:
    outcome = f"{'promoted' if decision.promoted else 'not promoted'}: {decision.reason}"
    registry.client.set_model_version_tag(registry.name, str(decision.version), DECISION, outcome)


def roll_back(registry: Registry) -> Decision:
    """Restore whichever version the champion replaced. Doing so again goes further back."""
    with deciding(registry):
        current = int(registry.version(CHAMPION).version)
        crownings = [d for d in history(registry) if d.promoted and d.version == current and d.kind != "rollback"]
        if not crownings or crownings[-1].previous is None:
            raise SlideopsError(
                f"Version {current} replaced no champion, so there is none to restore. "
                "`slideops promote VERSION --force` makes any version champion."
            )
        restored = int(registry.version(str(crownings[-1].previous)).version)
        return carry_out(registry, Decision(restored, current, True, f"rolled back from version {current}", "rollback"))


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
    cv: Metrics  # out of fold, on the training patients
    test: Metrics | None  # on the held-out patients, when it was last before the gate
    external: Metrics | None
    decisions: list[Decision]


def list_versions(registry: Registry) -> list[VersionInfo]:
    """The newest comes first."""
    champion = registry.champion_number()
    decisions = history(registry)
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
