"""A head turns bags of features into outputs. It holds several members, one for each fold, which train side by side."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from .bag_batch import BagBatch


class Attended(NamedTuple):
    logits: Tensor  # bag, member, output
    attention: Tensor  # bag, member, head, cell: sums to one over a bag's cells, and is zero on padding
    evidence: Tensor | None = None  # bag, member, head, output, cell: what each cell would say alone, if that is known
    extra_loss: Tensor | float = 0  # bag, member


class Head(nn.Module, ABC):
    attends = True  # whether its attention is worth showing, as that of plain pooling is not

    @classmethod
    @abstractmethod
    def of(cls, params: Any, width: int, outputs: int, members: int) -> Self: ...

    @abstractmethod
    def forward(self, batch: BagBatch) -> Attended:
        """A bag's result must not depend on the other bags, nor a member's on the other members."""

    def explained(self, batch: BagBatch) -> Attended:
        """This runs for a heat map, so a head may add evidence here that would cost too much in training."""
        return self.forward(batch)

    def parameter_groups(self, params: Any) -> list[dict[str, Any]]:
        """Return them as Adam takes them."""
        return [{"params": list(self.parameters()), "lr": params.learning_rate, "weight_decay": params.l2}]
