"""Whatever wrote a file, it is read rightly or refused in plain words."""

import shutil
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from labs import tissue
from PIL import Image

from slideops import api
from slideops.demo.svs import write_svs
from slideops.errors import SlideError
from slideops.slides.discovery import find_slides
from slideops.slides.naming import UNREADABLE
from slideops.slides.readers.opening import open_reader
from slideops.slides.resolution import Resolution

PIXELS = tissue(0, 208, 150)
BLURRED = cv2.GaussianBlur(PIXELS, (0, 0), 2)
CHANNELS = np.moveaxis(PIXELS, 2, 0)
TILED = {"tile": (64, 64), "metadata": None}
LOSSLESS = {"jpeg2000": {"reversible": True}, "webp": {"lossless": True}, "jpegxl": {"lossless": True}}
CODECS = [None, None, None, "lzw", "zlib", "zstd", "lzma", "packbits", "png", "jpeg", *LOSSLESS]


def pixels_of(path):
    reader = open_reader(path)
    return Resolution(0, 1, 1).read(reader, reader.bounds)


def deepened(pixels, bits):
    return pixels if bits == 8 else pixels.astype(np.uint16) << (bits - 8) | 1


def write_any_tiff(path, rng):
    """Return the pixels that a TIFF of a random layout stands for, and its options."""

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    expected = any_of(PIXELS, PIXELS, PIXELS[..., 1:2])
    codec = any_of(*CODECS)
    bits = any_of(8, 12) if codec == "jpeg" else any_of(8, 8, 8, 10, 12, 14, 16)
    samples = deepened(expected, bits)
    options = {
        "photometric": "rgb" if expected.shape[2] == 3 else "minisblack",
        "byteorder": any_of("<", ">"),
        "bigtiff": any_of(False, True),
        "compression": codec,
        "compressionargs": {"level": 100} if codec == "jpeg" else LOSSLESS.get(codec),
        "predictor": codec in ("lzw", "zlib", "zstd") and any_of(False, True),
        **any_of({}, {"rowsperstrip": 16}, {"rowsperstrip": 7}, {"tile": (32, 48)}, {"tile": (256, 256)}),
        **any_of({}, {"metadata": None}, {"ome": True}),
    }
    if codec is None and bits not in (8, 16):
        options["bitspersample"] = any_of(None, bits)
    if codec != "jpeg" and (extra := any_of(None, None, "unspecified", "unassalpha", "assocalpha")):
        fill = 0 if extra == "unspecified" else any_of(np.iinfo(samples.dtype).max, 0 if codec != "webp" else 255)
        samples = np.dstack([samples, np.full_like(samples[..., 0], fill)])
        options["extrasamples"] = [extra]
    if samples.shape[2] == 1:
        samples = samples[..., 0]
    else:
        options["planarconfig"] = any_of("contig", "separate")
        samples = np.moveaxis(samples, 2, 0) if options["planarconfig"] == "separate" else samples
    tifffile.imwrite(path, samples, **options)
    return np.broadcast_to(expected, PIXELS.shape), options


def test_whatever_tifffile_writes_is_read_back_or_refused(tmp_path):
    read, refused = 0, 0
    for seed in range(250):
        try:
            expected, options = write_any_tiff(path := tmp_path / f"{seed}.tif", np.random.default_rng(seed))
        except ValueError, NotImplementedError, RuntimeError:  # tifffile has no such layout
            continue
        try:
            error = np.abs(pixels_of(path).astype(int) - expected)
        except SlideError:
            refused += 1
            continue
        assert error.mean() <= (3 if options["compression"] == "jpeg" else 0), (seed, options)
        read += 1
    assert read > 170
    assert refused < read / 8


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_deep_png_is_scaled_by_the_bits_that_it_uses(tmp_path, bits):
    (tmp_path / "s.png").write_bytes(imagecodecs.png_encode(deepened(PIXELS, bits)))
    np.testing.assert_array_equal(pixels_of(tmp_path / "s.png"), PIXELS)


def test_a_stated_depth_keeps_a_dim_image_dim(tmp_path):
    tifffile.imwrite(tmp_path / "s.ome.tif", deepened(PIXELS // 2, 12), metadata={"SignificantBits": 12})
    np.testing.assert_array_equal(pixels_of(tmp_path / "s.ome.tif"), PIXELS // 2)


@pytest.mark.parametrize(
    ("order", "channel"),
    [
        ([0, 1, 2], {}),
        ([2, 1, 0], {"Name": ["Blue", "Green", "Red"]}),
        ([1, 2, 0], {"Color": [0x00FF00FF, 0x0000FFFF, -0x00FFFF01]}),
    ],
)
def test_three_channels_are_rgb_at_every_level(tmp_path, order, channel):
    options = {"tile": (64, 64), "photometric": "minisblack", "compression": "zlib"}
    with tifffile.TiffWriter(path := tmp_path / "s.ome.tif") as tiff:
        tiff.write(CHANNELS[order], subifds=1, metadata={"axes": "CYX", "Channel": channel}, **options)
        tiff.write(CHANNELS[order, ::2, ::2], subfiletype=1, **options)
    np.testing.assert_array_equal(pixels_of(path), PIXELS)
    np.testing.assert_array_equal(open_reader(path).tile(1, 0, 0, 1), PIXELS[:128:2, :128:2])


@pytest.mark.parametrize("names", [["DAPI", "FITC", "Cy5"], ["a", "b"], list("abcde")])
def test_other_channels_are_not_brightfield(tmp_path, names):
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(tmp_path / "s.ome.tif", CHANNELS[[0] * len(names)], photometric="minisblack", metadata=metadata)
    with pytest.raises(SlideError, match=f"not a brightfield slide: it holds {len(names)} channels"):
        open_reader(tmp_path / "s.ome.tif")


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("ZYXS", {"ome": True}),
        ("ZYXS", {"imagej": True}),
        ("ZYXS", {"volumetric": True}),
        ("ZYXS", {"volumetric": True, "tile": (2, 64, 64), "compression": "zlib"}),
        ("ZCYX", {"ome": True}),
        ("CZYX", {"ome": True}),
    ],
)
def test_the_sharpest_plane_of_a_stack_is_read_and_stated(tmp_path, axes, options):
    stack = np.einsum(f"ZYXS->{axes.replace('C', 'S')}", np.stack([BLURRED, BLURRED, BLURRED, PIXELS, BLURRED]))
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(path := tmp_path / "s.tif", stack, photometric=photometric, metadata={"axes": axes}, **options)
    np.testing.assert_array_equal(pixels_of(path), PIXELS)
    assert "plane 4 of 5" in open_reader(path).note


def write_pages(path, *pages):
    with tifffile.TiffWriter(path) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **options)
    return path


def at(mpp):
    return {"metadata": {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp}}


@pytest.mark.parametrize(
    ("name", "second", "options"),
    [
        ("s.tif", PIXELS[::-1], TILED),
        ("s.tif", PIXELS[:40, :90], TILED),
        ("s.tif", PIXELS[:120, :166], TILED),  # of the same shape, and yet no reduction
        ("s.tif", PIXELS[:100], {}),
        ("s.ome.tif", PIXELS[:75, :104], at(0.5)),
    ],
)
def test_a_second_scan_is_never_dropped(tmp_path, name, second, options):
    with pytest.raises(SlideError, match="2 separate images"):
        open_reader(write_pages(tmp_path / name, (PIXELS, options), (second, options)))


@pytest.mark.parametrize(
    ("name", "overview", "scan"),
    [("s.ome.tif", {}, at(0.5)), ("s.ome.tif", {"tile": (16, 16), **at(9)}, at(0.5)), ("s.tif", {}, TILED)],
)
def test_an_unnamed_overview_is_passed_over_and_stated(tmp_path, name, overview, scan):
    path = write_pages(tmp_path / name, (PIXELS[:30, :90], overview), (PIXELS, scan))
    np.testing.assert_array_equal(pixels_of(path), PIXELS)
    assert "overview" in open_reader(path).note


def test_ycbcr_jpeg_2000_without_its_header_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "s.svs", PIXELS, compression=33003, **TILED)
    with pytest.raises(SlideError, match="YCbCr JPEG 2000"):
        open_reader(tmp_path / "s.svs")


@pytest.mark.parametrize(
    ("unit", "per_unit"),
    [*((unit, 4) for unit in ("um", "micron", "Microns", "micrometer", "micrometres", "\\u00B5m")), ("nm", 0.004)],
)
def test_imagejs_units_are_read(tmp_path, unit, per_unit):
    tifffile.imwrite(tmp_path / "s.tif", PIXELS, imagej=True, resolution=(per_unit,) * 2, metadata={"unit": unit})
    assert open_reader(tmp_path / "s.tif").mpp == pytest.approx((0.25, 0.25))


def test_aperios_header_is_read_under_another_makers_name(tmp_path):
    tifffile.imwrite(tmp_path / "s.svs", PIXELS, description="Motic V1.0|AppMag = 40|MPP = 0.26", **TILED)
    assert open_reader(tmp_path / "s.svs").mpp == (0.26, 0.26)


@pytest.mark.parametrize("bits", [8, 12])
def test_a_czi_stack_is_read_with_its_scenes_side_by_side(tmp_path, bits):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path := tmp_path / "s.czi")) as file:
        for plane, pixels in enumerate([BLURRED, PIXELS]):
            for scene, x in enumerate([-50, 200]):
                file.write(deepened(pixels, bits)[..., ::-1].copy(), (x, 7), {"Z": plane}, scene=scene)
        file.write_metadata(scale_x=0.5e-6, scale_y=0.5e-6)
    np.testing.assert_array_equal(pixels_of(path), np.hstack([PIXELS, np.full((150, 42, 3), 255), PIXELS]))
    assert open_reader(path).mpp == pytest.approx((0.5, 0.5))


def test_heic_is_read_or_names_what_to_install(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(PIXELS)).save(tmp_path / "s.HEIC", quality=95)
    assert np.abs(pixels_of(tmp_path / "s.HEIC").astype(int) - PIXELS).mean() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(SlideError, match="pip install pillow-heif"):
        open_reader(Path(shutil.copy(tmp_path / "s.HEIC", tmp_path / "t.heic")))


def test_a_format_that_is_not_read_is_an_error_until_it_is_converted(tmp_path):
    for suffix in UNREADABLE:
        tifffile.imwrite(tmp_path / f"{suffix[1:]}{suffix.upper()}", PIXELS)  # as a VSI holds its preview
    for result in api.inspect(tmp_path, mpp=0.5):
        assert result.status == "error"
        assert UNREADABLE[f".{result.slide_id}"][0] in result.message
        assert "Convert it" in result.message
    tifffile.imwrite(tmp_path / "vsi.ome.tif", PIXELS)
    found = find_slides([tmp_path])
    assert (len(found.slides), [file.name for file in found.others]) == (len(UNREADABLE), ["vsi.VSI"])


@pytest.mark.parametrize("names", [("IM000000", "IM000001"), ("1.2.840.1", "1.2.840.2"), ("a.dcm", "b.dcm")])
def test_dicom_is_known_by_its_content_and_its_preview_is_no_slide(real_data, tmp_path, names):
    (folder := tmp_path / "S1").mkdir()
    for file, name in zip(sorted((real_data / "formats/dicom/boxes").iterdir()), names, strict=True):
        shutil.copy(file, folder / name)
    shutil.copy(file, tmp_path / "DICOMDIR")
    (folder / "README").write_text("notes")
    Image.fromarray(PIXELS).save(folder / "Thumbnail.jpg")
    [slide] = find_slides([tmp_path]).slides
    assert (slide.slide_id, len(slide.files), slide.needs_a_folder) == ("S1", 2, True)
    assert open_reader(slide.path).mpp == pytest.approx((0.499, 0.499))


def test_damage_is_told_in_plain_words(tmp_path):
    write_svs(path := tmp_path / "a.svs", PIXELS, 0.5)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[0])
        file.write(bytes(700))
    (tmp_path / "b.jpg").write_bytes(imagecodecs.jpeg_encode(PIXELS)[:2000])
    for result in api.inspect(tmp_path, mpp=0.5):
        assert "damaged" in result.message
        assert "Copy it again" in result.message
        assert "()" not in result.message
