"""GML and GraphML, by NetworkX's readers."""

import re
import warnings
from collections.abc import Set
from dataclasses import replace
from typing import Any

from ..errors import InputError, require
from ..named.graphs import from_networkx
from ..named.records import EdgeOptions, NamedEdges, checked_edges, counted, shown
from .lines import decode
from .source import Source, parsed_as


def _whole_text(source: Source, options: EdgeOptions) -> str:
    return "".join(decode(source, options.encoding))


def read_gml(source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    networkx = require("networkx", "files")
    # Published files often repeat an edge without declaring a multigraph, which NetworkX refuses.
    whole = re.sub(r"(?m)\bmultigraph[ \t]+[01]\b(?![^\n\"]*\"\s*$)", "", _whole_text(source, options))
    whole = re.sub(r"(?m)^([^\"#\n]*\bgraph\s*\[)", r"\1 multigraph 1 ", whole, count=1)
    with parsed_as("GML", source.name):
        graph = networkx.parse_gml(whole.split("\n"), label=None)
    return _from_graph(graph, "GML", ("label", "name", None), source, known, options)


def read_graphml(source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    networkx = require("networkx", "files")
    text = _whole_text(source, options).lstrip()
    with parsed_as("GraphML", source.name), warnings.catch_warnings(action="ignore"):
        graph = networkx.parse_graphml(text, force_multigraph=True)
    default = graph.graph.get("edge_default", {})
    for *_, data in graph.edges(data=True):
        data.update({**default, **data})
    return _from_graph(graph, "GraphML", (None, "name", "label"), source, known, options)


def _from_graph(
    graph: Any,
    kind: str,
    id_keys: tuple[str | None, ...],
    source: Source,
    known: Set[str],
    options: EdgeOptions,
) -> NamedEdges:
    """`id_keys` are the attributes that may hold a node's id, the usual one first; None is its own id."""
    spellings: dict[str | None, list[str]] = {}
    for key in id_keys:
        values = [node if key is None else data.get(key) for node, data in graph.nodes(data=True)]
        if None not in values and len(set(map(str, values)) - {""}) == len(values):
            spellings[key] = list(map(str, values))
    if not len(graph) or not spellings:
        raise InputError(f"{source.name}: has no nodes, or none with ids that tell them apart.")
    id_key = max(spellings, key=lambda key: len(known & set(spellings[key])))

    attributes = sorted({key for *_, data in graph.edges(data=True) for key in data} - {"id"})
    if options.unweighted:
        weight = None
    elif options.weights is None:
        weight = next(
            (key for name in ("weight", "value") for key in attributes if key.casefold() == name), None
        )
        if weight is None and attributes:
            source.notes.append(f"ignored the edges' {', '.join(map(shown, attributes[:6]))} (see --weights)")
    elif (weight := options.weights) not in attributes:
        raise InputError(
            f"{source.name}: --weights asks for {shown(weight)}, but edges have {attributes[:6]}."
        )
    if weight and (lacking := sum(weight not in data for *_, data in graph.edges(data=True))):
        source.notes.append(f"gave {counted(lacking, 'edge')} without {shown(weight)} a weight of 1")
    layout = f"{kind}, ids in {id_key or 'id'!r}, " + (
        f"weights in {shown(weight)}" if weight else "no weights"
    )
    edges = from_networkx(graph, weight, source.name)
    return checked_edges(
        replace(edges, ids=spellings[id_key], layout=layout, notes=source.notes), negative=options.negative
    )
