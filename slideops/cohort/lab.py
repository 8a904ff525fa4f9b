"""The lab's slides lie in a folder or a bucket, and are only ever read.

A bucket is mirrored as a folder of stubs, so that its slides are found, matched and remembered as a folder's are.
Whoever needs their content gets copies, a few at a time.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from ..errors import LostSlideError
from ..slides.discovery import Found, find_slides, told_apart
from ..slides.naming import may_be_dicom
from ..slides.slide import Slide
from ..utils import s3
from ..utils.files import atomic_write, remove
from ..utils.hashing import digest_of
from ..utils.logging import log
from .file_index import FileIndex
from .study import Study

SLIDES_AT_ONCE = 16
_TOLD_BY_CONTENT = (".vms", ".vmu")  # as of DICOM, only their first bytes say which files belong together


def find_in(folder: Path, bucket: str | None, features: bool) -> Found:
    if bucket:
        _mirror(bucket, folder)
    found = find_slides([folder], features)
    return replace(found, slides=told_apart(found.slides))


@dataclass(frozen=True)
class Lab:
    study: Study

    @cached_property
    def found(self) -> Found:
        return find_in(self.study.lab, self.study.bucket, self.study.settings.imported_features)

    def fetched(self, slides: Sequence[Slide]) -> Iterator[list[Slide]]:
        """Yield the same slides in chunks that can be read. A chunk's files last until the next is asked for."""
        size = SLIDES_AT_ONCE if self.study.bucket else max(len(slides), 1)
        for start in range(0, len(slides), size):
            with tempfile.TemporaryDirectory() as folder:
                yield self.downloaded(slides[start : start + size], Path(folder))

    def downloaded(self, slides: Sequence[Slide], folder: Path) -> list[Slide]:
        if not self.study.bucket:
            return list(slides)
        stubs = self.study.lab
        listed = {file for slide in self.found.slides for file in slide.files}
        keys = {file: file.relative_to(stubs) for slide in slides for file in slide.files if file in listed}
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda key: s3.download(f"{self.study.bucket}/{key}", folder / key, 0), keys.values()))
        return [slide.relocated(lambda file: folder / keys[file] if file in keys else file) for slide in slides]

    def loss_of(self, slide: Slide) -> LostSlideError | None:
        """Return why this slide of a data version, or its download, is not what was versioned."""
        if not self.study.settings.in_place:
            return None
        if not all(file.exists() for file in slide.files):
            return LostSlideError(f"it is gone from {self.study.settings.slides}")
        if self._file_index.digested(slide).digest != slide.digest:
            return LostSlideError(f"its file in {self.study.settings.slides} has changed since it was versioned")
        return None

    @cached_property
    def _file_index(self) -> FileIndex:
        return FileIndex(self.study.shared)


def _mirror(bucket: str, folder: Path) -> None:
    objects = {item.uri.removeprefix(f"{bucket}/"): item for item in s3.objects_under(bucket)}
    for key in [key for key in objects if {"", ".", ".."} & set(key.split("/"))]:
        log.warning(f"{objects.pop(key).uri} is passed over, since its name could not be a file's.")
    folder.mkdir(0o700, parents=True, exist_ok=True)  # it names slides
    with FileLock(folder / ".lock"):
        for stub in {file for file in folder.rglob("[!.]*") if file.is_file()} - {folder / key for key in objects}:
            remove(stub)
        for key, item in objects.items():
            # S3 counts whole seconds, so the fraction is free to stand for the content.
            stamp = item.modified_ns + int(digest_of(item.size, item.etag), 16) % 10**6 * 1000
            if not (stub := folder / key).exists() or stub.stat().st_mtime_ns != stamp:
                with atomic_write(stub) as partial:
                    by_content = item.size and (may_be_dicom(key) or key.lower().endswith(_TOLD_BY_CONTENT))
                    partial.write_bytes(s3.head_of(item.uri) if by_content else b"")
                    os.utime(partial, ns=(stamp, stamp))
