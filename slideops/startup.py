"""What shortens the start of the processes that are slideops's own."""

import gc


def collect_less_often() -> None:
    """Imports make many lasting objects, and searching those for garbage takes a fifth of their time."""
    gc.set_threshold(10_000, 10, 1000)
