"""The runner tunes encoders to the machine, and gives them batches on several lanes at once."""

import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle, product
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import SlideopsError
from ...utils.parallel import usable_cores
from .device import best_device, devices_like, fastest_float, finish_work
from .encoder import Encoder
from .preparation import Cells, Preparation

_FLOATS = {"fp32": torch.float32, "int8": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_CPU_BATCH, _LIGHT_CPU_BATCH = 4, 32  # larger ones fall out of a core's cache
_LARGEST_GPU_BATCH = 512
_MOST_CPU_LANES = 16
_LANES_TO_A_GPU = 2


def device_for(encoders: Iterable[Encoder]) -> torch.device:
    return best_device() if all(encoder.runs_on_gpus for encoder in encoders) else torch.device("cpu")


class Runner:
    """On a CPU each lane has its own cores, which beats sharing a batch among them. Each GPU has two streams."""

    def __init__(self, encoders: set[Encoder]) -> None:
        self.device = device_for(encoders)
        self.on_gpu = self.device.type == "cuda"
        self.devices = devices_like(self.device)
        self.lanes = _LANES_TO_A_GPU * len(self.devices) if self.on_gpu else min(usable_cores(), _MOST_CPU_LANES)
        self._turns = cycle(range(len(self.devices)))
        self._lane = threading.local()
        self._threads = 1 if self.on_gpu else usable_cores() // self.lanes
        self._loaded = {}
        for encoder, (index, device) in product(encoders, enumerate(self.devices)):
            dtype = _FLOATS.get(encoder.precision) or fastest_float(device)
            self._loaded[encoder, index] = (
                Preparation(encoder, device, dtype),
                encoder.load(device, dtype, self._threads),
            )
        self.busy_seconds = 0.0
        self.batch = {encoder: self._batch(encoder) for encoder in encoders}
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
        self._lane.device = next(self._turns)
        if self.on_gpu:
            torch.cuda.set_device(self.devices[self._lane.device])
            torch.cuda.set_stream(torch.cuda.Stream())

    def submit(self, encoder: Encoder, groups: Sequence[Cells]) -> Future[NDArray[np.float32]]:
        """The groups hold at most the encoder's `batch` of cells in all."""
        return self._pool.submit(self._encode, encoder, groups, self.batch[encoder])

    @torch.inference_mode()
    def _encode(self, encoder: Encoder, groups: Sequence[Cells], batch: int) -> NDArray[np.float32]:
        started = time.perf_counter()
        prepare, network = self._loaded[encoder, getattr(self._lane, "device", 0)]
        features = network(prepare(groups, batch))[: sum(len(cells.pixels) for cells in groups)]
        finish_work(self.device)
        result = features.cpu().float().numpy()
        if not np.isfinite(result).all():
            raise SlideopsError("The encoder overflowed at this precision. Set the precision to bf16 or fp32.")
        self.busy_seconds += (time.perf_counter() - started) / self.lanes
        return result

    def _batch(self, encoder: Encoder, probe: int = 16) -> int:
        """On a GPU it is what fits in the encoder's share of half the free memory, going by a small batch's peak."""
        if not self.on_gpu:
            return _LIGHT_CPU_BATCH if encoder.is_light else _CPU_BATCH
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self._encode(encoder, [], probe)
        per_cell = (torch.cuda.max_memory_allocated() - before) / probe
        free = min(torch.cuda.mem_get_info(device)[0] for device in self.devices)
        fits = free / 2 / _LANES_TO_A_GPU / (len(self._loaded) / len(self.devices)) / per_cell
        return min(_LARGEST_GPU_BATCH, 1 << max(0, int(fits).bit_length() - 1))
