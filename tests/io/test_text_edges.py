import json

import networkx as nx
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.io.read import read_edges
from depthlap_pyg.named.records import EdgeOptions
from tests.support.saved_as import NAMES, WAYS


def triples(edges):
    weights = [1] * edges.index.shape[1] if edges.weight is None else edges.weight.tolist()
    return [(edges.ids[u], edges.ids[v], w) for (u, v), w in zip(edges.index.T, weights, strict=True)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    "ids", [[*NAMES[5::-1], "ann", "bo", "cy"], NAMES, list("314259786")], ids=["names", "odd", "numbers"]
)
def test_an_edge_list_reads_the_same_however_it_was_saved(save, way, weighted, ids):
    expected = [(ids[i % 9], ids[(i + 1 + i // 9) % 9], 0.25 + i if weighted else 1) for i in range(27)]
    rows = [row[: 2 + weighted] for row in [("source", "target", "weight"), *expected]]
    assert triples(read_edges(save(WAYS[way](rows)), set(ids[:7]))) == expected


def test_odd_lines_among_many_plain_ones(save, chunk_size):
    expected = [(f"n{i}", f"n{i + 1}", i) for i in range(200)]
    lines = [f"{u} {v} {w} " for u, v, w in expected]
    lines[50], lines[90], lines[130] = "n50\tn51  50", "\n# n1 n2\n  \n" + lines[90], '"n130" n131 130'
    lines[170] = "from to weight\n" + lines[170]
    assert triples(read_edges(save("\n".join(["from to weight", *lines])), {"n0"})) == expected


def test_ids_and_weights_carry_across_blocks(save, chunk_size):
    expected = [(f"n{i % 70}", f"n{i * i % 90}", i / 4) for i in range(300)]
    assert triples(read_edges(save(WAYS["semicolons, decimal commas"](expected)), {"n0"})) == expected


PATH = [("1", "2", 1), ("2", "3", 1), ("3", "1", 1)]
WEIGHTED = [("1", "2", 3), ("2", "3", 0.5), ("3", "1", 1)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Nodes: 3\r\n# FromNodeId\tToNodeId\r\n1\t2\r\n2 3\r\n3\t1\r\n", PATH),
        ("1\t2\n2\t3\n3\t1\n" * 400 + "1 2\n", [*PATH * 400, PATH[0]]),
        ("% sym posweighted\n% 3 3 3\n1 2 3\n2 3 .5\n3 1 1\n", WEIGHTED),
        ("1,2,3,1407470400\n2,3,.5,1407470401\n3,1,1,1407470402\n", WEIGHTED),
        ("1 2 1407470400\n2 3 1407470401\n3 1 1407470402\n", PATH),
        ("1 2 2020-01-05\n2 3 2020-01-06\n3 1 2020-01-07\n", PATH),
        ("# source target time\n1 2 5\n2 3 6\n3 1 7\n", PATH),
        (
            ",Source,Target,Type,Weight,book\n0,1,2,Undirected,3,1\n1,2,3,Undirected,.5,1\n2,3,1,Undirected,1,2",
            WEIGHTED,
        ),
        ("citing,cited\n1,2\n2,3\n3,1\n", PATH),
        ("citing,cited,year\n1,2,5\n2,3,6\n3,1,7\n", PATH),
        (",0,1\n0,1,2\n1,2,3\n2,3,1\n", PATH),
        ("Links of May\n\n1 2\n2 3\n3 1\n", PATH),
        ("1  2   3 # first\n2\t\t3 .5\n 3 1 1 \n", WEIGHTED),
        ("1 2 {'weight': 3, 'kind': 'a b'}\n2 3 {'weight': np.float64(0.5)}\n3 1 {}\n", WEIGHTED),
        ("Karate club 1977\n1 2 3\n2 3 .5\n3 1 1\n", WEIGHTED),
        ("3\t1,2\n2\t1\n", [("3", "1", 1), ("3", "2", 1), ("2", "1", 1)]),
        ("1,2 # first\n2,Room # 5\n", [("1", "2", 1), ("2", "Room # 5", 1)]),
        ("1::2::3::978300760\n2::3::.5::978302109\n3::1::1::978301968\n", WEIGHTED),
        ("source:token\ttarget:token\trating:float\n1\t2\t3\n2\t3\t.5\n3\t1\t1\n", WEIGHTED),
        (":END_ID(N),weight:float,:START_ID(N)\n2,3,1\n3,.5,2\n1,1,3\n", WEIGHTED),
        ("1  2  3\n2\t3\t.5\n3\t1\t1\n", WEIGHTED),
        ("source,target\n1,2\nsource,target\n2,3\n3,1\n", PATH),
        ('{"to": 2, "from": 1, "weight": 3}\n{"from": 2, "to": "3", "weight": 0.5}\n', WEIGHTED[:2]),
        ("[1, 2]\n[2, 3]\n[3, 1]\n", PATH),
        ("0,3,0\n0,0,.5\n1,0,0\n", [("0", "1", 3), ("1", "2", 0.5), ("2", "0", 1)]),
        (",1,2,3\n1,0,3,0\n2,0,0,.5\n3,1,0,0\n", WEIGHTED),
        ("c a b\na 0 0 3\nb .5 0 0\nc 0 1 0\n", [("a", "b", 3), ("b", "c", 0.5), ("c", "a", 1)]),
        ("*Vertices 3\n*Arcs\n1 2 3 c Blue\n*Edges\n2 3 .5\n*Arcslist\n3 1\n", WEIGHTED),
        ("who,whom,weight\n0,5,1\n7,0,2\n9,3,0\n", [("0", "5", 1), ("7", "0", 2), ("9", "3", 0)]),
        ("1,2,x\n0,3,0\n0,0,.5\n1,0,0\n", [("1", "2", 3), ("2", "x", 0.5), ("x", "1", 1)]),
        ("1|2\n2|3\n3|1\n", PATH),
        ("Node 1\tNode 2\nNode 2\tNode 3\n", [("Node 1", "Node 2", 1), ("Node 2", "Node 3", 1)]),
        ("node1 node2\nnode3 node4\n", [("node1", "node2", 1), ("node3", "node4", 1)]),
        ("u v\nv w\n", [("u", "v", 1), ("v", "w", 1)]),
        ("character1,character2\na,b\n", [("a", "b", 1)]),
        ("# tags\n#a #b\n#b c\n", None),
    ],
)
def test_layouts(save, text, expected):
    known = {"1", "2"} if expected else {"#a"}
    assert triples(read_edges(save(text), known)) == (expected or [("#a", "#b", 1), ("#b", "c", 1)])


def test_ids_with_vectors_settle_what_the_text_leaves_open(save):
    assert triples(read_edges(save("(0,1) (0,2)\n(0,2) (1,2)\n"), {"(0,1)"}))[0] == ("(0,1)", "(0,2)", 1)
    assert triples(read_edges(save("Source\tTarget\na\tb\n"), {"Source", "a"})) == [("a", "b", 1)]
    assert len(triples(read_edges(save("author,coauthor\na,b\nb,c\n"), {"a"}))) == 2
    assert len(triples(read_edges(save("author,coauthor\na,b\nb,c\n"), {"author"}))) == 3
    assert len(triples(read_edges(save("ANN,BO\na,b\nb,c\n"), {"ann"}))) == 3


@pytest.mark.parametrize("name", ["karate.adjlist", "karate.txt"])
def test_adjacency_lists(tmp_path, name):
    graph = nx.karate_club_graph()
    graph.add_node(99)
    nx.write_adjlist(graph, tmp_path / name)
    edges = read_edges(tmp_path / name)
    assert sorted(edges.ids) == sorted(map(str, graph))
    assert [(int(u), int(v)) for u, v, _ in triples(edges)] == list(graph.edges)
    assert bool(edges.notes) == (name == "karate.txt")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1 2 5\n1 3 6\n", "took column 3 for weights; pass --weights none"),
        ("1 2 1407470400\n" * 3, "ignored column 3 (see --weights"),
        ("1 2 3\n2 1 3\n3 1 2\n", "--relations and --edge-layout"),
        (",from,to,weight\n0,1,2,3\n", "ignored column 1"),
        ("from,to,remark\n1,2,far\n", "ignored column 'remark'"),
        ("from,to,rating\n1,2,5\n", "took column 'rating' for weights"),
        ("Small world\na b\nb c\n", "pass --edge-header"),
        ("1 2\n#2 3\n3 1\n", "a comment shaped like an edge (line 2)"),
    ],
)
def test_assumptions_are_stated_with_their_flag(save, text, note):
    assert note in " ".join(read_edges(save(text)).notes)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1 2 9\n2 3 9\n3 1 -9\n", {"weights": "none"}, PATH),
        ("1 2 9 3\n2 3 9 .5\n3 1 9 1\n", {"weights": "4"}, WEIGHTED),
        ("A,B,Km\n1,2,3\n2,3,.5\n3,1,1\n", {"weights": "km"}, WEIGHTED),
        ("1 3 2\n2 .5 3\n3 1 1\n", {"weights": "2"}, WEIGHTED),
        ("1 is 2\n2 is 3\n3 is 1\n", {"endpoints": ("1", "3")}, PATH),
        ("1 2 -3\n2 3 .5\n3 1 -1\n", {"negative": "abs"}, WEIGHTED),
        ("1 2 -3\n2 3 .5\n3 1 -1\n", {"negative": "drop"}, WEIGHTED[1:2]),
        ("3 3\n1 2\n2 3\n3 1\n", {"header": True}, PATH),
        ("3 3\n1 2 3\n2 3 .5\n3 1 1\n", {"header": True}, WEIGHTED),
        ("from to\n1 2\n", {"header": False}, [("from", "to", 1), PATH[0]]),
        ("1 2\n0 3\n", {"layout": "matrix"}, [("0", "0", 1), ("0", "1", 2), ("1", "1", 3)]),
        ("1: 2 3\n2: 3\n", {"layout": "adjacency"}, [PATH[0], ("1", "3", 1), PATH[1]]),
    ],
)
def test_flags_overrule_the_guesses(save, text, options, expected):
    assert triples(read_edges(save(text), {"1"}, EdgeOptions(**options))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n2 3 4\n3 4\n", "line 2: this row has 3 cells where 2 .*--edge-layout adjacency"),
        ("1 2\n2 3\n3\n", "line 3: this row has 1 cell where 2"),
        ("4\n1 2 0\n2 3 1\n", "line 1: the header promises 4 rows, but there are 2"),
        ("1\n1 2\n2 3\n", "line 1: this row has 1 cell where 2"),
        ("1 2\n2 3 4\n3 4 5\n4 5 6\n", "line 1: this row has 2 cells where 3"),
        ("a,b\nb,\nc,a\n", "line 2: an id is missing"),
        ("# c\n1 2 1\n2 3 -4\n", "line 3: the weight -4 is negative.*--negative-weights"),
        ("1 2 nan\n2 3 1\n", "line 1: the weight nan is not finite"),
        ("1,2,n/a\n2,3,1\n3,1,1\n", "line 1: 'n/a' is not a number"),
        ("1,2,1\n2,3,\n3,1,1\n", "line 2: a number is missing"),
        ('1,2,"1,200"\n2,3,5\n', "line 1: the comma in '1,200' could mark decimals or thousands"),
        ("a 0.5 b\nb 2 c\n", "column 3 holds ids of nodes too.*--endpoints"),
        ("a b c\nb a c\nc a b\n", "--edge-layout adjacency"),
        ("source,target\na,b\ntarget,source\nb,c\n", "line 1: .*is also a node further down"),
        ("from,to,playtime\n1,2,5\n", "whether column 'playtime' holds the weights"),
        ("1 2 {'kind': 'a'}\n" * 1000 + "2 1 {'weight': 2}\n", "the first lines lack the key 'weight'"),
        ("from,to,distance\n1,2,5\n", "whether column 'distance' holds the weights.*--weights"),
        ("1 2 5 7\n2 3 6 8\n1 3 1 1\n", "whether column 3, 4 holds the weights.*--weights"),
        ("Ann Lee,Bo\nb,c\nc,a\n", "line 1: .*may name columns or nodes.*--edge-header"),
        ("a c\na,b\nb,c\nc,a\n", "line 1: "),
        ("x y 2\na,b,1\nb,c,1\nc,a,1\n", "line 1: this may be a title or an edge"),
        ("1,2\n#2,1\n#x7,1\n2,3\n", "line 3: this may be a comment or an edge"),
        ("a,b\n#x,a\nb,c\n", "line 2: this may be a comment or an edge"),
        ("source,target,weight\na,b,1,5\na,c,2,5\n", "line 2: the rows have 4 cells, but the header"),
        ("1 3 4 5\n2 1 3 4\n3 1 4 5\n4 1 3 5\n", "--edge-layout adjacency or matrix"),
        ("0,1,2,3,4,5\n1,2,3,4,5,0\n", "--edge-layout adjacency or matrix"),
        ("Ann Lee b\nb c\nc d\n", "line 1: this row has 3 cells"),
        ("target,weight\na,1\n", "cannot find the two ends"),
        ("% bip unweighted\n1 1\n1 2\n", "marked bipartite"),
        ("source,target\n", "a header and no edges"),
        ("a\nb\n", "has one column"),
        ('{"nodes": [], "links": []}', "line 1: an id is a list"),
        ("*Vertices 2\n*Arcs\n1 3\n", "line 3: expected the numbers of vertices"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(save, text, message):
    with pytest.raises(InputError, match=f"file.txt.*{message}"):
        read_edges(save(text), {"a", "b", "1", "2"})


def test_a_flag_that_names_no_column_lists_them(save):
    with pytest.raises(InputError, match="--weights asks for 'w8', but it has 3 columns: 'from', 'to', 'km'"):
        read_edges(save("from,to,km\n1,2,3\n"), options=EdgeOptions(weights="w8"))


@pytest.mark.parametrize(
    ("first", "flags", "later", "expected"),
    [
        ("1 2 5\n2 3 4\n", {}, "1 2 2000\n", [("1", "2", 2000)]),
        ("1 2 5\n2 3 4\n", {}, "0,5,1\n7,0,2\n9,3,0\n", [("0", "5", 1), ("7", "0", 2), ("9", "3", 0)]),
        ("1 2 5\n2 3 4\n", {}, "weight,from,to\n3,1,2\n", WEIGHTED[:1]),
        ("1 2 5\n2 3 4\n", {}, "1 2\n", PATH[:1]),
        ("1 2 5\n2 3 4\n", {"weights": "none"}, "1 2 7\n", PATH[:1]),
        ("km,A,B\n5,1,2\n", {"weights": "km"}, "B;A;KM\n2;1;3\n", WEIGHTED[:1]),
        ("km,A,B\n5,1,2\n", {"weights": "km"}, "3,1,2\n", WEIGHTED[:1]),
        ("A,B\n1,x\n", {"header": True}, "A,B\nx,y\n", [("x", "y", 1)]),
        ("1 2 3\n2\n", {"layout": "adjacency"}, "7 1 2\n", [("7", "1", 1), ("7", "2", 1)]),
        ("3\t1,2\n", {}, "7\t1,8\n", [("7", "1", 1), ("7", "8", 1)]),
    ],
)
def test_later_edges_are_read_like_the_first(save, first, flags, later, expected):
    like = json.loads(json.dumps(read_edges(save(first), {"1", "2"}, EdgeOptions(**flags)).reading))
    assert triples(read_edges(save(later), {"1", "2"}, EdgeOptions(like=like))) == expected


def test_later_edges_with_other_columns_are_not_guessed_at(save):
    like = read_edges(save("1 likes 2\n"), {"1", "2"}).reading
    assert read_edges(save("7 likes 900\n"), options=EdgeOptions(like=like)).relation_names == ["likes"]
    with pytest.raises(InputError, match=r"lacks the 3 columns of the earlier edges\. Pass --endpoints"):
        read_edges(path := save("1 2 3 2020-01-05\n"), options=EdgeOptions(like=like))
    assert triples(read_edges(path, options=EdgeOptions(endpoints=("1", "2"), like=like))) == WEIGHTED[:1]
