"""Slides on S3 are brought to where a batch can read them."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from ...errors import SlideopsError
from ...slides.dicom import series_of
from ...slides.naming import INDEXES, is_feature_name, is_slide_name, may_be_dicom
from ...utils import s3
from ...utils.files import file_name, require_room
from ...utils.hashing import digest_of
from ...utils.logging import tracked


def local_sources(sources: Sequence[str], downloads: Path) -> list[Path]:
    """Return each source as a path. What is on S3 is downloaded, unless an unfinished batch has done so already."""
    return [_downloaded(source, downloads) if source.startswith("s3://") else Path(source) for source in sources]


def _downloaded(uri: str, downloads: Path) -> Path:
    folder = downloads / digest_of(uri)
    objects = s3.objects_at(uri)
    if not objects:
        raise SlideopsError(f"There is nothing at {uri}. Check the address.")
    one_file = objects[0].uri == uri
    wanted = objects + _companions(uri) if one_file else _slide_files(objects)

    def path_of(item: s3.Object) -> Path:
        # A key is anyone's text, and must not climb out of the folder.
        parts = PurePosixPath(item.uri.removeprefix("s3://")).parts
        return folder.joinpath(*(file_name(part) if part == ".." else part for part in parts))

    def fetch(item: s3.Object) -> None:
        path = path_of(item)
        if not (path.exists() and (path.stat().st_size, path.stat().st_mtime_ns) == (item.size, item.modified_ns)):
            s3.download(item.uri, path, item.modified_ns)

    folder.mkdir(parents=True, exist_ok=True)
    size = sum(item.size for item in wanted if not path_of(item).exists())
    require_room(folder, size, f"Downloading {uri}", "score a narrower prefix")
    with ThreadPoolExecutor(8) as threads:
        list(tracked("Downloading", threads.map(fetch, wanted), wanted))
    named = path_of(objects[0] if one_file else s3.Object(uri, 0, 0))
    for stale in set(filter(Path.is_file, folder.rglob("*"))) - set(map(path_of, wanted)):
        stale.unlink()  # an unfinished batch fetched it, and it has left the bucket since
    if not one_file:
        named.mkdir(parents=True, exist_ok=True)
    return named


def _slide_files(objects: Sequence[s3.Object]) -> list[s3.Object]:
    stems = tuple(item.uri.rpartition(".")[0] for item in objects if item.uri.lower().endswith(INDEXES))
    kinds = (is_slide_name, is_feature_name, may_be_dicom)
    return [item for item in objects if any(kind(item.uri) for kind in kinds) or item.uri.startswith(stems)]


def _companions(uri: str) -> list[s3.Object]:
    """Return the other files of a slide that is named by one of its files."""
    stem, _, suffix = uri.rpartition(".")
    if suffix.lower() == "mrxs":
        return s3.objects_under(stem)
    if not (may_be_dicom(uri) or suffix.lower() in ("vms", "vmu")):
        return []
    beside = [item for item in s3.objects_under(uri.rpartition("/")[0], recursive=False) if item.uri != uri]
    if not may_be_dicom(uri):
        return [item for item in beside if item.uri.startswith(stem)]
    series = _series_at(uri)
    return [item for item in beside if series and may_be_dicom(item.uri) and _series_at(item.uri) == series]


def _series_at(uri: str) -> str | None:
    return series_of(io.BytesIO(s3.head_of(uri)))
