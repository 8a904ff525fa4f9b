"""A rule joins the parts of a case into scores. The largest is the rule's decision, and the rest are graded."""

import math

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward
from scipy.spatial.distance import pdist
from scipy.special import logit, softmax

from ...evaluation.metrics import Floats, Integers, Scores
from ..params import Aggregation

_MOST_CLUSTERED = 2000  # clustering takes memory by the square of their number
_FLOOR = 0.01  # keeps a share of none or all finite


def aggregate(logits: Floats, rule: Aggregation) -> Floats:
    """`logits` is patch, class. `share` gives evidence, for `most_severe`; the others give scores."""
    probabilities = softmax(logits, axis=1)
    mean = probabilities.mean(axis=0)
    votes = np.bincount(logits.argmax(axis=1), minlength=len(mean))
    # The mean probability counts for less than one patch, so it only breaks ties.
    if rule == "vote":
        return np.asarray(np.log((votes + mean / 2) / len(logits) + _FLOOR))
    if rule == "share":
        share = (votes + mean / 100) / (len(logits) + 1 / 100)
        return np.asarray(logit(_FLOOR + (1 - 2 * _FLOOR) * share))
    chosen = _larger_cluster(probabilities) if rule == "cluster" else probabilities
    return np.asarray(np.log(chosen.mean(axis=0) + np.finfo(float).tiny))


def margins_of(logits: Floats) -> Floats:
    """Set each class against the best of the others, so that only the one that is called is positive."""
    second, best = np.moveaxis(np.sort(logits, axis=-1)[..., -2:, None], -2, 0)
    return np.asarray(logits - np.where(logits == best, second, best))


def most_severe(margins: Floats) -> Scores:
    """The most severe class with a positive margin scores highest, or else the mildest class.

    A class's score is how far the margins would have to move to change whether it is the one.
    """
    scores = np.empty_like(margins)
    unopposed = np.full(margins.shape[:-1], np.inf)
    for grade in range(margins.shape[-1] - 1, 0, -1):
        scores[..., grade] = np.minimum(margins[..., grade], unopposed)
        unopposed = np.minimum(unopposed, -margins[..., grade])
    scores[..., 0] = unopposed
    return scores / 2


def fit_thresholds(evidence: Floats, labels: Integers) -> Floats:
    """For each class, find the evidence that best tells it from the milder ones, by sensitivity plus specificity."""
    thresholds = np.zeros(evidence.shape[1])
    for grade in range(1, len(thresholds)):
        own, milder = np.sort(evidence[labels == grade, grade]), np.sort(evidence[labels < grade, grade])
        values = np.unique(np.concatenate([own, milder]))
        if len(own) and len(milder) and len(values) > 1:
            between = (values[1:] + values[:-1]) / 2
            merit = np.searchsorted(milder, between) * len(own) - np.searchsorted(own, between) * len(milder)
            best = between[merit == merit.max()]
            thresholds[grade] = best[len(best) // 2]
    return thresholds


def _larger_cluster(probabilities: Floats) -> Floats:
    """Cluster by Ward's linkage. Of two groups of one size, take the one that is less sure of the mildest class."""
    ranked = probabilities[np.argsort(probabilities[:, 0], kind="stable")]
    sample = ranked[:: math.ceil(len(ranked) / _MOST_CLUSTERED)]
    if len(sample) == 1:
        return sample
    second = cut_tree(ward(pdist(sample)), 2)[:, 0] == 1
    groups: list[Floats] = [sample[second], sample[~second]]
    return max(groups, key=lambda group: (len(group), -group[:, 0].mean()))
