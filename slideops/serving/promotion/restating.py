"""Settings that act only on a model's outputs reach it without training, as a new version with the same weights."""

import json
import tempfile
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from ...models.artifacts import (
    FIXED_OUT_OF_FOLD,
    OUT_OF_FOLD,
    PLAN,
    REFOLDED,
    SEARCH,
    SOFTWARE,
    predictions_of,
    read_table,
    with_answers,
)
from ...models.refolding import refolded_figures
from ...services.registry import SITES, Registry
from ..runtime.self_check import reorder_self_check
from .candidate import Candidate

RESTATES = "restates"  # the tag that names the version whose weights these are
_INHERITED = ("dataset_version", "recipe", "code_version", "seed", "inputs", "screening", "forgotten", RESTATES)


def restate(registry: Registry, original: Candidate) -> ModelVersion:
    client = registry.client
    wanted = original.wanted
    wanted.check()
    run = client.create_run(registry.experiment, run_name=f"version {original.number} with new settings").info.run_id
    restated = {}
    present = registry.artifacts(original.version)
    for name in present & {SEARCH, SOFTWARE}:
        client.log_artifact(run, str(registry.artifact(original.version, name)))
    for name in (OUT_OF_FOLD, FIXED_OUT_OF_FOLD, *(present & {REFOLDED})):
        table = read_table(registry.artifact(original.version, name))
        before = predictions_of(table, original.model.target)
        restated[name] = original.target.restated(wanted, before, table.fold.to_numpy())
        client.log_text(run, with_answers(table, *restated[name]), name)
    target, predictions = restated[OUT_OF_FOLD]
    plan = json.loads(registry.artifact(original.version, PLAN).read_bytes())
    client.log_text(run, json.dumps(plan | {"target": wanted.model_dump()}, indent=2), PLAN)

    tags = original.version.tags
    names = {f"calibration_error/{old}": f"calibration_error/{new}" for old, new in original.names.items()}
    cv = {names.get(name, name): value for name, value in json.loads(tags["cv"]).items()} | target.metrics(predictions)
    inherited = {RESTATES: str(original.number)} | {name: tags[name] for name in _INHERITED if name in tags}
    if REFOLDED in restated:
        own, other = predictions, restated[REFOLDED][1]
        by_patient, by_site = (other, own) if plan["folds_by"] == "site" else (own, other)
        of_the_site = json.loads(tags[SITES])["findings"][1:]
        inherited[SITES] = json.dumps(refolded_figures(target, by_patient, by_site, of_the_site))
    elif SITES in tags:
        inherited[SITES] = json.dumps(json.loads(tags[SITES]) | {f"by_{plan['folds_by']}": target.metrics(predictions)})
    with tempfile.TemporaryDirectory() as scratch:
        calls = {name: float((predictions.calls == index).mean()) for index, name in enumerate(target.classes)}
        training = original.model.manifest["training"] | {"calls": calls}
        manifest = original.model.copy_to(
            folder := Path(scratch, "model"), target=target.model_dump(), training=training
        )
        reorder_self_check(manifest.parent, list(map(original.target.classes.index, target.classes)))
        version = registry.register(folder, run, inherited | {"cv": json.dumps(cv)})
    client.set_terminated(run)
    return version
