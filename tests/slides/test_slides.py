"""A lab's slides as they come: scale, pixels, formats, ids and bad files."""

import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from labs import run, run_json, tissue, write_box
from PIL import Image, ImageCms

from slideops import api
from slideops.demo.svs import write_svs
from slideops.errors import SlideError, SlideopsError
from slideops.slides.discovery import find_slides
from slideops.slides.grid import Layout
from slideops.slides.pool import ReaderPool
from slideops.slides.readers.base import Box
from slideops.slides.readers.opening import open_reader
from slideops.slides.readers.tiff import TiffReader
from slideops.slides.resolution import Resolution
from slideops.slides.slide import Slide, resolve_mpp
from slideops.slides.survey import survey
from slideops.utils.files import file_name

PIXELS = tissue(0, 700, 530)


def pixels_of(path):
    reader = open_reader(path)
    return Resolution(0, 1, 1).read(reader, reader.bounds)


# What each real file gives with --mpp 0.5: its scale, or a word of the cause.
REAL_FILES = {
    "bad_input/broken.svs": "not a slide",
    "bad_input/lfs_pointer.ndpi": "Git LFS pointer",
    "bad_input/unopenable.tiff": "COMPRESSION",
    "bad_input/unreadable.svs": "JPEG",
    "dicom/CMU-1-Small-Region": "YBR_FULL",
    "dicom/boxes": 0.499,
    "dicom/camelyon_jpeg": "enlarged 58 times",
    "dicom/highdicom_sm_image": "no tissue",
    "ndpi": "not a brightfield",
    "ome_tiff/OS-1-detail.ome.tif": 0.2271,
    "ome_tiff/cells-2z.ome.tif": "not a brightfield",
    "svs/CMU-1-Small-Region.svs": 0.499,
    "svs/small.svs": 0.499,
    "svs/tcga-cr-7395-01a-01-ts1.svs": 0.5,
    "tiff/CMU-1-Small-Region.jpeg.tiff": 0.5,
    "tiff/CMU-1-Small-Region.webp.tiff": 0.5,
    "tiff/boxes.tiff": "no tissue",
    "tiff/grey10kx5k.tif": "no tissue",
    "tiff/test-mask.tif": "not a brightfield",
    "tissue/no-tissue.png": "no tissue",
    "tissue/no-tissue-green-pen.png": "no tissue",
    "tissue/no-tissue-line.png": "no tissue",
    "tissue/tile_faint_fat.jpeg": 0.5,
    "photos/3c32efd9.png": 0.5,
    "photos/CropBreastSlide.tif": 0.5,
    "photos/slide_with_ink.jpeg": 0.5,
    "photos/tcga-lung-rgba.png": 0.5,
    "photos/tma_spots.jpeg": 0.5,
}


@pytest.mark.parametrize(("name", "expected"), REAL_FILES.items())
def test_real_files_are_read_or_refused_with_the_cause(real_data, name, expected):
    [result] = api.inspect(real_data / "formats" / name, mpp=0.5)
    if isinstance(expected, str):
        assert expected in result.message
        assert result.status == ("no_tissue" if expected == "no tissue" else "error")
    else:
        assert (result.status, result.mpp) == ("ok", pytest.approx(expected, abs=1e-4))
        assert result.cells > 0


@pytest.mark.parametrize(
    "name",
    [
        "svs/tcga-cr-7395-01a-01-ts1.svs",
        "tiff/boxes.tiff",
        "tiff/CMU-1-Small-Region.jpeg.tiff",
        "photos/CropBreastSlide.tif",
    ],
)
def test_a_missing_or_unbelievable_scale_is_never_guessed(real_data, name):
    [result] = api.inspect(real_data / "formats" / name)
    assert result.status == "error"
    assert "--mpp" in result.message
    assert "mpp column" in result.message


def test_no_real_photo_is_without_tissue(real_data):
    for cohort, mpp in (("glas", 0.62), ("endometrium", 0.5)):
        assert {result.status for result in api.inspect(real_data / cohort / "slides", mpp=mpp)} == {"ok"}


@pytest.mark.parametrize(
    "name", ["svs/CMU-1-Small-Region.svs", *(f"tiff/CMU-1-Small-Region.{c}.tiff" for c in ("jpeg", "webp"))]
)
def test_the_cmu_slide_has_its_colours_in_each_encoding(real_data, name):
    np.testing.assert_allclose(pixels_of(real_data / "formats" / name).mean(axis=(0, 1)), [214, 195, 208], atol=1)


@pytest.mark.parametrize(
    "name",
    [
        "svs/CMU-1-Small-Region.svs",
        "svs/tcga-cr-7395-01a-01-ts1.svs",
        "tiff/CMU-1-Small-Region.jpeg.tiff",
        "tiff/boxes.tiff",
    ],
)
def test_the_direct_path_gives_openslides_pixels(real_data, name):
    path = real_data / "formats" / name
    assert isinstance(open_reader(path), TiffReader)
    box = Box(*(side // 3 for side in 2 * open_reader(path).bounds[2:]))
    theirs = np.asarray(openslide.OpenSlide(path).read_region(box[:2], 0, box[2:]).convert("RGB"))
    assert np.abs(Resolution(0, 1, 1).read(open_reader(path), box).astype(int) - theirs).max() <= 1


def test_the_table_beats_the_file_and_the_file_beats_the_flag():
    assert resolve_mpp(Slide("s", Path(), default_mpp=1), (0.25, 0.25)) == 0.25
    assert resolve_mpp(Slide("s", Path(), mpp=0.5, default_mpp=1), (0.25, 0.25)) == 0.5
    assert resolve_mpp(Slide("s", Path(), default_mpp=1), (25_400 / 1200,) * 2) == 1
    with pytest.raises(SlideError, match="not square"):
        resolve_mpp(Slide("s", Path()), (0.25, 0.5))


def test_objective_power_is_not_a_scale(tmp_path):
    for name, fields in (("both", "|AppMag = 40|MPP = 0.5"), ("power", "|AppMag = 40")):
        options = {"tile": (256, 256), "compression": "jpeg", "metadata": None}
        tifffile.imwrite(tmp_path / f"{name}.svs", PIXELS, description=f"Aperio\n700x530{fields}", **options)
    assert [(result.mpp, result.status) for result in api.inspect(tmp_path)] == [(0.5, "ok"), (None, "error")]


def test_other_aperio_layouts_go_through_openslide(tmp_path):
    tifffile.imwrite(
        tmp_path / "s.svs", PIXELS, tile=(256, 256), compression="zlib", description="Aperio\n|MPP = 0.5", metadata=None
    )
    assert not isinstance(open_reader(tmp_path / "s.svs"), TiffReader)
    np.testing.assert_array_equal(pixels_of(tmp_path / "s.svs"), PIXELS)


TIFF_LAYOUTS = [
    {},
    {"rowsperstrip": 7, "compression": "lzw"},
    {"rowsperstrip": 64, "compression": "zlib", "predictor": True},
    {"tile": (48, 80), "compression": "zstd"},
    {"tile": (256, 256), "compression": "jpeg2000", "compressionargs": {"reversible": True}},
    {"tile": (128, 128), "compression": "webp", "compressionargs": {"lossless": True}},
    {"tile": (64, 64), "planarconfig": "separate"},
    {"planarconfig": "separate"},
    {"byteorder": ">", "bigtiff": True},
    {"ome": True, "tile": (128, 128)},
]


@pytest.fixture(scope="module")
def tiffs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiffs")
    for index, layout in enumerate(TIFF_LAYOUTS):
        samples = np.moveaxis(PIXELS, 2, 0) if "planarconfig" in layout else PIXELS
        tifffile.imwrite(folder / f"{index}.tif", samples, photometric="rgb", **layout)
    Image.fromarray(PIXELS).save(folder / "photo.png")
    return sorted(folder.iterdir())


@given(st.data(), st.sampled_from([1, 2, 8, 32]), st.tuples(*[st.integers(-10, 90)] * 2, *[st.integers(1, 120)] * 2))
def test_any_box_of_any_layout_is_the_image_with_white_around_it(tiffs, data, shrink, box):
    height, width = (side // shrink for side in PIXELS.shape[:2])
    reduced = PIXELS[: height * shrink, : width * shrink].reshape(height, shrink, width, shrink, 3).mean(axis=(1, 3))
    x, y, across, down = box
    expected = np.pad(reduced, ((10, 210), (10, 210), (0, 0)), constant_values=255)[y + 10 :, x + 10 :][:down, :across]
    found = Resolution(0, shrink, shrink).read(open_reader(data.draw(st.sampled_from(tiffs))), Box(*box))
    wrong = np.abs(found - expected).max(axis=2) > 1
    # The last row and column may hold the remainder of a size that does not divide.
    wrong[max(height - y, 0) : max(height - y + 1, 0)] = wrong[:, max(width - x, 0) : max(width - x + 1, 0)] = False
    assert not wrong.any()


@given(st.integers(0, 10_000))
def test_a_damaged_file_gives_a_result_or_our_own_error(tiffs, readers, tmp_path_factory, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("damaged") / "s.tif"
    content = np.frombuffer(tiffs[seed % len(tiffs)].read_bytes(), np.uint8).copy()
    content[rng.integers(400, size=3)] = rng.integers(256, size=3)
    path.write_bytes(content.tobytes())
    result = readers.submit(survey, Slide("s", path, mpp=0.5), Layout()).result()
    assert isinstance(result, SlideError) or result.info.cells > 0


@pytest.fixture(scope="module")
def readers():
    with ReaderPool(1) as own:
        yield own


def test_one_rule_for_colour(tmp_path):
    image, grey = Image.fromarray(PIXELS), PIXELS[..., 1]
    exif = Image.Exif()
    exif[274] = 6  # the camera was held upright
    clear = np.dstack([PIXELS, np.tile(np.uint8([0] * 100 + [255] * 600), (530, 1))])
    clear[:, :100, :3] = 0
    whitened = np.where(clear[..., 3:], PIXELS, 255)
    files = {
        "icc.png": (image, {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()}, PIXELS),
        "turned.png": (image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, PIXELS),
        "turned.tif": (image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, PIXELS),
        "grey.png": (Image.fromarray(grey), {}, np.dstack([grey] * 3)),
        "deep.png": (Image.fromarray(grey * np.uint16(257)), {}, np.dstack([grey] * 3)),
        "palette.png": (image.quantize(), {}, np.asarray(image.quantize().convert("RGB"))),
        "palette.tif": (image.quantize(), {}, np.asarray(image.quantize().convert("RGB"))),
        "clear.png": (Image.fromarray(clear), {}, whitened),
        "clear.tif": (Image.fromarray(clear), {}, whitened),
    }
    for name, (saved, options, expected) in files.items():
        saved.save(tmp_path / name, **options)
        np.testing.assert_array_equal(pixels_of(tmp_path / name), expected, name)
    tifffile.imwrite(tmp_path / "deep.tif", PIXELS * np.uint16(257), photometric="rgb")
    np.testing.assert_array_equal(pixels_of(tmp_path / "deep.tif"), PIXELS)


def test_a_missing_tile_is_white(tmp_path):
    tiles = iter([PIXELS[:256, :256], None])
    tifffile.imwrite(
        tmp_path / "s.tif", tiles, shape=(256, 512, 3), dtype=np.uint8, tile=(256, 256), compression="jpeg"
    )
    assert (pixels_of(tmp_path / "s.tif")[:, 256:] == 255).all()


def test_an_ome_pyramid_has_its_levels_and_its_scale_in_any_unit(tmp_path):
    scale = {f"PhysicalSize{axis}{unit}": value for axis in "XY" for unit, value in (("", 250), ("Unit", "nm"))}
    with tifffile.TiffWriter(tmp_path / "s.ome.tif") as tiff:
        tiff.write(PIXELS, tile=(128, 128), subifds=1, metadata=scale, photometric="rgb")
        tiff.write(PIXELS[::2, ::2], tile=(128, 128), subfiletype=1, photometric="rgb")
    reader = open_reader(tmp_path / "s.ome.tif")
    assert (reader.mpp, [level.width for level in reader.levels]) == ((0.25, 0.25), [700, 350])


def test_input_past_a_limit_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    tifffile.imwrite(tmp_path / "long.tif", np.zeros((16, 600_000), np.uint8), tile=(16, 4096), compression="zlib")
    laughs = (
        '<?xml version="1.0"?><!DOCTYPE x [<!ENTITY a "aaaa">]><OME xmlns="http://www.openmicroscopy.org">&a;</OME>'
    )
    tifffile.imwrite(tmp_path / "entity.tif", PIXELS, description=laughs, metadata=None)
    entity, huge, long = run_json("inspect", tmp_path, "--mpp", 0.5, status=1, preexec_fn=cap_memory_and_time)
    assert "Entities" in entity["message"]
    assert "limit of 250,000,000 px" in huge["message"]
    assert "limit of 500,000 px" in long["message"]


def cap_memory_and_time():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def test_a_half_copied_slide_is_named_as_such(tmp_path):
    write_svs(tmp_path / "s.svs", PIXELS, 0.5)
    os.truncate(tmp_path / "s.svs", 40_000)
    assert "cut short" in api.inspect(tmp_path)[0].message


def test_a_reader_that_hangs_or_dies_fails_its_task_alone(readers, monkeypatch):
    monkeypatch.setenv("SLIDEOPS_READ_TIMEOUT", "0.5")
    assert "no progress" in str(readers.submit(time.sleep, 60).result())
    assert "crashed" in str(readers.submit(signal.raise_signal, signal.SIGSEGV).result())
    assert readers.call(abs, -1) == 1


def test_ids_are_kept_as_typed_and_clutter_is_ignored(tmp_path):
    ids = {
        "007.JPG": "007",
        "7.png": "7",
        "1e5.tif": "1e5",
        "NA.svs": "NA",
        "a.1.svs": "a.1",
        "a.2.ome.tif": "a.2",
        "é b.svs": "é b",
    }
    for name in [*ids, ".DS_Store", "._NA.svs", "Thumbs.db", "notes.txt", "m.mrxs", "m/Data0000.dat", "m/preview.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_slides([tmp_path])
    assert {slide.path.name: slide.slide_id for slide in found.slides} == ids | {"m.mrxs": "m"}
    assert [file.name for file in found.others] == ["notes.txt"]


def test_a_studys_copies_under_a_folder_of_slides_are_not_slides(tmp_path):
    for name in ("s.svs", "study/data/slides/s.svs", "study/study.yaml", "study/.dvc/config", "study/new/t.svs"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [slide.path.name for slide in find_slides([tmp_path]).slides] == ["s.svs", "t.svs"]


def test_two_files_of_one_id_are_an_error_that_names_both(tmp_path):
    for name in ("s.svs", "s.tif"):
        (tmp_path / name).touch()
    with pytest.raises(SlideopsError, match=r"s.svs and .*s.tif"):
        api.inspect(tmp_path)


def test_a_dicom_series_is_one_slide(real_data, tmp_path):
    shutil.copytree(real_data / "formats/dicom/boxes", tmp_path / "boxes")
    for sources in ([tmp_path], sorted(tmp_path.glob("*/*"))):
        assert [(slide.slide_id, len(slide.files)) for slide in find_slides(sources).slides] == [("boxes", 2)]


@given(st.text(min_size=1, max_size=300), st.text(min_size=1, max_size=5))
def test_an_id_makes_one_file_name_of_its_own(text, other):
    name = file_name(text)
    assert Path(name).name == name
    assert not name.startswith(".")
    assert len(name.encode()) <= 200
    assert (name == file_name(other)) == (text == other)


def test_a_region_bounds_the_grid_and_is_required(tmp_path):
    write_svs(tmp_path / "s.svs", tissue(0, 896, 896), 0.5)
    write_box(tmp_path / "s.geojson", "Biopsy", 448, 0, 448, 224)
    slide, layout = Slide("s", tmp_path / "s.svs"), Layout(region=("biopsy",))
    with pytest.raises(SlideError, match="no region 'biopsy'"):
        survey(slide, layout)
    grid = survey(Slide("s", slide.path, annotations=tmp_path / "s.geojson"), layout).grids[112]
    assert grid.coords.tolist() == [[448, 0], [672, 0]]


def test_the_overlay_shows_tissue_grid_and_annotations(tmp_path):
    pixels = np.full((896, 896, 3), 245, np.uint8)
    pixels[:448, :448] = tissue(0)
    write_svs(tmp_path / "s.svs", pixels, 0.5)
    write_box(tmp_path / "s.geojson", "tumor", 600, 600, 100, 100)
    run("inspect", tmp_path / "s.svs", "--overlay", tmp_path / "out", "--annotations", tmp_path)
    overlay = np.asarray(Image.open(tmp_path / "out/s.png")).astype(int)
    assert overlay[100:200, 100:200, 0].mean() < pixels[100:200, 100:200, 0].mean() - 20
    assert overlay[224, 100].tolist() == [30, 30, 30]
    assert overlay[600, 650].tolist() == [0, 90, 255]
    assert overlay[800, 800].tolist() == [245] * 3


def test_a_fault_of_ours_in_a_reader_is_not_blamed_on_the_slide(caplog):
    with caplog.at_level("INFO", "slideops"), ReaderPool(1) as readers:
        error = readers.submit(open_reader, "a path that should have been a Path").result()
    assert str(error).startswith("slideops failed on it (AttributeError")
    assert "in open_reader" in caplog.text
