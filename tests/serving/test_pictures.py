import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labs import tissue
from PIL import Image

from slideops.demo.svs import write_svs
from slideops.serving.reports.heat import Mosaic
from slideops.serving.reports.pictures import illustrate
from slideops.slides.pixels import Picture, read_picture
from slideops.slides.readers.base import Box
from slideops.slides.readers.opening import open_reader

SIDE = 224


def grid(width, height, step=SIDE, corner=(0, 0)):
    return np.array([(x, y) for y in range(0, height, step) for x in range(0, width, step)]) + corner


def drawn(path, coords, values, heads=None, disease=1):
    files = [path.with_name(name) for name in ("heat.png", "cells.geojson", "pictures.json")]
    illustrate(path, {"coords": coords, "side": SIDE, "values": np.float32(values), "heads": heads}, disease, *files)
    pixels = np.asarray(Image.open(files[0]))
    features = json.loads(files[1].read_text())["features"]
    return SimpleNamespace(
        pixels=pixels,
        changed=(pixels != read_picture(path, max(pixels.shape)).pixels).any(axis=2),
        detections=[f for f in features if f["properties"]["objectType"] == "detection"],
        annotations=[f for f in features if f["properties"]["objectType"] == "annotation"],
        pictures=json.loads(files[2].read_text()),
    )


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(tissue(0, 775, 522)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.parametrize("step", [SIDE, SIDE // 2], ids=["abutting", "overlapping"])
@pytest.mark.parametrize("bounds", [Box(0, 0, 775, 522), Box(0, 0, 7001, 3103), Box(333, 1001, 6600, 2051)])
def test_a_cell_in_the_far_corner_is_drawn_in_place(tmp_path, bounds, step):
    write_svs(path := tmp_path / "s.svs", np.full((bounds.y + bounds.height, bounds.x + bounds.width, 3), 200, "u1"), 1)
    open_reader(path).bounds = bounds  # as a scanner that stores only part of the glass states them
    coords = grid(bounds.width - SIDE, bounds.height - SIDE, step, bounds[:2])
    result = drawn(path, coords, np.arange(len(coords)) == len(coords) - 1)

    corner, scale = coords[-1] - bounds[:2], result.pixels.shape[1] / bounds.width
    rows, columns = np.nonzero(result.changed)
    assert (columns.min(), rows.min()) == pytest.approx(corner * scale, abs=1)
    assert (columns.max() + 1, rows.max() + 1) == pytest.approx((corner + SIDE) * scale, abs=1)
    (annotation,) = result.annotations
    ring = corner + SIDE * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    assert annotation["geometry"] == result.detections[-1]["geometry"]
    assert annotation["geometry"] == {"type": "Polygon", "coordinates": [ring.tolist()]}
    (cell,) = result.pictures["large"]["cells"]
    assert np.multiply(cell["box"][:2], bounds[2:]) * scale == pytest.approx(corner * scale, abs=1)


@given(
    st.lists(st.tuples(st.integers(-5, 59), st.integers(-5, 39), st.integers(0, 255)), min_size=1), st.integers(6, 30)
)
def test_each_pixel_shows_the_hottest_cell_on_it(cells, side):
    expected, table = np.zeros((40, 60), np.uint8), np.array(cells)
    for x, y, level in cells:
        area = expected[max(y, 0) : y + side, max(x, 0) : x + side]
        area[:] = area.clip(min=level)
    picture = Picture(np.zeros((40, 60, 3), np.uint8), Box(0, 0, 60, 40))
    mosaic = Mosaic.of(picture, table[:, :2], side, table[:, 2:].astype(np.uint8))
    assert (mosaic.levels[0].repeat(mosaic.heights, axis=0).repeat(mosaic.widths, axis=1) == expected).all()


def test_a_cell_smaller_than_a_pixel_still_shows():
    picture = Picture(np.zeros((10, 10, 3), np.uint8), Box(0, 0, 100_000, 100_000))
    mosaic = Mosaic.of(picture, np.array([[99_700, 99_700]]), SIDE, np.array([[255]], np.uint8))
    assert np.argwhere(mosaic.over(picture.pixels).any(axis=2)).tolist() == [[9, 9]]


def test_a_map_of_zeros_draws_nothing(photo):
    result = drawn(photo, grid(775, 522), np.zeros(12))
    assert not result.changed.any()
    assert (len(result.detections), result.annotations, result.pictures["large"]["cells"]) == (12, [], [])


def test_the_scale_of_the_values_does_not_matter(photo):
    small, large = (drawn(photo, grid(775, 522), np.arange(12) * scale) for scale in (2**-40, 2**40))
    assert (small.pixels == large.pixels).all()
    assert small.detections == large.detections


def test_tissue_shows_through_the_hottest_cell(photo):
    result = drawn(photo, grid(775, 522), np.ones(12))
    assert result.changed.all()
    assert (result.pixels.std(axis=(0, 1)) > 0.4 * tissue(0, 775, 522).std(axis=(0, 1))).all()


def test_qupath_gets_the_heat_and_every_head(photo):
    result = drawn(photo, grid(448, 224), [2, 8], np.float32([[0.5, 0.1], [0.25, 0.4]]))
    assert [cell["properties"]["measurements"] for cell in result.detections] == [
        {"Heat": 0.25, "Head 1": 1, "Head 2": 0.25},
        {"Heat": 1, "Head 1": 0.5, "Head 2": 1},
    ]
    assert [cell["properties"]["name"] for cell in result.annotations] == ["Most attended 1", "Most attended 2"]


def test_the_most_attended_cells_are_different_places(photo):
    result = drawn(photo, np.array([[0, 0], [112, 0], [448, 224]]), [3, 2, 1])
    assert [cell["at"] for cell in result.pictures["large"]["cells"]] == [[0, 0], [448, 224]]


def test_an_image_smaller_than_a_cell(tmp_path):
    Image.fromarray(tissue(0, 90, 60)).save(tmp_path / "tiny.png")
    assert drawn(tmp_path / "tiny.png", np.array([[-67, -82]]), [1]).changed.all()


def test_readers_draw_without_heavy_libraries():
    code = "import sys, slideops.serving.reports.pictures; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "matplotlib", "mlflow", "scipy"} & set(loaded)


def test_only_a_slide_that_is_likely_diseased_is_drawn_red(photo):
    healthy, diseased = (drawn(photo, grid(448, 224), [2, 8], disease=chance) for chance in (0.01, 1))
    assert [result.detections[1]["properties"]["color"][1] > 200 for result in (healthy, diseased)] == [True, False]
    assert healthy.changed.any()
    assert [a["geometry"] for a in healthy.annotations] == [a["geometry"] for a in diseased.annotations]
