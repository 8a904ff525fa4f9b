"""Results are put into the terminal's words here."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..utils.logging import grouped
from ..utils.names import counted

if TYPE_CHECKING:
    from ..cohort.settings import StudySettings
    from ..doctor import Check
    from ..flows.reproducing import Reproduced
    from ..flows.retraining import Retrained
    from ..serving.promotion.decisions import Decision, VersionInfo
    from ..slides.inspection import Inspected

_MEASURED_ON = ("In cross-validation", "On the held-out patients", "On the external patients")


def assumptions(study: Path, settings: StudySettings) -> Iterator[str]:
    from ..features.listing import recommendation

    table = settings.labels
    yield f"Made the study {study}. Check what was assumed, in {study / 'study.yaml'}:"
    if table.path:
        yield f"  columns: slide {table.slide_column!r}, label {table.label_column!r}, patient {table.patient_column!r}"
    elif table.patients:
        yield f"  columns: label {table.label_column!r}, patient {table.patient_column!r}, which slides join by barcode"
    else:
        yield "  each slide's class is the name of its folder"
    if settings.shares_with:
        yield f"  the slides, their features and the split are shared with {settings.shares_with}"
    elif settings.in_place:
        yield "  the lab's files stay in place, and each data version lists their hashes"
    yield f"  {settings.kind.assumption(table.label_columns, settings.classes)}"
    yield f"  a label belongs to a {settings.labels_belong_to}"
    if not (settings.imported_features or settings.recipes) and (advice := recommendation()):
        yield advice
    yield f"Next: slideops retrain --study {shlex.quote(str(study))}"


def retrained(result: Retrained) -> Iterator[str]:
    from ..evaluation.metrics import in_words

    yield from grouped((slide, f"not used, as {why}") for slide, why in result.failed.items())
    embedded = counted(result.slides_embedded, "slide")
    yield f"The data are version {result.dataset_version}, with {embedded} newly embedded."
    for name, figures in zip(_MEASURED_ON, (result.cv, result.test, result.external), strict=True):
        if figures and result.trained:
            yield f"{name}: {in_words(figures)}"
    yield from result.sites["findings"] if result.sites and result.trained else ()
    if not result.reason.startswith("nothing has changed"):
        yield _verdict(result.model_version, result.promoted, result.reason)
    else:
        yield f"{result.reason[0].upper()}{result.reason[1:]}."


def reproduced(result: Reproduced) -> Iterator[str]:
    code = "the same" if result.same_code else "other"
    yield f"Data version {result.dataset_version} is in {result.data}."
    yield f"Trained version {result.original} again as version {result.model_version}, with {code} code."
    if result.largest_difference is None:
        yield "They were trained on different slides."
    else:
        yield f"Their out-of-fold predictions differ by at most {result.largest_difference:.2g}."


def decided(decision: Decision) -> Iterator[str]:
    if decision.version == decision.previous:
        yield f"Version {decision.version} is already the champion."
    else:
        yield _verdict(decision.version, decision.promoted, decision.reason)


def versions(infos: Sequence[VersionInfo]) -> Iterator[str]:
    from ..evaluation.metrics import in_words

    if not infos:
        yield "No model yet. Run `slideops retrain`."
    for info in infos:
        yield f"Version {info.version}{' (the champion, in service)' if info.champion else ''}, {info.created}"
        if info.forgotten:
            yield "  it was trained on a patient who has since been forgotten"
        yield f"  recipe {info.recipe}, seed {info.seed}, data {info.dataset_version}, code {info.code_version}"
        yield f"  run {info.run_id}" + (f", model card {info.card}" if info.test else "")
        yield f"  cross-validation: {in_words(info.cv)}"
        yield from (f"  {finding}" for finding in (info.sites or {}).get("findings", ()))
        if info.test:
            yield f"  held out: {in_words(info.test)}"
            uses = counted(int(info.test["decisions_served"] or 0), "decision")
            yield f"  by then, the held-out patients had been used in {uses} on promotion"
        if info.external:
            yield f"  external: {in_words(info.external)}"
        for made in info.decisions:
            yield f"  {made.time} {made.author}: {made.outcome}"
        yield ""


def inspected(slides: Sequence[Inspected]) -> Iterator[str]:
    for slide in (slide for slide in slides if slide.status == "ok"):
        note = f"; {slide.message}" if slide.message else ""
        yield (
            f"{slide.slide_id}: {slide.width:,} × {slide.height:,} px at {slide.mpp:.4g} µm/px, "
            f"{slide.tissue_fraction:.1%} tissue, {slide.ink_fraction:.1%} ink, "
            f"{counted(slide.cells, 'grid cell')}{note}"
        )
    yield from grouped((s.slide_id, f"{s.status}: {s.message}") for s in slides if s.status != "ok")


def checked(checks: Sequence[Check]) -> Iterator[str]:
    for check in checks:
        yield f"{check.status:8}{check.name}: {check.message}"
        if check.remedy:
            yield f"{'':8}{check.remedy}"


def _verdict(version: int, promoted: bool, reason: str) -> str:
    return f"Version {version} {'is the champion, the model in service' if promoted else 'is not promoted'}: {reason}."
