from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slideops.models.heads.bag_batch import BagBatch, Scaling, neighbours_of, smoother_of
from slideops.models.heads.grid_attention import GridAttention

WIDTH, CLASSES = 6, 3


def random_grid(rng, rows, columns):
    """A map U of k × r × c, and which of its cells are tissue."""
    tissue = rng.random((rows, columns)) < 0.7
    tissue[rng.integers(rows), rng.integers(columns)] = True
    return rng.normal(size=(WIDTH, rows, columns)) * tissue, tissue


def places_of(grids):
    return np.concatenate([np.argwhere(tissue) + np.array([100 * index, 0]) for index, (_, tissue) in enumerate(grids)])


def batch_of(grids, kernel):
    sizes = [int(tissue.sum()) for _, tissue in grids]
    features = torch.tensor(np.concatenate([cells[:, tissue].T for cells, tissue in grids]), dtype=torch.float32)
    return BagBatch(features, torch.from_numpy(neighbours_of(places_of(grids), kernel)), sizes)


def random_network(seed, heads, kernel, **options):
    torch.manual_seed(seed)
    network = GridAttention(WIDTH, CLASSES, heads, kernel, **options).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(std=0.5)
    return network


def as_published(cells, tissue, kernel):
    """The paper's two equations in float64, for one filter of k × d × d."""
    size, (rows, columns) = kernel.shape[1], tissue.shape
    padded = np.pad(cells, ((0, 0), (size // 2,) * 2, (size // 2,) * 2))
    exponentials = np.zeros((rows, columns))
    for h in range(rows):
        for w in range(columns):
            exponentials[h, w] = np.exp((kernel * padded[:, h : h + size, w : w + size]).sum()) * tissue[h, w]
    alpha = exponentials / exponentials.sum()
    return alpha, np.array([(alpha * cells[n]).sum() for n in range(WIDTH)])


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 5]), st.integers(1, 3), st.integers(0, 99))
def test_attention_matches_the_papers_equations(rows, columns, kernel, heads, seed):
    cells, tissue = grid = random_grid(np.random.default_rng(seed), rows, columns)
    network, batch = random_network(seed, heads, kernel), batch_of([grid], kernel)
    result = network(batch)
    joined = []
    for head in range(heads):
        alpha, z = as_published(
            cells, tissue, network.filters[:, 0, head].double().numpy().T.reshape(-1, kernel, kernel)
        )
        np.testing.assert_allclose(result.attention[0, 0, head], alpha[tissue], atol=1e-5)
        np.testing.assert_allclose(network.pool(batch, result.attention)[0, 0, head], z, atol=1e-4)
        joined.append(z)
    logits = np.einsum("hn,hcn->c", joined, network.first[0].double()) + network.first_bias[0].numpy()
    np.testing.assert_allclose(result.logits[0, 0], logits, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"hidden": 5}])
@given(seed=st.integers(0, 99), heads=st.integers(0, 2))
def test_a_bag_does_not_depend_on_what_it_is_batched_with(options, seed, heads):
    rng = np.random.default_rng(seed)
    grids = [random_grid(rng, *rng.integers(1, 7, 2)) for _ in range(3)]
    network = random_network(seed, heads, 3, members=2, **options)
    alone = torch.cat([network(batch_of([grid], 3)).logits for grid in grids])
    torch.testing.assert_close(network(batch_of(grids, 3)).logits, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("heads", [0, 2])
def test_behind_a_hidden_layer_a_cells_evidence_is_what_it_would_get_alone(heads):
    batch = batch_of([random_grid(np.random.default_rng(0), 4, 5)], 1)
    network = random_network(0, heads, 1, members=2, hidden=5)
    alone = network(replace(batch, sizes=[1] * len(batch.features))).logits
    torch.testing.assert_close(network.explained(batch).evidence[0, :, 0], alone.movedim(0, -1))


def test_with_no_heads_it_is_the_mean():
    batch = batch_of([random_grid(np.random.default_rng(0), 4, 5)], 1)
    network = random_network(0, 0, 1)
    expected = network.first[0, 0] @ batch.features.mean(0) + network.first_bias[0]
    torch.testing.assert_close(network(batch).logits[0, 0], expected)


@pytest.mark.parametrize(("options", "smoothing"), [({}, 0), ({}, 0.5), ({"hidden": 5}, 0)])
@given(seed=st.integers(0, 99))
def test_plain_pooling_gives_the_same_from_the_bags_means_alone(options, smoothing, seed):
    rng = np.random.default_rng(seed)
    grids = [random_grid(rng, *rng.integers(1, 7, 2)) for _ in range(3)]
    batch = batch_of(grids, 1)
    weights = torch.tensor(rng.uniform(0.1, 1, len(batch.features)), dtype=torch.float32)
    batch = replace(batch, weights=weights, smoother=smoother_of(places_of(grids), smoothing) if smoothing else None)
    network = random_network(seed, 0, 1, members=2, **options)
    torch.testing.assert_close(network(batch.means()).logits, network(batch).logits, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 99))
def test_smoothing_keeps_the_mean_and_has_the_right_gradient(seed):
    grid = random_grid(np.random.default_rng(seed), 5, 6)
    plain, smoother = batch_of([grid], 1), smoother_of(np.argwhere(grid[1]), 0.5)
    weights = torch.ones(1, 2, WIDTH, requires_grad=True)
    products = BagBatch(plain.features, plain.neighbours, plain.sizes, smoother).times(weights)
    dense = smoother.to_dense() @ plain.features @ weights[0].T
    torch.testing.assert_close(products.mean(0), plain.times(weights).mean(0))
    torch.testing.assert_close(*(torch.autograd.grad(p.square().sum(), weights) for p in (products, dense)))


@pytest.mark.parametrize("options", [{}, {"hidden": 5}])
@given(seed=st.integers(0, 99))
def test_scaling_a_members_weights_is_scaling_its_cells(options, seed):
    batch = batch_of([random_grid(np.random.default_rng(seed), 4, 5)], 3)
    network = random_network(seed, 2, 3, members=2, **options)
    whitener = None if options else torch.randn(2, 3, WIDTH) / 3
    scaling = Scaling(torch.rand(2, 1, WIDTH) + 0.5, torch.randn(2, 1, WIDTH), whitener)
    for member in range(2):
        cells = batch.features * scaling.scale[member] + scaling.shift[member]
        cells = cells if whitener is None else cells - cells @ whitener[member].T @ whitener[member]
        expected = network(replace(batch, features=cells)).logits[:, member]
        found = network(replace(batch, scaling=scaling)).logits[:, member]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
