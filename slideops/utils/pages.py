"""Pages load nothing, and on them users' text stays text."""

import base64
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .names import metric_name


@cache
def templates_beside(*module_files: str) -> Environment:
    """Load those in `templates` next to the modules, and the shared ones."""
    loader = FileSystemLoader([Path(file).with_name("templates") for file in (*module_files, __file__)])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["metric"] = metric_name
    pages.filters["heading"] = lambda text: text[:1].upper() + text[1:]
    return pages


def data_uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
