import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch

from depthlap_pyg import DepthLapWarning, InputError
from depthlap_pyg.io.read import read_edges
from depthlap_pyg.named.records import EdgeOptions
from tests.io.test_text_edges import triples
from tests.support.saved_as import WAYS

FACTS = [("1", "likes", "2"), ("2", "born in", "3"), ("3", "likes", "1"), ("1", "born in", "2")]
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])


def facts(edges):
    ends = zip(*edges.index, edges.relation, strict=True)
    return [(edges.ids[head], edges.relation_names[kind], edges.ids[tail]) for head, tail, kind in ends]


@pytest.mark.parametrize("way", [way for way in WAYS if way != "index column, no header"])
@pytest.mark.parametrize("prefix", ["", "/m/"])
def test_facts_read_the_same_however_they_were_saved(save, way, prefix):
    expected = [(prefix + head, kind, prefix + tail) for head, kind, tail in FACTS * 3]
    edges = read_edges(save(WAYS[way]([tuple(FRAME), *expected])), {f"{prefix}1", f"{prefix}2"})
    assert facts(edges) == expected and edges.weight is None


@pytest.mark.parametrize(
    ("text", "relations", "expected"),
    [
        ("2\n1 2 0\n2 3 7\n", "3", [("1", "0", "2"), ("2", "7", "3")]),
        ("1\t0\t2\n2\t7\t3\n", "2", [("1", "0", "2"), ("2", "7", "3")]),
        ("from,to,how\n1,2,likes\n", "how", FACTS[:1]),
        (":START_ID,:END_ID,:TYPE\n1,2,likes\n", None, FACTS[:1]),
        ("2 3 {'relation': 'born in'}\n", None, FACTS[1:2]),
        ("h,r,t\n1,likes,2\n", None, FACTS[:1]),
        ("subject,predicate,object\n1,likes,2\n", None, FACTS[:1]),
        ("oak\tshades\tash\n", None, [("oak", "shades", "ash")]),
    ],
)
def test_where_the_relation_is(save, text, relations, expected):
    assert facts(read_edges(save(text), {"1", "2", "oak"}, EdgeOptions(relations=relations))) == expected


@pytest.mark.parametrize(
    ("text", "relations", "expected"),
    [
        ("2\n1 2 4\n2 3 7\n", None, [("1", "2", 4), ("2", "3", 7)]),
        ("1 ash 2\n2 elm 2\n1 fir 2\n", None, [("1", "ash", 2), ("2", "elm", 2), ("1", "fir", 2)]),
        ("1 ash 2020-01-05\n2 ash 2020-01-06\n", None, [("1", "ash", 1), ("2", "ash", 1)]),
        ("1,2,friend\n2,x,foe\nx,y,kin\ny,z,pal\n", None, list(zip("12xy", "2xyz", [1] * 4, strict=True))),
        ("Source,Target,Type\n1,2,Undirected\n", None, [("1", "2", 1)]),
        ("head,relation,tail\n1,likes,2\n", "none", [("1", "2", 1)]),
        ("1 likes 2\n2 likes 3\n", "none", [("1", "2", 1), ("2", "3", 1)]),
    ],
)
def test_what_is_no_fact(save, text, relations, expected):
    edges = read_edges(save(text), {"1", "2"}, EdgeOptions(relations=relations))
    assert triples(edges) == expected and edges.relation is None


def test_a_fact_that_is_dropped_takes_its_relation_along(save):
    edges = read_edges(
        save("1 hates 2 -1\n1 likes 2 .5\n2 likes 3 -1\n"), {"1"}, EdgeOptions(negative="drop")
    )
    assert facts(edges) == FACTS[:1] and edges.weight.tolist() == [0.5]


def test_facts_in_other_formats(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    graph = nx.from_pandas_edgelist(FRAME, "head", "tail", "relation", nx.MultiDiGraph)
    nx.write_graphml(graph, tmp_path / "a.graphml")
    for name in ("a.parquet", "a.graphml"):
        assert sorted(facts(read_edges(tmp_path / name))) == sorted(FACTS)
    numbers = torch.tensor([[1, 0, 2], [2, 7, 3], [3, 0, 1]])
    torch.save({"edge_index": numbers.T[::2], "edge_type": numbers[:, 1]}, tmp_path / "data.pt")
    torch.save(numbers, tmp_path / "triples.pt")
    for name, relations in (("data.pt", None), ("triples.pt", "2")):
        edges = read_edges(tmp_path / name, options=EdgeOptions(relations=relations))
        assert np.array(facts(edges), int).tolist() == numbers.tolist()
    nx.write_graphml(nx.MultiGraph(graph), tmp_path / "a.graphml")
    with pytest.raises(InputError, match="no directed edges"):
        read_edges(tmp_path / "a.graphml", options=EdgeOptions(relations="relation"))


RATINGS = scipy.sparse.coo_array(([5.0, 3.0], ([0, 1], [1, 1])), shape=(2, 3))


@pytest.mark.parametrize(
    ("name", "write", "layout"),
    [
        ("a.csv", lambda p: p.write_text("item_id,timestamp,user_id,rating\n1,7,0,5\n1,8,1,3\n"), None),
        ("a.txt", lambda p: p.write_text("% bip posweighted\n0 1 5\n1 1 3\n"), None),
        ("a.npz", lambda p: scipy.sparse.save_npz(p, RATINGS), None),
        ("a.npz", lambda p: np.savez(p, user=[0, 1], item=[1, 1], plays=[5, 3]), None),
        ("a.npy", lambda p: np.save(p, RATINGS.toarray()), "matrix"),
        ("a.csv", lambda p: pd.DataFrame(RATINGS.toarray()).rename_axis("user").to_csv(p), "matrix"),
    ],
)
def test_two_sides_are_kept_apart_and_never_silently_merged(tmp_path, name, write, layout):
    write(tmp_path / name)
    edges = read_edges(tmp_path / name, options=EdgeOptions(layout, two_sided=True))
    assert triples(edges) == [((0, "0"), (1, "1"), 5), ((0, "1"), (1, "1"), 3)]
    with pytest.raises((InputError, DepthLapWarning), match="--target-vectors or --two-sided"):
        read_edges(tmp_path / name, options=EdgeOptions(layout, weights="none"))


def test_a_symmetric_matrix_between_two_sides_keeps_both_halves(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array([[0, 2], [2, 0]]))
    edges = read_edges(tmp_path / "a.mtx", options=EdgeOptions(two_sided=True))
    assert sorted(triples(edges)) == [((0, "1"), (1, "2"), 2), ((0, "2"), (1, "1"), 2)]


def test_one_kind_on_request(save):
    edges = read_edges(save("user,item\n1,2\n2,1\n"), options=EdgeOptions(two_sided=False))
    assert edges.ids == ["1", "2"]


def test_the_relation_between_two_sides_is_no_target(save):
    rows = [(str(user), kind, str(user % 4)) for user in range(8) for kind in ("saw", "bought")]
    path = save("".join(" ".join(row) + "\n" for row in rows))
    edges = read_edges(path, set("0123"), EdgeOptions(two_sided=True))
    assert facts(edges) == [((0, user), kind, (1, item)) for user, kind, item in rows]


def test_a_user_without_items_stays(save):
    for text, options in (("0 1\n7\n", {"layout": "adjacency"}), ("0 1 1\n7 1 -1\n", {"negative": "drop"})):
        edges = read_edges(save(text), options=EdgeOptions(**options, two_sided=True))
        assert edges.ids == [(0, "0"), (0, "7"), (1, "1")] and edges.index.tolist() == [[0], [2]]
    with pytest.warns(DepthLapWarning, match="left out the nodes without an edge or a side"):
        read_edges(save("*Vertices 3\n*Arcs\n1 2\n"), options=EdgeOptions(two_sided=True))


@pytest.mark.parametrize("links", ["*Edges\n3 1 2\n", "*Matrix\n2 0 0\n0 0 0\n"])
def test_pajek_with_two_modes(save, links):
    path = save(f'*Vertices 5 2\n1 "a"\n2 "b"\n3 "a"\n4 "y"\n5 "z"\n{links}')
    edges = read_edges(path, options=EdgeOptions(two_sided=True))
    assert triples(edges) == [((0, "a"), (1, "a"), 2)] and len(edges.ids) == 5
    assert "see --two-sided" in read_edges(path).notes[0]


@pytest.mark.parametrize(
    "links",
    [
        '*Arcs :1 "likes"\n1 2\n3 1\n*Arcslist :2 "born in"\n2 3\n1 2\n',
        '*Arcs :1 "likes"\n*Arcs :2 "born in"\n*Arcs\n1: 1 2\n2: 2 3\n1: 3 1\n2: 1 2\n',
    ],
)
def test_pajek_with_named_relations(save, links):
    assert sorted(facts(read_edges(path := save(f"*Vertices 3\n{links}")))) == sorted(FACTS)
    assert read_edges(path, options=EdgeOptions(relations="none")).relation is None


@pytest.mark.parametrize("spelling", ["{}", "<{}>"])
def test_n_triples_are_spelled_as_the_table_is(save, spelling):
    text = (
        '# facts\n<x:a> <x:name> "A <x:b> ."@en .\n<x:a>\t<x:to>\t<x:\\u00e9>.\n_:b <x:to> <x:a> . # last\n'
    )
    a, to, b = map(spelling.format, ("x:a", "x:to", "x:é"))
    assert facts(read_edges(save(text), {a})) == [(a, to, b), ("_:b", to, a)]


@pytest.mark.parametrize("text", ["", "\n \n", "# none today\n", "who,what,stars\n", "source,target\n"])
def test_a_file_without_rows_is_an_error_unless_it_follows_another(save, text):
    like = read_edges(save("who,what,stars\n1,2,3\n2,3,4\n")).reading
    path = save(text)
    assert read_edges(path, options=EdgeOptions(like=like)).index.shape == (2, 0)
    if not text.startswith("who"):  # Alone, that may be an edge.
        with pytest.raises(InputError, match=r"empty|no rows|no edges"):
            read_edges(path)
