"""Failures that a user can mend. Each message says what is wrong and what to change."""


class SlideopsError(Exception):
    """The request cannot be carried out as it was made."""


class SlideError(SlideopsError):
    """One slide cannot be used. A batch records it and goes on."""


class NoTissueError(SlideError):
    """The slide was read, and holds nothing to score."""
