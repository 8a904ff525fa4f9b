"""The lab's table as it is now is set against the last data version. Some changes are too great to take on trust."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from ..models.targets.class_names import renaming
from ..models.targets.target import Target
from ..utils.names import counted
from .dataset import Versioned

_FEW = 2  # slides, which may always leave or be relabelled
_SHARE_LEAVING, _SHARE_RELABELLED = 0.1, 0.25  # more than these stop a scheduled retrain
_SHARE_OF_ANOTHER_COLUMN = 0.05


@dataclass(frozen=True)
class Changes:
    """Each counts slides."""

    earlier: int = 0  # in the last data version
    added: int = 0
    relabelled: int = 0
    removed: int = 0
    rescanned: int = 0
    renamed: dict[str, str] = field(default_factory=dict)  # classes that have only a new name
    new_classes: bool = False

    @classmethod
    def between(cls, last: Sequence[Versioned], rows: pd.DataFrame, target: Target) -> Changes:
        """A slide is recognised by its content or, failing that, by its name."""
        by_content = {slide.digest: slide for slide in last if slide.digest}
        by_name = {slide.file.casefold(): slide for slide in last}
        present = [row for row in rows.itertuples() if row.slide]
        matches = [
            (by_content.get(row.slide.digest) or by_name.get(row.slide.slide_id.casefold()), row) for row in present
        ]
        pairs = [(old, row) for old, row in matches if old]
        has_classes = bool(target.classes)
        renamed = renaming((old.label, row.label) for old, row in pairs) if has_classes else {}
        earlier = {renamed.get(slide.label, slide.label) for slide in last}
        return cls(
            earlier=len(last),
            added=len(present) - len(pairs),
            relabelled=sum(not target.still_holds(renamed.get(old.label, old.label), row.label) for old, row in pairs),
            removed=len(set(last) - {old for old, _ in pairs}),
            rescanned=sum(bool(old.digest) and row.slide.digest not in ("", old.digest) for old, row in pairs),
            renamed=renamed,
            new_classes=has_classes and sum(row.label not in earlier for _, row in pairs) > len(pairs) / 2,
        )

    def __str__(self) -> str:
        told = [f"{counted(self.added, 'slide')} added", f"{self.relabelled} relabelled", f"{self.removed} removed"]
        told += [f"{self.rescanned} changed in content"] if self.rescanned else []
        told += [f"the class {old!r} renamed {new!r}" for old, new in self.renamed.items()]
        return f"Since the last data version: {', '.join(told)}."

    def objections(self, other_column: bool, unattended: bool) -> Iterator[str]:
        kept = self.earlier - self.removed
        relabelled = f"{self.relabelled} of the study's {kept} slides have another label"
        by_hand = "Restore the table or, if this is meant, run `slideops retrain` by hand once"
        if self.new_classes or (other_column and self.relabelled > max(_FEW, _SHARE_OF_ANOTHER_COLUMN * kept)):
            yield (
                f"{relabelled}, from another column or among other classes. That is a new question, whose model "
                "must not replace this one's. Restore the labels, and ask it in a study of its own, with "
                "`slideops init NEW --from STUDY --label-column C`"
            )
        elif unattended and self.relabelled > max(_FEW, _SHARE_RELABELLED * kept):
            yield f"{relabelled}, as when one column is sorted without the others. {by_hand}"
        if unattended and self.removed > max(_FEW, _SHARE_LEAVING * self.earlier):
            left = f"{self.removed} of the study's {self.earlier} slides have left the table"
            yield f"{left}, as when it is saved in part. {by_hand}"
