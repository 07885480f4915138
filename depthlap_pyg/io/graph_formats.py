"""GML, GraphML, GEXF and Pajek as edges. Each is first parsed into a NetworkX graph."""

import re
from collections.abc import Set
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import require
from ..named.graphs import from_networkx, with_relations
from ..named.records import EdgeOptions, NamedEdges, counted
from .pajek import parse_pajek
from .source import Source, parsed_as
from .weights import choose_relation, choose_weight, weights_in
from .xml_graphs import Listing, parse_gexf, parse_graphml

if TYPE_CHECKING:
    from networkx import MultiGraph

_OWN_ID = None
_ID_ATTRIBUTES = {
    "GML": ("label", "name", _OWN_ID),
    "GraphML": (_OWN_ID, "name", "label"),
    "GEXF": (_OWN_ID, "label", "name"),
    "Pajek": ("label", _OWN_ID),
}
"""By format, where a node's id may be. The first wins if the table's ids do not decide."""
_BOOKKEEPING = {"id", "networkx_key"}
_SIDE_OF_MARK = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_SAMPLED_EDGES = 1000

_GML_TO_MEND = re.compile(
    r'(?P<text>"[^"]*")|(?<=\s)(?P<whole>[+-]?\d+)(?=[eE][+-]?\d)|\bmultigraph\s+[01]\b'
)
_GML_GRAPH = re.compile(r"(?m)^([^\"#\n]*\bgraph\s*\[)")


def read_graph(kind: str, source: Source, options: EdgeOptions) -> NamedEdges:
    """Read a file whose format is `kind`, a key of `_ID_ATTRIBUTES`.

    An edge's attributes count as columns.
    """
    with parsed_as(kind, source.name):
        graph = _parse(kind, source, options.two_sided)
    if options.two_sided is None and any(side for _, side in graph.nodes(data="bipartite")):
        source.note("read its two sides as one kind of node (see --two-sided)")
    id_attribute, ids = _choose_ids(graph, kind, source, options.known, options.two_sided)

    attributes_of_edges = [attributes for *_, attributes in graph.edges(data=True)]
    names = sorted({name for attributes in attributes_of_edges for name in attributes} - _BOOKKEEPING)
    columns = [[str(each[name]) for each in attributes_of_edges if name in each] for name in names]
    relation = choose_relation(names, source, options) if graph.is_directed() else None
    others = {column: cells[:_SAMPLED_EDGES] for column, cells in enumerate(columns) if column != relation}
    weight = choose_weight(names, others, source, options)
    if weight is not None and len(columns[weight]) < len(attributes_of_edges):
        lacking = counted(len(attributes_of_edges) - len(columns[weight]), "edge")
        source.note(f"gave {lacking} without {names[weight]!r} a weight of 1")

    edges = from_networkx(graph, None if weight is None else names[weight], source.name, options.two_sided)
    if relation is not None:
        edges = with_relations(edges, columns[relation], "Add it, or see --relations none.")
    layout = f"{kind}, ids in {id_attribute or 'id'!r}, {weights_in(weight, names)}"
    return replace(edges, ids=ids, layout=layout)


def _choose_ids(
    graph: "MultiGraph", kind: str, source: Source, known: Set[str], two_sided: bool | None
) -> tuple[str | None, list[str]]:
    """Return the attribute that tells the nodes apart with most `known` ids, and its values."""
    sides = [str(side) if two_sided else "" for _, side in graph.nodes(data="bipartite")]
    candidates = {}
    for attribute in _ID_ATTRIBUTES[kind]:
        values = list(graph) if attribute is _OWN_ID else [value for _, value in graph.nodes(data=attribute)]
        ids = [str(value) for value in values if value not in (None, "")]
        # An id may occur once on each side.
        if len(ids) == len(graph) and len(set(zip(sides, ids, strict=True))) == len(ids):
            candidates[attribute] = ids
    if len(graph) == 0 or not candidates:
        raise source.fault("has no nodes, or none with ids that tell them apart.")
    best = max(candidates, key=lambda attribute: len(known & set(candidates[attribute])))
    return best, candidates[best]


def _parse(kind: str, source: Source, two_sided: bool | None) -> "MultiGraph":
    """Return the NetworkX graph in a file of the format `kind`. It keeps repeated edges apart."""
    networkx = require("networkx", "files")
    if kind == "GML":
        return networkx.parse_gml(_mended_gml(source.text()).split("\n"), label=None)
    if kind == "Pajek":
        graph = networkx.MultiDiGraph()
        parse_pajek(source, graph)
        return graph
    listing = parse_graphml(source.text()) if kind == "GraphML" else parse_gexf(source.text())
    directions = {edge.is_directed for edge in listing.edges}
    # Between two sides, directions say which side an end is on, which takes one for every edge.
    is_directed = False not in directions if two_sided else True in directions
    graph = networkx.MultiDiGraph() if is_directed else networkx.MultiGraph()
    _fill(graph, listing)
    return graph


def _fill(graph: "MultiGraph", listing: Listing) -> None:
    """Add the listed nodes and edges to a graph. In a directed one, an undirected edge goes both ways."""
    for node, attributes in listing.nodes.items():
        side = _SIDE_OF_MARK.get(attributes.get("bipartite", "").lower())
        graph.add_node(node)
        graph.nodes[node].update(attributes, bipartite=side)
    is_directed = graph.is_directed()
    for edge in listing.edges:
        directions = [(edge.source, edge.target)]
        if is_directed and not edge.is_directed and edge.source != edge.target:
            directions.append((edge.target, edge.source))
        for start, end in directions:
            key = graph.add_edge(start, end)
            # As keywords of `add_edge`, an attribute named "key" would merge edges.
            graph.get_edge_data(start, end, key).update(edge.attributes)


def _mended_gml(text: str) -> str:
    """Return GML that NetworkX reads rightly.

    It takes 1e-05 for 1, and repeats an edge only in a multigraph.
    """

    def mended(found: re.Match) -> str:
        if found["whole"]:
            return f"{found['whole']}.0"
        return found["text"] or ""  # A declaration of a multigraph goes, and is put back below.

    return _GML_GRAPH.sub(r"\1 multigraph 1 ", _GML_TO_MEND.sub(mended, text), count=1)
