"""Every entry point takes a graph in every form, with the same result."""

import ast
import functools
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
import torch_geometric.transforms as T
from torch import Tensor, nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import TransE

import depthlap_pyg
from depthlap_pyg import (
    DepthLap,
    DepthLapEmbedding,
    EmbedNewNodes,
    InputError,
    NodeStream,
    embed,
    evaluate,
    grow,
)
from depthlap_pyg.data import edges as edges_module
from depthlap_pyg.models import depthlap
from tests.support.model_cases import allow_unreached, communities

OLD, ALL = 72, 80
USERS, ITEMS = 60, 30  # Of which the last 6 and 3 are new.
BUYS = ("user", "buys", "item")


class Listed(NamedTuple):
    index: Tensor
    shape: tuple[int, int]
    weight: Tensor | None = None
    relation: Tensor | None = None

    def among(self, *shape):
        kept = (self.index < torch.tensor(shape)[:, None]).all(0)
        weight, relation = (None if part is None else part[kept] for part in (self.weight, self.relation))
        return Listed(self.index[:, kept], shape, weight, relation)

    @property
    def values(self):
        return torch.ones(self.index.size(1)) if self.weight is None else self.weight

    @property
    def attributes(self):
        return {"edge_weight": self.weight, "edge_type": self.relation}

    @property
    def frame(self):
        columns = {"weight": self.weight, "relation": self.relation}
        given = {name: values for name, values in columns.items() if values is not None}
        return pd.DataFrame({"source": self.index[0], "target": self.index[1], **given})


_random = torch.Generator().manual_seed(0)
X = torch.eye(4)[torch.arange(OLD) % 4] + 0.1 * torch.randn(OLD, 4, generator=_random)
_index = torch.tensor([(node, (node + step) % ALL) for node in range(ALL) for step in (4, 8, 20)]).T
_weight = 0.5 + torch.rand(3 * ALL, generator=_random)
GRAPHS = {
    "plain": Listed(_index, (ALL, ALL)),
    "weights": Listed(_index, (ALL, ALL), _weight),
    "relations": Listed(_index, (ALL, ALL), None, torch.arange(3 * ALL) % 3),
}
PAIR = tuple(
    torch.eye(3)[torch.arange(count) % 3] + 0.1 * torch.randn(count, 3, generator=_random)
    for count in (USERS - 6, ITEMS - 3)
)
_bought = [(user, (user + step) % ITEMS) for user in range(USERS) for step in (0, 3, 9, 18)]
BOUGHT = Listed(torch.tensor(_bought).T, (USERS, ITEMS))


def hetero(edges, edge_type=("n", "to", "n")):
    data = HeteroData({edge_type: {"edge_index": edges.index, **edges.attributes}})
    data[edge_type[0]].num_nodes, data[edge_type[2]].num_nodes = edges.shape
    return data


def data_of(edges):
    return Data(edge_index=edges.index, num_nodes=edges.shape[0], **edges.attributes)


def networkx_of(edges):
    frame = edges.frame
    return nx.from_pandas_edgelist(frame, edge_attr=list(frame)[2:] or None, create_using=nx.DiGraph)


def tuples(edges):
    if edges.relation is not None:
        return [(head, f"r{kind}", tail) for head, tail, kind in edges.frame.itertuples(index=False)]
    return list(edges.frame.itertuples(index=False, name=None))


# Each form, with the kinds of graph that it can hold by itself.
FORMS = {
    "edge_index": (lambda edges: edges.index, "plain"),
    "EdgeIndex": (lambda edges: EdgeIndex(edges.index.contiguous()), "plain"),
    "[2, E] array": (lambda edges: edges.index.numpy(), "plain"),
    "[E, 2] array": (lambda edges: edges.index.T.numpy(), "plain"),
    "SciPy": (lambda edges: sp.csr_array((edges.values, edges.index.numpy()), edges.shape), "plain weights"),
    "COO": (lambda edges: torch.sparse_coo_tensor(edges.index, edges.values, edges.shape), "plain weights"),
    "adj_t": (lambda edges: T.ToSparseTensor()(data_of(edges)), "weights relations"),
    "tuples": (tuples, "plain weights relations"),
    "DataFrame": (lambda edges: edges.frame, "plain weights relations"),
    "NetworkX": (networkx_of, "plain weights relations"),
    "Data": (data_of, "plain weights relations"),
    "HeteroData": (hetero, "plain weights relations"),
}


def by_predict(old, new, **keywords):
    model = DepthLap(variant="linear").fit(X, old, **keywords.get("of_old", {}))
    return model.predict(X, new, **keywords.get("of_new", {})).x[OLD:]


def by_grow(_, new, **keywords):
    table = nn.Embedding.from_pretrained(X.clone())
    grow(table, new, depthlap=DepthLap(variant="linear"), **keywords.get("of_new", {}))
    return table.weight[OLD:]


def by_stream(old, new, **keywords):
    model = DepthLap(variant="linear").fit(X, old, **keywords.get("of_old", {}))
    stream = NodeStream(model, X, new, new_mask=torch.arange(ALL) >= OLD, **keywords.get("of_new", {}))
    return stream.vectors(range(OLD, ALL))


def by_evaluate(old, _, **keywords):
    model = DepthLap(variant="plain")
    scores = evaluate(X, old, model=model, share=0.51, **keywords.get("of_old", {})).scores
    return torch.tensor([scores["cosine"]["all"]["depthlap"].mean])


def by_name(_, new):
    vectors = {str(node): row for node, row in enumerate(X)}
    grown = embed(vectors, new, model=DepthLap(variant="linear"))
    return torch.stack([grown[str(node)] for node in range(OLD, ALL)])


DOORS = {
    "predict": by_predict,
    "embed": lambda _, new: embed(X, new, model=DepthLap(variant="linear"))[OLD:],
    "embed by name": by_name,
    "grow": by_grow,
    "NodeStream": by_stream,
    "evaluate": by_evaluate,
}


@functools.cache
def by_tensors(door, kind):
    new = GRAPHS[kind]
    old = new.among(OLD, OLD)
    call = by_evaluate if door == "evaluate" else by_predict
    return call(old.index, new.index, of_old=old.attributes, of_new=new.attributes)


def assert_same(rows, expected):
    assert_close(torch.as_tensor(rows).float(), expected.float(), atol=0.01, rtol=0)


def test_weights_and_relations_change_the_rows_that_are_compared():
    for kind in ("weights", "relations"):
        assert (by_tensors("predict", kind) - by_tensors("predict", "plain")).abs().max() > 0.02


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    ("form", "kind"), [(form, kind) for form, (_, kinds) in FORMS.items() for kind in kinds.split()]
)
def test_each_entry_point_takes_each_form(door, form, kind):
    make, _ = FORMS[form]
    new = GRAPHS[kind]
    assert_same(DOORS[door](make(new.among(OLD, OLD)), make(new)), by_tensors(door, kind))


@pytest.mark.parametrize("door", ["predict", "grow", "NodeStream", "evaluate"])
@pytest.mark.parametrize("form", ["[2, E] array", "tuples", "DataFrame", "Data"])
@pytest.mark.parametrize("kind", ["weights", "relations"])
def test_keywords_go_with_any_form_that_lists_its_edges(door, form, kind):
    make, _ = FORMS[form]
    new = GRAPHS[kind]
    old = new.among(OLD, OLD)
    bare = [make(Listed(one.index, one.shape)) for one in (old, new)]
    assert_same(DOORS[door](*bare, of_old=old.attributes, of_new=new.attributes), by_tensors(door, kind))


@pytest.mark.parametrize(
    ("form", "kind"), [(form, kind) for form, (_, kinds) in FORMS.items() for kind in kinds.split()]
)
def test_a_stream_takes_arrivals_in_each_form(form, kind):
    make, _ = FORMS[form]
    whole = GRAPHS[kind]
    old = make(whole.among(OLD, OLD))
    is_new = (whole.index >= OLD).any(0)
    weight, relation = (None if part is None else part[is_new] for part in (whole.weight, whole.relation))
    stream = NodeStream(DepthLap(variant="linear").fit(X, old), X, old)
    added = stream.add(make(Listed(whole.index[:, is_new], whole.shape, weight, relation)))
    assert_same(added.x, by_tensors("predict", kind))


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_data_object_may_hold_the_table_and_the_mask(kind):
    data = data_of(GRAPHS[kind])
    data.x = torch.cat([X, torch.full((ALL - OLD, 4), torch.nan)])
    data.new_mask = torch.arange(ALL) >= OLD
    model = DepthLap(variant="linear").fit(data)
    for rows in (
        model.predict(data).x,
        model(data).detach(),
        model.predict(data.x, data).x,
        EmbedNewNodes(model)(data).x,
        embed(data.x, data, model=model),
        NodeStream(model, data).vectors(range(ALL)),
    ):
        assert torch.equal(rows[:OLD], X)
        assert_same(rows[OLD:], by_tensors("predict", kind))
    assert evaluate(data, share=0.51).setup["nodes"] == OLD


def test_a_mask_in_a_data_object_marks_named_nodes_too():
    data = data_of(GRAPHS["plain"])
    data.new_mask = (torch.arange(ALL) == 5) | (torch.arange(ALL) >= OLD)
    shuffled = {node: X[node] for node in reversed(range(OLD))}
    shuffled[5] = -X[5]
    assert torch.cosine_similarity(embed(shuffled, data)[5], X[5], dim=0) > 0.9


TWO_SIDED_FORMS = {name: FORMS[name][0] for name in FORMS if name not in ("adj_t", "NetworkX", "Data")} | {
    "Data": lambda edges: Data(edge_index=edges.index),
    "HeteroData": lambda edges: hetero(edges, BUYS),
    "both ways": lambda edges: T.ToUndirected()(hetero(edges, BUYS)),
    "adj_t": lambda edges: T.ToSparseTensor()(hetero(edges, BUYS)),
    "dict": lambda edges: {BUYS: edges.index},
    "dict of frames": lambda edges: {BUYS: edges.frame},
}


@pytest.mark.parametrize("form", TWO_SIDED_FORMS)
@pytest.mark.parametrize("by_type", [False, True])
def test_two_tables_take_each_form_and_come_back_alike(form, by_type):
    def tables_of(pair):
        return dict(zip(("user", "item"), pair, strict=True)) if by_type else pair

    def check(tables):
        for rows, old in zip((tables["user"], tables["item"]) if by_type else tables, PAIR, strict=True):
            assert torch.equal(rows[: len(old)], old) and len(rows) in (USERS, ITEMS)
            assert torch.equal(rows.argmax(1), torch.arange(len(rows)) % 3)

    given = tables_of(PAIR)
    old = TWO_SIDED_FORMS[form](BOUGHT.among(USERS - 6, ITEMS - 3))
    new = TWO_SIDED_FORMS[form](BOUGHT)
    model = DepthLap(variant="linear").fit(given, old)
    predicted = model.predict(given, new).x
    check(predicted)
    assert_close(embed(given, new, model=model), predicted, atol=0.01, rtol=0)
    assert NodeStream(model, given, old).num_nodes == USERS + ITEMS - 9
    assert evaluate(given, old, model=DepthLap(variant="linear"), share=0.51).setup["two_sided"]
    if by_type:
        modules = {key: nn.Embedding.from_pretrained(rows.clone()) for key, rows in given.items()}
        grow(modules, new)
        check({key: module.weight for key, module in modules.items()})


def test_a_prediction_by_type_has_all_its_parts_by_type():
    tables = {"user": PAIR[0], "item": PAIR[1][:, :2].numpy()}
    model = DepthLap().fit(tables, {BUYS: BOUGHT.index})
    whole = model.predict(tables, {BUYS: BOUGHT.index}, num_nodes={"user": USERS})
    new = model.predict(tables, {BUYS: BOUGHT.index}, only_new=True)
    assert isinstance(whole.x["item"], np.ndarray) and whole.x["item"].shape == (ITEMS, 2)
    assert new.n_id["item"].tolist() == [27, 28, 29] and new.reached["user"].tolist() == [True] * 6
    assert_close(new.variance["user"], whole.variance["user"][-6:])
    assert_close(new.with_error_column()["user"][:, -1].square(), 3 * new.variance["user"])


def test_predict_hands_named_rows_back_in_the_callers_container():
    frame = pd.DataFrame(X.numpy(), [f"n{node}" for node in range(OLD)])
    pairs = [(f"n{head}", f"n{tail}") for head, tail in _index.T.tolist()]
    model = DepthLap(variant="linear").fit(frame, pairs, _weight)
    grown = model.predict(frame[::-1], pairs, _weight).x
    pd.testing.assert_frame_equal(grown.loc[frame.index], frame)
    assert_same(
        grown.loc[[f"n{node}" for node in range(OLD, ALL)]].to_numpy(), by_tensors("predict", "weights")
    )


def test_an_array_of_two_by_two_keeps_the_meaning_of_its_entry_point():
    model = DepthLap(variant="plain").fit(X, GRAPHS["plain"].among(OLD, OLD).index)
    array = np.array([[OLD, OLD + 1], [0, 1]])  # By column, each new node has an old neighbour.
    assert model.predict(X, array).reached.all()
    with pytest.warns(depthlap_pyg.UnreachedWarning):
        embed(X, array, model=model)
    with pytest.raises(InputError, match="two edges, or the sources and the targets"):
        model.predict(X, array.tolist())


def test_a_matrix_under_an_edge_type_is_not_read_the_wrong_way_round():
    matrix = FORMS["SciPy"][0](BOUGHT)
    tables = {
        key: nn.Embedding.from_pretrained(rows) for key, rows in zip(("user", "item"), PAIR, strict=True)
    }
    with pytest.raises(InputError, match="Transpose it"):
        grow(tables, {BUYS: matrix})
    grow(tables, {BUYS: matrix.T})
    assert [len(table.weight) for table in tables.values()] == [USERS, ITEMS]


def test_tables_in_the_other_order_than_the_ends_of_untyped_edges_are_refused():
    with pytest.raises(InputError, match="Put the sources' table first"):
        DepthLap().fit({"item": PAIR[1], "user": PAIR[0]}, BOUGHT.index)


def test_embed_takes_its_keywords_with_a_data_object():
    data = Data(edge_index=_index, strength=_weight)
    model = DepthLap(variant="linear")
    assert_same(embed(X, data, weight="strength", model=model)[OLD:], by_tensors("predict", "weights"))
    with pytest.raises(InputError, match="no edge has 'strenght'"):
        embed(X, data, weight="strenght")
    model = DepthLap(feature_weight=1)
    embed(X, data, features={node: np.eye(4)[node % 4] for node in range(ALL)}, model=model)
    assert model.choices["feature_ridge"] is not None
    grown = embed({"user": None, "item": PAIR[1]}, hetero(BOUGHT, BUYS), refresh={"item": [1]}, only_new=True)
    assert (len(grown["user"]), len(grown["item"])) == (USERS, 4)


def test_embed_refuses_a_transposed_table():
    with pytest.raises(InputError, match="columns of vectors fit graph better than its rows"):
        embed(X.T, _index)


class OwnModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Embedding.from_pretrained(X.clone())


@pytest.mark.parametrize(
    ("make", "graph"),
    [
        (lambda: nn.Embedding.from_pretrained(X.clone()), _index),
        (OwnModel, data_of(GRAPHS["weights"])),
        (lambda: TransE(OLD, 3, 4), data_of(GRAPHS["relations"])),
        (lambda: {"user": nn.Parameter(PAIR[0]), "item": nn.Parameter(PAIR[1])}, hetero(BOUGHT, BUYS)),
        (lambda: DepthLapEmbedding(GRAPHS["plain"].among(OLD, OLD).index, 4), data_of(GRAPHS["plain"])),
    ],
)
@pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.BlindFitWarning")
def test_one_grow_reads_its_edges_once(make, graph):
    model = make()
    with mock.patch.object(edges_module, "_unpacked", wraps=edges_module._unpacked) as read:
        grow(model, graph)
    assert read.call_count == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: embed(X[:, :3], _index, model=model), "^vectors must have 4 columns"),
        (
            lambda model: EmbedNewNodes(model, attr="emb", mask_attr=None)(
                Data(emb=X[:, :3], edge_index=_index)
            ),
            "^emb must",
        ),
        (
            lambda model: EmbedNewNodes(model, mask_attr="late")(Data(X, _index, late=X[:, 0])),
            "^late must be a bool",
        ),
        (lambda _: grow(nn.Parameter(X * torch.nan), _index, force=True), "^the table has NaN"),
    ],
)
def test_an_error_calls_each_argument_as_the_caller_does(call, message):
    with pytest.raises(InputError, match=message):
        call(DepthLap(variant="plain").fit(X, _index))


def test_only_the_command_line_speaks_of_flags():
    """Shared code may name one only where `advice` picks the wording, or in a note that a command prints."""
    package = Path(depthlap_pyg.__file__).parent
    found = []
    for path in package.rglob("*.py"):
        if path.parent.name in ("cli", "io"):
            continue
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            name = getattr(getattr(call, "func", None), "id", "")
            if name.endswith("Error") or name == "warn":
                found += [f"{path.name}: {flag}" for flag in re.findall(r" --[a-z-]+", ast.unparse(call))]
    assert found == []


@allow_unreached
def test_predict_and_the_transform_refuse_edges_in_another_numbering(tmp_path):
    case = communities(nodes=600)
    case.fit(DepthLap()).save(tmp_path / "model")
    model = DepthLap.load(tmp_path / "model")
    renumbered = torch.randperm(600)[case.edges]
    for call in (
        lambda edges: model.predict(case.x, edges, new_mask=case.new),
        lambda edges: EmbedNewNodes(model)(Data(case.x, edges, new_mask=case.new)),
    ):
        with mock.patch.object(depthlap, "check_numbering") as whole_check:
            call(case.edges[:, ::2])
        assert not whole_check.called
        with pytest.raises(InputError, match="numbers the nodes as the table does"):
            call(renumbered)
    assert case.fit(DepthLap(strict=False)).predict(case.x, renumbered, new_mask=case.new).x.isfinite().all()
