"""Puts a challenger before the gate, and carries out the verdict."""

from dataclasses import replace

import numpy as np
from mlflow.entities.model_registry import ModelVersion

from ..cohort.dataset import Dataset
from ..cohort.severity import present_classes
from ..cohort.splits import EXTERNAL, TEST
from ..errors import SlideopsError
from ..models.artifacts import FIXED_OUT_OF_FOLD, read_outcomes
from ..models.metrics import Outcomes
from ..services.registry import Registry
from .decisions import DECISION, Decision, carry_out, deciding, history, mark
from .evaluation import evaluate, unseen_cases
from .gate import FEW_PATIENTS, Verdict, beats_champion, beats_chance
from .loading import StoredModel
from .results import record_results


def promote(registry: Registry, version: ModelVersion, dataset: Dataset, force: bool = False) -> Decision:
    study, number = registry.study, int(version.version)
    by_patient, features = study.settings.labels_belong_to == "patient", study.work / "features"
    with deciding(registry):
        reigning, past = registry.champion(), history(registry)
        previous = int(reigning.version) if reigning else None
        if previous == number:
            if DECISION not in registry.version(str(number)).tags and past:
                mark(registry, past[-1])
            return Decision(number, previous, False, "it is already the champion")
        challenger = StoredModel.registered(registry, version)
        champion = StoredModel.registered(registry, reigning) if reigning else None
        classes = present_classes([*(e.label for e in dataset.entries), *challenger.classes], challenger.classes)
        cases = unseen_cases(dataset.entries, TEST, [model for model in (challenger, champion) if model], by_patient)
        external = unseen_cases(dataset.entries, EXTERNAL, [challenger], by_patient)
        # Even under --force it is loaded and scores, so that a champion always can.
        answers = evaluate(challenger, cases + external, classes, features)
        is_held_out = np.arange(len(cases + external)) < len(cases)
        held_out = answers[is_held_out]
        uses = 1 + sum(decision.held_out_uses is not None for decision in past)
        sites = np.array([case.first.site for case in cases + external], str)
        record_results(registry, version, answers, is_held_out, sites, uses)

        verdict = None
        if champion is None or set(champion.classes) != set(challenger.classes):
            # A champion that does not know the classes is easy to beat, so chance is the bar as well.
            verdict = _against_chance(held_out, read_outcomes(registry.artifact(version, FIXED_OUT_OF_FOLD), classes))
        if champion and (verdict is None or verdict.promote):
            try:
                incumbent = evaluate(champion, cases, classes, features)
            except SlideopsError as error:
                verdict = Verdict(False, f"it cannot be compared with the champion. {error}")
            else:
                # What the champion could not read says nothing for the challenger.
                read = (incumbent.probabilities.sum(axis=1) > 0) | (not set(champion.classes) & set(classes))
                verdict = beats_champion(held_out[read], incumbent[read], study.settings.sensitivity_margin)
        assert verdict
        decision = Decision(
            number, previous, verdict.promote, verdict.reason, "gate", dataset.version, uses, verdict.evidence
        )
        if force and not verdict.promote:
            decision = replace(decision, promoted=True, kind="forced", reason=f"forced, though {verdict.reason}")
        return carry_out(registry, decision)


def _against_chance(held_out: Outcomes, fixed: Outcomes) -> Verdict:
    """On predictions that no selection has seen. `fixed` is out of fold, from a configuration set before the search."""
    count = len(set(held_out.patients))
    if count >= FEW_PATIENTS and len(set(held_out.labels)) > 1:
        return beats_chance(held_out, f"{count} held-out patients")
    return beats_chance(held_out + fixed, f"{count} held-out and {len(set(fixed.patients))} out-of-fold patients")
