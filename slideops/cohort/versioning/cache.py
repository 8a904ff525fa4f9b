"""DVC's cache and remote are used so that a kill or a full disk can tear nothing, and each mends the other.

`dvc add` and `dvc checkout` delete each file before they link it, and rewrite data.dvc and their lock file in place.
DVC's own transfers pass over files that are missing or corrupt, so here each copy is checked where it should be.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile import load
from dvc_data.hashfile.build import build
from dvc_data.hashfile.checkout import checkout
from dvc_data.hashfile.db import HashFileDB
from dvc_data.hashfile.db.local import LocalHashFileDB
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer
from dvc_data.hashfile.tree import Tree
from dvc_objects.errors import ObjectFormatError

from ...errors import SlideopsError
from ...utils.files import atomic_write, flush, remove
from ...utils.logging import log
from ...utils.names import counted
from ..dataset import SLIDES
from ..study import Study
from .forgotten import rewritten

_REMOTE = "study"


class Cache:
    def __init__(self, study: Study, repo: Any) -> None:
        self._study = study
        self._repo = repo
        self._objects = repo.cache.local

    def version_of(self, folder: Path) -> str:
        return str(self._build(folder)[2].oid).removesuffix(".dir")

    def holds(self, version: str) -> bool:
        return bool(self._intact(self._objects, {f"{version}.dir"}))

    def add_data(self) -> dict[str, object]:
        """Returns what data.dvc says of it."""
        staged, meta, tree = self._build(self._study.data)
        needed = {tree.oid, *(hashed.value for _, _, hashed in tree)}
        if absent := needed - self._intact(self._objects, needed):
            transfer(staged, self._objects, {tree.hash_info}, shallow=False, hardlink=True)
            if absent - self._intact(self._objects, absent):
                raise SlideopsError(f"DVC could not write to {self._objects.path}. Check that the disk has room.")
        flush(Path(self._objects.oid_to_path(tree.oid)))
        _unlink_tables(self._study.data)
        return {"md5": tree.oid, "size": meta.size, "nfiles": meta.nfiles, "hash": "md5", "path": "data"}

    def synchronise(self) -> None:
        """Give the remote and the cache each file that the other has, of every version that the cache lists."""
        lists = {f"{version}.dir" for version in self._versions() - rewritten(self._study).keys()}
        files = {oid: set(self.files(oid.removesuffix(".dir")).values()) for oid in lists}
        needed = set[str]().union(*files.values())
        here = self._intact(self._objects, needed)
        with self._remote() as remote:
            there = self._intact(remote, needed | lists)
            here |= self._copy(needed & there - here, remote, self._objects)
            there |= self._push(here - there, remote)
            # A version's list goes last, so whoever has the list has the files.
            self._push({oid for oid in lists - there if files[oid] <= there}, remote)
        for oid in sorted(oid for oid in lists if not files[oid] <= there):
            log.warning(self._lost(oid.removesuffix(".dir"), files[oid] - there))

    def listing(self, version: str) -> bytes:
        """Return the version's list of its files and their hashes, from wherever it is whole."""
        oid = f"{version}.dir"
        if not self._fetch({oid}):
            raise SlideopsError(
                f"Data version {version} is not in this study's DVC cache or remote. "
                "Set services.dvc_remote in study.yaml, or copy .dvc/cache from the study that this one came from."
            )
        return Path(self._objects.oid_to_path(oid)).read_bytes()

    def export(self, version: str, folder: Path) -> None:
        self._require(version, set(self.files(version).values()))
        tree = load(self._objects, HashInfo("md5", f"{version}.dir"))
        with atomic_write(folder) as partial:
            checkout(str(partial), self._repo.fs, tree, self._objects, state=self._repo.state)
            _unlink_tables(partial)

    def export_some(self, version: str, wanted: Callable[[PurePath], bool], folder: Path) -> None:
        files = {name: oid for name, oid in self.files(version).items() if wanted(name)}
        self._require(version, set(files.values()))
        for name, oid in files.items():
            with atomic_write(folder / name) as partial:
                shutil.copy2(self._objects.oid_to_path(oid), partial)

    def obtainable(self, versions: Iterable[str]) -> set[str]:
        """Return the cache's versions, once the remote has supplied any of these that it lacks."""
        self._fetch({f"{version}.dir" for version in versions})
        return self._versions()

    def read(self, oid: str) -> bytes:
        if not self._fetch({oid}):
            raise SlideopsError("A table of an earlier data version is lost. Restore .dvc/cache from a backup.")
        return Path(self._objects.oid_to_path(oid)).read_bytes()

    def link(self, files: Mapping[PurePath, str], folder: Path) -> None:
        """Make those of the files that can be had readable under their own names."""
        here = self._fetch(set(files.values()))
        folder.mkdir(parents=True)
        for name, oid in files.items():
            if oid in here:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).symlink_to(self._objects.oid_to_path(oid))

    def add_bytes(self, content: bytes, suffix: str = "") -> str:
        oid = hashlib.md5(content, usedforsecurity=False).hexdigest() + suffix
        with atomic_write(Path(self._objects.oid_to_path(oid))) as partial:
            partial.write_bytes(content)
        return oid

    def add_version(self, files: Mapping[PurePath, str]) -> str:
        tree = Tree.from_list([{"relpath": name.as_posix(), "md5": oid} for name, oid in files.items()], "md5")
        return self.add_bytes(tree.as_bytes(), ".dir").removesuffix(".dir")

    def destroy_rewritten(self) -> None:
        """Remove what only the rewritten versions hold. Their lists go last, so a killed run can be repeated."""
        old = self._versions() & rewritten(self._study).keys()
        kept = {oid for version in self._versions() - old for oid in self.files(version).values()}
        doomed = sorted({oid for version in old for oid in self.files(version).values()} - kept)
        doomed += [f"{version}.dir" for version in old]
        if self._repo.config["core"].get("remote"):
            with self._remote() as remote:
                for oid in filter(self._intact(remote, set(doomed)).__contains__, doomed):
                    remote.delete(oid)
        # A run that was killed may have left files in the cache that no version lists.
        unlisted = {oid for oid in self._objects.all() if not oid.endswith(".dir")} - kept
        for oid in [*unlisted, *doomed]:
            remove(Path(self._objects.oid_to_path(oid)))

    def _versions(self) -> set[str]:
        lists = self._intact(self._objects, {oid for oid in self._objects.all() if oid.endswith(".dir")})
        return {oid.removesuffix(".dir") for oid in lists}

    def files(self, version: str) -> dict[PurePath, str]:
        return {PurePath(entry["relpath"]): entry["md5"] for entry in json.loads(self.listing(version))}

    def _require(self, version: str, oids: set[str]) -> None:
        if lost := oids - self._fetch(oids):
            raise SlideopsError(self._lost(version, lost))

    def _lost(self, version: str, oids: set[str]) -> str:
        names = sorted(str(name) for name, oid in self.files(version).items() if oid in oids)
        return (
            f"Data version {version} is not whole: there is no good copy of {counted(len(names), 'file')} in "
            f"the DVC cache or remote: {', '.join(names[:10])}. Restore .dvc/cache or the remote from a backup."
        )

    def _fetch(self, oids: set[str]) -> set[str]:
        """Return those that the cache holds, once the remote has supplied what it can."""
        here = self._intact(self._objects, oids)
        if here != oids and self._repo.config["core"].get("remote"):
            with self._remote() as remote:
                here |= self._copy(self._intact(remote, oids - here), remote, self._objects)
        return here

    def _push(self, oids: set[str], remote: Any) -> set[str]:
        if failed := oids - self._copy(oids, self._objects, remote):
            raise SlideopsError(f"{counted(len(failed), 'file')} did not arrive")
        return oids

    def _copy(self, oids: set[str], source: Any, target: Any) -> set[str]:
        """Return those that arrived whole."""
        if names := sorted(oids):
            paths = list(map(source.oid_to_path, names))
            verify = isinstance(target, LocalHashFileDB)
            target.add(paths, source.fs, names, check_exists=False, verify=verify)
        return self._intact(target, oids)

    def _intact(self, objects: Any, oids: set[str]) -> set[str]:
        """A file on a disk is hashed again if its size or time has changed, and removed if it is corrupt."""
        if not isinstance(objects, LocalHashFileDB):
            return set(objects.oids_exist(oids)) if oids else set()
        objects.state = self._repo.state
        whole = set()
        for oid in oids:
            with suppress(FileNotFoundError, ObjectFormatError):
                HashFileDB.check(objects, oid)  # its own `check` believes any file that is read-only
                whole.add(oid)
        return whole

    def _build(self, folder: Path) -> tuple[Any, Any, Any]:
        return build(self._objects, str(folder), self._repo.fs, "md5")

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
    # Without git, which the cache does not need, and which refuses a study at the root of a volume.
    config: dict[str, Any] = {"core": {"site_cache_dir": str(study.scratch / "dvc"), "no_scm": True}}
    if remote := study.settings.services.dvc_remote:
        config["core"] |= {"remote": _REMOTE}
        config["remote"] = {_REMOTE: {"url": study.address_of(remote)}}
    try:
        with Repo(str(study.root), config=config) as repo:
            yield Cache(study, repo)
    except DvcException as error:
        raise SlideopsError(f"DVC failed: {error}{f' ({error.__cause__})' if error.__cause__ else ''}") from error


def _unlink_tables(data: Path) -> None:
    """People edit tables in place, which through a hard link would corrupt the cache."""
    for path in [file for entry in data.iterdir() if entry.name != SLIDES for file in [entry, *entry.rglob("*")]]:
        if path.is_file() and path.stat().st_nlink > 1:
            with atomic_write(path) as partial:
                shutil.copyfile(path, partial)
