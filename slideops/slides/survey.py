"""A survey is the first look at a slide: its scale, tissue, quality and cells."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import NoTissueError
from ..utils.files import atomic_write
from ..utils.hashing import digest_files, digest_of
from .grid import Grid, Layout, lay_grids
from .readers.base import Box, Level, Pixels, Pyramid
from .readers.opening import open_reader
from .readers.photo import PhotoReader
from .resolution import Resolution
from .slide import PREPROCESSING_VERSION, Slide, SlideInfo, resolve_mpp
from .tissue.focus import slide_sharpness
from .tissue.overview import Overview, read_overview, regions_of
from .twins import thumbnail_of

SURVEYS = "surveys"  # the folder, beside a study's features, in which validation keeps what it found
_MOST_PIXELS_PASSED_ON = 25_000_000


@dataclass(frozen=True)
class Survey:
    info: SlideInfo
    grids: dict[float, Grid]  # by cell size
    pixels: Pixels | None = None  # of a photo, at the grids' resolution, so that it need not be decoded again


class Examined(NamedTuple):
    slide: Slide  # with its digest
    info: SlideInfo
    thumbnail: str  # by which its twins are found; of a feature file, a digest of its values
    kind: str = ""  # of a feature file, its FeatureKind as JSON


@dataclass(frozen=True)
class _Found:
    """This is all that a survey needs pixels for. Grids of any layout follow from it."""

    info: SlideInfo
    levels: list[Level]
    bounds: Box
    overview: Resolution
    mask: NDArray[np.bool_]

    @classmethod
    def of(cls, slide: Slide, overview: Overview) -> _Found:
        reader = open_reader(slide.path)
        mpp = resolve_mpp(slide, reader.mpp)
        info = SlideInfo(
            width=reader.levels[0].width,
            height=reader.levels[0].height,
            mpp=mpp,
            tissue_fraction=overview.tissue_fraction,
            ink_fraction=overview.ink_fraction,
            sharpness=slide_sharpness(slide.path, mpp, overview, reader.bounds) if overview.mask.any() else 0,
            colour=overview.colour,
            cells=0,
            looks_like_he=overview.looks_like_he,
        )
        return cls(info, reader.levels, reader.bounds, overview.resolution, overview.mask)

    @classmethod
    def read(cls, path: Path) -> _Found:
        with np.load(path) as file:
            info, levels, bounds, overview = json.loads(str(file["about"]))
            return cls(
                SlideInfo(**info), [Level(*own) for own in levels], Box(*bounds), Resolution(**overview), file["mask"]
            )

    def write(self, path: Path) -> None:
        about = json.dumps([asdict(self.info), self.levels, self.bounds, asdict(self.overview)])
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, about=about, mask=self.mask)

    def laid_out(self, layout: Layout) -> Survey:
        grids = lay_grids(Pyramid(self.levels, self.bounds), self.info.mpp, layout, self.mask, self.overview)
        if not all(grids.values()):
            raise NoTissueError("no tissue was found" + (" within its region" if layout.region else ""))
        return Survey(replace(self.info, cells=len(grids[min(grids)])), grids)


def identify(slide: Slide) -> tuple[Slide, float]:
    """Return the slide with its digest, and its scale, under which its features are filed."""
    if slide.digest and slide.mpp:  # so that stored features serve even where the slide is gone
        return slide, slide.mpp
    mpp = resolve_mpp(slide, open_reader(slide.path).mpp)
    return slide.with_digest(), mpp


def survey(slide: Slide, layout: Layout, overview: Overview | None = None) -> Survey:
    return _Found.of(slide, overview or read_overview(slide, layout)).laid_out(layout)


def examine(slide: Slide, layout: Layout, surveys: Path) -> Examined:
    """Find all that validation asks of a slide, and keep the survey for embedding."""
    overview = read_overview(slide, layout)
    found = _Found.of(slide, overview)
    info = found.laid_out(layout).info
    regions_of(slide)
    slide = slide.with_digest()
    found.write(_kept_at(surveys, slide, info.mpp, layout))
    return Examined(slide, info, thumbnail_of(overview.pixels))


def survey_to_embed(slide: Slide, mpp: float, layout: Layout, surveys: Path) -> Survey:
    """Use validation's survey if it is there. If not, a photo has been decoded by now, and its pixels go along."""
    if (kept := _kept_at(surveys, slide, mpp, layout)).exists():
        return _Found.read(kept).laid_out(layout)
    found = survey(slide, layout)
    reader = open_reader(slide.path)
    resolution = found.grids[min(found.grids)].resolution
    box = resolution.cover(reader.bounds)
    if isinstance(reader, PhotoReader) and box.width * box.height <= _MOST_PIXELS_PASSED_ON:
        return replace(found, pixels=resolution.read(reader, box))
    return found


def _kept_at(surveys: Path, slide: Slide, mpp: float, layout: Layout) -> Path:
    region = layout.region and slide.annotations and [layout.region, digest_files([slide.annotations])]
    return surveys / f"{digest_of(slide.digest, mpp, region, PREPROCESSING_VERSION)}.npz"
