"""Grid attention (Tomita et al. 2019) is computed here on the tissue cells alone, with no dense grid.

Several members, one for each fold, share every product with the features, which is where the time goes.
"""

from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .bag_batch import BagBatch
from .head import Attended, Head
from .params import GridAttentionParams


class GridAttention(Head):
    """With no heads it is plain mean pooling. With no hidden layer the classifier is linear."""

    def __init__(
        self, width: int, classes: int, heads: int, kernel: int, members: int = 1, hidden: int = 0, dropout: float = 0
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.attends = heads > 0
        pools = max(heads, 1)
        # Attention starts uniform. The classifier starts off zero, so that the heads grow apart, and alike in
        # every member, so that their heads correspond.
        self.filters = nn.Parameter(torch.zeros(kernel * kernel, members, heads, width))
        first = torch.randn(pools, hidden or classes, width) / (pools * width) ** 0.5 * (1 if hidden else 0.1)
        self.first = nn.Parameter(first.repeat(members, 1, 1, 1))
        self.first_bias = nn.Parameter(torch.zeros(members, hidden or classes))
        self.second = nn.Parameter(torch.randn(members, hidden, classes) / hidden**0.5) if hidden else None
        self.second_bias = nn.Parameter(torch.zeros(members, classes)) if hidden else None

    @classmethod
    def of(cls, params: GridAttentionParams, width: int, outputs: int, members: int) -> Self:
        return cls(width, outputs, params.heads, params.kernel, members, params.hidden, params.dropout)

    def parameter_groups(self, params: GridAttentionParams) -> list[dict[str, Any]]:
        """Rates are scaled so that a step moves the result as far, whatever the number of heads and places."""
        rate = params.learning_rate * (1 + params.whitening)
        pools = 1 if params.hidden else max(params.heads, 1)
        others = [own for name, own in self.named_parameters() if name not in ("filters", "first")]
        return [
            {"params": [self.filters], "lr": rate / params.kernel, "weight_decay": params.l2 / 3 / pools},
            {"params": [self.first], "lr": rate / pools, "weight_decay": params.l2 * pools},
            {"params": others, "lr": rate if params.hidden else 20 * rate},
        ]

    def forward(self, batch: BagBatch) -> Attended:
        if self.second is None:
            # A linear classifier commutes with pooling, so one product gives attention and evidence both.
            filters = self._filter_rows()
            classifier = self.first.flatten(1, 2)
            products = batch.times(torch.cat([filters, classifier], dim=1))
            taps, evidence = products.split([filters.shape[1], classifier.shape[1]], dim=2)
            attention = self._attention(batch, taps)
            evidence = batch.padded(evidence.unflatten(2, self.first.shape[1:3]), 0)
            logits = (attention[:, :, :, None] * evidence).sum((2, 4)) + self.first_bias
            return Attended(logits, attention, evidence)
        attention = self._attention(batch, batch.times(self._filter_rows()))
        joined = functional.dropout(self.pool(batch, attention), self.dropout, self.training)
        return Attended(self._classify(torch.einsum("bmhw,mhow->bmo", joined, self.first)), attention)

    def explained(self, batch: BagBatch) -> Attended:
        """Behind a hidden layer, a cell's evidence is what a bag of that one cell would get."""
        attended = self.forward(batch)
        if attended.evidence is not None:
            return attended
        alone = self._classify(batch.times(self.first.sum(1)))
        return attended._replace(evidence=batch.padded(alone[:, :, None], 0))

    @staticmethod
    def pool(batch: BagBatch, attention: Tensor) -> Tensor:
        """Return z = Σ α · U by bag, member, head and feature."""
        bags = zip(attention, batch.features.split(list(batch.sizes)), strict=True)
        pooled = torch.stack([weights[..., : len(cells)] @ cells.float() for weights, cells in bags])
        return pooled if batch.scaling is None else batch.scaling.standardised(pooled)

    def _classify(self, products: Tensor) -> Tensor:
        """Turn the first layer's products, by bag, member and hidden unit, into logits."""
        hidden = functional.relu(products + self.first_bias)
        return torch.einsum("bmo,moc->bmc", hidden, self.second) + cast(Tensor, self.second_bias)

    def _filter_rows(self) -> Tensor:
        """The axes are member, place and head together, and feature."""
        return self.filters.transpose(0, 1).flatten(1, 2)

    def _attention(self, batch: BagBatch, taps: Tensor) -> Tensor:
        """`taps` is every cell times every place of every filter. A cell's value sums its neighbours' taps."""
        places, members, heads, _ = self.filters.shape
        if not heads:
            values = taps.new_zeros(len(taps), members, 1)
        elif places == 1:
            values = taps
        else:
            by_place = taps.unflatten(2, (places, heads)).transpose(1, 2).flatten(0, 1)
            rows = functional.pad(by_place, (0, 0, 0, 0, places, 0))  # a first cell of zeros is the glass
            index = (batch.neighbours + 1) * places + torch.arange(places, device=taps.device)
            values = rows.index_select(0, index.flatten()).unflatten(0, (-1, places)).sum(1)
        return batch.softmax(values)
