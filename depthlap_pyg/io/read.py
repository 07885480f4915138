"""Choose a file's reader by its content."""

import os
import re
from collections.abc import Callable, Set

from ..named.kinds import with_kinds
from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors, checked_edges
from .array_edges import read_array_edges
from .array_vectors import read_array_vectors
from .arrays import load_arrays
from .binary_vectors import is_word2vec_binary, read_word2vec_binary
from .edge_columns import edges_from
from .graph_formats import read_graph
from .matrices import load_matrix_market, read_matrix_market
from .source import Source, open_source
from .tables import ParquetTable, Table, json_lines_table
from .text_edges import read_text_edges
from .text_vectors import read_text_vectors
from .vector_columns import unique_vectors_from

_TABLES: dict[str, Callable[[Source], Table]] = {"parquet": ParquetTable, "JSON Lines": json_lines_table}
_SYNTAX = {
    "Matrix Market": r"(?i)\A%+ *MatrixMarket",
    "JSON Lines": r'\A(\{\s*("|$)|\[\s*("|[\[{]|$|\d+,\s*[\d\[].*\]$))',
    "GraphML": r"\A<(?s:.*)<graphml|\A<graphml",
    "GEXF": r"\A<(?s:.*)<gexf|\A<gexf",
    "XML": r"\A<\?xml",
    "Pajek": r"(?i)\A(%.*\n\s*)*\*(vertices|network)\b",
    "GML": r"^\s*graph\s*\[",
}


def read_vectors(path: str | os.PathLike[str], options: VectorOptions | None = None) -> Vectors:
    """Read a table of vectors or of features. Its ids are text."""
    options = options or VectorOptions()
    with open_source(path, options.encoding) as source:
        if is_word2vec_binary(source):
            return read_word2vec_binary(source, options)
        if (kind := _kind_of(source)) in _TABLES:
            return unique_vectors_from(_TABLES[kind](source), options)
        if source.container or kind == "Matrix Market":
            arrays = load_arrays(source) if source.container else {"matrix": load_matrix_market(source)[0]}
            return read_array_vectors(arrays, source, options)
        return read_text_vectors(source, options)


def read_edges(
    path: str | os.PathLike[str], known: Set[str] = frozenset(), options: EdgeOptions | None = None
) -> NamedEdges:
    """Read a graph, with ids as text. `known`, the ids with a vector, helps to tell a header from an edge."""
    options = options or EdgeOptions()
    with open_source(path, options.encoding) as source:
        edges = _edges_in(source, known, options)
    if options.typed and edges.relation is None:
        raise source.fault("has no directed edges with a column for --relations to name.")
    return with_kinds(edges, options.two_sided)


def _edges_in(source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    if (kind := _kind_of(source)) in _TABLES:
        table = _TABLES[kind](source)
        return checked_edges(edges_from(table, known, options), table.locate, options.negative)
    if source.container:
        return read_array_edges(load_arrays(source), source, options)
    if kind == "Matrix Market":
        return read_matrix_market(source, options)
    if kind == "XML" or (not kind and source.suffix in (".mtx", ".gml", ".graphml", ".gexf")):
        raise source.fault("is not GML, GraphML, GEXF or Matrix Market. Rename it if it lists edges.")
    return read_graph(kind, source, known, options) if kind else read_text_edges(source, known, options)


def _kind_of(source: Source) -> str:
    """Empty for delimited text."""
    if source.container:
        return source.container
    head = source.head[:20_000].decode(source.encoding, "replace").replace("\r", "\n").lstrip("\ufeff \t\n")
    return next((name for name, mark in _SYNTAX.items() if re.search(mark, head, re.MULTILINE)), "")
