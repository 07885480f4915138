"""Choose a file's reader by its content. Ids come as text."""

import re
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..named.graphs import with_kinds
from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors, checked_edges, checked_vectors
from .array_vectors import read_array_vectors, read_json_object
from .arrays import load_arrays
from .digits import is_float32
from .edge_columns import edges_from
from .graph_formats import read_graph, triples_table
from .matrices import load_matrix_market, read_array_edges, read_matrix_market
from .source import NoRowsError, Source, open_source
from .tables import json_lines_table, parquet_table
from .text_edges import read_text_edges
from .text_vectors import read_text_vectors
from .vector_columns import vectors_from
from .word2vec_binary import is_word2vec_binary, read_word2vec_binary

_TABLES = {"parquet": parquet_table, "JSON Lines": json_lines_table}
_NEGATIVE = "Pass --negative-weights drop or abs, or --weights none. For ratings, fit with --ratings."
_SYNTAX = {
    "Matrix Market": r"(?i)\A%+ *MatrixMarket",
    "JSON Lines": r'\A(\{\s*("|$)|\[\s*("|[\[{]|$|\d+,\s*[\d\[].*\]$))',
    "N-Triples": r"\A(#.*\n\s*)*(<[^>\s]*>|_:\S+)[ \t]*<[^>\s]*>[ \t]*[<_\"].*\.[ \t]*(#.*)?$",
    "GraphML": r"(?s)\A(<.*)?<graphml",
    "GEXF": r"(?s)\A(<.*)?<gexf",
    "XML": r"\A<\?xml",
    "Pajek": r"(?i)\A(%.*\n\s*)*\*(vertices|network)\b",
    "GML": r"^\s*graph\s*\[",
}


def read_vectors(path: Path, options: VectorOptions | None = None) -> Vectors:
    options = options or VectorOptions()
    with open_source(path, options.encoding) as source:
        if is_word2vec_binary(source):
            table = read_word2vec_binary(source, options)
        elif (kind := _kind_of(source)) in _TABLES:
            found = None if source.container else read_json_object(source)
            table = found or vectors_from(_TABLES[kind](source), options)
        elif source.container:
            table = read_array_vectors(load_arrays(source), source, options)
        elif kind == "Matrix Market":
            table = read_array_vectors({"matrix": load_matrix_market(source)[0]}, source, options)
        else:
            table = read_text_vectors(source, options)
    table = checked_vectors(replace(table, notes=source.notes), options.repeated)
    if not options.features and table.x.dtype == np.float64 and is_float32(table.x, "long"):
        table.form["digits"] = "long"
    return table


def read_edges(path: Path, known: Set[str] = frozenset(), options: EdgeOptions | None = None) -> NamedEdges:
    options = replace(options or EdgeOptions(), known=known)
    try:
        with open_source(path, options.encoding) as source:
            edges = replace(_edges_in(source, options), notes=source.notes)
    except NoRowsError:
        if not options.like:
            raise
        return NamedEdges([], np.empty((2, 0), np.int64), None, str(path), "empty", reading=options.like)
    if options.typed and edges.relation is None:
        raise source.fault("has no directed edges with a column for --relations to name.")
    edges = with_kinds(replace(edges, weight=None) if options.unweighted else edges, options.two_sided)
    return checked_edges(edges, options.negative, _NEGATIVE)


def _edges_in(source: Source, options: EdgeOptions) -> NamedEdges:
    if (kind := _kind_of(source)) in _TABLES:
        return edges_from(_TABLES[kind](source), options)
    if kind == "N-Triples":
        return edges_from(triples_table(source, options.known), options)
    if source.container:
        return read_array_edges(load_arrays(source), source, options)
    if kind == "Matrix Market":
        return read_matrix_market(source, options)
    if kind == "XML" or (not kind and source.suffix in (".mtx", ".gml", ".graphml", ".gexf")):
        raise source.fault("is not GML, GraphML, GEXF or Matrix Market. Rename it if it lists edges.")
    return read_graph(kind, source, options) if kind else read_text_edges(source, options)


def _kind_of(source: Source) -> str:
    """Empty for delimited text."""
    found = (name for name, mark in _SYNTAX.items() if re.search(mark, source.beginning[:20_000], re.M))
    return source.container or next(found, "")
