"""The nodes and edges of a GraphML or GEXF file, with their attributes as text.

NetworkX's readers refuse a graph that has both directed and undirected edges, pass over nested graphs and
defaults, merge edges that share an id, and know only some of GEXF's versions.
"""

from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..named.headers import like_weight

Attributes = dict[str, str]

_GEXF_EDGE_ATTRIBUTES = ("weight", "label", "kind")


class ListedEdge(NamedTuple):
    source: str
    target: str
    attributes: Attributes
    is_directed: bool


class Listing(NamedTuple):
    nodes: dict[str, Attributes]
    edges: list[ListedEdge]


class _Declarations(NamedTuple):
    """What a file declares of the attributes of its nodes, or of its edges."""

    name_of_id: dict[str, str]
    defaults: Attributes


def parse_graphml(text: str) -> Listing:
    """List the nodes and edges of a GraphML document, those of nested graphs included."""
    root = _without_namespaces(text)
    graph = _only_graph(root)
    if graph.find(".//hyperedge") is not None:
        raise ValueError("it has hyperedges. List each as edges between two nodes.")
    of_nodes = _graphml_declarations(root, "node")
    of_edges = _graphml_declarations(root, "edge")
    nodes = {_required(node, "id"): _graphml_attributes(node, of_nodes) for node in graph.iter("node")}
    edges = []
    for part in graph.iter("graph"):
        default = part.get("edgedefault") or graph.get("edgedefault")
        for edge in part.findall("edge"):
            declared = edge.get("directed")
            is_directed = default == "directed" if declared is None else declared.lower() in ("true", "1")
            edges.append(_listed(edge, _graphml_attributes(edge, of_edges), is_directed))
    return Listing(nodes, edges)


def _graphml_declarations(root: Element, kind: str) -> _Declarations:
    """Return the keys that hold for the `kind` of element, "node" or "edge"."""
    declarations = _Declarations({}, {})
    for key in root.findall("key"):
        if key.get("for", "all") in (kind, "all"):
            _declare(declarations, key, key.get("attr.name"))
    return declarations


def _graphml_attributes(element: Element, declarations: _Declarations) -> Attributes:
    """Return the attributes of a node or an edge. The text that yEd draws on it is its "label"."""
    attributes = dict(declarations.defaults)
    for data in element.findall("data"):
        if len(data):
            name = "label"
            value = data.findtext(".//NodeLabel") or data.findtext(".//EdgeLabel") or ""
        else:
            key = _required(data, "key")
            name = declarations.name_of_id.get(key, key)
            value = data.text or ""
        if value.strip():
            attributes[name] = value.strip()
    return attributes


def parse_gexf(text: str) -> Listing:
    """List the nodes and edges of a GEXF document of any version, nested nodes included."""
    graph = _only_graph(_without_namespaces(text))
    of_nodes = _gexf_declarations(graph, "node")
    of_edges = _gexf_declarations(graph, "edge")
    nodes = {
        _required(node, "id"): _gexf_attributes(node, of_nodes, ("label",)) for node in graph.iter("node")
    }
    default = graph.get("defaultedgetype", "undirected")
    edges = []
    for edge in graph.iter("edge"):
        is_directed = edge.get("type", default).lower() == "directed"  # The others are undirected or mutual.
        edges.append(_listed(edge, _gexf_attributes(edge, of_edges, _GEXF_EDGE_ATTRIBUTES), is_directed))
    return Listing(nodes, edges)


def _gexf_declarations(graph: Element, kind: str) -> _Declarations:
    """Return the attributes that are declared for the `kind` of element, "node" or "edge"."""
    declarations = _Declarations({}, {})
    for attribute in graph.findall(f"attributes[@class='{kind}']/attribute"):
        _declare(declarations, attribute, attribute.get("title"))
    return declarations


def _gexf_attributes(element: Element, declarations: _Declarations, built_in: tuple[str, ...]) -> Attributes:
    """Return the attributes of a node or an edge: the declared ones, and those of `built_in` that it has."""
    values: Attributes = {}
    for entry in element.findall("attvalues/attvalue") if len(element) else ():
        key = entry.get("for") or _required(entry, "id")  # Version 1.0 has the latter.
        name = declarations.name_of_id.get(key, key)
        value = _required(entry, "value")
        if element.tag == "edge" and like_weight(name) and values.get(name, value) != value:
            raise ValueError(
                f"an edge's {name!r} changes over time. Export the graph with one value for each."
            )
        values[name] = value
    own = {name: element.attrib[name] for name in built_in if element.get(name)}
    return declarations.defaults | values | own


def _without_namespaces(text: str) -> Element:
    """Parse XML, and drop the namespaces from its tags, since they differ between versions and programs."""
    root = ElementTree.fromstring(text.lstrip())
    for element in root.iter():
        _, _, element.tag = element.tag.rpartition("}")
    return root


def _only_graph(root: Element) -> Element:
    graphs = root.findall("graph")
    if len(graphs) != 1:
        raise ValueError(f"it has {len(graphs)} graphs. Save one alone.")
    return graphs[0]


def _declare(declarations: _Declarations, element: Element, name: str | None) -> None:
    """Record the name and any default of the attribute that `element` declares."""
    key = _required(element, "id")
    declarations.name_of_id[key] = name or key
    default = (element.findtext("default") or "").strip()
    if default:
        declarations.defaults[name or key] = default


def _listed(edge: Element, attributes: Attributes, is_directed: bool) -> ListedEdge:
    return ListedEdge(_required(edge, "source"), _required(edge, "target"), attributes, is_directed)


def _required(element: Element, attribute: str) -> str:
    value = element.get(attribute)
    if value is None:
        raise ValueError(f"an element <{element.tag}> lacks its {attribute!r}.")
    return value
