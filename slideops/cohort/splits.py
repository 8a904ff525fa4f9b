"""Which side each patient is on. A side is stored with the data, and follows the patient's id and their slides."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from ..utils.hashing import digest_of
from ..utils.names import name_key
from .dataset import Versioned

TRAIN, TEST, EXTERNAL = "train", "test", "external"
HELD_OUT = 0.2


def earlier_sides(
    rows: pd.DataFrame, stored: Mapping[str, str], history: Sequence[Versioned], key: Callable[[str], str]
) -> list[list[str]]:
    """For each row, the sides that its patient has been on. There are several if two ids turn out to be one patient.

    A slide is recognised by its name or its content, so it keeps its side when its patient is renamed.
    """
    owners = defaultdict(set)
    for row in rows[rows.slide.notna()].itertuples():
        for mark in filter(None, (row.slide.slide_id, row.slide.digest)):
            owners[mark].add(key(row.patient_id))

    sides, vacated = defaultdict(set), dict[str, bool]()
    for slide in history:
        now, before = owners[slide.file] | owners[slide.digest], key(slide.patient_id)
        for patient in now:
            sides[patient].add(slide.split)
        vacated[before] = vacated.get(before, True) and bool(now) and before not in now
    # An id whose slides all belong to others now, as after renumbering, says nothing of whoever bears it next.
    for patient, side in stored.items():
        if not vacated.get(key(patient)):
            sides[key(patient)].add(side)

    # No model trains on an external patient, and one whom a model has trained on may always stay in training.
    for row in rows.itertuples():
        if row.split == EXTERNAL or (row.split == TRAIN and TRAIN in sides[key(row.patient_id)]):
            sides[key(row.patient_id)] = {row.split}
    return [sorted(sides[key(patient)]) for patient in rows.patient_id]


def assign_sides(rows: pd.DataFrame, stored: Mapping[str, str], seed: int) -> dict[str, str]:
    """Patient key → side. New patients are dealt so that a fifth of those with the same labels are held out."""
    keys = rows.patient_id.map(name_key)
    given = dict(zip(keys[rows.split != ""], rows.split[rows.split != ""], strict=True))
    sides = given | dict(stored)
    labels = rows.label.groupby(keys).agg(lambda own: tuple(sorted(set(own))))
    for _, stratum in labels.groupby(labels.map(repr)):
        dealt = [sides[patient] for patient in stratum.index if sides.get(patient, EXTERNAL) != EXTERNAL]
        count, held_out = len(dealt), dealt.count(TEST)
        for patient in sorted(set(stratum.index) - set(sides), key=lambda patient: digest_of(seed, patient)):
            count += 1
            sides[patient] = TEST if held_out < round(count * HELD_OUT) else TRAIN
            held_out += sides[patient] == TEST
    return sides
