"""One recipe in a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from ...evaluation.metrics import Floats, Predictions
from ...models.model import Marker
from ...services.cluster import Cluster
from ..final_model import predictions_of
from ..plan import Plan
from ..search import train
from ..tracking import Run
from ..trial import Job


@dataclass(frozen=True)
class ComparisonResult:
    recipe: str
    description: str
    run_id: str
    predictions: Predictions  # out of fold
    variants: dict[str, Predictions]  # other ways from patches to a call
    downscaling: Floats  # of each case: area before / area after
    sizes: list[tuple[int, int]]  # of each case's first image
    names: list[str]
    shares: Floats | None = None  # of each case's patches that were called diseased
    ordered: bool = True

    def on(self, names: set[str]) -> "ComparisonResult":
        kept = np.array([name in names for name in self.names])
        return replace(
            self,
            predictions=self.predictions[kept],
            variants={rule: predictions[kept] for rule, predictions in self.variants.items()},
            downscaling=self.downscaling[kept],
            sizes=list(compress(self.sizes, kept)),
            names=list(compress(self.names, kept)),
            shares=None if self.shares is None else self.shares[kept],
        )


def cross_validate(
    plan: Plan, job: Job, parent: Run, folder: Path, cluster: Cluster, marker: Marker
) -> ComparisonResult:
    with parent.child(plan.recipe_name) as run:
        # A target would move every threshold, and have even the majority floor call all cases positive.
        fitted = train(plan.model_copy(update={"target_sensitivity": None}), job, run, folder, cluster, marker)
    fixed, info = fitted.trials[0], [case.slides[0].info for case in job.cases]
    return ComparisonResult(
        recipe=plan.recipe_name,
        description=plan.recipe.description,
        run_id=run.run_id,
        predictions=fitted.predictions,
        variants={name: predictions_of(job, scores) for name, scores in fixed.variants.items() if not fixed.diverged},
        downscaling=fixed.downscaling,
        sizes=[(own.width, own.height) for own in info],
        names=[case.name for case in job.cases],
        shares=fixed.shares,
        ordered=plan.ordered,
    )


def on_shared_cases(results: Sequence[ComparisonResult]) -> dict[str, ComparisonResult]:
    """By recipe, each on the cases that all could score."""
    shared = set.intersection(*(set(result.names) for result in results))
    return {result.recipe: result.on(shared) for result in results}
