"""Settings that act only on a model's outputs reach it without training, as a new version with the same weights."""

import json
import shutil
import tempfile
from functools import partial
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
from ...models.model import MANIFEST
from ...models.refolding import refolded_figures
from ...services.registry import SITES, Registry
from ...utils.files import write_text
from .candidate import Candidate

RESTATES = "restates"  # the tag that names the version whose weights these are
_SELF_CHECK = "reference.json"
_INHERITED = ("dataset_version", "recipe", "code_version", "seed", "inputs", "screening", "forgotten", RESTATES)


def restate(registry: Registry, original: Candidate) -> ModelVersion:
    client = registry.client
    wanted = original.wanted
    wanted.check()
    run = client.create_run(registry.experiment, run_name=f"version {original.number} with new settings").info.run_id
    restated = {}
    for name in filter(partial(registry.has_artifact, original.version), (SEARCH, SOFTWARE)):
        client.log_artifact(run, str(registry.artifact(original.version, name)))
    for name in filter(partial(registry.has_artifact, original.version), (OUT_OF_FOLD, FIXED_OUT_OF_FOLD, REFOLDED)):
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
        folder = shutil.copytree(
            original.model.folder, Path(scratch, "model"), ignore=shutil.ignore_patterns("__pycache__")
        )
        [file] = folder.glob(f"data/*/{MANIFEST}")
        manifest = json.loads(file.read_bytes()) | {"target": target.model_dump()}
        calls = {name: float((predictions.calls == index).mean()) for index, name in enumerate(target.classes)}
        manifest["training"]["calls"] = calls
        write_text(file, json.dumps(manifest, indent=2))
        reference = json.loads(file.with_name(_SELF_CHECK).read_bytes())
        odds = dict(zip(original.target.classes, reference["probabilities"], strict=True))
        write_text(
            file.with_name(_SELF_CHECK),
            json.dumps(reference | {"probabilities": [odds[name] for name in target.classes]}),
        )
        version = registry.register(folder, run, inherited | {"cv": json.dumps(cv)})
    client.set_terminated(run)
    return version
