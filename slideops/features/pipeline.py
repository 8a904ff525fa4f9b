"""One pipeline runs across all slides: survey → decode blocks → cut cells → encode batches → write.

Each stage is a generator that runs a little ahead of the next, so readers and the encoder are both kept busy,
batches span small slides, and memory is bounded by the look-ahead alone. Each encoder fills batches of its own, and a
slide is done when the last of its views is written.
"""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import SlideError
from ..slides.grid import blocks_of, widest_block
from ..slides.slide import Slide
from ..slides.survey import Survey, identify, survey_to_embed
from ..utils.parallel import prefetch
from .encoders.device import threads
from .encoders.encoder import Encoder
from .encoders.preparation import Cells
from .encoders.runner import Runner, device_for
from .hdf5 import FeatureWriter
from .loader import Loader
from .meter import Meter
from .store import Embedded, Store

_Loading = Future[dict[float, Tensor] | SlideError]
_Surveying = Future[Survey | SlideError]


@dataclass
class _Job:
    """A job is a slide on its way through."""

    result: Embedded
    keys: dict[float, str] = field(default_factory=dict)  # of the views that are still to be written
    survey: Survey | None = None
    writers: dict[float, FeatureWriter] = field(default_factory=dict)

    def fail(self, error: SlideError) -> None:
        self.result = Embedded(self.result.slide, error=error)
        self.discard()

    def discard(self) -> None:
        self.keys = {}
        while self.writers:
            self.writers.popitem()[1].discard()


@dataclass(frozen=True)
class _Piece:
    job: _Job
    cell_um: float
    cells: Cells


class Pipeline:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stack = ExitStack()
        self._unfinished: deque[_Job] = deque()
        self._loader = self._stack.enter_context(
            Loader(device_for(store.encoders.values()), widest_block(store.layout))
        )
        self._readers = self._loader.readers

    def close(self) -> None:
        with self._stack:
            for job in self._unfinished:
                job.discard()

    @cached_property
    def _runner(self) -> Runner:
        """It loads on first need, while the readers survey. A run that finds everything stored never pays for it."""
        self._loader.start()
        return self._stack.enter_context(Runner(set(self._store.encoders.values())))

    def bags(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded, None, None]:
        self._store = replace(self._store, folder=folder)
        meter = Meter(slides, self._store)
        jobs = self._surveyed(prefetch(self._started(slides, sizes), self._readers.count), meter)
        blocks = prefetch(self._loading(jobs), self._loader.lookahead)
        pending: deque[tuple[list[_Piece], Future[NDArray[np.float32]]]] = deque()
        with threads(1):  # the cores are for the lanes and the readers
            for batches in self._batches(blocks):
                pending += [(batch, self._runner.submit(by, [piece.cells for piece in batch])) for by, batch in batches]
                while pending and len(pending) > self._runner.backlog:
                    self._write(*pending.popleft(), meter)
                yield from self._finished(meter)
            while pending:
                self._write(*pending.popleft(), meter)
                yield from self._finished(meter)
        meter.report()

    def _started(self, slides: Sequence[Slide], sizes: Sequence[float]) -> Iterator[tuple[_Job, _Surveying | None]]:
        for slide, identity in zip(slides, self._readers.map(identify, slides), strict=True):
            if isinstance(identity, SlideError):
                yield _Job(Embedded(slide, error=identity)), None
            elif stored := self._store.find(*identity, sizes):
                yield _Job(stored), None
            else:
                keys = {um: self._store.key(*identity, um) for um in sizes}
                files = {um: self._store.path(slide, key) for um, key in keys.items()}
                job = _Job(Embedded(identity[0], files, fresh=True), keys)
                yield job, self._readers.submit(survey_to_embed, *identity, self._store.layout, self._store.surveys)

    def _surveyed(self, started: Iterable[tuple[_Job, _Surveying | None]], meter: Meter) -> Iterator[_Job]:
        for job, surveying in started:
            self._unfinished.append(job)
            if surveying:
                meter.start(self._runner)
                outcome = surveying.result()
                if isinstance(outcome, SlideError):
                    job.fail(outcome)
                else:
                    job.survey = outcome
            meter.expect({um: len(job.survey.grids[um]) for um in job.keys} if job.survey else {})
            yield job

    def _loading(self, jobs: Iterable[_Job]) -> Iterator[tuple[_Job, _Loading | None]]:
        for job in jobs:
            if survey := job.survey:
                job.survey = replace(survey, pixels=None)  # they are not held until the slide is written
                for block in blocks_of({um: survey.grids[um] for um in job.keys}):
                    if job.result.error:
                        break
                    yield job, self._loader.submit(job.result.slide.path, block, survey.pixels)
            yield job, None  # so that a slide with nothing to encode is not held back

    def _batches(self, blocks: Iterable[tuple[_Job, _Loading | None]]) -> Iterator[list[tuple[Encoder, list[_Piece]]]]:
        """Yield the batches that each block completes, and at the end those that are not full."""
        filling: dict[Encoder, list[_Piece]] = defaultdict(list)
        for job, block in blocks:
            full = []
            for piece in self._pieces(job, block.result()) if block else ():
                encoder = self._store.encoders[piece.cell_um]
                rest: Cells | None = piece.cells
                while rest is not None:
                    room = self._runner.batch[encoder] - sum(len(own.cells.pixels) for own in filling[encoder])
                    part, rest = rest.split(room)
                    filling[encoder].append(replace(piece, cells=part))
                    if len(part.pixels) == room:
                        full.append((encoder, filling.pop(encoder)))
            yield full
        yield list(filling.items())

    def _pieces(self, job: _Job, loaded: dict[float, Tensor] | SlideError) -> Iterator[_Piece]:
        if isinstance(loaded, SlideError):
            job.fail(loaded)
        elif job.survey and job.keys:
            info = job.survey.info
            colour = info.colour if self._store.settings.stain_normalisation and info.looks_like_he else None
            yield from (_Piece(job, um, Cells(pixels, colour)) for um, pixels in loaded.items())

    def _write(self, batch: list[_Piece], encoded: Future[NDArray[np.float32]], meter: Meter) -> None:
        features = encoded.result()
        for piece in batch:
            job = piece.job
            um = piece.cell_um
            own, features = np.split(features, [len(piece.cells.pixels)])
            if job.survey and job.keys:
                if um not in job.writers:
                    about = (self._store.settings, job.survey.info, job.survey.grids[um])
                    job.writers[um] = FeatureWriter(job.result.files[um], job.keys[um], *about)
                job.writers[um].append(own)
                meter.count(own)
                if job.writers[um].complete:
                    job.writers.pop(um).commit()
                    del job.keys[um]

    def _finished(self, meter: Meter) -> Iterator[Embedded]:
        while self._unfinished and not self._unfinished[0].keys:
            meter.finish()
            yield self._unfinished.popleft().result
