"""The findings say in words how recipes compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...evaluation.intervals import bootstrap, interval
from ...evaluation.metrics import Floats
from ...models.targets.target import Target
from ...utils.names import in_a_list, metric_name
from ...utils.tables import Rows
from .ranking import BASELINES, DRAWS, Ranked, rank
from .results import ComparisonResult, on_shared_cases

# These are leads over chance, from 0 to 1. An AUROC of 0.85 is a lead of 0.7.
_SHORTCUT, _INFORMATIVE, _WORTH_EXPLAINING, _NEGLIGIBLE = 0.7, 0.4, 0.2, 0.06
_NEAR = 0.75  # a baseline is near when it has this share of the best recipe's lead

Draws = Mapping[str, Mapping[str, Floats]]  # by recipe and metric


@dataclass(frozen=True)
class Comparison:
    recipes: list[Ranked]  # best first
    skipped: dict[str, str]  # recipe → why it could not run
    findings: list[str]
    quick: bool
    page: Path

    @property
    def table(self) -> pd.DataFrame:
        return Rows(self.recipes).table

    def lines(self) -> list[str]:
        headline = list(self.recipes[0].against_best)
        figures = pd.DataFrame({own.recipe: own.metrics for own in self.recipes}, dtype=float).T[headline]
        table = figures.rename(columns=metric_name).to_string(float_format="%.3f", na_rep="undefined")
        return [*table.splitlines(), "", *self.findings, f"See {self.page}"]


def draw_up(results: Sequence[ComparisonResult], skipped: Mapping[str, str], quick: bool, page: Path) -> Comparison:
    target = results[0].target
    alike = on_shared_cases(results)
    draws = {name: bootstrap(own.predictions, DRAWS, target.measure) for name, own in alike.items()}
    ranking = rank(target, alike, draws)
    findings = [
        *about_the_best(ranking, target),
        *about_baselines(ranking, draws, target),
        *local_or_global(ranking, draws, target),
    ]
    return Comparison(ranking, dict(skipped), findings, quick, page)


def about_the_best(ranking: Sequence[Ranked], target: Target) -> list[str]:
    models = [ranked for ranked in ranking if not ranked.floor]
    metric = target.ranked_by[0]
    if len(models) < 2 or models[0].metrics[metric] is None:
        return []
    best = f"The best is {models[0].recipe}, with {metric_name(metric)} {models[0].metrics[metric]:.3f}"
    if level := [own.recipe for own in models[1:] if (own.against_best[metric][1] or (0, 0))[1] >= 0]:
        return [f"{best}, but that is not sure: its lead over {in_a_list(level)} is within noise."]
    return [f"{best}, and that is sure: its lead over every other recipe is beyond noise."]


def about_baselines(ranking: Sequence[Ranked], draws: Draws, target: Target) -> list[str]:
    best = next((ranked for ranked in ranking if not ranked.floor), None)
    if best is None:
        return []
    signal, chance = target.signal
    name = metric_name(signal)
    if not (bounds := interval(draws[best.recipe][signal])) or bounds[0] <= chance:
        return [f"No recipe clearly beats chance: the best, {best.recipe}, has {name} {best.metrics[signal] or 0:.2f}."]
    findings = []
    for baseline in (ranked for ranked in ranking if ranked.floor):
        for metric in [signal, *(f"{signal}/{label}" for label in target.classes if len(target.classes) > 2)]:
            low, high = baseline.metrics[metric], best.metrics[metric]
            is_near = target.lead(low) >= _NEAR * target.lead(high) and target.lead(high) > _WORTH_EXPLAINING
            if is_near or target.lead(low) >= _SHORTCUT:
                what = f"for {metric.partition('/')[2]} " if "/" in metric else ""
                findings.append(
                    f"Shortcut: {BASELINES[baseline.recipe]} reaches {name} {low:.2f} {what}against {high:.2f} for "
                    f"{best.recipe}. A model may be learning that, and not the disease."
                )
        _, gap = baseline.against_best.get("accuracy", (0, None))
        if baseline.recipe == "majority" and gap and gap[1] >= 0:
            findings.append(
                f"Always calling the majority class is about as accurate as {best.recipe}: go by balanced accuracy."
            )
    return findings or [f"No baseline comes near {best.recipe}."]


def local_or_global(ranking: Sequence[Ranked], draws: Draws, target: Target) -> list[str]:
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
    signal, chance = target.signal
    measured = {ranked.recipe: ranked.metrics[signal] or 0 for ranked in ranking}
    for (local, whole), (if_better, otherwise) in questions.items():
        values = [measured[name] for name in (local, whole) if name in measured]
        if len(values) == 2 and target.lead(max(values)) > _INFORMATIVE:
            gap = values[0] - values[1]
            low, high = interval(draws[local][signal] - draws[whole][signal]) or (0, 0)
            unclear = f"It is unclear whether {local} beats {whole}"
            verdict = if_better if low > 0 else otherwise if target.lead(chance + gap) < _NEGLIGIBLE else unclear
            findings.append(f"{verdict} ({metric_name(signal)} {gap:+.3f}, 95% interval {low:+.3f} to {high:+.3f}).")
    return findings
