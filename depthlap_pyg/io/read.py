"""Choose a file's reader by its content."""

import os
import re
from collections.abc import Set

from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors
from .array_edges import read_array_edges
from .array_vectors import read_array_vectors
from .binary_vectors import is_word2vec_binary, read_word2vec_binary
from .graph_formats import read_gml, read_graphml
from .lines import declared_encoding
from .matrix_market import read_matrix_market
from .parquet import read_parquet_edges, read_parquet_vectors
from .source import open_source
from .text_edges import read_text_edges
from .text_vectors import read_text_vectors


def read_vectors(path: str | os.PathLike[str], options: VectorOptions | None = None) -> Vectors:
    """Read a table of vectors or of features. Its ids are text."""
    options = options or VectorOptions()
    with open_source(path) as source:
        if source.container == "parquet":
            return read_parquet_vectors(source, options)
        if source.container:
            return read_array_vectors(source, options)
        if is_word2vec_binary(source):
            return read_word2vec_binary(source, options)
        return read_text_vectors(source, options)


def read_edges(
    path: str | os.PathLike[str], known: Set[str] = frozenset(), options: EdgeOptions | None = None
) -> NamedEdges:
    """Read a graph, with ids as text. `known`, the ids with a vector, helps to tell a header from an edge."""
    options = options or EdgeOptions()
    with open_source(path) as source:
        if source.container == "parquet":
            return read_parquet_edges(source, known, options)
        if source.container:
            return read_array_edges(source, options)
        head = source.head[:20_000].decode(declared_encoding(source.head) or "utf-8", "replace").lstrip()
        if re.match(r"%+ *MatrixMarket", head, re.IGNORECASE):
            return read_matrix_market(source, options)
        if head.startswith("<") and "<graphml" in head:
            return read_graphml(source, known, options)
        if re.search(r"(^|[\r\n])\s*graph\s*\[", head):
            return read_gml(source, known, options)
        if source.suffix in (".mtx", ".gml", ".graphml"):
            raise source.error(
                1, f"does not begin as a {source.suffix} file does. Rename it if it is a list of edges."
            )
        return read_text_edges(source, known, options)
