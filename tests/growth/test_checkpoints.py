"""`resize_to` makes a model of the old size take a grown checkpoint."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn import LightGCN, MetaPath2Vec, RotatE

from depthlap_pyg import DepthLapEmbedding, grow, resize_to
from tests.growth.cases import ALL, EDGES, OLD, refused, step, table_of


class Shop(nn.Module):
    def __init__(self, users, items, width=4):
        super().__init__()
        self.n_users = users
        self.n_items = items
        self.num_nodes = users + items
        self.batch_size = OLD
        self.user_rows = nn.Embedding(users, width)
        self.item_rows = nn.Parameter(torch.randn(items, width))
        self.to_items = nn.Linear(width, items)
        self.register_buffer("user_visits", torch.randint(9, (users,)))


class Listing(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.rows = nn.EmbeddingBag(size, 4)
        self.register_buffer("ids", torch.arange(size), persistent=False)


def integers_of(model):
    return {
        (path, name): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if type(value) is int and not name.startswith("_")
    }


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    "build",
    [
        lambda size: LightGCN(size, 4, 2),
        lambda size: RotatE(size, OLD, 4),
        lambda size: RotatE(size, size // 40, 4),
        lambda size: Shop(size, OLD),
        lambda size: Shop(size, size // 2),
        lambda size: torch.compile(LightGCN(size, 4, 2), backend="eager"),
    ],
)
def test_it_is_then_as_if_built_at_the_new_size(build, device):
    grown = build(ALL)
    with torch.device(device):
        model = build(OLD)
    resize_to(model, grown.state_dict())
    model.load_state_dict(grown.state_dict(), assign=device == "meta")
    assert_close(model.state_dict(), grown.state_dict(), rtol=0, atol=0)
    assert integers_of(model) == integers_of(grown)


def test_a_list_of_all_ids_follows():
    model = Listing(OLD)
    names = resize_to(model, Listing(ALL).state_dict())
    assert torch.equal(model.ids, torch.arange(ALL))
    assert set(names) == {"model.ids", "model.rows.weight", "model.rows.num_embeddings"}


@pytest.mark.parametrize("loads_optimizer", [True, False])
def test_a_run_resumes_after_growing(loads_optimizer):
    def started():
        table = table_of()
        optimizer = torch.optim.Adam(table.parameters(), fused=True)
        step(table, optimizer)
        return table, optimizer

    grown, grown_optimizer = started()
    grow(grown, EDGES)
    table, optimizer = started()
    resize_to(table, grown.state_dict())
    table.load_state_dict(grown.state_dict())
    if loads_optimizer:
        optimizer.load_state_dict(copy.deepcopy(grown_optimizer.state_dict()))
    step(grown, grown_optimizer)
    step(table, optimizer)
    assert torch.equal(table.weight, grown.weight)


def test_an_embedding_with_few_rows():
    old_edges = EDGES[:, (EDGES < OLD).all(0)]
    grown, model = (DepthLapEmbedding(old_edges, 4, num_nodes=OLD) for _ in range(2))
    grow(grown, EDGES)
    resize_to(model, grown.state_dict())
    model.load_state_dict(grown.state_dict())
    assert torch.equal(model(EDGES), grown(EDGES))


def walker(size):
    key = "a", "to", "a"
    return MetaPath2Vec({key: torch.tensor([[0], [1]])}, 4, [key], 2, 2, num_nodes_dict={"a": size})


def divided(size):
    model = LightGCN(size, 4, 1)
    model.num_users = size - 50
    model.num_items = 50
    return model


@pytest.mark.parametrize(
    ("model", "state", "message"),
    [
        (Shop(OLD, 90), Shop(ALL, 90, width=5).state_dict(), "growing a table does not explain"),
        (Shop(ALL, 90), Shop(OLD, 90).state_dict(), "growing a table does not explain"),
        (nn.Linear(4, 8), nn.Linear(4, 9).state_dict(), "growing a table does not explain"),
        (Shop(OLD, 90), {"state_dict": Shop(ALL, 90).state_dict()}, "none of the model's keys"),
        (Shop(OLD, 90), "last.pt", "torch.load"),
        (walker(OLD), walker(ALL).state_dict(), "Build it on the grown graph"),
        (divided(OLD), divided(ALL).state_dict(), "num_users and model.num_items share"),
    ],
)
def test_a_checkpoint_that_growing_does_not_explain(model, state, message):
    with refused(model, message):
        resize_to(model, state)
