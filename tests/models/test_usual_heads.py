"""Each head equals its paper's equations, written out here for one bag and one member at a time."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from slideops.models.heads.bag_batch import BagBatch
from slideops.models.heads.gated import Clam, GatedAttention
from slideops.models.heads.params import ClamParams, GatedParams, TransMilParams
from slideops.models.heads.transmil import SelfAttention, TransMil

WIDTH, CLASSES, MEMBERS = 10, 3, 2
SIZES = [7, 1, 30, 9, 2]


def randomised(head):
    """Biases and norms start plain, and would hide a mistake."""
    for own in head.parameters():
        own.data += own.requires_grad * torch.randn_like(own) / 5
    return head.eval()


def batch_of(labels=None):
    features = torch.randn(sum(SIZES), WIDTH)
    return BagBatch(features, torch.zeros(len(features), 1), SIZES, labels=labels)


def linear(layer, member, values):
    return values @ layer.weight[member].T + layer.bias[member, 0]


def gated(head, member, bag):
    """Ilse et al., equations 7 and 9."""
    cells = linear(head.embedding, member, bag).relu()
    v, u = linear(head.gates, member, cells).chunk(2, dim=1)
    attention = ((v.tanh() * u.sigmoid()) @ head.scorer.weight[member, 0]).softmax(0)
    return cells, attention, linear(head.classifier, member, attention @ cells)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_gated_attention_equals_its_equations():
    head = randomised(GatedAttention.of(GatedParams(hidden=8, gates=4), WIDTH, CLASSES, MEMBERS))
    found = head(batch := batch_of())
    for (index, bag), member in ((own, m) for own in enumerate(batch.features.split(SIZES)) for m in range(MEMBERS)):
        _, attention, logits = gated(head, member, bag)
        torch.testing.assert_close(found.logits[index, member], logits)
        torch.testing.assert_close(found.attention[index, member, 0, : len(bag)], attention)


@pytest.mark.parametrize("subtyping", [False, True])
def test_clam_adds_its_loss_on_the_most_and_least_attended_cells(subtyping):
    head = randomised(Clam.of(ClamParams(hidden=8, sampled=3, subtyping=subtyping), WIDTH, CLASSES, MEMBERS))
    labels = torch.tensor([0, 1, 2, 1, 0])
    found = head(batch := batch_of(labels[:, None].expand(-1, MEMBERS))).extra_loss

    def smooth_svm(margins, pseudo_labels):
        """Lu et al., with τ = α = 1, on the two scores whose difference is the margin."""
        scores = torch.stack([torch.zeros_like(margins), margins], dim=1)
        true = functional.one_hot(pseudo_labels, 2)
        return ((1 - true + scores - (scores * true).sum(1, keepdim=True)).logsumexp(1)).mean()

    for (index, bag), member in ((own, m) for own in enumerate(batch.features.split(SIZES)) for m in range(MEMBERS)):
        cells, attention, _ = gated(head, member, bag)
        count = min(3, len(bag) // 2)
        most, least = (linear(head.clusterers, member, cells[(sign * attention).topk(count)[1]]) for sign in (1, -1))
        yes, no = torch.ones(count).long(), torch.zeros(count).long()
        losses = [smooth_svm(torch.cat([most, least])[:, labels[index]], torch.cat([yes, no]))]
        losses += [smooth_svm(most[:, other], no) for other in range(CLASSES) if subtyping and other != labels[index]]
        torch.testing.assert_close(found[index, member], torch.stack(losses).mean().nan_to_num() * 0.3 / 0.7)


def normed(layer, member, tokens):
    return functional.layer_norm(tokens, tokens.shape[-1:], layer.weight[member, 0, 0], layer.bias[member, 0, 0])


def self_attention(layer, member, tokens):
    heads = layer.params.heads
    projected = linear(layer.projection, member, normed(layer.norm, member, tokens))
    q, k, v = (own.unflatten(1, (heads, -1)).transpose(0, 1) for own in projected.chunk(3, dim=1))
    kernels = layer.residual.weight[member * heads : (member + 1) * heads]
    mixed = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
    mixed += functional.conv2d(v, kernels, padding=(16, 0), groups=heads)
    return tokens + linear(layer.out, member, mixed.transpose(0, 1).flatten(1))


def test_transmil_equals_its_algorithm():
    """Shao et al., algorithms 2 and 3."""
    head = randomised(TransMil.of(TransMilParams(hidden=8, heads=2), WIDTH, CLASSES, MEMBERS))
    found = head(batch := batch_of())
    for (index, bag), member in ((own, m) for own in enumerate(batch.features.split(SIZES)) for m in range(MEMBERS)):
        cells = linear(head.embedding, member, bag).relu()
        side = math.ceil(math.sqrt(len(bag)))
        squared = torch.cat([head.token[member, 0], cells, cells[: side**2 - len(bag)]])
        tokens = self_attention(head.first, member, squared)
        image = tokens[1:].T.reshape(-1, side, side)
        own = slice(8 * member, 8 * member + 8)
        pyramid = sum(
            functional.conv2d(image, kernel[own], padding="same", groups=8) for kernel in head.position.kernels
        )
        placed = (image + pyramid).flatten(1).T + head.position.bias[own]
        last = self_attention(head.second, member, torch.cat([tokens[:1], placed]))[0]
        logits = linear(head.classifier, member, normed(head.norm, member, last))
        torch.testing.assert_close(found.logits[index, member], logits, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(found.attention.sum(-1), torch.ones(len(SIZES), MEMBERS, 1))


def test_a_large_bag_gets_nystroms_approximation():
    """Xiong et al., with the exact pseudo-inverse that their iteration approaches."""
    layer = SelfAttention(TransMilParams(hidden=8, heads=1, landmarks=4), 1)
    centres = (3 * torch.eye(4, 8)).repeat_interleave(10, dim=0)
    query, key = (centres + torch.randn(1, 1, 40, 8) / 10 for _ in range(2))
    value = torch.randn(1, 1, 40, 8)
    queries, keys = (own.view(4, 10, 8).mean(1) for own in (query, key))
    first, middle, last = ((a @ b.mT / 8**0.5).softmax(-1) for a, b in ((query, keys), (queries, keys), (queries, key)))
    expected = first @ torch.linalg.pinv(middle) @ last @ value
    np.testing.assert_allclose(layer._attended(query, key, value), expected, atol=1e-4)
