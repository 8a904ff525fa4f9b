"""Files are written so that no reader ever sees half of one, and no two writers meet."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from ..errors import SlideopsError
from .hashing import digest_of

WORK_FOLDER = ".slideops"  # in a study or a batch's results, for all that is slideops's own business
_PARTIAL = ".partial-"
_PARTIALS = _PARTIAL + "[0-9a-f]" * 32
_IN_USE = ".in-use"
_SPARE_BYTES = 200_000_000
_LONGEST_NAME = 200  # bytes; file systems allow 255, and a suffix follows

Relocation = Callable[[Path], Path]  # from where a file is on this machine to where it is on another


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex}")  # with no suffix, for no pattern to match
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        remove(partial)


def flush(path: Path) -> None:
    """Put a file, or a folder's files, on the disk. After a power cut a name could otherwise stand for no content."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sweep_partials(folder: Path) -> None:
    """Clear what a killed run left half written. The caller holds the folder's lock, or writers hold `in_use`."""
    with ExitStack() as stack, suppress(BlockingIOError):
        if (folder / _IN_USE).exists():
            fcntl.flock(stack.enter_context((folder / _IN_USE).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        for partial in list(folder.rglob(_PARTIALS)):
            remove(partial)


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Any number of writers may hold this at once, and meanwhile nobody sweeps the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _IN_USE).open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_SH)
        yield


@contextmanager
def try_lock(lock: Path, if_taken: str) -> Iterator[None]:
    """Refuse rather than wait. The system frees the lock of a killed run."""
    from filelock import FileLock, Timeout

    try:
        acquired = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise SlideopsError(if_taken) from None
    with acquired:
        yield


def is_writable(study: Path) -> bool:
    work = study / WORK_FOLDER
    places = [work, work / "prefect", work / "mlflow.db"] if work.exists() else [study]
    return all(os.access(place, os.W_OK) for place in places if os.access(place, os.F_OK))


def require_room(folder: Path, size: int, purpose: str, otherwise: str) -> None:
    needed, free = size + _SPARE_BYTES, shutil.disk_usage(folder).free
    if size and needed > free:
        raise SlideopsError(
            f"{purpose} needs {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            f"Make room, or {otherwise}."
        )


def file_name(text: str) -> str:
    """Return a user's id as one path component: as typed, unless a file system would read it otherwise."""
    name = "".join(quote(c, safe="") if c in '/\\%:*?"<>|' or c < " " else c for c in text)
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = f"{name[:40]}-{digest_of(text)}"
    return name
