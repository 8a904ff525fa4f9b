"""A photo is turned upright here, while slide viewers show it, and count its pixels, as it is stored."""

import numpy as np
from numpy.typing import NDArray

# By EXIF orientation: how an upright x and y follow from the stored ones.
_TURNS = {
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, -1], [1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, 1], [-1, 0]],
}


def to_upright(points: NDArray[np.float64], orientation: int, size: tuple[int, int]) -> NDArray[np.float64]:
    """Move x, y from the stored image to the upright one, whose width and height are `size`."""
    turn, shift = _motion(orientation, size)
    return np.asarray(points @ turn.T + shift, np.float64)


def to_stored(points: NDArray[np.int64], orientation: int, size: tuple[int, int]) -> NDArray[np.int64]:
    """Undo `to_upright`."""
    turn, shift = _motion(orientation, size)
    return np.asarray((points - shift) @ turn, np.int64)


def _motion(orientation: int, size: tuple[int, int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    turn = np.array(_TURNS.get(orientation, [[1, 0], [0, 1]]))
    return turn, np.where(turn.sum(axis=1) < 0, size, 0)
