import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..digests import digest_files, digest_of


@dataclass(frozen=True)
class Slide:
    """Where a slide is, and what its owner says of it. Nothing is opened."""

    slide_id: str
    path: Path
    parts: tuple[Path, ...] = ()  # its other files, for formats such as DICOM and MRXS
    mpp: float | None = None  # from the label table: overrides the file's own scale
    default_mpp: float | None = None  # from --mpp: for a file that has no scale
    annotations: Path | None = None
    digest: str = ""  # of its content, once known
    folders: tuple[str, ...] = ()  # those between the folder that was scanned and the slide

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.parts)

    @property
    def bytes(self) -> int:
        return sum(size for _, size, _ in _statuses(self.files))

    @property
    def stamp(self) -> str:
        """Changes when the files do, at no cost of reading them."""
        return digest_of(_statuses(self.files))

    @property
    def stated(self) -> tuple[object, ...]:
        """Changes with whatever, beside its pixels, can change what is made of it."""
        return self.mpp, self.default_mpp, self.annotations and digest_of(_statuses([self.annotations]))

    def changed_within(self, seconds: float) -> bool:
        """By the time of any change, which a copy that keeps the original's date cannot set back."""
        return seconds > 0 and any(time.time() - file.stat().st_ctime < seconds for file in self.files if file.exists())

    def with_digest(self) -> "Slide":
        return self if self.digest else replace(self, digest=digest_files(self.files))


def _statuses(files: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """A file that has gone is left for its reader to report."""
    return [(file, (s := file.stat()).st_size, s.st_mtime_ns) for file in files if file.exists()]
