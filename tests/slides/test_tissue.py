import cv2
import numpy as np
import openslide
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slideops.errors import SlideError
from slideops.slides.grid import Layout
from slideops.slides.slide import BLURRED_BELOW, Slide
from slideops.slides.survey import survey
from slideops.slides.tissue.detection import find_tissue, overview_shrink
from slideops.slides.tissue.focus import sharpness

SIDE = 256
HAEMATOXYLIN, EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.35])
STAINS = {
    "H&E": (HAEMATOXYLIN, EOSIN),
    "blood": (HAEMATOXYLIN / 4, np.array([0.3, 2.6, 1.9])),
    "DAB": (HAEMATOXYLIN / 2, np.array([0.4, 0.85, 1.2])),
    "counterstain": (np.array([0.6, 0.5, 0.2]), np.array([0.15, 0.12, 0.05])),
}
GLASS = {
    "white": (255, 255, 255),
    "grey": (225, 225, 225),
    "yellow": (175, 160, 110),
    "blue": (210, 222, 245),
    "pink": (246, 228, 235),
    "green": (140, 150, 125),
}
PENS = {
    "black": (22, 20, 18),
    "faded black": (110, 105, 100),
    "green": (50, 165, 140),
    "grass green": (20, 140, 40),
    "blue": (40, 70, 190),
    "navy": (25, 30, 110),
    "pale blue": (130, 170, 235),
    "red": (200, 20, 25),
    "pale red": (235, 110, 115),
    "orange": (250, 130, 20),
    "yellow": (250, 240, 60),
    "violet": (130, 20, 170),
}
GUESSED_MPP = [0.25, 0.5, 2, 4, 8, 16]
seeds = st.integers(0, 1000)


def disc(x=80, y=128, radius=60, side=SIDE):
    return cv2.circle(np.zeros((side, side), np.uint8), (x, y), radius, 1, -1) > 0


def section(shape, stain="H&E", strength=1.0, seed=0):
    """The share of light that a synthetic section lets through."""
    grain = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(*shape.shape, 2)), (0, 0), 1)
    amounts = (0.45 + 0.6 * grain).clip(0.05) * shape[..., None]
    return np.exp(-strength * amounts @ np.array(STAINS[stain]))


def stroke(pen, start=(200, 20), end=(215, 235), width=14):
    line = cv2.line(np.zeros((SIDE, SIDE), np.float32), start, end, 1, width)
    return line > 0, (np.array(PENS[pen]) / 255) ** cv2.GaussianBlur(line, (0, 0), 1.2)[..., None]


def photograph(light, glass="grey", vignette=0.0, seed=0):
    y, x = np.ogrid[-1 : 1 : light.shape[0] * 1j, -1 : 1 : light.shape[1] * 1j]
    lamp = np.array(GLASS[glass]) * (1 - vignette * (x * x + y * y) / 2)[..., None]
    noise = np.random.default_rng(seed).normal(0, 1.5, lamp.shape)
    return (lamp * light + noise).round().clip(0, 255).astype(np.uint8)


def assert_found(mask, truth):
    assert mask[truth].mean() > 0.95
    assert not mask[cv2.dilate(truth.view(np.uint8), np.ones((13, 13))) == 0].any()


def detect(path, mpp):
    image = Image.open(path).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    shrink = overview_shrink(*image.size, mpp)
    return find_tissue(np.asarray(image.reduce(shrink)), mpp * shrink)


@given(st.integers(1, 300_000), st.integers(1, 300_000), st.floats(0.1, 32))
def test_overview_is_bounded_and_no_coarser_than_it_must_be(width, height, mpp):
    shrink, side = overview_shrink(width, height, mpp), max(width, height)
    assert shrink.bit_count() == 1
    assert min(side, 136) <= side / shrink <= 4096
    assert shrink == 1 or mpp * shrink < 12 or side / shrink > 2048


@pytest.mark.parametrize("glass", GLASS)
@pytest.mark.parametrize("stain", STAINS)
@pytest.mark.parametrize("strength", [0.4, 1, 1.5])
def test_any_stain_is_found_on_any_glass(stain, glass, strength):
    tissue = find_tissue(photograph(section(disc(), stain, strength), glass, vignette=0.1), 8)
    assert_found(tissue.mask, disc())


@given(st.sampled_from(list(GLASS)), st.floats(0, 0.35), st.sampled_from(GUESSED_MPP), seeds)
def test_glass_with_dust_a_bubble_and_a_black_border_is_empty(glass, vignette, mpp, seed):
    light = np.ones((SIDE, SIDE), np.float32)
    for x, y in np.random.default_rng(seed).integers(0, SIDE, (25, 2)).tolist():
        cv2.circle(light, (x, y), 1, 0.4, -1)
    cv2.circle(light, (120, 140), 70, 0.35, 2, cv2.LINE_AA)
    light[:, :15] = 0
    assert not find_tissue(photograph(light[..., None], glass, vignette, seed), mpp).mask.any()


@pytest.mark.parametrize("glass", GLASS)
def test_tinted_glass_within_a_white_fill_is_not_tissue(glass):
    overview = photograph(section(disc(128, 128, 40)), glass)
    overview[~disc(128, 128, 90)] = 255
    assert_found(find_tissue(overview, 8).mask, disc(128, 128, 40))


@pytest.mark.parametrize("glass", ["white", "grey", "yellow"])
@pytest.mark.parametrize("pen", PENS)
def test_pen_is_dropped_and_tissue_beside_it_kept(pen, glass):
    _, ink = stroke(pen)
    assert not find_tissue(photograph(ink, glass), 8).mask.any()
    assert_found(find_tissue(photograph(ink * section(disc()), glass), 8).mask, disc())


@pytest.mark.parametrize("pen", ["black", "green", "grass green", "blue", "navy", "red"])
def test_pen_across_tissue_is_cut_out(pen):
    line, ink = stroke(pen, (20, 128), (235, 128))
    piece = disc(128, 128, 110)
    tissue = find_tissue(photograph(ink * section(piece)), 8)
    assert tissue.ink[line].mean() > 0.95
    assert tissue.mask[line].mean() < 0.05
    assert tissue.mask[piece & ~line].mean() > 0.9


@pytest.mark.parametrize("colour", [(235, 190, 215), (150, 100, 175), (230, 110, 170), (240, 215, 230)])
@pytest.mark.parametrize("glass", [244, 255])
def test_smooth_tissue_is_kept(colour, glass):
    overview = np.where(disc()[..., None], colour, glass).astype(np.uint8)
    assert_found(find_tissue(overview, 8).mask, disc())


def test_a_tiny_fragment_is_kept_where_blocks_meet():
    fragment = disc(512, 512, 8, side=1100)
    assert_found(find_tissue(photograph(section(fragment)), 8).mask, fragment)


def test_fat_is_kept_between_its_walls():
    walls = np.zeros((SIDE, SIDE), np.bool_)
    walls[::12] = walls[:, ::12] = True
    mask = find_tissue(photograph(section(walls & disc(), strength=0.4)), 8).mask
    assert mask[disc(radius=50)].mean() > 0.95


@given(st.floats(0.3, 1.6), st.floats(0.1, 3), st.sampled_from(["white", "grey", "yellow"]), seeds)
def test_a_photo_that_is_all_tissue_is_kept_whole(strength, blur, glass, seed):
    photo = photograph(section(np.ones((130, 190)), strength=strength, seed=seed), glass)
    assert find_tissue(cv2.GaussianBlur(photo, (0, 0), blur), 2).mask.mean() > 0.95


def test_grey_tissue_is_kept():
    grey = photograph(section(disc()))[..., [1, 1, 1]]
    assert_found(find_tissue(grey, 8).mask, disc())


@given(st.integers(1, 20), st.integers(1, 20), seeds)
def test_any_small_image_gives_masks_of_its_size(height, width, seed):
    overview = np.random.default_rng(seed).integers(60, 256, (height, width, 3), np.uint8)
    tissue = find_tissue(overview, 0.5)
    assert tissue.mask.shape == tissue.ink.shape == (height, width)
    assert not (tissue.mask & tissue.ink).any()


@pytest.mark.parametrize("colour", [(1, 1, 1), (255, 255, 255), (20, 40, 230), (10, 200, 10)])
def test_fluorescence_and_label_masks_are_refused(colour):
    with pytest.raises(SlideError, match="not a brightfield slide"):
        find_tissue((disc()[..., None] * colour).astype(np.uint8), 8)


def test_real_fluorescence_is_refused(real_data):
    with openslide.OpenSlide(next((real_data / "formats/ndpi").glob("*.ndpi"))) as slide:
        overview = np.asarray(slide.get_thumbnail((500, 500)))
    with pytest.raises(SlideError, match="not a brightfield slide"):
        find_tissue(overview, 8)


@pytest.mark.parametrize("mpp", GUESSED_MPP)
@pytest.mark.parametrize("name", ["no-tissue", "no-tissue-line", "no-tissue-green-pen", "pen_black"])
def test_real_images_without_tissue_are_empty(real_data, name, mpp):
    assert not detect(real_data / f"formats/tissue/{name}.png", mpp).mask.any()


@pytest.mark.parametrize("mpp", GUESSED_MPP)
def test_real_green_pen_is_dropped_and_tissue_beside_it_kept(real_data, mpp):
    pen = np.asarray(Image.open(real_data / "formats/tissue/pen_green_mask.png")) > 0
    mask = detect(real_data / "formats/tissue/pen_green.png", mpp).mask
    mask = np.asarray(Image.fromarray(mask).resize(pen.shape[::-1]))
    assert mask[pen].mean() < 0.05
    assert mask[200:350, 400:650].mean() > 0.95


@pytest.mark.parametrize("mpp", GUESSED_MPP)
@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("photos/CropBreastSlide.tif", 0.95, 1),
        ("photos/tcga-lung-rgba.png", 0.9, 1),
        ("photos/slide_with_ink.jpeg", 0.28, 0.4),
        ("photos/tma_spots.jpeg", 0.08, 0.3),
        ("tissue/tile_faint_fat.jpeg", 0.035, 1),
        ("tissue/tcga-red-pen.png", 0.6, 0.75),
    ],
)
def test_real_tissue_is_kept(real_data, name, least, most, mpp):
    assert least <= detect(real_data / "formats" / name, mpp).mask.mean() <= most


@pytest.mark.parametrize("mpp", GUESSED_MPP)
def test_real_blue_pen_is_ink(real_data, mpp):
    assert detect(real_data / "formats/tissue/tile_blue_pen_on_tissue.jpeg", mpp).ink.mean() > 0.95
    assert 0.004 < detect(real_data / "formats/photos/slide_with_ink.jpeg", mpp).ink.mean() < 0.03


@pytest.mark.parametrize(("cohort", "mpp"), [("glas", 0.62), ("endometrium", 0.5)])
def test_real_cohorts_are_mostly_tissue_and_in_focus(real_data, cohort, mpp):
    for path in sorted((real_data / cohort / "slides").iterdir())[::8]:
        assert detect(path, mpp).mask.mean() > 0.4, path.name
        photo = cv2.resize(np.asarray(Image.open(path)), None, fx=mpp / 0.5, fy=mpp / 0.5)
        corners = [(np.array(photo.shape[:2]) - 224) * at // 6 for at in range(1, 6)]
        sharp, blurred = (
            np.median([sharpness(image[y : y + 224, x : x + 224]) for y, x in corners])
            for image in (photo, cv2.GaussianBlur(photo, (0, 0), 3))
        )
        assert blurred < BLURRED_BELOW < sharp, path.name


@given(st.floats(0.3, 1), st.integers(64, 224), seeds)
def test_sharpness_follows_blur_and_not_stain_strength(strength, side, seed):
    shape = np.ones((side, side))
    full, faded = ((240 * section(shape, strength=s, seed=seed)).astype(np.uint8) for s in (1, strength))
    assert sharpness(faded) == pytest.approx(sharpness(full), rel=0.05)
    assert sharpness(cv2.GaussianBlur(faded, (0, 0), 4)) < BLURRED_BELOW < sharpness(faded)


# Invented dyes, whose colours are those of pens or of dirt.
SPECIAL_STAINS = {
    "sirius red": [[0.2, 0.35, 0.9], [0.2, 2.4, 2.3]],
    "silver": [[1.5, 1.5, 1.5], [1, 1.05, 1.1]],
    "trichrome": [[0.4, 0.9, 0.6], [1.8, 0.4, 0.6]],
    "alcian blue": [[0.15, 0.5, 0.3], [2.2, 0.9, 0.15]],
    "pale IHC": [[0.2, 0.2, 0.15], [0.12, 0.16, 0.2]],
}


def special(shape, stain):
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(*shape.shape, 2)), (0, 0), 0.5)
    return np.exp(-((0.45 + 0.4 * grain).clip(0.05) * shape[..., None]) @ SPECIAL_STAINS[stain])


def surveyed(path, pixels):
    Image.fromarray(pixels).save(path / "s.png")
    return survey(Slide("s", path / "s.png", mpp=2), Layout()).info


@pytest.mark.parametrize("glass", ["grey", "yellow"])
@pytest.mark.parametrize("stain", SPECIAL_STAINS)
def test_a_stain_of_a_pens_colour_is_tissue_by_its_grain_and_pen_beside_it_is_not(stain, glass):
    line, ink = stroke("black")
    tissue = find_tissue(photograph(ink * special(disc(), stain), glass), 8)
    assert_found(tissue.mask, disc())
    assert tissue.ink[line].mean() > 0.95


@pytest.mark.parametrize("glass", ["grey", "yellow"])
def test_only_he_is_taken_for_he(tmp_path, glass):
    assert surveyed(tmp_path, photograph(section(disc()), glass)).looks_like_he
    for light in [section(disc(), "DAB"), *(special(disc(), stain) for stain in SPECIAL_STAINS)]:
        assert not surveyed(tmp_path, photograph(light, glass)).looks_like_he


@pytest.mark.parametrize(("width", "doubted"), [(6, False), (70, True)])
def test_much_pen_is_a_doubt(tmp_path, width, doubted):
    _, ink = stroke("navy", (20, 128), (235, 128), width)
    info = surveyed(tmp_path, photograph(ink * section(disc(128, 128, 110))))
    assert ("dropped as pen" in info.pen_doubt) == doubted


@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 0, 0), (0, 0, 255), (0, 200, 0), (128, 0, 128), (220, 20, 90)])
@pytest.mark.parametrize("size", [1, 2.5])
def test_a_scale_bar_is_not_tissue_alone_or_beside_it(colour, size):
    drawn = np.full((4 * SIDE, 4 * SIDE, 3), 255, np.uint8)
    cv2.rectangle(drawn, (700, 960), (1000, 970), colour, cv2.FILLED)
    cv2.putText(drawn, "100 um", (720, 950), cv2.FONT_HERSHEY_SIMPLEX, size / 2, colour, 2)
    bar = cv2.resize(drawn, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / 255
    assert not find_tissue(photograph(bar), 4).mask.any()
    if colour != (128, 0, 128):  # beside tissue, whatever has its colour is kept
        assert_found(find_tissue(photograph(bar * section(disc())), 4).mask, disc())


def test_a_lone_needle_core_is_no_scale_bar():
    core = np.zeros((SIDE, SIDE), np.bool_)
    core[100:114, 30:230] = True
    assert_found(find_tissue(photograph(section(core)), 24).mask, core)


@pytest.mark.parametrize("seed", range(12))
def test_a_field_of_blurred_pens_is_empty(seed):
    rng, light = np.random.default_rng(seed), np.ones((SIDE, SIDE, 3))
    for colour in [(200, 30, 40), (190, 40, 70), (220, 60, 80)][seed % 3], (20, 90, 50):
        start, end, width = rng.integers(30, 200, 3).tolist()
        line = cv2.line(np.zeros((SIDE, SIDE)), (0, start), (SIDE, end), 1, width // 2)
        light *= (np.array(colour) / 255) ** cv2.GaussianBlur(line, (0, 0), rng.uniform(2, 15))[..., None]
    assert not find_tissue(photograph(light), 4).mask.any()


@pytest.mark.parametrize("kind", ["eyepiece", "skipped tiles"])
def test_a_black_surround_is_not_pen_and_costs_no_tissue(kind):
    piece = disc(128, 128, 100)
    if kind == "eyepiece":
        lit = 0.03 + 0.97 * cv2.GaussianBlur(disc(128, 128, 104).astype(float), (0, 0), 1.5)
    else:
        lit = np.kron(piece.reshape(16, 16, 16, 16).any(axis=(1, 3)), np.ones((16, 16)))
    tissue = find_tissue(photograph(lit[..., None] * section(piece, strength=1.5), vignette=0.3), 4)
    assert_found(tissue.mask, piece)
    assert tissue.ink.mean() < 0.01


@pytest.mark.parametrize(
    ("name", "mpp", "expected"),
    [
        ("pale-ihc/Rat-Kidney_PanCytokeratin.jpg", 2, 0.65),
        ("special-stains/silver.tif", 1, 0.41),
        ("special-stains/sirius_red.tif", 1, 0.41),
        ("black-surround/eyepiece.jpg", 0.5, 0.446),
        ("black-surround/black_fill.tif", 0.5, 0.413),
    ],
)
def test_real_tissue_is_kept_in_other_stains_and_surrounds(real_data, name, mpp, expected):
    info = survey(Slide("s", real_data / "cases" / name, default_mpp=mpp), Layout()).info
    assert info.tissue_fraction == pytest.approx(expected, abs=0.03)
    assert info.ink_fraction < 0.01
