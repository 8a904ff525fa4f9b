"""torchmil's ABMIL, on feature files. Reads a task as JSON on standard input, and prints scores and seconds.

Cases of fold -1 are the outer test. `usual` has default settings and one bag a step; `folds` is that for each fold.
`searched` standardises the features, and lets the inner folds choose a view and settings. Their models are averaged.
"""

import json
import sys
import time

import h5py
import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torchmil.models import ABMIL

EPOCHS = 20


def read(paths):
    return [torch.tensor(h5py.File(path)["features"][:]).float() for path in paths]


def logits(model, bags):
    if len(bags) == 1:
        return model(bags[0][None])
    mask = pad_sequence([torch.ones(len(bag)) for bag in bags], batch_first=True)
    return model(pad_sequence(bags, batch_first=True), mask)


def fit(bags, labels, rows, rate=1e-3, decay=0.0, batch=1):
    model = ABMIL(in_shape=(bags[0].shape[1],))
    model.classifier = torch.nn.Linear(bags[0].shape[1], int(labels.max()) + 1)  # its own has two classes only
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    for _ in range(EPOCHS):
        for step in rows[torch.randperm(len(rows))].split(batch):
            optimiser.zero_grad()
            cross_entropy(logits(model, [bags[row] for row in step]), labels[step]).backward()
            optimiser.step()
    with torch.no_grad():
        return torch.cat([logits(model, [bag]) for bag in bags])


def usual(task, labels):
    return fit(read(task["files"]["112.0"]), labels, torch.where(torch.tensor(task["folds"]) >= 0)[0])


def by_folds(task, labels):
    bags, folds = read(task["files"]["112.0"]), torch.tensor(task["folds"])
    members = torch.stack([fit(bags, labels, torch.where(folds != fold)[0]) for fold in folds.unique()])
    return members[folds, torch.arange(len(bags))]


def searched(task, labels):
    folds, best = torch.tensor(task["folds"]), (np.inf, None)
    known = folds >= 0
    for paths in task["files"].values():
        bags = read(paths)
        deviation, mean = torch.std_mean(torch.cat([bag for bag, use in zip(bags, known, strict=True) if use]), dim=0)
        bags = [(bag - mean) / (deviation + 1e-3) for bag in bags]
        for rate, decay in ((3e-4, 1e-3), (2e-3, 1e-1)):
            members = [
                fit(bags, labels, torch.where(known & (folds != k))[0], rate, decay, 16) for k in folds[known].unique()
            ]
            out_of_fold = torch.stack(members)[folds[known], torch.where(known)[0]]
            loss = min(cross_entropy(out_of_fold / t, labels[known]) for t in np.geomspace(0.1, 30, 40))
            best = min(best, (loss, torch.stack(members).mean(0)), key=lambda pair: pair[0])
    return best[1]


if __name__ == "__main__":
    for line in sys.stdin:
        task, started = json.loads(line), time.perf_counter()
        torch.manual_seed(task["seed"])
        torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
        scores = {"usual": usual, "folds": by_folds, "searched": searched}[task["mode"]](
            task, torch.tensor(task["labels"])
        )
        print(json.dumps({"scores": scores.tolist(), "seconds": time.perf_counter() - started}), flush=True)
