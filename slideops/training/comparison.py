"""Recipes side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SlideopsError
from ..models.intervals import bootstrap
from .contender import Contender, on_shared_cases
from .findings import about_floors, local_or_global
from .standings import DRAWS, FLOORS, Standing, rank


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


def draw_up(contenders: Sequence[Contender], skipped: Mapping[str, str], quick: bool, page: Path) -> Comparison:
    if all(contender.recipe in FLOORS for contender in contenders) and set(skipped) - set(FLOORS):
        raise SlideopsError("\n".join(f"{name}: {why}" for name, why in skipped.items() if name not in FLOORS))
    alike = on_shared_cases(contenders)
    draws = {name: bootstrap(own.outcomes, DRAWS) for name, own in alike.items()}
    standings = rank(alike, draws)
    findings = [*about_floors(standings, contenders[0].outcomes.classes), *local_or_global(standings, draws)]
    return Comparison(standings, dict(skipped), findings, quick, page)
