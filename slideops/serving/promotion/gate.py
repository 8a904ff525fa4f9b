"""A challenger is put before the gate, and the verdict is carried out."""

from mlflow.entities.model_registry import ModelVersion

from ...cohort.dataset import Dataset
from ...cohort.study import Study
from ...services.registry import Registry
from .card import write_card
from .decisions import DECISION, Decision, carry_out, deciding, history, mark
from .held_out import HeldOutEvaluation


def promote(study: Study, registry: Registry, version: ModelVersion, dataset: Dataset, force: bool = False) -> Decision:
    number = int(version.version)
    with deciding(registry):
        while (previous := registry.champion_number()) != number:
            decision = _decide(study, registry, version, previous, dataset, force)
            # The lock is this folder's. A clone elsewhere may have moved the champion while the models were scoring.
            if registry.champion_number() == previous:
                return carry_out(registry, decision)
        if DECISION not in registry.version(str(number)).tags and (past := history(registry)):
            mark(registry, past[-1])
    return Decision(number, number, False, "it is already the champion")


def _decide(
    study: Study, registry: Registry, version: ModelVersion, previous: int | None, dataset: Dataset, force: bool
) -> Decision:
    evaluation = HeldOutEvaluation(study, registry, version, previous, dataset)
    # Even under --force it is loaded and scores, so that a champion always can.
    evaluated = evaluation.assess(uses=1 + sum(past.held_out_uses is not None for past in history(registry)))
    evaluated.record(registry, version)
    write_card(study, registry, version, evaluated)
    verdict = evaluation.judge(evaluated.held_out)
    forced = force and not verdict.promote
    return Decision(
        version=int(version.version),
        previous=previous,
        promoted=verdict.promote or forced,
        reason=f"forced, though {verdict.reason}" if forced else verdict.reason,
        kind="forced" if forced else "gate",
        dataset_version=dataset.version,
        held_out_uses=evaluated.uses,
        evidence=verdict.evidence,
    )
