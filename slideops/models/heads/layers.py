"""These layers hold weights for each member, and take inputs that have the members on their first axis."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .bag_batch import BagBatch


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-1, 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs), requires_grad=bias)

    def forward(self, values: Tensor) -> Tensor:
        products = torch.baddbmm(self.bias, values.reshape(len(values), -1, values.shape[-1]), self.weight.mT)
        return products.view(*values.shape[:-1], -1)

    def of_cells(self, batch: BagBatch) -> Tensor:
        """As the first layer, it makes one product with the features for all the members."""
        return batch.times(self.weight).transpose(0, 1) + self.bias


class LayerNorm(nn.Module):
    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, 1, width))
        self.bias = nn.Parameter(torch.zeros(members, 1, 1, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """The axes are member, bag, token and feature."""
        return torch.addcmul(self.bias, functional.layer_norm(tokens, tokens.shape[-1:]), self.weight)
