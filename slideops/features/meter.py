"""The meter tells the user how long embedding will take, how far it is, and what limited it."""

import shutil
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from ..slides.slide import Slide
from ..utils.logging import advance, log
from .encoders.runner import Runner
from .store import Store

_SAMPLE_SECONDS = 3  # of running, before the rate is believed
_LONG_RUN_SECONDS = 15
_ENCODER_BOUND = 0.8  # share of the time


class Meter:
    def __init__(self, slides: Sequence[Slide], store: Store, sizes: Sequence[float]) -> None:
        self._store = store
        self.sizes = sizes  # of the views whose cells are counted
        self._bytes = np.cumsum([1 + slide.bytes for slide in slides])
        self._expected: list[int] = []  # cells of each slide that has been surveyed
        self._finished = self._cells_of_finished = 0
        self._cells = self._numbers = 0.0
        self._mm2 = 0.0
        self._runner: Runner | None = None
        self._first: tuple[float, float] | None = None  # when cells were first counted, and how many
        self._estimated = False

    def start(self, runner: Runner) -> None:
        if self._runner is None:
            self._runner = runner
            self._started = time.perf_counter()
            self._busy_before = runner.busy_seconds

    def expect(self, cells: Mapping[float, int]) -> None:
        """Take note of a slide's number of cells of each size."""
        self._expected.append(sum(count for um, count in cells.items() if um in self.sizes))
        if cells:
            self._mm2 += cells[min(cells)] * (min(cells) * (1 - self._store.settings.overlap) / 1000) ** 2

    def count(self, features: NDArray[np.float32], each: float = 1) -> None:
        """In a screened view, each encoded cell counts for several."""
        self._cells += each * len(features)
        self._numbers += each * features.size
        self._first = self._first or (time.perf_counter(), self._cells)
        share_of_slide = (self._cells - self._cells_of_finished) / max(self._expected[self._finished], 1)
        advance("Embedding", self._finished + np.clip(share_of_slide, 0, 0.99), len(self._bytes))
        if not self._estimated and (seconds := time.perf_counter() - self._first[0]) > _SAMPLE_SECONDS:
            self._estimated = True
            self._estimate(seconds * self._cells / (self._cells - self._first[1]))

    def finish(self) -> None:
        self._cells_of_finished += self._expected[self._finished]
        self._finished += 1
        advance("Embedding", self._finished, len(self._bytes))

    def report(self) -> None:
        if self._runner and self._cells:
            seconds = time.perf_counter() - self._started
            busy = (self._runner.busy_seconds - self._busy_before) / seconds
            gpus = len(self._runner.devices)
            hardware = (f"{gpus} GPUs" if gpus > 1 else "GPU") if self._runner.on_gpu else "CPU"
            log.info(
                f"Embedded {self._mm2:,.1f} mm² of tissue in {seconds:.1f} s on the "
                f"{hardware}: {self._mm2 / seconds:,.2f} mm², or "
                f"{self._cells / seconds:,.0f} grid cells a second. "
                f"The limit was {'the encoder' if busy > _ENCODER_BOUND else 'reading'} (encoder busy {busy:.0%})."
            )

    def _estimate(self, seconds: float) -> None:
        """Slides not yet surveyed are taken to hold as much tissue to a byte as those that have been."""
        unsurveyed = self._bytes[-1] / self._bytes[len(self._expected) - 1]
        times_as_much = sum(self._expected) * unsurveyed / self._cells
        if seconds * times_as_much > _LONG_RUN_SECONDS:
            needed = self._numbers * times_as_much * np.dtype(self._store.settings.stored_as).itemsize
            log.info(
                f"About {self._mm2 * unsurveyed:,.0f} mm² of tissue to embed: "
                f"{timedelta(seconds=round(seconds * times_as_much))} (h:m:s) and {needed / 1e6:,.0f} MB of disk, "
                f"of {shutil.disk_usage(self._store.folder).free / 1e6:,.0f} MB free."
            )
