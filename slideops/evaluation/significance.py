"""These are the rules of promotion. Every test takes whole patients, and the comparison is paired."""

import numpy as np
from scipy import stats

from .metrics import Floats, Predictions, Verdict

BETTER_P = 0.12  # one-sided: an equal challenger is promoted at most this often
WORSE_P = 0.05  # for a class's loss of sensitivity
CHANCE_P = 0.01
_ONE_SIDED = {"alternative": "greater", "n_resamples": 4999, "vectorized": True, "batch": 500}


def beats_champion(challenger: Predictions, champion: Predictions, margin: float) -> Verdict:
    """Both must be on the same cases. The measure is balanced accuracy."""
    labels = challenger.labels
    patients = np.unique(challenger.patients, return_inverse=True)[1]
    count = len(set(patients))
    if 0.5**count > BETTER_P:
        return Verdict(False, f"{count} held-out patient(s) are too few to tell two models apart", {"patients": count})
    present = np.unique(labels)
    gained = (challenger.calls == labels).astype(float) - (champion.calls == labels)
    gains = np.zeros((count, len(challenger.classes)))  # each patient's part in the change of each sensitivity
    np.add.at(gains, (patients, labels), gained / np.bincount(labels)[labels])
    overall = gains[:, present].mean(axis=1)
    gain, p = float(overall.sum()), _sign_flip_p(overall)
    differing = int(np.count_nonzero(overall))
    evidence = {"patients": count, "patients_that_differ": differing, "gain": gain, "p": p}
    change = f"balanced accuracy {100 * gain:+.1f} points on {count} held-out patients (p = {p:.3f})"
    for index in present:
        name = challenger.classes[index]
        loss = -gains[:, index].sum()
        evidence[f"sensitivity_change/{name}"] = -loss
        if loss > margin + 1e-9 and _sign_flip_p(-gains[:, index]) <= WORSE_P:
            return Verdict(False, f"sensitivity for {name} falls by {100 * loss:.1f} points; {change}", evidence)
    if p <= BETTER_P:
        return Verdict(True, f"it beats the champion: {change}", evidence)
    if 0.5**differing > BETTER_P:
        differ = f"they differ on {differing} of {count}"
        return Verdict(False, f"held-out patients are too few to tell the two models apart: {differ}", evidence)
    return Verdict(False, f"it does not beat the champion: {change}", evidence)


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
    observed = float(test.statistic)
    p = float(test.pvalue)
    finding = f"AUROC {observed:.3f} by patient on {source} (p = {p:.4f})"
    evidence = {"patients": len(set(patients)), "auroc": observed, "p": p}
    return Verdict(p <= CHANCE_P, f"it {'beats' if p <= CHANCE_P else 'does not beat'} chance: {finding}", evidence)


def _sign_flip_p(gains: Floats) -> float:
    """Return the chance of a total this high, were each patient as likely to favour either model."""
    gains = gains[np.abs(gains) > 1e-12]
    if len(np.unique(np.abs(gains).round(12))) < 2:  # the test is then the sign test, which needs no draws
        return float(stats.binom.sf(np.count_nonzero(gains > 0) - 1, len(gains), 0.5))
    return float(stats.permutation_test([gains], np.sum, permutation_type="samples", **_ONE_SIDED, rng=0).pvalue)
