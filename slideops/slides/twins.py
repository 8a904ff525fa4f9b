"""Twins are one picture under two files, such as a JPEG and a PNG, even where one is resized, turned or mirrored."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import SlideError
from .pixels import read_picture
from .pool import ReaderPool
from .readers.base import Pixels
from .slide import Fetch, Slide

Grey = NDArray[np.uint8]

_THUMBNAIL_PX, _DETAIL_PX, _PATCH_PX = 8, 128, 16
_NEAR = 8  # grey levels by which saving again or resizing can move a thumbnail's pixel
_NEIGHBOURS = 3
_TEXTURED = 1.5  # grey levels of detail, below which a patch is glass and compression noise
_ALIKE = 0.8  # correlation of the detail, in every patch that has any


def thumbnail_of(pixels: Pixels) -> str:
    """Return a few grey levels as text: enough to tell most slides apart, and small enough to keep for all."""
    return _grey(pixels, _THUMBNAIL_PX).tobytes().hex()


def find_twins(
    slides: Sequence[Slide], thumbnails: Sequence[str], owners: Sequence[object], fetch: Fetch
) -> list[tuple[int, int]]:
    """Return the pairs that show one picture and have different owners. Only those with like thumbnails are read."""
    pairs = [(a, b, turn) for a, b, turn in _candidates(thumbnails) if owners[a] != owners[b]]
    suspects = sorted({index for pair in pairs for index in pair[:2]})
    with ReaderPool() as readers:
        chunks = fetch([slides[index] for index in suspects])
        read = zip(suspects, (own for chunk in chunks for own in readers.map(_read_detail, chunk)), strict=True)
        details = {index: detail for index, detail in read if not isinstance(detail, SlideError)}
    readable = (pair for pair in pairs if pair[0] in details and pair[1] in details)
    return sorted({(a, b) for a, b, turn in readable if _same_detail(_turned(details[a], turn), details[b])})


def _candidates(thumbnails: Sequence[str]) -> list[tuple[int, int, int]]:
    from scipy.spatial import KDTree

    small = np.frombuffer(bytes.fromhex("".join(thumbnails)), np.uint8).reshape(-1, _THUMBNAIL_PX, _THUMBNAIL_PX)
    tree = KDTree(small.reshape(-1, _THUMBNAIL_PX**2))
    found = []
    for turn in range(8):
        turned = _turned(small, turn).reshape(-1, _THUMBNAIL_PX**2)
        nearest = tree.query(turned, _NEIGHBOURS, p=np.inf, distance_upper_bound=_NEAR)[1]
        found += [(a, int(b), turn) for (a, _), b in np.ndenumerate(nearest) if a != b < len(small)]
    return found


def _read_detail(slide: Slide) -> Grey:
    """This runs in a reader."""
    return _grey(read_picture(slide.path, 4 * _DETAIL_PX).pixels, _DETAIL_PX)


def _same_detail(one: Grey, other: Grey) -> bool:
    """Sections of one block, or cores of one array, agree in outline and not in every patch's fine detail."""
    a, b = _patches(one), _patches(other)
    textured = np.maximum(a.std(axis=1), b.std(axis=1)) > _TEXTURED
    agreement = 2 * (a * b).sum(axis=1)[textured] / (a**2 + b**2).sum(axis=1)[textured]
    return bool(textured.any() and agreement.min() > _ALIKE)


def _patches(grey: Grey) -> NDArray[np.float32]:
    levels = grey.astype(np.float32)
    detail = cv2.GaussianBlur(levels, (0, 0), 0.7) - cv2.GaussianBlur(levels, (0, 0), 3)
    across = _DETAIL_PX // _PATCH_PX
    return np.asarray(detail.reshape(across, _PATCH_PX, across, _PATCH_PX).swapaxes(1, 2).reshape(across**2, -1))


def _grey(pixels: Pixels, side: int) -> Grey:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def _turned(images: Grey, turn: int) -> Grey:
    """Return one of the eight ways in which square images can lie."""
    turned = np.rot90(images, turn, axes=(-2, -1))
    return turned[..., ::-1] if turn >= 4 else turned
