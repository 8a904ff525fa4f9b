"""The order of a study's classes."""

import re
from collections.abc import Iterable, Sequence

from .values import label_key

# Only a first guess, which `init` writes down for the user to check. The first pattern that matches counts.
_RANKS = (
    (0, r"^(normal|healthy|control|neg(ative)?|no|none|false|wild.?type|wt|mss|inactive)$"),
    (1, r"^(non?\b|non|not\b)|benign|\b(no|without)\b"),
    (3, r"low"),
    (5, r"high"),
    (4, r"dysplas|atypi"),
    (6, r"carcinoma|cancer|malignan|tumou?r|metasta|invasive|^(pos(itive)?|yes|true|active)$"),
)
_UNKNOWN = 2


def guess_order(labels: Iterable[str]) -> list[str]:
    def rank(label: str) -> tuple[int, str]:
        known = next((rank for rank, pattern in _RANKS if re.search(pattern, label.casefold())), _UNKNOWN)
        return known, re.sub(r"\d+", lambda number: number[0].zfill(12), label.casefold())

    return sorted(set(labels), key=rank)


def respelled(labels: Iterable[str], classes: Sequence[str]) -> list[str]:
    """Each label as the study spells its class."""
    spelling = {label_key(name): name for name in classes}
    return [spelling.get(label_key(label), label) for label in labels]


def present_classes(labels: Iterable[str], stated: Sequence[str]) -> tuple[str, ...]:
    """The stated order, less the classes that have gone, with any new one where a guess puts it."""
    present = set(labels)
    order = [name for name in dict.fromkeys(stated) if name in present]
    guessed = guess_order(present)
    for index, name in enumerate(guessed):
        if name not in order:
            order.insert(max((order.index(milder) + 1 for milder in guessed[:index]), default=0), name)
    return tuple(order)
