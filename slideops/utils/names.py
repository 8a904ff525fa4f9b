"""People type one id or name in many ways, and these keys tell which are the same."""

import re
import unicodedata
from collections.abc import Iterable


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
