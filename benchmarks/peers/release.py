"""Release 0.1.0's own search and model, on feature files. It takes tasks as abmil.py does, and its checkout's path."""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, sys.argv[1])

import numpy as np
from safetensors.torch import load_file
from slideops.training.fitting import join
from slideops.training.stages import Stages

from slideops.features import reading
from slideops.features.store import Embedded
from slideops.models.method import Case, Context
from slideops.models.model import joined_prediction
from slideops.models.recipes import build_method, load_recipe
from slideops.training.trial import Job, fit_trial

RECIPE = load_recipe("default", {})
# Today's feature files say more of a slide than that release knows.
FACTS = reading.Facts
reading.Facts = lambda **facts: FACTS(**{name: facts[name] for name in FACTS.__annotations__})

for line in sys.stdin:
    task, started = json.loads(line), time.perf_counter()
    files = [{float(um): Path(own[n]) for um, own in task["files"].items()} for n in range(len(task["labels"]))]
    cases = [Case(str(n), (Embedded(None, own),), "", task["labels"][n]) for n, own in enumerate(files)]
    folds = np.array(task["folds"])
    context = Context(tuple(map(str, sorted(set(task["labels"])))), RECIPE.embedding, None, task["seed"])
    job = Job(RECIPE.method, context, [cases[n] for n in np.flatnonzero(folds >= 0)], folds[folds >= 0])
    with tempfile.TemporaryDirectory() as folder:
        stages = Stages(job, RECIPE.candidates, Path(folder))
        while waiting := stages.waiting():
            fit_trial(job, waiting[0].params, waiting[0].scouting, 1, waiting[0].folder)
        trials = stages.results()
        ensemble, _ = join(trials, job.labels, RECIPE.committee)
        methods = [build_method(job.method, trials[index].params, context) for index in ensemble]
        for method, index in zip(methods, ensemble, strict=True):
            method.restore(load_file(trials[index].learnt))
    scores = np.zeros((len(cases), len(context.classes)))
    scores[folds < 0] = [
        joined_prediction(methods, list(ensemble.values()), cases[n]).scores for n in np.flatnonzero(folds < 0)
    ]
    print(json.dumps({"scores": scores.tolist(), "seconds": time.perf_counter() - started}), flush=True)
