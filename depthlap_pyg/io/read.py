"""Read a file of vectors or of edges, with the reader that its content calls for. Ids come back as text."""

import re
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..named.graphs import with_kinds
from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors, checked_edges, checked_vectors
from .array_edges import read_array_edges
from .array_vectors import read_array_vectors, read_json_object
from .arrays import load_arrays
from .digits import is_float32
from .edge_columns import edges_from
from .graph_formats import read_graph
from .json_lines import json_lines_table
from .matrix_market import load_matrix_market, read_matrix_market
from .parquet import parquet_table
from .rdf import triples_table
from .source import NoRowsError, Source, open_source
from .text_edges import read_text_edges
from .text_vectors import read_text_vectors
from .vector_columns import vectors_from
from .word2vec_binary import is_word2vec_binary, read_word2vec_binary

_RDF_TOP = r'\A((#.*|VERSION[ \t]+"[^"]*")\n\s*)*'
_RDF_START = r"(<[^>\s]*>|_:\S+|<<.*>>)[ \t]*<[^>\s]*>[ \t]*[<_\"]"
_TEXT_SYNTAXES = {
    "Matrix Market": r"(?i)\A%+ *MatrixMarket",
    "JSON": r'\A(\{\s*("|$)|\[\s*("|[\[{]|$|\d+,\s*[\d\[].*\]$))',
    "N-Triples": rf"{_RDF_TOP}{_RDF_START}.*\.[ \t]*(#.*)?$",
    "Turtle": rf"{_RDF_TOP}((?i:@?prefix[ \t]+[\w-]*:|@?base)[ \t]*<[^>\s]*:|{_RDF_START}.*[ \t][;,]$)",
    "GraphML": r"(?s)\A(<.*)?<(\w+:)?graphml",
    "GEXF": r"(?s)\A(<.*)?<gexf",
    "RDF/XML": r"(?s)\A(<.*)?<rdf:RDF",
    "XML": r"\A<\?xml",
    "Pajek": r"(?i)\A(%.*\n\s*)*\*(vertices|network)\b",
    "GML": r"^\s*graph\s*\[",
}
"""Patterns for how each kind of text begins. The first match counts, and text that has none is delimited."""
_CHARACTERS_FOR_SYNTAX = 20_000
_DELIMITED = "delimited text"
_SUFFIXES_OF_SYNTAXES = (".mtx", ".gml", ".graphml", ".gexf")
_IF_NEGATIVE = "Pass --negative-weights drop or abs, or --weights none. For ratings, fit with --ratings."


def read_vectors(path: Path, options: VectorOptions | None = None) -> Vectors:
    """Read a table of vectors or features from a file, a folder of parts or a pipe, and check it."""
    options = options or VectorOptions()
    with open_source(path, options.encoding) as source:
        unchecked = _vectors_in(source, options)
    table = checked_vectors(replace(unchecked, notes=source.notes), options.repeated)
    if not options.features and table.x.dtype == np.float64 and is_float32(table.x, "long"):
        table.form["digits"] = "long"  # So it may be written to a format that holds float32 alone.
    return table


def _vectors_in(source: Source, options: VectorOptions) -> Vectors:
    """Read a table with the reader of its format, without the checks that all formats share."""
    if source.container == "parquet":
        return vectors_from(parquet_table(source), options)
    if source.container:
        return read_array_vectors(load_arrays(source), source, options)
    if is_word2vec_binary(source):
        return read_word2vec_binary(source, options)
    syntax = _syntax_of(source)
    if syntax == "JSON":
        return read_json_object(source) or vectors_from(json_lines_table(source), options)
    if syntax == "Matrix Market":
        matrix, _ = load_matrix_market(source)
        return read_array_vectors({"matrix": matrix}, source, options)
    return read_text_vectors(source, options)


def read_edges(path: Path, known: Set[str] = frozenset(), options: EdgeOptions | None = None) -> NamedEdges:
    """Read a graph from a file, a folder of parts or a pipe, and check it.

    `known` has the ids that have a vector, which help to tell a header from an edge. A file without rows is
    an error, unless `options.like` shows that it is a later batch of a stream.
    """
    options = replace(options or EdgeOptions(), known=known)
    try:
        with open_source(path, options.encoding) as source:
            edges = _edges_in(source, options)
    except NoRowsError:
        if not options.like:
            raise
        return NamedEdges([], np.empty((2, 0), np.int64), None, str(path), "empty", reading=options.like)
    if options.typed and edges.relation is None:
        raise source.fault("has no directed edges with a column for --relations to name.")
    edges = replace(edges, notes=source.notes, weight=None if options.unweighted else edges.weight)
    return checked_edges(with_kinds(edges, options.two_sided), options.negative, _IF_NEGATIVE)


def _edges_in(source: Source, options: EdgeOptions) -> NamedEdges:
    """Read a graph with the reader of its format, without the checks that all formats share."""
    if source.container == "parquet":
        return edges_from(parquet_table(source), options)
    if source.container:
        return read_array_edges(load_arrays(source), source, options)
    syntax = _syntax_of(source)
    if syntax == "JSON":
        return edges_from(json_lines_table(source), options)
    if syntax == "N-Triples":
        return edges_from(triples_table(source, options.known), options)
    if syntax == "Matrix Market":
        return read_matrix_market(source, options)
    if syntax in ("Turtle", "RDF/XML"):
        raise source.fault(f"this is RDF in {syntax}, which is not read. Convert it to N-Triples.")
    if syntax == "XML" or (syntax == _DELIMITED and source.suffix in _SUFFIXES_OF_SYNTAXES):
        raise source.fault("is not GML, GraphML, GEXF or Matrix Market. Rename it if it lists edges.")
    if syntax == _DELIMITED:
        return read_text_edges(source, options)
    return read_graph(syntax, source, options)


def _syntax_of(source: Source) -> str:
    """Return the key in `_TEXT_SYNTAXES` that fits the beginning of a text, or else `_DELIMITED`."""
    beginning = source.beginning[:_CHARACTERS_FOR_SYNTAX]
    for syntax, pattern in _TEXT_SYNTAXES.items():
        if re.search(pattern, beginning, re.MULTILINE):
            return syntax
    return _DELIMITED
