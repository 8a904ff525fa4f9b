"""A model is exported as one folder for someone else, with its card and lineage, and with no mark of any patient."""

import json
from pathlib import Path

from ..cohort.study import Study
from ..errors import SlideopsError
from ..services.registry import CARD, Registry
from ..utils.files import atomic_write, write_text
from .promotion.card import card_of
from .registered_model import LINEAGE_FILE, RegisteredModel


def export_model(study: Study, registry: Registry, name: str, out: Path) -> dict[str, str]:
    """Return its lineage."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise SlideopsError(f"{out} is already there, and would be replaced. Name a new or empty folder.")
    version = registry.version(name)
    model = RegisteredModel.registered(registry, version)
    lineage = {"version": model.version} | model.lineage
    with atomic_write(out) as folder:
        # Ids can be found from the marks of a model of format 1, and the others are of no use outside the study.
        model.copy_to(folder, trained_on=[])
        write_text(folder / LINEAGE_FILE, json.dumps(lineage, indent=2))
        write_text(folder / CARD, card_of(study, registry, version))
    return lineage
