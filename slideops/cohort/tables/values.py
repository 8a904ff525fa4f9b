"""These functions say what the text in a table's cell means."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

from ...utils.names import label_key, tidy_label

# "none", "negative", "normal", "0" and "indeterminate" are findings, so they are not here.
NO_VALUE = {
    "", "na", "nan", "nd", "null", "missing", "unknown", "unk", "pending", "tbd", "todo", "unlabeled",
    "unlabelled", "nodata", "notapplicable", "notassessed", "notavailable", "notdetermined", "notdone",
    "notevaluated", "notknown", "notperformed", "notreported", "nottested",
}  # fmt: skip
FORMULA_ERROR = re.compile(r"#(N/A|NV|NAME\?|[A-Z/0]+!)")
MICRONS = re.compile(r"\+?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(?:[uμ]m(?:/px|/pixel)?)?")
SPLITS = {
    "train": "train", "training": "train", "val": "train", "valid": "train", "validation": "train",
    "test": "test", "testing": "test", "holdout": "test", "heldout": "test",
    "external": "external", "externaltest": "external", "externalvalidation": "external",
    "testset": "test", "externalcohort": "external", "externalset": "external", "internal": "",
}  # fmt: skip


def classes_of(cells: Iterable[str], stated: Iterable[str] = ()) -> dict[str, str]:
    """Return each cell's class in its commonest spelling, or "" if it has none. A `stated` class always is one."""
    counts = Counter(cells)
    meant = set(map(label_key, stated)) - {""}
    signs = {"+", "++", "+++", "-", "−", "+/-", "±"} if "+" in counts else set()
    signs |= {cell for cell in counts if label_key(cell) in meant}
    tidy = {cell: tidy_label(cell) for cell in counts if cell in signs or not says_nothing(cell)}
    spelling = commonest((tidy[cell] for cell in counts.elements() if cell in tidy), label_key)
    return {cell: spelling[tidy[cell]] if cell in tidy else "" for cell in counts}


def commonest(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """Map each text to the commonest one with the same key, whatever their order."""
    counts = Counter(texts)
    chosen: dict[str, str] = {}
    return {text: chosen.setdefault(key(text), text) for text in sorted(counts, key=lambda t: (-counts[t], t))}


def says_nothing(cell: str) -> bool:
    return _letters(cell) in NO_VALUE or FORMULA_ERROR.fullmatch(cell) is not None


def parse_split(cell: str) -> str:
    if says_nothing(cell):
        return ""
    if _letters(cell) not in SPLITS:
        raise ValueError("Write train, test or external, or leave it blank")
    return SPLITS[_letters(cell)]


def split_named(cell: str) -> str:
    """Return the side of the split that the text names, if it names one."""
    return SPLITS.get(_letters(cell), "")


def parse_mpp(cell: str) -> float:
    if says_nothing(cell):
        return math.nan
    number = MICRONS.fullmatch(unicodedata.normalize("NFKC", cell).casefold())
    mpp = float(number[1].replace(",", ".")) if number else math.nan
    if not 0 < mpp < math.inf:
        raise ValueError("Write the microns per pixel as a number above 0, such as 0.25, or leave it blank")
    return mpp


def _letters(text: str) -> str:
    """Drop punctuation, but keep the signs that can be a result, as in `ND+` or `++`."""
    return re.sub(r"[\s_.,/\\?'\"()\[\]<>*–—-]+", "", text.casefold())
