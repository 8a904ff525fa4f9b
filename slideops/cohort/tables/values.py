"""These functions say what the text in a table's cell means, in the columns of the split and the scale."""

import math
import re
import unicodedata

from ...utils.names import says_nothing, word_key

MICRONS = re.compile(r"\+?((?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?)\s*(?:[uμ]m(?:/px|/pixel)?)?")
TRAIN, TEST, EXTERNAL = "train", "test", "external"
SET_NAMES = {TRAIN: "training", TEST: "held-out", EXTERNAL: "external"}
SPLITS = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), TRAIN),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "heldout"), TEST),
    **dict.fromkeys(("external", "externaltest", "externalvalidation", "externalcohort", "externalset"), EXTERNAL),
    "internal": "",
}


def parse_split(cell: str) -> str:
    if says_nothing(cell):
        return ""
    if word_key(cell) not in SPLITS:
        raise ValueError("Write train, test or external, or leave it blank")
    return SPLITS[word_key(cell)]


def split_named(cell: str) -> str:
    """Return the side of the split that the text names, if it names one."""
    return SPLITS.get(word_key(cell), "")


def parse_mpp(cell: str) -> float:
    if says_nothing(cell):
        return math.nan
    number = MICRONS.fullmatch(unicodedata.normalize("NFKC", cell).casefold())
    mpp = float(number[1].replace(",", ".")) if number else math.nan
    if not 0 < mpp < math.inf:
        raise ValueError("Write the microns per pixel as a number above 0, such as 0.25, or leave it blank")
    return mpp
