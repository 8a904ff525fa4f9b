"""People give a table's columns many names, and each column has one role."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import SlideopsError
from ...utils.settings import Settings

CHOICES_SHOWN = 200


class TableSource(Settings):
    path: Path | None = None  # with none, the slides' own paths are the table
    patients: Path | None = None  # a second table, joined on the patient
    slide_column: str | None = None
    label_column: str | None = None  # for survival, the time
    event_column: str | None = None  # for survival: whether the event happened at that time
    patient_column: str | None = None
    split_column: str | None = None
    one_slide_per_patient: bool = False
    unrelated_columns: tuple[str, ...] = ()  # they only look as if they named patients or sides of the split

    @property
    def label_columns(self) -> list[str]:
        return [name for name in (self.label_column, self.event_column) if name]

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.path, self.patients) if path]


@dataclass(frozen=True)
class Role:
    """A role is what a column is for. `spellings` holds groups of header keys; an earlier group beats a later one."""

    name: str
    flag: str
    spellings: tuple[str, ...]

    def rank(self, header: str) -> int | None:
        key = header_key(header)
        return next((rank for rank, group in enumerate(self.spellings) if key in group.split()), None)

    def matches(self, headers: Sequence[str], given: str | None = None) -> list[str]:
        if given is not None:
            exact = [header for header in headers if header == given]
            return exact or [header for header in headers if header_key(header) == header_key(given)]
        ranks = [(header, rank) for header in headers if (rank := self.rank(header)) is not None]
        best = min((rank for _, rank in ranks), default=None)
        return [header for header, rank in ranks if rank == best]

    def find(self, headers: Sequence[str], where: str, given: str | None = None) -> str | None:
        found = list(dict.fromkeys(self.matches(headers, given)))
        if len(found) > 1:
            fix = f"Choose one with {self.flag}." if self.flag else "Rename all but one."
            raise SlideopsError(f"In {where}, the {self.name} column could be any of {listed(found)}. {fix}")
        return found[0] if found else None

    def require(self, headers: Sequence[str], where: str, given: str | None = None, advice: str = "") -> str:
        if (found := self.find(headers, where, given)) is not None:
            return found
        wanted = f"{self.name} column" if given is None else f"column {given!r}"
        choices = f"The choices are {listed(headers)}." if headers else "No column is left for it: add one."
        raise SlideopsError(
            f"Found no {wanted} in {where}. Name the {self.name} column with {self.flag}{advice}. {choices}"
        )


SLIDE = Role(
    "slide",
    "--slide-column",
    (
        "slideid",
        "slide slides slidename slidefile slidefilename slidepath slideno slidenumber wsi wsiid wsiname "
        "file filename filepath path image imageid imagename imagefile imagepath",
        "id name sample sampleid specimen specimenid",
    ),
)
LABEL = Role(
    "label",
    "--label-column",
    (
        "label",
        "labels class classname classlabel classification category diagnosis finaldiagnosis dx "
        "groundtruth target type subtype grade stage outcome",
    ),
)
EVENT = Role("event", "--event-column", ())  # it is never guessed, since a table may hold several kinds of event
PATIENT = Role(
    "patient",
    "--patient-column",
    (
        "patientid",
        "patient patients patientno patientnumber patid pid mrn subject subjectid participant participantid",
        "patientmrn mrnno mrnnumber medicalrecordno medicalrecordnumber nhsno nhsnumber patientcode patientnr "
        "patientidentifier ptid subjectno subjectnumber personid donor donorid",
        "case caseid caseno casenumber",  # last, because one patient may have several cases
    ),
)
SPLIT = Role("split", "--split-column", ("split", "datasplit traintest partition", "subset set"))
SITE = Role("site", "", ("site", "siteid", "center centre", "hospital", "institution"))
MPP = Role("mpp", "", ("mpp", "micronsperpixel umperpixel umperpx umpixel umpx"))
ROLES = (SLIDE, LABEL, PATIENT, SPLIT, SITE, MPP)


def header_key(header: str) -> str:
    """It is equal for `Slide ID`, `slide_id` and `SlideID`; a closing remark in brackets is left out."""
    text = unicodedata.normalize("NFKC", header).casefold().replace("μ", "u")
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=.)\([^()]*\)\s*$", "", text)) or text


def listed(headers: Sequence[str]) -> str:
    names = list(dict.fromkeys(headers))
    more = f" and {len(names) - CHOICES_SHOWN} more" if len(names) > CHOICES_SHOWN else ""
    return ", ".join(repr(name[:60]) for name in names[:CHOICES_SHOWN]) + more
