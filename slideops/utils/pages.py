"""Pages load nothing, and on them users' text stays text."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "one_vs_rest_accuracy": "One-against-rest accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "predicted_prevalence": "Predicted prevalence",
}


@cache
def templates_beside(*module_files: str) -> Environment:
    """Load those in `templates` next to the modules, and the shared ones."""
    loader = FileSystemLoader([Path(file).with_name("templates") for file in (*module_files, __file__)])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.globals["metric_names"] = _METRICS
    return pages
