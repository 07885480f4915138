"""GML, GraphML and GEXF, by NetworkX's readers, N-Triples, by Oxigraph's, and Pajek."""

import io
import re
from collections.abc import Set
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from ..errors import require
from ..named.graphs import from_networkx, with_relations
from ..named.records import EdgeOptions, NamedEdges, counted
from . import limits
from .edge_columns import choose_relation, choose_weight, weights_in
from .source import Source, parsed_as
from .tables import Table
from .text import SPACES, TextFile


def read_graph(kind: str, source: Source, options: EdgeOptions) -> NamedEdges:
    networkx = require("networkx", "files")
    parse, id_keys = {
        "GML": (_parse_gml, ("label", "name", None)),
        "GraphML": (_parse_graphml, (None, "name", "label")),
        "GEXF": (_parse_gexf, (None, "label")),
        "Pajek": (_parse_pajek, ("label", None)),
    }[kind]
    with parsed_as(kind, source.name):
        graph = parse(networkx, source)
    spellings, sides = {}, [options.two_sided and str(side) for _, side in graph.nodes(data="bipartite")]
    if options.two_sided is None and any(side for _, side in graph.nodes(data="bipartite")):
        source.note("read its two sides as one kind of node (see --two-sided)")
    for key in id_keys:  # None is a node's own id.
        ids = [node if key is None else data.get(key) for node, data in graph.nodes(data=True)]
        if None not in ids and "" not in ids and len(set(zip(sides, map(str, ids), strict=True))) == len(ids):
            spellings[key] = list(map(str, ids))
    if not len(graph) or not spellings:
        raise source.fault("has no nodes, or none with ids that tell them apart.")
    id_key = max(spellings, key=lambda key: len(options.known & set(spellings[key])))

    attributes = [data for *_, data in graph.edges(data=True)]
    names = sorted({key for data in attributes for key in data} - {"id", "networkx_key"})
    values = {c: [str(data[key]) for data in attributes if key in data] for c, key in enumerate(names)}
    relation = choose_relation(names, source, options) if graph.is_directed() else None
    column = choose_weight(names, {c: values[c][:1000] for c in values if c != relation}, source, options)
    if column is not None and (lacking := len(attributes) - len(values[column])):
        source.note(f"gave {counted(lacking, 'edge')} without {names[column]!r} a weight of 1")
    edges = from_networkx(graph, None if column is None else names[column], source.name, options.two_sided)
    edges = edges if relation is None else with_relations(edges, values[relation])
    layout = f"{kind}, ids in {id_key or 'id'!r}, {weights_in(column, names)}"
    return replace(edges, ids=spellings[id_key], layout=layout)


def triples_table(source: Source, known: Set[str]) -> Table:
    """A literal is no node. Names keep their angle brackets if the table's ids do."""
    rdf = require("pyoxigraph", "files")
    marks = "" if any(name.startswith("<") for name in known) else "<>"
    with parsed_as("N-Triples", source.name):
        facts = rdf.parse(source.text(), rdf.RdfFormat.N_QUADS, lenient=True)
        rows = [
            [str(term).strip(marks) for term in f.triple] for f in facts if type(f.object) is not rdf.Literal
        ]
    columns = dict(zip(("subject", "predicate", "object"), zip(*rows, strict=True), strict=False))
    return Table(source, "N-Triples without its literals", pa.table(columns))


def _parse_gml(networkx: Any, source: Source) -> Any:
    # NetworkX reads 1e-05 as 1, and refuses an edge that is repeated outside a declared multigraph.
    text = re.sub(
        r'("[^"]*")|(?<=\s)([+-]?\d+)(?=[eE][+-]?\d)|\bmultigraph\s+[01]\b',
        lambda found: found[1] or (f"{found[2]}.0" if found[2] else ""),
        source.text(),
    )
    text = re.sub(r"(?m)^([^\"#\n]*\bgraph\s*\[)", r"\1 multigraph 1 ", text, count=1)
    return networkx.parse_gml(text.split("\n"), label=None)


def _parse_graphml(networkx: Any, source: Source) -> Any:
    root = ElementTree.fromstring(source.text().lstrip())
    if len(graphs := root.findall("{*}graph")) != 1 or root.find(".//{*}hyperedge") is not None:
        raise ValueError("it must hold one graph, without hyperedges.")
    # NetworkX passes over nested graphs, so their nodes and edges move to the top.
    graphs[0][:] = root.findall(".//{*}node") + root.findall(".//{*}edge")
    for element in graphs[0]:
        element.attrib.pop("yfiles.foldertype", None)
        element[:] = element.findall("{*}data")
    for key in root.findall("{*}key"):  # And it applies no default.
        key.attrib = {"attr.type": "string", **key.attrib}
        if default := key.findtext("{*}default"):
            data = ElementTree.Element(key.tag.replace("key", "data"), key=key.attrib["id"])
            data.text = default
            for element in graphs[0].findall("{*}" + key.get("for", "all").replace("all", "*")):
                element.insert(0, data)
    return networkx.parse_graphml(ElementTree.tostring(root, "unicode"), force_multigraph=True)


def _parse_gexf(networkx: Any, source: Source) -> Any:
    # NetworkX knows one of the two addresses that stand for version 1.3.
    return networkx.read_gexf(io.StringIO(source.text().lstrip().replace("www.gexf.net/1.3", "gexf.net/1.3")))


def _parse_pajek(networkx: Any, source: Source) -> Any:
    """NetworkX's reader takes a list of neighbours for a weighted edge, and drops a weight it cannot read."""
    text, graph, section, row = TextFile(source), networkx.MultiDiGraph(), "", 0
    text.delimiter, number, relations = SPACES, "", dict[str, str]()
    mode = 0  # The size of the first of two.
    for line, cells in text.rows():
        own = cells.pop(0)[:-1] if cells[0].endswith(":") and cells[1:] else number  # Its relation.
        (first, *rest), data = cells, {"relation": relations.get(own, own)} if own else {}
        if first.startswith("*"):
            section, row = first[1:].lower(), 0
            if number := rest[0][1:] if rest and rest[0].startswith(":") else "":
                relations.setdefault(number, rest[-1].lstrip(":"))
            if section == "vertices" and not graph:
                count, mode, *_ = *map(int, filter(str.isdecimal, rest)), 0
                limits.check_nodes(count, source.parts[0].stat().st_size, source.name)
                for node in range(1, count + 1):
                    graph.add_node(str(node), label=node, bipartite=node > mode if mode else None)
            elif section not in ("network", "arcs", "edges", "arcslist", "edgeslist", "matrix"):
                raise source.fault(f"the section {first} is not read. Save the network alone.", line)
        elif section == "vertices" and first in graph:
            graph.nodes[first]["label"] = rest[0] if rest else first
        elif section == "matrix" and mode + len(cells) == len(graph) and row < (mode or len(graph)):
            row += 1
            entries = enumerate(map(float, cells), mode + 1)
            graph.add_weighted_edges_from(((str(row), str(to), w) for to, w in entries if w), **data)
        elif section.endswith("list") and all(node in graph for node in cells):
            graph.add_edges_from(((first, node) for node in rest), **data)
        elif section in ("arcs", "edges") and rest and first in graph and rest[0] in graph:
            data |= {"weight": rest[1]} if rest[1:] and not rest[1].isalpha() else {}
            graph.add_edge(first, rest[0], **data)
        else:
            raise source.fault("expected the numbers of vertices that *Vertices declares.", line)
    return graph
