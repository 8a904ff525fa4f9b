"""A reader draws these pictures of one scored slide."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from ...slides.pixels import Picture, read_picture, read_squares
from ...slides.readers.base import Pixels
from ...slides.readers.opening import open_reader
from ...utils.files import atomic_write, write_text
from ..runtime.scorer import PlainHeat
from .heat import Levels, Mosaic, hottest, levels_of, relative
from .qupath import write_geojson

_HEATMAP_PX = 1600
_FAINTEST = 0.2  # plain yellow, so that even a healthy slide shows where the model looked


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
    maps[:, 0] *= max(strength, _FAINTEST)  # every slide has a least normal cell, which must not look like a finding

    picture = read_picture(path, _HEATMAP_PX)
    drawn = Mosaic.of(picture, coords, side, levels_of(maps[:, :1])).over(picture.pixels)
    with atomic_write(heatmap) as partial:
        partial.write_bytes(_png(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR)))

    corners = coords - open_reader(path).bounds[:2]  # QuPath counts from the corner of the scanned area
    write_geojson(geojson, corners, side, maps, marked)

    crops = read_squares(path, coords[marked].astype(np.float64) + side / 2, side, _LARGE.crop_px)
    boxes = np.column_stack([coords[marked] - picture.box[:2], np.full((len(marked), 2), side)])
    cells = [
        {"box": box.round(5).tolist(), "at": corners[cell].tolist(), "heat": round(maps[cell, 0], 3)}
        for cell, box in zip(marked, boxes / np.tile(picture.box[2:], 2), strict=True)
    ]
    versions = {}
    for name, detail in {"large": _LARGE, "small": _SMALL}.items():
        picture = Picture(_fitted(picture.pixels, detail.overview_px), picture.box)
        versions[name] = {
            "overview": _jpeg(picture.pixels, detail.quality),
            "side": side,
            "cells": [
                cell | {"crop": _jpeg(_fitted(crop, detail.crop_px), detail.quality)}
                for cell, crop in zip(cells, crops[: detail.crops], strict=False)
            ],
        } | _packed(Mosaic.of(picture, coords, side, levels_of(maps, detail.shades)), detail.map_bytes)
    write_text(pictures, json.dumps(versions))


def _packed(mosaic: Mosaic, most_bytes: int) -> dict[str, Any]:
    """Pack the maps as one grey image, each below the last."""
    maps = _png(np.vstack(list(mosaic.levels)))
    maps = maps if len(maps) <= most_bytes else _png(mosaic.levels[0])
    return {"maps": _data_uri("png", maps), "widths": mosaic.widths.tolist(), "heights": mosaic.heights.tolist()}


def _fitted(pixels: Pixels, longest_side: int) -> Pixels:
    scale = min(1, longest_side / max(pixels.shape[:2]))
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _png(pixels: Pixels | Levels | cv2.typing.MatLike) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


def _jpeg(pixels: Pixels, quality: int) -> str:
    return _data_uri("jpeg", simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420"))


def _data_uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
