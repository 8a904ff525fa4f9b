"""A user can mend each of these failures. Each message says what is wrong and what to change."""

from typing import Any


class SlideopsError(Exception):
    """The request cannot be carried out as it was made."""


class SlideError(SlideopsError):
    """One slide cannot be used. A batch records it and goes on."""


class NoTissueError(SlideError):
    """The slide was read, and holds nothing to score."""


class LostSlideError(SlideError):
    """A slide that was versioned in place is gone, or is no longer the file that was versioned."""


class InvalidCohortError(SlideopsError):
    """Validation failed. `validation` is what `slideops.api.validate` returns."""

    def __init__(self, validation: Any) -> None:
        super().__init__(validation)
        self.validation = validation

    def __str__(self) -> str:
        first, *others = self.validation.problems
        return f"Validation found {f'{len(others) + 1} problems, such as' if others else 'a problem'}: {first}"

    def __repr__(self) -> str:
        """Prefect logs this, which would otherwise hold every slide's facts on one line."""
        return f"{type(self).__name__}({str(self)!r})"


def refuse_newer(what: object, version: int, newest_known: int) -> None:
    """Every stored format is checked with this."""
    if version > newest_known:
        raise SlideopsError(f"{what} was written by a newer slideops. Upgrade to open it.")
