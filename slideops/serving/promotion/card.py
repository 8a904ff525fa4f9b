"""A model card says what a version was trained on, how well it does and where, and its limits. It names no patient."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion

from ...cohort.study import Study
from ...evaluation.metrics import in_words
from ...models.artifacts import HELD_OUT
from ...models.recipes import Recipe
from ...models.targets.target import stored_target
from ...services.registry import CARD, Registry
from ...utils.pages import templates_beside
from .decisions import Decision, history
from .results import SPLIT_NAMES, Results


def card_of(study: Study, registry: Registry, version: ModelVersion) -> str:
    """Release 0.1.0 kept no held-out predictions, so its versions have only the card that it wrote."""
    if registry.artifacts(version) & {HELD_OUT, CARD} == {CARD}:
        return registry.artifact(version, CARD).read_text(encoding="utf-8")
    return render_card(study, Results.of(registry, version), history(registry))


def write_card(study: Study, registry: Registry, decision: Decision) -> None:
    """The decision is about to be carried out."""
    results = Results.of(registry, registry.version(str(decision.version)))
    card = render_card(study, results, [*history(registry), decision])
    registry.client.log_text(str(results.version.run_id), card, CARD)
    data = "synthetic data" if study.settings.synthetic_slides else "data"
    description = [
        f"Recipe {results.plan['recipe_name']}, on {data} version {results.plan['dataset_version'][:8]}.",
        *(f"{SPLIT_NAMES[side]}: {in_words(results.target.metrics(own))}" for side, own in results.predictions.items()),
        *results.site_findings,
        f"For research only. The model card is the run's {CARD}.",
    ]
    registry.describe(results.version.version, "\n\n".join(description))


def render_card(study: Study, results: Results, decisions: Sequence[Decision]) -> str:
    version = results.version
    number = int(version.version)
    page = templates_beside(__file__).get_template("card.html")
    return page.render(
        version=number,
        about=version.tags | {"study": study.settings.name, "run_id": version.run_id},
        date=datetime.now(UTC).date(),
        plan=results.plan,
        target=stored_target(results.plan),
        encoder=Recipe.model_validate(results.plan["recipe"]).encoder_names,
        classes=results.target.classes,
        results=results,
        parts={SPLIT_NAMES[side]: own for side, own in results.measured.items()},
        cv=json.loads(version.tags.get("cv", "{}")),
        uses=json.loads(version.tags.get("test", "{}")).get("decisions_served", 0),
        decisions=[own for own in decisions if own.version == number or (own.promoted and own.previous == number)],
        assumes_patients=results.assume_patients(study.table),
        synthetic=bool(study.settings.synthetic_slides),
    )
