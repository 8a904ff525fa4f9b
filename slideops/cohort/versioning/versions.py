"""DVC holds the content of each data version, and data.dvc names the current one."""

import hmac
import os
import re
import subprocess
from pathlib import Path, PurePath

import yaml
from filelock import BaseFileLock, FileLock

from ...errors import SlideopsError
from ...utils.files import WORK_FOLDER, remove, sweep_partials, write_text
from ...utils.logging import log
from ..dataset import LABELS, belongs_to
from ..study import COMPARISON_PAGE, SETTINGS_FILE, Study
from .forgotten import REWRITTEN, successor

POINTER = "data.dvc"
_OWN_FILES = (SETTINGS_FILE, POINTER, REWRITTEN, ".gitignore", ".dvc/config", ".dvc/.gitignore")


def pinned_version(study: Study) -> str | None:
    pointer = study.root / POINTER
    return (
        str(yaml.safe_load(pointer.read_bytes())["outs"][0]["md5"]).removesuffix(".dir") if pointer.exists() else None
    )


def past_versions(study: Study) -> set[str]:
    """Return every version that data.dvc has ever named."""
    changes = (
        _git(study, "log", "--all", "--patch", "--format=", "--", POINTER) if (study.root / ".git").exists() else ""
    )
    return set(re.findall(r"md5: (\w+)\.dir", changes)) | set(filter(None, [pinned_version(study)]))


def data_lock(study: Study) -> BaseFileLock:
    """It is held to change data/, and to read it from outside the study's own lock."""
    return FileLock(study.work / "data.lock", is_singleton=True)


def record_version(study: Study) -> str:
    """Version data/ as it is. Doing so again, after a kill or with nothing changed, is harmless."""
    from .cache import opened

    with opened(study) as cache:
        write_text(study.root / POINTER, yaml.safe_dump({"outs": [cache.add_data()]}, sort_keys=False))
        version = pinned_version(study)
        assert version
        commit(study, f"Data version {version}")
        if study.settings.services.dvc_remote:
            cache.synchronise()
    return version


def restore_data(study: Study) -> None:
    """Fill data/ from the cache or the remote, as a fresh clone must before any patient is given a side."""
    version = pinned_version(study)
    filled = (study.data / LABELS).exists()
    if not version or (filled and not study.is_clone_away_from_its_lab):
        return
    from .cache import opened

    with data_lock(study), opened(study) as cache:
        # After `git pull`, a clone's data/ is an earlier version. If it is no version, it holds the user's edits.
        filled = (study.data / LABELS).exists()  # another run may have filled it while this waited for the lock
        if filled and ((held := cache.version_of(study.data)) == version or not cache.holds(held)):
            return
        log.info("Restoring data version %s", version)
        remove(restored := study.work / "versions" / "restored")
        cache.export(version, restored)
        if study.data.exists():
            remove(replaced := restored.with_name("replaced"))
            study.data.replace(replaced)
        restored.replace(study.data)
        remove(restored.with_name("replaced"))


def folder_of(study: Study, version: str) -> Path:
    """Return data/, unless a killed run or an edit has left it unlike that version."""
    from .cache import opened

    with opened(study) as cache:
        if cache.version_of(study.data) == version:
            return study.data
    return export_version(study, version)


def export_version(study: Study, version: str) -> Path:
    """Return a folder that holds the data exactly as it was, leaving data/ alone."""
    from .cache import opened

    folder = study.work / "versions" / version
    with data_lock(study), opened(study) as cache:
        sweep_partials(folder.parent)
        if not (folder.exists() and cache.version_of(folder) == version):
            remove(folder)
            cache.export(version, folder)
    return folder


def export_slides(study: Study, version: str, names: set[str], folder: Path) -> None:
    """Copy some of a version's slides, with their annotations, out of the cache or the remote."""
    from .cache import opened

    with data_lock(study), opened(study) as cache:
        cache.export_some(
            successor(study, version), lambda path: len(path.parts) > 1 and belongs_to(path, names), folder
        )


def labels_of_version(study: Study, version: str) -> bytes:
    from .cache import opened

    with opened(study) as cache:
        return cache.read(cache.files(successor(study, version))[PurePath(LABELS)])


def secret_of(study: Study, version: str) -> bytes:
    """Return the key of the marks that stand for patients in the models of this version.

    It comes from the hashes of all the version's files. So whoever has the data has it, and git and MLflow never do.
    """
    kept = study.work / "secrets" / version
    if kept.exists():
        return bytes.fromhex(kept.read_text())
    from .cache import opened

    with opened(study) as cache:
        secret = hmac.digest(cache.listing(version), f"marks of {study.settings.id}".encode(), "sha256")
    if study.writable:
        write_text(kept, secret.hex())
    return secret


def create_repository(study: Study) -> None:
    if not (study.root / ".git").exists():
        _git(study, "init", "--quiet")
    ignore = study.root / ".gitignore"
    kept = ignore.read_text(encoding="utf-8") if ignore.exists() else ""
    write_text(ignore, f"{kept}\n/{WORK_FOLDER}/\n/data\n/lab/\n/results/\n/{COMPARISON_PAGE}\n".lstrip())
    # All that `dvc init` writes. Links keep one copy of each slide between data/ and the cache.
    write_text(study.root / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    write_text(
        study.root / ".dvc/config",
        '[core]\n    analytics = false\n    check_update = false\n[cache]\n    type = "reflink,hardlink,copy"\n',
    )
    commit(study, "Start the study")


def commit(study: Study, message: str) -> None:
    """Commit only the study's own files, whatever else the user has changed or staged."""
    if not (study.root / ".git").exists():
        return  # an unpacked archive of a study still versions its data, without a history
    files = [name for name in _OWN_FILES if (study.root / name).exists()]
    if _git(study, "status", "--porcelain", "--", *files):
        _git(study, "add", "--force", "--", *files)
        known = _git(study, "config", "--default", "", "user.email").strip()
        author = [] if known else ["-c", "user.name=slideops", "-c", "user.email=slideops@localhost"]
        _git(study, *author, "commit", "--quiet", "--message", message, "--", *files)


def _git(study: Study, *arguments: str) -> str:
    # In a session of its own and never killed, so that stopping slideops cannot leave git's index locked.
    command = ["git", "-c", "core.fsync=all", *_trust(study), *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=study.root, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True
    ) as git:
        output, complaint = git.communicate()
    if git.returncode:
        raise SlideopsError(f"git failed in {study.root}: {complaint.strip()}")
    return output


def _trust(study: Study) -> list[str]:
    """The root of a volume is the system's, which makes git doubt even a repository that this user made in it."""
    repository = study.root / ".git"
    is_ours = repository.exists() and repository.stat().st_uid == os.geteuid()
    return ["-c", f"safe.directory={study.root}"] if is_ours else []
