"""The findings say in words how recipes compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...errors import SlideopsError
from ...evaluation.intervals import bootstrap, interval
from ...evaluation.metrics import Floats
from ...utils.tables import Rows
from .ranking import BASELINES, DRAWS, Ranked, rank
from .results import ComparisonResult, on_shared_cases

_NEAR = 0.75  # a baseline is near when it has this share of the best recipe's lead over chance
_SHORTCUT_AUROC, _INFORMATIVE_AUROC, _NEGLIGIBLE_AUROC = 0.85, 0.7, 0.03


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
        lines = [f"{'recipe':22}{'accuracy':>10}{'balanced':>10}{'AUROC':>8}"]
        lines += [f"{s.recipe:22}{s.accuracy:10.3f}{s.balanced_accuracy:10.3f}{s.auroc:8.3f}" for s in self.recipes]
        return [*lines, "", *self.findings, f"See {self.page}"]


def draw_up(results: Sequence[ComparisonResult], skipped: Mapping[str, str], quick: bool, page: Path) -> Comparison:
    if all(result.recipe in BASELINES for result in results) and set(skipped) - set(BASELINES):
        raise SlideopsError("\n".join(f"{name}: {why}" for name, why in skipped.items() if name not in BASELINES))
    alike = on_shared_cases(results)
    draws = {name: bootstrap(own.predictions, DRAWS) for name, own in alike.items()}
    ranking = rank(alike, draws)
    findings = [*about_baselines(ranking, draws, results[0].predictions.classes), *local_or_global(ranking, draws)]
    return Comparison(ranking, dict(skipped), findings, quick, page)


def about_baselines(
    ranking: Sequence[Ranked], draws: Mapping[str, Mapping[str, Floats]], classes: Sequence[str]
) -> list[str]:
    best = next((ranked for ranked in ranking if not ranked.floor), None)
    if best is None:
        return []
    if not (bounds := interval(draws[best.recipe]["auroc"])) or bounds[0] <= 0.5:
        return [f"No recipe clearly beats chance: the best, {best.recipe}, has AUROC {best.auroc:.2f}."]
    findings = []
    for baseline in (ranked for ranked in ranking if ranked.floor):
        for metric in ["auroc", *(f"auroc/{name}" for name in classes if len(classes) > 2)]:
            low, high = baseline.metrics[metric] or 0, best.metrics[metric] or 0
            if low >= _SHORTCUT_AUROC or (low - 0.5 >= _NEAR * (high - 0.5) and high > 0.6):
                what = f"for {metric.partition('/')[2]} " if "/" in metric else ""
                findings.append(
                    f"Shortcut: {BASELINES[baseline.recipe]} reaches AUROC {low:.2f} {what}against {high:.2f} for "
                    f"{best.recipe}. A model may be learning that, and not the disease."
                )
        if baseline.recipe == "majority" and (gap := baseline.against_best["accuracy"][1]) and gap[1] >= 0:
            findings.append(
                f"Always calling the majority class is about as accurate as {best.recipe}: go by balanced accuracy."
            )
    return findings or [f"No baseline comes near {best.recipe}."]


def local_or_global(ranking: Sequence[Ranked], draws: Mapping[str, Mapping[str, Floats]]) -> list[str]:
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
    measured = {ranked.recipe: ranked.auroc or 0 for ranked in ranking}
    for (local, whole), (if_better, otherwise) in questions.items():
        areas = [measured[name] for name in (local, whole) if name in measured]
        if len(areas) == 2 and max(areas) > _INFORMATIVE_AUROC:
            gap = areas[0] - areas[1]
            (low, high) = interval(draws[local]["auroc"] - draws[whole]["auroc"]) or (0, 0)
            unclear = f"It is unclear whether {local} beats {whole}"
            verdict = if_better if low > 0 else otherwise if gap < _NEGLIGIBLE_AUROC else unclear
            findings.append(f"{verdict} (AUROC {gap:+.3f}, 95% interval {low:+.3f} to {high:+.3f}).")
    return findings
