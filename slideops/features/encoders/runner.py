"""An encoder, tuned to the machine, that takes batches on several lanes at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import SlideopsError
from ...utils.parallel import usable_cores
from ..settings import FeatureSettings
from .device import device_for, fastest_float, finish_work
from .encoder import Weights
from .preparation import Cells, Preparation
from .timm_encoder import Pooled

_FLOATS = {"fp32": torch.float32, "int8": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_CPU_BATCH = 4  # larger ones fall out of a core's cache
_LARGEST_GPU_BATCH = 512
_MOST_CPU_LANES = 16


class Encoder:
    """On a CPU each lane has its own cores, which beats sharing a batch among them. On a GPU it has a stream."""

    def __init__(self, weights: Weights, settings: FeatureSettings) -> None:
        self.device = device_for(settings)
        dtype = _FLOATS.get(settings.precision) or fastest_float(self.device)
        self.on_gpu = self.device.type == "cuda"
        self.lanes = 2 if self.on_gpu else min(usable_cores(), _MOST_CPU_LANES)
        self._threads = 1 if self.on_gpu else usable_cores() // self.lanes
        self._prepare = Preparation(weights, self.device, dtype)
        self._network: Callable[[Tensor], Tensor]
        if settings.precision == "int8":
            from .int8 import load_quantised

            self._network = load_quantised(weights, self._threads)
        else:
            from .fusion import fuse_resnet

            network = weights.network()
            fuse_resnet(network, self.device, dtype)
            self._network = (
                Pooled(network, settings.stages).to(self.device, dtype).to(memory_format=torch.channels_last)
            )
        self.busy_seconds = 0.0
        self.batch = self._largest_gpu_batch() if self.on_gpu else _CPU_BATCH
        # Batches that may wait for a lane: enough to cover the time that cutting the next block takes.
        self.backlog = self.lanes * (2 if self.on_gpu else 8)

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(self.lanes, initializer=self._enter_lane)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _enter_lane(self) -> None:
        torch.get_num_threads()  # a thread's first call takes the global number, which would undo the next line
        torch.set_num_threads(self._threads)
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())

    def submit(self, groups: Sequence[Cells]) -> Future[NDArray[np.float32]]:
        """At most `batch` cells in all."""
        return self._pool.submit(self._encode, groups, self.batch)

    @torch.inference_mode()
    def _encode(self, groups: Sequence[Cells], batch: int) -> NDArray[np.float32]:
        started = time.perf_counter()
        features = self._network(self._prepare(groups, batch))[: sum(len(cells.pixels) for cells in groups)]
        finish_work(self.device)
        result = features.cpu().float().numpy()
        if not np.isfinite(result).all():
            raise SlideopsError("The encoder overflowed at this precision. Set the precision to bf16 or fp32.")
        self.busy_seconds += (time.perf_counter() - started) / self.lanes
        return result

    def _largest_gpu_batch(self, probe: int = 16) -> int:
        """What fits in half of the card's free memory, going by the peak of a small batch."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self._encode([], probe)
        per_cell = (torch.cuda.max_memory_allocated() - before) / probe
        fits = torch.cuda.mem_get_info()[0] / 2 / self.lanes / per_cell
        return min(_LARGEST_GPU_BATCH, 1 << max(0, int(fits).bit_length() - 1))
