"""A report replaces an earlier one in its folder and nothing else. The study notes where, since it names patients."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ...cohort.study import Study
from ...utils.files import atomic_write
from ...utils.ownership import OwnFiles

FIGURES = "figures"
CASES, ERRORS, LEARNING = "cases.csv", "errors.csv", "learning_curve.csv"
_RECEIPTS, _NOTES = "report-receipts", "reported-into"


def check_folder(study: Study, out: Path, names: list[str]) -> None:
    study.refuse_own(out)
    OwnFiles(out, _RECEIPTS).refuse_others(out / name for name in names)


def write_folder(study: Study, out: Path, files: Mapping[str, bytes]) -> None:
    check_folder(study, out, list(files))
    own = OwnFiles(out, _RECEIPTS)
    study.note_folder(_NOTES, out)
    for earlier in [*out.glob(f"{FIGURES}/*"), out / LEARNING]:
        own.remove(earlier)
    for name, content in files.items():
        with atomic_write(draft := own.draft(out / name)) as partial:
            partial.write_bytes(content)
        own.publish(draft, out / name)


def reported_tables(study: Study) -> Iterator[tuple[OwnFiles, Path]]:
    """Yield the tables of cases that the study's reports hold."""
    for folder in study.noted_folders(_NOTES):
        own = OwnFiles(folder, _RECEIPTS)
        yield from ((own, own.folder / name) for name in (CASES, ERRORS, LEARNING) if own.holds(own.folder / name))
