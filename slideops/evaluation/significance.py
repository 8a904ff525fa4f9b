"""These are the rules of promotion. Every test takes whole patients, and the comparison is paired."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..utils.names import metric_name
from .metrics import Floats, Predictions, Verdict

CHANCE_P = 0.01
WORSE_P = 0.05  # for a loss that blocks a challenger whatever else it gains
FEWEST_PATIENTS = 4
# On the patients whom the champion learnt from, a challenger may be behind by this many standard errors.
_SLACK = 1.0
_SLACK_IF_OUTDATED = 2.5
_SLACK_IF_DISPUTED = -1.0  # it must be ahead
_SLACK_IF_FAULTY = -0.5
_SMALL_LOSS = 0.02  # of the error, which however sure is no reason to keep an outdated champion
_FEW_OVERRULED = 0.1  # of the champion's training cases
_ONE_SIDED = {"alternative": "greater", "n_resamples": 4999, "vectorized": True, "batch": 500}


@dataclass(frozen=True)
class Paired:
    """These are two models' answers on the same cases. Each answer comes from a fit that did not see its patient."""

    challenger: Predictions
    champion: Predictions
    established: NDArray[np.bool_]  # the champion learnt from these cases, under the labels that they still have
    overruled: NDArray[np.bool_]  # it learnt from these under other labels
    held_out: NDArray[np.bool_]  # these were scored by the two models themselves, and not out of fold
    outdated: bool = False  # the champion also learnt from labels that have since been changed or withdrawn

    @property
    def disputed(self) -> bool:
        """Many labels have changed, and not as corrections do, which mostly agree with the out-of-fold calls."""
        many = self.overruled.sum() > max(FEWEST_PATIENTS, _FEW_OVERRULED * (self.overruled | self.established).sum())
        agreed = (self.champion.calls == self.champion.labels)[self.overruled]
        return bool(many and agreed.mean() < 0.5 and self.established.sum() > self.overruled.sum() / 2)


def beats_champion(paired: Paired, errors: Callable[[Predictions], Floats], measure: str) -> Verdict:
    """The better model has the lower `errors` over all the cases.

    A model that has learnt a damaged batch can win on that batch, so it must hold its own on the established cases.
    """
    patients = paired.challenger.patients
    count = len(set(patients))
    if count < FEWEST_PATIENTS:
        return Verdict(
            paired.outdated, f"there are too few patients to tell two models apart ({count})", {"patients": count}
        )
    ours, theirs = errors(paired.challenger), errors(paired.champion)
    gains = theirs - ours
    evidence = {"patients": count, "error": ours.mean(), "champion_error": theirs.mean(), "gain": gains.mean()}
    evidence = {name: float(value) for name, value in evidence.items()}

    def finding(rows: NDArray[np.bool_], whom: str) -> str:
        figures = f"{ours[rows].mean():.3f} against the champion's {theirs[rows].mean():.3f}"
        return f"its {measure}, where lower is better, is {figures} on {len(set(patients[rows]))} {whom}"

    overall = finding(np.ones(len(gains), bool), "patients")
    if not paired.outdated and gains.mean() <= 1e-9:
        return Verdict(False, f"it does not beat the champion: {overall}", evidence)

    def matters(rows: NDArray[np.bool_]) -> bool:
        return bool(-gains[rows].sum() > _SMALL_LOSS * rows.sum())

    slack = _slack(paired, ours, theirs)
    behind = _standard_errors(_by_patient(gains, patients, paired.established)) < -slack
    if behind and (slack != _SLACK_IF_OUTDATED or matters(paired.established)):
        earlier = finding(paired.established, "earlier patients")
        return Verdict(False, f"the newest labels or slides may be faulty: {earlier}", evidence)
    if matters(paired.held_out) and _sign_flip_p(_by_patient(-gains, patients, paired.held_out)) <= CHANCE_P:
        return Verdict(False, f"it is clearly worse: {finding(paired.held_out, 'held-out patients')}", evidence)
    return Verdict(True, overall if paired.outdated else f"it beats the champion: {overall}", evidence)


def lost_sensitivity(paired: Paired, margin: float) -> str:
    """Describe a class that the challenger surely misses more often, by more than the margin, if there is one."""
    labels = paired.challenger.labels
    missed = (paired.champion.calls == labels).astype(float) - (paired.challenger.calls == labels)
    for index in np.unique(labels):
        loss = missed[labels == index].mean()
        if (
            loss > margin + 1e-9
            and _sign_flip_p(_by_patient(missed, paired.challenger.patients, labels == index)) <= WORSE_P
        ):
            return f"sensitivity for {paired.challenger.classes[index]} falls by {100 * loss:.1f} points"
    return ""


def _slack(paired: Paired, ours: Floats, theirs: Floats) -> float:
    if paired.disputed:
        return _SLACK_IF_DISPUTED
    if _new_cases_defeat_both(paired, ours, theirs):
        return _SLACK_IF_FAULTY
    return _SLACK_IF_OUTDATED if paired.outdated else _SLACK


def _new_cases_defeat_both(paired: Paired, ours: Floats, theirs: Floats) -> bool:
    """A new scanner or hospital may defeat the champion, but a challenger can learn it. Faulty cases defeat both."""
    new = ~(paired.established | paired.overruled | paired.held_out)
    if min(new.sum(), paired.established.sum()) < FEWEST_PATIENTS or not np.ptp(theirs):
        return False
    harder = stats.ttest_ind(theirs[new], theirs[paired.established], alternative="greater").pvalue <= WORSE_P
    return bool(harder and ours[new].mean() > ours[paired.established].mean())


def _by_patient(values: Floats, patients: NDArray[np.str_], rows: NDArray[np.bool_]) -> Floats:
    return np.bincount(np.unique(patients[rows], return_inverse=True)[1], values[rows]).astype(float)


def _standard_errors(gains: Floats) -> float:
    """Return how many the total lies above zero."""
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-9))


def beats_chance(predictions: Predictions, source: str) -> Verdict:
    """This is a permutation test of AUROC, in which a patient's slides of one label count once."""
    patients = np.unique(predictions.patients, return_inverse=True)[1]
    units, unit_of = np.unique(np.column_stack([patients, predictions.labels]), axis=0, return_inverse=True)
    labels = units[:, 1]
    classes = np.unique(predictions.labels)
    if len(classes) < 2:
        return Verdict(False, f"{source} hold fewer than two classes, so nothing shows that it beats chance")
    means = np.stack([np.bincount(unit_of, p) / np.bincount(unit_of) for p in predictions.probabilities.T], axis=1)
    ranks = stats.rankdata(means, axis=0)

    def area(labelling: Floats) -> Floats:
        """Find the AUROC from the mean rank of each class's own probability."""
        own = [
            ((labelling == c) @ ranks[:, c] / (n := (labels == c).sum()) - (n + 1) / 2) / (len(labels) - n)
            for c in classes
        ]
        return np.asarray(np.mean(own, axis=0))

    test = stats.permutation_test(
        [labels], lambda own, axis: area(own), permutation_type="pairings", **_ONE_SIDED, rng=0
    )
    return _against_chance(("auroc", float(test.statistic)), float(test.pvalue), predictions, f"by patient on {source}")


def rises_with(predictions: Predictions, residuals: Floats, figure: tuple[str, float], source: str) -> Verdict:
    """This is a permutation test of whether patients with higher calls have higher `residuals`."""
    answered = ~np.isnan(predictions.calls)
    counts, calls, wanted = (
        _by_patient(own, predictions.patients, answered) for own in (answered * 1.0, predictions.calls, residuals)
    )
    if len(counts) < FEWEST_PATIENTS or np.isnan(figure[1]):
        return Verdict(False, f"{source} are too few or too alike to show that it beats chance")
    ranks = stats.rankdata(calls / counts)
    test = stats.permutation_test(
        [wanted / counts], lambda own, axis: own @ ranks, permutation_type="pairings", **_ONE_SIDED, rng=0
    )
    return _against_chance(figure, float(test.pvalue), predictions, f"on {source}")


def _against_chance(figure: tuple[str, float], p: float, predictions: Predictions, source: str) -> Verdict:
    name, value = figure
    finding = f"{metric_name(name)} {value:.3f} {source} (p = {p:.4f})"
    evidence = {"patients": len(set(predictions.patients)), name: value, "p": p}
    return Verdict(p <= CHANCE_P, f"it {'beats' if p <= CHANCE_P else 'does not beat'} chance: {finding}", evidence)


def _sign_flip_p(gains: Floats) -> float:
    """Return the chance of a total this high, were each patient as likely to favour either model."""
    gains = gains[np.abs(gains) > 1e-12]
    if len(np.unique(np.abs(gains).round(12))) < 2:  # the test is then the sign test, which needs no draws
        return float(stats.binom.sf(np.count_nonzero(gains > 0) - 1, len(gains), 0.5))
    return float(stats.permutation_test([gains], np.sum, permutation_type="samples", **_ONE_SIDED, rng=0).pvalue)
