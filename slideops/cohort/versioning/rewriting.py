"""Every data version that holds a patient is made again without them, and the old one's own files are destroyed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import pandas as pd

from ...slides.discovery import find_slides
from ...slides.slide import Slide
from ...utils.files import remove, write_text
from ...utils.names import patient_key
from ...utils.tables import csv_text, read_text_table
from ..dataset import CORRECTIONS, DEPARTED, IN_PLACE, LABELS, SLIDES, SPLITS, belongs_to, stored_slides
from ..study import Study
from .cache import Cache
from .forgotten import note_rewritten, rewritten

_TABLES = (LABELS, DEPARTED, SPLITS, IN_PLACE, CORRECTIONS)


@dataclass
class Traces:
    """These are the names and contents under which a study has known some patients and their slides."""

    keys: set[str]  # of the patients
    patients: set[str] = field(default_factory=set)  # as they were spelled
    slides: set[str] = field(default_factory=set)  # as tables named them, and as their files were named
    digests: set[str] = field(default_factory=set)
    files: list[Slide] = field(default_factory=list)  # where each can still be read

    def take_in(self, tables: Mapping[str, pd.DataFrame]) -> set[str]:
        """Learn from one version's tables, and return the ids under which it keeps their files."""
        stored = set[str]()
        for name, table in tables.items():
            own = table[self.rows_of(name, table, stored)]
            self.patients |= {*own.get("patient_id", ()), *own.get("patient", ())}
            self.slides |= {*own.get("slide_id", ()), *own.get("file", ())}
            self.digests |= set(own.get("digest", ())) - {""}
            stored |= set(own.get("file", ())) if name == LABELS else set()
        return stored

    def rows_of(self, name: str, table: pd.DataFrame, stored: set[str]) -> pd.Series[bool]:
        if name == IN_PLACE:
            return table.file.isin(stored)
        if name == CORRECTIONS:  # a reviewer need not have named the patient
            return table.patient_id.map(patient_key).isin(self.keys) | table.digest.isin(self.digests)
        return table["patient" if name == SPLITS else "patient_id"].map(patient_key).isin(self.keys)


class Rewriting:
    def __init__(self, study: Study, cache: Cache, versions: Iterable[str]) -> None:
        """`versions` are those that the study has had. Any that only the remote holds is fetched."""
        self._study = study
        self._cache = cache
        self._superseded = set(rewritten(study))
        self._files = {version: cache.files(version) for version in cache.obtainable(versions)}
        self._tables = {
            version: {
                name: read_text_table(cache.read(files[PurePath(name)])) for name in _TABLES if PurePath(name) in files
            }
            for version, files in self._files.items()
            if version not in self._superseded
        }

    def aliases(self, keys: set[str]) -> set[str]:
        """Return the keys under which the same patients' slides lay before they were given these ids, or since."""
        owners: dict[tuple[str, str], set[str]] = {}
        present = set()
        for version, tables in self._tables.items():
            contents = self._contents(version)
            for row in tables[LABELS].itertuples():
                owners.setdefault((row.file, contents.get(row.file, "")), set()).add(patient_key(row.patient_id))
        if (labels := self._study.data / LABELS).exists():
            present = set(read_text_table(labels).patient_id.map(patient_key))
        # An id that some other patient still has is theirs, and a slide was only ever filed under it by mistake.
        return {key for own in owners.values() if own & keys for key in own} - present

    def find(self, traces: Traces, scratch: Path) -> list[str]:
        """Add what the versions know to the traces, and return the versions that hold any."""
        holding = []
        seen = set[str]()
        for version, tables in self._tables.items():
            stored = traces.take_in(tables)
            if any(traces.rows_of(name, table, stored).any() for name, table in tables.items()):
                holding.append(version)
            own = {path: oid for path, oid in self._own_files(version, stored).items() if path.parts[0] == SLIDES}
            if set(own.values()) - seen:
                seen |= set(own.values())
                self._cache.link(own, scratch / version)
                traces.files += [
                    slide for kind in (False, True) for slide in find_slides([scratch / version], kind).slides
                ]
        stored = traces.take_in(_tables_in(self._study.data))
        traces.files += [
            slide for slide in stored_slides(self._study.data, self._study.lab) if slide.slide_id in stored
        ]
        traces.digests |= {slide.with_digest().digest for slide in traces.files}
        return holding

    def rewrite(self, traces: Traces, versions: Iterable[str]) -> None:
        """Nothing is destroyed yet."""
        successors = {}
        for version in versions:
            tables = self._tables[version]
            stored = traces.take_in(tables)
            doomed = self._own_files(version, stored)
            files = {path: oid for path, oid in self._files[version].items() if path not in doomed}
            for name, table in tables.items():
                files[PurePath(name)] = self._cache.add_bytes(
                    csv_text(table[~traces.rows_of(name, table, stored)]).encode()
                )
            successors[version] = self._cache.add_version(files)
        if successors:
            note_rewritten(self._study, successors)
        data = self._study.data
        tables = _tables_in(data)
        stored = traces.take_in(tables)
        for file in [
            file for file in data.glob("*/**/*") if file.is_file() and belongs_to(file.relative_to(data), stored)
        ]:
            remove(file)
        for name, table in reversed(tables.items()):  # the labels go last, since they name the rest
            write_text(data / name, csv_text(table[~traces.rows_of(name, table, stored)]))
        for folder in sorted(data.glob("*/**/*/"), reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()

    def _own_files(self, version: str, stored: set[str]) -> dict[PurePath, str]:
        return {
            path: oid for path, oid in self._files[version].items() if len(path.parts) > 1 and belongs_to(path, stored)
        }

    def _contents(self, version: str) -> dict[str, str]:
        if IN_PLACE in (tables := self._tables[version]):
            return dict(zip(tables[IN_PLACE].file, tables[IN_PLACE].digest, strict=True))
        return {
            re.sub(r"\.\w+$", "", "/".join(path.parts[1:])): oid
            for path, oid in self._files[version].items()
            if path.parts[0] == SLIDES
        }


def _tables_in(folder: Path) -> dict[str, pd.DataFrame]:
    return {name: read_text_table(folder / name) for name in _TABLES if (folder / name).exists()}
