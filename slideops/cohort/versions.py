"""Data versions: DVC holds the content, and git the history of data.dvc."""

import subprocess
from pathlib import Path

import yaml
from filelock import BaseFileLock, FileLock

from ..errors import SlideopsError
from ..files import WORK_FOLDER, remove, sweep_partials, write_text
from ..progress import log
from .dataset import LABELS
from .study import SETTINGS_FILE, Study

POINTER = "data.dvc"
_OWN_FILES = (SETTINGS_FILE, POINTER, ".gitignore", ".dvc/config", ".dvc/.gitignore")


def create_repository(study: Study) -> None:
    if not (study.root / ".git").exists():
        _git(study, "init", "--quiet")
    ignore = study.root / ".gitignore"
    kept = ignore.read_text(encoding="utf-8") if ignore.exists() else ""
    write_text(ignore, f"{kept}\n/{WORK_FOLDER}/\n/data\n/lab/\n/results/\n".lstrip())
    # All that `dvc init` writes. Links keep one copy of each slide between data/ and the cache.
    write_text(study.root / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    write_text(
        study.root / ".dvc/config",
        '[core]\n    analytics = false\n    check_update = false\n[cache]\n    type = "reflink,hardlink,copy"\n',
    )
    commit(study, "Start the study")


def pinned_version(study: Study) -> str | None:
    pointer = study.root / POINTER
    return (
        str(yaml.safe_load(pointer.read_bytes())["outs"][0]["md5"]).removesuffix(".dir") if pointer.exists() else None
    )


def data_lock(study: Study) -> BaseFileLock:
    """Held to change data/, and to read it from outside the study's own lock."""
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
            cache.push()
    return version


def restore_data(study: Study) -> None:
    """Fill data/ from the cache or the remote, as a fresh clone must before any patient is given a side."""
    version, filled = pinned_version(study), (study.data / LABELS).exists()
    if not version or (filled and not study.is_clone_away_from_its_lab):
        return
    from .cache import opened

    with data_lock(study), opened(study) as cache:
        # After `git pull`, a clone's data/ is an earlier version. If it is no version, it holds the user's edits.
        if (study.data / LABELS).exists() and ((held := cache.version_of_data()) == version or not cache.holds(held)):
            return
        log.info("Restoring data version %s", version)
        remove(restored := study.work / "versions" / "restored")
        export_version(study, version, restored)
        if study.data.exists():
            remove(replaced := restored.with_name("replaced"))
            study.data.replace(replaced)
        restored.replace(study.data)
        remove(restored.with_name("replaced"))


def folder_of(study: Study, version: str) -> Path:
    """data/, unless a killed run or an edit has left it unlike that version."""
    from .cache import opened

    with opened(study) as cache:
        if cache.version_of_data() == version:
            return study.data
    if not (folder := study.work / "versions" / version).exists():
        export_version(study, version, folder)
    return folder


def export_version(study: Study, version: str, folder: Path) -> None:
    """The data exactly as it was, leaving data/ alone."""
    from .cache import opened

    with data_lock(study), opened(study) as cache:
        sweep_partials(study.work / "versions")
        cache.export(version, folder)


def commit(study: Study, message: str) -> None:
    """Only the study's own files, whatever else the user has changed or staged."""
    if not (study.root / ".git").exists():
        return  # an unpacked archive of a study still versions its data, without a history
    files = [name for name in _OWN_FILES if (study.root / name).exists()]
    if _git(study, "status", "--porcelain", "--", *files):
        _git(study, "add", "--force", "--", *files)
        known = subprocess.run(["git", "config", "user.email"], cwd=study.root, capture_output=True, check=False).stdout
        author = [] if known else ["-c", "user.name=slideops", "-c", "user.email=slideops@localhost"]
        _git(study, *author, "commit", "--quiet", "--message", message, "--", *files)


def _git(study: Study, *arguments: str) -> str:
    # In a session of its own and never killed, so that stopping slideops cannot leave git's index locked.
    command, pipe = ["git", *arguments], subprocess.PIPE
    with subprocess.Popen(command, cwd=study.root, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as git:
        output, complaint = git.communicate()
    if git.returncode:
        raise SlideopsError(f"git failed in {study.root}: {complaint.strip()}")
    return output
