"""The servers that slideops started are ended however slideops itself ends, `kill -9` included.

They inherit a unique variable. A watcher waits for its parent's pipe to close, and kills whatever carries it.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_MARK = "SLIDEOPS_CLEANUP"


@dataclass(frozen=True)
class Cleanup:
    folder: Path  # private, and removed at the end

    @property
    def environment(self) -> dict[str, str]:
        # Ray's processes would otherwise write their titles over their environment.
        return {_MARK: str(self.folder), "SPT_NOENV": "1"}


@contextmanager
def cleaned_up(under: str = "/tmp") -> Iterator[Cleanup]:
    folder = Path(under, f"so-{secrets.token_hex(4)}")  # short, as the paths of Ray's sockets must be
    environment = {name: value for name, value in os.environ.items() if name != _MARK}
    command = [sys.executable, "-P", __file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True):
        folder.mkdir(mode=0o700)  # only now is there someone to remove it
        yield Cleanup(folder)


@contextmanager
def scratch_space() -> Iterator[None]:
    """Wrap a whole process, so that its temporary files, which hold models and features, do not outlive it."""
    with cleaned_up(before := tempfile.gettempdir()) as cleanup:
        tempfile.tempdir = str(cleanup.folder)
        try:
            yield
        finally:
            tempfile.tempdir = before


def spare_children() -> None:
    """Let this process's children end by themselves: git, if killed, would leave its index locked."""
    os.environ.pop(_MARK, None)


def _clean_up(folder: str) -> None:
    sys.stdin.buffer.read()
    while marked := [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == folder]:
        for process in marked:
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(sys.argv[1])
