"""The registered model keeps the record of who made each version champion, or refused to, and why.

People edit its tags and move its alias in MLflow's pages. So each decision is shown in a tag of plain words, and kept
in one that those pages hide.
"""

import getpass
import json
import re
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from mlflow.exceptions import MlflowException
from pydantic import TypeAdapter, ValidationError

from ...errors import SlideopsError
from ...evaluation.metrics import Metrics
from ...services.addresses import local_path
from ...services.registry import CARD, CHAMPION, HIDDEN, MODEL_FOLDER, SITES, Registry

DECISION = "decision"  # the tag of a version on which a decision has been carried out
FORGOTTEN = "forgotten"  # the tag of a version that was trained on a patient who has since been forgotten
_CARRIED_OUT = f"{HIDDEN}carried_out"  # the number of the last decision that was
_NUMBERED = re.compile(rf"({re.escape(HIDDEN)})?{DECISION}\.([0-9]{{1,9}})")
_NO_CHAMPION = "retired"
_SOMEONE = "someone in MLflow"


@dataclass(frozen=True)
class Decision:
    version: int
    previous: int | None  # the champion at the time
    promoted: bool
    reason: str
    kind: Literal["gate", "forced", "rollback", "settings", "manual", "retired"] = "gate"
    dataset_version: str | None = None  # the study's at the time
    held_out_uses: int | None = None  # how many decisions held-out patients have now served
    evidence: dict[str, float] = field(default_factory=dict)
    author: str = field(default_factory=getpass.getuser)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    @property
    def outcome(self) -> str:
        return f"{'promoted' if self.promoted else 'not promoted'}: {self.reason}"


def deciding(registry: Registry) -> AbstractContextManager[object]:
    """The registry has no compare-and-swap, so the champion is read, judged and moved under one lock."""
    return registry.lock("promotion")


def history(registry: Registry) -> list[Decision]:
    return list(_recorded(_tags(registry)).values())


def carry_out(registry: Registry, decision: Decision) -> Decision:
    """Record first, so that no champion lacks a record. If this is then killed, `reconcile` finishes it."""
    taken = (int(found[2]) for key in _tags(registry) if (found := _NUMBERED.fullmatch(key)))
    number = max(taken, default=0) + 1
    _record(registry, number, decision)
    _apply(registry, number, decision)
    return decision


def reconcile(registry: Registry, dataset_version: str | None) -> None:
    """Make the record true, if a run was killed or someone has moved the alias by hand. The caller is `deciding`."""
    tags = _tags(registry)
    recorded = _recorded(tags)
    last = max(recorded, default=0)
    if f"{HIDDEN}{DECISION}.{last:06}" in tags and tags.get(_CARRIED_OUT) != str(last):
        _apply(registry, last, recorded[last])
    expected = _champion_after(list(recorded.values()))
    actual = registry.champion_number()
    if actual and actual != expected:
        reason = "it was made champion by hand, without the gate. `slideops rollback` undoes this"
        carry_out(registry, Decision(actual, expected, True, reason, "manual", dataset_version, author=_SOMEONE))
    elif expected and not actual:
        reason = "its alias was removed by hand, so no model is in service. `slideops rollback` restores it"
        carry_out(registry, Decision(expected, expected, False, reason, "retired", dataset_version, author=_SOMEONE))


def is_reconciled(registry: Registry) -> bool:
    return _champion_after(history(registry)) == registry.champion_number()


def roll_back(registry: Registry, dataset_version: str | None) -> Decision:
    """Restore whichever version the champion replaced. Doing so again goes further back."""
    with deciding(registry):
        reconcile(registry, dataset_version)
        past = history(registry)
        if not (current := registry.champion_number()):
            past = [own for own in past if own.kind == _NO_CHAMPION]
        else:
            past = [own for own in past if own.promoted and own.version == current and own.kind != "rollback"]
        if not past or past[-1].previous is None:
            raise SlideopsError(
                f"Version {current or registry.version(CHAMPION)} replaced no champion, so there is none to restore. "
                "`slideops promote VERSION --force` makes any version champion."
            )
        restored = registry.version(str(past[-1].previous))
        refuse_forgotten(restored.version, restored.tags)
        undone = f"rolled back from version {current}" if current else "it was restored"
        reason = f"{undone}. It stays until the data change, or until `slideops promote` replaces it"
        return carry_out(registry, Decision(int(restored.version), current, True, reason, "rollback", dataset_version))


def refuse_forgotten(version: str, tags: dict[str, str]) -> None:
    if FORGOTTEN in tags:
        raise SlideopsError(
            f"Version {version} was trained on a patient who has been forgotten. Run `slideops retrain`."
        )


def _tags(registry: Registry) -> dict[str, str]:
    return dict(model.tags) if (model := registry.model) else {}


def _recorded(tags: dict[str, str]) -> dict[int, Decision]:
    """Release 0.1.0 kept each in the tag that is shown. What people have typed there is no decision."""
    decisions = {}
    for key in sorted(tags):
        with suppress(ValidationError):
            if found := _NUMBERED.fullmatch(key):
                decisions[int(found[2])] = _PARSER.validate_json(tags[key])
    return dict(sorted(decisions.items()))


def _champion_after(decisions: list[Decision]) -> int | None:
    moves = [own for own in decisions if own.promoted or own.kind == _NO_CHAMPION]
    return moves[-1].version if moves and moves[-1].promoted else None


def _record(registry: Registry, number: int, decision: Decision) -> None:
    tags = _tags(registry)
    earlier = {n: own for n, own in _recorded(tags).items() if f"{HIDDEN}{DECISION}.{n:06}" not in tags}
    for index, own in (earlier | {number: decision}).items():
        key = f"{DECISION}.{index:06}"
        words = f"{own.time[:10]}, {own.author}: version {own.version} {own.outcome}."
        registry.client.set_registered_model_tag(registry.name, HIDDEN + key, json.dumps(asdict(own)))
        registry.client.set_registered_model_tag(registry.name, key, words)


def _apply(registry: Registry, number: int, decision: Decision) -> None:
    client = registry.client
    name = registry.name
    if decision.promoted:
        client.set_registered_model_alias(name, CHAMPION, str(decision.version))
    elif decision.kind == _NO_CHAMPION and registry.champion_number():
        client.delete_registered_model_alias(name, CHAMPION)
    marks = {decision.version: decision.outcome}
    if decision.promoted and decision.previous:
        how = "rolled back to" if decision.kind == "rollback" else "replaced by"
        marks[decision.previous] = f"no longer the champion: {how} version {decision.version}"
    for version, words in marks.items():
        with suppress(MlflowException):  # someone may have deleted that version
            client.set_model_version_tag(name, str(version), DECISION, words)
    client.set_registered_model_tag(name, _CARRIED_OUT, str(number))


_PARSER = TypeAdapter(Decision)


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
    forgotten: bool = False  # it was trained on a patient who has since been forgotten
    # Where the table names sites: the out-of-fold figures `by_patient` and `by_site`, and `findings` on them.
    sites: dict[str, Any] | None = None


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
            forgotten=FORGOTTEN in version.tags,
            sites=json.loads(version.tags.get(SITES, "null")),
        )
        for version in registry.versions()
    ]
