import gzip
import io
import json
import os
import pickle
import threading
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch
from gensim.models import KeyedVectors

from depthlap_pyg import InputError
from depthlap_pyg.io import limits
from depthlap_pyg.io.ids import read_labels
from depthlap_pyg.io.names import read_names
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.named.records import EdgeOptions, VectorOptions
from tests.io.test_text_edges import triples
from tests.support.saved_as import PACKERS

IDS = ["007", "é", "NA"]
X = np.array([[0.5, -1], [2, 0.25], [-3.5, 4]], np.float32)
FRAME = pd.DataFrame(X, columns=["x0", "x1"])
BY_ID = dict(zip(IDS, X.tolist(), strict=True))
LINES = {"orient": "records", "lines": True}


def read_ids(path, count, options):
    names, _ = read_names(path, count, options)
    return names


def checkpoint():
    """As a training loop saves it: Adam's moments have the table's shape."""
    net = torch.nn.ModuleDict({"embedding": torch.nn.Embedding(3, 2), "head": torch.nn.Linear(2, 2)})
    optimizer = torch.optim.Adam(net.parameters())
    net.head(net.embedding.weight).sum().backward()
    optimizer.step()
    net.embedding.weight.data = torch.tensor(X)
    return {"epoch": 3, "state_dict": net.state_dict(), "optimizer": optimizer.state_dict()}


def spark_table(dense):
    vectors = [{"type": dense, "size": None, "indices": None, "values": row} for row in X.tolist()]
    return pd.DataFrame({"id": IDS, "score": [0.1, 0.2, 0.3], "features": vectors})


def by_gensim(path, **keywords):
    vectors = KeyedVectors(2)
    vectors.add_vectors(IDS, X)
    vectors.save_word2vec_format(str(path), **keywords)


@pytest.mark.parametrize(
    ("name", "write", "ids"),
    [
        ("a.bin", lambda p: by_gensim(p, binary=True), IDS),
        ("a.bin.gz", lambda p: by_gensim(p, binary=True), IDS),
        ("binary.emb", lambda p: by_gensim(p, binary=True), IDS),
        ("text.bin", by_gensim, IDS),
        ("a.txt", lambda p: by_gensim(p, write_header=False), IDS),
        ("a.npy", lambda p: np.save(p, np.asfortranarray(X.astype(">f8"))), None),
        ("a.npz", lambda p: np.savez_compressed(p, X), None),
        ("a.npz", lambda p: np.savez(p, np.array(IDS), X), IDS),
        ("a.npz", lambda p: np.savez(p, embeddings=X, names=[5, 3, 4], other=X * 2), ["5", "3", "4"]),
        ("a.npz", lambda p: scipy.sparse.save_npz(p, scipy.sparse.csr_array(X)), None),
        ("a.safetensors", lambda p: safetensors.torch.save_file({"w": torch.tensor(X).bfloat16()}, p), None),
        ("a.pt", lambda p: torch.save(torch.nn.Parameter(torch.tensor(X)), p), None),
        ("a.pth", lambda p: torch.save({"embedding.weight": torch.tensor(X).bfloat16()}, p), None),
        ("a.pt", lambda p: torch.save({"z": torch.tensor(X), "ids": IDS}, p), IDS),
        ("a.pt", lambda p: torch.save(torch.tensor(X), p, _use_new_zipfile_serialization=False), None),
        ("best.ckpt", lambda p: torch.save(checkpoint(), p), None),
        ("a.json", lambda p: p.write_text(json.dumps(BY_ID)), IDS),
        ("a.json", lambda p: p.write_text(json.dumps(BY_ID, indent=1, ensure_ascii=False), "utf-16"), IDS),
        ("a.jsonl", lambda p: spark_table(1).assign(features=list(X)).iloc[:, ::-2].to_json(p, **LINES), IDS),
        ("a.parquet", lambda p: spark_table(1).to_parquet(p), IDS),
        ("a.parquet", FRAME.to_parquet, None),
        ("a.parquet", FRAME.set_axis(IDS).to_parquet, IDS),
        ("a.parquet", FRAME.set_axis(range(5, 8)).to_parquet, ["5", "6", "7"]),
        ("a.parquet", FRAME.set_axis([9, 2, 4]).to_parquet, ["9", "2", "4"]),
        ("a.parquet", FRAME.assign(node_id=[9, 2, 4]).to_parquet, ["9", "2", "4"]),
        ("a.parquet", pd.DataFrame({"embedding": list(X), "who": IDS}).to_parquet, IDS),
    ],
)
def test_vectors_that_other_programs_wrote(tmp_path, name, write, ids):
    write(tmp_path / name)
    table = read_vectors(tmp_path / name)
    assert table.ids == ids
    assert np.array_equal(table.x, X)


EDGES = [("0", "1", 3), ("1", "2", 0.5)]
MATRIX = scipy.sparse.coo_array(([3, 0.5], ([0, 1], [1, 2])), shape=(3, 3))
GRAPH = nx.from_scipy_sparse_array(MATRIX)
INDEX, WEIGHT = np.array([[0, 1], [1, 2]]), np.array([3, 0.5])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.gml", lambda p: nx.write_gml(GRAPH, p)),
        ("a.gml.gz", lambda p: nx.write_gml(GRAPH, p)),
        ("a.graphml", lambda p: nx.write_graphml(GRAPH, p)),
        ("a.xml.gz", lambda p: nx.write_graphml(GRAPH, p)),
        ("a.gexf", lambda p: nx.write_gexf(GRAPH, p)),
        ("a.net", lambda p: nx.write_pajek(GRAPH, p)),
        ("a.jsonl", lambda p: nx.to_pandas_edgelist(GRAPH).to_json(p, orient="records", lines=True)),
        ("a.txt", lambda p: np.savetxt(p, MATRIX.toarray())),
        ("a.csv", pd.DataFrame(MATRIX.toarray()).to_csv),
        ("a.npy", lambda p: np.save(p, MATRIX.toarray().astype(np.float16))),
        ("a.npz", lambda p: np.savez(p, IDs=list("210"), indptr=[0, 0, 1, 2], indices=[0, 1], data=[0.5, 3])),
        ("a.pt", lambda p: torch.save(torch.tensor(MATRIX.toarray()).to_sparse(), p)),
        ("a.pt", lambda p: torch.save({"edge_index": torch.tensor(INDEX), "w": torch.tensor(WEIGHT)}, p)),
        ("a.edgelist", lambda p: nx.write_edgelist(GRAPH, p)),
        ("a.csv", lambda p: nx.write_edgelist(GRAPH, p, delimiter=",")),
        ("a.parquet", nx.to_pandas_edgelist(GRAPH)[["weight", "source", "target"]].to_parquet),
        ("a.npz", lambda p: scipy.sparse.save_npz(p, MATRIX.tocsr())),
        ("a.npz", lambda p: np.savez(p, edge_index=INDEX, edge_weight=WEIGHT, num_nodes=3, x=X)),
        ("a.npz", lambda p: np.savez(p, edge_index=2 - INDEX, weight=WEIGHT, ids=["2", "1", "0"])),
        ("a.npz", lambda p: np.savez(p, src=["0", "1"], dst=["1", "2"], weights=WEIGHT)),
    ],
)
def test_edges_that_other_programs_wrote(tmp_path, name, write):
    write(tmp_path / name)
    assert sorted(triples(read_edges(tmp_path / name))) == EDGES
    assert read_edges(tmp_path / name, options=EdgeOptions(weights="none")).weight is None


BANNER = "%%MatrixMarket matrix coordinate"


def test_matrix_market_counts_from_one(save, tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", MATRIX)
    assert triples(read_edges(tmp_path / "a.mtx")) == [("1", "2", 3), ("2", "3", 0.5)]
    text = f"{BANNER[1:]} pattern symmetric\r\n%---\r\n% notes\r\n4 4 2\r\n2 1\r\n\r\n2 3"
    edges = read_edges(save(gzip.compress(text.encode("utf-16"))))
    assert (edges.ids, edges.first_id) == (list("1234"), 1)
    assert sorted(triples(edges)) == [("2", "1", 1), ("3", "2", 1)]


@pytest.mark.parametrize("name", ["head.weight", "state_dict.head.weight"])
def test_a_checkpoint_says_what_it_ignored_and_the_flag_takes_it(tmp_path, name):
    torch.save(saved := checkpoint(), path := tmp_path / "best.pt")
    assert "ignored 'state_dict.head.weight' [2, 2]" in read_vectors(path).notes[0]
    assert np.array_equal(
        read_vectors(path, VectorOptions(columns=name)).x, saved["state_dict"]["head.weight"]
    )


def test_one_line_of_json_lines_is_no_object_of_vectors(save):
    assert read_vectors(save('{"vector": [1, 2], "id": "a"}')).ids == ["a"]


def test_json_on_one_line_has_no_limit_on_its_length(save, monkeypatch):
    monkeypatch.setattr(limits, "LINE_LENGTH", 10)
    assert read_vectors(save(json.dumps(BY_ID))).ids == IDS


def test_matrix_market_of_unsigned_integers(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", (2 * MATRIX).astype(np.uint32))
    assert "unsigned-integer" in (tmp_path / "a.mtx").read_text()
    assert triples(read_edges(tmp_path / "a.mtx")) == [("1", "2", 6), ("2", "3", 1)]


@pytest.mark.parametrize("address", ["gexf.net/1.3", "www.gexf.net/1.3"])
def test_gexf_1_3(save, address):
    graph = (
        '<nodes><node id="a"/><node id="b"/></nodes><edges><edge source="a" target="b" weight="2"/></edges>'
    )
    path = save(f'<gexf xmlns="http://{address}" version="1.3"><graph>{graph}</graph></gexf>')
    assert triples(read_edges(path)) == [("a", "b", 2)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scope", ['for="edge"', 'for="all"', ""])
@pytest.mark.parametrize(
    ("name", "encoding"), [("Юля", "koi8-r"), ("名", "Shift_JIS"), ("Łódź", "ISO-8859-2")]
)
def test_graphml_with_a_default_and_a_declared_encoding(save, scope, name, encoding):
    key = f'<key id="w" {scope} attr.name="weight"><default>2.5</default></key>'
    nodes = f'<node id="{name}"><port name="p"/></node><node id="b"/>'
    edges = f'<edge source="{name}" target="b"/><edge source="b" target="b"><data key="w">4</data></edge>'
    text = f'<?xml version="1.0" encoding="{encoding}"?><graphml>{key}<graph>{nodes}{edges}</graph></graphml>'
    for saved_as in (encoding, "utf-8", "utf-16"):
        assert triples(read_edges(save(text.encode(saved_as)))) == [(name, "b", 2.5), ("b", "b", 4)]


@pytest.mark.parametrize(
    ("parts", "ids"),
    [
        (lambda frame: [frame[:2], frame[2:]], None),
        (lambda frame: [frame[:2], frame[2:].reset_index(drop=True)], None),
        (lambda frame: [frame.set_axis(range(1, 4))[:2], frame.set_axis(range(1, 4))[2:]], ["1", "2", "3"]),
        (lambda frame: [frame[:2], frame[2:].set_axis(range(7, 8))], ["0", "1", "7"]),
    ],
)
def test_parts_whose_ids_are_a_pandas_range(tmp_path, parts, ids):
    for number, part in enumerate(parts(FRAME)):
        part.to_parquet(tmp_path / f"part-{number}.parquet")
    assert read_vectors(tmp_path).ids == ids


def test_a_cell_may_be_longer_than_the_csv_module_allows(save):
    assert read_vectors(save(f'id,v\na,"{[0.123456789] * 20_000}"\n')).x.shape == (1, 20_000)


def test_gml_ids_are_the_ones_that_have_vectors(save):
    nodes = 'node [ id 1 label "Zoë" ]\nnode [ id 2 label "Bo" ]\n'
    path = save('Creator "me"\ngraph\n[\n' + nodes + "edge [ source 1 target 2 value 2 ]\n" * 2 + "]")
    assert triples(read_edges(path)) == [("Zoë", "Bo", 2)] * 2
    assert triples(read_edges(path, {"1"})) == [("1", "2", 2)] * 2


def test_gml_weights_with_an_exponent_and_no_point(save):
    nodes = 'node [ id 1 label "a 1e-05" ] node [ id 2 label "b" ]'
    path = save(f"graph [ {nodes} edge [ source 1 target 2 weight 1e-05 ] ]")
    assert triples(read_edges(path)) == [("a 1e-05", "b", 0.00001)]


@pytest.mark.parametrize("namespace", ["", ' xmlns="http://graphml.graphdrawing.org/xmlns"'])
def test_graphml_with_a_nested_graph(save, namespace):
    inner = '<graph><node id="b"/><node id="c"/><node id="d"/><edge source="b" target="c"/></graph>'
    outer = f'<graph edgedefault="directed"><node id="a">{inner}</node><edge source="a" target="b"/></graph>'
    edges = read_edges(save(f"<graphml{namespace}>{outer}</graphml>"))
    assert (edges.ids, triples(edges)) == (list("abcd"), [("a", "b", 1), ("b", "c", 1)])


@pytest.mark.parametrize("suffix", [".snappy.parquet", ".csv", ".csv.gz"])
def test_a_folder_of_parts_is_one_table(tmp_path, suffix):
    for name in ("_SUCCESS", "._SUCCESS.crc"):
        (tmp_path / name).touch()
    frame = FRAME.assign(id=IDS)
    for number, part in {2: frame[:0], 9: frame[:2], 10: frame[2:]}.items():
        write = part.to_parquet if "parquet" in suffix else part.to_csv
        write(tmp_path / f"part-{number}{suffix}", index=False)
    table = read_vectors(tmp_path)
    assert table.ids == IDS and np.array_equal(table.x, X)
    (tmp_path / "_temporary").mkdir()
    with pytest.raises(InputError, match="numbered parts of one table"):
        read_vectors(tmp_path)


def test_an_error_in_a_folder_names_the_part(save, tmp_path):
    save("a,b\nb,c\n", "part-0.csv"), save("", "part-1.csv"), save("c,d\ne\n", "part-2.csv")
    with pytest.raises(InputError, match=r"line 2 of part-2\.csv: this row has 1 cell"):
        read_edges(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.tsv", "Lee, Ann\nBo Ek\n007\n"),
        ("metadata.tsv", "class\tword\n1\tLee, Ann\n1\tBo Ek\n2\t007\n"),
        ("ids.csv", 'id\n"Lee, Ann"\nBo Ek\n007\n'),
        ("ids.csv", ',name\n0,"Lee, Ann"\n1,Bo Ek\n2,007\n'),
        ("entity2id.txt", "3\nBo Ek\t1\n007\t2\nLee, Ann\t0\n"),
        ("entity_to_id.tsv", "id\tlabel\n0\tLee, Ann\n1\tBo Ek\n2\t007\n"),
        ("names.json", '["Lee, Ann", "Bo Ek", "007"]'),
        ("names.json", '{"007": 2, "Lee, Ann": 0,\n"Bo Ek": 1}'),
    ],
)
def test_names_in_a_second_file(save, name, content):
    assert read_ids(save(content, name), 3, VectorOptions()) == ["Lee, Ann", "Bo Ek", "007"]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ('a\n"b\n\nc"\nd\n', ["a", "b\n\nc", "d"]),
        ('id,remark\r\na,"x\r\ny"\r\n"b\r\nc",z\r\nd,z\r\n', ["a", "b\nc", "d"]),
        ('"b\nc"\t1\na\t0\nd\t2\n', ["a", "b\nc", "d"]),
        ('"\nthe\nend"\n', ['"', "the", 'end"']),
    ],
)
def test_a_quoted_name_may_hold_a_line_break(save, content, names):
    assert read_ids(save(content), 3, VectorOptions()) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\n", "has 2 ids, but the table has 3 rows"),
        ("a\nb\nc\nd\n", "has 4 ids, but the table has 3 rows"),
        ("a\tx\nb\ty\nc\tz\n", "has several columns.*--id-column"),
        ("1\t2\n0\t1\n2\t0\n", "has several columns.*--id-column"),
    ],
)
def test_names_that_do_not_fit_the_table(save, content, message):
    with pytest.raises(InputError, match=message):
        read_ids(save(content), 3, VectorOptions())


@pytest.mark.parametrize("name", ["a.npz", "a.mtx", "a.pt"])
def test_sparse_features_stay_sparse(tmp_path, name):
    words = scipy.sparse.coo_array(([1.0, 2.0], ([0, 199], [5, 199_999])))
    tensor = torch.sparse_coo_tensor(np.array(words.coords), words.data, check_invariants=True)
    scipy.sparse.save_npz(tmp_path / "a.npz", words)
    scipy.io.mmwrite(tmp_path / "a.mtx", words)
    torch.save(tensor, tmp_path / "a.pt")
    x = read_vectors(tmp_path / name, VectorOptions(features=True)).x
    assert scipy.sparse.issparse(x) and (x != words).nnz == 0


def packed(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def spreadsheet(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("xl/workbook.xml", "")


BINARY = b"2 2\na " + X[0].tobytes() + b"\nb " + X[1].tobytes() + b"\n"


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_vectors, BINARY[:-4], "promises 2 rows, but there are 1"),
        (read_vectors, BINARY + b"junk", "not a row of 2 numbers"),
        (read_vectors, packed(lambda s: np.save(s, X))[:-4], "cut short"),
        (read_vectors, packed(lambda s: np.save(s, X[0])), r"shape \[2\]"),
        (read_vectors, packed(lambda s: np.save(s, X * [[1], [np.inf], [1]])), "row 1 .*NaN, infinity"),
        (read_vectors, packed(lambda s: np.savez(s, x=X, ids=np.array(IDS, object))), "Python objects"),
        (read_vectors, packed(lambda s: np.savez(s, x=X, ids=IDS[:2])), "2 ids for 3 rows"),
        (read_vectors, packed(lambda s: np.savez(s, a=X, b=X)), "cannot tell which array"),
        (read_vectors, packed(lambda s: np.savez(s, x=X, depthlap_vectors=2)), "Upgrade"),
        (read_vectors, packed(lambda s: np.savez(s, x=X))[:-30], "cannot be read as a .npz"),
        (read_vectors, packed(FRAME.to_parquet)[:-30], "cannot be read as Parquet"),
        (
            read_vectors,
            packed(pd.DataFrame({"v": [[1.0], [2.0], [1.0, 2.0]]}).to_parquet),
            "row 2 .*2 numbers",
        ),
        (read_vectors, packed(spreadsheet), "workbook of Excel.*Save the sheet as CSV"),
        (read_vectors, packed(spark_table(0).to_parquet), "sparse Spark vectors"),
        (read_vectors, packed(lambda s: torch.save(torch.nn.Linear(2, 2), s)), "could run code"),
        (read_vectors, packed(lambda s: np.savez(s, x=X, z=X)), "--vector-columns"),
        (read_vectors, packed(lambda s: np.savez(s, x=X, a=IDS, b=[1, 2, 3])), "'a', 'b'.*--id-column"),
        (read_vectors, '{"a": [1, 2], "a": [1, 3]}', "the id 'a' is repeated"),
        (read_vectors, '{"a": [1, 2], "b": [1]}', "that of 'b' is"),
        (read_vectors, '{"a": [1, 2],\n"b": [1', "JSON: .*line 2"),
        (read_edges, "<a> <b> <c> .\n<a> <b> .", "N-Triples: .*line 2"),
        (
            read_edges,
            b'<?xml version="1.0" encoding="klingon"?><graphml>\xe9t',
            "the encoding that it declares",
        ),
        (read_vectors, pickle.dumps(X), "a pickle"),
        (read_vectors, gzip.compress(b"a 1 2\n" * 99)[:-9], "a complete file"),
        (read_edges, packed(pd.DataFrame({"a": ["x", None], "b": ["y", "z"]}).to_parquet), "row 1 .*missing"),
        (read_edges, packed(lambda s: np.savez(s, edge_index=INDEX, weight=[1])), "each of 2 edges"),
        (read_edges, packed(lambda s: np.savez(s, edge_index=INDEX, weight=-WEIGHT)), "'0' - '1'.*negative"),
        (read_edges, packed(lambda s: np.savez(s, edge_index=INDEX, num_nodes=2)), "allows 0 to 1"),
        (read_edges, packed(lambda s: np.savez(s, edge_index=INDEX, num_nodes=10**12)), "declares"),
        (read_edges, f"{BANNER} real general\n3 3 2\n1 2 1\n", "the header promises 2 rows, but there are 1"),
        (read_edges, f"{BANNER} real general\n3 3 1\n1 2 1,5\n", "line 3: '1 2 1,5' is not a valid"),
        (read_edges, f"{BANNER} real general\n%\n3 3 2\n1 2 1\n\n1 3 -2\n", "edge '1' - '3': the weight -2"),
        (read_edges, f"{BANNER} pattern general\n%\n3 3 2\n1 2\n\n0 1\n", "count from 1: Line 6"),
        (read_edges, f"{BANNER} pattern general\n2 3 1\n1 2\n", "square"),
        (read_edges, f"{BANNER} pattern general\n{10**12} {10**12} 1\n1 2\n", "declares"),
        (read_edges, "graph [\n node [ id 1 ]\n edge [ source 1 target 9 ]\n]", "GML: .*undefined target 9"),
        (read_edges, "<graphml>\n\n<graph>\n</oops>", "GraphML: .*line 4"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files(save, read, content, message):
    with pytest.raises(InputError, match=f"file.txt.*{message}"):
        read(save(content))


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[gzip.compress(b"a b\n")])
    writer.start()
    assert triples(read_edges(tmp_path / "pipe")) == [("a", "b", 1)]
    writer.join()


def test_limits(save, monkeypatch):
    with pytest.raises(InputError, match="line 1: has more columns than the limit"):
        read_vectors(save("0.5," * 100_000 + "0.5\n"))
    with pytest.raises(InputError, match="line 1: has more columns than the limit"):
        read_vectors(save("1 9999999999\na 1 2\n"))
    monkeypatch.setattr(limits, "LINE_LENGTH", 1000)
    with pytest.raises(InputError, match="line 2: is longer than the limit"):
        read_edges(save("a b\n" + "c" * 2000))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2**20)
    zeros = np.zeros((10**6, 2), np.float32)
    for content in [
        *(pack(b"\n" * 2**23) for pack in PACKERS.values()),
        packed(lambda s: np.savez_compressed(s, zeros)),
        packed(lambda s: torch.save(torch.zeros(1).expand(10**6, 2), s)),
    ]:
        with pytest.raises(InputError, match="unpacks to over 1 MiB and 300 times"):
            read_vectors(save(content))


def test_labels(save):
    ids = ["a", "b", "c", "d", "e"]
    assert read_labels(save("a x\nb y\nc x\nd y\nzz q\n"), ids)[0].tolist() == [0, 1, 0, 1, -1]
    assert read_labels(save(",Label,Node\n0,x,a\n1,y,b\n2,,c\n"), ids)[0].tolist() == [0, 1, -1, -1, -1]
    assert read_labels(save("a 1 2\nb 1\nb 2\nc 2\n"), ids)[0].tolist()[:4] == [
        [1, 1],
        [1, 1],
        [0, 1],
        [0, 0],
    ]
    with pytest.raises(InputError, match="0 classes"):
        read_labels(save("1,x\n2,y\n"), ids)
