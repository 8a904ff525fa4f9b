"""A slide's microns per pixel: taken from the table, the file or the user, and never guessed."""

import math

from ..errors import SlideError
from .slide import Slide

FINEST_MPP, COARSEST_MPP = 0.05, 40.0
_PRINTER_DPI = (720, 1200, 1440, 2400, 4800)  # lower ones, such as a screen's 72, are out of range anyway


def resolve_mpp(slide: Slide, stated: tuple[float, float] | None) -> float:
    """`stated` is what the file says, across and down."""
    if slide.mpp is not None:
        return checked_mpp(slide.mpp)
    if stated and all(map(_believable, stated)):
        if not math.isclose(*stated, rel_tol=0.02):
            raise SlideError(
                f"its pixels are not square ({stated[0]:.3g} by {stated[1]:.3g} µm). "
                "If that is wrong, give the true scale in the table's mpp column"
            )
        return sum(stated) / 2
    if slide.default_mpp is not None:
        return checked_mpp(slide.default_mpp)
    reason = f"its stated {stated[0]:.3g} µm/px is not a microscope's scale" if stated else "it has no scale"
    raise SlideError(
        f"{reason}. Give its microns per pixel with --mpp (for a study's own slides, as mpp in study.yaml), "
        "or in the table's mpp column"
    )


def _believable(mpp: float) -> bool:
    in_range = FINEST_MPP <= mpp <= COARSEST_MPP
    return in_range and not any(math.isclose(25_400 / mpp, dpi, rel_tol=1e-4) for dpi in _PRINTER_DPI)


def checked_mpp(mpp: float) -> float:
    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise SlideError(f"{mpp:g} µm/px is not a microscope's scale: give {FINEST_MPP} to {COARSEST_MPP:g}")
    return mpp
