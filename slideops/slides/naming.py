"""Names tell which files count, and what their slides are called."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..errors import SlideopsError
from ..utils.files import WORK_FOLDER
from ..utils.names import readable
from ..utils.ownership import OwnFiles

SCANS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".czi", ".avs", ".dcm")
TIFFS = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8", ".qptiff")
PHOTOS = (".jpeg", ".jpg", ".png", ".webp", ".bmp", ".jp2")
FEATURES = (".h5", ".hdf5", ".npy", ".pt")  # a file of a slide's features, which can stand for the slide
INDEXES = (".mrxs", ".vms", ".vmu")  # formats whose pixels lie in other files, named after the index
ANNOTATIONS = (".xml", ".geojson", ".json", ".annotations")
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_OF_A_STUDY = ("study.yaml", "data.dvc", "data", "mlruns")


def slide_id_of(name: str) -> str:
    """Return a file's name without its slide suffix. Other dots are part of the id."""
    suffix = next((s for s in SCANS + TIFFS + PHOTOS + FEATURES if name.lower().endswith(s)), "")
    return unicodedata.normalize("NFC", readable(name[: len(name) - len(suffix)]))


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(SCANS + TIFFS + PHOTOS)


def is_feature_name(name: str) -> bool:
    return name.lower().endswith(FEATURES)


def walk(source: Path) -> Iterator[Path]:
    """Yield every file under a folder, less clutter and what slideops itself put there."""
    if not source.is_dir():
        yield source
        return
    passed_over = set[Path]()
    for top, folders, names in os.walk(source, onerror=_unreadable, followlinks=True):
        folder = Path(top)
        real = Path(top).resolve()
        passed_over |= {real, *_written_by_slideops(real)}
        folders[:] = [
            name for name in sorted(folders) if is_wanted(name) and (real / name).resolve() not in passed_over
        ]
        yield from (folder / name for name in sorted(names) if is_wanted(name) and real / name not in passed_over)


def _written_by_slideops(folder: Path) -> set[Path]:
    """A study holds copies of slides, and results hold pictures of them. Neither are the lab's own."""
    own = OwnFiles(folder).listed() if (folder / WORK_FOLDER).is_dir() else set()
    if (folder / "study.yaml").exists() and (folder / ".dvc").is_dir():
        own |= {folder / name for name in _OF_A_STUDY}
    return own


def _unreadable(error: OSError) -> None:
    raise SlideopsError(f"Cannot list {error.filename}: {error.strerror}.")


def is_wanted(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
