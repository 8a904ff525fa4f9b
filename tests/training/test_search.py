"""Which trials a search runs, and what it may claim of the one that it chooses."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from slideops.evaluation.calibration import balanced_loss
from slideops.evaluation.metrics import summary
from slideops.models.method import Case, Context
from slideops.models.recipes import load_recipe
from slideops.training.final_model import FinalModel, predictions_of
from slideops.training.successive_halving import SuccessiveHalving
from slideops.training.trial import Job, Trial

RECIPE, LABELS = load_recipe("default", {}), np.arange(40) % 2
CASES = [Case(f"s{n}", (), f"p{n}", label) for n, label in enumerate(LABELS)]
JOB = Job("attention", Context(("a", "b"), RECIPE.embedding, None), CASES, np.arange(40) // 8)


def finish(trial, scores):
    trial.folder.mkdir()
    np.savez(trial.folder / "results.npz", history=scores[None])
    return trial


def test_the_best_third_and_the_fixed_configuration_are_finished_and_nothing_twice(tmp_path):
    def stages():
        return SuccessiveHalving(JOB, RECIPE.candidates[:12], tmp_path)  # each is a run that starts again

    *scouts, fixed = stages().waiting()
    assert (len(scouts), fixed.params, fixed.short) == (12, RECIPE.candidates[0], False)
    noise = np.random.default_rng(0).normal(size=(40, 2))
    for skill, scout in enumerate(scouts):
        assert (stages().settled, stages().waiting()[0]) == (False, scout)
        finish(scout, noise + skill / 5 * np.eye(2)[LABELS])
    assert [RECIPE.candidates.index(trial.params) for trial in stages().waiting()] == [0, 8, 9, 10, 11]
    for trial in stages().waiting():
        finish(trial, noise)
    assert (stages().waiting(), stages().progress()) == ([], (17, 17))
    assert [trial.short for trial in stages().results()] == [False] + [True] * 7 + [False] * 4


def test_a_search_over_noise_reports_chance(tmp_path):
    plan = SimpleNamespace(recipe=RECIPE, classes=("a", "b"), positive_class="b", target_sensitivity=None)
    rng, chosen, reported = np.random.default_rng(0), [], []
    for search in range(12):
        trials = [finish(Trial({}, tmp_path / f"{search}-{n}"), rng.normal(size=(40, 2))) for n in range(12)]
        fitted = FinalModel.of(plan, JOB, trials)
        chosen.append(summary(predictions_of(JOB, fitted.scores))["auroc"])
        reported.append(summary(fitted.predictions)["auroc"])
    assert np.mean(chosen) > 0.63
    assert np.mean(reported) < 0.56


@given(st.integers(0, 1000), st.floats(0, 5), st.floats(0.01, 100))
def test_the_loss_is_that_of_the_best_temperature(seed, skill, scale):
    scores = scale * (np.random.default_rng(seed).normal(size=(40, 2)) + skill * np.eye(2)[LABELS])
    targets = np.where(np.eye(2)[LABELS], 41 / 42, 1 / 42)
    losses = [-(targets * log_softmax(scores / t, 1)).sum(1).mean() for t in np.geomspace(0.02, 50, 201)]
    assert balanced_loss(scores, LABELS) == pytest.approx(min(losses), rel=1e-3)
