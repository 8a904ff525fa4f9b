"""Names tell whether labels are classes at all. Their order is the user's, or is surely known, or there is none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...errors import SlideopsError
from ...utils.names import commonest, label_key, says_nothing, tidy_label

_NUMBER = re.compile(r"[<>≤≥~+-]? ?\d[\d.,]*(e[+-]?\d+)? ?(%|[a-zµμ]{1,6})?", re.IGNORECASE)
_MANY_CLASSES = 10
_MOSTLY = 0.9
_HEALTHY = "normal|healthy|control"
_CANCER = "(adeno)?carcinoma|cancer|malignant|malignancy|tumou?r|metastas[ie]s|metastatic"

# Each scale runs from least to most severe, and a pattern must match a whole name.
_SCALES = (
    (_HEALTHY, "benign", "atypia|atypical", "(carcinoma )?in ?situ|dcis", f"invasive( carcinoma)?|{_CANCER}"),
    (f"non ?({_CANCER})|no ({_CANCER})|negative( for ({_CANCER}))?|neg", f"positive( for ({_CANCER}))?|pos|{_CANCER}"),
    (_HEALTHY, "(benign )?na?evus", "(malignant )?melanoma"),
    (_HEALTHY, "adenoma", _CANCER),
    (_HEALTHY, "abnormal|diseased?|eoe"),
    (
        _HEALTHY,
        "barrett['’]?s( o?esophagus)?|ndbe|nd|non ?dysplastic|no dysplasia",
        "lgd|low grade( dysplasia)?",
        "hgd|high grade( dysplasia)?",
        f"eac|{_CANCER}",
    ),
    (_HEALTHY, "barrett['’]?s( o?esophagus)?|ndbe|non ?dysplastic|no dysplasia", "dysplasia", f"eac|{_CANCER}"),
    (f"{_HEALTHY}|benign", *(f"(grade|g) ?({arabic}|{roman})" for arabic, roman in enumerate(["i", "ii", "iii"], 1))),
)


def classes_of(cells: Iterable[str], stated: Iterable[str] = ()) -> dict[str, str]:
    """Return each cell's class in its commonest spelling, or "" if it has none. A `stated` class always is one."""
    counts = Counter(cells)
    meant = set(map(label_key, stated)) - {""}
    signs = {"+", "++", "+++", "-", "−", "+/-", "±"} if "+" in counts else set()
    signs |= {cell for cell in counts if label_key(cell) in meant}
    tidy = {cell: tidy_label(cell) for cell in counts if cell in signs or not says_nothing(cell)}
    spelling = commonest((tidy[cell] for cell in counts.elements() if cell in tidy), label_key)
    return {cell: spelling[tidy[cell]] if cell in tidy else "" for cell in counts}


def known_order(labels: Iterable[str]) -> list[str] | None:
    """Return the classes from least to most severe, if each has a step of its own on one scale."""
    names = set(labels)
    for scale in _SCALES:
        steps = {step: name for name in names for step, rung in enumerate(scale) if re.fullmatch(rung, label_key(name))}
        if len(steps) == len(names) == len(set(steps.values())):
            return [steps[step] for step in sorted(steps)]
    return None


def arrange_classes(labels: Iterable[str], stated: Sequence[str]) -> tuple[tuple[str, ...], bool]:
    """Return the classes that occur, and whether they are in order of severity."""
    present = set(labels)
    listed = [name for name in dict.fromkeys(stated) if name in present]
    if len(listed) == len(present):
        return tuple(listed), True
    known = known_order(present)
    if known and [name for name in known if name in listed] == listed:
        return tuple(known), True
    return tuple(sorted(present, key=_naturally)), False


def order_to_state(labels: Sequence[str], stated: Sequence[str]) -> Sequence[str]:
    """Return nothing where no order is stated or surely known."""
    if reason := why_not_classes(labels, stated):
        raise SlideopsError(f"{reason[0].upper()}{reason[1:]}.")
    if len(set(map(label_key, stated)) - {""}) < len(stated):
        raise SlideopsError("--classes must name each class once, with commas between them.")
    if stated and (unlisted := sorted(set(labels) - set(stated))):
        raise SlideopsError(
            f"The table also has these labels: {', '.join(map(repr, unlisted))}. Add them to --classes."
        )
    return stated or known_order(labels) or ()


def doubts_about_order(labels: Iterable[str], stated: Sequence[str]) -> list[str]:
    """Return what the user should know where `classes` in study.yaml is incomplete or looks wrong."""
    classes, ordered = arrange_classes(labels, stated)
    if stated and not ordered:
        unlisted = ", ".join(name for name in classes if name not in stated)
        return [f"`classes` in study.yaml lacks {unlisted}, so the classes have no order of severity until it is added"]
    if (known := known_order(classes)) and tuple(known) != classes:
        return [f"`classes` in study.yaml says {' < '.join(classes)}, where {' < '.join(known)} is usual. Check it"]
    return []


def why_not_classes(labels: Iterable[str], stated: Iterable[str]) -> str:
    """Return the reason why a column is a measurement or free text, or "" if it may hold classes."""
    counts = Counter(labels)
    names = counts.keys() - set(stated)
    if len(names) <= _MANY_CLASSES:
        return ""
    if sum(bool(_NUMBER.fullmatch(name)) for name in names) > len(names) / 2:
        kind = "numbers, which look like a measurement (to predict one, give --target number)"
    elif len(counts) > counts.total() / 2:
        kind = "values, most of which occur once"
    else:
        return ""
    return (
        f"the label column holds {len(counts)} different {kind}. For classes, name another column with "
        "--label-column, or group the values in a new one. If each is a class, list them all with --classes"
    )


def renaming(labels: Iterable[tuple[str, str]]) -> dict[str, str]:
    """From each case's earlier and present label, find the classes that have only been given a new name."""
    pairs = Counter(labels)
    earlier, present = (Counter(pair[side] for pair in pairs.elements()) for side in (0, 1))
    return {
        old: new
        for (old, new), count in pairs.items()
        if old not in present and new not in earlier and count >= _MOSTLY * max(earlier[old], present[new])
    }


def _naturally(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name.casefold())
