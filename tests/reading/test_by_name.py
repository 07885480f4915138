import unicodedata
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLapWarning, InputError
from depthlap_pyg.named.graphs import from_triples
from depthlap_pyg.named.records import Vectors
from depthlap_pyg.reading import by_name
from depthlap_pyg.reading.arguments import Arguments


def table(ids, x=None):
    count = ids if isinstance(ids, int) else len(ids)
    x = np.random.default_rng(0).normal(size=(count, 8)) if x is None else x
    return Vectors(None if isinstance(ids, int) else [str(name) for name in ids], x, "table")


def graph(pairs, origin="graph"):
    return from_triples(((str(u), str(v), None) for u, v in pairs), origin)


def match(table, edges, old=None, features=None):
    return by_name.joined(
        [table], edges, old, [features], Arguments(None, old_graph=old), torch.device("cpu")
    )


def features_of(graph):
    return graph.features.dense(torch.arange(graph.num_nodes)).ravel().tolist()


def chain(ids):
    return graph(pairwise(ids))


def test_new_nodes_follow_the_old_in_order_of_appearance():
    matched = match(table("cab"), graph(["az", "ab", "yz"]))
    assert matched.names == list("cabzy")
    assert matched.edges.index.T.tolist() == [[1, 3], [1, 2], [4, 3]]


def test_an_accent_matches_however_it_is_encoded():
    old, new = (unicodedata.normalize("NFD", name) for name in ("Zoë", "René"))
    assert match(table([old]), graph([("Zoë", new), ("René", old)])).names == [old, new]


def test_rows_without_ids_are_numbered_and_gaps_are_nodes():
    assert match(table(3), graph([(0, 5), (3, 1), (1, 2)])).names == list(range(6))
    assert match(replace(table(3), first_id=1), chain([1, 2, 3, 4])).edges.index.tolist() == [
        [0, 1, 2],
        [1, 2, 3],
    ]
    for stranger in ("ann", 10**12, -1):
        with pytest.raises(InputError, match="must count on from there"):
            match(table(3), chain([0, 1, 2, stranger]))


def test_arrivals_are_added_to_the_old_edges_and_a_grown_graph_is_not():
    old = graph(["ab", "bc", "ca"], "old")
    assert match(table("abc"), graph(["az"]), old).edges.index.T.tolist() == [[0, 1], [1, 2], [2, 0], [0, 3]]
    matched = match(table("abc"), graph(["ba", "bc", "az"]), old)
    assert (matched.edges.index.shape[1], matched.old_edges.index.shape[1]) == (3, 3)


def test_features_follow_the_ids():
    features = table("zxba", np.arange(1.0, 5)[:, None])
    assert features_of(match(table("ab"), graph(["az"]), features=features)) == [4, 3, 1]
    with pytest.warns(DepthLapWarning, match="no row for 1 of 3 nodes, such as 'y'"):
        assert features_of(match(table("ab"), graph(["ay"]), features=features)) == [4, 3, 0]
    with pytest.raises(InputError, match="Give each row the id"):
        match(table([1, 2]), chain([1, 2, 3]), features=table(3))


def cycle(nodes):
    return graph(zip(nodes, [*nodes[1:], nodes[0]], strict=True))


def mismatches(*arguments):
    return " ".join(match(*arguments).blocks[0].table.mismatches)


@pytest.mark.parametrize(
    ("old", "nodes", "message"),
    [
        (["ann", "bo", "cy"], ["ann", "Bo", "cy"], "letter case, such as 'Bo' and 'bo'"),
        ([1, 2, 3], [1, "2.0", 3], "as 1.0 does from 1"),
        (["007", "8"], [7, 8], "leading zeros"),
        (["Ann_Lee", "bo"], ["Ann Lee", "bo"], "punctuation"),
        (range(100), range(95, 200), "only 5 ids of the 105"),
    ],
)
def test_a_likely_mismatch_is_noted_for_a_strict_model_to_refuse(old, nodes, message):
    assert message in mismatches(table(old), cycle(nodes))


@pytest.mark.parametrize(
    ("old", "nodes", "message"),
    [
        (["ann", "bo", "cy"], ["ann", "Bo", "bo", "cy"], "letter case"),
        (["ab", "aB", "cd"], ["ab", "Cd"], "letter case"),
        (range(10), range(1, 14), "off by one"),
        (range(1, 11), range(10), "off by one"),
        (10, range(1, 14), "off by one"),
        (range(0, 40, 2), [0, *range(101, 130)], "only 1 id of the 30"),
    ],
)
def test_what_may_well_be_meant_only_warns(old, nodes, message):
    with pytest.warns(DepthLapWarning, match=f"Suspected mismatch: .*{message}"):
        assert not mismatches(table(old), cycle(nodes))


def test_no_shared_id_is_an_error_that_says_why():
    with pytest.raises(InputError, match=r"No id is shared.*as 1\.0 does from 1"):
        match(table(["1.0", "2.0"]), chain([1, 2, 3]))


def test_vectors_give_away_a_shift_that_the_ranges_hide():
    rng = np.random.default_rng(0)
    group = rng.integers(4, size=100)
    vectors = table(range(1, 91), np.eye(4)[group[1:91]] + 0.1 * rng.normal(size=(90, 4)))
    pairs = np.array([(u, rng.choice(np.flatnonzero(group == group[u]))) for u in list(range(1, 100)) * 3])
    assert len(match(vectors, graph(pairs)).names) >= 99
    assert "better with +1 added" in mismatches(vectors, graph(pairs - 1))


def test_a_few_arrivals_or_many_raise_no_suspicion():
    assert len(match(table(range(100)), graph([(100, 5), (100, 7), (101, 9)])).names) == 102
    assert len(match(table(range(5)), chain(range(100))).names) == 100
