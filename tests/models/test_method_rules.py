"""Known answers and properties of the papers' formulas and rules."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from slideops.evaluation.metrics import Predictions, summary
from slideops.models.baselines.cooccurrence import count_pairs, texture_features
from slideops.models.finetune.aggregation import aggregate, fit_thresholds, margins_of, most_severe

HARALICK = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]], np.uint8)
TEXTURE = {
    "autocorrelation": 6,
    "cluster_prominence": 23.704716435185,
    "cluster_shade": 1.626157407407,
    "contrast": 0.583333333333,
    "correlation": 0.719532554257,
    "difference_entropy": 1.188721875541,
    "difference_variance": 0.409722222222,
    "dissimilarity": 0.416666666667,
    "energy": 0.145833333333,
    "entropy": 3.022055208874,
    "homogeneity": 0.808333333333,
    "information_measure_of_correlation": -0.427478723570,
    "inverse_difference_moment_normalised": 0.968627450980,
    "inverse_difference_normalised": 0.922222222222,
    "maximum_probability": 0.25,
    "sum_average": 4.583333333333,
    "sum_entropy": 2.459147917027,
    "sum_variance": 3.576388888889,
    "smoothness": 0.490212765957,
    "variance": 1.039930555556,
}
LOGITS = arrays(float, st.tuples(st.integers(1, 12), st.integers(2, 4)), elements=st.floats(-900, 900))


def binary(*probabilities):
    return np.log([[1 - p, p] for p in probabilities])


def test_texture_of_haralicks_image():
    assert texture_features(count_pairs(HARALICK, 4, [0])) == pytest.approx(TEXTURE, abs=1e-11)


def test_texture_of_a_constant_image():
    features = texture_features(count_pairs(np.full((5, 5), 2, np.uint8), 4))
    assert (features["correlation"], features["information_measure_of_correlation"]) == (1, 0)
    assert np.isfinite(list(features.values())).all()


@given(arrays(np.uint8, (6, 7), elements=st.integers(0, 7)))
def test_texture_is_the_same_when_turned_or_mirrored(grey):
    features = texture_features(count_pairs(grey, 8))
    for other in (np.rot90(grey), grey[::-1]):
        assert texture_features(count_pairs(other.copy(), 8)) == pytest.approx(features)


@pytest.mark.parametrize(
    ("by_size", "expected"),  # TP, FN, TN, FP at each image size, from Table S2 of Czyzewski et al.
    [
        ([(12, 4, 15, 1), (30, 8, 37, 1), (5, 4, 9, 0)], (0.7460, 0.9683, 0.8571)),
        ([(10, 6, 14, 2), (26, 12, 33, 5), (5, 4, 9, 0)], (0.6508, 0.8889, 0.7698)),
        ([(12, 4, 13, 3), (33, 5, 33, 5), (7, 2, 9, 0)], (0.8254, 0.8730, 0.8492)),
        ([(14, 2, 9, 7), (31, 7, 31, 7), (7, 2, 9, 0)], (0.8254, 0.7778, 0.8016)),
    ],
)
def test_metrics_of_the_eoe_table(by_size, expected):
    counts = np.ravel(by_size)
    labels, calls = (np.repeat(np.tile(column, 3), counts) for column in ([1, 1, 0, 0], [1, 0, 0, 1]))
    sizes = np.repeat(np.arange(12) // 4, counts)
    outcomes = Predictions(("not", "eoe"), labels, calls, np.eye(2)[calls], np.arange(len(labels)).astype(str))
    metrics = summary(outcomes)
    assert [metrics[n] for n in ("sensitivity/eoe", "specificity/eoe", "accuracy")] == pytest.approx(expected, abs=5e-5)
    for size, (tp, fn, tn, fp) in enumerate(by_size):
        metrics = summary(outcomes[sizes == size])
        assert metrics["precision/eoe"] == pytest.approx(tp / (tp + fp))
        assert metrics["f1/eoe"] == pytest.approx(2 * tp / (2 * tp + fp + fn))
        assert metrics["predicted_prevalence/eoe"] == pytest.approx((tp + fp) / (tp + fn + tn + fp))


def test_the_aggregations_disagree_where_they_should():
    few_but_sure = binary(0.99, 0.99, 0.4, 0.4, 0.4)
    assert [aggregate(few_but_sure, rule).argmax() for rule in ("mean", "vote", "cluster")] == [1, 0, 0]
    assert np.exp(aggregate(few_but_sure, "cluster")) == pytest.approx([0.6, 0.4])
    assert np.exp(aggregate(binary(0.6, 0.55, 0.52, 0.45, 0.4, 0.01), "cluster")[1]) == pytest.approx(0.504)
    assert aggregate(binary(0.51, 0.51, 0.1), "share")[1] > aggregate(binary(0.99, 0.49, 0.49), "share")[1]


def test_ties_go_to_the_mean_probability_and_to_the_more_diseased_cluster():
    assert aggregate(binary(0.9, 0.4), "vote").argmax() == 1
    assert aggregate(binary(0.6, 0.1), "vote").argmax() == 0
    assert aggregate(binary(0.1, 0.1, 0.6, 0.6), "cluster").argmax() == 1


@given(LOGITS)
def test_aggregations_are_finite_and_the_vote_goes_to_the_most_patches(logits):
    assert np.isfinite([aggregate(logits, rule) for rule in ("mean", "vote", "share", "cluster")]).all()
    votes = np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])
    assert votes[aggregate(logits, "vote").argmax()] == votes.max()


@given(arrays(float, st.integers(2, 5), elements=st.integers(-9, 9).filter(bool)))
def test_the_most_severe_class_past_its_threshold_is_called(margins):
    assert most_severe(margins).argmax() == max([0, *np.flatnonzero(margins > 0)])


@given(arrays(float, (3, 4), elements=st.integers(-99, 99), unique=True))
def test_a_slide_takes_its_most_severe_piece(pieces):
    assert most_severe(margins_of(pieces).max(axis=0)).argmax() == pieces.argmax(axis=1).max()


@given(arrays(np.int64, 12, elements=st.integers(0, 2)), st.floats(-5, 5))
def test_thresholds_part_classes_that_can_be_parted(labels, offset):
    assume(len(set(labels)) == 3)
    evidence = (labels[:, None] >= np.arange(3)) + offset + np.linspace(0, 0.5, 12)[:, None]
    assert (most_severe(evidence - fit_thresholds(evidence, labels)).argmax(axis=1) == labels).all()
