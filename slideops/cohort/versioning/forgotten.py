"""A study remembers whom it has forgotten by salted marks alone, and which data versions were rewritten."""

import hmac
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import yaml

from ...utils.files import write_text
from ...utils.names import name_key, patient_key
from ..study import Study

if TYPE_CHECKING:
    import pandas as pd

REWRITTEN = "rewritten.yaml"  # in git, beside data.dvc
FORGOTTEN_NOTE = "is of a patient who has been forgotten, and should be removed from the table"
_MARKS = "forgotten.json"  # in data/, so that clones have it and git does not


@dataclass(frozen=True)
class Forgotten:
    salt: str
    marks: frozenset[str]

    @classmethod
    def of(cls, study: Study) -> Forgotten:
        """A study that shares with another has forgotten whomever that one has."""
        files = [own.data / _MARKS for own in (study, study.origin) if (own.data / _MARKS).exists()]
        if not files:
            return cls(secrets.token_hex(16), frozenset())
        stored = json.loads(files[0].read_bytes())
        return cls(stored["salt"], frozenset(stored["marks"]))

    def has(self, kind: str, text: str) -> bool:
        """`kind` is patient, slide (its name) or content (its digest)."""
        return bool(self.marks) and self._mark(kind, text) in self.marks

    def noted(self, table: pd.DataFrame) -> pd.DataFrame:
        theirs = table.patient_id.map(partial(self.has, "patient")).astype(bool)
        return table.assign(note=table.note.mask(theirs, FORGOTTEN_NOTE))

    def add(self, study: Study, **kinds: Iterable[str]) -> None:
        marks = self.marks | {self._mark(kind, text) for kind, texts in kinds.items() for text in texts if text}
        write_text(study.data / _MARKS, json.dumps({"salt": self.salt, "marks": sorted(marks)}))

    def _mark(self, kind: str, text: str) -> str:
        key = patient_key(text) if kind == "patient" else name_key(text)
        return hmac.digest(self.salt.encode(), f"{kind} {key}".encode(), "sha256")[:16].hex()


def rewritten(study: Study) -> dict[str, str]:
    path = study.root / REWRITTEN
    return dict(yaml.safe_load(path.read_bytes())) if path.exists() else {}


def successor(study: Study, version: str) -> str:
    """Return the version that stands for this one now, which is itself unless a patient of it has been forgotten."""
    return rewritten(study).get(version, version)


def note_rewritten(study: Study, versions: dict[str, str]) -> None:
    every = {old: versions.get(new, new) for old, new in rewritten(study).items()} | versions
    heading = "# Each of these data versions was replaced by one without a patient who has been forgotten.\n"
    write_text(study.root / REWRITTEN, heading + yaml.safe_dump(every))
