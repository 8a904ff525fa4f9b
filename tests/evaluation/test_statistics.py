"""Metrics, folds, splits, calibration and the gate, on arrays."""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import binomtest
from sklearn import metrics as sklearn

from slideops.cohort.splits import assign_splits
from slideops.evaluation.calibration import Calibration
from slideops.evaluation.intervals import bootstrap, interval, intervals
from slideops.evaluation.metrics import Predictions, calibration_errors, summary, why_undefined
from slideops.evaluation.significance import Paired, beats_chance
from slideops.features.settings import FeatureSettings
from slideops.models.method import Case, Context
from slideops.models.targets.class_names import arrange_classes
from slideops.models.targets.classes import Classes
from slideops.training.final_model import FinalModel
from slideops.training.folds import patient_folds
from slideops.training.trial import Job, Trial

seeds = st.integers(0, 10_000)


def outcomes(labels, calls, probabilities=None, patients=None, classes="ab"):
    labels, calls = np.asarray(labels), np.asarray(calls)
    probabilities = np.eye(len(classes))[calls] if probabilities is None else probabilities
    patients = np.arange(len(labels)) if patients is None else patients
    return Predictions(list(classes), labels, calls, probabilities, np.asarray(patients).astype(str))


@given(seeds)
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, counts = np.r_[0, 1, 2, rng.integers(3, size=30)], rng.integers(1, 4, (33, 3))  # with many ties
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    found = summary(outcomes(labels, calls := probabilities.argmax(axis=1), probabilities, classes="abc"))
    assert found["accuracy"] == pytest.approx(sklearn.accuracy_score(labels, calls))
    assert found["balanced_accuracy"] == pytest.approx(sklearn.balanced_accuracy_score(labels, calls))
    assert found["auroc"] == pytest.approx(sklearn.roc_auc_score(labels, probabilities, multi_class="ovr"))
    assert found["f1/b"] == pytest.approx(sklearn.f1_score(labels == 1, calls == 1))


def test_always_calling_normal_scores_what_it_does_on_the_esophagus_papers_test_set():
    labels = np.repeat(range(4), [58, 30, 14, 21])
    assert summary(outcomes(labels, labels * 0, classes="abcd"))["one_vs_rest_accuracy"] == pytest.approx(
        0.736, abs=1e-3
    )


def test_a_metric_of_an_absent_class_is_null_with_the_reason():
    one_class = outcomes([0, 0], [0, 1])
    assert (summary(one_class)["accuracy"], summary(one_class)["auroc"]) == (0.5, None)
    assert "labelled b" in why_undefined(one_class)


def test_the_bootstrap_draws_whole_patients():
    labels, calls = np.tile([0, 1], 10), np.r_[np.tile([0, 1], 7), np.tile([1, 0], 3)]
    once = interval(bootstrap(outcomes(labels, calls))["accuracy"])
    tenfold = outcomes(labels.repeat(10), calls.repeat(10), patients=np.arange(20).repeat(10))
    assert interval(bootstrap(tenfold)["accuracy"]) == once


@given(seeds, st.integers(2, 6))
def test_folds_keep_patients_whole_and_every_class_in_training(seed, count):
    rng = np.random.default_rng(seed)
    people = [(patient, patient % 3) for patient in range(rng.integers(6, 30))]
    cases = [Case("", (), str(patient), label) for patient, label in people for _ in range(rng.integers(1, 5))]
    table = pd.DataFrame([vars(case) for case in cases])
    table["fold"] = patient_folds(table.patient, table.label, count, seed)
    assert (table.groupby("patient").fold.nunique() == 1).all()
    assert set(table.fold) == set(range(count))
    assert all(table[table.fold != fold].label.nunique() == 3 for fold in range(count))


@given(seeds)
def test_a_patient_never_changes_side_and_a_fifth_of_each_class_is_held_out(seed):
    labels = np.random.default_rng(seed).choice(["a", "b"], 80, p=[0.75, 0.25])
    rows = pd.DataFrame({"patient_id": [f"p{n}" for n in range(80)], "stratum": labels, "split": ""})
    sides = {}
    for size in (10, 11, 40, 80):
        before, sides = sides, assign_splits(rows[:size], sides, seed)
        assert before.items() <= sides.items()
    for _, own in rows.groupby("stratum"):
        assert sum(sides[patient] == "test" for patient in own.patient_id) == round(len(own) / 5)
    assert assign_splits(rows[::-1], {}, seed) == assign_splits(rows, {}, seed)


def test_classes_keep_the_stated_order_and_a_new_one_joins_it_only_if_its_place_is_known():
    assert arrange_classes(["z", "a"], ["gone", "z", "a"]) == (("z", "a"), True)
    three = ("normal", "dysplasia", "carcinoma")
    assert arrange_classes(three[::-1], ["normal", "carcinoma"]) == (three, True)
    assert arrange_classes(["z", "dysplasia", "carcinoma"], ["z", "carcinoma"])[1] is False
    assert arrange_classes(["10", "2", "1"], []) == (("1", "2", "10"), False)


def test_a_draw_that_lacks_a_rare_class_gives_no_balanced_accuracy():
    labels = np.repeat(range(4), [20, 20, 20, 1])
    answers = outcomes(labels, labels % 3, classes="abcd")
    draws = bootstrap(answers)["balanced_accuracy"]
    assert set(draws[~np.isnan(draws)]) == {0.75}
    low, high = intervals(answers)["balanced_accuracy"]
    assert low < 0.7 < 0.9 < high < 1


@pytest.mark.parametrize("hits", [0, 5, 7])
@pytest.mark.parametrize("slides", [1, 10])
def test_a_sensitivity_has_the_exact_interval_of_its_patients(hits, slides):
    labels, calls = np.repeat([1, 0], 7), np.r_[np.arange(7) < hits, np.zeros(7)].astype(int)
    found = intervals(outcomes(labels.repeat(slides), calls.repeat(slides), patients=np.arange(14).repeat(slides)))
    assert found["sensitivity/b"] == pytest.approx(tuple(binomtest(hits, 7).proportion_ci()), abs=1e-6)
    assert all(low < high for low, high in filter(None, found.values()))


@pytest.mark.parametrize("prevalence", [0.1, 0.5])
def test_the_interval_of_balanced_accuracy_covers_the_truth(prevalence):
    rng, covered = np.random.default_rng(0), []
    labels = (np.arange(40) < 40 * prevalence).astype(int)
    for _ in range(100):
        answers = outcomes(labels, np.where(rng.random(40) < 0.85, labels, 1 - labels))
        low, high = intervals(answers, bootstrap(answers, 200))["balanced_accuracy"]
        covered.append(low <= 0.85 <= high)
    assert np.mean(covered) >= 0.94


def overconfident(rng, count):
    labels = rng.integers(2, size=count)
    margins = rng.normal(2 * labels - 1, 1)  # whose true log-odds are twice these
    return labels, np.column_stack([np.zeros(count), 10 * margins])


def test_calibration_finds_the_temperature_and_lowers_the_error():
    labels, scores = overconfident(np.random.default_rng(0), 4000)
    calibration = Calibration.fit(scores, labels)
    assert calibration.temperature == pytest.approx(5, rel=0.1)
    before = calibration_errors(labels, np.exp(log_softmax(scores, axis=1))).max()
    assert calibration_errors(labels, calibration.probabilities(scores)).max() < 0.02 < 0.1 < before


def test_probabilities_are_at_the_cohorts_prevalence_and_the_call_is_balanced():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.1).astype(int)
    scores = np.column_stack([np.zeros(len(labels)), 2 * rng.normal(2 * labels - 1, 1)])  # as balanced training gives
    calibration = Calibration.fit(scores[:2000], labels[:2000])
    probabilities = calibration.probabilities(scores)
    assert labels[np.abs(probabilities[:, 1] - 0.75) < 0.05].mean() == pytest.approx(0.75, abs=0.07)
    assert calibration_errors(labels, probabilities).max() < 0.02
    assert calibration_errors(labels, calibration.support(scores)).min() > 0.1
    np.testing.assert_array_equal(calibration.support(scores).argmax(axis=1), scores.argmax(axis=1))


@pytest.mark.parametrize("positive", [0, 1])
def test_a_target_sensitivity_is_met_on_new_cases(positive):
    rng, reached = np.random.default_rng(1), []
    for _ in range(40):
        (labels, scores), (new_labels, new_scores) = overconfident(rng, 120), overconfident(rng, 500)
        calls = Calibration.fit(scores, labels, positive, 0.95).support(new_scores).argmax(axis=1)
        reached.append((calls[new_labels == positive] == positive).mean())
    assert 0.94 < np.mean(reached) < 0.98


def final_model(folder, candidates, labels, sizes=(), size=4):
    cases = [Case(f"s{n}", (), f"p{n}", label) for n, label in enumerate(labels)]
    job = Job(
        "attention", Context(Classes(classes=("a", "b")), FeatureSettings()), cases, np.arange(len(cases)) // 2 % 5
    )
    trials = [Trial({"cell_um": um}, Path(mkdtemp(dir=folder))) for um in sizes or [112] * len(candidates)]
    for trial, scores in zip(trials, candidates, strict=True):
        np.savez(trial.folder / "results.npz", history=scores[None])
    return FinalModel.of(job, trials, size)


def test_a_search_over_noise_reports_chance(tmp_path):
    rng = np.random.default_rng(0)
    models = [final_model(tmp_path, rng.normal(size=(12, 40, 2)), np.arange(40) % 2) for _ in range(12)]
    assert np.mean([summary(model.job.predictions(model.scores))["auroc"] for model in models]) > 0.63
    assert np.mean([summary(model.predictions)["auroc"] for model in models]) < 0.56


def test_an_ensemble_takes_the_best_of_each_view_and_a_fine_trial_draws_the_map(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)

    def members(signals, size):
        candidates = [np.column_stack([np.zeros(600), rng.normal(signal * (2 * labels - 1))]) for signal in signals]
        return final_model(tmp_path, candidates, labels, [448, 448, 112], size).members

    assert list(members([1.5, 1.3, 1.1], 2)) == [0, 2]
    assert list(members([1.5, 1.3, 0], 3).items())[-1] == (2, 0)


def test_an_ensemble_joins_what_is_complementary_and_leaves_out_noise(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    candidates = [np.column_stack([np.zeros(600), rng.normal(signal * (2 * labels - 1))]) for signal in (0, 1, 1)]
    assert set(final_model(tmp_path, candidates, labels).ensemble) == {1, 2}
    assert set(final_model(tmp_path, [np.full((600, 2), np.nan), *candidates], labels).ensemble) == {2, 3}


def judged(challenger, champion, margin=0.05, established=0, overruled=0):
    """The champion learnt from the first cases, and from the next few under other labels."""
    index = np.arange(len(champion.labels))
    learnt = index < established + overruled
    paired = Paired(challenger, champion, index < established, learnt & (index >= established), ~learnt, overruled > 0)
    return Classes(classes=("a", "b")).beats_champion(paired, margin)


def answers(labels, signal, noise):
    """They are calibrated, and right in 80% of cases at a signal of 0.84."""
    odds = 1 / (1 + np.exp(-2 * signal * (signal * (2 * labels - 1) + noise)))
    return outcomes(labels, (odds > 0.5).astype(int), np.column_stack([1 - odds, odds]))


@pytest.mark.parametrize(("signal", "least", "most"), [(0.67, 0, 0.02), (1.04, 0.95, 1)])
def test_how_often_a_challenger_five_points_worse_or_better_is_promoted(signal, least, most):
    rng, labels, promoted = np.random.default_rng(0), np.tile([0, 1], 150), []
    for shared, *own in rng.normal(size=(100, 3, 300)):
        ours, theirs = (0.95 * shared + 0.31 * noise for noise in own)
        promoted.append(judged(answers(labels, signal, ours), answers(labels, 0.84, theirs), established=230).promote)
    assert least <= np.mean(promoted) <= most


def test_a_model_that_wins_only_on_a_damaged_batch_is_refused():
    rng, truth = np.random.default_rng(0), np.tile([0, 1], 150)
    labels = np.r_[truth[:100], rng.permutation(truth[100:])]
    noise = rng.normal(size=300)
    hedging, sound = (replace(answers(truth, signal, noise), labels=labels) for signal in (0.5, 1.5))
    verdict = judged(hedging, sound, established=80)
    assert (verdict.promote, verdict.evidence["gain"] > 0) == (False, True)
    assert "may be faulty" in verdict.reason


def test_an_equal_model_replaces_one_whose_labels_were_corrected_but_not_if_they_were_spoilt():
    truth = np.tile([0, 1], 100)
    same = answers(truth, 1.5, np.random.default_rng(0).normal(size=200))
    assert not judged(same, same, established=160).promote
    assert judged(same, same, established=120, overruled=40).promote
    spoilt = replace(same, labels=np.where((np.arange(200) // 40) == 3, 1 - truth, truth))
    assert not judged(spoilt, spoilt, established=120, overruled=40).promote


def test_a_loss_of_sensitivity_blocks_a_model_that_is_better_overall():
    labels = np.repeat([0, 1], 100)
    champion, challenger = labels.copy(), labels.copy()
    champion[:40], challenger[100:110] = 1, 0
    verdict = judged(outcomes(labels, challenger), outcomes(labels, champion), 0.05)
    assert not verdict.promote
    assert "sensitivity for b falls by 10.0 points" in verdict.reason
    assert judged(outcomes(labels, challenger), outcomes(labels, champion), 0.15).promote


def test_many_slides_of_few_patients_are_not_evidence():
    labels = np.tile([0, 1], 30)
    three = [outcomes(labels, calls, patients=np.arange(60) % 3) for calls in (labels, 1 - labels)]
    assert "too few" in judged(*three, 0.05).reason
    assert judged(outcomes(labels, labels), outcomes(labels, 1 - labels), 0.05).promote
    assert not beats_chance(outcomes(labels, labels, patients=np.arange(60) % 4), "four patients").promote
    assert beats_chance(outcomes(labels, labels), "sixty patients").promote


@given(st.permutations("abc"), st.permutations("abc"), seeds)
def test_classes_can_be_put_in_another_order_without_changing_any_answer(first, second, seed):
    rng = np.random.default_rng(seed)
    labels, scores = np.arange(30) % 3, rng.normal(size=(30, 3))
    trained = target = Classes(classes=tuple("abc")).calibrated(scores + np.eye(3)[labels], labels)
    predictions = Predictions(trained.classes, labels, *trained.predict(scores), labels.astype(str))
    for order in (first, second):
        target, predictions = target.restated(Classes(classes=order), predictions, np.arange(30) // 10)
    before, after = trained.shown(scores[0]), target.shown(scores[0])
    assert (after.prediction, after.probabilities) == (before.prediction, pytest.approx(before.probabilities))
    assert np.array_equal(predictions.calls, target.predict(scores)[0])
    assert "abc"[after.heat_output] != second[0]
