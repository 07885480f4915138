"""Fits on few old edges, and on node types that have no table."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, HeteroData

from depthlap_pyg import DepthLap, EmbedNewNodes
from depthlap_pyg.linalg.regression import ridge, ridge_from_averaging
from tests.support.model_cases import allow_unreached

FILMS, OLD, TAGS, GROUPS = 200, 160, 24, 4
pytestmark = [
    allow_unreached,
    pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnseenRelationWarning"),
]


def in_group(source, count):
    return source % GROUPS + GROUPS * torch.randint(count // GROUPS, source.shape)


def links(sources, count, times=3):
    source = torch.arange(sources).repeat(times)
    return torch.stack([source, in_group(source, count)])


def rows(count, width=16):
    return 3 + torch.eye(width)[torch.arange(count) % GROUPS] + 0.1 * torch.randn(count, width)


def share_right(films):
    return float((films[OLD:FILMS].argmax(1) == torch.arange(OLD, FILMS) % GROUPS).float().mean())


@pytest.mark.parametrize("count", [0, 1, 2, 5, 12, 40])
@pytest.mark.parametrize("given", ["edges", "relations", "types"])
def test_a_few_old_edges_spoil_nothing(count, given):
    old = links(count, OLD, times=1)
    edges = torch.cat([old, links(FILMS, TAGS) + torch.tensor([[0], [FILMS]])], 1)
    more = {
        "edges": {},
        "relations": {"edge_type": (torch.arange(edges.size(1)) >= count).long()},
        "types": {"node_type": (torch.arange(FILMS + TAGS) >= FILMS).long()},
    }[given]
    x = rows(OLD)
    assert share_right(DepthLap().fit(x, edges, **more).predict(x, edges, **more).x) == 1


def cinema(others, users=0):
    data = HeteroData()
    data["film"].x, data["film"].new_mask = rows(FILMS), torch.arange(FILMS) >= OLD
    data["film"].x[OLD:] = torch.nan
    for key in others:
        data[key].num_nodes, data["film", "has", key].edge_index = TAGS, links(FILMS, TAGS)
    if users:  # They have seen old films only, and lie in a space of their own.
        data["user"].x, data["user", "saw", "film"].edge_index = rows(300, users).flip(1), links(300, OLD)
    return data


@pytest.mark.parametrize("relation_attr", ["edge_type", None])
@pytest.mark.parametrize("users", [0, 16, 7])
@pytest.mark.parametrize("others", [["tag"], ["actor", "tag"]])
def test_evidence_flows_through_types_without_a_table(others, users, relation_attr):
    data = cinema(others, users)
    out = EmbedNewNodes(relation_attr=relation_attr, variance_attr="variance")(data)
    assert share_right(out["film"].x) == 1 and torch.equal(out["film"].x[:OLD], data["film"].x[:OLD])
    if relation_attr or users or len(others) > 1:  # Otherwise there are two sides, which are folded in.
        assert (out["film"].x[OLD:] - rows(FILMS)[OLD:]).square().mean() < 0.03
    assert len(out["tag"].x) == TAGS and (out["tag"].variance > 0).all() and "x" not in data["tag"]


def test_a_batch_with_such_a_type():
    graphs = [cinema(["actor", "tag"]) for _ in range(2)]
    for graph, out in zip(graphs, EmbedNewNodes()(Batch.from_data_list(graphs)).to_data_list(), strict=True):
        assert_close(out["film"].x, EmbedNewNodes()(graph)["film"].x)


def test_a_map_keeps_the_directions_that_its_examples_lack():
    means = torch.randn(10, 40)
    unseen = torch.randn(100, 40)
    assert_close(ridge_from_averaging(means, means)(unseen), unseen, atol=1e-3, rtol=0)
    assert (ridge(means, means)(unseen) - unseen).square().mean() > 0.5


@pytest.mark.parametrize("width", [3, 30])
def test_a_batch_of_regressions_is_each_alone(width):
    inputs, sizes = torch.randn(3, 16, width), torch.tensor([9, 12, 16])
    target = inputs[..., :2] + torch.randn(3, 16, 2)
    together = ridge(inputs, target, torch.arange(16) < sizes[:, None])
    for i, size in enumerate(sizes):
        for batched, alone in zip(together, ridge(inputs[i, :size], target[i, :size]), strict=True):
            assert_close(batched[i], alone, atol=1e-4, rtol=1e-3)
