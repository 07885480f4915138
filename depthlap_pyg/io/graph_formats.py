"""GML, GraphML and GEXF, by NetworkX's readers, and Pajek."""

import io
import re
import warnings
from collections.abc import Set
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from ..errors import require
from ..named.graphs import from_networkx, with_relations
from ..named.records import EdgeOptions, NamedEdges, checked_edges, counted
from . import limits
from .edge_columns import choose_relation, choose_weight, weights_in
from .source import Source, parsed_as
from .text import SPACES, TextFile


def read_graph(kind: str, source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    networkx = require("networkx", "files")
    parse, id_keys = {
        "GML": (_parse_gml, ("label", "name", None)),
        "GraphML": (_parse_graphml, (None, "name", "label")),
        "GEXF": (_parse_gexf, (None, "label")),
        "Pajek": (_parse_pajek, ("label", None)),
    }[kind]
    with parsed_as(kind, source.name), warnings.catch_warnings(action="ignore"):
        graph = parse(networkx, source)
    spellings = {}
    for key in id_keys:  # None is a node's own id.
        ids = [node if key is None else data.get(key) for node, data in graph.nodes(data=True)]
        if None not in ids and len(set(map(str, ids)) - {""}) == len(ids):
            spellings[key] = list(map(str, ids))
    if not len(graph) or not spellings:
        raise source.fault("has no nodes, or none with ids that tell them apart.")
    id_key = max(spellings, key=lambda key: len(known & set(spellings[key])))

    attributes = [data for *_, data in graph.edges(data=True)]
    names = sorted({key for data in attributes for key in data} - {"id", "networkx_key"})
    values = {c: [str(data[key]) for data in attributes if key in data] for c, key in enumerate(names)}
    relation = choose_relation(names, source, options) if graph.is_directed() else None
    column = choose_weight(names, {c: values[c][:1000] for c in values if c != relation}, source, options)
    if column is not None and (lacking := len(attributes) - len(values[column])):
        source.notes.append(f"gave {counted(lacking, 'edge')} without {names[column]!r} a weight of 1")
    edges = from_networkx(graph, None if column is None else names[column], source.name, options.two_sided)
    edges = edges if relation is None else with_relations(edges, values[relation])
    layout = f"{kind}, ids in {id_key or 'id'!r}, {weights_in(column, names)}"
    edges = replace(edges, ids=spellings[id_key], layout=layout, notes=source.notes)
    return checked_edges(edges, negative=options.negative)


def _whole_text(source: Source) -> str:
    """With its blank lines, so that a parser's messages have the right line."""
    lines = dict(source.lines())
    return "\n".join(lines.get(number, "") for number in range(min(lines), max(lines) + 1))


def _parse_gml(networkx: Any, source: Source) -> Any:
    # NetworkX reads 1e-05 as 1, and refuses an edge that is repeated outside a declared multigraph.
    text = re.sub(
        r'("[^"]*")|(?<=\s)([+-]?\d+)(?=[eE][+-]?\d)|\bmultigraph\s+[01]\b',
        lambda found: found[1] or (f"{found[2]}.0" if found[2] else ""),
        _whole_text(source),
    )
    text = re.sub(r"(?m)^([^\"#\n]*\bgraph\s*\[)", r"\1 multigraph 1 ", text, count=1)
    return networkx.parse_gml(text.split("\n"), label=None)


def _parse_graphml(networkx: Any, source: Source) -> Any:
    root = ElementTree.fromstring(_whole_text(source))
    if len(graphs := root.findall("{*}graph")) != 1 or root.find(".//{*}hyperedge") is not None:
        raise ValueError("it must hold one graph, without hyperedges.")
    # NetworkX passes over nested graphs, so their nodes and edges move to the top.
    nodes = root.findall(".//{*}node")
    graphs[0][:] = [*nodes, *root.findall(".//{*}edge")]
    for node in nodes:
        node.attrib.pop("yfiles.foldertype", None)
    graph = networkx.parse_graphml(ElementTree.tostring(root, "unicode"), force_multigraph=True)
    for *_, data in graph.edges(data=True):
        data.update({**graph.graph.get("edge_default", {}), **data})
    return graph


def _parse_gexf(networkx: Any, source: Source) -> Any:
    return networkx.read_gexf(io.StringIO(_whole_text(source)))


def _parse_pajek(networkx: Any, source: Source) -> Any:
    """NetworkX's reader takes a list of neighbours for a weighted edge, and drops a weight it cannot read."""
    text, graph, section, row = TextFile(source), networkx.MultiDiGraph(), "", 0
    text.delimiter = SPACES
    for line, (first, *rest) in text.rows():
        if first.startswith("*"):
            section, row = first[1:].lower(), 0
            if section == "vertices" and not graph:
                limits.check_nodes(count := int(rest[0]), source.parts[0].stat().st_size, source.name)
                graph.add_nodes_from((str(node), {"label": str(node)}) for node in range(1, count + 1))
            elif section not in ("network", "arcs", "edges", "arcslist", "edgeslist", "matrix"):
                raise source.fault(f"the section {first} is not read. Save the network alone.", line)
        elif section == "vertices" and first in graph:
            graph.nodes[first]["label"] = rest[0] if rest else first
        elif section == "matrix" and len(rest) + 1 == len(graph) > row:
            row += 1
            entries = enumerate(map(float, [first, *rest]), 1)
            graph.add_weighted_edges_from((str(row), str(node), value) for node, value in entries if value)
        elif section.endswith("list") and all(node in graph for node in [first, *rest]):
            graph.add_edges_from((first, node) for node in rest)
        elif section in ("arcs", "edges") and rest and first in graph and rest[0] in graph:
            weight = {"weight": rest[1]} if rest[1:] and not rest[1].isalpha() else {}
            graph.add_edge(first, rest[0], **weight)
        else:
            raise source.fault("expected the numbers of vertices that *Vertices declares.", line)
    return graph
