"""A report holds a version's prediction for each case, its metrics, its figures and its methods."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from ...cohort.dataset import Dataset
from ...cohort.study import Study
from ...evaluation.metrics import Metrics, in_words
from ...models.artifacts import HELD_OUT, SEARCH, SOFTWARE, classes_in
from ...services.registry import CARD, Registry
from ..promotion.candidate import Candidate
from ..promotion.card import render_card
from ..promotion.decisions import history
from ..promotion.held_out import HeldOutEvaluation
from ..promotion.results import SPLIT_NAMES, Measured, Results
from ..records import read_cells
from .cases import as_csv, cases_table
from .figures import LearningCurve, figure_files
from .folder import CASES, ERRORS, LEARNING, check_folder, write_folder
from .methods import methods_text

FORMAT_VERSION = 1
_METRICS, _METRICS_TABLE, _METHODS = "metrics.json", "metrics.csv", "methods.md"


@dataclass(frozen=True)
class Report:
    out: Path
    model_version: int
    metrics: dict[str, Metrics]  # the headline ones, by side of the split
    findings: list[str]
    files: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """It holds the rows of cases.csv."""
        cases = read_cells(self.out / CASES)
        numbers = cases.replace("", "nan").apply(pd.to_numeric, errors="coerce")
        has_classes = bool(classes_in(cases))
        text = cases.filter(regex="^(slide_id|patient_id|split|site|label)$" + ("|prediction$" if has_classes else ""))
        return numbers.assign(**text)

    def lines(self) -> list[str]:
        figures = [f"{SPLIT_NAMES[side]}: {in_words(own)}" for side, own in self.metrics.items()]
        return [*figures, *self.findings, f"The report on version {self.model_version} is in {self.out}."]


def write_report(
    study: Study,
    registry: Registry,
    version: ModelVersion,
    dataset: Dataset,
    out: Path,
    learning_curve: Callable[[Mapping[str, Any], pd.DataFrame], LearningCurve],
) -> Report:
    """`learning_curve` is given the settings of the best trial, and the table of cases."""
    check_folder(study, out, [CASES, ERRORS, LEARNING, _METRICS, _METRICS_TABLE, _METHODS, CARD])
    candidate = Candidate(study, registry, version, dataset)
    unseen = ""
    if HELD_OUT not in registry.artifacts(version):  # it has not been before the gate, or was in release 0.1.0
        unseen = HeldOutEvaluation(study, registry, candidate, None, dataset).assess(uses=0).table
    results = Results.of(registry, version, unseen)
    search, software = (_stored(registry, version, name) for name in (SEARCH, SOFTWARE))
    cases = cases_table(study, results)
    curve = learning_curve(candidate.model.manifest["members"][0]["params"], cases)
    errors = cases[cases.wrongness > 0].sort_values("wrongness", ascending=False, kind="stable")
    files = {
        CASES: as_csv(cases.drop(columns="wrongness")),
        ERRORS: as_csv(errors),
        _METRICS: json.dumps(_metrics(study, results), indent=2, ensure_ascii=False).encode(),
        _METRICS_TABLE: as_csv(pd.DataFrame(_metric_rows(results))),
        _METHODS: methods_text(study, results, candidate.model.manifest, search, software).encode(),
        CARD: render_card(study, results, history(registry)).encode(),
    }
    files |= {LEARNING: as_csv(curve.table)} if curve.points else {}
    files |= figure_files(results, search, curve, study.settings.labels.label_column or "")
    write_folder(study, out, files)
    headline = {side: results.target.metrics(own) for side, own in results.predictions.items()}
    findings = [*results.site_findings, *filter(None, [curve.caveat])]
    return Report(out, int(version.version), headline, findings, list(files))


def _stored(registry: Registry, version: ModelVersion, name: str) -> dict[str, Any]:
    """Release 0.1.0 kept neither the search nor the software."""
    return json.loads(registry.artifact(version, name).read_bytes()) if name in registry.artifacts(version) else {}


def _metrics(study: Study, results: Results) -> dict[str, Any]:
    version = results.version
    return {
        "format_version": FORMAT_VERSION,
        "study": study.settings.name,
        "model_version": int(version.version),
        **{name: version.tags.get(name) for name in ("dataset_version", "recipe", "code_version", "seed")},
        "target": results.target.kind,
        "classes": results.target.classes,
        "folds_by": results.folds_by,
        "splits": {name: asdict(own) for name, own in _sets(results).items()},
        "findings": results.site_findings,
    }


def _sets(results: Results) -> dict[str, Measured]:
    refolded = results.measured_refolded
    return results.measured | ({f"train_by_{results.refolded_by}": refolded} if refolded else {})


def _metric_rows(results: Results) -> Iterator[dict[str, object]]:
    for side, whole in _sets(results).items():
        for site, part in [("", whole), *((name or "not given", own) for name, own in whole.sites.items())]:
            for key, value in part.metrics.items():
                metric, _, label = key.partition("/")
                low, high = part.intervals.get(key) or (None, None)
                place = {"split": side, "site": site, "class": label, "cases": part.cases, "patients": part.patients}
                yield place | {"metric": metric, "value": value, "low": low, "high": high}
