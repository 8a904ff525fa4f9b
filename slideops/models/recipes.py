"""A recipe says how a slide is viewed, what encodes it, what aggregates, and what is searched."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import cached_property, reduce
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, cast

import yaml
from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from ..errors import SlideopsError
from ..features.encoders.named import named_encoders, portable_name, scale_of
from ..features.settings import FeatureSettings, NamedEncoder, Screening, View
from ..utils.settings import Settings, explain
from . import params
from .heads.params import head_params
from .method import Context, Method
from .targets.target import Target

Params = dict[str, JsonValue]
_STRONG = "strong"  # stands for the strong view's cell size in `params` and `search`
_OF_VIEWS = {"encoder", "views", "stages", "cell_um"}
_APART_UM = 0.01  # a view is known by its size, and this much changes no pixel


class MethodEntry(NamedTuple):
    check: Callable[[Params], Settings]  # reads its settings
    where: str  # it is named and not imported, since importing it costs seconds
    reads: Literal["features", "pixels", "neither"]
    fine_tunes: bool = False


METHODS = {
    "attention": MethodEntry(head_params, "heads.trainer:HeadTrainer", "features"),
    "grid": MethodEntry(params.GridParams.model_validate, "finetune.grid_attention:TrainedAttention", "pixels", True),
    "window": MethodEntry(params.WindowParams.model_validate, "finetune.sliding_window:SlidingWindow", "pixels", True),
    "whole": MethodEntry(params.TuningParams.model_validate, "finetune.whole_image:WholeImage", "pixels", True),
    "patches": MethodEntry(params.PatchParams.model_validate, "finetune.patch_classifier:Patches", "pixels", True),
    "texture": MethodEntry(params.TextureParams.model_validate, "baselines.texture:Texture", "pixels"),
    "majority": MethodEntry(Settings.model_validate, "baselines.linear:Majority", "neither"),
    "colour": MethodEntry(params.LinearParams.model_validate, "baselines.linear:MeanColour", "neither"),
    "site": MethodEntry(params.LinearParams.model_validate, "baselines.linear:Site", "neither"),
}


class Recipe(Settings):
    method: str
    description: str = ""
    features: FeatureSettings = FeatureSettings()
    params: Params = Field(default_factory=dict)
    search: list[dict[str, list[JsonValue]]] = Field(default_factory=list)  # grids of changes to `params`
    folds: int = Field(5, ge=2, le=20)
    committee: int = Field(1, ge=1)  # the most candidates that the final model may join

    @field_validator("search", mode="before")
    @classmethod
    def _one_grid_will_do(cls, value: object) -> object:
        return [value] if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _names_a_method_that_takes_these(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(f"unknown method '{self.method}'; choose from {', '.join(METHODS)}")
        try:
            self.embedding  # noqa: B018
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        return self

    @cached_property
    def candidates(self) -> list[Params]:
        """They are complete and distinct. The first is `params` itself, which is fixed before any search."""
        changes = [dict(zip(grid, values, strict=True)) for grid in self.search for values in product(*grid.values())]
        checked = (METHODS[self.method].check(self.params | change) for change in [{}, *changes])
        return [candidate.model_dump(mode="json") for candidate in {c.model_dump_json(): c for c in checked}.values()]

    @cached_property
    def embedding(self) -> FeatureSettings:
        """These are the features to store: `features`, at the cell sizes that the candidates use."""
        sizes = [candidate["cell_um"] for candidate in self.candidates if "cell_um" in candidate]
        if any(self.features.view(cast(float, um)).screening for um in sizes):  # the smallest view chooses its cells
            sizes.append(min(view.cell_um for view in self.features.views))
        return FeatureSettings.model_validate(self.features.model_dump() | {"cell_um": sizes or self.features.cell_um})

    @property
    def needs_classes(self) -> bool:
        entry = METHODS[self.method]
        return entry.reads == "pixels" or any(getattr(entry.check(own), "needs_classes", 0) for own in self.candidates)

    @property
    def views(self) -> list[View]:
        """These are the views whose encoders it needs, whether to run or to fine-tune."""
        entry = METHODS[self.method]
        needs_encoders = (entry.reads == "features" or entry.fine_tunes) and not self.features.imported
        return [self.embedding.view(um) for um in self.embedding.cell_um if needs_encoders]

    @property
    def encoder_names(self) -> str:
        """A folder is named without its path, which may name a person."""
        if self.features.imported:
            return f"the lab's own features, {self.features.imported}"
        names = (view.encoder.name for view in self.views)
        return ", ".join(dict.fromkeys(Path(name).name if name.startswith("/") else name for name in names)) or "none"


class _Strong(Settings):
    """A study sets these beside a recipe's other keys, and they become a screened view."""

    strong_encoder: NamedEncoder
    screening: Screening = Screening()

    def layers(self, template: dict[str, Any], own: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the changes that add the view, at its authors' scale, and then the study's `own`."""
        if any(_asks_for_one_encoder(layer) or _OF_VIEWS & set(layer.get("features") or ()) for layer in own):
            raise SlideopsError(
                "`strong_encoder` in study.yaml sets the recipe's views, so remove `encoder`, `views`, `stages`, "
                "`cell_um` and `precision: int8` from its `features`."
            )
        light = template["features"]["views"]
        size = scale_of(self.strong_encoder.name)
        size += _APART_UM if size in [view["cell_um"] for view in light] else 0
        view = {"cell_um": size, "encoder": self.strong_encoder, "screening": self.screening}
        return [_sized(layer, size) for layer in (template, {"features": {"views": [*light, view]}}, *own)]


def _sized(settings: Any, size: float, key: str = "") -> Any:
    if isinstance(settings, dict):
        return {name: _sized(own, size, name) for name, own in settings.items()}
    if isinstance(settings, list):
        return [_sized(own, size, key) for own in settings]
    return size if (key, settings) == ("cell_um", _STRONG) else settings


def load_recipe(
    name: str, changes: Mapping[str, Mapping[str, Any]], quick: bool = False, imported: bool = False
) -> Recipe:
    """`changes` are a study's own: each alters the recipe of its name, or the one that its `base` names."""
    built_in = _built_in()
    if name in built_in or name in changes:
        own = dict(changes.get(name, {}))
    elif name in named_encoders():
        own = _default_with(name, changes.get("default", {}))
    else:
        raise SlideopsError(
            f"There is no recipe '{name}'. Choose from {', '.join(recipe_names(changes))}, or name one of "
            "`slideops encoders`."
        )
    base = own.pop("base", name if name in built_in else "default")
    if base not in built_in:
        raise SlideopsError(f"Recipe '{name}' has the base '{base}'. Choose from {', '.join(built_in)}.")
    shortcuts = built_in[base].pop("quick", {})
    own_shortcuts = own.pop("quick", {})
    one_encoder = built_in[base].pop("with_one_encoder", {})
    for_strong = built_in[base].pop("with_strong_encoder", None)
    strong = {key: own.pop(key) for key in ("strong_encoder", "screening") if key in own}
    for_imported = built_in[base].pop("with_imported_features", None)
    # What a study has set holds even in a quick run.
    layers = [shortcuts, own, own_shortcuts] if quick else [own]
    if imported:
        if for_imported is None or "features" in own or strong:
            raise SlideopsError(f"The recipe '{name}' needs slides, and this study has only their features.")
        layers.insert(0, for_imported)
    elif strong and for_strong is None:
        raise SlideopsError(f"The recipe '{name}' takes no `strong_encoder` or `screening`. Base it on `default`.")
    elif not strong and any(map(_asks_for_one_encoder, layers)):
        layers.insert(0, one_encoder)
    try:
        if strong:
            layers = _Strong.model_validate(strong).layers(for_strong, layers)
        return Recipe.model_validate(reduce(_changed, layers, built_in[base]))
    except ValidationError as error:
        raise SlideopsError(f"In the recipe '{name}' of study.yaml: {explain(error)}.") from None


def with_strong_encoder(changes: Mapping[str, Mapping[str, Any]], encoder: str) -> dict[str, Mapping[str, Any]]:
    """Return a study's `recipes`, with that encoder in the default's strong view."""
    return {**changes, "default": _default_with(portable_name(encoder), changes.get("default", {}))}


def recipe_names(changes: Mapping[str, object], imported: bool = False) -> list[str]:
    usable = {name: own for name, own in _built_in().items() if "with_imported_features" in own or not imported}
    return list(usable | dict(changes))


def learns_order(method: str, target: Target) -> bool:
    """Tell whether the order of the classes goes into training, and so cannot be changed afterwards."""
    return target.learns_order or METHODS[method].fine_tunes


def build_method(name: str, settings: Params, context: Context) -> Method[Any]:
    entry = METHODS[name]
    method: Method[Any] = pkgutil.resolve_name(f"{__package__}.{entry.where}")(entry.check(settings), context)
    return method


def _default_with(encoder: str, default: Mapping[str, Any]) -> dict[str, Any]:
    """An encoder's name is a recipe too: the study's default, with that as its strong encoder."""
    stated = default.get("strong_encoder")
    has_its_settings = isinstance(stated, dict) and stated.get("name") == encoder
    features = {key: own for key, own in default.get("features", {}).items() if key not in _OF_VIEWS}
    return {**default, "features": features, "strong_encoder": stated if has_its_settings else encoder}


def _built_in() -> dict[str, dict[str, Any]]:
    return dict(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")))


def _asks_for_one_encoder(changes: Mapping[str, Any]) -> bool:
    """int8 is among the signs, since it spoils the features of the default's own encoders."""
    features = changes.get("features")
    if not isinstance(features, dict) or features.get("views"):
        return False
    return bool({"encoder", "stages", "views"} & set(features)) or features.get("precision") == "int8"


def _changed(recipe: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Cell sizes that are given under `features` take the place of those that the recipe would have searched."""
    merged = _merged(recipe, changes)
    features = changes.get("features")
    if merged["method"] != "attention" or not isinstance(features, dict) or "cell_um" not in features:
        return merged
    sizes = list(FeatureSettings(cell_um=features["cell_um"]).cell_um)
    grids = Recipe.model_validate(merged).search or [{}]
    inherited = "search" not in changes
    merged["search"] = [grid | {"cell_um": sizes} if inherited or "cell_um" not in grid else grid for grid in grids]
    merged["params"] = merged.get("params", {}) | {"cell_um": changes.get("params", {}).get("cell_um", sizes[0])}
    if (used := list(Recipe.model_validate(merged).embedding.cell_um)) != sizes:
        raise SlideopsError(f"features.cell_um in study.yaml is {sizes}, but params and search use {used}. Keep one.")
    return merged


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if nested else value
    return merged
