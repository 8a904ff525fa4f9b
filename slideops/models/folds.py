from collections.abc import Sequence

import numpy as np

from .method import Case
from .metrics import Integers


def patient_folds(cases: Sequence[Case], count: int, seed: int) -> Integers:
    """The fold of each case. Patients stay whole, and each class is spread as evenly as they allow."""
    patients, patient_of = np.unique([case.patient for case in cases], return_inverse=True)
    held = np.zeros((len(patients), max(case.label for case in cases) + 1))
    np.add.at(held, (patient_of, np.array([case.label for case in cases])), 1)
    held /= np.maximum(held.sum(axis=0), 1)
    shuffled = np.random.default_rng(seed).permutation(len(patients))
    filled, fold_of = np.zeros((min(count, len(patients)), held.shape[1])), np.zeros(len(patients), np.int64)
    # The largest shares go first, each where its classes are scarcest.
    for patient in shuffled[np.argsort(-held[shuffled].max(axis=1).round(1), kind="stable")]:
        fold_of[patient] = np.argmin(filled @ held[patient] + 1e-9 * filled.sum(axis=1))
        filled[fold_of[patient]] += held[patient]
    return fold_of[patient_of]
