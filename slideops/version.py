from functools import cache
from pathlib import Path

from .utils.hashing import digest_files, digest_of

VERSION = "0.2.0"

PACKAGE = Path(__file__).parent


def source_files(package: Path = PACKAGE) -> list[Path]:
    return sorted(file for file in package.rglob("*") if file.suffix in (".py", ".yaml"))


@cache
def code_version() -> str:
    """It tells any two states of the code apart, with or without git."""
    files = source_files()
    return f"{VERSION}+{digest_of([file.relative_to(PACKAGE) for file in files], digest_files(files))[:12]}"
