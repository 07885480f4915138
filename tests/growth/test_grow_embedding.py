"""`grow` gives some of a DepthLapEmbedding's later nodes rows of their own."""

import copy
from unittest import mock

import pytest
import torch
from torch_geometric.data import Data

from depthlap_pyg import DepthLapEmbedding, InputError, grow
from tests.nn.test_embedding import exact
from tests.support.growing import shop
from tests.support.problems import DEVICES, assert_near, path


def step(embedding, optimizer, edges):
    optimizer.zero_grad()
    embedding(edges).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("as_data", [False, True])
def test_new_rows_move_no_vector(device, as_data):
    edges, weight = path(60).to(device), (1 + torch.rand(59)).to(device)
    embedding = exact(edges[:, :39], 4, weight[:39])
    rows, before = embedding.table.weight.detach().clone(), embedding(edges, weight)
    graph = [Data(edge_index=edges, edge_weight=weight, num_nodes=60)] if as_data else [edges, weight]
    growth = grow(embedding, *graph)
    assert growth.choices == {"new_rows": 2} and growth.new_mask.tolist() == [False] * 40 + [True] * 20
    assert torch.equal(embedding.table.weight[:5], rows) and (embedding.ids[4:] >= 40).all()
    assert_near(embedding(edges, weight), before, 1e-4)


@pytest.mark.parametrize(("kind", "sparse"), [(torch.optim.Adam, False), (torch.optim.SparseAdam, True)])
def test_the_optimizer_goes_on_and_trains_the_new_rows(kind, sparse):
    embedding = exact(path(40), 4, sparse=sparse)
    optimizer = kind(list(embedding.parameters()), 0.1)
    step(embedding, optimizer, path(40))
    grow(embedding, path(60), optimizer=optimizer)
    start = embedding.table.weight.detach().clone()
    step(embedding, optimizer, path(60))
    assert len(start) == 7 and (embedding.table.weight != start).all()


def test_the_share_stays_when_nodes_come_one_at_a_time():
    embedding = DepthLapEmbedding(path(40), 4)
    for nodes in [40, *range(41, 71), 70]:
        grow(embedding, path(nodes))
    assert len(embedding.ids) == 7


def test_new_nodes_may_lie_among_the_old_ids():
    embedding, new = exact(path(40), 4), torch.arange(60) % 3 == 0
    place = new.long().argsort(stable=True)  # Of each node, if the new ones were last.
    before = embedding(path(60))
    growth = grow(embedding, place[path(60)], new_mask=new)
    assert torch.equal(growth.old_ids, place[:40])
    assert_near(embedding(place[path(60)])[place], before, 1e-4)


@pytest.mark.parametrize("masks", [None, [torch.arange(150) >= 100, torch.arange(90) >= 60]])
def test_users_and_items(masks):
    bought = shop()["buys"].edge_index
    embedding = exact(bought[:, (bought[0] < 100) & (bought[1] < 60)], 4, num_nodes=(100, 60))
    before = embedding(bought)
    growth = grow(embedding, bought, new_mask=masks)
    assert [int(mask.sum()) for mask in growth.new_mask] == [50, 30] and len(embedding.ids) == 24
    assert_near(torch.cat(embedding(bought)), torch.cat(before), 1e-4)


def test_a_grown_checkpoint_loads_into_the_model_as_it_was_made():
    grown, fresh = DepthLapEmbedding(path(40), 4), DepthLapEmbedding(path(40), 4)
    grow(grown, path(60))
    fresh.load_state_dict(grown.state_dict())
    assert torch.equal(fresh(path(60)), grown(path(60)))
    assert grow(fresh, path(70)).choices == {"new_rows": 1}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edge_index": path(30), "num_nodes": 30}, "30 old nodes"),
        ({"edge_index": path(60), "new_mask": torch.arange(60) >= 50}, "50 old nodes"),
        ({"edge_index": path(60), "loss": len}, "takes only"),
        ({"edge_index": path(60)}, "interrupted"),
    ],
)
def test_a_failure_leaves_it_as_it_was(given, message):
    embedding = DepthLapEmbedding(path(40), 4)
    before, optimizer = copy.deepcopy(embedding.state_dict()), torch.optim.Adam(embedding.parameters())
    with (
        mock.patch("depthlap_pyg.growth.optimizers.resize_states", side_effect=InputError("interrupted")),
        pytest.raises(InputError, match=message),
    ):
        grow(embedding, **given, optimizer=optimizer)
    torch.testing.assert_close(embedding.state_dict(), before, rtol=0, atol=0)
