"""A cohort must pass this Great Expectations suite before it is versioned or trained on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

from ..utils.names import counted, name_key
from .assemble import Cohort, Issue
from .tables.values import EXTERNAL, TRAIN

LEAST_TRAINING_PATIENTS = 2  # of a class: one to learn from while the other is predicted


@dataclass(frozen=True)
class _Check:
    expectation: expect.Expectation
    message: Callable[[Any], str]  # given the row that failed


def _checks(by_patient: bool) -> list[_Check]:
    def single(column: str) -> expect.Expectation:
        return expect.ExpectColumnValuesToBeBetween(column=column, max_value=1)

    checks = [
        _Check(expect.ExpectColumnValuesToBeNull(column="failure"), lambda row: str(row.failure)),
        _Check(
            expect.ExpectColumnValuesToBeUnique(column="content"),
            lambda row: f"the same image is listed more than once, as {row.listed_as}. Keep one row",
        ),
        _Check(
            expect.ExpectColumnValuesToBeNull(column="twin"),
            lambda row: f"it shows the same picture as {row.twin}, under another patient or label. Keep one row",
        ),
        _Check(
            single("splits_before"),
            lambda row: (
                f"patient {row.patient_id} joins ids or slides that were in the {' and '.join(row.earlier_splits)} "
                f"sets. Correct the id or, if it is one patient, write {_way_out(row.earlier_splits)} as its split"
            ),
        ),
        _Check(
            single("splits_given"),
            lambda row: f"patient {row.patient_id} has rows with different splits. Keep each patient in one set",
        ),
        _Check(
            expect.ExpectColumnPairValuesToBeEqual(
                column_A="split", column_B="assigned", ignore_row_if="either_value_is_missing"
            ),
            lambda row: (
                f"patient {row.patient_id} is already in the {row.assigned} set, and cannot move to {row.split}. "
                "Correct or clear the row's split"
            ),
        ),
        _Check(
            expect.ExpectColumnValuesToBeBetween(column="training_patients", min_value=LEAST_TRAINING_PATIENTS),
            lambda row: (
                f"its class '{row.label}' has {counted(int(row.training_patients), 'patient')} to train on, and needs "
                f"{LEAST_TRAINING_PATIENTS}. Add patients, correct the label, or leave it blank"
            ),
        ),
    ]
    if by_patient:
        mixed = "has slides with different labels, but study.yaml says that labels belong to patients"
        checks.append(_Check(single("labels_given"), lambda row: f"patient {row.patient_id} {mixed}"))
    return checks


def _way_out(sides: list[str]) -> str:
    return TRAIN if TRAIN in sides else EXTERNAL


def find_problems(cohort: Cohort, by_patient: bool) -> list[Issue]:
    facts = _tabulate(cohort.rows, cohort.target.classes)
    checks = _checks(by_patient)
    labels_differ = expect.ExpectColumnUniqueValueCountToBeBetween(column="label", min_value=2)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    batches = context.data_sources.add_pandas("lab").add_dataframe_asset("slides")
    batch = batches.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": facts})
    for index, check in enumerate(checks):
        check.expectation.meta = {"check": index}
    suite = gx.ExpectationSuite("cohort", [*(check.expectation for check in checks), labels_differ])
    results = batch.validate(suite, result_format={"result_format": "COMPLETE", "return_unexpected_index_query": False})

    problems = []
    for result in (result for result in results.results if not result.success):
        assert result.expectation_config and result.result, result.exception_info
        if "check" not in (meta := result.expectation_config.meta or {}):
            problems.append(Issue(None, f"a model needs two labels or more, and the table has: {facts.label[0]}"))
            continue
        for row in facts.loc[result.result["unexpected_index_list"]].itertuples():
            problems.append(Issue(row.slide_id, checks[meta["check"]].message(row), row.row))
    return sorted(problems, key=lambda problem: (problem.row or 0, problem.message))


def _tabulate(rows: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Return one row of plain facts for each slide, which is what expectations can speak of."""
    patients = rows.patient_id.map(name_key)
    split = rows.split.where(rows.split != "")
    content = [
        slide.digest or str(slide.path) if slide else name
        for slide, name in zip(rows.slide, rows.slide_id, strict=True)
    ]
    listed = defaultdict(list)
    for key, row in zip(content, rows.itertuples(), strict=True):
        listed[key].append(Issue(row.slide_id, "", row.row).subject)
    training = patients.where(rows.assigned == TRAIN)
    splits_given = split.groupby(patients).transform("nunique")
    return rows[["row", "slide_id", "patient_id", "label", "assigned", "twin", "earlier_splits"]].assign(
        splits_before=rows.earlier_splits.map(len),
        failure=rows.failure.where(rows.failure != ""),
        content=content,
        listed_as=[" and ".join(listed[key][:5]) for key in content],
        split=split.where((splits_given == 1) & (rows.earlier_splits.map(len) < 2)),
        splits_given=splits_given,
        labels_given=rows.label.groupby(patients).transform("nunique"),
        training_patients=training.groupby(rows.label).transform("nunique").where(rows.label.isin(classes)),
    )
