"""How well a slide is focused."""

import cv2
import numpy as np
from numpy.typing import NDArray

BLURRED_BELOW = 0.1


def sharpness(cell: NDArray[np.uint8]) -> float:
    grey = cv2.cvtColor(cell, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, medium, coarse = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (1, 2, 8))
    return float((fine - medium).std() / ((medium - coarse).std() + 1e-3))
