"""A reader draws these pictures of one scored slide."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from ...features.reading import opened
from ...slides.naming import is_feature_name
from ...slides.pixels import Picture, png_of, read_picture, read_squares
from ...slides.readers.base import Box, Pixels
from ...slides.readers.opening import open_reader
from ...utils.files import atomic_write, write_text
from ...utils.pages import data_uri
from ..runtime.scorer import PlainHeat
from .heat import FAINTEST, Mosaic, hottest, levels_of, relative
from .qupath import qupath_corners, write_geojson

_HEATMAP_PX = 1600
_CROPS_OF_A_HEAD, _MOST_HEADS_WITH_CROPS = 2, 8


@dataclass(frozen=True)
class _Detail:
    overview_px: int
    crops: int
    crop_px: int
    quality: int
    shades: int
    map_bytes: int  # the heads are left out where they would pass this


_LARGE, _SMALL = _Detail(1000, 6, 224, 75, 51, 1_000_000), _Detail(256, 3, 80, 55, 15, 6_000)


def illustrate(path: Path, heat: PlainHeat, strength: float, heatmap: Path, geojson: Path, pictures: Path) -> None:
    """`strength` is the support for what the heat shows, from 0 to 1.

    `pictures` gets a large and a small version, between which the report chooses.
    """
    coords = heat["coords"]
    side = int(heat["side"])
    maps = relative(np.column_stack([own for own in (heat["values"], heat["heads"]) if own is not None]))
    marked = hottest(coords, side, maps[:, 0], _LARGE.crops)
    maps[:, 0] *= max(strength, FAINTEST)  # every slide has a least normal cell, which must not look like a finding

    has_pixels = not is_feature_name(path.name)
    picture = read_picture(path, _HEATMAP_PX) if has_pixels else _outline(coords, side)
    drawn = Mosaic.of(picture, coords, side, levels_of(maps[:, :1])).over(picture.pixels)
    with atomic_write(heatmap) as partial:
        partial.write_bytes(png_of(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR)))

    corners = qupath_corners(open_reader(path), coords, side) if has_pixels else coords
    if for_qupath := has_pixels or _in_slide_pixels(path):
        write_geojson(geojson, corners, side, maps, marked)
    by_head = [hottest(coords, side, own, _CROPS_OF_A_HEAD) for own in maps.T[1:]]
    cropped = sorted({*marked, *chain(*by_head[:_MOST_HEADS_WITH_CROPS])}) if has_pixels else []
    centres = coords[cropped].astype(np.float64) + side / 2
    crops = dict(zip(cropped, read_squares(path, centres, side, _LARGE.crop_px) if cropped else (), strict=True))
    scanned = picture.box

    def described(cell: int, map_: int, detail: _Detail) -> dict[str, Any]:
        box = np.divide([*(coords[cell] - scanned[:2]), side, side], np.tile(scanned[2:], 2))
        shown = {"box": box.round(5).tolist(), "at": corners[cell].tolist(), "heat": round(maps[cell, map_], 3)}
        has_crop = cell in crops and (detail is _LARGE or map_ == 0)
        return shown | ({"crop": _jpeg(_fitted(crops[cell], detail.crop_px), detail.quality)} if has_crop else {})

    versions = {}
    for name, detail in {"large": _LARGE, "small": _SMALL}.items():
        picture = Picture(_fitted(picture.pixels, detail.overview_px), picture.box)
        versions[name] = {
            "overview": _jpeg(picture.pixels, detail.quality),
            "side": side,
            "qupath": for_qupath,
            "cells": [described(cell, 0, detail) for cell in marked[: detail.crops]],
            "heads": [[described(cell, head, detail) for cell in own] for head, own in enumerate(by_head, 1)],
        } | _packed(Mosaic.of(picture, coords, side, levels_of(maps, detail.shades)), detail.map_bytes)
    write_text(pictures, json.dumps(versions))


def _outline(coords: NDArray[np.int64], side: int) -> Picture:
    """Where there is only a file of features, its cells are drawn in grey for the tissue."""
    corner = coords.min(axis=0) - side
    size = coords.max(axis=0) + 2 * side - corner
    width, height = np.maximum(size * _HEATMAP_PX // size.max(), 1)
    picture = Picture(np.full((height, width, 3), 255, np.uint8), Box(*corner.tolist(), *size.tolist()))
    for near, far in np.rint(np.stack([picture.locate(coords), picture.locate(coords + side)], axis=1)).astype(int):
        picture.pixels[near[1] : far[1], near[0] : far[0]] = 205
    return picture


def _in_slide_pixels(features: Path) -> bool:
    with opened(features) as file:
        return file.in_slide_pixels


def _packed(mosaic: Mosaic, most_bytes: int) -> dict[str, Any]:
    """Pack the maps as one grey image, each below the last."""
    maps = png_of(np.vstack(list(mosaic.levels)))
    maps = maps if len(maps) <= most_bytes else png_of(mosaic.levels[0])
    return {"maps": data_uri("png", maps), "widths": mosaic.widths.tolist(), "heights": mosaic.heights.tolist()}


def _fitted(pixels: Pixels, longest_side: int) -> Pixels:
    scale = min(1, longest_side / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _jpeg(pixels: Pixels, quality: int) -> str:
    return data_uri("jpeg", simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420"))
