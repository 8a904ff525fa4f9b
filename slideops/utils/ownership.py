"""In a folder that it shares with its user, slideops replaces and removes only the files that it wrote."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import SlideopsError
from .files import WORK_FOLDER, file_name, flush, remove, write_text
from .hashing import digest_files, digest_of


@dataclass(frozen=True)
class OwnFiles:
    """Each file has a receipt with its content's digest. So one that the user has changed since is the user's."""

    folder: Path
    receipts: str = "receipts"  # each kind of output has its own, so that it leaves the files of the others alone

    def holds(self, path: Path) -> bool:
        receipt = self._receipt(path)
        return (
            receipt.exists() and path.is_file() and json.loads(receipt.read_bytes())["digest"] == digest_files([path])
        )

    def listed(self) -> set[Path]:
        """Return all the files that are still as slideops wrote them."""
        if not self._receipts.exists():
            return self._listed_by_records()
        return set(filter(self.holds, self._named()))

    def refuse_others(self, paths: Iterable[Path]) -> None:
        """Call this before any work, with every path that the work will write."""
        own = self.listed()
        for path in paths:
            if path not in own:
                _require_free(path)

    def keep_only(self, paths: set[Path]) -> None:
        """Remove slideops's other files."""
        if not self._receipts.exists():
            for path in self._listed_by_records():
                self._sign(path, path)
            self._receipts.mkdir(parents=True, exist_ok=True)
        for path in self._named() - paths:
            self.remove(path)

    def publish(self, draft: Path, path: Path) -> None:
        """Move a finished file into place. At no moment is there a file of slideops's without its receipt."""
        self.remove(path)
        _require_free(path)
        self._sign(path, draft)
        path.parent.mkdir(parents=True, exist_ok=True)
        flush(draft)
        draft.replace(path)

    def remove(self, path: Path) -> None:
        if self.holds(path):
            remove(path)
        remove(self._receipt(path))

    def draft(self, path: Path) -> Path:
        """Return where to write a file before it is published."""
        return self.folder / WORK_FOLDER / "drafts" / path.relative_to(self.folder)

    @property
    def _receipts(self) -> Path:
        return self.folder / WORK_FOLDER / self.receipts

    def _receipt(self, path: Path) -> Path:
        return self._receipts / f"{digest_of(path.relative_to(self.folder))}.json"

    def _sign(self, path: Path, content: Path) -> None:
        receipt = {"path": str(path.relative_to(self.folder)), "digest": digest_files([content])}
        write_text(self._receipt(path), json.dumps(receipt))

    def _named(self) -> set[Path]:
        return {self.folder / json.loads(receipt.read_bytes())["path"] for receipt in self._receipts.glob("*.json")}

    def _listed_by_records(self) -> set[Path]:
        """Results that release 0.1.0 wrote have no receipts, only a record of each slide."""
        records = (self.folder / WORK_FOLDER / "records").glob("*.json")
        slides = [file_name(json.loads(record.read_bytes())["slide_id"]) for record in records]
        names = ["predictions.csv", "patients.csv", "summary.json", "report.html"] if slides else []
        names += [name for slide in slides for name in (f"heatmaps/{slide}.png", f"qupath/{slide}.geojson")]
        return {self.folder / name for name in names if (self.folder / name).is_file()}


def _require_free(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise SlideopsError(
            f"{path} was not written by slideops, or has been changed since, and would be replaced. "
            "Move it, or choose another folder."
        )
