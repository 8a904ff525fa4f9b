"""Every method that trains a ResNet does it here. An example is a bag of images; a patch is a bag of one."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...evaluation.metrics import Floats, Integers
from ...slides.readers.base import Pixels
from ...utils.logging import advance
from ..heads.bag_batch import BagBatch, neighbours_of
from ..heads.head import Attended
from ..method import Context, Method, member_weights
from ..params import TuningParams
from .crops import Crop, chunks_of, read_chunks, readers_for
from .network import FoldNetworks, members_in

_STANDARDISING_IMAGES = (16, 64)  # two chunks of them, within these bounds


@dataclass(frozen=True)
class Example:
    crops: Sequence[Crop]
    label: int
    fold: int

    def __len__(self) -> int:
        return sum(map(len, self.crops))


class FineTuner:
    """It trains and runs a method's networks. With no `head`, each is a linear classifier of the bag's mean."""

    losses: list[float]  # the mean training loss of each epoch

    def __init__(self, params: TuningParams, context: Context, head: dict[str, Any] | None = None) -> None:
        self.params = params
        self.context = context
        self.readers = readers_for(self)
        self._head = head or {"heads": 0, "kernel": 1}

    @property
    def _chunk(self) -> int:
        return max(1, self.params.chunk * 224**2 // self.params.px**2)

    def build(self, members: int) -> None:
        self.networks = FoldNetworks(self.context, self.params.train == "all", members, self._head)

    def train(self, draw_epoch: Callable[[np.random.Generator], list[Example]], members: int) -> None:
        params = self.params
        rng = np.random.default_rng(self.context.seed)
        torch.manual_seed(self.context.seed)
        self.build(members)
        self._standardise(draw_epoch(rng), rng)
        optimiser = self._optimiser()
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, params.decay)
        self.losses = []
        self.networks.heads.train()
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for epoch in range(params.epochs):
                advance("Epochs", epoch, params.epochs)
                drawn = draw_epoch(rng)
                examples = [drawn[index] for index in rng.permutation(len(drawn))]
                total = 0.0
                for loss in self._gradients(examples):
                    total += loss
                    optimiser.step()
                    optimiser.zero_grad()
                schedule.step()
                self.losses.append(total * params.batch / len(examples) / members)
        advance("Epochs", params.epochs, params.epochs)
        self.networks.eval()

    def _standardise(self, examples: Sequence[Example], rng: np.random.Generator) -> None:
        by_fold: dict[int, list[Crop]] = defaultdict(list)
        for example in examples:
            by_fold[example.fold] += example.crops
        each = math.ceil(np.clip(2 * self._chunk, *_STANDARDISING_IMAGES) / len(by_fold))
        chosen = [crops[index] for crops in by_fold.values() for index in np.resize(rng.permutation(len(crops)), each)]
        images = [crop[(row := int(rng.integers(len(crop)))) : row + 1] for crop in chosen]
        folds = torch.tensor(list(by_fold)).repeat_interleave(each)
        self.networks.standardise(self.read(chunks_of(images, self._chunk)), folds)

    def _optimiser(self) -> torch.optim.Optimizer:
        """Rates are scaled so that a step moves the result as far, whatever the number of heads and places."""
        rate = self.params.learning_rate
        named = list(self.networks.heads.named_parameters())
        shares = {"filters": self._head["kernel"] ** 2, "first": max(self._head["heads"], 1)}
        groups = [{"params": [p], "lr": rate / shares.get(name.split(".")[1], 1)} for name, p in named]
        encoder = {"params": list(self.networks.tails.parameters()), "lr": self.params.encoder_learning_rate}
        return torch.optim.Adam([encoder, *groups], fused=True)

    def _gradients(self, examples: Sequence[Example]) -> Iterator[float]:
        """For each batch in turn, add its gradients to the members' and yield its loss."""
        labels, folds = np.array([(example.label, example.fold) for example in examples]).T
        shares = member_weights(self.context.target, labels, folds, len(self.networks.heads)) / self.params.batch
        weights = torch.tensor(shares, dtype=torch.float32, device=self.networks.device)
        steps = [list(self._groups(examples, start)) for start in range(0, len(examples), self.params.batch)]
        # A group of several chunks is read twice.
        pixels = self.read(c for step in steps for _, chunks in step for c in chunks * min(len(chunks), 2))
        for step in steps:
            yield sum(self._backward(examples[rows], weights[rows], pixels, len(chunks)) for rows, chunks in step)

    def _groups(self, examples: Sequence[Example], start: int) -> Iterator[tuple[slice, list[list[Crop]]]]:
        """Yield one batch, as runs of examples that fit in a chunk together, and single ones that do not."""
        end = min(start + self.params.batch, len(examples))
        while start < end:
            fitting = np.cumsum([len(example) for example in examples[start:end]]) <= self._chunk
            rows = slice(start, start := start + max(1, int(fitting.sum())))
            yield rows, chunks_of((crop for example in examples[rows] for crop in example.crops), self._chunk)

    def _backward(self, examples: Sequence[Example], weights: Tensor, pixels: Iterator[Pixels], chunks: int) -> float:
        networks = self.networks
        total = 0.0
        members = [member for member, column in enumerate(weights.T) if column.any()]
        if chunks == 1:
            shared = networks.shared(next(pixels))
            sizes = torch.tensor([len(example) for example in examples], device=networks.device)
            for member in members:
                trains = weights[:, member] > 0
                features = networks.features(member, shared[trains.repeat_interleave(sizes)])
                own = [example for example, kept in zip(examples, trains.tolist(), strict=True) if kept]
                total += self._loss_backward(member, features, own, weights[trains, member])
            return total
        # Too large to hold: find the features with no graph, and the loss's gradient at them. Then run each chunk
        # again, and send its share of that gradient on through the encoder. The sum is exact.
        leaves = [features.requires_grad_() for features in self._encode(members, pixels, chunks)]
        for member, features in zip(members, leaves, strict=True):
            total += self._loss_backward(member, features, examples, weights[:, member])
        gradients = [features.grad for features in leaves if features.grad is not None]
        start = 0
        for _ in range(chunks):
            shared = networks.shared(next(pixels))
            rows = slice(start, start := start + len(shared))
            for member, gradient in zip(members, gradients, strict=True):
                torch.autograd.backward(networks.features(member, shared), gradient[rows])
        return total

    def _loss_backward(self, member: int, features: Tensor, examples: Sequence[Example], weights: Tensor) -> float:
        logits = self.attend(member, features, [example.crops for example in examples]).logits
        labels = torch.tensor([[example.label] for example in examples], device=logits.device)
        loss = self.context.target.loss(logits, labels)[:, 0] @ weights
        torch.autograd.backward(loss)
        return loss.item()

    @torch.no_grad()
    def _encode(self, members: Sequence[int], pixels: Iterator[Pixels], chunks: int) -> list[Tensor]:
        """Return each member's features of each image."""
        shared = (self.networks.shared(next(pixels)) for _ in range(chunks))
        parts = [[self.networks.features(member, chunk) for member in members] for chunk in shared]
        return [torch.cat(own) for own in zip(*parts, strict=True)]

    def features(self, crops: Sequence[Crop], fold: int | None) -> dict[int, Tensor]:
        """Return them for the member that has not seen this fold, or else for each member."""
        members = self.members(fold)
        chunks = chunks_of(crops, self._chunk)
        return dict(zip(members, self._encode(members, self.read(chunks), len(chunks)), strict=True))

    def members(self, fold: int | None) -> Sequence[int]:
        return range(len(self.networks.heads)) if fold is None else [fold]

    def attend(self, member: int, features: Tensor, bags: Sequence[Sequence[Crop]]) -> Attended:
        neighbours: list[Integers] = []
        start = 0
        for crop in (crop for bag in bags for crop in bag):  # cells of different crops are never neighbours
            own = neighbours_of(crop.places, self._head["kernel"])
            neighbours.append(np.where(own < 0, -1, own + start))
            start += len(crop)
        around = torch.from_numpy(np.concatenate(neighbours)).to(features.device)
        attended: Attended = self.networks.heads[member](BagBatch(features, around, [sum(map(len, b)) for b in bags]))
        return attended

    @torch.no_grad()
    def each_alone(self, member: int, features: Tensor) -> Floats:
        """Return the linear head's logits for each vector of features."""
        head: Any = self.networks.heads[member]
        return functional.linear(features, head.first[0, 0], head.first_bias[0]).double().cpu().numpy()

    def read(self, chunks: Iterable[Sequence[Crop]]) -> Iterator[Pixels]:
        return read_chunks(chunks, self.readers, self.params.px)


class Tuned[T: TuningParams](Method[T]):
    """Such a method learns only its networks, unless it adds to this."""

    head_settings: ClassVar[set[str]] = set()

    @cached_property
    def tuner(self) -> FineTuner:
        return FineTuner(self.params, self.context, self.params.model_dump(include=self.head_settings))

    def state(self) -> dict[str, Tensor]:
        return self.tuner.networks.learnt()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.tuner.build(members_in(state))
        self.tuner.networks.restore(state)
