"""Recipes side by side: their figures, their paired differences, and what these say of the disease and the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import SlideopsError
from ..features.store import read_facts
from ..models.metrics import HEADLINE, Floats, Outcomes, bootstrap, interval, summary
from ..services.cluster import Cluster
from .fitting import join, outcomes_of
from .plan import Plan
from .tracking import Run
from .train import run_search
from .trial import Job

FLOORS = {"majority": "the majority class", "mean-colour": "mean colour alone", "site": "the site alone"}
DRAWS = 10_000
_NEAR = 0.75  # a floor is near when it has this share of the best recipe's lead over chance
_SHORTCUT_AUROC, _INFORMATIVE_AUROC, _NEGLIGIBLE_AUROC = 0.85, 0.7, 0.03

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Contender:
    recipe: str
    description: str
    run_id: str
    outcomes: Outcomes  # out of fold
    variants: dict[str, Outcomes]  # other ways from patches to a call
    downscaling: Floats  # of each case: area before / area after
    sizes: list[tuple[int, int]]  # of each case's first image
    names: list[str]


@dataclass(frozen=True)
class Standing:
    recipe: str
    accuracy: float | None
    balanced_accuracy: float | None
    auroc: float | None
    intervals: dict[str, Interval]  # 95%, by patient, for every metric
    against_best: dict[str, tuple[float, Interval]]  # this recipe less the best, paired
    beats_best: float  # the share of draws in which its accuracy is above the best recipe's
    metrics: dict[str, float | None]  # all of them, by class too
    floor: bool
    run_id: str


@dataclass(frozen=True)
class Comparison:
    recipes: list[Standing]  # best first
    skipped: dict[str, str]  # recipe → why it could not run
    findings: list[str]
    quick: bool
    page: Path

    def lines(self) -> list[str]:
        lines = [f"{'recipe':22}{'accuracy':>10}{'balanced':>10}{'AUROC':>8}"]
        lines += [f"{s.recipe:22}{s.accuracy:10.3f}{s.balanced_accuracy:10.3f}{s.auroc:8.3f}" for s in self.recipes]
        return [*lines, "", *self.findings, f"See {self.page}"]


def contend(plan: Plan, job: Job, parent: Run, folder: Path, cluster: Cluster) -> Contender:
    """Each fold is scored by the candidates that the other folds choose, so a wide search gains nothing by luck."""
    with parent.child(plan.recipe_name) as run:
        trials = run_search(plan, job, run, folder, cluster)
        scores = np.empty_like(trials[0].scores)
        for fold in np.unique(job.folds):
            committee, joined = join(trials, job.labels, plan.recipe.committee, job.folds != fold)
            scores[job.folds == fold] = joined[job.folds == fold] / sum(committee.values())
        outcomes = outcomes_of(job, scores)
        run.log_scores(job, scores, outcomes)
        run.log_figures(outcomes)
    variants = {name: outcomes_of(job, own) for name, own in trials[0].variants.items()}
    facts = [read_facts(min(case.slides[0].files.values())) for case in job.cases]
    about = (trials[0].downscaling, [(f.width, f.height) for f in facts], [case.name for case in job.cases])
    return Contender(plan.recipe_name, plan.recipe.description, run.run_id, outcomes, variants, *about)


def draw_up(contenders: Sequence[Contender], skipped: Mapping[str, str], quick: bool, page: Path) -> Comparison:
    if all(contender.recipe in FLOORS for contender in contenders) and set(skipped) - set(FLOORS):
        raise SlideopsError("\n".join(f"{name}: {why}" for name, why in skipped.items() if name not in FLOORS))
    shared = set.intersection(*(set(contender.names) for contender in contenders))
    outcomes = {c.recipe: c.outcomes[np.array([name in shared for name in c.names])] for c in contenders}
    measured = {name: summary(own) for name, own in outcomes.items()}
    draws = {name: bootstrap(own, DRAWS) for name, own in outcomes.items()}
    order = sorted(contenders, key=lambda c: [-(measured[c.recipe][m] or 0) for m in ("balanced_accuracy", "auroc")])
    best = next((c.recipe for c in order if c.recipe not in FLOORS), order[0].recipe)
    standings = [
        Standing(
            recipe=c.recipe,
            **{metric: measured[c.recipe][metric] for metric in HEADLINE},
            intervals={metric: interval(values) for metric, values in draws[c.recipe].items()},
            against_best={
                m: (
                    (measured[c.recipe][m] or 0) - (measured[best][m] or 0),
                    interval(draws[c.recipe][m] - draws[best][m]),
                )
                for m in HEADLINE
            },
            beats_best=float(np.mean(draws[c.recipe]["accuracy"] > (measured[best]["accuracy"] or 0))),
            metrics=measured[c.recipe],
            floor=c.recipe in FLOORS,
            run_id=c.run_id,
        )
        for c in order
    ]
    findings = [*_floors(standings, outcomes[best].classes), *_local_or_global(draws, measured)]
    return Comparison(standings, dict(skipped), findings, quick, page)


def _floors(standings: Sequence[Standing], classes: Sequence[str]) -> list[str]:
    best = next((standing for standing in standings if not standing.floor), None)
    if best is None:
        return []
    if not (bounds := best.intervals["auroc"]) or bounds[0] <= 0.5:
        return [f"No recipe clearly beats chance: the best, {best.recipe}, has AUROC {best.auroc:.2f}."]
    findings = []
    for floor in (standing for standing in standings if standing.floor):
        for metric in ["auroc", *(f"auroc/{name}" for name in classes if len(classes) > 2)]:
            low, high = floor.metrics[metric] or 0, best.metrics[metric] or 0
            if low >= _SHORTCUT_AUROC or (low - 0.5 >= _NEAR * (high - 0.5) and high > 0.6):
                what = f"for {metric.partition('/')[2]} " * ("/" in metric)
                findings.append(
                    f"Shortcut: {FLOORS[floor.recipe]} reaches AUROC {low:.2f} {what}against {high:.2f} for "
                    f"{best.recipe}. A model may be learning that, and not the disease."
                )
        if floor.recipe == "majority" and (gap := floor.against_best["accuracy"][1]) and gap[1] >= 0:
            findings.append(
                f"Always calling the majority class is about as accurate as {best.recipe}: go by balanced accuracy."
            )
    return findings or [f"No floor comes near {best.recipe}."]


def _local_or_global(
    draws: Mapping[str, Mapping[str, Floats]], measured: Mapping[str, Mapping[str, float | None]]
) -> list[str]:
    """Attention can find one small lesion, and pooling cannot. A shrunken image keeps architecture, and loses cells."""
    questions = {
        ("default", "pooling"): (
            "The signal is local: attention, which can single out a small lesion, beats pooling over the whole tissue",
            "The signal is global: it is spread over the tissue, since pooling all of it does as well as attention",
        ),
        ("eoe-patch-224", "eoe-whole-224"): (
            "Fine detail matters: patches at full resolution beat the whole image scaled down",
            "Fine detail adds nothing clear: the whole image scaled down does as well as patches at full resolution",
        ),
    }
    findings = []
    for (local, whole), (if_better, otherwise) in questions.items():
        areas = [measured[name]["auroc"] or 0 for name in (local, whole) if name in measured]
        if len(areas) == 2 and max(areas) > _INFORMATIVE_AUROC:
            gap, (low, high) = areas[0] - areas[1], interval(draws[local]["auroc"] - draws[whole]["auroc"]) or (0, 0)
            unclear = f"It is unclear whether {local} beats {whole}"
            verdict = if_better if low > 0 else otherwise if gap < _NEGLIGIBLE_AUROC else unclear
            findings.append(f"{verdict} (AUROC {gap:+.3f}, 95% interval {low:+.3f} to {high:+.3f}).")
    return findings
