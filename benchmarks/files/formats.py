"""A generated file of any size in each format. Tables have 128 columns, and graphs 5 edges a node."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
from xopen import xopen

from depthlap_pyg.io.names import read_names
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.write import write_vectors
from depthlap_pyg.named.records import VectorOptions

COLUMNS = 128
EDGES_PER_NODE = 5
_DISTINCT_ROWS = 2_000

Write = Callable[[Path, int], object]


class Format(NamedTuple):
    name: str
    suffix: str
    write: Write
    read: Callable[[Path], object]
    size: int
    unit: str


def _table(rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32)


def _ends(edges: int) -> np.ndarray:
    return np.random.default_rng(0).integers(edges // EDGES_PER_NODE, size=(2, edges))


def _table_as_text(head: str, line: str, mark: str) -> Write:
    """Every id differs. The vectors repeat, which saves time here and gives the readers nothing."""

    def write(path: Path, rows: int) -> None:
        vectors = [mark.join(map(str, row)) for row in _table(min(rows, _DISTINCT_ROWS))]
        with open(path, "w") as file:
            file.write(head.format(rows))
            file.writelines(line % (row, vectors[row % len(vectors)]) for row in range(rows))

    return write


def _edges_as_text(line: str, head: str = "", node: str = "", middle: str = "", end: str = "") -> Write:
    def write(path: Path, edges: int) -> None:
        count = edges // EDGES_PER_NODE
        with xopen(path, "w", compresslevel=1, threads=0) as file:
            file.write(head.format(count) + "".join(node.format(at + 1) for at in range(count)) + middle)
            file.write("".join(line % (u + 1, v + 1) for u, v in _ends(edges).T.tolist()) + end)

    return write


def _parts(suffix: str) -> Write:
    def write(folder: Path, rows: int) -> None:
        folder.mkdir()
        x = _table(min(rows, _DISTINCT_ROWS))
        for start in range(0, rows, len(x)):
            write_vectors(folder / f"part-{start}{suffix}", [f"n{start + row}" for row in range(len(x))], x)

    return write


def _tensor(make: Callable[[int], np.ndarray]) -> Write:
    def write(path: Path, size: int) -> None:
        import torch

        torch.save(torch.from_numpy(make(size)), path)

    return write


def _matrix(entries: int) -> np.ndarray:
    size = int(entries**0.5)
    return np.triu(np.random.default_rng(0).random((size, size)) < 0.1, 1)


def _write_pecanpy(path: Path, edges: int) -> None:
    count = edges // EDGES_PER_NODE
    matrix = scipy.sparse.csr_array((np.ones(edges), tuple(_ends(edges))), (count, count))
    ids = [f"n{node}" for node in range(count)]
    np.savez(path, IDs=ids, data=matrix.data, indptr=matrix.indptr, indices=matrix.indices)


def _write_names(path: Path, count: int) -> None:
    path.write_text(f"{count}\n" + "".join(f"n{row}\t{row}\n" for row in range(count)))


def _read_names(path: Path) -> object:
    return read_names(path, 1, VectorOptions())


def read_by_gensim(path: Path) -> object:
    from gensim.models import KeyedVectors

    return KeyedVectors.load_word2vec_format(str(path))


_GEXF = '<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph><nodes>\n'
_TABLES = [
    ("word2vec text", ".emb", _table_as_text("{} 128\n", "n%d %s\n", " "), 30_000),
    ("CSV, a list in one cell", ".csv", _table_as_text("id,vector\n", 'n%d,"[%s]"\n', ", "), 10_000),
    ("JSON Lines", ".jsonl", _table_as_text("", '{"id": "n%d", "vector": [%s]}\n', ", "), 10_000),
    ("A folder of CSV parts", "", _parts(".csv"), 10_000),
    ("A folder of Parquet parts", "", _parts(".parquet"), 30_000),
    ("A saved table", ".pt", _tensor(_table), 100_000),
]
_GRAPHS = [
    ("Edges between names", ".txt", _edges_as_text("n%d n%d\n"), 200_000),
    *((f"The same, as {s}", s, _edges_as_text("n%d n%d\n"), 100_000) for s in (".bz2", ".xz", ".zst")),
    ("Edges with `::`", ".dat", _edges_as_text("%d::%d::4::978300760\n"), 100_000),
    ("A saved `edge_index`", ".pt", _tensor(_ends), 500_000),
    ("PecanPy", ".npz", _write_pecanpy, 500_000),
    ("Pajek", ".net", _edges_as_text("%d %d\n", "*Vertices {}\n", '{0} "n{0}"\n', "*Edges\n"), 20_000),
    (
        "GEXF",
        ".gexf",
        _edges_as_text(
            '<edge source="%d" target="%d"/>\n',
            head=_GEXF,
            node='<node id="{}"/>\n',
            middle="</nodes><edges>\n",
            end="</edges></graph></gexf>",
        ),
        20_000,
    ),
]
_MATRICES = [
    ("A matrix as text", ".txt", lambda path, size: np.savetxt(path, _matrix(size), "%d"), 1_000_000),
    ("A matrix as `.npy`", ".npy", lambda path, size: np.save(path, _matrix(size)), 4_000_000),
]
FORMATS = [
    *(Format(name, suffix, write, read_vectors, size, "rows") for name, suffix, write, size in _TABLES),
    Format("Names for `--ids`", ".txt", _write_names, _read_names, 100_000, "rows"),
    *(Format(name, suffix, write, read_edges, size, "edges") for name, suffix, write, size in _GRAPHS),
    *(Format(name, suffix, write, read_edges, size, "entries") for name, suffix, write, size in _MATRICES),
]
