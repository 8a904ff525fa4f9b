"""The wide needle cohort has slides of thousands of grid cells, composed of GlaS fields. Half have a small lesion.

Every field is given the same mean and spread of colour, and then a random tint, so that only morphology tells a lesion.
The patients are dealt into two halves, and each slide is made of one half's fields, none of them twice. A field is a
whole number of grid cells, so slides share cells exactly, and a benchmark need encode each only once.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import simplejpeg
import tifffile
from cohorts import glas_folder
from needle import GLAS_MPP, patient_groups
from PIL import Image

MPP = 0.5
_TILE = 224
_WIDTH, _HEIGHT = 3 * _TILE, 2 * _TILE  # of a field
_LESION = 2  # fields across
_CUTS = 12  # of each image, at random places and mirrored at random
_MEAN, _SPREAD, _TINT = np.array([190, 135, 190]), np.array([38, 50, 35]), 4


@dataclass(frozen=True)
class Field:
    tiles: list[list[bytes]]
    small: np.ndarray  # for the pyramid's second level


@dataclass(frozen=True)
class Needle:
    path: Path
    half: int
    lesion: tuple[int, int] | None  # its corner

    def in_lesion(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.lesion
        return ((offsets >= 0) & (offsets < (_LESION * _WIDTH, _LESION * _HEIGHT))).all(axis=-1)


def write_cohort(folder: Path, slides: int, across: int) -> list[Needle]:
    """With 19 fields across, a slide has 2,166 cells, and a lesion is 1.1% of it."""
    glas = pd.read_csv(glas_folder() / "labels.csv")
    halves = glas.patient_id.map(patient_groups(glas)) % 2
    pools = {(half, label): [] for half in (0, 1) for label in ("benign", "malignant")}
    folder.mkdir()
    with ThreadPoolExecutor() as threads:
        for half, label, fields in zip(
            halves, glas.label, threads.map(_fields, glas.slide_id, glas.index), strict=True
        ):
            pools[half, label] += fields
        return list(threads.map(lambda index: _write_slide(folder, index, across, pools), range(slides)))


def _fields(name: str, seed: int) -> list[Field]:
    pixels = np.asarray(Image.open(glas_folder() / "slides" / f"{name}.jpg"))
    pixels = cv2.resize(pixels, None, fx=GLAS_MPP / MPP, fy=GLAS_MPP / MPP, interpolation=cv2.INTER_CUBIC)
    room = np.subtract(pixels.shape[:2], (_HEIGHT, _WIDTH))
    rng = np.random.default_rng(seed)
    fields = []
    for _ in range(_CUTS if (room > 0).all() else 0):
        y, x = rng.integers(room)
        cut = pixels[y : y + _HEIGHT, x : x + _WIDTH][:: rng.choice([1, -1]), :: rng.choice([1, -1])].copy()
        mean, spread = (own.ravel() for own in cv2.meanStdDev(cut))
        levels = (np.arange(256)[:, None] - mean) / spread * _SPREAD + _MEAN + rng.normal(0, _TINT, 3)
        cut = cv2.LUT(cut, levels.clip(0, 255).astype(np.uint8)[:, None])
        rows = [np.hsplit(row, _WIDTH // _TILE) for row in np.vsplit(cut, _HEIGHT // _TILE)]
        tiles = [[simplejpeg.encode_jpeg(tile.copy(), 85, colorsubsampling="420") for tile in row] for row in rows]
        fields.append(Field(tiles, cv2.resize(cut, None, fx=1 / 4, fy=1 / 4, interpolation=cv2.INTER_AREA)))
    return fields


def _write_slide(folder: Path, index: int, across: int, pools: dict) -> Needle:
    rng = np.random.default_rng(index)
    half = index // 2 % 2
    fields = rng.choice(pools[half, "benign"], (across, across), replace=False)
    lesion = None
    if index % 2:
        row, column = rng.integers(across - _LESION + 1, size=2)
        fields[row : row + _LESION, column : column + _LESION] = rng.choice(pools[half, "malignant"], (_LESION,) * 2)
        lesion = (column * _WIDTH, row * _HEIGHT)
    tiles = (tile for row in fields for line in range(_HEIGHT // _TILE) for own in row for tile in own.tiles[line])
    form = {"tile": (_TILE, _TILE), "compression": "jpeg", "metadata": None}
    form["description"] = f"Aperio format, composed slide\n|AppMag = 20|MPP = {MPP}"
    with tifffile.TiffWriter(path := folder / f"{index:03}.svs") as tiff:
        shape = (across * _HEIGHT, across * _WIDTH, 3)
        tiff.write(tiles, shape=shape, dtype=np.uint8, photometric="ycbcr", subsampling=(2, 2), **form)
        tiff.write(np.vstack([np.hstack([own.small for own in row]) for row in fields]), photometric="rgb", **form)
    return Needle(path, half, lesion)
