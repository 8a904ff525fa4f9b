"""These commands need no study."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from .. import api
from ..errors import NoTissueError, SlideopsError
from . import wording
from .terminal import SOME_FAILED, Annotations, Json, Mpp, Slides, terminal

Rgb = tuple[float, float, float]


def encoders(json: Json = False) -> None:
    """List the named encoders, with their terms, size, scale and cost on this machine."""
    from ..features.listing import lines_of

    with terminal(as_json=json) as screen:
        listed = api.encoders()
        screen.show(listed, lines_of(listed))


def inspect(
    slides: Slides,
    mpp: Mpp = None,
    json: Json = False,
    overlay: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the tissue, ink, grid and annotations here.")
    ] = None,
    annotations: Annotations = None,
) -> None:
    """Show each slide's size, scale, tissue and cells."""
    with terminal(as_json=json) as screen:
        results = api.inspect(slides, mpp=mpp, overlay=overlay, annotations=annotations)
        screen.show(results, wording.inspected(results))
        raise Exit(SOME_FAILED if any(result.status == "error" for result in results) else 0)


def embed(
    slides: Annotated[list[Path] | None, Argument(metavar="SLIDE...", help="Slides, or folders of them.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder to write to.")] = None,
    encoder: Annotated[
        str, Option(metavar="NAME", help="One that `encoders` lists, a timm or hub name, or a folder.")
    ] = "resnet18.tv_in1k",
    weights: Annotated[Path | None, Option(metavar="FILE", help="Local weights for the encoder.")] = None,
    mean: Annotated[Rgb | None, Option(metavar="R G B", help="With --std, how those weights take pixels.")] = None,
    std: Annotated[Rgb | None, Option(metavar="R G B", help="From 0 to 1, as the mean is.")] = None,
    cell_um: Annotated[
        float | None, Option(metavar="N", help="The side of a cell, in microns. By default the encoder's own, or 112.")
    ] = None,
    mpp: Mpp = None,
    precision: Annotated[str, Option(metavar="P", help="auto, fp32, fp16, bf16 or int8.")] = "auto",
    stages: Annotated[bool, Option("--stages", help="Add the means of a CNN's earlier stages.")] = False,
    study: Annotated[
        Path | None, Option(metavar="DIR", help="Embed this study's slides for its recipe instead.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="K/N", help="With --study, take one share. SLURM's job arrays need none.")
    ] = None,
) -> None:
    """Write each slide's features and coordinates to DIR/<slide_id>.h5, or embed a study ahead of its retrain."""
    with terminal(study) as screen:
        options: dict[str, Any] = {"encoder": encoder, "weights": weights, "cell_um": cell_um, "mpp": mpp}
        options |= {"precision": precision, "stages": stages, "mean": mean, "std": std}
        if slides and out and not (study or task):
            results = api.embed(slides, out, **options)
        elif study and not (slides or out) and options == api.embed.__kwdefaults__:
            results = api.embed_study(study, task=task)
        else:
            raise SlideopsError("Give slides and --out, or else --study with no other option than --task.")
        failed = [result for result in results if result.error]
        screen.say(*(f"{result.slide.slide_id}: {result.error}" for result in failed))
        screen.say(f"{len(results) - len(failed)} of {len(results)} slides are in {out or 'the study'}.")
        raise Exit(0 if all(isinstance(result.error, NoTissueError) for result in failed) else SOME_FAILED)
