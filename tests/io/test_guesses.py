"""A reader drops or reorders nothing on a guess: it is sure, or it stops and names the flag."""

import io
import zipfile

import numpy as np
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.io.ids import read_labels, read_listed
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.named.records import EdgeOptions, VectorOptions
from tests.io.test_text_edges import PATH, triples

KNOWN = {"1", "2", "3"}
WEIGHT_FIRST = "7,1,2\n8,2,3\n9,3,1\n"
WEIGHTED = [("1", "2", 7), ("2", "3", 8), ("3", "1", 9)]


def edges_in(path, **flags):
    return triples(read_edges(path, KNOWN, EdgeOptions(**flags)))


def with_third_column(header, cells):
    return header + "".join(f"{u},{v},{cell}\n" for (u, v, _), cell in zip(PATH, cells, strict=False))


@pytest.mark.parametrize("delimiter", [",", "\t", " ", ";"])
@pytest.mark.parametrize(
    "top", ["# weight,i,j", "#weight,i,j", "% count,left,right_id", "# Made in May\n# w,u,v\n# -----"]
)
@pytest.mark.parametrize("flag", [None, True])
def test_a_header_of_edges_in_a_comment(save, top, delimiter, flag):
    assert edges_in(save(f"{top}\n{WEIGHT_FIRST}".replace(",", delimiter)), header=flag) == WEIGHTED


def test_a_commented_header_may_have_another_delimiter_than_its_rows(save):
    assert edges_in(save("# weight i j\n" + WEIGHT_FIRST)) == WEIGHTED
    assert edges_in(save("# weight, i, j\n" + WEIGHT_FIRST.replace(",", " "))) == WEIGHTED


@pytest.mark.parametrize("comment", ["Zachary karate club", "edges with weights", "one, two, three", "1 3 5"])
def test_prose_or_a_row_in_a_comment_is_no_header(save, comment):
    assert edges_in(save(f"# {comment}\n1 2 7\n2 3 8\n3 1 9\n")) == WEIGHTED


def test_a_comment_that_may_be_prose_or_a_header_takes_a_flag(save):
    path = save("# weight left right\n" + WEIGHT_FIRST.replace(",", " "))
    with pytest.raises(InputError, match=r"line 1: .*names of the columns\. Pass --edge-header or --no-edge"):
        edges_in(path)
    assert edges_in(path, header=True) == WEIGHTED
    assert edges_in(path, header=False)[0] == ("7", "1", 2)


@pytest.mark.parametrize("delimiter", [",", " "])
@pytest.mark.parametrize("prefix", ["x_", ""])
@pytest.mark.parametrize("flag", [None, True])
def test_a_header_of_vectors_in_a_comment(tmp_path, delimiter, prefix, flag):
    x = np.random.default_rng(0).normal(size=(5, 300))
    header = delimiter.join([*(f"{prefix}{column}" for column in range(300)), "id"])
    formats = ["%.18e"] * 300 + ["%d"]
    np.savetxt(tmp_path / "a.txt", np.c_[x, [4, 2, 0, 1, 3]], formats, delimiter, header=header)
    table = read_vectors(tmp_path / "a.txt", VectorOptions(header=flag))
    assert table.ids == list("42013") and np.array_equal(table.x, x)


def test_a_comment_that_may_move_the_ids_takes_a_flag(save):
    path = save("# left right node\n0.5 1.5 7\n2.5 3.5 4\n")
    with pytest.raises(InputError, match=r"line 1: .*--id-column"):
        read_vectors(path)
    assert read_vectors(path, VectorOptions(id_column="3")).ids == ["7", "4"]
    assert read_vectors(save("# trained node vectors\nash 0.5 1.5\n")).ids == ["ash"]


def test_the_names_of_a_matrix_and_of_labels_in_a_comment(save):
    matrix = save("# a,b,c\n0,7,0\n0,0,8\n9,0,0\n")
    assert triples(read_edges(matrix, {"a", "b"})) == [("a", "b", 7), ("b", "c", 8), ("c", "a", 9)]
    labels, _ = read_labels(save("# label,id\n1,0\n0,1\n0,2\n1,3\n"), list("0123"))
    assert labels.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize("remark", ["seen in May\n#woods", "a\n% b, c\n\n# 1,2\nd", "a\n#1,2,3"])
def test_a_line_inside_a_quoted_cell_is_no_comment(save, chunk_size, delimiter, remark):
    rows = [["source", "target", "weight", "note"], *([u, v, str(w), f'"{remark}"'] for u, v, w in WEIGHTED)]
    assert edges_in(save("".join(delimiter.join(row) + "\n" for row in rows))) == WEIGHTED


@pytest.mark.parametrize("sign", ["\N{MINUS SIGN}", "\N{EN DASH}"])
@pytest.mark.parametrize("row", ["{},-0.75,2e-1", "{};-0,75;2e-1", "{} -0.75 2e-1", '{},"[-0.75, 2e-1]"'])
def test_a_typeset_minus_sign_in_a_number_but_not_in_an_id(save, sign, row):
    table = read_vectors(save((row.format("a-b") + "\n" + row.format("c")).replace("-", sign)))
    assert table.ids == [f"a{sign}b", "c"] and table.x.tolist() == np.float32([[-0.75, 0.2]] * 2).tolist()
    assert edges_in(save(with_third_column("", [f"{sign}7", 8, 9])), negative="abs") == WEIGHTED


@pytest.mark.parametrize("read", [read_edges, read_vectors])
@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("xl/workbook.xml", "a workbook .*Save the sheet as CSV"),
        ("content.xml", "a workbook .*Save the sheet as CSV"),
        ("edges.csv", r"an archive\. Unpack it first"),
    ],
)
def test_a_workbook_or_an_archive_is_called_one(save, read, member, message):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(InputError, match=f"file.txt: this is {message}.$"):
        read(save(content.getvalue()))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (
            read_vectors,
            "a,.5,1,,\nb,2,3,,\nc,4,5,,1.75\n",
            "line 3: '1.75' stands in column 5.*--vector-columns",
        ),
        (read_vectors, "id,x,y,\na,.5,1,\nb,2,5,3\nc,4,5,\n", "line 3: '3' stands in column 4"),
        (read_vectors, "a,.5,1\nb,2,3,,note\nc,4,5\n", "line 2: .*ends with 'note' in column 5"),
        (read_vectors, "a,.5,1,,\n" * 1200 + "b,2,3,,1.75\n", "line 1201: .*ends with '1.75' in column 5"),
        (read_edges, "a,b,,\nb,c,,1.75\nc,a,,\n", "line 2: '1.75' stands in column 4.*--weights"),
        (read_edges, "from,to,weight,\na,b,1,\nb,c,1,5\nc,a,2,\n", "line 3: '5' stands in column 4"),
        (read_edges, "from,to\n-,-\na,b\n", "line 2: this may be a row of units"),
        (read_edges, "from,to\na,b\nb,#N/A\n", "line 3: '#N/A' is a spreadsheet's error"),
        (read_edges, "from,to\na,b\n#REF!,z\n", "line 3: '#REF!' is a spreadsheet's error"),
        (read_edges, "5 3\n1 2\n2 3\n3 4\n", "line 1: .*counts of the nodes and the edges.*--edge-header"),
        (read_edges, "a;b;950\nb;c;1.252\n", "line 2: the point in '1.252' could mark decimals or thousands"),
        (read_edges, "a;b;950\nb;c;1,250\n", "line 2: the comma in '1,250' could mark decimals or thousands"),
    ],
    ids=lambda value: "",
)
def test_a_cell_that_does_not_belong_is_named(save, read, text, message):
    with pytest.raises(InputError, match=message):
        read(save(text))


@pytest.mark.parametrize(("header", "cell"), [("id,x_0,x_1,,\n", "1.75"), ("", "check this")])
def test_a_cell_that_is_surely_beside_the_table_is_left_out(save, header, cell):
    table = read_vectors(save(f"{header}a,.5,1,,\nb,2,3,,\nc,4,5,,{cell}\n"))
    assert table.x.tolist() == [[0.5, 1], [2, 3], [4, 5]] and "ignored column 4, 5" in table.notes[0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("", [2000]),
        ("", [1850, 1999, 2075]),
        ("", [1407470400]),
        ("", [19500000, 20000000, 20250000]),
        ("", [1000000000, 1500000000, 2000000000]),
        ("", [123456789, 987654321, 3141592653]),
        ("from,to,amount\n", [1850, 1999, 2075]),
        ("from,to,papers\n", [3, 1, 2]),
        ("from,to,times\n", [3, 1, 2]),
        ("from,to,number\n", [3, 1, 2]),
        ("from,to,\n", [3, 1, 2]),
    ],
)
def test_numbers_that_may_be_weights_are_not_dropped(save, header, cells):
    path = save(with_third_column(header, cells))
    with pytest.raises(InputError, match=r"--weights.*--weights none"):
        edges_in(path)
    assert [weight for *_, weight in edges_in(path, weights="3")] == cells
    assert edges_in(path, weights="none") == PATH[: len(cells)]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("", [1407470400, 978300760, 1407470401]),
        ("", [1407470400123, 978300760000, 1407470401000]),
        ("", [20240131, 20231201, 19990505]),
        ("from,to,year\n", [1850, 1999, 2075]),
        ("from,to,posted\n", [1407470400, 978300760, 1407470401]),
        ("from,to,edge_id\n", [3, 1, 2]),
    ],
)
def test_numbers_that_are_surely_no_weights_need_no_flag(save, header, cells):
    assert edges_in(save(with_third_column(header, cells))) == PATH


def test_a_title_does_not_turn_the_rows_of_a_list_of_nodes_into_ids(save):
    assert read_listed(save("id,why\n1,moved\n"), KNOWN, None, None) == ["1"]
    with pytest.raises(InputError, match="'Gone in May' above its header"):
        read_listed(save("Gone in May\nid,why\n1,moved\n"), KNOWN, None, None)


def test_a_year_after_a_weight_needs_no_flag(save):
    assert edges_in(save("1 2 7 2015\n")) == WEIGHTED[:1]


def test_columns_are_put_in_order_only_if_their_numbers_are_places(save):
    assert read_vectors(save("id,x_1,x_0\na,.5,1.5\n")).x.tolist() == [[1.5, 0.5]]
    path = save("id,g17,g3\na,.5,1.5\n")
    with pytest.raises(InputError, match=r"not in the order .*--vector-columns, such as 2\.\.3"):
        read_vectors(path)
    assert read_vectors(path, VectorOptions(columns="2..3")).x.tolist() == [[0.5, 1.5]]


def test_ids_that_were_saved_as_floats(save, tmp_path):
    np.savetxt(tmp_path / "a.txt", np.array(WEIGHTED, float))
    assert edges_in(tmp_path / "a.txt") == WEIGHTED
    assert edges_in(save("from,to\n1,2.0\n2,3.0\n3,1.0\n")) == PATH
    for text, first_edge in {"1,2.0\n2,2.5\n": ("1", "2.0", 1), "4.0,1,2\n": ("4.0", "1", 2)}.items():
        assert edges_in(save(text))[0] == first_edge
