"""Each recipe in a comparison has one result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from ...evaluation.metrics import Floats, Predictions
from ...models.model import Marker
from ...models.targets.target import Target
from ...services.cluster import Cluster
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
    target: Target
    shares: Floats | None = None  # of each case's patches that were called diseased

    def on(self, names: set[str]) -> ComparisonResult:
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
        # A target sensitivity would move every threshold, and have even the majority baseline call all cases positive.
        target = plan.target.without_threshold()
        job = replace(job, context=replace(job.context, target=target))
        final = train(plan.model_copy(update={"target": target}), job, run, folder, cluster, marker)
    diagnostics = {} if final.trials[0].diverged else final.trials[0].results
    rules = {name.removeprefix("rule/"): scores for name, scores in diagnostics.items() if name.startswith("rule/")}
    info = [case.slides[0].info for case in job.cases]
    return ComparisonResult(
        recipe=plan.recipe_name,
        description=plan.recipe.description,
        run_id=run.run_id,
        predictions=final.predictions,
        variants={name: job.predictions(scores) for name, scores in rules.items()},
        downscaling=diagnostics.get("downscaling", np.ones(len(job.cases))),
        sizes=[(own.width, own.height) for own in info],
        names=[case.name for case in job.cases],
        shares=diagnostics.get("shares"),
        target=target,
    )


def on_shared_cases(results: Sequence[ComparisonResult]) -> dict[str, ComparisonResult]:
    """Return each recipe's result on the cases that all could score."""
    shared = set.intersection(*(set(result.names) for result in results))
    return {result.recipe: result.on(shared) for result in results}
