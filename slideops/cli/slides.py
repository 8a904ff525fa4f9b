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
    """List the foundation models that can be used by name.

    An encoder is the network that turns a square of tissue into numbers. Each is shown with its licence, its size, and
    its speed on this machine.

    slideops encoders
    """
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
    """Show each slide's size, scale and amount of tissue.

    A grid cell is one of the squares of 112 µm into which the tissue is divided.

    slideops inspect lab/slides --overlay overlays
    """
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
    mean: Annotated[
        Rgb | None, Option(metavar="R G B", help="The mean colour that those weights expect, from 0 to 1.")
    ] = None,
    std: Annotated[Rgb | None, Option(metavar="R G B", help="Its standard deviation. Give both or neither.")] = None,
    cell_um: Annotated[
        float | None,
        Option(metavar="N", help="The side of a grid cell, in microns. By default the encoder's own, or 112."),
    ] = None,
    mpp: Mpp = None,
    precision: Annotated[str, Option(metavar="KIND", help="One of auto, fp32, fp16, bf16 or int8.")] = "auto",
    stages: Annotated[bool, Option("--stages", help="Add the means of a CNN's earlier stages.")] = False,
    study: Annotated[
        Path | None, Option(metavar="DIR", help="Embed this study's slides for its recipe instead.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="K/N", help="With --study, take one share. SLURM's job arrays need none.")
    ] = None,
) -> None:
    """Turn slides into files of features.

    Each slide gets an HDF5 file, with the encoder's numbers for each grid cell and where it lies. Given a study in
    place of slides, it does that study's embedding ahead of a retrain.

    slideops embed lab/slides --out features --encoder uni2-h
    slideops embed --study study --task 3/20
    """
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
