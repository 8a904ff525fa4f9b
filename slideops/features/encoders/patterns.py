"""These synthetic pictures have tissue's colours and a wide range of textures, for when no slide is at hand."""

import cv2
import numpy as np

from ...slides.readers.base import Pixels

_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])  # optical density of haematoxylin and eosin


def stained_pattern(side: int, seed: int) -> Pixels:
    rng = np.random.default_rng(seed)
    amounts = np.zeros((side, side, 2), np.float32)
    for radius in (side / 4, side / 12, side / 40, side / 90):  # overlapping ellipses, from glands to nuclei
        for _ in range(int(rng.uniform(0.05, 0.4) * (side / radius) ** 2) + 1):
            centre, axes = rng.uniform(0, side, 2).tolist(), (radius * rng.uniform(0.4, 3, 2)).tolist()
            amount = rng.uniform(0, [2.0, 1.2]) * rng.choice([0, 0.3, 1], 2, p=[0.25, 0.45, 0.3])
            cv2.ellipse(amounts, (centre, axes, rng.uniform(0, 180)), amount.tolist(), cv2.FILLED)
    grain = rng.normal(1, rng.uniform(0.05, 0.4), amounts.shape)
    density = cv2.GaussianBlur(amounts * grain, (0, 0), rng.uniform(0.5, 1.5)) @ (_STAINS + rng.uniform(0, 0.2, (2, 3)))
    return np.asarray(250 * np.exp(-density.clip(0) * rng.uniform(0.4, 1.3)), np.uint8)
