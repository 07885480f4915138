import numpy as np
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.io.read import read_vectors
from depthlap_pyg.named.records import VectorOptions
from tests.support.saved_as import NAMES, WAYS

X = np.random.default_rng(0).normal(size=(27, 3)).round(5)
IDS = NAMES + [f"node {i}" for i in range(18)]


@pytest.mark.parametrize("way", WAYS)
def test_a_table_reads_the_same_however_it_was_saved(save, chunk_size, way):
    rows = [["id", "x_0", "x_1", "x_2"], *([name, *row] for name, row in zip(IDS, X.tolist(), strict=True))]
    table = read_vectors(save(WAYS[way](rows)))
    assert table.ids == IDS
    assert np.array_equal(table.x, X.astype(np.float32))


ROWS = [[0.5, -1.0], [2.0, 0.25], [-3.5, 4.0]]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("3 2\nb 0.5 -1\na 2 .25\nc -3.5 4e0\n", "bac"),
        ("3 2 \r\n3 0.5 -1 \r\n1 2 .25 \r\n2 -3.5 +4 \r\n", "312"),
        ("# made today\n3 2\na\t0.5 -1\n# halfway there\nb\t2 .25\nc\t-3.5 4", "abc"),
        ('3 2\n# 0.5 -1\n" 2 .25\n% -3.5 4\n', '#"%'),
        ('3 2\nNew York 0.5 -1\n"San Jose" 2 .25\n"x" -3.5 4\n', ["New York", "San Jose", '"x"']),
        ("3 2\n0.5 -1\n2.0 .25\n-3.5 4\n", None),
        ("3 2\na 7 0.5 -1\nb 1 2 .25\nc 12 -3.5 4\n", "abc"),
        ('the 0.5 -1\n, 2 .25\n" -3.5 4\n', ["the", ",", '"']),
        ("#a 0.5 -1\n#b 2 .25\n#c -3.5 4\n", ["#a", "#b", "#c"]),
        ("a\t0.5 -1\nb\t2 .25\nc\t-3.5 4\n", "abc"),
        ("  7   0.5  -1\n 10   2    .25\n  8  -3.5   4\n", ["7", "10", "8"]),
        ("0.5,-1\n2,.25\n-3.5,4\n", None),
        ("x_0,x_1\n0.5,-1\n2,.25\n-3.5,4\n", None),
        ("0,1\n0.5,-1\n2,.25\n-3.5,4\n", None),
        (",0,1\n5,0.5,-1\n3,2,.25\n4,-3.5,4\n", "534"),
        ("0,1,2\na,0.5,-1\nb,2,.25\nc,-3.5,4\n", "abc"),
        ("node,0.0,1.0\na,0.5,-1\nb,2,.25\nc,-3.5,4\n", "abc"),
        (",customer,x0,x1\n0,9,0.5,-1\n1,8,2,.25\n2,7,-3.5,4\n", "987"),
        ("id,x0,x1,label\na,0.5,-1,0\nb,2,.25,1\nc,-3.5,4,1\n", "abc"),
        ("id,x0,x1\n,-,-\na,0.5,-1\nb,2,.25\nc,-3.5,4\n", "abc"),
        ("gene,left,right\na,0.5,-1\nb,2,.25\nc,-3.5,4\n", "abc"),
        ('name,degree,embedding\na,2,"[0.5, -1.0]"\nb,1,"[2.0, 0.25]"\nc,2,"[-3.5, 4.0]"\n', "abc"),
        ('nodeId,embedding\n7,"[0.5,-1]"\n5,"[2,0.25]"\n6,"[-3.5,4]"\n', "756"),
        (',v\na,"[ 0.5\n -1. ]"\nb,[2.   0.25]\nc,[-3.5e+00  4.0e+00]\n', "abc"),
        ("a,[0.5, -1]\nb,[2, 0.25]\nc,[-3.5, 4]\n", "abc"),
        (":ID,v:float[]\na,0.5;-1\nb,2;0.25\nc,-3.5;4\n", "abc"),
        ("id\tv\na\t[np.float32(0.5), np.float32(-1)]\nb\ttensor([2, .25])\nc\t{-3.5,4}\n", "abc"),
        ('{"id": "a", "v": [0.5, -1]}\n{"v": [2, 0.25], "id": "b"}\n{"id": 7, "v": [-3.5, 4]}', "ab7"),
        ("[0.5, -1]\n[2, 0.25]\n[-3.5, 4]\n", None),
        ("a 0.5,-1\nb 2.0,.25\nc -3.5,4\n", "abc"),
        ("PAR1,0.5,-1\nb,2,.25\nc,-3.5,4\n", ["PAR1", "b", "c"]),
        ("a,0.5,-1\nb,2,.25\na,0.5,-1\nc,-3.5,4\n", "abc"),
    ],
)
def test_layouts(save, text, ids):
    table = read_vectors(save(text))
    assert table.ids == (ids and list(ids))
    assert table.x.tolist() == ROWS


def test_a_first_vector_that_counts_is_no_header(save):
    assert read_vectors(save("a 0 1\nb 0.5 0.5\n")).x.tolist() == [[0, 1], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1,0.5\n2,0.7\n", "took column 1 for the ids"),
        ("0.1,0.5\n0.2,0.7\n", "found no column of ids"),
        ("id,x0,x1,label\na,.1,.2,1\n", "ignored column 'label'"),
        ("0,17,.1,.2\n1,4,.3,.4\n2,9,.5,.6\n", "took column 2 for the ids"),
        ("1 2\na 1 2\nb 3 4\n", "promises 1 row, but there are 2"),
        ("My vectors\nid,a,b\nx,1,2\n", "skipped 1 title line"),
        ("a;1,125\nb;2\n", "as a decimal, not as thousands"),
        ("é,1,2\n".encode("cp1252"), "Windows-1252"),
    ],
)
def test_assumptions_are_stated(save, text, note):
    assert note in " ".join(read_vectors(save(text)).notes)


def test_flags_overrule_the_guesses(save):
    path = save("1,2,3\n4,5,6\n")
    assert read_vectors(path).ids == ["1", "4"]
    assert read_vectors(path, VectorOptions(id_column="none")).x.shape == (2, 3)
    assert read_vectors(path, VectorOptions(id_column="3")).ids == ["3", "6"]
    assert read_vectors(path, VectorOptions(header=True, id_column="1")).ids == ["4"]
    assert read_vectors(path, VectorOptions(columns="3")).x.tolist() == [[3], [6]]
    named = save("id,degree,p,q,r\na,7,1,2,3\n", "named.csv")
    assert read_vectors(named, VectorOptions(columns="r, p..q")).x.tolist() == [[3, 1, 2]]
    assert "ignored column 'degree'" in read_vectors(named, VectorOptions(columns="p..r")).notes[0]
    assert read_vectors(save("2 1\n3 5\n"), VectorOptions(header=False)).ids == ["2", "3"]
    assert read_vectors(save("Юля,1,2\n".encode("cp1251")), VectorOptions(encoding="cp1251")).ids == ["Юля"]


def test_features_keep_every_column_of_numbers(save):
    table = read_vectors(save("id,w1,w2,age\na,0,1,30\nb,1,0,40\n"), VectorOptions(features=True))
    assert table.x.tolist() == [[0, 1, 30], [1, 0, 40]]


def test_cleora_lists_a_name_once_for_each_of_its_columns(save):
    path = save("3 2\nGus 4 0.5 0.5\nIda 1 1 0\nGus 2 0 1")
    table = read_vectors(path)
    assert (table.ids, table.x.tolist()) == (["Gus", "Ida"], [[0.5, 0.5], [1, 0]])
    assert "first vector (see --repeated-ids)" in table.notes[-1]
    assert read_vectors(path, VectorOptions(repeated="last")).x.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\na 1 2\n\nb 1\nc 1 2\n", "line 4: this row has 2 cells where 3"),
        ("3 2\na 1 2\nb 1 2 3\nc 1 2\n", "line 3: this row has 4 cells where 3"),
        ("2 3\n1 0.1 0.2\n2 0.3 0.4\n", "line 2: this row has 3 cells where 4"),
        ("a,1\nb,1,2\nc,1,2\n", "line 1: this row has 2 cells where 3"),
        ("id,x,y\na,1,2,3,4\nb,1,2,3,4\n", "line 2: the rows have 5 cells, but the header on line 1 has 3"),
        ("a 1 2\nb 1 2\na 1 3\n", "line 3: the id 'a' is repeated with another vector than on line 1"),
        ("3 1\nnode 1 0.1\nnode 2 0.2\nnode 3 0.3\n", "line 3: the id 'node' is repeated"),
        ("2 2\na 1 2\nb nan 2\n", "line 3: the vector of 'b' holds NaN"),
        ("a,NaN,NaN\nb,1,2\nc,1,2\n", "line 1: the vector.* holds NaN"),
        ("id,x,y\na,,\nb,1,2\nc,1,2\n", "line 2: a number is missing"),
        ("a,1,nan\nb,1,nan\nc,1,nan\n", "line 1: the vector of 'a' holds NaN"),
        ("id,x0,x1\na,1,\nb,1,\nc,1,\n", "line 2: a number is missing"),
        ("a,1,2\nb,1e309,2\n", "line 2: .* too large"),
        ("a,1,2\nb,,2\n", "line 2: a number is missing"),
        ("a,1,2\n,1,2\n", "line 2: an id is missing"),
        ("a,1,2\nb,#DIV/0!,2\n", "line 2: '#DIV/0!' is not a number"),
        ("a;1,5;2\nb;1.5;2\n", "line 2: '1.5' has another decimal mark than earlier numbers"),
        ("999999999999 2\na 1 2\n", "line 1: the header promises 999,999,999,999 rows, but there are 1"),
        ("5 2\n", "line 1: the header promises 5 rows, but there are 0"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "line 3: this row holds the totals"),
        ('a,1,2\n"b,1,2\nc,1,2\n', "line 2: a quote opens here"),
        ("é,1,2\n".encode() + b"\xe9a,1,2\n", "line 1: .*not cp1252 like the rest"),
        ("a 7 0.1 0.2\nb 1 0.3 0.4\n", "column 2 may be a count or a label.*--vector-columns"),
        ("name,score,left,right\na,.7,.1,.2\n", "column 'score' may be a count or a label"),
        ('id,title,body\na,"[1, 2]","[3, 4]"\n', "any of the columns 'title', 'body' may be the vector"),
        ("id,bias,f0,f1\na,.5,.1,.2\n", "column 'bias' may be part of the vector"),
        ("id,u0,u1,v0,v1\na,.1,.2,.3,.4\n", "several sets of numbered columns: u, v"),
        ('id,score,v\na,.5,"{""0"": 1, ""1"": 2}"\n', "column 'v' may hold the vector"),
        ("id,v\na,[1. 2. ... 5.]\n", "line 2: the list was shortened"),
        ('id,v\na,"[1, 2]"\nb,"[1]"\nc,"[1, 2]"\n', "line 3: the vector has 1 numbers where 2"),
        ('{"id": 1, "v": [1, 2]}\n{"id": 2, "v": [1, 2\n', "line 2: cannot be read as JSON Lines"),
        ("x 1 2\na,1,2\nb,1,2\nc,1,2\n", "line 1: this may be a title or a vector"),
        ("a,1,2\nb\0,1,2\n", "line 2: has a zero byte"),
        ("ann,bo\nbo,cy\n", "no row of numbers"),
        ("id,x_0,x_1\n", "no row of numbers"),
        ("# nothing\n", "holds no vectors"),
        ("", "is empty"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(save, text, message):
    with pytest.raises(InputError, match=f"file.txt.*{message}"):
        read_vectors(save(text))


def test_line_numbers_hold_far_into_a_file(save, chunk_size):
    lines = ["# comment", "", *(f"n{i},1,2" for i in range(200)), "bad,1"]
    with pytest.raises(InputError, match="line 203: "):
        read_vectors(save("\r\n".join(lines)))
    for odd in (["n100,1,x"], ["n100,1", "n101,1,2,3"], ["n100,1,nan"]):
        with pytest.raises(InputError, match="line 103: "):
            read_vectors(save("\n".join([*lines[:102], *odd, *lines[104:-1]])))
