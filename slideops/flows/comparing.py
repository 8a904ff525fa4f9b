from dataclasses import replace
from pathlib import Path

from ..cohort.study import COMPARISON_PAGE, Study
from ..errors import SlideopsError
from ..models.recipes import recipe_names
from ..services.cluster import Cluster
from ..services.registry import Registry
from ..training.comparison.findings import Comparison, draw_up
from ..training.comparison.page import render_comparison
from ..training.comparison.ranking import BASELINES
from ..training.comparison.results import ComparisonResult, cross_validate
from ..training.plan import Plan, study_recipe
from ..training.tracking import parent_run
from ..utils.files import remove, write_text
from ..utils.logging import log
from .data_tasks import validate_and_version
from .model_tasks import embed
from .screening import settle_screening
from .steps import publish, step, study_flow


@study_flow
def compare(folder: Path, recipes: list[str], quick: bool = False, page: Path | None = None) -> Comparison:
    """Cross-validate recipes on the same folds of the training patients. Nothing is registered."""
    study = Study.open(folder)
    usable = recipe_names(study.settings.recipes, study.settings.imported_features)
    names = dict.fromkeys([*(recipes or usable), *(name for name in BASELINES if name in usable)])
    folds = study_recipe(study, study.settings.recipe).folds
    chosen = {name: study_recipe(study, name, quick).model_copy(update={"folds": folds}) for name in names}
    page = page or study.root / COMPARISON_PAGE
    if page.is_dir() or (page.exists() and b"<title>Recipes compared" not in page.read_bytes()):
        raise SlideopsError(
            f"{page} is not a comparison that slideops wrote, and would be replaced. Name another file."
        )
    with study.exclusive(), Cluster(study) as cluster:
        dataset = validate_and_version(study)
        has_classes = study.settings.target_for([entry.label for entry in dataset.entries]).classes
        chosen = {name: own for name, own in chosen.items() if has_classes or name in recipes or not own.needs_classes}
        about = {"study": study.settings.name, "dataset_version": dataset.version, "folds_by": study.settings.folds_by}
        asked = set(recipes or chosen.keys() - BASELINES.keys())
        results: list[ComparisonResult] = []
        skipped = {}
        if "site" not in recipes and not any(entry.site for entry in dataset.entries):
            del chosen["site"]
        with parent_run(Registry(study), f"compare on {dataset.version[:8]}") as run:
            for name, recipe in chosen.items():
                log.info(f"{name}: {recipe.description}")
                try:
                    plan = Plan.of(study, dataset, name, recipe)
                    prepared = step(embed, study, dataset, plan, cluster)
                    trials = study.trials / prepared.key
                    plan, job, _ = settle_screening(study, plan, prepared.job, cluster)
                    results.append(step(cross_validate, plan, job, run, trials, cluster, prepared.marker))
                except SlideopsError as error:
                    skipped[name] = str(error)
                    log.warning(f"{name} could not run: {error}")
                    if asked <= skipped.keys():
                        raise SlideopsError("\n".join(f"{own}: {why}" for own, why in skipped.items())) from None
            comparison = step(draw_up, results, skipped, quick, page)
            write_text(page, render_comparison(comparison, results, about))
            # The reasons can name slides, which MLflow is never told.
            nameless = replace(comparison, skipped=dict.fromkeys(skipped, "The study's log has the reason."))
            run.log_text(
                COMPARISON_PAGE, render_comparison(nameless, results, about) if skipped else page.read_text("utf-8")
            )
        remove(study.trials)
    publish("comparison", "Recipes compared", comparison.lines())
    return comparison
