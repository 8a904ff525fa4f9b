"""The detector tells whether a slide is like those that a model was trained on, and if not, how it differs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..features.reading import read_mean
from ..features.settings import FeatureSettings
from ..features.store import Embedded
from ..slides.slide import BLURRED_BELOW
from .metrics import Floats, Integers

_COMPONENTS = 64
_SHRINKAGE = 0.1
_USUAL = 0.95  # of new patients from the training cohort stay within a limit
_MARGIN = 1.25  # on the limits of colour and scale, so that the checks together flag few usual slides
_LEAST_SCALE_ERROR = 0.25  # in doublings
_MOST_SLIDES = 2000


@dataclass(frozen=True)
class Spread:
    """This is a Gaussian with a few strong directions, for Mahalanobis distances."""

    mean: Floats
    deviation: Floats
    axes: Floats
    variances: Floats  # along each axis, and last along every other direction

    @classmethod
    def of(cls, points: Floats) -> Spread:
        from sklearn.decomposition import PCA

        deviation = points.std(axis=0) + 0.1 * np.median(points.std(axis=0)) + 1e-6
        with np.errstate(invalid="ignore", divide="ignore"):  # points that are all alike have no variance to explain
            pca = PCA(min(_COMPONENTS, *points.shape), svd_solver="full").fit(points / deviation)
        variances = np.append(pca.singular_values_**2 / len(points), 0) + _SHRINKAGE
        return cls(points.mean(axis=0), deviation, pca.components_, variances)

    def solve(self, offsets: Floats) -> Floats:
        """Multiply by the inverse of the covariance."""
        scaled = offsets / self.deviation
        along = scaled @ self.axes.T * (1 / self.variances[:-1] - 1 / self.variances[-1])
        return np.asarray((scaled / self.variances[-1] + along @ self.axes) / self.deviation)

    def distance(self, points: Floats) -> Floats:
        return np.asarray(np.sqrt((self.solve(points - self.mean) * (points - self.mean)).sum(axis=-1)))


@dataclass(frozen=True)
class OodDetector:
    tissue: Spread  # of slides' mean features
    colour: Spread
    scale_axis: Floats  # reads, from mean features, by how many doublings the tissue looks too small
    limits: Floats  # of tissue, colour, scale and sharpness

    @classmethod
    def fit(cls, slides: Sequence[Embedded], folds: Integers, features: FeatureSettings) -> OodDetector:
        """Limits are set on patients whom each fold has not seen, since seen ones are always nearer."""
        finest, *coarser = features.encoded_as_the_smallest
        # Correlations are left out. They are many, and say too little of tissue that looks too large.
        kept = slice(-features.view(finest).correlations or None)
        step = math.ceil(len(slides) / _MOST_SLIDES)
        slides = slides[::step]
        folds = folds[::step]
        info = [slide.info for slide in slides]
        means = _means(slides, finest)[:, kept]
        colours = np.array([fact.colour for fact in info])
        # Larger cells show what the smallest would look like on a slide with the wrong scale.
        doubling = (
            (_means(slides, coarser[0])[:, kept] - means) / np.log2(coarser[0] / finest) if coarser else means * 0
        )

        def of(rows: slice | np.ndarray) -> OodDetector:
            tissue = Spread.of(means[rows])
            shift = doubling[rows].mean(axis=0)
            axis = tissue.solve(shift)
            return cls(tissue, Spread.of(colours[rows]), axis / max(axis @ shift, 1e-9), np.ones(4))

        unseen = [of(folds != k)._measures(means[folds == k], colours[folds == k]) for k in np.unique(folds)]
        tissue, colour, scale = np.quantile(np.abs(np.concatenate(unseen, axis=1)), _USUAL, axis=1)
        blurred = min(BLURRED_BELOW, float(np.quantile([fact.sharpness for fact in info], 1 - _USUAL)))
        limits = [tissue, colour * _MARGIN, max(scale * _MARGIN, _LEAST_SCALE_ERROR), blurred]
        return replace(of(slice(None)), limits=np.maximum(limits, 1e-6))

    def judge(self, slide: Embedded) -> tuple[float, list[str]]:
        """Return its tissue's distance from the training slides, where 1 is the limit, and every reason for doubt."""
        info = slide.info
        mean = read_mean(slide.finest)[: len(self.tissue.mean)].astype(float)
        tissue, colour, scale = self._measures(mean, np.array(info.colour)) / self.limits[:3]
        reasons = {
            f"its tissue is {max(tissue, 1.1):.1f} times as far from them as is usual": tissue > 1,
            "its colour is outside their range": colour > 1,
            f"its structures look too {'small' if scale > 0 else 'large'}, so check its scale": abs(scale) > 1,
            "it is blurred": info.sharpness < self.limits[3],
        }
        # Imported features say nothing of colour or focus, be they this slide's or the training slides'.
        checks = len(reasons) if info.has_pixels and self.colour.mean.any() else 1
        return float(tissue), [reason for reason, holds in list(reasons.items())[:checks] if holds]

    def arrays(self) -> dict[str, Floats]:
        spreads = {f"{name}.{k}": v for name in ("tissue", "colour") for k, v in vars(getattr(self, name)).items()}
        arrays = spreads | {"scale_axis": self.scale_axis, "limits": self.limits}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats]) -> OodDetector:
        tissue, colour = (Spread(*(arrays[f"{n}.{k}"] for k in Spread.__annotations__)) for n in ("tissue", "colour"))
        return cls(tissue, colour, arrays["scale_axis"], arrays["limits"])

    def _measures(self, means: Floats, colours: Floats) -> Floats:
        scale = (means - self.tissue.mean) @ self.scale_axis
        return np.array([self.tissue.distance(means), self.colour.distance(colours), scale])


def _means(slides: Sequence[Embedded], cell_um: float) -> Floats:
    return np.stack([read_mean(slide.files[cell_um]) for slide in slides]).astype(float)
