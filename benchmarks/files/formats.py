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
"""Writes a file of a given size."""
Read = Callable[[Path], object]


class Format(NamedTuple):
    name: str
    suffix: str
    write: Write
    read: Read
    size: int
    unit: str


def _table(rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((rows, COLUMNS), np.float32)


def _ends(edges: int) -> np.ndarray:
    return np.random.default_rng(0).integers(edges // EDGES_PER_NODE, size=(2, edges))


def _table_as_text(head: str, line: str, mark: str) -> Write:
    """Return a writer of `head`, with the count of rows, and a `line` for each, with `mark` between numbers.

    Every id differs. The vectors repeat, which saves time here and gives the readers nothing.
    """

    def write(path: Path, rows: int) -> None:
        vectors = [mark.join(map(str, row)) for row in _table(min(rows, _DISTINCT_ROWS))]
        with open(path, "w") as file:
            file.write(head.format(rows))
            file.writelines(line % (row, vectors[row % len(vectors)]) for row in range(rows))

    return write


def _edges_as_text(line: str, head: str = "", node: str = "", middle: str = "", end: str = "") -> Write:
    """Return a writer of `head`, a `node` for each node, `middle`, a `line` for each edge, and `end`."""

    def write(path: Path, edges: int) -> None:
        count = edges // EDGES_PER_NODE
        with xopen(path, "w", compresslevel=1, threads=0) as file:
            file.write(head.format(count))
            file.write("".join(node.format(number) for number in range(1, count + 1)))
            file.write(middle)
            file.write("".join(line % (u + 1, v + 1) for u, v in _ends(edges).T.tolist()))
            file.write(end)

    return write


def _parts(suffix: str) -> Write:
    """Return a writer of a folder that holds a table in numbered parts of this format."""

    def write(folder: Path, rows: int) -> None:
        folder.mkdir()
        x = _table(min(rows, _DISTINCT_ROWS))
        for start in range(0, rows, len(x)):
            write_vectors(folder / f"part-{start}{suffix}", [f"n{start + row}" for row in range(len(x))], x)

    return write


def _tensor(make: Callable[[int], np.ndarray]) -> Write:
    """Return a writer that saves, as a tensor, the array that `make` gives for a size."""

    def write(path: Path, size: int) -> None:
        import torch

        torch.save(torch.from_numpy(make(size)), path)

    return write


def _matrix(entries: int) -> np.ndarray:
    """Return a square adjacency matrix with this many cells, in which a tenth of all pairs are linked."""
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


def _table_format(name: str, suffix: str, write: Write, rows: int) -> Format:
    return Format(name, suffix, write, read_vectors, rows, "rows")


def _graph_format(name: str, suffix: str, write: Write, size: int, unit: str = "edges") -> Format:
    return Format(name, suffix, write, read_edges, size, unit)


def _write_matrix_as_text(path: Path, entries: int) -> None:
    np.savetxt(path, _matrix(entries), "%d")


def _write_matrix_as_npy(path: Path, entries: int) -> None:
    np.save(path, _matrix(entries))


_write_named_edges = _edges_as_text("n%d n%d\n")
_write_pajek = _edges_as_text("%d %d\n", head="*Vertices {}\n", node='{0} "n{0}"\n', middle="*Edges\n")
_write_gexf = _edges_as_text(
    '<edge source="%d" target="%d"/>\n',
    head='<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph><nodes>\n',
    node='<node id="{}"/>\n',
    middle="</nodes><edges>\n",
    end="</edges></graph></gexf>",
)

WORD2VEC = _table_format("word2vec text", ".emb", _table_as_text("{} 128\n", "n%d %s\n", " "), 30_000)
FORMATS = [
    WORD2VEC,
    _table_format(
        "CSV, a list in one cell", ".csv", _table_as_text("id,vector\n", 'n%d,"[%s]"\n', ", "), 10_000
    ),
    _table_format(
        "JSON Lines", ".jsonl", _table_as_text("", '{"id": "n%d", "vector": [%s]}\n', ", "), 10_000
    ),
    _table_format("A folder of CSV parts", "", _parts(".csv"), 10_000),
    _table_format("A folder of Parquet parts", "", _parts(".parquet"), 30_000),
    _table_format("A saved table", ".pt", _tensor(_table), 100_000),
    Format("Names for `--ids`", ".txt", _write_names, _read_names, 100_000, "rows"),
    _graph_format("Edges between names", ".txt", _write_named_edges, 200_000),
    _graph_format("The same, as .bz2", ".bz2", _write_named_edges, 100_000),
    _graph_format("The same, as .xz", ".xz", _write_named_edges, 100_000),
    _graph_format("The same, as .zst", ".zst", _write_named_edges, 100_000),
    _graph_format("Edges with `::`", ".dat", _edges_as_text("%d::%d::4::978300760\n"), 100_000),
    _graph_format("A saved `edge_index`", ".pt", _tensor(_ends), 500_000),
    _graph_format("PecanPy", ".npz", _write_pecanpy, 500_000),
    _graph_format("Pajek", ".net", _write_pajek, 20_000),
    _graph_format("GEXF", ".gexf", _write_gexf, 20_000),
    _graph_format("A matrix as text", ".txt", _write_matrix_as_text, 1_000_000, "entries"),
    _graph_format("A matrix as `.npy`", ".npy", _write_matrix_as_npy, 4_000_000, "entries"),
]
