"""Data versions: DVC holds the content, and git the history of data.dvc."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..errors import SlideopsError
from ..files import write_text, written
from ..progress import log
from .dataset import LABELS, SLIDES
from .study import SETTINGS_FILE, WORK_FOLDER, Study

POINTER = "data.dvc"
_REMOTE = "study"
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


def record_version(study: Study) -> str:
    """Version data/ as it is. Doing so again, after a kill or with nothing changed, is harmless."""
    with _dvc(study) as repo:
        repo.add(str(study.data))
        _unlink_tables(study, repo)
    version = pinned_version(study)
    assert version
    commit(study, f"Data version {version}")
    if study.settings.services.dvc_remote:
        with _dvc(study) as repo:
            repo.push(str(study.root / POINTER))
    return version


def restore_data(study: Study) -> None:
    """Fill data/ from the cache or the remote, as a fresh clone must before any patient is given a side."""
    if (study.data / LABELS).exists() or not pinned_version(study):
        return
    log.info("Restoring data version %s", pinned_version(study))
    with _dvc(study) as repo:
        if repo.config["core"].get("remote"):
            repo.fetch(str(study.root / POINTER))
        try:
            repo.checkout(str(study.root / POINTER), force=True)
        except Exception as error:
            raise SlideopsError(
                f"data/ is missing, and version {pinned_version(study)} is not in this study's DVC cache or remote. "
                "Set services.dvc_remote in study.yaml, or copy .dvc/cache from the study that this one came from."
            ) from error
        _unlink_tables(study, repo)


def export_version(study: Study, version: str, folder: Path) -> None:
    """A copy of the data exactly as it was, leaving data/ alone."""
    commits = _git(study, "log", "--all", "--reverse", "--format=%H", f"-S{version}", "--", POINTER).split()
    if not commits:
        raise SlideopsError(f"Data version {version} is not in this study's git history. Try `git pull`.")
    from dvc.fs import DVCFileSystem

    with _dvc(study), written(folder) as partial:
        DVCFileSystem(str(study.root), rev=commits[0], config=_config(study)).get("/data", str(partial), recursive=True)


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


def _unlink_tables(study: Study, repo: Any) -> None:
    """People edit tables in place, which through a hard link would corrupt the cache."""
    for path in study.data.iterdir():
        if path.name != SLIDES:
            repo.unprotect(str(path))


def _config(study: Study) -> dict[str, Any]:
    config: dict[str, Any] = {"core": {"site_cache_dir": str(study.work / "dvc")}}
    if remote := study.settings.services.dvc_remote:
        config["core"] |= {"remote": _REMOTE}
        config["remote"] = {_REMOTE: {"url": remote if "://" in remote else str(study.locate(Path(remote)))}}
    if not (study.root / ".git").exists():
        config["core"] |= {"no_scm": True}
    return config


@contextmanager
def _dvc(study: Study) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(study.root), config=_config(study)) as repo:
            yield repo
    except DvcException as error:
        raise SlideopsError(f"DVC failed: {error}{f' ({error.__cause__})' if error.__cause__ else ''}") from error


def _git(study: Study, *arguments: str) -> str:
    # In a session of its own, so that killing slideops cannot stop git halfway and leave the index locked.
    done = subprocess.run(
        ["git", *arguments], cwd=study.root, capture_output=True, text=True, check=False, start_new_session=True
    )
    if done.returncode:
        raise SlideopsError(f"git failed in {study.root}: {done.stderr.strip()}")
    return done.stdout
