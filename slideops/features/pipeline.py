"""One pipeline runs across all slides: survey → decode blocks → cut cells → encode batches → write.

Each stage is a generator that runs a little ahead of the next, so readers and the encoder are both kept busy,
batches span small slides, and memory is bounded by the look-ahead alone. Each encoder fills batches of its own, and a
slide is done when the last of its views is written. A screened view goes through a second pass of the same kind, which
reads only the cells that were chosen by the first pass's features.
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
from ..slides.grid import Grid, blocks_of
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
from .screening import Choice, screen
from .store import Embedded, Store

_Loading = Future[dict[float, Tensor] | SlideError]
_Surveying = Future[Survey | SlideError]
_Screening = Future[Choice | Grid | SlideError]


@dataclass
class _Job:
    """A job is a slide on its way through."""

    result: Embedded
    keys: dict[float, str] = field(default_factory=dict)  # of the views that are still to be written
    survey: Survey | None = None
    grids: dict[float, Grid] = field(default_factory=dict)  # the cells that its present pass has still to write
    writers: dict[float, FeatureWriter] = field(default_factory=dict)
    choice: Choice | None = None
    chosen: list[NDArray[np.float32]] = field(default_factory=list)  # the features of that choice so far

    def write(self, um: float, features: NDArray[np.float32]) -> None:
        writer = self.writers[um]
        if self.choice is None:
            writer.append(features)
        else:
            self.chosen.append(features)
            if sum(map(len, self.chosen)) == len(self.choice.encoded):
                writer.mark_encoded(self.choice.encoded)
                for part in self.choice.spread(np.concatenate(self.chosen)):
                    writer.append(part)
        if writer.complete:
            self.writers.pop(um).commit()
            del self.keys[um], self.grids[um]

    def fail(self, error: SlideError) -> None:
        self.result = Embedded(self.result.slide, error=error)
        self.discard()

    def discard(self) -> None:
        self.keys = {}
        self.grids = {}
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
        self._loader = self._stack.enter_context(Loader(device_for(store.encoders.values()), store.widest_block))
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

    def bags(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded]:
        self._store = replace(self._store, folder=folder)
        screened = [um for um in sizes if self._store.settings.view(um).screening]
        meter = Meter(slides, self._store, screened or sizes)  # a slide is as far along as its last pass
        jobs = self._encoded(self._surveyed(prefetch(self._started(slides, sizes), self._readers.count), meter), meter)
        for um in screened:
            jobs = self._encoded(self._screened(prefetch(self._screening(jobs, um), self._readers.count), um), meter)
        with threads(1):  # the cores are for the lanes and the readers
            for job in jobs:
                self._unfinished.popleft()
                meter.finish()
                yield job.result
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
                missing = {um: key for um, key in keys.items() if not self._store.find(*identity, [um])}
                job = _Job(Embedded(identity[0], files, fresh=True), missing)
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
                    job.grids = {
                        um: outcome.grids[um] for um in job.keys if not self._store.settings.view(um).screening
                    }
            meter.expect({um: len(job.survey.grids[um]) for um in job.keys} if job.survey else {})
            yield job

    def _screening(self, jobs: Iterable[_Job], um: float) -> Iterator[tuple[_Job, _Screening | None]]:
        screening = self._store.settings.view(um).screening
        px = self._store.encoders[um].input_px
        for job in jobs:
            if screening and job.survey and um in job.keys:
                slide = job.result.slide.path
                yield job, self._readers.submit(screen, slide, job.survey.grids[um], px, screening, job.result.finest)
            else:
                yield job, None

    def _screened(self, screenings: Iterable[tuple[_Job, _Screening | None]], um: float) -> Iterator[_Job]:
        for job, screening in screenings:
            match screening.result() if screening else None:
                case SlideError() as error:
                    job.fail(error)
                case Choice() as choice:
                    job.choice = choice
                    job.grids = {um: choice.to_encode}
                case Grid() as grid:
                    job.grids = {um: grid}
            yield job

    def _encoded(self, jobs: Iterable[_Job], meter: Meter) -> Iterator[_Job]:
        """This is one pass. It yields each job, in order, when its `grids` are written."""
        passing: deque[_Job] = deque()
        pending: deque[tuple[list[_Piece], Future[NDArray[np.float32]]]] = deque()
        for batches in self._batches(prefetch(self._loading(jobs, passing), self._loader.lookahead)):
            pending += [(batch, self._runner.submit(by, [piece.cells for piece in batch])) for by, batch in batches]
            while pending and len(pending) > self._runner.backlog:
                self._write(*pending.popleft(), meter)
            yield from _finished(passing)
        while pending:
            self._write(*pending.popleft(), meter)
            yield from _finished(passing)

    def _loading(self, jobs: Iterable[_Job], passing: deque[_Job]) -> Iterator[tuple[_Job, _Loading | None]]:
        for job in jobs:
            passing.append(job)
            if survey := job.survey:
                job.survey = replace(survey, pixels=None)  # they are not held until the slide is written
                for block in blocks_of(dict(job.grids)) if job.grids else ():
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
                grid = job.choice.grid if job.choice else job.grids[um]
                if um not in job.writers:
                    about = (self._store.settings, job.survey.info, grid)
                    job.writers[um] = FeatureWriter(job.result.files[um], job.keys[um], *about)
                if um in meter.sizes:
                    meter.count(own, len(grid) / len(job.grids[um]))
                job.write(um, own)


def _finished(passing: deque[_Job]) -> Iterator[_Job]:
    while passing and not passing[0].grids:
        yield passing.popleft()
