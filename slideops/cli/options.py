from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyOption = Annotated[Path, Option("--study", metavar="DIR", help="The study's folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else, on standard output.")]
Mpp = Annotated[float | None, Option("--mpp", metavar="N", help="Microns per pixel, for slides that do not state it.")]
Slides = Annotated[list[Path], Argument(metavar="SLIDE...", help="Slides, or folders of them.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write to.")]
Annotations = Annotated[Path | None, Option(metavar="FOLDER", help="Annotation files, each named after its slide.")]

HERE = Path()
