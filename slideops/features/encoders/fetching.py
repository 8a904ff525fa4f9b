"""An encoder's weights, fetched once into the user's cache."""

import json
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ...errors import SlideopsError
from ...utils.files import atomic_write, write_text
from ...utils.hashing import digest_files, digest_of
from ...utils.logging import log
from ..settings import EncoderSettings, FeatureSettings
from .encoder import CONFIG, FLOAT_WEIGHTS, QUANTISED, Weights, create_network


def weights_folder(settings: FeatureSettings) -> Path:
    """Where they are, once they have been fetched."""
    encoder, quantised = settings.encoder, settings.precision == "int8"
    if encoder.weights and not encoder.weights.is_file():
        raise SlideopsError(f"The encoder's weights {encoder.weights} do not exist. Check the path.")
    local = [encoder.weights] if encoder.weights else _saved_files(encoder.name)
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in local]
    key = digest_of(encoder.model_dump(), stamps, quantised and ["int8", settings.stages])
    return user_cache_path("slideops", ensure_exists=True) / "encoders" / key


def fetch_weights(settings: FeatureSettings) -> Weights:
    """Only the first call for an encoder needs the network, or PyTorch."""
    from filelock import FileLock

    folder = weights_folder(settings)
    if not folder.exists():
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with atomic_write(folder) as partial:
                    _save(settings.encoder, partial)
                    if settings.precision == "int8":
                        _add_quantised(partial, settings.stages)
    return Weights(folder)


def _saved_files(name: str) -> list[Path]:
    return sorted(file for file in Path(name).iterdir() if file.is_file()) if Path(name).is_dir() else []


def _save(encoder: EncoderSettings, folder: Path) -> None:
    from safetensors.torch import save_file
    from timm.models import load_model_config_from_hf
    from timm.models._hub import load_model_config_from_path

    log.info("Fetching the encoder %s", encoder.name)
    name = f"local-dir:{Path(encoder.name).resolve()}" if _saved_files(encoder.name) else encoder.name
    source, _, where = name.partition(":")
    local = {"pretrained_cfg_overlay": {"file": str(encoder.weights), "custom_load": False}} if encoder.weights else {}
    try:
        network = create_network(name, encoder.options, pretrained=True, **local)
        read_config = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
        options = (read_config(where)[2] if where else {}) | encoder.options
    except Exception as error:
        raise SlideopsError(
            f"Cannot get the encoder '{encoder.name}': {str(error).splitlines()[0][:200]}\n"
            "Check its name and your access to the Hugging Face hub, or download its weights and name the file in "
            "the recipe's `features.encoder.weights` (--weights for embed). No other weights are used in its place."
        ) from error
    stated: Any = network.pretrained_cfg
    folder.mkdir()
    save_file({k: v.contiguous().clone() for k, v in network.state_dict().items()}, folder / FLOAT_WEIGHTS)
    config = {
        "architecture": stated["architecture"],
        "options": options,
        "input_px": options.get("img_size") or stated["input_size"][-1],
        "mean": stated["mean"],
        "std": stated["std"],
        "digest": digest_files([folder / FLOAT_WEIGHTS]),
    }
    write_text(folder / CONFIG, json.dumps(config, indent=2))


def _add_quantised(folder: Path, stages: bool) -> None:
    from .int8 import quantise

    log.info("Quantising the encoder to int8; this is done once")
    weights = Weights(folder)
    quantise(weights, stages, folder / QUANTISED)
    write_text(folder / CONFIG, json.dumps(weights.config | {"digest": digest_files([folder / QUANTISED])}, indent=2))
