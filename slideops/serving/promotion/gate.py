"""A challenger is put before the gate, and the verdict is carried out."""

from dataclasses import dataclass, replace

from mlflow.entities.model_registry import ModelVersion

from ...cohort.dataset import Dataset
from ...cohort.study import Study
from ...evaluation.metrics import Verdict
from ...services.registry import Registry
from ...utils.logging import log
from .candidate import Candidate
from .card import write_card
from .decisions import Decision, carry_out, deciding, history, reconcile, refuse_forgotten
from .held_out import HeldOutEvaluation, HeldOutResults
from .restating import restate


@dataclass(frozen=True)
class Gate:
    study: Study
    registry: Registry
    dataset: Dataset

    def awaits(self, version: ModelVersion) -> bool:
        """A decision, the gate's or a person's, stands for as long as the data do."""
        with deciding(self.registry):
            reconcile(self.registry, self.dataset.version)
        if int(version.version) == self.registry.champion_number():
            return False
        past = history(self.registry)
        judged = any(own.version == int(version.version) for own in past)
        return not judged or self._data_changed_since(past, int(version.version))

    def promote(self, version: ModelVersion, force: bool = False) -> Decision:
        number = int(version.version)
        with deciding(self.registry):
            reconcile(self.registry, self.dataset.version)
            while (previous := self.registry.champion_number()) != number:
                refuse_forgotten(version.version, version.tags)
                champion = self._champion()
                decision = self._decide(self._candidate(version), champion, previous, force)
                # The lock is this folder's. A clone elsewhere may have moved the champion while the models scored.
                if self.registry.champion_number() == previous:
                    write_card(self.study, self.registry, decision)
                    carry_out(self.registry, decision)
                    if champion and champion.forgotten and not decision.promoted:
                        self._retire(champion)
                    return decision
                reconcile(self.registry, self.dataset.version)
        return Decision(number, number, False, "it is already the champion")

    def adopt_settings(self) -> Decision | None:
        """Give the champion the settings of study.yaml, and its classes their present names, if it lacks them."""
        with deciding(self.registry):
            reconcile(self.registry, self.dataset.version)
            champion = self._champion()
            if not (champion and champion.changed_settings and champion.can_be_restated) or champion.forgotten:
                return None
            restated = self._candidate(restate(self.registry, champion))
            self._assess(HeldOutEvaluation(self.study, self.registry, restated, None, self.dataset), restated, 0)
            reason = (
                f"it is version {champion.number} with the study's present {' and '.join(champion.changed_settings)}, "
                "which took no training. Change study.yaml back to undo this"
            )
            decision = Decision(restated.number, champion.number, True, reason, "settings", self.dataset.version)
            write_card(self.study, self.registry, decision)
            return carry_out(self.registry, decision)

    def _decide(self, challenger: Candidate, champion: Candidate | None, previous: int | None, force: bool) -> Decision:
        """`previous` is the version in service, even if its files are lost and so there is no `champion`."""
        evaluation = HeldOutEvaluation(self.study, self.registry, challenger, champion, self.dataset)
        # Even under --force it is loaded and scores, so that a champion always can.
        evaluated = self._assess(evaluation, challenger, 1)
        verdict = evaluation.judge(evaluated.held_out)
        forced = force and not verdict.promote
        reason = f"forced, though {verdict.reason}" if forced else verdict.reason
        return Decision(
            version=challenger.number,
            previous=previous,
            promoted=verdict.promote or forced,
            reason=f"{reason}. {_advice(replace(verdict, promote=verdict.promote or forced), challenger, champion)}",
            kind="forced" if forced else "gate",
            dataset_version=self.dataset.version,
            held_out_uses=evaluated.uses,
            evidence=verdict.evidence,
        )

    def _assess(self, evaluation: HeldOutEvaluation, candidate: Candidate, more_uses: int) -> HeldOutResults:
        evaluated = evaluation.assess(more_uses + sum(own.held_out_uses is not None for own in history(self.registry)))
        evaluated.record(self.registry, candidate.version)
        return evaluated

    def _retire(self, champion: Candidate) -> None:
        reason = f"it {champion.why_outdated}, so no model is in service until one is promoted. Add cases and retrain"
        log.warning(f"Version {champion.number} is retired: {reason}.")
        carry_out(
            self.registry, Decision(champion.number, champion.number, False, reason, "retired", self.dataset.version)
        )

    def _data_changed_since(self, past: list[Decision], number: int) -> bool:
        """The last decision that could have put this version where it is was made on other data."""
        bearing = [own for own in past if number in (own.version, own.previous) or own.promoted]
        return any(own.dataset_version not in (None, self.dataset.version) for own in bearing[-1:])

    def _champion(self) -> Candidate | None:
        """One whose files are lost is no obstacle to the next."""
        if not (number := self.registry.champion_number()):
            return None
        version = self.registry.version(str(number))
        return self._candidate(version) if self.registry.has_files(version) else None

    def _candidate(self, version: ModelVersion) -> Candidate:
        return Candidate(self.study, self.registry, version, self.dataset)


def _advice(verdict: Verdict, challenger: Candidate, champion: Candidate | None) -> str:
    if verdict.promote:
        return (
            "`slideops rollback` undoes this" if champion and not champion.forgotten else "`slideops score` now uses it"
        )
    overrule = f"`slideops promote {challenger.number} --force`"
    return f"Check the labels and retrain as cases arrive, or overrule this with {overrule}"
