"""Which files count, and what their slides are called."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..errors import SlideopsError
from ..files import WORK_FOLDER

SCANS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".czi", ".avs", ".dcm")
TIFFS = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8", ".qptiff")
PHOTOS = (".jpeg", ".jpg", ".png", ".webp", ".bmp", ".jp2")
ANNOTATIONS = (".xml", ".geojson", ".json", ".annotations")
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


def slide_id_of(name: str) -> str:
    """A file's name without its slide suffix. Other dots are part of the id."""
    suffix = next((s for s in SCANS + TIFFS + PHOTOS if name.lower().endswith(s)), "")
    return unicodedata.normalize("NFC", name[: len(name) - len(suffix)])


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(SCANS + TIFFS + PHOTOS)


def walk(source: Path, skipping: Path | None = None) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    seen = {skipping and skipping.resolve()}
    for folder, folders, names in os.walk(source, onerror=_unreadable, followlinks=True):
        seen.add(Path(folder).resolve())
        inner = (Path(folder, name) for name in sorted(folders) if is_wanted(name))
        # A study, or a batch's results, holds copies and pictures of slides that are not the lab's own.
        folders[:] = [path.name for path in inner if path.resolve() not in seen and not (path / WORK_FOLDER).is_dir()]
        yield from (Path(folder, name) for name in sorted(names) if is_wanted(name))


def _unreadable(error: OSError) -> None:
    raise SlideopsError(f"Cannot list {error.filename}: {error.strerror}.")


def is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
