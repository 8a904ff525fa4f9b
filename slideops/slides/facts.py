from collections.abc import Sequence
from dataclasses import dataclass

# Raise this with any change to reading, tissue detection, the grid or resampling that moves a fact or a feature.
PREPROCESSING_VERSION = 2
BLURRED_BELOW = 0.46  # of sharpness


@dataclass(frozen=True)
class Facts:
    """What a survey finds. No header field or label image is among them, as those may name a patient."""

    width: int
    height: int
    mpp: float
    tissue_fraction: float
    ink_fraction: float
    sharpness: float
    colour: Sequence[float]  # mean RGB of the tissue
    cells: int  # of the smallest size
