"""Tells the user how long embedding will take, how far it is, and what limited it."""

import shutil
import time
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from ..slides.slide import Slide
from ..utils.logging import advance, log
from .encoders.runner import Encoder
from .store import Store

_SAMPLE_SECONDS = 3  # of running, before the rate is believed
_LONG_RUN_SECONDS = 15
_ENCODER_BOUND = 0.8  # share of the time


class Meter:
    def __init__(self, slides: Sequence[Slide], store: Store) -> None:
        self._store = store
        self._bytes = np.cumsum([1 + slide.bytes for slide in slides])
        self._expected: list[int] = []  # cells of each slide that has been surveyed
        self._finished = self._cells = self._cells_of_finished = 0
        self._encoder: Encoder | None = None
        self._estimated = False

    def start(self, encoder: Encoder) -> None:
        if self._encoder is None:
            self._encoder, self._started, self._busy_before = encoder, time.perf_counter(), encoder.busy_seconds

    def expect(self, cells: int) -> None:
        self._expected.append(cells)

    def count(self, features: NDArray[np.float32]) -> None:
        self._cells += len(features)
        share_of_slide = (self._cells - self._cells_of_finished) / self._expected[self._finished]
        advance("Embedding", self._finished + share_of_slide, len(self._bytes))
        if not self._estimated and (seconds := time.perf_counter() - self._started) > _SAMPLE_SECONDS:
            self._estimated = True
            self._estimate(self._cells / seconds, features.shape[1])

    def finish(self) -> None:
        self._finished, self._cells_of_finished = self._finished + 1, self._cells
        advance("Embedding", self._finished, len(self._bytes))

    def report(self) -> None:
        if self._encoder and self._cells:
            seconds = time.perf_counter() - self._started
            busy = (self._encoder.busy_seconds - self._busy_before) / seconds
            limit = "the encoder" if busy > _ENCODER_BOUND else "reading"
            log.info(
                f"Embedded {self._cells:,} cells in {seconds:.1f} s, {self._cells / seconds:,.0f} cells a second, on "
                f"the {'GPU' if self._encoder.on_gpu else 'CPU'}. The limit was {limit} (encoder busy {busy:.0%}).",
            )

    def _estimate(self, rate: float, width: int) -> None:
        """Slides not yet surveyed are taken to hold as many cells to a byte as those that have been."""
        cells = sum(self._expected) * self._bytes[-1] / self._bytes[len(self._expected) - 1]
        if cells / rate > _LONG_RUN_SECONDS:
            needed = cells * width * np.dtype(self._store.settings.stored_as).itemsize
            free = shutil.disk_usage(self._store.folder).free
            log.info(
                f"About {cells:,.0f} cells to embed: {timedelta(seconds=round(cells / rate))} (h:m:s) and "
                f"{needed / 1e6:,.0f} MB of disk, of {free / 1e6:,.0f} MB free."
            )
