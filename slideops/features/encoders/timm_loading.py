"""A timm network is built as its authors built it and given their weights, or else refused with the reason."""

from typing import Any

import timm
import torch
from timm.models._helpers import load_state_dict
from timm.models._hub import load_state_dict_from_hf, load_state_dict_from_path
from timm.models._registry import is_model_in_modules

from ...errors import SlideopsError
from ...utils.logging import log
from .hub import fetching, first_line, read_config
from .named import Source, completed, refuse_unknown

_DINOV2_PX = 518


def build(
    architecture: str, options: dict[str, Any], device: str = "cpu", drawn: bool = True, **more: Any
) -> torch.nn.Module:
    """One that is about to be given weights need not have them `drawn` at random, which takes a large ViT seconds."""
    # JSON cannot hold the classes that some foundation models need, so those are given by name.
    known = vars(torch.nn) | vars(timm.layers)
    named = {key: own for key, own in options.items() if key.endswith("_layer") and isinstance(own, str)}
    layers = {key: known[own] for key, own in named.items() if own in known and not own.islower()}
    arguments: dict[str, Any] = {"num_classes": 0} | options | layers | more
    if not drawn and is_model_in_modules(architecture, ["vision_transformer"]):
        arguments["weight_init"] = "skip"
    with torch.device(device):
        network: torch.nn.Module = timm.create_model(architecture, **arguments)
    return network


def cheapest_device(architecture: str) -> str:
    """A transformer can be built empty, where drawing random weights for a large one would take many seconds."""
    return "meta" if architecture.startswith("vit_") else "cpu"


def described(name: str, source: Source) -> Source:
    """Fill in what its own config says, and the size at which a network of one fixed size must be built."""
    if not source.architecture:
        with fetching(name, source):
            source = _with_config(name, source)
    refuse_unknown(name, source)
    if source.is_timms_own and source.weights and not source.mean:
        _assume_statistics(source.architecture)
    usual: Any = timm.get_pretrained_cfg(source.architecture.partition(".")[0])
    px = source.crop_px or source.px
    options = completed(source.options, source.architecture, px)
    if px and usual and usual.fixed_input_size and px != usual.input_size[-1]:
        options = {"img_size": px} | options
    return source.model_copy(update={"options": options})


def _with_config(name: str, source: Source) -> Source:
    config = read_config(source)
    if "architecture" not in config:
        raise SlideopsError(f"'{name}' is not a timm model. Name a transformers model without hf-hub: before it.")
    stated = config.get("pretrained_cfg", config)
    options = config.get("model_args") or {}
    if options.get("num_classes"):  # features are wanted, and not its own classes
        del options["num_classes"]
    size = options.get("img_size") or stated.get("input_size", [None])
    px = size if isinstance(size, int) else size[-1]
    if px == _DINOV2_PX or source.px or "img_size" in source.options:
        options.pop("img_size", None)
        px = None
    update = {"architecture": config["architecture"], "options": options | source.options, "px": source.px or px}
    if not source.mean and "mean" in stated:
        update |= {"mean": stated["mean"], "std": stated["std"]}
    return source.model_copy(update=update)


def _assume_statistics(name: str) -> None:
    """A file of weights does not say how its pixels were normalised, so that is assumed only where all agree."""
    published: list[Any] = [timm.get_pretrained_cfg(own) for own in timm.list_pretrained([name, f"{name}.*"])]
    statistics = {(tuple(own.mean), tuple(own.std)) for own in published}
    remedy = "Set the encoder's `mean` and `std` (--mean and --std for embed)"
    if len(statistics) > 1:
        raise SlideopsError(
            f"Models of the architecture {name} differ in how they normalise pixels, and a file of weights does not "
            f"say. {remedy}, or give a name from `slideops encoders` with these weights."
        )
    log.warning(f"These weights are taken to have the mean and deviation of timm's {name}. {remedy} if they do not.")


def pretrained(name: str, source: Source) -> torch.nn.Module:
    if source.is_timms_own and not source.weights:
        if source.options:
            _built(name, source.architecture.partition(".")[0], source.options)
        with fetching(name, source):
            return build(source.architecture, source.options, pretrained=True)
    empty = _built(name, source.architecture, source.options)
    with fetching(name, source):
        weights = _weights_of(source)
    # With as many classes in the weights as in the network, timm lets no other weight be missing or left over.
    classifiers = dict(empty.pretrained_cfg).get("classifier") or ()  # type: ignore[arg-type]
    heads = ("head.", *(f"{own}." for own in ([classifiers] if isinstance(classifiers, str) else classifiers)))
    needed = empty.state_dict()
    kept = {key: tensor for key, tensor in weights.items() if key in needed or not key.startswith(heads)}
    overlay = {"state_dict": kept, "num_classes": source.options.get("num_classes", 0), "label_offset": 0}
    try:
        return build(source.architecture, source.options, drawn=False, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise SlideopsError(
            f"The weights do not fit the encoder '{name}'. Check its name and options, or give a name from "
            f"`slideops encoders` with these weights. {' '.join(str(error).split())[:300]}"
        ) from error


def _built(name: str, architecture: str, options: dict[str, Any]) -> torch.nn.Module:
    """Options are tried before anything is fetched, so that a mistake in them is told as one."""
    try:
        return build(architecture, options, cheapest_device(architecture))
    except Exception as error:
        raise SlideopsError(f"timm cannot build '{name}' with the options {options}: {first_line(error)}") from error


def _weights_of(source: Source) -> dict[str, Any]:
    if source.weights:
        return load_state_dict(str(source.weights))
    folder = source.folder
    return dict(load_state_dict_from_path(folder) if folder else load_state_dict_from_hf(source.repository))
