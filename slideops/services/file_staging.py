"""Staging sends values to another node together with the files that they name."""

import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from ..errors import SlideopsError
from ..utils import s3
from ..utils.files import Relocation
from ..utils.hashing import digest_of
from ..version import code_version

_TRANSFERS = 8


class Portable(Protocol):
    def relocated(self, move: Relocation) -> Self:
        """Return a copy in which each file or folder that another node needs, and no other, has been through `move`."""


@dataclass(frozen=True)
class _File:
    path: Path
    size: int
    modified_ns: int

    @property
    def key(self) -> str:
        return digest_of(self.path, self.size, self.modified_ns)


@dataclass(frozen=True)
class Staged[P: Portable]:
    values: Sequence[P]
    files: Sequence[_File]
    storage: str | None
    code: str

    def open(self, folder: Path) -> list[P]:
        """Return the values with their paths under `folder`, to which the files are fetched if they are not there."""
        if self.code != code_version():
            raise SlideopsError(f"A node has slideops {code_version()}, not {self.code}. Install the same on all.")

        def local(path: Path) -> Path:
            return folder / path.relative_to("/") if self.storage else path

        def fetch(file: _File) -> None:
            path = local(file.path)
            if not self.storage and not path.exists():
                raise SlideopsError(f"A node cannot see {path}. Share the disk, or set services.storage in study.yaml.")
            if self.storage and not (path.exists() and path.stat().st_mtime_ns == file.modified_ns):
                s3.download(f"{self.storage}/{file.key}", path, file.modified_ns)

        with ThreadPoolExecutor(_TRANSFERS) as threads:
            list(threads.map(fetch, self.files))
        return [value.relocated(local) for value in self.values]


class FileStager:
    """With no storage, the nodes are taken to share the disk."""

    def __init__(self, storage: str | None) -> None:
        self._storage = storage and storage.rstrip("/")

    def stage[P: Portable](self, values: Sequence[P], once: bool = False) -> Staged[P]:
        """The files stay on the storage for later runs, unless they are needed only once."""
        paths: dict[Path, Path] = {}
        values = [value.relocated(lambda path: paths.setdefault(path, path)) for value in values]
        named = [file for path in paths for file in [path, *path.rglob("*")] if "__pycache__" not in file.parts]
        files = [_File(file, file.stat().st_size, file.stat().st_mtime_ns) for file in named if file.is_file()]
        if not self._storage:
            return Staged(values, files, None, code_version())
        place = f"{self._storage}/transit/{uuid.uuid4().hex}" if once else f"{self._storage}/parcels"
        sent = set() if once else self._kept
        new = [file for file in files if file.key not in sent]
        with ThreadPoolExecutor(_TRANSFERS) as threads:
            list(threads.map(s3.upload, [file.path for file in new], [f"{place}/{file.key}" for file in new]))
        sent.update(file.key for file in new)
        return Staged(values, files, place, code_version())

    @cached_property
    def _kept(self) -> set[str]:
        return {item.uri.rpartition("/")[2] for item in s3.objects_under(f"{self._storage}/parcels")}
