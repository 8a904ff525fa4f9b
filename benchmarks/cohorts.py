"""Slides to time: synthetic layouts of real tissue (GlaS fields), in the forms that scanners write."""

import io
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

PERIOD = 16  # tiles, after which the tissue repeats


@dataclass(frozen=True)
class Form:
    mpp: float = 0.5
    tile: int = 256
    codec: str = "ycbcr"  # JPEG as ycbcr or rgb, or jpeg2000
    tissue: float = 0.5  # share of the slide


FORMS = {
    "20x": Form(),
    "40x": Form(mpp=0.25),
    "fractional": Form(mpp=0.34),
    "240px-rgb": Form(mpp=0.499, tile=240, codec="rgb"),
    "jpeg2000": Form(codec="jpeg2000"),
    "sparse": Form(tissue=0.03),
}


def glas_folder() -> Path:
    if "SLIDEOPS_TEST_DATA" not in os.environ:
        raise SystemExit("Set SLIDEOPS_TEST_DATA to the folder that holds glas/. See benchmarks/README.md.")
    return Path(os.environ["SLIDEOPS_TEST_DATA"]).resolve() / "glas"


@cache
def fields() -> list[np.ndarray]:
    images = (np.asarray(Image.open(file)) for file in sorted((glas_folder() / "slides").glob("*.jpg"))[:48])
    return [image for image in images if image.shape[0] >= 512 and image.shape[1] >= 768]


def write_photos(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for index in range(count):
        Image.fromarray(np.roll(fields()[index % len(fields())], index, 1)).save(folder / f"{index}.jpg", quality=90)


def write_slide(path: Path, form: Form, cells: int, seed: int = 0, side: int | None = None) -> None:
    """A pyramid (1×, 4×, 16×) whose blobs of tissue hold about that many cells of 112 µm."""
    patch = 4 * form.tile  # tissue comes in patches that are one tile of the second level
    patches = -(-side // patch) if side else max(2, round((cells / form.tissue) ** 0.5 * 112 / form.mpp / patch))
    share = cells * (112 / form.mpp / patch / patches) ** 2 if side else form.tissue
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random((patches, patches)), (0, 0), 1.5)
    mask = noise >= np.quantile(noise, 1 - share)
    glass, *tiles = _tiles(form)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:

        def write(encoded, size):
            tiff.write(
                encoded,
                shape=(size, size, 3),
                dtype=np.uint8,
                tile=(form.tile, form.tile),
                description=f"Aperio format, synthetic slide\n|AppMag = {round(10 / form.mpp)}|MPP = {form.mpp}",
                metadata=None,
                **_TAGS[form.codec],
            )

        for level, across in enumerate((4, 1)):
            places, period = np.ndindex(patches * across, patches * across), PERIOD * across // 4
            encoded = (
                tiles[level][r % period][c % period] if mask[r // across, c // across] else glass for r, c in places
            )
            write(encoded, patches * across * form.tile)
        size = patches * form.tile // 4
        small = np.pad(_texture(form.tile, 16), ((0, size), (0, size), (0, 0)), "wrap")[:size, :size].copy()
        small[~np.kron(mask, np.ones((form.tile // 4,) * 2, bool))] = _GLASS
        write((tile for row in _cut(small, form) for tile in row), size)


_GLASS = 243
_TAGS = {
    "ycbcr": {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)},
    "rgb": {"compression": "jpeg", "photometric": "rgb", "compressionargs": {"outcolorspace": "rgb"}},
    "jpeg2000": {"compression": 33005, "photometric": "rgb"},
}


@cache
def _texture(tile: int, shrink: int) -> np.ndarray:
    side, rng = PERIOD * tile, np.random.default_rng(0)
    rows = [np.hstack([fields()[i][:512, :768] for i in rng.integers(len(fields()), size=6)]) for _ in range(8)]
    return cv2.resize(np.vstack(rows)[:side, :side], (side // shrink,) * 2, interpolation=cv2.INTER_AREA)


@cache
def _tiles(form: Form) -> tuple:
    glass = _encoded(np.full((form.tile, form.tile, 3), _GLASS, np.uint8), form.codec)
    return glass, _cut(_texture(form.tile, 1), form), _cut(_texture(form.tile, 4), form)


def _cut(pixels: np.ndarray, form: Form) -> list[list[bytes]]:
    starts, extra = range(0, len(pixels), form.tile), -len(pixels) % form.tile
    pixels = np.pad(pixels, ((0, extra), (0, extra), (0, 0)), "edge")
    return [[_encoded(pixels[y : y + form.tile, x : x + form.tile], form.codec) for x in starts] for y in starts]


def _encoded(tile: np.ndarray, codec: str) -> bytes:
    options = {
        "ycbcr": {"format": "JPEG", "quality": 80},
        "rgb": {"format": "JPEG", "quality": 40, "keep_rgb": True},
        "jpeg2000": {"format": "JPEG2000", "no_jp2": True, "irreversible": True, "mct": 1, "quality_layers": [12]},
    }
    Image.fromarray(tile).save(content := io.BytesIO(), **options[codec])
    return content.getvalue()
