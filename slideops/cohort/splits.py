"""Which side each patient is on. A side is stored with the data, and never changes as the cohort grows."""

from collections.abc import Mapping

import pandas as pd

from ..digests import digest_of
from ..names import name_key

TRAIN, TEST, EXTERNAL = "train", "test", "external"
HELD_OUT = 0.2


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
