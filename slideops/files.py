"""Writing files so that no reader ever sees half of one, and naming things by their content."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import xxhash

WORK_FOLDER = ".slideops"  # in a study or a batch's results, for all that is slideops's own business
_PARTIAL = ".partial-"
_LONGEST_NAME = 200  # bytes; file systems allow 255, and a suffix follows


@contextmanager
def written(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex}")  # with no suffix, for no pattern to match
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    with written(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sweep_partials(folder: Path) -> None:
    """Clear what a killed run left half written. Only the holder of the folder's lock may call this."""
    for partial in list(folder.rglob(f"{_PARTIAL}*")):
        remove(partial)


def file_name(text: str) -> str:
    """A user's id as one path component: as typed, unless a file system would read it otherwise."""
    name = "".join(quote(c, safe="") if c in '/\\%:*?"<>|' or c < " " else c for c in text)
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = f"{name[:40]}-{digest_of(text)}"
    return name


def digest_of(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=str).encode())


def digest_files(paths: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
