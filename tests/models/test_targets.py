"""Grades, numbers and survival: how their labels are read, and that their measures are those of the usual libraries."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines import NelsonAalenFitter
from lifelines.utils import concordance_index
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, r2_score

from slideops.errors import SlideopsError
from slideops.evaluation import survival
from slideops.evaluation.metrics import Predictions
from slideops.evaluation.significance import Paired
from slideops.models.targets.number import Number
from slideops.models.targets.ordinal import Grades
from slideops.models.targets.quantity import numbers_of
from slideops.models.targets.survival import Survival

GRADES = Grades(classes=tuple("abcd"))
seeds = st.integers(0, 10_000)


def predictions(labels, calls, classes=(), probabilities=None):
    probabilities = np.zeros((len(labels), len(classes))) if probabilities is None else probabilities
    return Predictions(
        classes, np.asarray(labels), np.asarray(calls), probabilities, np.arange(len(labels)).astype(str)
    )


def followed_up(rng, count):
    """Times tie, and some are 0. Return the encoded labels and the true risks."""
    risks = rng.normal(size=count)
    times = (5 * rng.exponential(np.exp(-risks))).round()
    return np.where(rng.random(count) < 0.6, times, -times), risks


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "2.50", "-3", "−4", "+5", "1e3", ".5", "007"], [1, 2.5, -3, -4, 5, 1000, 0.5, 7]),
        (["12,5", "1,125", "1.200", "3"], [12.5, 1.125, 1200, 3]),
        (["12.5", "1,125", "1,000", "1.200"], [12.5, 1125, 1000, 1.2]),
        (["1.125", "2.250"], [1.125, 2.25]),
        (["1,234,567", "1,200", "1\u00a0200"], [1234567, 1200, 1200]),
        (["12%", "7.5 %"], [12, 7.5]),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, numbers):
    assert [Number().encode(label) for label in numbers_of(cells).values()] == numbers


@pytest.mark.parametrize("cell", ["<5", ">100", "3-5", "5%", "1,200", "inf", "1e999", "high", "1.2.3", "5+"])
def test_what_is_no_sure_number_is_a_fault(cell):
    labels = numbers_of([cell, "35", "n/a"])
    assert cell in Number().fault_in(labels[cell])
    assert (labels["35"], labels["n/a"]) == ("35", "")


@given(st.floats(-1e12, 1e12))
def test_a_number_survives_being_written_and_read(value):
    [label] = numbers_of([repr(value)]).values()
    assert Number().encode(label) == value and Number().decode(value) == label


def test_survival_is_read_from_a_time_and_an_event():
    rows = {("12,5", "1"): "12.5", ("3", "0.0"): "3+", ("0", "No"): "0+", ("4", "Dead"): "4", ("5", "0:LIVING"): "5+"}
    rows |= {("6", ""): "", ("NA", "1"): ""}
    assert Survival.read_labels(["months", "died"], list(rows), ()) == rows
    assert all(Survival().decode(Survival().encode(label)) == label for label in rows.values() if label)
    faults = {
        ("-1", "1"): "negative",
        ("-1", "0"): "negative",
        ("3", "2"): "'2' is neither",
        ("9+", "1"): "not a number",
    }
    for row, label in Survival.read_labels(["months", "died"], list(faults), ()).items():
        assert faults[row] in Survival().fault_in(label)


@pytest.mark.parametrize("column", ["censorship", "CNSR", "Alive"])
def test_a_column_whose_yes_may_mean_no_event_is_refused(column):
    with pytest.raises(SlideopsError, match="may mean that the event did not happen"):
        Survival.read_labels(["months", column], [("3", "1")], ())
    assert Survival.read_labels(["months", column], [("3", "alive")], ()) == {("3", "alive"): "3+"}


def test_longer_follow_up_overrules_nothing():
    assert [Survival().still_holds("10+", now) for now in ("10+", "14+", "14", "8", "8+")] == [1, 1, 1, 0, 0]
    assert not Survival().still_holds("10", "14+")


@given(seeds)
def test_the_measures_of_survival_are_those_of_lifelines(seed):
    rng = np.random.default_rng(seed)
    labels, risks = followed_up(rng, 30)
    own = predictions(labels, risks.round(1))
    weights = rng.multinomial(30, np.full(30, 1 / 30), 2)
    for row, found in zip(weights, Survival().measure(own, weights.astype(float))["c_index"], strict=True):
        drawn, calls = labels.repeat(row), own.calls.repeat(row)
        assert found == pytest.approx(concordance_index(abs(drawn), -calls, ~np.signbit(drawn)))
    assert survival.discordances(own).mean() == pytest.approx(1 - survival.concordance(own))
    fitted = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(abs(labels), ~np.signbit(labels))
    np.testing.assert_allclose(survival.cumulative_hazard(labels, abs(labels)), fitted.predict(abs(labels)))


@given(seeds)
def test_kappa_r2_and_mae_are_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((2, 40))
    labels, calls = rng.integers(4, size=(2, 40))
    expected = cohen_kappa_score(labels, calls, labels=range(4), weights="quadratic", sample_weight=weights[1])
    assert GRADES.measure(predictions(labels, calls, GRADES.classes), weights)["weighted_kappa"][1] == pytest.approx(
        expected
    )
    labels, calls = 1e6 + rng.normal(size=(2, 40))
    found = Number().measure(predictions(labels, calls), weights)
    assert found["r2"][1] == pytest.approx(r2_score(labels, calls, sample_weight=weights[1]))
    assert found["mae"][1] == pytest.approx(mean_absolute_error(labels, calls, sample_weight=weights[1]))


def test_a_far_grade_costs_more_than_a_near_one_and_doubt_between_the_ends_is_not_an_end():
    sure_of = 5 * torch.eye(4)[:, None]
    losses = GRADES.loss(sure_of, torch.zeros(4, 1).long())[:, 0]
    assert (losses.diff() > 0).all()
    shown = GRADES.shown(np.log([0.35, 0.25, 0.1, 0.3]))
    assert shown.prediction == "b" and shown.doubt and "middle" in shown.note


def test_scores_that_lean_to_the_middle_grades_still_find_the_highest():
    labels = np.arange(200) % 4
    scores = 3 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(200, 4)) / 2 + [0, 3, 3, 0]
    calls, _ = GRADES.calibrated(scores, labels).predict(scores)
    assert (calls == labels).mean() > 0.95 > (scores.argmax(axis=1) == labels).mean()


def test_grades_have_no_guessed_order():
    assert Grades.classes_to_state(["10", "2", "1"], ()) == ["1", "2", "10"]
    with pytest.raises(SlideopsError, match="--classes"):
        Grades.classes_to_state(["mild", "florid"], ())


def cohort_of(target, rng, count):
    labels, truth = followed_up(rng, count)
    return (truth + rng.normal(size=count) / 2 if target.kind == "number" else labels), truth


@pytest.mark.parametrize("target", [Number(), Survival()], ids=lambda own: own.kind)
def test_the_gate_tells_signal_from_noise_and_the_better_model_from_the_worse(target):
    rng = np.random.default_rng(0)
    labels, truth = cohort_of(target, rng, 150)
    good, poor = (predictions(labels, truth * share + rng.normal(size=150) * (1 - share)) for share in (0.9, 0.3))
    assert target.beats_chance(good, "").promote
    assert sum(target.beats_chance(predictions(labels, rng.normal(size=150)), "").promote for _ in range(30)) <= 1
    known = np.arange(150) < 100
    verdicts = [
        target.beats_champion(Paired(*pair, known, known & False, ~known), 0) for pair in ((good, poor), (poor, good))
    ]
    assert [verdict.promote for verdict in verdicts] == [True, False]


@pytest.mark.parametrize("target", [Number(), Survival()], ids=lambda own: own.kind)
def test_a_member_is_taught_on_a_scale_that_its_own_fold_has_no_part_in(target):
    labels, _ = cohort_of(target, np.random.default_rng(0), 40)
    trains = np.arange(40) >= 10
    changed = np.where(trains, labels, 100.0)
    np.testing.assert_array_equal(target.taught(labels, trains)[trains], target.taught(changed, trains)[trains])


def test_a_risk_is_the_logarithm_of_a_hazard_ratio():
    labels, risks = followed_up(np.random.default_rng(0), 3000)
    calls, _ = Survival().calibrated(risks[:, None] / 7 + 3, labels).predict(risks[:, None] / 7 + 3)
    assert np.polyfit(risks, calls, 1) == pytest.approx([0.9, 0], abs=0.12)  # the ties of rounded times shrink it
