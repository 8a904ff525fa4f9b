"""A slide's microns per pixel come from the table, the file or the user, and are never guessed."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import SlideError
from ..utils.files import Relocation
from ..utils.hashing import digest_files, digest_of
from .naming import may_be_dicom

# Raise this with any change to reading, tissue detection, the grid or resampling that moves a fact or a feature.
PREPROCESSING_VERSION = 3
BLURRED_BELOW = 0.46  # of sharpness
_MUCH_PEN = 0.2  # of tissue and pen together
FINEST_MPP, COARSEST_MPP = 0.05, 40.0
_PRINTER_DPI = (720, 1200, 1440, 2400, 4800)  # lower ones, such as a screen's 72, are out of range anyway


@dataclass(frozen=True)
class Slide:
    """It says where a slide is, and what its owner says of it. Nothing is opened."""

    slide_id: str
    path: Path
    parts: tuple[Path, ...] = ()  # its other files, for formats such as DICOM and MRXS
    mpp: float | None = None  # from the label table: overrides the file's own scale
    default_mpp: float | None = None  # from --mpp: for a file that has no scale
    annotations: Path | None = None
    digest: str = ""  # of its content, once known
    folders: tuple[str, ...] = ()  # those between the folder that was scanned and the slide

    @property
    def name(self) -> str:
        """It is the id without the folders that may have been put before it."""
        return self.slide_id.rpartition("/")[2]

    @property
    def placed_id(self) -> str:
        return "/".join([*self.folders, self.name])

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.parts)

    @property
    def needs_a_folder(self) -> bool:
        """A copy of several files is kept in a folder of its own, which is also what names a DICOM slide."""
        return bool(self.parts) or may_be_dicom(self.path.name)

    @property
    def bytes(self) -> int:
        return sum(size for _, size, _ in _statuses(self.files))

    @property
    def stamp(self) -> str:
        """It changes when the files do, at no cost of reading them."""
        return digest_of(_statuses(self.files))

    @property
    def stated(self) -> tuple[object, ...]:
        """It changes with whatever, beside its pixels, can change what is made of it."""
        return self.mpp, self.default_mpp, self.annotations and digest_of(_statuses([self.annotations]))

    def changed_within(self, seconds: float) -> bool:
        """Go by the time of any change, which a copy that keeps the original's date cannot set back."""
        return seconds > 0 and any(time.time() - file.stat().st_ctime < seconds for file in self.files if file.exists())

    def relocated(self, move: Relocation) -> Slide:
        annotations = self.annotations and move(self.annotations)
        return replace(self, path=move(self.path), parts=tuple(map(move, self.parts)), annotations=annotations)

    def with_digest(self) -> Slide:
        return self if self.digest else replace(self, digest=digest_files(self.files))


Fetch = Callable[[Sequence[Slide]], Iterator[list[Slide]]]  # gives the same slides, in chunks that can be read


def _statuses(files: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """A file that has gone is left for its reader to report."""
    return [(file, (s := file.stat()).st_size, s.st_mtime_ns) for file in files if file.exists()]


@dataclass(frozen=True)
class SlideInfo:
    """This is what a survey finds. No header field or label image is among them, as those may name a patient."""

    width: int
    height: int
    mpp: float
    tissue_fraction: float
    ink_fraction: float
    sharpness: float
    colour: Sequence[float]  # mean RGB of the tissue
    cells: int  # of the smallest size
    looks_like_he: bool = True  # no other stain is normalised

    @classmethod
    def of_features(cls, cells: int) -> SlideInfo:
        """Features that were made elsewhere say nothing of their slide's pixels."""
        return cls(0, 0, 0, 0, 0, 0, (0, 0, 0), cells)

    @property
    def has_pixels(self) -> bool:
        return self.width > 0

    @property
    def pen_doubt(self) -> str:
        """Say why a score may not speak for the whole slide, or nothing."""
        marked = self.tissue_fraction + self.ink_fraction
        if self.ink_fraction <= _MUCH_PEN * marked:
            return ""
        return f"{self.ink_fraction / marked:.0%} of what is on the glass was dropped as pen, with any tissue under it"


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
    return float(mpp)  # 1 and 1.0 must give one key
