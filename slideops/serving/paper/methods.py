"""The methods are written from a version's stored plan, model and results, so they say what was really run."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ...cohort.study import Study
from ...cohort.tables.values import EXTERNAL, SET_NAMES, TEST, TRAIN
from ...features.settings import Moments, View
from ...models.recipes import METHODS, Recipe
from ...models.targets.target import stored_target
from ...utils.names import counted, in_a_list
from ..promotion.results import Results

_SOURCES = yaml.safe_load(Path(__file__).with_name("sources.yaml").read_bytes())
_TRIVIAL = {"head", "final_fit", "chunk"}


def methods_text(
    study: Study, results: Results, manifest: Mapping[str, Any], search: Mapping[str, Any], software: Mapping[str, str]
) -> str:
    recipe = Recipe.model_validate(results.plan["recipe"])
    parts = {
        "Data": _data(study, results),
        "Features": _features(recipe, results, manifest),
        "Model": _model(recipe, results, manifest, search),
        "Evaluation": _evaluation(recipe, results),
        "Software": _software(results, software),
    }
    paragraphs = [f"**{name}.** {_literal(' '.join(sentences))}" for name, sentences in parts.items()]
    cited: dict[str, int] = {}
    keys = "|".join(_SOURCES["references"])
    text = re.sub(
        rf"{{({keys})}}", lambda key: f"[{cited.setdefault(key[1], len(cited) + 1)}]", "\n\n".join(paragraphs)
    )
    references = "\n".join(f"{number}. {_SOURCES['references'][key]}" for key, number in cited.items())
    return f"# Methods\n\n{text}\n\n## References\n\n{references}\n"


def _data(study: Study, results: Results) -> Iterator[str]:
    if study.settings.synthetic_slides:
        yield "The slides are synthetic, and say nothing of real tissue."
    yield (
        "Each patient, with all their slides, was one case."
        if results.plan["by_patient"]
        else "Each slide was one case."
    )
    for side in (side for side in SET_NAMES if side in results.measured):
        part = results.measured[side]
        counts = "; ".join(f"{count} {name}" for name, count in part.counts.items())
        sites = f" at {counted(count, 'site')}" if (count := len(set(part.sites) - {""})) else ""
        yield f"The {SET_NAMES[side]} set had {part.cases} cases from {part.patients} patients{sites}" + (
            f" ({counts})." if counts else "."
        )
    if results.assume_patients(study.table):
        yield "No table named the patients, so each slide was taken to be of another one."
    else:
        yield "No patient was in more than one set."


def _features(recipe: Recipe, results: Results, manifest: Mapping[str, Any]) -> Iterator[str]:
    features = recipe.embedding
    entry = METHODS[recipe.method]
    if features.imported:
        kind = features.imported
        whence = "".join([kind.encoder and f" by {kind.encoder}", kind.scale and f" at {kind.scale}"])
        yield f"Each tile had {kind.width} features, which had been computed beforehand{whence}."
        return
    yield "Tissue was detected automatically, and ink was left out."
    if features.region:
        yield f"Only the tissue within the annotations of '{features.region[0]}' was used."
    if entry.fine_tunes:
        yield f"The network started from the pretrained {_encoder(recipe.views[0])}."
    if entry.reads != "features":
        return
    if features.stain_normalisation:
        yield "Each slide's optical densities were scaled, channel by channel, to a reference colour of tissue."
    overlap = f"overlapped by {features.overlap:.0%}" if features.overlap else "did not overlap"
    yield f"The tissue was divided into square tiles that {overlap}."
    used = {member["params"]["cell_um"] for member in manifest["members"] if member["weight"]}
    for view in recipe.views:
        fate = "" if view.cell_um in used or len(recipe.views) == 1 else " The search did not choose these."
        yield f"Tiles of {view.cell_um:.0f} µm were encoded by a frozen {_encoder(view)}{_pooling(view)}.{fate}"
    if screening := results.version.tags.get("screening"):
        yield f"The light encoder's features chose the tiles that the strong one saw. {screening}"


def _encoder(view: View) -> str:
    name = Path(view.encoder.name).name
    key = next((key for pattern, key in _SOURCES["encoders"].items() if re.match(pattern, name, re.IGNORECASE)), "")
    weights = ", with weights from a local file" if view.encoder.weights else ""
    return f"{name} {{{key}}}{weights}" if key else f"{name}{weights}"


def _pooling(view: View) -> str:
    if not isinstance(view.pooling, Moments):
        return ", joining the means of its stages" if view.pooling == "stages" else ""
    mirrored = ", averaged with those of the mirrored tile" if view.pooling.mirrored else ""
    moments = "means, deviations and correlations" if view.pooling.correlated else "means and deviations"
    return f", as the channels' {moments} in {len(view.pooling.blocks)} of its blocks{mirrored}"


def _model(recipe: Recipe, results: Results, manifest: Mapping[str, Any], search: Mapping[str, Any]) -> Iterator[str]:
    members = [member for member in manifest["members"] if member["weight"]]
    tried = len(recipe.candidates)
    if tried > 1:
        finished = search.get("finished", tried)
        early = (
            f", of which {tried - finished} were stopped after a third of their training" if finished < tried else ""
        )
        yield f"We searched {tried} configurations with Ray Tune {{tune}}{early}, by their loss over all the folds."
    total = sum(member["weight"] for member in members)
    described = [
        _member(recipe, own["params"]) + (f" with a weight of {own['weight'] / total:.2f}" if len(members) > 1 else "")
        for own in members
    ]
    yield f"The model was {'a weighted sum of the scores of ' if len(members) > 1 else ''}{in_a_list(described)}."
    if METHODS[recipe.method].reads == "features" or METHODS[recipe.method].fine_tunes:
        yield "Training used Adam {adam}."
    yield stored_target(results.plan).wording.training
    if members[0]["params"].get("final_fit"):
        yield "The final model was fitted on all the training patients."
    else:
        yield "The final model was the mean of the folds' models."


def _member(recipe: Recipe, params: Mapping[str, Any]) -> str:
    kind = params.get("head", "grid") if recipe.method == "attention" else recipe.method
    kind = "pooling" if kind == "grid" and not params["heads"] else kind
    left_out = _TRIVIAL | ({"cell_um"} if recipe.features.imported else set())
    left_out |= {"kernel"} if params.get("kernel") == 1 else set()
    named = ((_SOURCES["settings"].get(key, key), own) for key, own in params.items() if own and key not in left_out)
    settings = ", ".join(f"{name.replace('_', ' ')} {_value(own)}" for name, own in named)
    return str(_SOURCES["methods"].get(kind, kind)) + (f" ({settings})" if settings else "")


def _value(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _evaluation(recipe: Recipe, results: Results) -> Iterator[str]:
    folds = results.tables[TRAIN].fold.nunique()
    yield f"The training set was cross-validated in {folds} stratified folds, with each {results.folds_by} kept in one."
    if len(recipe.candidates) > 1:
        yield "Each fold was scored by those of the finished configurations that the other folds chose."
    if results.refolded is not None:
        yield (
            "Since slides carry the signature of their site {sites}, the chosen configurations were trained again in "
            f"{results.refolded.fold.nunique()} folds that kept each {results.refolded_by} whole."
        )
    if TEST in results.tables:
        uses = json.loads(results.version.tags.get("test", "{}")).get("decisions_served", 0)
        used = f" It had been used {f'{uses} times' if uses > 1 else 'once'} to decide whether to deploy a model."
        yield f"The held-out set took no part in training, search or calibration.{used if uses else ''}"
    if EXTERNAL in results.tables:
        yield "The external set took no part in any choice."
    yield results.target.wording.metrics
    yield "Intervals are 95% ones, and rest on 2,000 bootstrap draws of whole patients {bootstrap}."


def _software(results: Results, software: Mapping[str, str]) -> Iterator[str]:
    tags = results.version.tags
    libraries = f", with {in_a_list(f'{name} {own}' for name, own in software.items())}" if software else ""
    yield f"We used slideops {tags['code_version']}{libraries}."
    yield f"The recipe was '{tags['recipe']}', the seed {tags['seed']}, and the data version {tags['dataset_version']}."


def _literal(text: str) -> str:
    """Markdown must take none of a user's names for markup. It leaves an underscore within a word alone."""
    return re.sub(r"[\\`*\[\]<>&~$|]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)
