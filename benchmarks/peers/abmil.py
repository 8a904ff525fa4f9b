"""torchmil's ABMIL, on feature files. Reads a task as JSON on standard input, and prints scores and seconds.

usual: the encoder's last stage, default settings, one bag a step.
searched: all of our features, standardised, with settings chosen by inner folds, whose models are averaged.
"""

import json
import sys
import time
from itertools import product

import h5py
import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence
from torchmil.models import ABMIL

EPOCHS = 20


def read(paths):
    return [torch.from_numpy(h5py.File(path)["features"][:]).float() for path in paths]


def logits(model, bags):
    if len(bags) == 1:
        return model(bags[0][None])
    mask = pad_sequence([torch.ones(len(bag)) for bag in bags], batch_first=True)
    return model(pad_sequence(bags, batch_first=True), mask)


def fit(bags, labels, rows, rate=1e-3, decay=0.0, batch=1):
    model = ABMIL(in_shape=(bags[0].shape[1],))
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    for _ in range(EPOCHS):
        for step in rows[torch.randperm(len(rows))].split(batch):
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(logits(model, [bags[row] for row in step]), labels[step]).backward()
            optimiser.step()
    with torch.no_grad():
        return torch.cat([logits(model, [bag]) for bag in bags])


def usual(task, labels):
    bags, folds = [bag[:, -512:].contiguous() for bag in read(task["files"]["112.0"])], torch.tensor(task["folds"])
    scores = torch.empty(len(bags))
    for fold in folds.unique():
        scores[folds == fold] = fit(bags, labels, torch.where(folds != fold)[0])[folds == fold]
    return scores


def searched(task, labels):
    """Cases of fold -1 are the outer test."""
    folds, best = torch.tensor(task["folds"]), (np.inf, None)
    known = folds >= 0
    for paths in task["files"].values():
        bags = read(paths)
        deviation, mean = torch.std_mean(torch.cat([bag for bag, use in zip(bags, known, strict=True) if use]), dim=0)
        bags = [(bag - mean) / (deviation + 1e-3) for bag in bags]
        for rate, decay in product((3e-4, 2e-3), (1e-3, 1e-1)):
            members = [
                fit(bags, labels, torch.where(known & (folds != k))[0], rate, decay, 16) for k in folds[known].unique()
            ]
            out_of_fold = torch.stack(members)[folds[known], torch.where(known)[0]]
            loss = min(
                binary_cross_entropy_with_logits(out_of_fold / t, labels[known]) for t in np.geomspace(0.1, 30, 40)
            )
            best = min(best, (loss, torch.stack(members).mean(0)), key=lambda pair: pair[0])
    return best[1]


if __name__ == "__main__":
    for line in sys.stdin:
        task, started = json.loads(line), time.perf_counter()
        torch.manual_seed(task["seed"])
        scores = {"usual": usual, "searched": searched}[task["mode"]](task, torch.tensor(task["labels"]).float())
        print(json.dumps({"scores": scores.tolist(), "seconds": time.perf_counter() - started}), flush=True)
