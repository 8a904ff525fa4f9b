"""The slides of a batch: found on disk or on S3, and joined with what a table says of them."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pandas as pd

from ..cohort.matching import match_slides
from ..cohort.severity import respelled
from ..errors import SlideopsError
from ..files import digest_of, file_name
from ..progress import tracked
from ..services import s3
from ..slides.discovery import is_slide_name
from ..slides.slide import Slide


@dataclass(frozen=True)
class Item:
    slide: Slide
    patient: str = ""
    label: str = ""
    site: str = ""


def local_sources(sources: Sequence[str], downloads: Path) -> list[Path]:
    """Each source as a path. What is on S3 is downloaded, unless an unfinished batch has done so already."""
    return [_downloaded(source, downloads) if source.startswith("s3://") else Path(source) for source in sources]


def described(slides: Sequence[Slide], table: pd.DataFrame | None, classes: Sequence[str]) -> list[Item]:
    items = {slide.slide_id: Item(slide) for slide in slides}
    if table is not None:
        matched = match_slides(table.slide_id, slides)
        if not any(matched):
            raise SlideopsError("No id in the table names a slide of this batch. Check its slide column.")
        for slide, label, row in zip(matched, respelled(table.label, classes), table.itertuples(), strict=True):
            if slide:
                scaled = replace(slide, mpp=None if pd.isna(row.mpp) else row.mpp)
                items[slide.slide_id] = Item(scaled, row.patient_id, label, row.site)
    return list(items.values())


def _downloaded(uri: str, downloads: Path) -> Path:
    prefix, folder = s3.Address.parse(uri), downloads / digest_of(uri)
    objects = s3.objects_under(prefix)
    if not objects:
        raise SlideopsError(f"There is nothing at {uri}. Check the address.")
    indexes = tuple(item.address.key[:-5] + "/" for item in objects if item.address.key.lower().endswith(".mrxs"))
    wanted = [item for item in objects if is_slide_name(item.address.key) or item.address.key.startswith(indexes)]

    def path_of(item: s3.Object) -> Path:
        # A key is anyone's text, and must not climb out of the folder.
        parts = PurePosixPath(item.address.key).parts
        return folder.joinpath(*(file_name(part) if part in ("..", "/") else part for part in parts))

    def fetch(item: s3.Object) -> None:
        path, modified = path_of(item), int(item.modified.timestamp()) * 10**9
        if not (path.exists() and (path.stat().st_size, path.stat().st_mtime_ns) == (item.size, modified)):
            s3.download(item.address, path, modified)

    folder.mkdir(parents=True, exist_ok=True)
    needed, free = sum(item.size for item in wanted if not path_of(item).exists()), shutil.disk_usage(folder).free
    if needed > free:
        raise SlideopsError(
            f"{uri} holds {needed / 1e9:.1f} GB of slides, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or score a narrower prefix."
        )
    with ThreadPoolExecutor(8) as threads:
        list(tracked("Downloading", threads.map(fetch, wanted), wanted))
    return folder
