"""H&E esophagus is painted at 0.5 µm a pixel, with the surface at the top."""

from dataclasses import dataclass

import numpy as np

from .drawing import ONE, Ints, Pixels, Random, blob, direction, fill, noise, ovals, ramp, scatter

WIDTH, DEPTH = 7000, 600
GLASS = (244, 244, 244)
NUCLEUS, DARK_NUCLEUS, OPEN_NUCLEUS = (116, 68, 152), (94, 50, 136), (178, 134, 196)
MUCIN, BLOOD = (226, 222, 242), (216, 70, 104)


@dataclass(frozen=True)
class Wall:
    """Every biopsy is cut from this long strip of normal esophagus, which is painted once."""

    pixels: Pixels
    stroma: Pixels  # the same strip with nothing but connective tissue
    above: Pixels  # true over the surface
    grain: Pixels


def paint_wall(rng: Random) -> Wall:
    stroma = _stroma(rng)
    pixels = stroma.copy()
    above = _squamous_epithelium(pixels, rng)
    return Wall(pixels, stroma, above, ramp(noise(rng, WIDTH, DEPTH, (2, 2)), (0, 0, 0), (26, 32, 22)))


def _stroma(rng: Random) -> Pixels:
    fibres = noise(rng, WIDTH, DEPTH + 64, (26, 3)) // 4 * 3 + noise(rng, WIDTH, DEPTH + 64, (70, 40)) // 4
    rows = np.arange(DEPTH)[:, None] + noise(rng, WIDTH, DEPTH, (45, 90)) // 7
    image = ramp(np.take_along_axis(fibres, rows, axis=0), (226, 122, 176), (255, 236, 246))
    ovals(image, rng, rng.randint(0, (WIDTH, DEPTH), (2600, 2)), (9, 2), NUCLEUS, 0)
    ovals(image, rng, rng.randint(0, (WIDTH, DEPTH), (2200, 2)), (4, 3), NUCLEUS)
    return image


def _squamous_epithelium(image: Pixels, rng: Random) -> Pixels:
    def wave(length: int) -> Ints:
        heights = noise(rng, WIDTH, 1, (length, 2))[0].astype(np.int64)
        return np.convolve(heights, np.ones(41, np.int64), "same") // 41

    surface = 20 + wave(150) // 8
    base = 295 - wave(400) // 4 - wave(38) ** 3 // 80_000  # papillae reach up into the epithelium
    depth = (np.arange(DEPTH)[:, None] - surface) * 255 // (base - surface)
    layer = ramp(depth.clip(0, 255) ** 2 // 255, (236, 160, 198), (186, 122, 188))
    for spacing, first, last, cytoplasm, nucleus in [
        ((44, 10), 0, 60, (19, 3), (5, 1)),
        ((32, 19), 60, 160, (14, 7), (4, 3)),
        ((18, 17), 160, 215, None, (5, 4)),
        ((11, 12), 215, 255, None, (4, 5)),
    ]:
        at = scatter(rng, (WIDTH - 2 * spacing[0], 300), spacing)
        level = depth[at[:, 1], at[:, 0]]
        at = at[(first <= level) & (level < last)]
        if cytoplasm:
            ovals(layer, rng, at, cytoplasm, (243, 200, 224), 0)
        ovals(layer, rng, at[:: 1 if first else 2], nucleus, NUCLEUS if last == 255 else (128, 82, 160), 0)
    np.copyto(image, layer, where=(depth < 255)[..., None])
    return np.asarray(depth < 0)


def _cloud(rng: Random, centre: Ints, radii: tuple[int, int], count: int) -> Ints:
    """Return points that thin out away from the centre."""
    offsets: Ints = rng.randint(-100, 101, (3, count, 2)).sum(axis=0) * radii // 200
    return centre + offsets


def _lymphoid_aggregate(image: Pixels, rng: Random, centre: Ints) -> None:
    radius = rng.randint(60, 115)
    ovals(image, rng, _cloud(rng, centre, (radius, radius * 3 // 4), radius**2 // 22), (4, 3), DARK_NUCLEUS)


def _vessel(image: Pixels, rng: Random, centre: Ints) -> None:
    radii = rng.randint((35, 18), (70, 36))
    lumen = blob(rng, centre, radii, 20)
    fill(image, centre + (lumen - centre) * 13 // 10, (222, 130, 178))
    fill(image, lumen, GLASS)
    ovals(image, rng, lumen[::8], (7, 2), NUCLEUS, np.arange(0, 360, 32) + 90)
    ovals(image, rng, _cloud(rng, centre, (radii[0] * 3 // 4, radii[1] * 3 // 4), 45), (5, 4), BLOOD)


def _fat(image: Pixels, rng: Random, centre: Ints) -> None:
    for at in _cloud(rng, centre, (110, 60), 6):
        outline = blob(rng, at, rng.randint(20, 32, 2), 8)
        fill(image, at + (outline - at) * 11 // 10, (222, 150, 192))
        fill(image, outline, (247, 238, 246))


def _muscle(image: Pixels, rng: Random, centre: Ints) -> None:
    tilt = rng.randint(-25, 25)
    at = _cloud(rng, centre, (120, 55), 130)
    ovals(image, rng, at, (36, 4), (222, 118, 166), tilt)
    ovals(image, rng, at[::3], (10, 2), NUCLEUS, tilt)


def _mucous_glands(image: Pixels, rng: Random, centre: Ints) -> None:
    for at in blob(rng, centre, (68, 44), 20, corners=5):
        rim, degrees = _gland(image, rng, at, (222, 188, 220), 12, 18, radius=36)
        ovals(image, rng, at + rim * 55 // 100, (11, 3), (234, 214, 234), degrees)
        ovals(image, rng, at + rim * 86 // 100, (4, 4), NUCLEUS, degrees)
        fill(image, at + rim * 22 // 100, GLASS)


def _duct(image: Pixels, rng: Random, centre: Ints) -> None:
    for at in centre + rng.randint(-20, 20, (2, 2)) + [(-48, 0), (48, 0)]:
        rim, degrees = _gland(image, rng, at, (206, 144, 196), 18, 22, radius=44)
        for height in (84, 60):
            ovals(image, rng, at + rim * height // 100, (5, 4), DARK_NUCLEUS, degrees)
        fill(image, at + rim * 36 // 100, GLASS)


# Dark, pale and glandular things that any slide may hold, so that none of those looks gives the class away.
BENIGN = (_lymphoid_aggregate, _vessel, _fat, _muscle, _mucous_glands, _duct)


def paint_lesion(image: Pixels, rng: Random, label: str, centre: Ints, radii: Ints) -> None:
    """Pack an ellipse of stroma with the glands of one class."""
    paint, spacing = {
        "barretts": (_goblet_gland, 94),
        "dysplasia": (_dysplastic_gland, 90),
        "adenocarcinoma": (_carcinoma_nest, 76),
    }[label]
    reach = radii - 32
    for at in [centre, *blob(rng, centre, reach, 10, corners=3 * int(reach.sum()) // spacing)]:
        paint(image, rng, at + rng.randint(-8, 9, 2))


def _gland(
    image: Pixels,
    rng: Random,
    centre: Ints,
    colour: tuple[int, ...],
    wobble: int,
    cells: int,
    radius: int = 48,
) -> tuple[Ints, Ints]:
    """Paint a ring of cytoplasm; give each cell's offset from the centre, and its direction."""
    rim = blob(rng, (0, 0), radius + rng.randint(-7, 8, 2), wobble, cells)
    fill(image, centre + rim * 108 // 100, (246, 222, 236))
    fill(image, centre + rim, colour)
    return rim, np.arange(cells) * 360 // cells


def _goblet_gland(image: Pixels, rng: Random, centre: Ints) -> None:
    rim, degrees = _gland(image, rng, centre, (218, 160, 204), 10, 32)
    ovals(image, rng, centre + rim * 87 // 100, (5, 3), NUCLEUS, degrees)
    goblets = np.arange(0, 32, 4) + rng.randint(0, 2, 8)
    ovals(image, rng, centre + rim[goblets] * 55 // 100, (14, 9), (176, 146, 206), degrees[goblets])
    ovals(image, rng, centre + rim[goblets] * 55 // 100, (12, 8), MUCIN, degrees[goblets])
    fill(image, centre + rim * 22 // 100, GLASS)


def _dysplastic_gland(image: Pixels, rng: Random, centre: Ints) -> None:
    rim, degrees = _gland(image, rng, centre, (206, 144, 196), 26, 26)
    for first, height, step in [(0, 81, 1), (1, 56, 3)]:
        at = centre + (rim * rng.randint(height - 8, height + 8, (26, 1)) // 100)[first::step]
        ovals(image, rng, at, (10, 3), DARK_NUCLEUS, degrees[first::step])
    fill(image, centre + rim * 25 // 100, GLASS)


def _carcinoma_nest(image: Pixels, rng: Random, centre: Ints) -> None:
    fill(image, blob(rng, centre, rng.randint(36, 52, 2), 40), (206, 134, 188))
    at = centre + direction(np.arange(0, 360, 45) + rng.randint(45)) * rng.randint(18, 34, (8, 1)) // ONE
    for size, nuclei in [(11, at[::2]), (8, at[1::2])]:
        ovals(image, rng, nuclei, (size + 1, size - 1), NUCLEUS)
        ovals(image, rng, nuclei, (size - 3, size - 4), OPEN_NUCLEUS)
    ovals(image, rng, at + rng.randint(-2, 3, at.shape), (3, 3), (96, 30, 104))
    if rng.randint(2):
        fill(image, blob(rng, centre, rng.randint(7, 18, 2), 40), GLASS)
