"""Gated attention (Ilse, Tomczak and Welling 2018), and CLAM (Lu et al. 2021), which adds a loss on single cells."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from .bag_batch import BagBatch
from .head import Attended, Head
from .layers import Linear
from .params import ClamParams, GatedParams


class GatedAttention(Head):
    def __init__(self, params: GatedParams, width: int, outputs: int, members: int) -> None:
        super().__init__()
        self.dropout = params.dropout
        self.embedding = Linear(members, width, params.hidden)
        self.gates = Linear(members, params.hidden, 2 * params.gates)
        self.scorer = Linear(members, params.gates, 1, bias=False)
        self.classifier = Linear(members, params.hidden, outputs)

    @classmethod
    def of(cls, params: GatedParams, width: int, outputs: int, members: int) -> Self:
        return cls(params, width, outputs, members)

    def forward(self, batch: BagBatch) -> Attended:
        cells = functional.dropout(self.embedding.of_cells(batch).relu(), self.dropout, self.training)
        value, gate = self.gates(cells).chunk(2, dim=-1)
        attention = batch.softmax(self.scorer(value.tanh() * gate.sigmoid()).transpose(0, 1))
        # The classifier is linear, so it can act on each cell before pooling, which gives the cells' evidence too.
        evidence = batch.padded(self.classifier(cells).transpose(0, 1), 0)[:, :, None]
        logits = (attention[:, :, :, None] * evidence).sum((2, 4))
        return Attended(logits, attention, evidence, self._extra_loss(batch, cells, attention))

    def _extra_loss(self, batch: BagBatch, cells: Tensor, attention: Tensor) -> Tensor | float:
        return 0


class Clam(GatedAttention):
    """This is the single-branch form. Each class's own classifier must tell the most attended cells from the least."""

    def __init__(self, params: ClamParams, width: int, outputs: int, members: int) -> None:
        super().__init__(params, width, outputs, members)
        self.params = params
        self.clusterers = Linear(members, params.hidden, outputs)

    def _extra_loss(self, batch: BagBatch, cells: Tensor, attention: Tensor) -> Tensor | float:
        if batch.labels is None:
            return 0
        margins = batch.padded(self.clusterers(cells).transpose(0, 1), 0)  # bag, member, class, cell
        sizes = torch.tensor(batch.sizes, device=cells.device)[:, None, None, None]
        sampled = (sizes // 2).clamp(max=self.params.sampled)
        ranks = attention.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)

        def hinge(wanted: int, chosen: Tensor) -> Tensor:
            """Return the mean of the smooth SVM's loss over the chosen cells."""
            return (functional.softplus(1 - wanted * margins) * chosen / sampled.clamp(min=1)).sum(-1)

        most = ranks < sampled
        least = (ranks >= sizes - sampled) & (ranks < sizes)
        is_label = functional.one_hot(batch.labels, margins.shape[2]).bool()
        of_label = (hinge(1, most) + hinge(-1, least)) / 2
        # Where the classes exclude each other, a bag's most attended cells are evidence against all the others.
        if self.params.subtyping:
            losses = torch.where(is_label, of_label, hinge(-1, most)).mean(-1)
        else:
            losses = (of_label * is_label).sum(-1)
        return losses * (1 - self.params.bag_weight) / self.params.bag_weight
