"""A vision model of the transformers library gives its class token, or else its own pooled output."""

import json
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

from ...errors import SlideopsError
from ...utils.files import write_text
from ...utils.hashing import digest_files
from ...utils.logging import log
from ..settings import Moments, Precision, View
from .encoder import CONFIG, Encoder, Network
from .hub import fetching, first_line, local_folder, read_config
from .named import USUAL_PX, Source, source_of

if TYPE_CHECKING:
    import torch

# By these a config has transformers fetch code or kernels from the hub and run them.
_RUNS_CODE = ("auto_map", "quantization_config", "attn_implementation", "experts_implementation", "use_kernels")
_UNUSED = ("pooler.", "mask_token")  # by a model that has a class token


class TransformersEncoder(Encoder):
    requirements: ClassVar[tuple[str, ...]] = ("transformers",)

    @classmethod
    def takes(cls, view: View, precision: Precision) -> bool:
        return source_of(view.encoder).library == "transformers"

    def save(self, view: View) -> None:
        import torch

        name = view.encoder.name
        source = source_of(view.encoder)
        if self.precision == "int8" or isinstance(self.pooling, Moments):
            raise SlideopsError(f"'{name}' is a transformers model, and only timm's take int8 or `pooling.blocks`.")
        if source.options not in ({}, {"global_pool": ""}):
            raise SlideopsError(f"'{name}' is a transformers model, whose only option is `global_pool: ''`.")
        log.info("Fetching the encoder %s", name)
        with fetching(name, source):
            model = _pretrained(name, source)
        px, mean, std = _input_of(name, source)
        try:
            _network(model, bool(source.options))(torch.zeros(1, 3, px, px))
        except Exception as error:
            raise SlideopsError(f"'{name}' cannot encode an image of {px} px: {first_line(error)}") from error
        model.save_pretrained(self.folder)
        digest = digest_files(sorted(self.folder.glob("*.safetensors")))
        config = {"kind": type(self).__name__, "options": source.options, "input_px": px, "mean": mean, "std": std}
        write_text(self.folder / CONFIG, json.dumps(config | {"digest": digest}, indent=2))

    def load(self, device: torch.device, dtype: torch.dtype, threads: int) -> Network:
        model = _transformers().AutoModel.from_pretrained(self.folder, dtype=dtype, trust_remote_code=False)
        return _network(model.to(device), bool(self.config["options"]))


def _transformers() -> Any:
    if not find_spec("transformers"):
        raise SlideopsError("This encoder needs slideops's `transformers` extra. Run `pip install transformers`.")
    import transformers

    library: Any = transformers
    library.logging.disable_progress_bar()
    library.logging.set_verbosity_error()
    return library


def _pretrained(name: str, source: Source) -> Any:
    import torch
    from timm.models._helpers import load_state_dict

    transformers = _transformers()
    stated = read_config(source)
    if "architecture" in stated:
        raise SlideopsError(f"'{name}' is a timm model. Name it as hf-hub:{name}.")
    if stated.get("model_type") not in transformers.CONFIG_MAPPING:
        raise SlideopsError(f"'{name}' needs code of its own from the hub, and slideops never runs that.")
    config = transformers.AutoConfig.for_model(**_harmless(stated))
    config = getattr(config, "vision_config", config)  # of a model that reads text too
    repository, _, revision = source.repository.partition("@")
    model, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None if source.weights else local_folder(source) or repository,
        state_dict=load_state_dict(str(source.weights)) if source.weights else None,
        revision=revision or "main",
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if _has_class_token(model) and hasattr(model, "pooler"):
        # transformers makes up a pooler that is missing, and its weights would give every download another digest.
        for parameter in model.pooler.parameters() if model.pooler else ():
            parameter.data.zero_()
    unused = _UNUSED if _has_class_token(model) else ()
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in unused)):
        raise SlideopsError(f"The weights do not fit the encoder '{name}': they lack {', '.join(missing[:3])}.")
    return model


def _harmless(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: own for key, own in config.items() if not any(part in key for part in _RUNS_CODE)}
    return {key: _harmless(own) if isinstance(own, dict) else own for key, own in kept.items()}


def _input_of(name: str, source: Source) -> tuple[int, Any, Any]:
    """Return its input's side, mean and deviation."""
    stated: dict[str, Any] = {}
    if not (source.mean and source.px):
        with suppress(OSError):
            stated = read_config(source, "preprocessor_config.json")
    if not (source.mean or "image_mean" in stated):
        raise SlideopsError(f"'{name}' does not say how it normalises pixels. Set the encoder's `mean` and `std`.")
    size = (stated.get("do_center_crop") and stated.get("crop_size")) or stated.get("size") or USUAL_PX
    px = source.px or (min(filter(None, size.values())) if isinstance(size, dict) else size)
    return px, source.mean or stated["image_mean"], source.std or stated["image_std"]


def _has_class_token(model: Any) -> bool:
    return hasattr(getattr(model, "embeddings", None), "cls_token")


def _network(model: Any, with_patches: bool) -> Network:
    from .pooling import joined_tokens

    prefix = 1 + getattr(model.config, "num_register_tokens", 0)

    def encode(images: torch.Tensor) -> Any:
        output = model(pixel_values=images)
        if with_patches:
            return joined_tokens(output.last_hidden_state, prefix)
        return output.last_hidden_state[:, 0] if _has_class_token(model) else output.pooler_output.flatten(1)

    return encode
