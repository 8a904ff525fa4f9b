"""Czyzewski et al. 2021 take 20 texture features from the grey-level co-occurrence matrix. This runs in a reader."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.feature import graycomatrix

from ...evaluation.metrics import Floats
from ...slides.pixels import read_box
from ...slides.readers.base import Box

_DIRECTIONS = (0, np.pi / 4, np.pi / 2, 3 * np.pi / 4)


def read_texture(path: Path, boxes: Sequence[Box], scale: float, levels: int) -> tuple[Floats, Floats]:
    """Return the pairs of all the boxes together, and the features of each. One box is in memory at a time."""
    total = np.zeros((levels, levels))
    features = []
    for box in boxes:
        pixels = read_box(path, box, max(2, round(box.width * scale)), max(2, round(box.height * scale)))
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.uint16) * levels // 256
        pairs = count_pairs(grey.astype(np.uint8), levels)
        total += pairs
        features.append(list(texture_features(pairs).values()))
    return total, np.array(features)


def count_pairs(grey: NDArray[np.uint8], levels: int, directions: Sequence[float] = _DIRECTIONS) -> Floats:
    """Count how often each two levels are neighbours, in either order."""
    counts = graycomatrix(grey, [1], directions, levels, symmetric=True)  # type: ignore[no-untyped-call]
    return np.asarray(counts.sum(axis=(2, 3)), float)


def texture_features(pairs: Floats) -> dict[str, float]:
    """`pairs` is symmetric, so its two marginals are one."""
    p = pairs / pairs.sum()
    levels = len(pairs)
    i, j = np.meshgrid(np.arange(1, levels + 1), np.arange(1, levels + 1), indexing="ij")
    gap = abs(i - j)
    marginal = p.sum(axis=1)
    sums, differences = np.bincount((i + j).ravel(), p.ravel()), np.bincount(gap.ravel(), p.ravel())

    def expected(values: NDArray[np.number]) -> float:
        return float((values * p).sum())

    mean = expected(i)
    dissimilarity = expected(gap)
    entropy = _entropy(p)
    marginal_entropy = _entropy(marginal)
    variance = expected((i - mean) ** 2)
    deviation = i + j - 2 * mean
    constant = np.count_nonzero(marginal) == 1
    return {
        "autocorrelation": expected(i * j),
        "cluster_prominence": expected(deviation**4),
        "cluster_shade": expected(deviation**3),
        "contrast": expected(gap**2),
        "correlation": 1.0 if constant else expected((i - mean) * (j - mean)) / variance,
        "difference_entropy": _entropy(differences),
        "difference_variance": expected((gap - dissimilarity) ** 2),
        "dissimilarity": dissimilarity,
        "energy": expected(p),
        "entropy": entropy,
        "homogeneity": expected(1 / (1 + gap**2)),
        "information_measure_of_correlation": 0.0 if constant else entropy / marginal_entropy - 2,
        "inverse_difference_moment_normalised": expected(1 / (1 + (gap / levels) ** 2)),
        "inverse_difference_normalised": expected(1 / (1 + gap / levels)),
        "maximum_probability": float(p.max()),
        "sum_average": 2 * mean,
        "sum_entropy": _entropy(sums),
        "sum_variance": expected(deviation**2),
        "smoothness": 1 / (1 + variance),
        "variance": variance,
    }


def _entropy(probabilities: NDArray[np.number]) -> float:
    present = probabilities[probabilities > 0]
    return float(-present @ np.log2(present))
