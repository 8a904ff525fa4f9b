"""Each patient's side of the split is stored with the data, and follows the patient's id and their slides."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from ..utils.hashing import digest_of
from ..utils.names import name_key
from .dataset import Versioned
from .tables.values import EXTERNAL, TEST, TRAIN

HELD_OUT = 0.2


def earlier_splits(
    rows: pd.DataFrame, stored: Mapping[str, str], history: Sequence[Versioned], key: Callable[[str], str]
) -> list[list[str]]:
    """For each row, return the sides that its patient has been on. Two ids that are one patient may have several.

    A slide is recognised by its name or its content, so it keeps its side when its patient is renamed.
    """
    owners = defaultdict(set)
    for row in rows[rows.slide.notna()].itertuples():
        for mark in filter(None, (row.slide.slide_id, row.slide.digest)):
            owners[mark].add(key(row.patient_id))

    splits = defaultdict(set)
    vacated = dict[str, bool]()
    for slide in history:
        now = owners[slide.file] | owners[slide.digest]
        before = key(slide.patient_id)
        for patient in now:
            splits[patient].add(slide.split)
        vacated[before] = vacated.get(before, True) and bool(now) and before not in now
    # An id whose slides all belong to others now, as after renumbering, says nothing of whoever bears it next.
    for patient, side in stored.items():
        if not vacated.get(key(patient)):
            splits[key(patient)].add(side)

    # No model trains on an external patient, and one whom a model has trained on may always stay in training.
    for row in rows.itertuples():
        if row.split == EXTERNAL or (row.split == TRAIN and TRAIN in splits[key(row.patient_id)]):
            splits[key(row.patient_id)] = {row.split}
    return [sorted(splits[key(patient)]) for patient in rows.patient_id]


def assign_splits(rows: pd.DataFrame, stored: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return each patient's side. New patients are dealt so that a fifth of those with the same labels are held out."""
    keys = rows.patient_id.map(name_key)
    given = dict(zip(keys[rows.split != ""], rows.split[rows.split != ""], strict=True))
    splits = given | dict(stored)
    labels = rows.stratum.groupby(keys).agg(lambda own: tuple(sorted(set(own))))
    for _, stratum in labels.groupby(labels.map(repr)):
        dealt = [splits[patient] for patient in stratum.index if splits.get(patient, EXTERNAL) != EXTERNAL]
        count, held_out = len(dealt), dealt.count(TEST)
        for patient in sorted(set(stratum.index) - set(splits), key=lambda patient: digest_of(seed, patient)):
            count += 1
            splits[patient] = TEST if held_out < round(count * HELD_OUT) else TRAIN
            held_out += splits[patient] == TEST
    return splits
