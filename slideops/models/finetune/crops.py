"""A crop is what is cut out of a slide for a network."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from ...errors import SlideError
from ...evaluation.metrics import Floats, Integers
from ...slides.pixels import read_box, read_squares
from ...slides.pool import ReaderPool
from ...slides.readers.base import Box, Pixels
from ...slides.slide import Slide
from ...utils.parallel import prefetch

TURNS = 8  # four quarter turns, each also mirrored


@dataclass(frozen=True)
class Squares:
    slide: Slide
    centres: Floats  # x, y at level 0
    places: Integers  # row, column
    side: float
    angle: float = 0.0  # degrees
    turn: int = 0

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, rows: slice | Integers) -> Squares:
        return replace(self, centres=self.centres[rows], places=self.places[rows])

    @property
    def corners(self) -> Integers:
        return np.rint(self.centres - self.side / 2).astype(np.int64)

    def one_by_one(self, count: int, rng: np.random.Generator) -> list[Squares]:
        """Draw them at random, with none twice until all have been, and turn each at random."""
        rows = np.resize(rng.permutation(len(self)), count)
        return [replace(self[row : row + 1], turn=int(rng.integers(TURNS))) for row in rows]

    def submit(self, readers: ReaderPool, px: int) -> Future[Pixels | SlideError]:
        return readers.submit(read_squares, self.slide.path, self.centres, self.side, px, self.angle)


@dataclass(frozen=True)
class Whole:
    """This is one box, stretched to a square."""

    slide: Slide
    box: Box
    turn: int = 0

    def __len__(self) -> int:
        return 1

    def __getitem__(self, rows: slice) -> Whole:
        return self

    @property
    def places(self) -> Integers:
        return np.zeros((1, 2), np.int64)

    def submit(self, readers: ReaderPool, px: int) -> Future[Pixels | SlideError]:
        return readers.submit(read_box, self.slide.path, self.box, px, px)


Crop = Squares | Whole


def chunks_of(crops: Iterable[Crop], size: int) -> list[list[Crop]]:
    """Return the same images in the same order, at most `size` to a chunk."""
    chunks: list[list[Crop]] = []
    room = 0
    for part in (crop[start : start + size] for crop in crops for start in range(0, len(crop), size)):
        if len(part) > room:
            chunks.append([])
            room = size
        chunks[-1].append(part)
        room -= len(part)
    return chunks


def read_chunks(chunks: Iterable[Sequence[Crop]], readers: ReaderPool, px: int) -> Iterator[Pixels]:
    """Yield each chunk's images. Only a few chunks are ever in memory."""
    submitted = ([(crop, crop.submit(readers, px)) for crop in chunk] for chunk in chunks)
    for chunk in prefetch(submitted, readers.count):
        yield np.concatenate([_turned(result_of(future, crop.slide), crop.turn) for crop, future in chunk])


def result_of[T](future: Future[T | SlideError], slide: Slide) -> T:
    result = future.result()
    if isinstance(result, SlideError):
        raise SlideError(f"{slide.slide_id}: {result}")
    return result


def _turned(pixels: Pixels, turn: int) -> Pixels:
    images = np.rot90(pixels.reshape(-1, *pixels.shape[-3:]), turn, axes=(1, 2))
    return images[:, ::-1] if turn >= TURNS // 2 else images


def readers_for(owner: object) -> ReaderPool:
    """They last as long as their owner, since starting one takes longer than scoring a photo."""
    readers = ReaderPool()
    weakref.finalize(owner, readers.__exit__)
    return readers
