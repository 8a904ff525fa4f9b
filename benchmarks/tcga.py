"""The default recipe on imported features, on the ten test sets that HIPT published, with its search inside each."""

import argparse
import time
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import glas_folder
from heads import classes_of, job_of, search_and_predict
from joblib import Parallel, delayed

from slideops.evaluation.metrics import Predictions, summary
from slideops.features.store import Embedded
from slideops.models.method import Case, labels_of
from slideops.models.recipes import load_recipe
from slideops.models.targets.target import Target
from slideops.slides.slide import Slide

IMPORTED = load_recipe("default", {}, imported=True)
PUBLISHED = {"lung": 0.952, "kidney": 0.980}  # mean AUROC in Chen et al., CVPR 2022


def cases_in(folder: Path, table: pd.DataFrame, target: Target) -> list[Case]:
    cases = []
    for row in table.itertuples():
        file = folder / "features" / f"{row.slide_id}.h5"
        slide = Embedded(Slide(row.slide_id, file), dict.fromkeys(IMPORTED.embedding.cell_um, file))
        cases.append(Case(row.slide_id, (slide,), row.patient_id, target.encode(row.label)))
    return cases


def auroc_and_seconds(target: Target, cases: list[Case], tested: pd.Series, trained: pd.Series) -> tuple[float, float]:
    started = time.process_time()
    test = list(compress(cases, tested))
    job = job_of(IMPORTED, target, list(compress(cases, trained)), seed=0)
    calibrated, predicted = search_and_predict(IMPORTED, job, test)
    calls, probabilities = calibrated.predict(np.array([own.scores for own in predicted]))
    patients = np.array([case.patient for case in test])
    predictions = Predictions(target.classes, labels_of(test), calls, probabilities, patients)
    return summary(predictions)["auroc"], time.process_time() - started


def measure(name: str, whole_patients: bool, parallel: Parallel) -> None:
    folder = glas_folder().with_name("tcga") / name
    table = pd.read_csv(folder / "labels.csv")
    target = classes_of(table)
    cases = cases_in(folder, table, target)
    draws = pd.read_csv(folder / "published_test_sets.csv").groupby("draw").test_slide_id
    tests = [table.slide_id.isin(slides) for _, slides in draws]
    unit = table.patient_id if whole_patients else table.slide_id
    done = parallel(delayed(auroc_and_seconds)(target, cases, tested, ~unit.isin(unit[tested])) for tested in tests)
    areas, seconds = np.transpose(done)
    print(f"{name}: AUROC {areas.mean():.4f} ± {areas.std():.3f}, published {PUBLISHED[name]:.3f}; ", end="")
    print(f"{np.median(seconds):.1f} CPU seconds to search and score each of {len(tests)} test sets", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", nargs="+", choices=list(PUBLISHED), default=list(PUBLISHED))
    parser.add_argument("--whole-patients", action="store_true", help="never train on a test patient's other slides")
    options = parser.parse_args()
    with Parallel(n_jobs=-1) as parallel:
        for name in options.cohort:
            measure(name, options.whole_patients, parallel)
