"""N-Triples and N-Quads as a table of facts, by Oxigraph's parser."""

import re
from collections.abc import Set

import pyarrow as pa

from ..errors import require
from .source import Source, parsed_as
from .tables import ArrowTable

_COLUMNS = ("subject", "predicate", "object")
_VERSION_DIRECTIVE = re.compile(r'(?m)^[ \t]*VERSION[ \t]+"[^"\n]*"')
"""Matches the line with which RDF 1.2 announces itself, and which Oxigraph does not know."""


def triples_table(source: Source, known: Set[str]) -> ArrowTable:
    """Return the facts between two nodes. Names keep their angle brackets if any of the `known` ids has them.

    An object that is a literal, or a triple term, is no node. A fact counts once, in however many graphs it
    is.
    """
    rdf = require("pyoxigraph", "files")
    brackets = "" if any(name.startswith("<") for name in known) else "<>"
    kinds_of_node = (rdf.NamedNode, rdf.BlankNode)
    facts: dict[tuple[str, ...], None] = {}  # A set that keeps its order.
    text = source.text()
    if "VERSION" in source.beginning:
        text = _VERSION_DIRECTIVE.sub("", text)
    with parsed_as("N-Triples", source.name):
        for quad in rdf.parse(text, rdf.RdfFormat.N_QUADS, lenient=True):
            tail = quad.object
            if isinstance(tail, kinds_of_node):
                fact = (
                    str(quad.subject).strip(brackets),
                    str(quad.predicate).strip(brackets),
                    str(tail).strip(brackets),
                )
                facts[fact] = None
    if not facts:
        raise source.empty("has no triple whose object is a node, and not a literal or a triple term.")
    columns = dict(zip(_COLUMNS, zip(*facts, strict=True), strict=True))
    return ArrowTable(source, "N-Triples without its literals", pa.table(columns))
