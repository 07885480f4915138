import doctest
import re
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from gensim.models import KeyedVectors

from depthlap_pyg import DepthLap, InputError, UnreachedWarning, embed
from depthlap_pyg.models import embed as named
from tests.support.simulated_device import SimulatedDevice

OLD = 28
GRAPH = nx.karate_club_graph()
TRIPLES = list(GRAPH.edges(data="weight"))
X = np.linalg.matrix_power(nx.to_numpy_array(GRAPH) / 20 + np.eye(34), 3)[:OLD, ::4].astype(np.float32)


@pytest.fixture(scope="module")
def expected():
    """By the tensor interface."""
    edges = torch.tensor(TRIPLES).T
    old = (edges[:2] < OLD).all(dim=0)
    model = DepthLap(seed=0).fit(torch.from_numpy(X), edges[:2, old], edges[2, old].float())
    return model.predict(torch.from_numpy(X), edges[:2], edges[2].float())


def close(actual, wanted):
    return np.allclose(actual, wanted, atol=0.01 * np.abs(X).max())


@pytest.mark.parametrize(
    "graph",
    [
        GRAPH,
        nx.MultiDiGraph(GRAPH),
        GRAPH.edges(data=True),
        nx.to_scipy_sparse_array(GRAPH),
        scipy.sparse.coo_matrix(scipy.sparse.triu(nx.to_scipy_sparse_array(GRAPH))),
        TRIPLES,
        nx.to_pandas_edgelist(GRAPH),
    ],
    ids=lambda graph: type(graph).__name__,
)
def test_every_kind_of_graph_gives_what_the_model_does(graph, expected):
    result = embed(X, graph)
    assert result.dtype == X.dtype
    assert np.array_equal(result[:OLD], X)
    assert close(result, expected.x)


def test_pairs_in_any_form_are_an_unweighted_graph():
    unweighted = embed(X, GRAPH, weight=None)
    pairs = list(GRAPH.edges)
    for graph in (pairs, GRAPH.edges, iter(pairs), np.array(pairs), torch.tensor(pairs).T):
        assert close(embed(X, graph), unweighted)
    assert not close(embed(X, GRAPH), unweighted)


def test_keyed_vectors_come_back_with_keys_as_text(tmp_path, expected):
    old = KeyedVectors(X.shape[1])
    old.add_vectors([str(node) for node in range(OLD)], X)
    old.save_word2vec_format(str(tmp_path / "old.emb"))
    old = KeyedVectors.load_word2vec_format(str(tmp_path / "old.emb"))
    result = embed(old, GRAPH)
    assert (len(old), result.index_to_key) == (OLD, [str(node) for node in range(34)])
    assert close(result.vectors, expected.x)
    assert result.most_similar("33", topn=1)[0][0] in result
    result.save_word2vec_format(str(tmp_path / "all.emb"))
    assert KeyedVectors.load_word2vec_format(str(tmp_path / "all.emb")).index_to_key == result.index_to_key
    assert embed(old, GRAPH, only_new=True).index_to_key == result.index_to_key[OLD:]


@pytest.mark.parametrize("kind", [np.array, list, torch.tensor])
def test_a_dict_comes_back_with_the_same_kind_of_values(kind, expected):
    old = {("n", node): kind(row) for node, row in enumerate(X.tolist())}
    result = embed(old, nx.relabel_nodes(GRAPH, lambda node: ("n", node)))
    assert len(old) == OLD
    assert type(result["n", 33]) is type(old["n", 0])
    assert close(np.array([np.asarray(result["n", node]) for node in range(34)]), expected.x)


def test_a_frame_keeps_its_labels_and_dtypes(expected):
    old = pd.DataFrame(X, pd.Index([f"n{i}" for i in range(OLD)], name="who")).add_prefix("x")
    graph = nx.relabel_nodes(GRAPH, "n{}".format)
    result = embed(old, graph)
    pd.testing.assert_frame_equal(result.iloc[:OLD], old)
    assert close(result, expected.x)
    assert list(embed(old, graph, only_new=True).index) == [f"n{i}" for i in range(OLD, 34)]
    pd.testing.assert_frame_equal(embed(result, graph), result)


@pytest.mark.parametrize("x", [X.astype(np.float16), X.astype(np.float64), torch.from_numpy(X).bfloat16()])
def test_arrays_and_tensors_keep_their_dtype(x):
    result = embed(x, GRAPH)
    assert (type(result), result.dtype, len(result)) == (type(x), x.dtype, 34)
    assert (result[:OLD] == x).all()


def test_the_report_and_the_warning_go_by_name(expected):
    with pytest.warns(UnreachedWarning, match="2 new nodes, such as 'far'"):
        _, report = embed(dict(enumerate(X)), [*TRIPLES, ("far", "away")], return_report=True)
    assert set(report) == {*range(OLD, 34), "far", "away"}
    assert (report["far"]["reached"], report["far"]["uncertain"], report[33]["reached"]) == (
        False,
        True,
        True,
    )
    assert report[33]["variance"] == pytest.approx(expected.variance[33].item(), rel=0.05)


def test_a_node_far_from_every_vector_is_reached_but_uncertain():
    graph = nx.Graph(GRAPH)
    nx.add_path(graph, [0, *range(34, 80)])
    _, report = embed(X, graph, return_report=True)
    assert (report[79]["reached"], report[79]["uncertain"]) == (True, True)
    assert not min(report.values(), key=lambda node: node["variance"])["uncertain"]


def test_a_model_follows_the_ids_when_the_table_is_shuffled_grown_or_cut(tmp_path):
    old, model = dict(enumerate(X)), DepthLap(seed=0)
    first = embed(old, GRAPH, model=model)
    model.save(tmp_path / "model.safetensors")
    model = DepthLap.load(tmp_path / "model.safetensors")
    shuffled = embed(dict(reversed(old.items())), GRAPH, model=model)
    assert all(close(shuffled[node], first[node]) for node in first)
    assert list(embed(dict(reversed(first.items())), [*TRIPLES, (33, 34)], model=model, only_new=True)) == [
        34
    ]
    del old[5]
    assert 5 in embed(old, GRAPH, model=model)
    assert 5 not in embed(old, nx.restricted_view(GRAPH, [5], []), model=model)
    with pytest.raises(InputError, match="fit"):
        embed(dict(enumerate(X[::-1])), GRAPH, model=model)
    with pytest.raises(InputError, match="fitted on other nodes"):
        embed({"a": X[0], "b": X[1]}, [("a", "b"), ("b", "c")], model=model)


def test_embed_leaves_the_warning_filters_and_the_models_device_alone(monkeypatch):
    embed(X, GRAPH, model=(model := DepthLap()))
    buffers = list(model.buffers())
    with (
        pytest.warns(UnreachedWarning) as caught,
        SimulatedDevice() as device,
        monkeypatch.context() as patch,
    ):
        patch.delattr(warnings, "catch_warnings")
        embed(X, [*TRIPLES, (34, 35)], model=model, device="cuda")
    assert [one.category for one in caught].count(UnreachedWarning) == 1 and device.waits
    assert all(before is after for before, after in zip(buffers, model.buffers(), strict=True))


def test_features_place_a_node_that_has_no_edge():
    rng = np.random.default_rng(0)
    group = np.arange(202) % 2
    x = (np.array([[1, 0, 0], [0, 1, 0]])[group] + 0.1 * rng.normal(size=(202, 3))).astype(np.float32)
    graph = nx.Graph((node, (node + step) % 200) for node in range(200) for step in (2, 6))
    graph.add_nodes_from([200, 201])
    features = {node: np.eye(2)[group[node]] for node in reversed(range(202))}
    with pytest.warns(UnreachedWarning, match="2 new nodes, such as 200, got a vector from features"):
        new, report = embed(x[:200], graph, features=features, only_new=True, return_report=True)
    assert new.argmax(axis=1).tolist() == [0, 1]
    assert report[200]["from_features"] and not report[200]["reached"]


def keyed(x):
    table = KeyedVectors(x.shape[1])
    table.add_vectors(list(map(str, range(len(x)))), x)
    return table


CONTAINERS = {
    np.array: np.asarray,
    torch.tensor: np.asarray,
    pd.DataFrame: np.asarray,
    keyed: lambda table: table[list(table.index_to_key)],
    lambda x: dict(enumerate(x.tolist())): lambda table: np.float32(list(table.values())),
}


@pytest.fixture(scope="module")
def model():
    embed(X, GRAPH, model=(fitted := DepthLap()))
    return fitted


@pytest.mark.parametrize("kind", CONTAINERS)
def test_refreshed_rows_and_the_error_column_are_the_models_in_every_container(kind, model):
    edges, rows_of = torch.tensor(TRIPLES).T, CONTAINERS[kind]
    new = torch.isin(torch.arange(34), torch.tensor([3, 20, *range(OLD, 34)]))
    expected, table = model.predict(X, edges[:2], edges[2].float(), new), kind(X)
    for error_column, wanted in ((False, expected.x), (True, expected.with_error_column())):
        keywords = {"model": model, "refresh": [20, "3", 20], "error_column": error_column}
        whole, report = embed(table, GRAPH, return_report=True, **keywords)
        assert close(rows_of(whole), wanted) and not close(rows_of(whole)[3, : X.shape[1]], X[3])
        assert np.array_equal(rows_of(whole)[~new], wanted[~new])
        assert (nodes := list(map(int, report))) == [3, 20, *range(OLD, 34)]
        assert close(rows_of(embed(table, GRAPH, only_new=True, **keywords)), wanted[nodes])
    assert np.array_equal(rows_of(table), X)


def test_a_frame_that_repeats_a_row_keeps_all_its_rows(model):
    frame = pd.DataFrame(X).iloc[[3, *range(OLD)]]
    expected = embed(X, GRAPH, model=model, refresh=[3])[[3, *range(34)]]
    assert close(embed(frame, GRAPH, model=model, refresh=[3]), expected)


def test_a_node_that_cannot_be_refreshed_keeps_its_vector(model):
    with pytest.warns(UnreachedWarning, match="1 node, such as 5, kept the old vector"):
        grown = embed(X, [edge for edge in TRIPLES if 5 not in edge[:2]], model=model, refresh=[5, 3])
    assert np.array_equal(grown[5], X[5]) and not np.array_equal(grown[3], X[3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vectors": "old.emb"}, "vectors must be a KeyedVectors"),
        ({"vectors": {}}, "holds no vectors"),
        ({"vectors": {0: [1, 2], 1: [1]}}, "that of 1 is"),
        ({"vectors": {0: [1, 2], 1: [1, np.nan]}}, "vector of 1 holds NaN"),
        ({"vectors": pd.DataFrame({"id": [1, 2], "x": [0.5, 1]})}, r"set_index\('id'\)"),
        ({"vectors": pd.DataFrame({"x": [0.5, 1]}, [1, 1])}, "id 1 is repeated"),
        ({"graph": "grown.txt"}, "graph must be a NetworkX graph"),
        ({"graph": ["ab"]}, "item 0 is 'ab'"),
        ({"graph": [(0, None)]}, "item 0"),
        ({"graph": [(0, 1, -2)]}, "edge 0 - 1: the weight -2 is negative"),
        ({"graph": [(0, 1, "much")]}, "'much' is not a number"),
        ({"graph": np.eye(3)}, "wrap an adjacency matrix"),
        ({"graph": [(0, 10**12)]}, "must count on from there"),
        ({"graph": [("a", "b")]}, "No id is shared"),
        ({"refresh": [3, 30]}, "1 node with no vector in vectors, such as 30"),
        ({"refresh": "3"}, "refresh must be a list"),
        ({"refresh": np.arange(OLD) == 3}, "refresh must list ids"),
        ({"weight": "wieght"}, "no edge has 'wieght'"),
        ({"model": "model.safetensors"}, "DepthLap.load"),
        ({"device": "abacus"}, "device 'abacus' cannot be used"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        embed(**{"vectors": X, "graph": GRAPH, **arguments})


def test_the_docstrings_example():
    assert tuple(doctest.testmod(named)) == (0, 2)


def test_the_manuals_example():
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert len(names["grown"]) == 77
