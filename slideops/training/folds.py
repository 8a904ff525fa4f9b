"""Cases are dealt into the folds of cross-validation, by whole patients or by whole sites."""

from collections.abc import Sequence

import numpy as np

from ..errors import SlideopsError
from ..evaluation.metrics import Integers
from ..models.method import Case


def patient_folds(patient_ids: Sequence[str], strata: Sequence[object], count: int, seed: int) -> Integers:
    """Return the fold of each case. Patients stay whole, and each stratum is spread as evenly as they allow."""
    patients, patient_of = np.unique(patient_ids, return_inverse=True)
    names, stratum_of = np.unique(np.array(strata), return_inverse=True)
    held = np.zeros((len(patients), len(names)))
    np.add.at(held, (patient_of, stratum_of), 1)
    held /= np.maximum(held.sum(axis=0), 1)
    shuffled = np.random.default_rng(seed).permutation(len(patients))
    filled = np.zeros((min(count, len(patients)), held.shape[1]))
    fold_of = np.zeros(len(patients), np.int64)
    # The largest shares go first, each where its classes are scarcest.
    for patient in shuffled[np.argsort(-held[shuffled].max(axis=1).round(1), kind="stable")]:
        fold_of[patient] = np.argmin(filled @ held[patient] + 1e-9 * filled.sum(axis=1))
        filled[fold_of[patient]] += held[patient]
    return fold_of[patient_of]


def site_folds(cases: Sequence[Case], strata: Sequence[str], classes: Sequence[str], count: int, seed: int) -> Integers:
    """Sites that share a patient stay together too, and so do the cases that name none."""
    joined = {case.site: case.site for case in cases}
    first_site = dict[str, str]()
    for case in cases:
        kept, other = joined[first_site.setdefault(case.patient, case.site)], joined[case.site]
        if kept != other:
            joined = {site: kept if own == other else own for site, own in joined.items()}
    groups = np.array([joined[case.site] for case in cases])
    if len(set(groups)) < 2:
        raise SlideopsError("folds by site need two sites or more that share no patient")
    for name in classes:
        if len(set(groups[np.array(strata) == name])) < 2:
            raise SlideopsError(f"all the training cases of '{name}' are from one site, so no fold by site can test it")
    return patient_folds(groups.tolist(), strata, count, seed)
