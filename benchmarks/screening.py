"""Screening beside encoding every cell: what it costs in accuracy, and what it saves in time.

accuracy  Train on one half of the wide needle cohort's patients and test on the other, both ways round.
time      Score some of its slides with the same recipe, screened and not, as whole processes.
vit-l     Score slides with a screened ViT-L of random weights, beside TRIDENT's per-cell method with the same network.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import slideops  # noqa: F401  (it turns telemetry off)

# isort: split
import h5py
import numpy as np
import timm
import torch
import xxhash
from cohorts import FORMS, Form, fields, write_slide
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from timing import PEERS, SLIDEOPS, timed
from wide_needle import Needle, write_cohort

from slideops.demo.svs import write_svs
from slideops.features.encoders.encoder import encoder_for
from slideops.features.encoders.timm_encoder import TimmEncoder
from slideops.features.reading import opened
from slideops.features.settings import FeatureSettings, View
from slideops.features.source import embed
from slideops.features.store import Embedded, Store
from slideops.models.method import Case
from slideops.models.model import Marker, joined_prediction
from slideops.models.recipes import Recipe, load_recipe
from slideops.models.targets.classes import Classes
from slideops.slides.grid import Layout
from slideops.slides.slide import Slide
from slideops.slides.survey import survey
from slideops.training.final_model import FinalModel
from slideops.training.plan import Plan
from slideops.training.screening_audit import audited
from slideops.training.successive_halving import SuccessiveHalving
from slideops.training.trial import fit_trial
from slideops.utils.parallel import usable_cores

ARMS = {"screened": {}, "every cell": {"screening": {"share": 1}}}
AS_A_STUDY = "screened, and then widened as a study does"
EACH_VIEW_ONCE = {"search": {"cell_um": [112, 224]}}  # beside the strong view's, which is the fixed configuration
PEER_CELLS = 100_000 if torch.cuda.is_available() else 128  # of a slide; its time for each is the same
SCORE = """
import json, logging, sys
from pathlib import Path
from slideops.serving.runtime.scorer import Scorer
logging.basicConfig(level=logging.INFO, format="%(message)s")
scorer = Scorer(Path(sys.argv[1]))
cases = [{"slides": [{"slide_id": "s", "path": Path(path), "mpp": mpp}]} for path, mpp in json.loads(sys.argv[2])]
assert all("prediction" in answer for answer in list(scorer.score(cases)))
scorer.close()
"""


def recipe_with(encoder: object, **changes: object) -> Recipe:
    return load_recipe("default", {"default": {"strong_encoder": encoder, **changes}})


def embedded(slides: list[Slide], features: FeatureSettings, scratch: Path) -> list[Embedded]:
    return list(embed(slides, Store.with_encoders(scratch / "features", features)))


def cases_of(paths: list[Path], features: FeatureSettings, scratch: Path) -> list[Case]:
    """The odd slides are the malignant ones."""
    results = embedded([Slide(path.stem, path) for path in paths], features, scratch)
    return [Case(str(index), (result,), str(index), index % 2) for index, result in enumerate(results)]


def trained(recipe: Recipe, cases: list[Case], scratch: Path, audit: bool = False) -> tuple[Plan, FinalModel]:
    target = Classes(classes=("benign", "malignant"), ordered=True)
    about = {"dataset_version": "", "recipe_name": "", "seed": 0, "by_patient": False, "annotation_classes": {}}
    plan = Plan(recipe=recipe, target=target, **about)
    job = plan.job(cases)
    if audit:
        job, found = audited(job, recipe.candidates[0], partial(embedded, scratch=scratch))
        print(*(f"  {sentence}" for sentence in found.sentences()), sep="\n")
    halving = SuccessiveHalving(job, recipe.candidates, Path(tempfile.mkdtemp(dir=scratch)))
    while waiting := halving.waiting():
        fit_trial(job, waiting[0].params, waiting[0].short, usable_cores(), waiting[0].folder)
    return plan, FinalModel.of(job, halving.results(), recipe.committee)


def tested(final: FinalModel, members: dict[int, float], cases: list[Case], needles: list[Needle]) -> tuple[float, int]:
    """Return the AUROC, and in how many slides the heat map's top cell is in the lesion."""
    methods = [final.job.method_with(final.trials[index].params) for index in members]
    for method, index in zip(methods, members, strict=True):
        method.restore(load_file(final.trials[index].learnt))
    predicted = [joined_prediction(methods, list(members.values()), case) for case in cases]
    heats = [own.heats[0] for own in predicted]
    tops = [heat.coords[heat.values[:, 1].argmax()] + heat.side / 2 for heat in heats]
    found = sum(needle.in_lesion(top) for needle, top in zip(needles, tops, strict=True) if needle.lesion)
    return roc_auc_score([case.label for case in cases], [own.scores[1] - own.scores[0] for own in predicted]), found


def lesion_cells_encoded(file: Path, needle: Needle) -> int:
    with opened(file) as own:
        centres = own.positions.coords + own.positions.side / 2
        return needle.in_lesion(centres[own.arrays["encoded"][:]] if "encoded" in own.arrays else centres).sum()


def encode_each_cell_once() -> None:
    """The cohort's slides share their cells. Remembering a strong encoder's answers saves an hour, and changes none."""
    load = TimmEncoder.load
    known = {}

    def remembering(encoder: TimmEncoder, *where: object) -> object:
        network = load(encoder, *where)

        def encode(images: torch.Tensor) -> torch.Tensor:
            pixels = images.permute(0, 2, 3, 1).contiguous().view(torch.uint8).cpu().numpy()
            keys = list(map(xxhash.xxh3_128_digest, pixels))
            if new := [row for row, key in enumerate(keys) if key not in known]:
                known.update(zip((keys[row] for row in new), network(images[new]).clone(), strict=True))
            return torch.stack([known[key] for key in keys])

        return network if encoder.is_light else encode

    TimmEncoder.load = remembering


def measure_accuracy(options: argparse.Namespace, scratch: Path) -> None:
    if not torch.cuda.is_available():
        encode_each_cell_once()
    needles = write_cohort(scratch / "needles", options.needles, options.across)
    paths = [needle.path for needle in needles]
    for arm, changes in (ARMS | {AS_A_STUDY: {}}).items():
        recipe = recipe_with(options.encoder, **changes, **({} if options.search else EACH_VIEW_ONCE))
        cases = cases_of(paths, recipe.embedding, scratch)
        files = [case.slides[0].files[recipe.embedding.screened.cell_um] for case in cases]
        seen = [
            lesion_cells_encoded(file, needle) for file, needle in zip(files, needles, strict=True) if needle.lesion
        ]
        print(f"{arm}: {len(cases)} slides of {cases[0].slides[0].info.cells:,} cells; ", end="")
        print(f"{np.mean(seen):.1f} cells of a lesion were encoded, and none in {seen.count(0)} of {len(seen)}")
        figures = {"the model": [], "its strong view alone": []}
        for half in (0, 1):
            test = [index for index, needle in enumerate(needles) if needle.half == half]
            training = [case for index, case in enumerate(cases) if index not in test]
            final = trained(recipe, training, scratch, audit=arm == AS_A_STUDY)[1]
            chosen = cases_of(paths, final.job.context.features, scratch)
            for own, members in zip(figures.values(), (final.members, {0: 1}), strict=True):
                own.append(
                    tested(final, members, [chosen[index] for index in test], [needles[index] for index in test])
                )
        for name, (first, second) in figures.items():
            print(f"  {name}: AUROC {(first[0] + second[0]) / 2:.3f} ({first[0]:.3f} and {second[0]:.3f}); ", end="")
            print(f"the top cell is in the lesion in {first[1] + second[1]} of {len(seen)}", flush=True)


def model_to_time(encoder: object, arm: str, scratch: Path, packaged: bool) -> Path:
    """It has learnt next to nothing, and is made to use every view, so that it takes as long as any model could."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    paths = [folder / f"{index}.svs" for index in range(4)]
    for path, pixels in zip(paths, fields(), strict=False):
        write_svs(path, pixels[:224, :448], 0.5)
    recipe = recipe_with(encoder, **ARMS[arm], **EACH_VIEW_ONCE, params={"steps": 1, "epochs": 1}, folds=2)
    plan, final = trained(recipe, cases_of(paths, recipe.embedding, scratch), scratch)
    whole = FinalModel(final.job, final.trials, dict.fromkeys(range(len(final.trials)), 1), final.nested_scores)
    whole.save(folder / "model", plan, Marker(b""))
    if packaged:
        from slideops.serving.packaging import package

        package(folder / "model", folder / "packaged")
    return folder / ("packaged" if packaged else "model")


def seconds_to_score(model: Path, slides: list[Path], mpp: float, packaged: bool) -> float:
    if packaged:
        out = Path(tempfile.mkdtemp(dir=model.parent))
        return timed(*SLIDEOPS, "score", *slides, "--model", model, "--out", out)[0]
    # A slide that is listed again is told apart by a trifle of scale, or its features would be found stored.
    listed = [(str(path), mpp + index * 1e-9) for index, path in enumerate(slides)]
    seconds, said = timed(sys.executable, "-c", SCORE, model, json.dumps(listed))
    print(*(f"  {line}" for line in said.splitlines() if line.startswith("Embedded")))
    return seconds


def measure_time(options: argparse.Namespace, scratch: Path) -> None:
    slides = [needle.path for needle in write_cohort(scratch / "timed", options.slides, options.across)]
    seconds = []
    for arm in ARMS:
        model = model_to_time(options.encoder, arm, scratch, options.command)
        before = os.times()
        wall = seconds_to_score(model, slides, 0.5, options.command)
        work = sum(os.times()[2:4]) - sum(before[2:4])  # of child processes, which other load disturbs less
        seconds.append((wall, work))
        print(f"{arm}: {len(slides)} slides in {wall:.1f} s, and {work:.1f} s of CPU time", flush=True)
    print("Screening is {:.1f} times as fast, and {:.1f} times in CPU time".format(*np.divide(seconds[1], seconds[0])))


def write_random_weights(architecture: str, path: Path) -> None:
    with torch.device("meta"):
        shapes = timm.create_model(architecture, num_classes=0).state_dict()
    pool = torch.randn(max(own.numel() for own in shapes.values())) / 50
    weights = {name: pool[: own.numel()].view(own.shape).clone() for name, own in shapes.items()}
    save_file({name: own + ("norm" in name and "weight" in name) for name, own in weights.items()}, path)


def write_for_peer(slide: Path, form: Form, cells: int, folder: Path) -> int:
    """Write a slide, and where a sample of its cells are. Return the number of all its cells."""
    write_slide(slide, form, cells)
    grid = survey(Slide(slide.stem, slide), Layout()).grids[112]
    with h5py.File(folder / f"{slide.stem}.h5", "w") as file:
        file["coords"] = grid.coords[:PEER_CELLS]
        file["coords"].attrs["patch_size_level0"] = grid.level0_side
    return len(grid)


def measure_vit(options: argparse.Namespace, scratch: Path) -> None:
    """The peer encodes some cells of each form. It is charged that rate for every cell, and its start-up once."""
    slides, cells, out = (scratch / name for name in ("slides", "cells", "peer"))
    slides.mkdir()
    cells.mkdir()
    # The peer goes by name, and a first tiny slide takes up its start.
    wanted = {"0": (Form(tissue=0.25), 1)} | {name: (FORMS[name], options.cells) for name in sorted(options.form)}
    counts = {name: write_for_peer(slides / f"{name}.svs", *own, cells) for name, own in wanted.items()}
    write_random_weights(options.architecture, weights := scratch / "random.safetensors")
    encoder = {"name": options.architecture, "weights": weights, "mean": [0.5] * 3, "std": [0.5] * 3}
    model = model_to_time(encoder, "screened", scratch, options.command)
    shutil.rmtree(encoder_for(View(cell_um=112, encoder=encoder), "auto").folder)  # from the user's cache
    torch.cuda.empty_cache()
    whole = timed(sys.executable, PEERS / "per_cell.py", slides, cells, out, options.architecture, weights)[0]
    each = np.diff([(out / f"{name}.h5").stat().st_mtime for name in wanted])
    for name, seconds in zip(list(wanted)[1:], each, strict=True):
        ours = seconds_to_score(model, [slides / f"{name}.svs"] * options.slides, FORMS[name].mpp, options.command)
        rate = min(counts[name], PEER_CELLS) / seconds
        theirs = whole - each.sum() + options.slides * counts[name] / rate
        print(f"{name}: {options.slides} slides of {counts[name]:,} cells in {ours:.1f} s; per cell ", end="")
        print(f"{rate:,.1f} cells/s, so {theirs:.0f} s, or {theirs / ours:.1f} times as long", flush=True)


PARTS = {"accuracy": measure_accuracy, "time": measure_time, "vit-l": measure_vit}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--encoder", default="dinov2-small", help="for accuracy and time")
    parser.add_argument("--weights", type=Path, help="a local file of its weights")
    parser.add_argument("--across", type=int, default=19, help="fields to a needle slide's side")
    parser.add_argument("--needles", type=int, default=64, help="slides for accuracy")
    parser.add_argument("--search", action="store_true", help="the recipe's whole search, and not one trial a view")
    parser.add_argument("--slides", type=int, default=2, help="that are timed")
    parser.add_argument("--command", action="store_true", help="time `slideops score`, and not the scorer alone")
    parser.add_argument("--cells", type=int, default=10_000, help="in each slide of vit-l")
    parser.add_argument("--form", nargs="+", choices=FORMS, default=["20x", "40x"])
    parser.add_argument("--architecture", default="vit_large_patch16_224")
    options = parser.parse_args()
    options.encoder = {"name": options.encoder, "weights": options.weights}
    if options.command and "vit-l" in options.parts and options.slides > 1:
        parser.error("vit-l lists one slide many times, which the command would score once")
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            PARTS[part](options, Path(folder))
