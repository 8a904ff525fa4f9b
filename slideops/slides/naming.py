"""Names tell which files count, and what their slides are called."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from ..errors import SlideopsError
from ..utils.files import WORK_FOLDER
from ..utils.names import readable
from ..utils.ownership import OwnFiles

SCANS = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu", ".czi", ".avs", ".dcm", ".dicom")
TIFFS = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".tf8", ".qptiff")
HEIF = (".heic", ".heif")
PHOTOS = (".jpeg", ".jpg", ".png", ".webp", ".bmp", ".jp2", ".j2k", ".jfif", ".avif", *HEIF)
_BIO_FORMATS = "QuPath or Bio-Formats' bfconvert, to OME-TIFF"
_ITS_MAKER = "the scanner's own software, to SVS or TIFF"
# Each is a slide all the same, and fails with its format's name and the way to convert it.
UNREADABLE = {
    ".vsi": ("Olympus VSI", _BIO_FORMATS),
    ".oir": ("Olympus OIR", _BIO_FORMATS),
    ".nd2": ("Nikon ND2", _BIO_FORMATS),
    ".lif": ("Leica LIF", _BIO_FORMATS),
    ".zvi": ("Zeiss ZVI", _BIO_FORMATS),
    ".isyntax": ("Philips iSyntax", "Philips' software or isyntax2raw and raw2ometiff, to TIFF"),
    ".i2syntax": ("Philips iSyntax 2", _ITS_MAKER),
    ".kfb": ("KFBIO KFB", _ITS_MAKER),
    ".sdpc": ("Sqray SDPC", _ITS_MAKER),
    ".mds": ("Motic MDS", _ITS_MAKER),
    ".mdsx": ("Motic MDSX", _ITS_MAKER),
    ".tmap": ("UNIC TMAP", _ITS_MAKER),
    ".tron": ("InteMedic TRON", _ITS_MAKER),
    ".zyp": ("ZYP", _ITS_MAKER),
    ".jxl": ("JPEG XL", "a photo editor, to PNG"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw"), ("camera raw", "a photo editor, to TIFF")),
}
NOT_THE_TISSUE = re.compile("label|macro|overview|preview|thumb", re.IGNORECASE)
_SLIDES = (*SCANS, *TIFFS, *PHOTOS, *UNREADABLE)
FEATURES = (".h5", ".hdf5", ".npy", ".pt")  # a file of a slide's features, which can stand for the slide
INDEXES = (".mrxs", ".vms", ".vmu")  # formats whose pixels lie in other files, named after the index
ANNOTATIONS = (".xml", ".geojson", ".json", ".annotations")
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_OF_A_STUDY = ("study.yaml", "data.dvc", "data", "mlruns")


def slide_id_of(name: str) -> str:
    """Return a file's name without its slide suffix. Other dots are part of the id."""
    suffix = next((s for s in _SLIDES + FEATURES if name.lower().endswith(s)), "")
    return unicodedata.normalize("NFC", readable(name[: len(name) - len(suffix)]))


def is_slide_name(name: str) -> bool:
    return name.lower().endswith(_SLIDES)


def may_be_dicom(name: str) -> bool:
    """On DICOM media a file has no suffix, or is named by a number with dots in it. DICOMDIR only lists them."""
    suffix = Path(name).suffix.lower()
    return (suffix in (".dcm", ".dicom", "") or suffix[1:].isdigit()) and Path(name).name.upper() != "DICOMDIR"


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
