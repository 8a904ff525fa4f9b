"""A biopsy is cut from the wall in pieces, which grow lesions, are laid on glass and are stained."""

from dataclasses import dataclass

import cv2
import numpy as np

from .drawing import ONE, Ints, Pixels, Random, blob, direction, fill
from .histology import BENIGN, DEPTH, GLASS, WIDTH, Wall, paint_lesion

HEIGHT = 1152
GAP = 64
PIECE_LENGTHS = (820, 720, 620, 440)


@dataclass(frozen=True)
class Box:
    label: str
    x: int
    y: int
    width: int
    height: int


def paint_slide(wall: Wall, rng: Random, lesions: list[str], site: int) -> tuple[Pixels, list[Box]]:
    """Paint separate pieces of tissue, with one lesion in each of the longest few."""
    stain = _stain(rng, site)
    findings = rng.randint(0, len(BENIGN), 3)  # each slide has its own mix
    pieces = []
    for index in rng.permutation(len(PIECE_LENGTHS)):
        label = lesions[index] if index < len(lesions) else ""
        layers = _cut(wall, rng, PIECE_LENGTHS[index] + rng.randint(-70, 70), findings, label)
        pieces.append((label, *_bend_and_turn(rng, *layers)))

    width = sum(pixels.shape[1] + GAP for _, pixels, _ in pieces) + GAP
    slide = np.full((HEIGHT, width + -width % 16, 3), GLASS[0], np.uint8)
    boxes = []
    x = GAP
    for label, pixels, lesion in pieces:
        rows, columns = lesion.shape
        y = rng.randint(GAP // 2, HEIGHT - rows - GAP // 2)
        slide[y : y + rows, x : x + columns] = cv2.LUT(cv2.GaussianBlur(pixels, (3, 3), 0), stain)
        if label:
            left, top, *size = cv2.boundingRect(lesion)
            boxes.append(Box(label, x + left, y + top, *size))
        x += columns + GAP
    return slide, boxes


def _cut(wall: Wall, rng: Random, length: int, findings: Ints, label: str) -> tuple[Pixels, Pixels, Pixels]:
    """Return a piece's pixels, and the masks of its tissue and of its lesion."""
    start = rng.randint(50, WIDTH - length - 100)
    window = np.s_[:, start : start + length]
    pixels = wall.pixels[window].copy()
    for x in range(rng.randint(100, 200), length - 60, 220):
        BENIGN[findings[rng.randint(len(findings))]](pixels, rng, np.array([x, rng.randint(330, 380)]))
    tissue, lesion = np.zeros((2, DEPTH, length), np.uint8)
    outline = blob(rng, (length // 2, 215), (length * 46 // 100, length // 8 + 155), 14, 120)
    fill(tissue, outline + rng.randint(-4, 5, outline.shape), (1,))  # torn by the forceps
    tissue[wall.above[window]] = 0
    if label:
        radii = rng.randint((110, 100), (145, 120))
        centre = np.array([length // 2 + rng.randint(-length // 7, length // 7), rng.randint(150, 210)])
        fill(lesion, blob(rng, centre, radii + 20, 8), (1,))
        cv2.copyTo(wall.stroma[window], lesion, pixels)
        paint_lesion(pixels, rng, label, centre, radii)
    return cv2.subtract(cv2.add(pixels, (10, 12, 8, 0)), wall.grain[window]), tissue, lesion & tissue


def _bend_and_turn(rng: Random, pixels: Pixels, tissue: Pixels, lesion: Pixels) -> tuple[Pixels, Pixels]:
    cos, sin = direction(rng.randint(360)).tolist()
    mirror = 2 * rng.randint(2) - 1
    curl = rng.randint(1000, 2200)
    x = np.arange(-520, 520, dtype=np.int32)
    along = (x * cos + x[:, None] * sin) // ONE
    down = (x[:, None] * cos - x * sin) // ONE - along * along // curl
    source = cv2.merge([(mirror * along + tissue.shape[1] // 2).astype(np.int16), (down + 280).astype(np.int16)])

    def move(image: Pixels, source: Pixels, outside: tuple[int, ...]) -> Pixels:
        return cv2.remap(image, source, np.empty(0), cv2.INTER_NEAREST, borderValue=outside)

    left, top, width, height = cv2.boundingRect(move(tissue, source, (0,)))
    source = source[top : top + height, left : left + width]
    on_glass = cv2.copyTo(pixels, tissue, np.full_like(pixels, GLASS[0]))
    return move(on_glass, source, GLASS), move(lesion, source, (0,))


def _stain(rng: Random, site: int) -> Pixels:
    """Return a table for each channel that deepens or fades the dyes and leaves glass as it is."""
    percent = rng.randint(84, 113) + rng.randint((-14, -7, -12), (15, 8, 13)) + np.array([(-5, 0, 2), (7, 0, -4)][site])
    table = GLASS[0] - (GLASS[0] - np.arange(256)[:, None]) * percent // 100
    return np.asarray(table.clip(0, 255).astype(np.uint8)[None])
