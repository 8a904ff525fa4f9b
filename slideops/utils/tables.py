"""Results give their table as a DataFrame, for notebooks."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


class Rows(list[T]):
    """This is a list of dataclasses. In its table, a nested field gives columns such as `cv.auroc`."""

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        rows: list[Any] = self
        return pd.json_normalize([asdict(row) for row in rows])
