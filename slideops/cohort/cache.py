"""DVC's cache and remote, used so that a kill or a full disk can tear nothing.

`dvc add` and `dvc checkout` delete each file before they link it, and rewrite data.dvc and their lock file in place.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile import load
from dvc_data.hashfile.build import build
from dvc_data.hashfile.checkout import checkout
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer

from ..errors import SlideopsError
from ..files import flush, written
from .dataset import SLIDES
from .study import Study

_REMOTE = "study"


class Cache:
    def __init__(self, study: Study, repo: Any) -> None:
        self._study, self._repo, self._objects = study, repo, repo.cache.local

    def version_of_data(self) -> str:
        return str(self._build()[2].oid).removesuffix(".dir")

    def holds(self, version: str) -> bool:
        return bool(self._objects.exists(f"{version}.dir"))

    def add_data(self) -> dict[str, object]:
        """Returns what data.dvc says of it."""
        staged, meta, tree = self._build()
        if transfer(staged, self._objects, {tree.hash_info}, shallow=False, hardlink=True).failed:
            raise SlideopsError(f"DVC could not write to {self._objects.path}. Check that the disk has room.")
        flush(Path(self._objects.oid_to_path(tree.oid)))
        _unlink_tables(self._study.data)
        return {"md5": tree.oid, "size": meta.size, "nfiles": meta.nfiles, "hash": "md5", "path": "data"}

    def push(self) -> None:
        """Every version that the remote lacks, such as those from before it was named."""
        with self._remote() as remote:
            for oid in [oid for oid in self._objects.all() if oid.endswith(".dir") and not remote.exists(oid)]:
                _copy_version(HashInfo("md5", oid), self._objects, remote)

    def export(self, version: str, folder: Path) -> None:
        name = HashInfo("md5", f"{version}.dir")
        if not self.holds(version) and self._repo.config["core"].get("remote"):
            with self._remote() as remote:
                if remote.exists(name.value):
                    _copy_version(name, remote, self._objects, verify=True)
        if not self.holds(version):
            raise SlideopsError(
                f"Data version {version} is not in this study's DVC cache or remote. "
                "Set services.dvc_remote in study.yaml, or copy .dvc/cache from the study that this one came from."
            )
        with written(folder) as partial:
            checkout(str(partial), self._repo.fs, load(self._objects, name), self._objects, state=self._repo.state)
            _unlink_tables(partial)

    def _build(self) -> tuple[Any, Any, Any]:
        return build(self._objects, str(self._study.data), self._repo.fs, "md5")

    @contextmanager
    def _remote(self) -> Iterator[Any]:
        try:
            yield self._repo.cloud.get_remote_odb()
        except Exception as error:  # each kind of remote has its own kinds of error
            raise SlideopsError(
                f"The DVC remote {self._study.settings.services.dvc_remote or ''} failed: {error}. "
                "Check the address and the credentials, and run again."
            ) from error


@contextmanager
def opened(study: Study) -> Iterator[Cache]:
    config: dict[str, Any] = {"core": {"site_cache_dir": str(study.work / "dvc")}}
    if remote := study.settings.services.dvc_remote:
        config["core"] |= {"remote": _REMOTE}
        config["remote"] = {_REMOTE: {"url": study.address_of(remote)}}
    if not (study.root / ".git").exists():
        config["core"] |= {"no_scm": True}
    try:
        with Repo(str(study.root), config=config) as repo:
            yield Cache(study, repo)
    except DvcException as error:
        raise SlideopsError(f"DVC failed: {error}{f' ({error.__cause__})' if error.__cause__ else ''}") from error


def _copy_version(name: HashInfo, source: Any, target: Any, verify: bool = False) -> None:
    """Its list of files goes last, so whoever has the list has the files."""
    if failed := transfer(source, target, {name}, shallow=False, verify=verify).failed:
        raise SlideopsError(f"{len(failed)} file(s) were not copied")


def _unlink_tables(data: Path) -> None:
    """People edit tables in place, which through a hard link would corrupt the cache."""
    for path in [file for entry in data.iterdir() if entry.name != SLIDES for file in [entry, *entry.rglob("*")]]:
        if path.is_file() and path.stat().st_nlink > 1:
            with written(path) as partial:
                shutil.copyfile(path, partial)
