"""These rules tell which pixels of a slide's overview lie under pen."""

from .optical_density import Mask, OpticalDensity, erode, grow

REACH = 24  # pixels from its densest spots over which a stroke is followed
HALO = 5  # pixels over which it fades out: pen lies on the coverslip, out of focus


def find_ink(density: OpticalDensity) -> Mask:
    red, green, blue = density.red, density.green, density.blue
    neutral = density.neutral
    colour = density.colour
    flat = density.flat
    cold, warm, cyan = red - blue, blue - red, red - green

    # Haematoxylin and eosin both absorb green, so whatever lets it through is pen.
    greenish = (cyan > 0.04) & (cyan > 0.55 * cold)
    clearly_green = greenish & (cyan > 0.12)
    ink = _stroke(clearly_green, clearly_green, greenish) | clearly_green

    # Haematoxylin is blue too, but duller, and grainy where it is dense.
    bluish = (cold > 0.04) & (red > 0.85 * green)
    pen_blue = (cold > 1) | ((cyan > 0) & ((cold > 0.8) | (flat & (cold > 0.4))))
    ink |= _stroke(bluish & pen_blue, bluish & (cold > 0.5), bluish)

    # Eosin and blood let more blue than green through, and DAB absorbs red.
    reddish = (warm > 0.04) & (blue > 0.66 * green) & (red < 0.4 * green)
    pure_red = (blue > 0.85 * green) & ((warm > 1.4) | (flat & (warm > 0.4)))
    pen_red = (red < 0.3 * green) & (pure_red | ((blue > 0.75 * green) & (warm > 1.8)))
    ink |= _stroke(reddish & pen_red, reddish & (warm > 0.25), reddish)

    greyish = (neutral > 0.2) & (colour < 0.65 * neutral)
    pen_black = ((neutral > 1.15) & (colour < 0.5 * neutral)) | (flat & (neutral > 0.9) & (colour < 0.2))
    ink |= _stroke(pen_black, greyish & (neutral > 0.7), greyish)

    # Violet and pink pens have the hue of tissue, and none of its grain.
    vivid = flat & (colour > 1.4) & (blue < 0.45 * green)
    return grow(ink | _stroke(erode(vivid, 2), vivid, colour > 1), 1)


def _stroke(certain: Mask, likely: Mask, faint: Mask) -> Mask:
    """Find solid patches of a colour that no stain has, with the thinner ink of that hue around them."""
    solid = erode(certain, 1)  # single nuclei and red cells can have any of these colours
    if not solid.any():
        return solid
    body = solid | (grow(solid, REACH) & erode(likely, 1))
    return grow(body, HALO) & (faint | certain)
