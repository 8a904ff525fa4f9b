"""One pipeline across all slides: survey → decode blocks → cut cells → encode batches → write.

Each stage is a generator that runs a little ahead of the next, so readers and the encoder are both kept busy,
batches span small slides, and memory is bounded by the look-ahead alone.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import SlideError
from ..slides.grid import blocks_of, widest_block
from ..slides.slide import Slide
from ..slides.survey import Survey, identify, survey
from ..utils.parallel import prefetch
from .encoders.device import device_for, threads
from .encoders.preparation import Cells
from .encoders.runner import Encoder
from .hdf5 import FeatureWriter
from .loader import Loader
from .meter import Meter
from .store import Embedded, Store


@dataclass
class _Job:
    """A slide on its way through."""

    result: Embedded
    keys: dict[float, str] = field(default_factory=dict)
    survey: Survey | None = None
    writers: dict[float, FeatureWriter] = field(default_factory=dict)

    def fail(self, error: SlideError) -> None:
        self.result, self.survey = Embedded(self.result.slide, error=error), None
        self.discard()

    def discard(self) -> None:
        while self.writers:
            self.writers.popitem()[1].discard()


@dataclass(frozen=True)
class _Piece:
    """Some cells of a slide or, with none, the mark of its end."""

    job: _Job
    cell_um: float = 0
    cells: Cells | None = None


class Pipeline:
    """Its readers and encoder serve any number of runs, one at a time, until a run is abandoned or it is closed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stack = ExitStack()
        self._unfinished: deque[_Job] = deque()

    def __enter__(self) -> Self:
        self._loader = self._stack.enter_context(
            Loader(device_for(self._store.settings), widest_block(self._store.layout))
        )
        self._readers = self._loader.readers
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for job in self._unfinished:
                job.discard()

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first need, while the readers survey. A run that finds everything stored never pays for it."""
        self._loader.start()
        return self._stack.enter_context(Encoder(self._store.weights, self._store.settings))

    def run(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded, None, None]:
        """One result for each slide, in order. `sizes` are those of the store's cell sizes that are wanted."""
        self._store = replace(self._store, folder=folder)
        with threads(1):  # the cores are for the lanes and the readers
            yield from self._run(slides, sizes)

    def _run(self, slides: Sequence[Slide], sizes: Sequence[float]) -> Iterator[Embedded]:
        meter = Meter(slides, self._store)
        jobs = self._surveyed(prefetch(self._started(slides, sizes), self._readers.count), meter)
        blocks = prefetch(self._loading(jobs), self._loader.lookahead)
        pending: deque[tuple[list[_Piece], Future[NDArray[np.float32]] | None]] = deque()
        for batch in self._batches(self._pieces(blocks)):
            cells = [piece.cells for piece in batch if piece.cells]
            pending.append((batch, self.encoder.submit(cells) if cells else None))
            while pending and (not pending[0][1] or len(pending) > self.encoder.backlog):
                yield from self._written(*pending.popleft(), meter)
        while pending:
            yield from self._written(*pending.popleft(), meter)
        meter.report()

    def _started(
        self, slides: Sequence[Slide], sizes: Sequence[float]
    ) -> Iterator[tuple[_Job, Future[Survey | SlideError] | None]]:
        for slide, identity in zip(slides, self._readers.map(identify, slides), strict=True):
            if isinstance(identity, SlideError):
                yield _Job(Embedded(slide, error=identity)), None
            elif stored := self._store.find(*identity, sizes):
                yield _Job(stored), None
            else:
                keys = {um: self._store.key(*identity, um) for um in sizes}
                files = {um: self._store.path(slide, key) for um, key in keys.items()}
                job = _Job(Embedded(identity[0], files, fresh=True), keys)
                yield job, self._readers.submit(survey, slide, self._store.layout)

    def _surveyed(
        self, started: Iterable[tuple[_Job, Future[Survey | SlideError] | None]], meter: Meter
    ) -> Iterator[_Job]:
        for job, surveying in started:
            self._unfinished.append(job)
            if surveying:
                meter.start(self.encoder)
                outcome = surveying.result()
                if isinstance(outcome, SlideError):
                    job.fail(outcome)
                else:
                    job.survey = outcome
            meter.expect(sum(len(job.survey.grids[um]) for um in job.keys) if job.survey else 0)
            yield job

    def _loading(self, jobs: Iterable[_Job]) -> Iterator[tuple[_Job, Future[dict[float, Tensor] | SlideError] | None]]:
        for job in jobs:
            blocks = blocks_of({um: job.survey.grids[um] for um in job.keys}) if job.survey else ()
            for block in blocks:
                if job.result.error:
                    break
                yield job, self._loader.submit(job.result.slide.path, block)
            yield job, None

    def _pieces(
        self, loading: Iterable[tuple[_Job, Future[dict[float, Tensor] | SlideError] | None]]
    ) -> Iterator[_Piece]:
        for job, block in loading:
            if block is None:
                yield _Piece(job)
            elif isinstance(cells := block.result(), SlideError):
                job.fail(cells)
            elif job.survey:
                colour = job.survey.info.colour if self._store.settings.stain_normalisation else None
                yield from (_Piece(job, um, Cells(pixels, colour)) for um, pixels in cells.items())

    def _batches(self, pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
        batch: list[_Piece] = []
        filled = 0
        for piece in pieces:
            rest = piece.cells
            if rest is None:
                batch.append(piece)
            while rest is not None:
                part, rest = rest.split(self.encoder.batch - filled)
                batch.append(replace(piece, cells=part))
                filled = (filled + len(part.pixels)) % self.encoder.batch
                if rest is not None:
                    yield batch
                    batch = []
            if not filled:
                yield batch
                batch = []
        yield batch

    def _written(
        self, batch: list[_Piece], encoded: Future[NDArray[np.float32]] | None, meter: Meter
    ) -> Iterator[Embedded]:
        features = encoded.result() if encoded else np.empty((0, 0), np.float32)
        for piece in batch:
            job, um = piece.job, piece.cell_um
            if piece.cells is None:
                while job.writers:
                    job.writers.popitem()[1].commit()
                self._unfinished.popleft()
                meter.finish()
                yield job.result
                continue
            own, features = np.split(features, [len(piece.cells.pixels)])
            if job.survey:
                if um not in job.writers:
                    about = (self._store.settings, job.survey.info, job.survey.grids[um])
                    job.writers[um] = FeatureWriter(job.result.files[um], job.keys[um], *about)
                job.writers[um].append(own)
                meter.count(own)
