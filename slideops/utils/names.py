"""People type one id or name in many ways, and these keys tell which are the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

# "none", "negative", "normal", "0" and "indeterminate" are findings, so they are not here.
NO_VALUE = {
    "", "na", "nan", "nd", "null", "missing", "unknown", "unk", "pending", "tbd", "todo", "unlabeled",
    "unlabelled", "nodata", "notapplicable", "notassessed", "notavailable", "notdetermined", "notdone",
    "notevaluated", "notknown", "notperformed", "notreported", "nottested",
}  # fmt: skip
FORMULA_ERROR = re.compile(r"#(N/A|NV|NAME\?|[A-Z/0]+!)")


def name_key(text: str) -> str:
    """It is equal for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def patient_key(text: str) -> str:
    """It is equal for the forms that one id is typed or saved in: `P07`, `P 07` and `p-7`; `7`, `7.0` and `0007`."""
    compact = name_key(text).replace(" ", "")
    whole = re.sub(r"^(\d+)[.,]0+$", r"\1", compact)
    ungrouped = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", whole)
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[^\W\d])[\W_]+(?=[^\W\d])", "", ungrouped))
    return " ".join(part.lstrip("0") or "0" for part in parts) or compact


def readable(name: str) -> str:
    """Return a file's name as text that can be stored. A byte that is not UTF-8 is shown as `%E9`."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def label_key(text: str) -> str:
    """It is equal for spellings of one class: `Tumor` and `tumor `, `1` and `1.0`, `non-tumor` and `non tumor`."""
    tidy = tidy_label(unicodedata.normalize("NFKC", text)).casefold().removesuffix(".")
    return re.sub(r"(?<=[^\W\d_])[-_](?=[^\W\d_])", " ", tidy)


def tidy_label(text: str) -> str:
    text = " ".join(text.split())
    if number := re.fullmatch(r"(-?\d+)[.,](\d+)", text):
        return f"{number[1]}.{number[2]}" if number[2].strip("0") else number[1]
    return text


def respelled(labels: Iterable[str], classes: Iterable[str]) -> list[str]:
    """Return each label as the study spells its class."""
    spelling = {label_key(name): name for name in classes}
    return [spelling.get(label_key(label), label) for label in labels]


def commonest(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """Map each text to the commonest one with the same key, whatever their order."""
    counts = Counter(texts)
    chosen: dict[str, str] = {}
    return {text: chosen.setdefault(key(text), text) for text in sorted(counts, key=lambda t: (-counts[t], t))}


def says_nothing(cell: str) -> bool:
    return word_key(cell) in NO_VALUE or FORMULA_ERROR.fullmatch(cell) is not None


def word_key(text: str) -> str:
    """Drop punctuation, but keep the signs that can be a result, as in `ND+` or `++`."""
    return re.sub(r"[\s_.,/\\?'\"()\[\]<>*–—-]+", "", text.casefold())


def metric_name(key: str) -> str:
    """Return it as it is written within a sentence."""
    special = {"auroc": "AUROC", "f1": "F1", "r2": "R²", "mae": "MAE", "c_index": "c-index"}
    return special.get(key) or key.replace("one_vs_rest", "one-against-rest").replace("_", " ")


def in_a_list(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"
