"""The stored predictions know a case only by its mark. The data versions give each its name back."""

import pandas as pd

from ...cohort.study import Study
from ...cohort.tables.values import TRAIN
from ...cohort.versioning.versions import labels_of_version, secret_of
from ...models.model import Marker
from ...utils.tables import csv_text, read_text_table
from ..promotion.results import Results
from ..records import as_cell

_FIRST = ["slide_id", "patient_id", "split", "site", "label", "prediction"]


def cases_table(study: Study, results: Results) -> pd.DataFrame:
    """It has a row for each case, and `wrongness`. A patient's slides that are one case are joined by semicolons."""
    parts = []
    for side, table in results.tables.items():
        predictions = results.predictions[side]
        names = _names(study, table.dataset_version.iloc[0], results.plan["by_patient"])
        named = pd.DataFrame([names[own] for own in zip(table.case, table.patient_id, strict=True)], table.index)
        part = table.assign(
            slide_id=named[0],
            patient_id=named[1],
            **results.target.label_parts(predictions.labels),
            wrongness=results.target.wrongness(predictions),
        )
        if side == TRAIN and results.refolded is not None:
            other = results.refolded.set_index("case").filter(regex="^(fold$|prediction$|p_)").astype({"fold": "Int64"})
            part = part.join(other.add_prefix(f"by_{results.refolded_by}_"), on="case")
        parts.append(part.sort_values(["patient_id", "slide_id"]))
    cases = pd.concat(parts, ignore_index=True).drop(columns=["case", "dataset_version"]).astype({"fold": "Int64"})
    chances = [f"p_{name}" for name in results.target.classes]
    cases[chances] = cases[chances].fillna(0)  # of a class that the model does not know
    return cases[list(dict.fromkeys([*_FIRST, *chances, *cases.columns]))]


def as_csv(table: pd.DataFrame) -> bytes:
    return csv_text(table.astype(object).map(as_cell)).encode(errors="backslashreplace")


def _names(study: Study, version: str, by_patient: bool) -> dict[tuple[str, str], tuple[str, str]]:
    """Return the slides and the patient, by the marks of a case and its patient. Release 0.1.0 stored the ids."""
    rows = read_text_table(labels_of_version(study, version))
    marker = Marker(secret_of(study, version))
    of_slides = [(row.slide_id, row.slide_id, row.patient_id) for row in rows.itertuples()]
    of_patients = [(patient, ";".join(own), patient) for patient, own in rows.groupby("patient_id").slide_id]
    names = {}
    # The study may have changed what a label belongs to since, so both are known, and the model's own prevails.
    for case, slides, patient in of_slides + of_patients if by_patient else of_patients + of_slides:
        names[marker.case(case), marker.patient(patient)] = names[case, patient] = (slides, patient)
    return names
