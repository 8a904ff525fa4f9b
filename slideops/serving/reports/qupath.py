"""A heat map is written as objects that QuPath imports."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...slides.readers.base import Reader
from ...slides.readers.orientation import to_stored
from ...utils.files import atomic_write
from .heat import COLOURS, levels_of

# Formatted rather than built and dumped, which is several times slower.
_SQUARE = (
    '{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[[%d,%d],[%d,%d],[%d,%d],[%d,%d],[%d,%d]]]},'
    '"properties":{"color":[%d,%d,%d],'
)
_RING = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
_CELLS_AT_ONCE = 4096


def qupath_corners(reader: Reader, coords: NDArray[np.int64], side: int) -> NDArray[np.int64]:
    """QuPath counts from the corner of the scanned area, and does not turn a photo upright."""
    near, far = (to_stored(own, reader.orientation, reader.levels[0][:2]) for own in (coords, coords + side))
    return np.asarray(np.minimum(near, far) - reader.bounds[:2])


def write_geojson(
    path: Path, corners: NDArray[np.int64], side: int, maps: NDArray[np.float64], marked: Sequence[int]
) -> None:
    """`maps` is cell, map: the heat, and then each head. `marked` are the cells to annotate, hottest first."""
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, feature in enumerate(_features(corners, side, maps, marked)):
            file.write(f",\n{feature}" if index else feature)
        file.write("]}\n")


def _features(corners: NDArray[np.int64], side: int, maps: NDArray[np.float64], marked: Sequence[int]) -> Iterator[str]:
    rings = (corners[:, None] + side * _RING).reshape(-1, _RING.size)
    squares = np.column_stack([rings, COLOURS[levels_of(maps[:, 0]), :3]])
    for rank, cell in enumerate(marked, 1):
        yield _SQUARE % tuple(squares[cell]) + f'"objectType":"annotation","name":"Most attended {rank}"}}}}'
    names = ["Heat", *(f"Head {head}" for head in range(1, maps.shape[1]))]
    detection = _SQUARE + '"objectType":"detection","measurements":{' + ",".join(f'"{n}":%s' for n in names) + "}}}"
    decimals = np.array([f"{step / 1000:g}" for step in range(1001)], object)
    for start in range(0, len(corners), _CELLS_AT_ONCE):
        part = slice(start, start + _CELLS_AT_ONCE)
        measurements = decimals[np.rint(maps[part] * 1000).astype(int)].tolist()
        yield from (detection % (*a, *b) for a, b in zip(squares[part].tolist(), measurements, strict=True))
