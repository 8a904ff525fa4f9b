"""These functions choose where, and in what precision, PyTorch works."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from ...utils.logging import log


def best_device() -> torch.device:
    return torch.device("cuda" if usable_gpus() else "cpu")


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() and not gpu_fault() else 0


@cache
def gpu_fault() -> str:
    """PyTorch calls a card available even if it has no code for it, so each is given a sum to do."""
    for index in range(torch.cuda.device_count()):
        try:
            torch.ones(1, device=f"cuda:{index}").add(1).item()
        except (RuntimeError, AssertionError) as error:
            fault = f"PyTorch {torch.__version__} cannot run on GPU {index} ({str(error).splitlines()[0]})"
            log.warning(f"{fault}, so the CPU does the work. `slideops doctor` has the remedy.")
            return fault
    return ""


def devices_like(device: torch.device) -> list[torch.device]:
    """Return every GPU that this process may use, or the CPU alone."""
    return (
        [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        if device.type == "cuda"
        else [device]
    )


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # The check is private to PyTorch. Without it float32 is used, which is right on any machine.
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def fastest_float(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bf16(device) else torch.float32


@contextmanager
def pinned(memory: NDArray[np.uint8]) -> Iterator[None]:
    """Let the GPU fetch from this memory directly, at the full rate of its bus."""
    runtime = torch.cuda.cudart()
    torch.cuda.check_error(runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, 0))
    try:
        yield
    finally:
        runtime.cudaHostUnregister(memory.ctypes.data)


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def finish_work(device: torch.device) -> None:
    """Wait for what this thread has queued, asleep: the usual wait spins on a core that a reader could use."""
    if device.type == "cuda":
        event = torch.cuda.Event(blocking=True)
        event.record()
        event.synchronize()
