"""Slides on S3, brought to where a batch can read them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from ..digests import digest_of
from ..errors import SlideopsError
from ..files import file_name, require_room
from ..progress import tracked
from ..services import s3
from ..slides.naming import is_slide_name


def local_sources(sources: Sequence[str], downloads: Path) -> list[Path]:
    """Each source as a path. What is on S3 is downloaded, unless an unfinished batch has done so already."""
    return [_downloaded(source, downloads) if source.startswith("s3://") else Path(source) for source in sources]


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
    size = sum(item.size for item in wanted if not path_of(item).exists())
    require_room(folder, size, f"Downloading {uri}", "score a narrower prefix")
    with ThreadPoolExecutor(8) as threads:
        list(tracked("Downloading", threads.map(fetch, wanted), wanted))
    return folder
