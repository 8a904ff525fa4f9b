"""A study is a folder with study.yaml, the versioned data/, and one ignored folder for all that is derived."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from platformdirs import user_cache_path
from pydantic import ValidationError

from ..errors import SlideopsError, refuse_newer
from ..utils.files import WORK_FOLDER, atomic_write, is_writable, try_lock, write_text
from ..utils.hashing import digest_of
from ..utils.settings import explain
from .settings import FORMAT_VERSION, StudySettings
from .tables.columns import TableSource

SETTINGS_FILE, COMPARISON_PAGE = "study.yaml", "comparison.html"

_COMMENTS = {
    "slides": "The lab's own files. Each retrain takes in what is new, and never changes them.",
    "imported_features": "The lab's files hold features that it has made, in place of slides.",
    "in_place": "A data version lists the hashes of the lab's files, and holds no copy of them.",
    "shares_with": "This study uses that one's features, and both keep each patient on the same side of the split.",
    "labels": "The lab's table, and which of its columns holds what. With no `path`, the slides' paths serve.",
    "mpp": "Microns per pixel, for those of the lab's slides that do not state it.",
    "labels_belong_to": "slide, or patient: then a patient's slides are judged together.",
    "folds_by": "What each fold of cross-validation keeps whole: patient, or site.",
    "target": "The kind of label: class, ordinal, number or survival. For survival, label_column holds the time.",
    "classes": "From least to most severe. Leave this empty if they have no such order, as subtypes have none.",
    "recipe": "What `slideops retrain` trains.",
}


class _TextLoader(yaml.SafeLoader):
    """It leaves scalars as typed for pydantic to read, so that classes such as `no`, `1.10` and `007` stay text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


@cache
def _stand_in(root: Path) -> TemporaryDirectory[str]:
    return TemporaryDirectory(ignore_cleanup_errors=True)


@dataclass(frozen=True)
class Study:
    root: Path
    settings: StudySettings

    @classmethod
    def open(cls, folder: Path) -> Study:
        path = folder.resolve() / SETTINGS_FILE
        if not path.is_file():
            raise SlideopsError(
                f"{path.parent} is not a study: it has no {SETTINGS_FILE}. "
                "Name the study with --study, or make one with `slideops init`."
            )
        try:
            typed, as_text = yaml.safe_load(path.read_bytes()), yaml.load(path.read_bytes(), _TextLoader)
            if not isinstance(typed, dict):
                raise SlideopsError(f"{path} holds no settings. Restore it with `git checkout {SETTINGS_FILE}`.")
            if isinstance(version := typed.get("format_version"), int):
                refuse_newer(path, version, FORMAT_VERSION)
            settings = as_text | {key: typed[key] for key in ("format_version", "recipes") if key in typed}
            return cls(path.parent, StudySettings.model_validate({k: v for k, v in settings.items() if v is not None}))
        except yaml.YAMLError as error:
            raise SlideopsError(f"{path} is not valid YAML: {error}") from None
        except ValidationError as error:
            raise SlideopsError(f"In {path}: {explain(error)}.") from None

    def save(self) -> None:
        lines = []
        stated = self.settings.model_dump(mode="json", exclude_unset=True)
        for key in [*(key for key in stated if key not in _COMMENTS), *(key for key in _COMMENTS if key in stated)]:
            if key in _COMMENTS:
                lines.append(f"\n# {_COMMENTS[key]}\n")
            if stated[key] is not None or key in _COMMENTS:
                lines.append(yaml.safe_dump({key: stated[key]}, sort_keys=False, allow_unicode=True, width=10_000))
        write_text(self.root / SETTINGS_FILE, "".join(lines))

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def work(self) -> Path:
        if self.writable:
            (self.root / WORK_FOLDER).mkdir(exist_ok=True)
        return self.root / WORK_FOLDER

    @cached_property
    def writable(self) -> bool:
        return is_writable(self.root)

    @property
    def scratch(self) -> Path:
        """A command that changes nothing keeps its locks and logs here. A read-only study gets a temporary folder."""
        return self.work if self.writable else Path(_stand_in(self.root).name)

    def require_writable(self) -> None:
        if not self.writable:
            raise SlideopsError(f"{self.root} is read-only. Its models can be listed and can score, and nothing more.")

    @property
    def features(self) -> Path:
        return self.shared / "features"

    @cached_property
    def origin(self) -> Study:
        """This is the study that it shares with or, where there is none to write to, itself."""
        folder = self.settings.shares_with and self.locate(self.settings.shares_with)
        return Study.open(folder) if folder and (folder / SETTINGS_FILE).exists() and is_writable(folder) else self

    @property
    def shared(self) -> Path:
        """All that is known of the lab's files is kept here, for every study that shares them."""
        return self.origin.work

    @property
    def relatives(self) -> list[Study]:
        """These are the other studies that share its features and split."""
        folders = [self.locate(self.settings.shares_with or Path()), *self.origin.noted_folders("shared-with")]
        others = {folder.resolve() for folder in folders if (folder / SETTINGS_FILE).exists()} - {self.root}
        return list(map(Study.open, sorted(others)))

    def announce(self) -> None:
        """Tell the study that it shares with where it is now."""
        if self.origin is not self:
            self.origin.note_folder("shared-with", self.root)

    def note_folder(self, kind: str, folder: Path) -> None:
        if self.writable:
            with atomic_write(self.work / kind / digest_of(folder)) as note:
                note.write_bytes(os.fsencode(folder))

    def noted_folders(self, kind: str) -> list[Path]:
        return [Path(os.fsdecode(note.read_bytes())) for note in sorted(self.work.glob(f"{kind}/[!.]*"))]

    def refuse_own(self, out: Path) -> None:
        """Check a folder that results are to be written to."""
        if out.is_file() or any(map(out.is_relative_to, (self.data, self.work, self.root / ".dvc"))):
            raise SlideopsError(f"{out} is a file, or is among the study's own files. Choose another folder.")

    @property
    def bucket(self) -> str | None:
        return self.settings.slides.rstrip("/") if isinstance(self.settings.slides, str) else None

    @property
    def lab(self) -> Path:
        """This is the folder of the lab's slides. For a bucket it holds a stub of each, outside the study."""
        return (
            user_cache_path("slideops") / "buckets" / digest_of(self.bucket)
            if self.bucket
            else self.locate(Path(self.settings.slides))
        )

    @property
    def trials(self) -> Path:
        """Searches that have not ended keep their trials here."""
        return self.work / "search"

    @property
    def annotations(self) -> Path | None:
        return self.settings.annotations and self.locate(self.settings.annotations)

    @property
    def table(self) -> TableSource:
        source = self.settings.labels
        paths = {"path": source.path, "patients": source.patients}
        return source.model_copy(update={name: path and self.locate(path) for name, path in paths.items()})

    @property
    def is_clone_away_from_its_lab(self) -> bool:
        """Where the lab's table has been read before, its absence is a fault, such as a share that is not mounted."""
        mark = self.work / "has-lab"
        if (self.bucket and not self.table.files) or [*self.table.files, self.lab][0].exists():
            mark.touch()
        return not mark.exists()

    @property
    def last_label_column(self) -> str | None:
        note = self.work / "label-column"
        return note.read_text(encoding="utf-8") or None if note.exists() else None

    def note_label_column(self) -> None:
        write_text(self.work / "label-column", self.settings.labels.label_column or "")

    def locate(self, path: Path) -> Path:
        """A path in study.yaml is relative to the study."""
        return self.root / path.expanduser()

    def address_of(self, place: str) -> str:
        """Return a URI as it is, and a folder located."""
        return place if ":/" in place else str(self.locate(Path(place)))

    def exclusive(self) -> AbstractContextManager[None]:
        """Whatever changes the study's data, or trains on it, holds this lock."""
        return try_lock(
            self.work / "study.lock", f"Another run is already training in {self.root}. Wait for it to finish."
        )
