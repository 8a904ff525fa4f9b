"""The named encoders are listed with their terms, and with what each would cost on this machine."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .encoders.named import USUAL_PX, named_encoders

RECOMMENDED = "h-optimus-0"  # of the large ones, it has the freest terms and needs no extra
_TIMED, _TIMED_BLOCKS, _ITS_BLOCKS = "uni", 2, 24
_SECONDS = 0.5


@dataclass(frozen=True)
class Listed:
    name: str
    page: str
    terms: str
    gated: bool
    library: str
    million_parameters: int
    cell_um: float
    mpp: float
    mm2_per_second: float  # of tissue, if it encodes every cell; an estimate


def list_encoders() -> list[Listed]:
    """Nothing is fetched, so each cost is the encoder's arithmetic at the rate of a short trial."""
    rate = _gmacs_per_second()
    return [
        Listed(
            name=name,
            page=own.page,
            terms=own.terms,
            gated=own.gated,
            library=own.library,
            million_parameters=own.million_parameters,
            cell_um=own.cell_um,
            mpp=own.cell_um / own.px,
            mm2_per_second=float(f"{rate / own.gmacs * (own.cell_um / 1000) ** 2:.2g}"),
        )
        for name, own in named_encoders().items()
    ]


def lines_of(encoders: Sequence[Listed]) -> Iterator[str]:
    yield f"{'Name':14}{'Size':>8}  {'Scale':18}{'mm²/s':>7}  Terms"
    for own in encoders:
        scale = f"{own.cell_um:g} µm, {own.mpp:g} µm/px"
        terms = f"{own.terms}; gated" if own.gated else own.terms
        yield f"{own.name:14}{own.million_parameters:>6,} M  {scale:18}{own.mm2_per_second:>7g}  {terms}"
    yield "Rates are estimates for this machine with every grid cell encoded, and screening encodes few of them."
    yield "Check the terms on each model's page, which --json gives."


def recommendation() -> str:
    """It is empty unless this machine has a GPU that slideops can use."""
    if not shutil.which("nvidia-smi"):  # so that other machines need not load PyTorch to find out
        return ""
    from .encoders.device import usable_gpus

    if not usable_gpus():
        return ""
    named = named_encoders()[RECOMMENDED]
    return (
        f"This machine has a GPU, so a pathology foundation model is recommended. Ask for access at {named.page} "
        f"({named.terms}), then add `recipes: {{default: {{strong_encoder: {RECOMMENDED}}}}}` to study.yaml, as "
        f"`init --encoder {RECOMMENDED}` does. `slideops encoders` lists others."
    )


def _gmacs_per_second() -> float:
    """Time the first blocks of a ViT-L with random weights, in the precision that embedding would choose."""
    import torch

    from ..utils.parallel import usable_cores
    from .encoders.device import best_device, devices_like, fastest_float, threads
    from .encoders.fusion import unfuse_attention
    from .encoders.timm_loading import build

    named = named_encoders()[_TIMED]
    device = best_device()
    dtype = fastest_float(device)
    network = build(named.architecture, named.options | {"depth": _TIMED_BLOCKS}).eval().to(device, dtype)
    unfuse_attention(network, device, dtype)
    images = torch.randn(128 if device.type == "cuda" else 2 * usable_cores(), 3, USUAL_PX, USUAL_PX).to(device, dtype)
    times: list[float] = []
    with threads(usable_cores()), torch.inference_mode():
        while sum(times[1:]) < _SECONDS:  # the first pass loads the kernels
            started = time.perf_counter()
            network(images).cpu()
            times.append(time.perf_counter() - started)
    return len(devices_like(device)) * len(images) * named.gmacs * _TIMED_BLOCKS / _ITS_BLOCKS / min(times)
