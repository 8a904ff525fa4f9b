"""Sends a value to another node together with every file that it names."""

import io
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import SlideopsError
from ..utils.hashing import digest_of
from ..version import code_version
from . import s3

T = TypeVar("T")

_TRANSFERS = 8


@dataclass(frozen=True)
class _File:
    path: Path
    size: int
    modified_ns: int

    @property
    def key(self) -> str:
        return digest_of(self.path, self.size, self.modified_ns)


@dataclass(frozen=True)
class Staged(Generic[T]):
    """Pickled, as all that Ray sends between its nodes is."""

    content: bytes
    files: tuple[_File, ...]
    storage: str | None
    code: str

    def open(self, folder: Path) -> T:
        """The value, with its paths moved under `folder`, to which the files are fetched if they are not there."""
        if self.code != code_version():
            raise SlideopsError(f"A node has slideops {code_version()}, not {self.code}. Install the same on all.")
        root = folder if self.storage else Path("/")

        def local(path: Path) -> Path:
            return root / path.relative_to("/")

        def fetch(file: _File) -> None:
            path = local(file.path)
            if not self.storage and not path.exists():
                raise SlideopsError(f"A node cannot see {path}. Share the disk, or set services.storage in study.yaml.")
            if self.storage and not (path.exists() and path.stat().st_mtime_ns == file.modified_ns):
                s3.download(f"{self.storage}/{file.key}", path, file.modified_ns)

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, path: str) -> Path:
                return local(Path(path))

        with ThreadPoolExecutor(_TRANSFERS) as threads:
            list(threads.map(fetch, self.files))
        value: T = Unpacker(io.BytesIO(self.content)).load()
        return value

    def discard(self) -> None:
        """For one that was packed `once`."""
        if self.storage:
            s3.remove_under(self.storage)


class FileStager:
    """With no storage, the nodes are taken to share the disk."""

    def __init__(self, storage: str | None) -> None:
        self._storage = storage and storage.rstrip("/")

    def pack(self, value: T, once: bool = False) -> Staged[T]:
        """Its files stay on the storage for later runs, unless they are needed only once."""
        paths: set[Path] = set()

        class Packer(pickle.Pickler):
            def persistent_id(self, item: Any) -> str | None:
                if isinstance(item, Path) and item.is_absolute():
                    paths.add(item)
                    return str(item)
                return None

        Packer(content := io.BytesIO()).dump(value)
        named = [file for path in paths for file in [path, *path.rglob("*")] if "__pycache__" not in file.parts]
        files = [_File(file, (s := file.stat()).st_size, s.st_mtime_ns) for file in named if file.is_file()]
        place = self._storage and (
            f"{self._storage}/transit/{uuid.uuid4().hex}" if once else f"{self._storage}/parcels"
        )
        if place:
            sent = set() if once else self._kept
            new = [file for file in files if file.key not in sent]
            with ThreadPoolExecutor(_TRANSFERS) as threads:
                list(threads.map(s3.upload, [file.path for file in new], [f"{place}/{file.key}" for file in new]))
            sent.update(file.key for file in new)
        return Staged(content.getvalue(), tuple(files), place, code_version())

    @cached_property
    def _kept(self) -> set[str]:
        return {item.uri.rpartition("/")[2] for item in s3.objects_under(f"{self._storage}/parcels")}
