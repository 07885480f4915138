"""`grow` on each class of model."""

import copy
from dataclasses import replace
from itertools import pairwise

import pytest
import safetensors.torch
import torch
import torch_geometric.transforms as T
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import LightGCN, MetaPath2Vec, Node2Vec
from torch_geometric.nn.kge import ComplEx, DistMult, RotatE, TransE
from torch_geometric.typing import WITH_PYG_LIB
from torch_geometric.utils import to_undirected

from depthlap_pyg import DepthLap, InputError, Tables, grow
from tests.growth.cases import ALL, FACTS, OLD, OLD_FACTS, RELATIONS, share_of_right_tails, train
from tests.support.growing import shop
from tests.support.model_cases import allow_unreached, communities
from tests.support.problems import DEVICES
from tests.support.stars import USERS, stars
from tests.support.trained_tables import factorised, rotations

pytestmark = allow_unreached


def embedding_of(case, **options):
    return nn.Embedding.from_pretrained(case.truth[~case.new].clone(), **{"freeze": False} | options)


@pytest.mark.parametrize("device", DEVICES)
def test_new_nodes_anywhere_get_the_rows_of_predict_and_old_rows_stay(device):
    case = communities()
    table, expected = embedding_of(case).to(device), case.predict(case.fit(DepthLap()))
    growth = grow(table, case.edges, new_mask=case.new)
    assert torch.equal(table.weight[growth.old_ids].cpu(), case.truth[~case.new])
    assert_close(table(torch.arange(240, device=device)).cpu(), expected.x, atol=0.01, rtol=0)
    assert_close(growth.variance.cpu(), expected.variance, atol=0, rtol=0.02)
    assert torch.equal(growth.new_mask.cpu(), case.new) and growth.choices["variant"] == "plain"
    assert table.num_embeddings == 240 and table.weight.device.type == device


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("freeze", [False, True])
def test_a_table_keeps_its_traits_and_can_grow_again(dtype, freeze):
    case = communities()
    table = embedding_of(case, freeze=freeze, padding_idx=-1, sparse=True, max_norm=1.0).to(dtype)
    weight, before = table.weight, table.weight.detach().clone()

    def loss(ids):
        return table(case.edges[:, ids]).diff(dim=0).square().mean()

    growth = grow(table, Data(edge_index=case.edges, new_mask=case.new), loss=loss, refine_steps=2)
    grow(table, torch.cat([case.edges, torch.tensor([[240], [1]])], 1), num_nodes=242)
    assert (
        table.weight is weight and weight.shape == (242, 11) and torch.equal(weight[growth.old_ids], before)
    )
    assert (weight.dtype, weight.requires_grad, table.sparse, table.max_norm) == (dtype, not freeze, True, 1)
    assert table.padding_idx == growth.old_ids[-1] and table.training


def test_lightgcn_recommends_for_new_users_who_shift_the_items():
    case = factorised(biased=False)
    order = torch.cat([torch.arange(400), 400 + torch.randperm(200)])  # Or a shift would keep the genres.
    case = replace(case, truth=case.truth[order], edges=order.argsort()[case.edges], new=case.new[order])
    model, edges = LightGCN(int((~case.new).sum()), 4, 1), to_undirected(case.edges)
    model.embedding.weight.data = case.truth[~case.new]
    with pytest.raises(InputError, match=r"does not fit the graph.*new_mask"):
        grow(model, edges)
    grow(model, edges, new_mask=case.new)
    users = torch.arange(340, 400)
    best = model.recommend(edges, src_index=users, dst_index=torch.arange(400, 600))[:, 0]
    assert model.num_nodes == 600 and (order[best] % 4 == users % 4).float().mean() > 0.9


@pytest.mark.parametrize("kind", [TransE, RotatE, ComplEx, DistMult])
def test_a_knowledge_graph_model_works_on_new_entities_and_is_saved(kind):
    model = kind(OLD, RELATIONS, 16)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    train(model.loss, optimizer, OLD_FACTS, 80)
    before = copy.deepcopy(model.state_dict())
    growth = grow(model, FACTS[::2], edge_type=FACTS[1], optimizer=optimizer)
    for name, value in model.state_dict().items():
        assert torch.equal(value[growth.old_ids] if "node" in name else value, before[name])
    assert model.training and all(parameter.grad is None for parameter in model.parameters())
    assert share_of_right_tails(model) > 0.9

    inferred = model.node_emb.weight.detach().clone()
    train(model.loss, optimizer, FACTS, 3)
    assert (model.node_emb.weight != inferred)[OLD:].any(1).float().mean() > 0.8 and share_of_right_tails(
        model
    ) > 0.9
    loaded = kind(ALL, RELATIONS, 16)
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    assert torch.equal(loaded(*FACTS), model(*FACTS))


def test_both_tables_of_a_complex_row_are_inferred_as_one():
    case, model = rotations(), RotatE(int((~rotations().new).sum()), 3, 3)
    model.node_emb.weight.data, model.node_emb_im.weight.data = case.truth[~case.new].chunk(2, 1)
    grow(model, case.edges, new_mask=case.new, refine_steps=0, **case.types)
    assert case.cosine(torch.cat([model.node_emb.weight, model.node_emb_im.weight], 1).detach()) > 0.95


def test_the_lengths_that_transe_ignores_change_no_direction():
    case, found = rotations(), []
    for length in (1, 0.1 + 9 * torch.rand(int((~case.new).sum()), 1)):
        model = TransE(int((~case.new).sum()), 3, 6)
        model.node_emb.weight.data = case.truth[~case.new] * length
        grow(model, case.edges, new_mask=case.new, refine_steps=0, **case.types)
        found.append(nn.functional.normalize(model.node_emb.weight))
    assert_close(*found, atol=0.01, rtol=0)


@pytest.mark.skipif(not WITH_PYG_LIB, reason="needs pyg-lib")
def test_node2vec_walks_on_the_grown_graph():
    case = communities()
    old = case.edges[:, (case.edges < 200).all(0)]
    model = Node2Vec(to_undirected(old), 11, 5, 3, num_nodes=200, sparse=True)
    model.embedding.weight.data = case.truth[:200] / 7  # Short enough that its sigmoid has a gradient.
    optimizer = torch.optim.SparseAdam(list(model.parameters()), 1e-3)
    model.loss(*next(iter(model.loader(batch_size=200)))).backward()
    optimizer.step()
    before = model().detach().clone()
    grow(model, to_undirected(case.edges), optimizer=optimizer)
    assert torch.equal(model()[:200], before)
    walks, negatives = next(iter(model.loader(batch_size=240)))
    inferred = model().detach().clone()
    model.loss(walks, negatives).backward()
    optimizer.step()
    assert (model() != inferred)[200:].any(1).all() and torch.cosine_similarity(inferred, case.truth)[
        200:
    ].mean() > 0.8
    assert (walks[200:240, 0] >= 200).all() and (walks[200:240, 0] != walks[200:240, 1]).all()


def tables_of(data):
    return {key: nn.Embedding.from_pretrained(own.truth[~own.new_mask]) for key, own in data.node_items()}


def share_right(rows, store):
    means = torch.stack([store.truth[store.y == label].mean(0) for label in range(3)])
    return (torch.cdist(rows, means).argmin(1) == store.y)[store.new_mask].float().mean()


@pytest.mark.parametrize("form", ["HeteroData", "dict"])
def test_embeddings_by_node_type_of_any_widths(form):
    truth, seen = shop(), set()
    tables, data = nn.ModuleDict(tables_of(truth)), HeteroData()
    data["user"].node_id, data["item"].x = torch.arange(150), torch.rand(90, 2)  # As in PyG's tutorial.
    data["user", "buys", "item"].edge_index = truth["buys"].edge_index
    data = T.ToUndirected()(data)

    def loss(ids):
        seen.update(ids)
        user, item = data["buys"].edge_index[:, ids["user", "buys", "item"]]
        return 1e-9 * (tables["user"](user).sum() + tables["item"](item).sum())

    growth = grow(tables, data if form == "HeteroData" else data.edge_index_dict, loss=loss, refine_steps=1)
    for key, store in truth.node_items():
        assert (
            torch.equal(growth.new_mask[key], store.new_mask) and share_right(tables[key].weight, store) > 0.9
        )
    assert seen == set(data.edge_types) and "new_mask" not in data["user"]


@pytest.mark.parametrize("path", [["item", "genre"], ["item", "variant", "genre"]])
def test_evidence_flows_through_types_without_a_table(path):
    data, seen = shop(), {}
    tables, bought = tables_of(data), data["buys"].edge_index
    edges = {(one, "of", other): torch.arange(90).repeat(2, 1) for one, other in pairwise(path)}
    edges[path[-2], "of", "genre"][1] %= 6
    edges["user", "buys", "item"] = bought[:, bought[1] < 75]  # New items have only their genres.

    def loss(ids):
        for key, own in ids.items():
            seen[key] = torch.cat([seen.get(key, own), own])
        return 0 * tables["item"].weight.sum()

    growth = grow(tables, edges, loss=loss, refine_steps=5)
    assert set(growth.reached) == {"user", "item"} and growth.reached["item"].all()
    assert all(share_right(tables[key].weight, data[key]) > 0.9 for key in tables)
    assert all(len(seen[key].unique()) > 0.8 * edges[key].size(1) > seen[key].min() for key in edges)


def test_ratings_are_read_as_ratings():
    case, rates = stars(), ("user", "rates", "item")
    sides = {"user": slice(USERS), "item": slice(USERS, None)}
    tables = {
        key: nn.Embedding.from_pretrained(case.truth[own][~case.new[own]]) for key, own in sides.items()
    }
    edges = {rates: case.edges - torch.tensor([[0], [USERS]])}
    new_mask = {key: case.new[own] for key, own in sides.items()}
    growth = grow(tables, edges, {rates: case.ratings}, new_mask=new_mask)
    assert growth.choices["ratings"] and case.miss(torch.cat([own.weight for own in tables.values()])) < 0.4


def test_one_side_alone_has_a_table():
    data = T.ToUndirected()(shop())
    items = tables_of(data)["item"]
    grow({"item": items}, data)
    assert share_right(items.weight, data["item"]) > 0.9


def test_a_knowledge_graph_may_come_as_arrays_of_any_integers():
    case = rotations()
    model, relation = RotatE(int((~case.new).sum()), 3, 3), case.types["edge_type"].short().numpy()
    model.node_emb.weight.data, model.node_emb_im.weight.data = case.truth[~case.new].chunk(2, 1)
    grow(model, case.edges.short().numpy(), None, relation, new_mask=case.new.numpy(), refine_steps=1)
    assert case.cosine(torch.cat([model.node_emb.weight, model.node_emb_im.weight], 1).detach()) > 0.9


def test_metapath2vec_moves_its_types_and_its_dummy_row():
    data = T.ToUndirected()(shop())
    old = data.subgraph({key: ~store.new_mask for key, store in data.node_items()})
    model = MetaPath2Vec(old.edge_index_dict, 5, data.edge_types, 4, 2, num_nodes_dict=old.num_nodes_dict)
    data["item"].truth = data["item"].truth[:, :5] / 20
    for key, store in data.node_items():
        model(key).data.copy_(store.truth[~store.new_mask])
    dummy = model.embedding.weight[-1].clone()
    grow(model, data)
    for key, store in data.node_items():
        assert torch.equal(model(key)[~store.new_mask], store.truth[~store.new_mask])
        assert share_right(model(key), store) > 0.9
    walks, negatives = next(iter(model.loader(batch_size=150)))
    assert torch.equal(model.embedding.weight[model.dummy_idx], dummy) and model.dummy_idx == 240
    model.loss(walks, negatives).backward()
    assert walks.max() == 239 and model.embedding.weight.grad[:240].any(1).float().mean() > 0.9


def test_a_class_of_the_users_own():
    class Biased(nn.Module):
        def __init__(self):
            super().__init__()
            self.size, self.rows, self.bias = 200, nn.Embedding(200, 10), nn.Embedding(200, 1)

    case, model = communities(), Biased()
    model.rows.weight.data, model.bias.weight.data = case.truth[:200].split(10, 1)
    grow.register(Biased, lambda own: Tables([own.rows, own.bias], lambda graph: {"size": graph.num_nodes}))
    grow(model, case.edges)
    expected = DepthLap().fit(case.truth[:200], case.edges).predict(case.truth[:200], case.edges).x
    assert_close(torch.cat([model.rows.weight, model.bias.weight], 1), expected)
    assert model.size == 240


def test_without_new_nodes_nothing_changes():
    table = nn.Embedding(5, 2)
    before, growth = table.weight.clone(), grow(table, torch.tensor([[0], [1]]))
    assert torch.equal(table.weight, before) and not growth.new_mask.any() and growth.reached.all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_nodes": 4}, "4 nodes, but the table has 5 rows"),
        ({"new_mask": torch.arange(7) > 5}, "leaves 6 nodes unmarked"),
        ({"new_mask": torch.tensor([5, 6])}, "must be a bool tensor"),
        ({"edge_index": HeteroData()}, "has no 'edge_index' or 'adj_t'"),
        ({"edge_index": {("a", "to", "b"): torch.eye(2).long()}}, "but there is one table"),
        ({"edge_weight": torch.ones(3)}, "one real number for each"),
        ({"refine_steps": 3}, "needs a loss"),
        ({"num_nodes": 2 * 10**9}, "mention at most"),
        ({"num_nodes": 10**12}, "must be an integer from"),
        ({"edge_index": torch.tensor([[0], [10**9]])}, "Number the new nodes consecutively"),
        (
            {
                "model": {"a": nn.Embedding(2, 2)},
                "edge_index": {("a", "to", "b"): torch.eye(2).long()},
                "num_nodes": {"b": 2 * 10**9},
            },
            "mention at most",
        ),
        ({"model": nn.Embedding(5, 4096), "num_nodes": 9 * 10**6}, "mark them in new_mask"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"model": "table"}, "must be a module, a parameter"),
        ({"loss": 1.0}, "must be a function"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "does not hold"),
        ({"optimizer": "adam"}, "must be a torch optimiser"),
        ({"model": {"a": torch.ones(2, 2)}}, "from_pretrained"),
        (
            {"model": {"a": nn.Embedding(2, 2)}, "edge_index": {("b", "to", "b"): torch.eye(2)}},
            "no node type 'a'",
        ),
        (
            {
                "model": {"a": nn.Embedding(2, 2)},
                "edge_index": {("a", "to", "a"): [(0, 1)]},
                "num_nodes": {"b": 3},
            },
            "num_nodes has the key 'b'",
        ),
        (
            {"model": TransE(5, 1, 2), "edge_index": torch.eye(6).to_sparse(), "edge_type": torch.arange(6)},
            "cannot go with a sparse matrix",
        ),
        ({"model": TransE(5, 1, 2)}, "Pass edge_type"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        grow(**{"model": nn.Embedding(5, 2), "edge_index": torch.tensor([[0, 5], [1, 2]])} | arguments)
