"""This method trains any head on stored features. All folds train at once."""

import math
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ...evaluation.metrics import Integers, Scores
from ...features.encoders.device import best_device
from ...features.reading import read_positions
from ..method import Case, Heat, Method, Prediction, labels_of, member_weights
from .bag_batch import BagBatch
from .bags import Files, Loaded, training_set
from .head import Attended, Head
from .optimiser import CosineAdam
from .params import HEADS, HeadParams
from .standardisation import Standardisation


class HeadTrainer(Method[HeadParams]):
    rounds = 6

    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        params = self.params
        target = self.context.target
        device = best_device()
        members = int(folds.max()) + 1 + params.final_fit  # the one past the last fold has no fold of its own
        data = training_set(tuple(map(self._files, cases)), tuple(folds.tolist()), members, self.context.seed, device)
        torch.manual_seed(self.context.seed)
        self._build(data.standardisation, device)
        weights = torch.tensor(member_weights(target, labels_of(cases), folds, members)).float().to(device)
        taught = torch.tensor(np.stack([target.taught(labels_of(cases), folds != own) for own in range(members)], 1))
        labels = (taught.float() if taught.is_floating_point() else taught).to(device)
        steps = math.ceil(max(params.steps, params.epochs * len(data.groups)) / self.rounds)
        optimiser = CosineAdam(self.head.parameter_groups(params), steps * self.rounds)
        order = _endless_shuffle(len(data.groups), self.context.seed)
        for _ in range(self.rounds):
            self.head.train()
            for group in islice(order, steps):
                own = torch.from_numpy(data.groups[group])
                attended = self._attend(replace(data.batch(group, params), labels=labels[own]))
                losses = target.loss(attended.logits, labels[own]) + attended.extra_loss
                # Members share no weights, so the sum trains each as if it were alone.
                optimiser.descend((losses * weights[own]).mean(0).sum())
            self.head.eval()
            scores = np.empty((len(cases), target.outputs))
            with torch.no_grad():
                for group, rows in enumerate(data.groups):
                    logits = self._attend(data.batch(group, params)).logits.cpu().numpy()
                    scores[rows] = logits[np.arange(len(rows)), folds[rows]]
            yield scores

    @torch.no_grad()
    def predict(self, case: Case) -> Prediction:
        files = self._files(case)
        loaded = Loaded.read([files], self._standardisation, self._scaling.scale.device, torch.float32)
        attended = self.head.explained(replace(loaded.batch(self.params), scaling=self._scaling))
        values = self._heat(attended).cpu().numpy()
        heads = attended.attention[0].mean(0).T.cpu().numpy()
        heats = []
        start = 0
        for cells in map(read_positions, files):
            own = slice(start, start := start + len(cells.coords))
            heats.append(Heat(cells.coords, cells.side, values[own], heads[own] if self.head.attends else None))
        logits = attended.logits[0, -1] if self.params.final_fit else attended.logits[0].mean(0)
        return Prediction(logits.double().cpu().numpy(), heats)

    def state(self) -> dict[str, Tensor]:
        return self.head.state_dict() | vars(self._standardisation)

    def restore(self, state: dict[str, Tensor]) -> None:
        self._build(Standardisation(*(state[field.name] for field in fields(Standardisation))), torch.device("cpu"))
        self.head.load_state_dict({name: state[name] for name in self.head.state_dict()})

    def _build(self, standardisation: Standardisation, device: torch.device) -> None:
        kind: type[Head] = pkgutil.resolve_name(f"{__package__}.{HEADS[self.params.head][1]}")
        members, width = standardisation.mean.shape
        self.head = kind.of(self.params, width, self.context.target.outputs, members).to(device).eval()
        self._standardisation = standardisation
        self._scaling = standardisation.scaling(self.params.whitening, device)

    def _attend(self, batch: BagBatch) -> Attended:
        attended: Attended = self.head(replace(batch, scaling=self._scaling))
        return attended

    def _heat(self, attended: Attended) -> Tensor:
        """Return each cell's weight for each output, in the first bag.

        A head may as well attend to what is healthy. So where it can be told, attention counts only as far as the
        cell speaks more for an output than the bag's usual cell does.
        """
        weights = attended.attention[0, :, :, None].expand(-1, -1, attended.logits.shape[-1], -1)
        if attended.evidence is not None:
            margins = self.context.target.evidence(attended.evidence[0])
            weights = weights * (margins - margins.median(-1, keepdim=True).values.clamp(max=0)).clamp(min=0)
        return weights.mean((0, 1)).T

    def _files(self, case: Case) -> Files:
        return tuple(slide.files[self.params.cell_um] for slide in case.slides)


def _endless_shuffle(count: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(count).tolist()
