"""A patient is erased from what a study derives for itself: features, working files and logs."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_log_path

from ..cohort.corrections import JOURNAL
from ..cohort.dataset import Dataset
from ..cohort.file_index import FileIndex
from ..cohort.study import COMPARISON_PAGE, Study
from ..cohort.tables.matching import bare_id
from ..cohort.versioning.rewriting import Traces
from ..cohort.versioning.versions import pinned_version
from ..errors import SlideError, SlideopsError
from ..features.reading import read_info
from ..serving.paper.folder import reported_tables
from ..slides.pool import ReaderPool
from ..slides.readers.opening import open_reader
from ..slides.slide import Slide, SlideInfo
from ..slides.survey import SURVEYS
from ..training.plan import store_for, study_recipe
from ..utils import s3
from ..utils.files import remove, sweep_partials, write_text
from ..utils.logging import LOG_FILE
from ..utils.names import patient_key

# Prefect's records of what flows said: rows to delete, and columns to empty where the row must stay.
_SAID = {
    "log": "message",
    "artifact": "data",
    "artifact_collection": "data",
    "events": "resource || related || payload",
}
_EMPTIED: dict[str, dict[str, str | None]] = {
    "flow_run": {"parameters": "{}"},
    "flow_run_state": {"message": "", "data": None},
    "task_run_state": {"message": "", "data": None},
}


def naming(traces: Traces) -> re.Pattern[str]:
    """It finds any of their ids as a whole word, also where JSON has escaped it."""
    names = {*traces.digests, *traces.patients, *traces.slides, *map(bare_id, traces.slides)} - {""}
    forms = names | {json.dumps(name)[1:-1] for name in names}
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, forms)) or '(?!)'})(?![^\W_])", re.IGNORECASE)


def erase_features(family: Sequence[Study], traces: Traces) -> None:
    """A file does not say whose it is. So each one of the same size in pixels goes, unless it is surely another's."""
    study = family[0]
    sweep_partials(study.features)
    with ReaderPool() as readers:
        found = list(readers.map(_size_of, traces.files))
    sizes = {own for own in found if not isinstance(own, SlideError)}
    # In place, the slide may be gone or may have changed, and then any file could be of it.
    measured = {slide.with_digest().digest for slide, own in zip(traces.files, found, strict=True) if own in sizes}
    sure = not study.settings.in_place or (traces.digests <= measured and len(traces.digests) <= len(traces.files))

    def is_suspect(info: SlideInfo) -> bool:
        return info.has_pixels and ((info.width, info.height) in sizes or not sure)

    suspects = {file for file in study.features.glob("*/*.h5") if is_suspect(read_info(file))}
    for file in suspects - {file for own in family if suspects for file in _of_others(own, traces)}:
        remove(file)
    for file in (study.features / SURVEYS).glob("*.npz"):
        with np.load(file) as survey:
            if is_suspect(SlideInfo(**json.loads(str(survey["about"]))[0])):
                remove(file)
    FileIndex(study.shared).forget(traces.digests, is_suspect)


def erase_working_files(study: Study, traces: Traces) -> None:
    for name in ("versions", "recovered", "search", "downloads"):
        remove(study.work / name)
    pattern = naming(traces)
    for file in [file for file in study.work.glob("set-aside/**/*") if pattern.search(file.name)]:
        remove(file)
    for page in (study.root / COMPARISON_PAGE, study.work / COMPARISON_PAGE):  # release 0.1.0 wrote the second
        if page.exists() and pattern.search(page.read_text(encoding="utf-8")):
            remove(page)
    for own, table in reported_tables(study):
        if pattern.search(table.read_text(encoding="utf-8")):
            own.remove(table)
    if storage := study.settings.services.storage:
        for name in ("parcels", "transit", "tune"):
            s3.remove_under(f"{storage.rstrip('/')}/{name}")


def erase_logs(study: Study, traces: Traces) -> None:
    pattern = naming(traces)
    _erase_corrections(study, traces)
    for file in [*study.work.glob(f"{LOG_FILE}*"), *user_log_path("slideops").glob(f"{LOG_FILE}*")]:
        with file.open("r+", encoding="utf-8", errors="surrogateescape", newline="") as log:  # in place: it is open
            kept = [line for line in log if not pattern.search(line)]
            log.seek(0)
            log.writelines(kept)
            log.truncate()
    if (database := study.work / "prefect/prefect.db").exists():
        with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as connection:
            connection.create_function("names", 1, lambda text: bool(pattern.search(str(text).replace("\\n", " "))))
            for table, column in _SAID.items():
                connection.execute(f"DELETE FROM {table} WHERE names({column})")
            for table, columns in _EMPTIED.items():
                for column, empty in columns.items():
                    connection.execute(f"UPDATE {table} SET {column} = ? WHERE names({column})", [empty])
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _erase_corrections(study: Study, traces: Traces) -> None:
    if (journal := study.work / JOURNAL).exists():
        with FileLock(study.work / "corrections.lock"):
            events = {line: json.loads(line) for line in journal.read_text().split("\n") if line.endswith("}")}
            others = (
                line
                for line, own in events.items()
                if patient_key(own.get("patient_id", "")) not in traces.keys and own.get("digest") not in traces.digests
            )
            write_text(journal, "\n".join(others))


def _size_of(slide: Slide) -> tuple[int, int]:
    """This runs in a reader."""
    return open_reader(slide.path).levels[0][:2]


def _of_others(study: Study, traces: Traces) -> set[Path]:
    """Return the files that the study's recipe has for the other slides of its present version."""
    with suppress(SlideopsError, FileNotFoundError):
        store = store_for(study_recipe(study, study.settings.recipe), study.features)
        entries = Dataset.read(study, pinned_version(study) or "").entries
        others = [entry.slide for entry in entries if entry.slide.digest not in traces.digests]
        return {store.path(own, store.key(own, own.mpp or 0, um)) for own in others for um in store.settings.cell_um}
    return set()
