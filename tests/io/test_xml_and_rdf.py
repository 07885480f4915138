"""GEXF, GraphML and RDF as other programs than NetworkX write them."""

import pytest

from depthlap_pyg import InputError
from depthlap_pyg.io.read import read_edges
from depthlap_pyg.named.records import EdgeOptions
from tests.io.test_sides_and_relations import facts
from tests.io.test_text_edges import triples

NODES = '<node id="a"/><node id="b"/><node id="c"/>'
WEIGHT = (
    '<attributes class="edge"><attribute id="0" title="weight"><default>4</default></attribute></attributes>'
)


def gexf(edges, graph="", declarations="", nodes=NODES, address="http://gexf.net/1.3"):
    body = f"{declarations}<nodes>{nodes}</nodes><edges>{edges}</edges>"
    return f'<gexf xmlns="{address}"><graph {graph}>{body}</graph></gexf>'


def graphml(edges, default="undirected", nodes=NODES):
    return f'<graphml><graph edgedefault="{default}">{nodes}{edges}</graph></graphml>'


def edge(ends, attributes="", content=""):
    return f'<edge source="{ends[0]}" target="{ends[1]}" {attributes}>{content}</edge>'


def attvalues(*values):
    return (
        "<attvalues>" + "".join(f'<attvalue for="0" value="{value}"/>' for value in values) + "</attvalues>"
    )


BOTH_WAYS = [("a", "b", 1), ("b", "c", 1), ("c", "b", 1)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (gexf(edge("ba", 'type="directed"')), [("b", "a", 1)]),
        (gexf(edge("ab") + edge("bc", 'type="mutual"'), 'defaultedgetype="directed"'), BOTH_WAYS),
        (
            gexf(edge("ab", 'id="0" weight="2"') + edge("ab", 'id="0" weight="3"')),
            [("a", "b", 2), ("a", "b", 3)],
        ),
        (gexf(edge("ab") + edge("bc", "", attvalues(2)), "", WEIGHT), [("a", "b", 4), ("b", "c", 2)]),
        (gexf(edge("ab", 'start="3" end="7"'), address="http://www.gephi.org/gexf"), [("a", "b", 1)]),
        (graphml(edge("ab", 'directed="true"') + edge("bc")), BOTH_WAYS),
        (graphml(edge("ab") + edge("bc", 'directed="false"'), "directed"), BOTH_WAYS),
        (graphml(edge("ab", 'id="e"', '<data key="weight"> 2 </data>') * 2), [("a", "b", 2)] * 2),
        (graphml(edge("ab", "", '<data key="key">x</data>') * 2), [("a", "b", 1)] * 2),
    ],
    ids=lambda value: "",
)
def test_edges_keep_their_own_direction_and_weight(save, text, expected):
    assert triples(read_edges(save(text))) == expected


def test_an_undirected_fact_among_directed_ones_holds_both_ways(save):
    likes, knows = (f'<data key="relation">{name}</data>' for name in ("likes", "knows"))
    path = save(graphml(edge("ab", 'directed="true"', likes) + edge("bc", "", knows)))
    assert facts(read_edges(path)) == [("a", "likes", "b"), ("b", "knows", "c"), ("c", "knows", "b")]


def test_the_labels_that_yed_draws_may_be_the_ids(save):
    shape = '<y:ShapeNode xmlns:y="y"><y:NodeLabel>{}</y:NodeLabel></y:ShapeNode>'
    drawn = '<node id="{}"><data key="d">' + shape + "</data></node>"
    nodes = "".join(drawn.format(*names) for names in (("a", "Ann"), ("b", "Bo")))
    assert triples(read_edges(save(graphml(edge("ab"), nodes=nodes)), {"Ann"})) == [("Ann", "Bo", 1)]


def test_two_sides_by_an_attribute_or_by_every_direction(save):
    sides = {"a": "false", "b": "true", "c": "false"}
    nodes = "".join(
        f'<node id="{node}"><data key="bipartite">{side}</data></node>' for node, side in sides.items()
    )
    mixed = edge("ab", 'directed="true"') + edge("bc")
    edges = read_edges(save(graphml(mixed, nodes=nodes)), options=EdgeOptions(two_sided=True))
    assert triples(edges) == [((0, "a"), (1, "b"), 1), ((0, "c"), (1, "b"), 1)]
    with pytest.raises(InputError, match="does not tell its two sides apart"):
        read_edges(save(graphml(mixed)), options=EdgeOptions(two_sided=True))


def test_only_nodes_are_the_objects_of_facts_and_each_fact_counts_once(save):
    lines = ['VERSION "1.2"', "<x:a> <x:doubts> <<( <x:a> <x:to> <x:c> )>> ."]
    lines += ["<x:a> <x:to> <x:b> <x:graph1> .", "<x:a> <x:to> <x:b> <x:graph2> ."]
    assert facts(read_edges(save("\n".join(lines)))) == [("x:a", "x:to", "x:b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (gexf(edge("ab", "", attvalues(2, 3)), "", WEIGHT), "'weight' changes over time"),
        (graphml('<edge source="a"/>'), "<edge> lacks its 'target'"),
        (graphml('<hyperedge><endpoint node="a"/></hyperedge>'), "hyperedges"),
        ("@prefix x: <http://example.org/> .\nx:a x:to x:b .\n", "Turtle.*Convert it to N-Triples"),
        ("<x:a> <x:to> <x:b> ;\n <x:to> <x:c> .\n", "Turtle.*Convert it to N-Triples"),
        ('<rdf:RDF xmlns:rdf="x:"></rdf:RDF>', "RDF/XML.*Convert it to N-Triples"),
        ('<x:a> <x:name> "Ann" .\n', "no triple whose object is a node"),
    ],
    ids=lambda value: "",
)
def test_what_cannot_be_read_is_named(save, text, message):
    with pytest.raises(InputError, match=message):
        read_edges(save(text))
