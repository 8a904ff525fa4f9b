"""This task settles how much of each slide the strong encoder sees, before the search."""

from collections.abc import Sequence

from ..cohort.lab import Lab
from ..cohort.study import Study
from ..features.settings import FeatureSettings
from ..features.store import Embedded, Store
from ..models.recipes import Recipe
from ..services.cluster import Cluster
from ..services.embedding import embed_dataset
from ..slides.slide import Slide
from ..training.plan import Plan
from ..training.screening_audit import audited
from ..training.trial import Job


def settle_screening(study: Study, plan: Plan, job: Job, cluster: Cluster) -> tuple[Plan, Job, dict[str, str]]:
    """Return the plan and job with the screening that was chosen, and the tags that tell a model's card its cost."""

    def embed(slides: Sequence[Slide], features: FeatureSettings) -> list[Embedded]:
        return embed_dataset(slides, Store.with_encoders(study.features, features), Lab(study), cluster)

    job, audit = audited(job, plan.recipe.candidates[0], embed)
    if audit is None:
        return plan, job, {}
    features = plan.recipe.features.with_screening(audit.chosen)
    recipe = Recipe.model_validate(plan.recipe.model_dump() | {"features": features})
    return plan.model_copy(update={"recipe": recipe}), job, {"screening": " ".join(audit.sentences())}
