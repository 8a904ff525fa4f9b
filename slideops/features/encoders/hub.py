"""A model's files are found here, on this machine or on the Hugging Face hub. None of them is ever run as code."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import SlideopsError
from ..settings import EncoderSettings
from .named import HUB_CONFIG, Named, Source, source_of


class WeightsError(SlideopsError):
    """An encoder's weights cannot be had."""


@contextmanager
def fetching(name: str, source: Source) -> Iterator[None]:
    """Say what to do about a file that cannot be had."""
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except SlideopsError:
        raise
    except Exception as error:
        said = f"Cannot get the encoder '{name}': {first_line(error)}"
        refused = isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError)
        if source.weights and source.repository and not source.architecture:
            said += f"\nWith no network, its {HUB_CONFIG} from {source.page} must lie beside {source.weights}."
        elif not source.weights and (refused or (isinstance(source, Named) and source.gated)):
            said += f"\nIt is gated. Ask for access at {source.page}, then run `hf auth login` or set HF_TOKEN."
        raise WeightsError(said) from error


def local_folder(source: Source) -> Path | None:
    """Return the folder of its config, if that is on this machine. A download has it beside the weights."""
    beside = source.weights and source.weights.with_name(HUB_CONFIG)
    return source.folder or (beside.parent if beside and beside.is_file() else None)


def read_config(source: Source, file: str = HUB_CONFIG) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    repository, _, revision = source.repository.partition("@")
    folder = local_folder(source)
    path = folder / file if folder else Path(hf_hub_download(repository, file, revision=revision or None))
    return dict(json.loads(path.read_bytes()))


def how_to_fetch(wanted: Sequence[EncoderSettings]) -> str:
    sources = [source for source in map(source_of, wanted) if not (source.weights or source.folder)]
    repositories = dict.fromkeys(source.repository or f"timm/{source.architecture}" for source in sources)
    commands = "".join(f"  hf download {shlex.quote(repository)}\n" for repository in repositories)
    offline = (
        f"If this machine has no network, run this on one that has:\n{commands}"
        "Then copy that machine's ~/.cache/huggingface/hub to the same place here. "
    )
    return (
        f"{offline if commands else ''}A recipe can also name a file of weights in `features.encoder.weights`, or in a "
        "view's `encoder.weights` (--weights for embed). No other weights are used in their place."
    )


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
