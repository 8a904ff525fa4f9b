"""Grid attention, or plain pooling, on stored features. All folds train at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...evaluation.metrics import Integers, Scores
from ...features.encoders.device import best_device
from ...features.hdf5 import read_positions
from ..method import Case, Heat, Method, Prediction
from ..params import AttentionParams
from .bags import Files, Loaded, training_set
from .grid_attention import GridAttention
from .standardisation import Standardisation


class HeadTrainer(Method[AttentionParams]):
    @property
    def rounds(self) -> int:
        return 6

    @property
    def cell_sizes(self) -> tuple[float, ...]:
        return (self.params.cell_um,)

    def fit(self, cases: Sequence[Case], folds: Integers) -> Iterator[Scores]:
        params, seed, device = self.params, self.context.seed, best_device()
        data = training_set(tuple(map(self._files, cases)), tuple(folds.tolist()), seed, device)
        torch.manual_seed(seed)
        members, labels = int(folds.max()) + 1, np.array([case.label for case in cases])
        self._build(data.standardisation, members, device)
        weights, targets = member_weights(labels, folds, members).to(device), torch.tensor(labels, device=device)
        steps = math.ceil(max(params.steps, params.epochs * len(data.groups)) / self.rounds)
        optimiser = self._optimiser()
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps * self.rounds)
        order = _endless_shuffle(len(data.groups), seed)
        for _ in range(self.rounds):
            self._network.train()
            for group in islice(order, steps):
                rows = data.groups[group]
                optimiser.zero_grad()
                logits = self._network(data[group].batch(params, self._scaling)).logits
                member_loss(logits, targets[rows], weights[rows]).backward()
                optimiser.step()
                schedule.step()
            self._network.eval()
            scores = np.empty((len(cases), len(self.context.classes)))
            with torch.no_grad():
                for group, rows in enumerate(data.groups):
                    logits = self._network(data[group].batch(params, self._scaling)).logits.cpu().numpy()
                    scores[rows] = logits[np.arange(len(rows)), folds[rows]]
            yield scores

    @torch.no_grad()
    def predict(self, case: Case) -> Prediction:
        files = self._files(case)
        loaded = Loaded.read([files], self._standardisation, self._network.first.device, torch.float32)
        attended = self._network.eval()(loaded.batch(self.params, self._scaling))
        scores = attended.logits[0].mean(0).double().cpu().numpy()
        values, heads = attended.heat(self.context.ordered)
        heats, start = [], 0
        for cells in map(read_positions, files):
            own = slice(start, start := start + len(cells.coords))
            heats.append(Heat(cells.coords, cells.side, values[own], heads[own] if self.params.heads else None))
        return Prediction(scores, heats)

    def state(self) -> dict[str, Tensor]:
        return self._network.state_dict() | vars(self._standardisation)

    def restore(self, state: dict[str, Tensor]) -> None:
        standardisation = Standardisation(*(state[field.name] for field in fields(Standardisation)))
        self._build(standardisation, len(state["first"]), torch.device("cpu"))
        self._network.load_state_dict({name: state[name] for name in self._network.state_dict()})

    def _build(self, standardisation: Standardisation, members: int, device: torch.device) -> None:
        params = self.params
        shape = (standardisation.mean.shape[1], len(self.context.classes), params.heads, params.kernel)
        self._network = GridAttention(*shape, members, params.hidden, params.dropout).to(device)
        self._standardisation = standardisation
        self._scaling = standardisation.scaling(params.whitening, device)

    def _optimiser(self) -> torch.optim.Optimizer:
        """Rates are scaled so that a step moves the result as far, whatever the number of heads and places."""
        params, network = self.params, self._network
        rate, pools = params.learning_rate * (1 + params.whitening), 1 if params.hidden else max(params.heads, 1)
        others = [p for name, p in network.named_parameters() if name not in ("filters", "first")]
        groups = [
            {"params": [network.filters], "lr": rate / params.kernel, "weight_decay": params.l2 / 3 / pools},
            {"params": [network.first], "lr": rate / pools, "weight_decay": params.l2 * pools},
            {"params": others, "lr": rate if params.hidden else 20 * rate},
        ]
        return torch.optim.Adam(groups, fused=True)

    def _files(self, case: Case) -> Files:
        return tuple(slide.files[self.params.cell_um] for slide in case.slides)


def _endless_shuffle(count: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(count).tolist()


def member_weights(labels: Integers, folds: Integers, members: int) -> Tensor:
    """case, member: zero on a member's own fold, and otherwise such that classes weigh the same. Columns average 1."""
    trains = folds[:, None] != np.arange(members)
    weights = trains / np.stack([np.bincount(labels, own) for own in trains.T], axis=1)[labels].clip(min=1)
    return torch.tensor(weights * len(labels) / weights.sum(axis=0).clip(min=1), dtype=torch.float32)


def member_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """`logits` is case, member, class. Members share no weights, so the sum trains each as if it were alone."""
    losses = functional.cross_entropy(logits.mT, labels[:, None].expand(logits.shape[:2]), reduction="none")
    return (losses * weights).mean(0).sum()
