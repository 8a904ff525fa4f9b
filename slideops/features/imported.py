"""Features that a lab has made elsewhere are checked, and then read where they lie."""

from collections.abc import Generator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from ..errors import SlideError
from ..slides.naming import is_feature_name
from ..slides.pool import ReaderPool
from ..slides.slide import Slide, SlideInfo
from ..slides.survey import Examined
from ..utils.logging import tracked
from .reading import opened
from .settings import FeatureKind
from .store import Embedded

_MOST_NUMBERS = 2_000_000_000


class Imported:
    def __init__(self, kind: FeatureKind) -> None:
        self._kind = kind
        self._readers = ReaderPool()

    def bags(self, slides: Sequence[Slide], folder: Path, sizes: Sequence[float]) -> Generator[Embedded]:
        results = tracked("Reading features", self._readers.map(examine_features, slides), slides)
        for result, slide in zip(results, slides, strict=True):
            if isinstance(result, SlideError):
                yield Embedded(slide, error=result)
            elif (kind := FeatureKind.model_validate_json(result.kind)).agrees_with(self._kind):
                yield Embedded(result.slide, dict.fromkeys(sizes, slide.path))
            else:
                yield Embedded(slide, error=SlideError(f"its features are {kind}, and the model's are {self._kind}"))

    def close(self) -> None:
        self._readers.__exit__()


def examine_features(slide: Slide) -> Examined:
    """Find all that validation asks of a feature file. This runs in a reader."""
    if not is_feature_name(slide.path.name):
        raise SlideError("it is not an .h5, .npy or .pt file of features, and nothing else can be used here")
    with opened(slide.path) as file:
        if file.matrix.size > _MOST_NUMBERS:
            raise SlideError(f"it holds {file.matrix.size:,} numbers, past the limit of {_MOST_NUMBERS:,}")
        features = file.features().astype(np.float32, copy=False)
        if bad := np.count_nonzero(~np.isfinite(features).all(axis=1)):
            raise SlideError(f"{bad} of its {len(features)} rows of features hold NaN or infinity. Make them again")
        info = SlideInfo.of_features(len(file.positions.places))
        return Examined(
            slide.with_digest(), info, xxhash.xxh3_128_hexdigest(features.data), file.kind.model_dump_json()
        )
