"""A study's git repository, which keeps the history of its settings and data versions."""

import os
import subprocess

from ..errors import SlideopsError
from ..files import WORK_FOLDER, write_text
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


def commit(study: Study, message: str) -> None:
    """Only the study's own files, whatever else the user has changed or staged."""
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
    command, pipe = ["git", "-c", "core.fsync=all", *_trust(study), *arguments], subprocess.PIPE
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
