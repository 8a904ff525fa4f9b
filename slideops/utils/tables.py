"""Tables are stored as text, and results give theirs as a DataFrame. pandas is loaded only when one is needed."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def read_text_table(source: Path | bytes) -> pd.DataFrame:
    """Every cell stays text, so that `007` and `NA` are ids."""
    import pandas as pd

    return pd.read_csv(io.BytesIO(source) if isinstance(source, bytes) else source, dtype=str, keep_default_na=False)


def csv_text(table: pd.DataFrame) -> str:
    return str(table.to_csv(index=False, lineterminator="\n"))


class Rows[T](list[T]):
    """This is a list of dataclasses. In its table, a nested field gives columns such as `cv.auroc`."""

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        rows: list[Any] = self
        return pd.json_normalize([asdict(row) for row in rows])
