import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import to_undirected

from depthlap_pyg import InputError
from depthlap_pyg.transforms import FillMissingFeatures
from tests.support.problems import DEVICES, assert_near

NODES = 300


@pytest.fixture
def ring():
    """Six smooth columns around 40, on a ring."""
    node = torch.arange(NODES)
    edges = to_undirected(torch.cat([torch.stack([node, node.roll(step)]) for step in (1, 2)], 1))
    angle = 2 * torch.pi * node[:, None] / NODES * torch.arange(1, 7)
    return Data(40 + angle.sin() + 0.05 * torch.randn(NODES, 6), edges)


def hidden(data, missing, blank=torch.nan):
    data = data.clone()
    data.x[missing] = blank
    return data


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(NODES,), (NODES, 6)], ids=["rows", "cells"])
def test_it_keeps_known_cells_and_reads_no_missing_one(ring, shape, device):
    missing = torch.rand(shape) < 0.7
    given = hidden(ring, missing).to(device)
    filled = FillMissingFeatures(missing)(given).x
    assert filled.device.type == device and given.x.isnan().any()
    filled = filled.cpu()
    assert torch.equal(filled[~missing], ring.x[~missing])
    assert (filled - ring.x)[missing].square().mean().sqrt() < 0.2  # The mean would be off by 0.7.
    assert torch.equal(FillMissingFeatures()(given).x.cpu(), filled)
    assert torch.equal(FillMissingFeatures(missing)(hidden(ring, missing, 1e30).to(device)).x.cpu(), filled)


def test_a_column_or_a_component_without_a_known_cell_gets_the_prior():
    x = torch.tensor([[0.0, 5, 1], [0, 7, 1], [3, 9, 1], [1, 1, 1], [1, 1, 1]])
    missing = (torch.arange(5)[:, None] > 2) | (torch.arange(3) == 2)
    filled = FillMissingFeatures(missing)(Data(x, torch.tensor([[0, 1, 3], [1, 2, 4]]))).x
    assert filled[3:].tolist() == [[0, 7, 0]] * 2 and not filled[:, 2].any()
    assert not FillMissingFeatures(torch.ones(5, dtype=torch.bool))(Data(x, torch.tensor([[0], [1]]))).x.any()


@pytest.mark.parametrize("name", ["edge_weight", "edge_attr"])
def test_weights_count_in_any_unit(name):
    data = Data(torch.tensor([[0.0], [torch.nan], [1.0]]), torch.tensor([[0, 1], [1, 2]]))
    filled = []
    for unit in (1, 1e6):
        data[name] = unit * torch.tensor([[1.0], [100.0]])
        filled.append(FillMissingFeatures()(data).x[1])
    assert_near(*filled, 1e-5)
    assert filled[0] > 0.85


def test_it_composes_and_serves_a_batch(ring):
    given = hidden(ring, torch.rand(NODES, 6) < 0.5)
    expected = FillMissingFeatures()(given).x
    pipeline = T.Compose([T.AddSelfLoops(), T.ToSparseTensor(layout=torch.sparse_csr), FillMissingFeatures()])
    assert_near(pipeline(given).x, expected, 1e-4)
    assert_near(FillMissingFeatures()(Batch.from_data_list([given] * 2)).x, expected.repeat(2, 1), 1e-3)


@pytest.mark.parametrize("shape", [(NODES,), (NODES, 6)], ids=["rows", "cells"])
def test_the_variance_is_in_each_columns_unit_and_near_the_error(ring, shape):
    units = torch.tensor([1e-3, 1, 1, 1, 1, 1e3])
    ring.x = (ring.x + 0.3 * torch.randn(NODES, 6)) * units
    missing = torch.rand(shape) < 0.7
    out = FillMissingFeatures(variance_attr="variance")(hidden(ring, missing))
    assert not out.variance[~missing].any() and (out.variance[missing] > 0).all()
    ratio = out.variance.sum(0) / (out.x - ring.x).square().sum(0)
    assert ((ratio > 0.4) & (ratio < 2.5)).all(), ratio


def test_the_random_field_is_smooth_and_follows_its_seed(ring):
    missing = torch.rand(NODES) < 0.97
    given = hidden(ring, missing)
    state = torch.get_rng_state()
    first, again, other = (FillMissingFeatures(random_field=True, seed=seed)(given).x for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(first[~missing], ring.x[~missing]) and torch.equal(state, torch.get_rng_state())
    field = first - FillMissingFeatures()(given).x
    assert_near(field[missing].square().mean(0).sqrt(), ring.x[~missing].std(0, correction=0), 0.01)
    assert field.diff(dim=0).std() < 0.5 * field.std()


def test_bad_input_is_refused(ring):
    with pytest.raises(InputError, match=r"shape \[300, 6\] or \[300\]"):
        FillMissingFeatures(torch.zeros(7, dtype=torch.bool))(ring)
    with pytest.raises(InputError, match=r"NaN or infinity .* row 3\b.*missing_mask"):
        FillMissingFeatures(torch.arange(NODES) == 0)(hidden(ring, 3))
    with pytest.raises(InputError, match="one node type at a time"):
        FillMissingFeatures()(HeteroData())
