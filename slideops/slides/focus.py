"""How well a slide is focused."""

import cv2
import numpy as np
from numpy.typing import NDArray

BLURRED_BELOW = 0.46


def sharpness(cell: NDArray[np.uint8]) -> float:
    """Contrast within nuclei over contrast between them, for RGB tissue at about 0.5 µm/px.

    Stain strength cancels in the ratio. The finest detail is left out, as it is mostly sensor and JPEG noise.
    """
    grey = cv2.cvtColor(cell, cv2.COLOR_RGB2GRAY).astype(np.float32)

    def contrast(finest: float, coarsest: float) -> float:
        return float(np.std(cv2.GaussianBlur(grey, (0, 0), finest) - cv2.GaussianBlur(grey, (0, 0), coarsest)))

    return contrast(1, 1.5) / max(contrast(3, 4), 0.01)
