"""`grow` finds the tensors of a class that nobody registered, or asks which they are."""

import copy

import pytest
import torch
from torch import nn
from torch_geometric.nn import GCNConv, LightGCN, RotatE, TransE

from depthlap_pyg import DepthLap, DepthLapEmbedding, grow
from tests.growth.cases import (
    ALL,
    BIAS,
    EDGES,
    FACTS,
    OLD,
    OLD_FACTS,
    RELATIONS,
    ROWS,
    check_rows,
    refused,
    share_of_right_tails,
    table_of,
    train,
)
from tests.support.growing import shop
from tests.support.problems import DEVICES

WIDTH = ROWS.size(1)
BUYS = "user", "buys", "item"


def module_of(**members):
    module = nn.Module()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def parameter_of(rows):
    return nn.Parameter(rows.clone())


def check_trains_on(optimizer, tensors):
    """A step moves every row of every tensor."""
    before = [tensor.detach().clone() for tensor in tensors]
    optimizer.zero_grad()
    sum(tensor.abs().square().sum() for tensor in tensors).backward()
    optimizer.step()
    for tensor, start in zip(tensors, before, strict=True):
        assert (tensor != start).reshape(len(tensor), -1).any(1).all()


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.numNodes = OLD
        self.batch_size = OLD
        self.num_epochs = OLD
        self.rows = table_of(ROWS[:OLD, :5])
        self.bag = nn.EmbeddingBag.from_pretrained(ROWS[:OLD, 5:7].clone(), freeze=False)
        self.heads = parameter_of(ROWS[:OLD, 7:].view(OLD, 2, 2))
        self.bias = parameter_of(BIAS[:OLD])
        self.register_buffer("last_seen", 1e9 * BIAS[:OLD])
        self.register_buffer("visits", torch.full((OLD,), 3))
        self.ids = torch.arange(OLD)
        self.sampler = module_of(n_nodes=OLD)
        self.weekday = nn.Embedding(7, 5)
        self.mixing = nn.Parameter(torch.eye(5))
        self.conv = GCNConv(5, 16)
        self.depthlap = DepthLap().fit(ROWS[:OLD], EDGES)

    def forward(self, ids):
        return self.rows(ids).sum(1) + self.bag(ids[:, None]).sum(1) + self.heads[ids, 0, 0] + self.bias[ids]


@pytest.mark.parametrize("device", DEVICES)
def test_all_tensors_by_node_grow_with_their_counters_and_nothing_else(device):
    model = Everything().to(device)
    before = copy.deepcopy(model.state_dict())
    growth = grow(model, EDGES)
    check_rows(torch.cat([model.rows.weight, model.bag.weight, model.heads.flatten(1)], 1).cpu(), ROWS)
    check_rows(model.bias.cpu(), BIAS)
    check_rows(model.last_seen.cpu(), 1e9 * BIAS)
    assert model.visits.tolist() == [3] * OLD + [0] * (ALL - OLD) and model.ids.tolist() == [*range(ALL)]
    assert (model.numNodes, model.sampler.n_nodes, model.batch_size, model.num_epochs) == (ALL, ALL, OLD, OLD)

    tensors = {"rows.weight", "bag.weight", "heads", "bias", "last_seen", "visits"}
    counters = {"numNodes", "sampler.n_nodes", "rows.num_embeddings", "bag.num_embeddings"}
    assert set(growth.grown) == {f"model.{name}" for name in tensors | counters | {"ids"}}
    assert {
        name for name, value in model.state_dict().items() if value.shape != before[name].shape
    } == tensors


def test_a_loss_refines_every_kind_of_parameter_and_they_train_on():
    model = Everything()
    tensors = [model.rows.weight, model.bag.weight, model.heads, model.bias]
    optimizer = torch.optim.Adam(tensors)
    check_trains_on(optimizer, tensors)
    plain = copy.deepcopy(model)
    grow(plain, EDGES)
    compiled = torch.compile(model, backend="eager")
    grow(compiled, EDGES, loss=lambda ids: -compiled(EDGES[0, ids]).mean(), refine_steps=5)
    for name in ("rows.weight", "bag.weight", "heads", "bias"):
        moved = model.get_parameter(name) - plain.get_parameter(name)
        assert not moved[:OLD].any() and moved[OLD:].reshape(ALL - OLD, -1)[:, 0].min() > 0
    assert torch.equal(compiled(torch.arange(ALL)), model(torch.arange(ALL)))
    check_trains_on(optimizer, tensors)


@pytest.mark.parametrize("truth", [ROWS, torch.complex(ROWS[:, :5], ROWS[:, 5:10])])
def test_a_bare_parameter(truth):
    rows = parameter_of(truth[:OLD])
    optimizer = torch.optim.Adam([rows], 0.001)
    check_trains_on(optimizer, [rows])
    truth = torch.cat([rows.detach(), truth[OLD:]])
    grow(rows, EDGES, loss=lambda ids: rows[EDGES[:, ids]].diff(dim=0).abs().mean(), refine_steps=2)
    check_rows(rows, truth)
    check_trains_on(optimizer, [rows])


def test_biases_on_a_large_scale_do_not_drown_the_rows():
    noise = 100 * torch.randn(OLD)
    model = module_of(rows=table_of(), bias=parameter_of(100 * BIAS[:OLD]), other=parameter_of(noise))
    grow(model, EDGES)
    check_rows(model.rows.weight)
    check_rows(model.bias, 100 * BIAS)


def test_a_table_in_a_buffer():
    model = module_of(head=nn.Linear(WIDTH, 2))
    model.register_buffer("rows", ROWS[:OLD].clone())
    grow(model, EDGES)
    check_rows(model.rows)


def light_gcn():
    model = LightGCN(OLD, WIDTH, 1)
    model.embedding.weight.data = ROWS[:OLD].clone()
    return model


def test_a_known_model_inside_another_module():
    inner = light_gcn()
    model = module_of(net=torch.compile(inner, backend="eager"), bias=parameter_of(BIAS[:OLD]), size=OLD)
    model.words = nn.Embedding(230, 3)
    grow(model, EDGES)
    check_rows(inner.embedding.weight)
    check_rows(model.bias, BIAS)
    assert (inner.num_nodes, model.size, len(model.words.weight)) == (ALL, ALL, 230)
    assert torch.equal(model.net(EDGES), inner(EDGES))


@pytest.mark.parametrize("kind", [TransE, RotatE])
def test_a_bias_for_each_entity(kind):
    class Biased(kind):
        def __init__(self):
            super().__init__(OLD, RELATIONS, 16)
            self.bias = nn.Parameter(torch.full((OLD,), -0.5))

        def forward(self, head, relation, tail):
            return super().forward(head, relation, tail) + 0.1 * self.bias[tail]

    model = Biased()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    train(model.loss, optimizer, OLD_FACTS, 80)
    before = model.bias.detach().clone()
    growth = grow(nn.DataParallel(model), FACTS[::2], edge_type=FACTS[1])
    assert growth.scores["refine_steps"] and torch.equal(model.bias[:OLD], before)
    assert before.min() <= model.bias[OLD:].mean() <= before.max() and share_of_right_tails(model) > 0.8
    check_trains_on(optimizer, [model.node_emb.weight, model.bias])


@pytest.mark.parametrize("name", ["w", "rel_emb"])
def test_a_table_of_relations_stays(name):
    edge_type = torch.arange(EDGES.size(1)) % 90
    model = module_of(e=table_of(), **{name: nn.Embedding(90, WIDTH)})
    assert grow(model, EDGES, edge_type=edge_type).grown == ["model.e.weight", "model.e.num_embeddings"]


def shop_model(users, items, names=("p", "q")):
    """A module with rows for so many of 150 users and 90 items, the graph, and the true rows by type."""
    data = shop()
    truth = {key: store.truth for key, store in data.node_items()}
    model = module_of(num_users=users, num_items=items, num_nodes=users + items)
    setattr(model, names[0], table_of(truth["user"][:users]))
    setattr(model, names[1], table_of(truth["item"][:items]))
    return model, data.edge_index_dict, truth


@pytest.mark.parametrize("has_counters", [True, False])
def test_users_and_items_are_told_apart_by_their_numbers(has_counters):
    model, graph, truth = shop_model(125, 75)
    if not has_counters:
        del model.num_users, model.num_items
    model.b = parameter_of(truth["user"][:125, 0])
    grow(model, graph)
    check_rows(model.p.weight, truth["user"], 125)
    check_rows(model.q.weight, truth["item"], 75)
    assert len(model.b) == 150 and model.num_nodes == 240
    assert not has_counters or (model.num_users, model.num_items) == (150, 90)


def test_or_by_their_names_or_their_masks():
    model, graph, _ = shop_model(80, 85)
    del model.num_users, model.num_items
    with refused(model, "several ways"):
        grow(model, graph)
    named = module_of(user_emb=copy.deepcopy(model.p), item_emb=copy.deepcopy(model.q))
    grow(named, graph)
    grow(model, graph, new_mask={"user": torch.arange(150) >= 80, "item": torch.arange(90) >= 85})
    assert torch.equal(named.user_emb.weight, model.p.weight) and len(model.p.weight) == 150


def test_as_many_users_as_items_are_refused_with_the_call_that_works():
    model, graph, truth = shop_model(80, 80)
    call = r'grow\(\{"item": \[model.p, ...\], "user": \[model.q, ...\]\}, graph\)'
    with refused(model, rf"both have 80 rows.*model.p \[80, 5\], model.q \[80, 8\].*{call}"):
        grow(model, graph)
    grow({"user": [model.p], "item": [model.q]}, graph)
    check_rows(model.p.weight, truth["user"], 80)


def test_unless_a_dict_keeps_them_by_type():
    model, graph, truth = shop_model(80, 80)
    model.tables = nn.ModuleDict({"user": model.p, "item": model.q})
    del model.p, model.q, model.num_nodes
    grow(model, graph)
    check_rows(model.tables["item"].weight, truth["item"], 80)
    assert (model.num_users, model.num_items) == (150, 90)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"items": nn.Embedding(120, WIDTH)}, "120 rows might be one of nodes too"),
        ({"words": nn.Embedding(5000, WIDTH)}, "5,000 rows might be one of nodes too"),
        ({"node_kinds": nn.Embedding(100, WIDTH)}, "several ways"),
        ({"out": nn.Linear(WIDTH, OLD)}, "model.out.weight, of shape .* may follow the nodes"),
        ({"adjacency": torch.eye(OLD)}, "model.adjacency, of shape .* may follow the nodes"),
        ({"rows": nn.Embedding(OLD, OLD), "scale": parameter_of(BIAS[:OLD])}, "may be by column"),
        ({"num_users": 150, "num_items": 50}, "share the 200 rows"),
        ({"rows": nn.Linear(3, 3)}, "no table has a length"),
        ({"one": light_gcn(), "other": light_gcn()}, "several models: model.one and model.other"),
        ({"few": DepthLapEmbedding(EDGES % OLD, 4)}, "beside its DepthLapEmbedding"),
    ],
)
def test_what_is_not_plain_is_refused(members, message):
    model = module_of(**{"rows": table_of()} | members)
    with refused(model, message):
        grow(model, EDGES)
