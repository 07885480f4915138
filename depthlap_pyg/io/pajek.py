"""Pajek's networks.

NetworkX's reader takes a list of neighbours for a weighted edge, and drops odd weights.
"""

from typing import TYPE_CHECKING

from . import limits
from .cells import with_plain_minus
from .delimiters import SPACES
from .source import Source
from .text import Row, TextFile

if TYPE_CHECKING:
    from networkx import MultiDiGraph

_SECTIONS = ("network", "arcs", "edges", "arcslist", "edgeslist", "matrix")


def parse_pajek(source: Source, graph: "MultiDiGraph") -> None:
    """Fill an empty graph with the file's network.

    A node is its number as text, and has its name as "label".
    """
    text = TextFile(source)
    text.delimiter = SPACES
    parser = _Parser(source, graph)
    for row in text.rows():
        if row.cells[0].startswith("*"):
            parser.begin_section(row)
        else:
            parser.add(row)


class _Parser:
    """Adds each row to the graph, according to the section that it stands in."""

    def __init__(self, source: Source, graph: "MultiDiGraph") -> None:
        self._source = source
        self._graph = graph
        self._section = ""
        self._first_side_size = 0
        """In a two-mode network, how many of the vertices are of the first kind. Otherwise 0."""
        self._relation_number = ""
        """That of the current section, if it has one."""
        self._name_of_relation: dict[str, str] = {}
        self._matrix_rows = 0

    def begin_section(self, row: Row) -> None:
        """Take a heading, such as `*Vertices 5 2` or `*Arcs :1 "likes"`."""
        heading, *arguments = row.cells
        self._section = heading.removeprefix("*").lower()
        self._matrix_rows = 0
        self._relation_number = ""
        if arguments and arguments[0].startswith(":"):
            self._relation_number = arguments[0].removeprefix(":")
            self._name_of_relation.setdefault(self._relation_number, arguments[-1].lstrip(":"))
        if self._section == "vertices" and len(self._graph) == 0:
            self._add_vertices(*(int(word) for word in arguments[:2] if word.isdecimal()))
        elif self._section not in _SECTIONS:
            raise self._source.fault(f"the section {heading} is not read. Save the network alone.", row.line)

    def _add_vertices(self, count: int = 0, first_side_size: int = 0) -> None:
        """Add the vertices 1 to `count`. In a two-mode network, the first `first_side_size` are one side."""
        file_size = self._source.parts[0].stat().st_size
        limits.check_nodes(count, file_size, self._source.name)
        self._first_side_size = first_side_size
        for number in range(1, count + 1):
            side = number > first_side_size if first_side_size else None
            self._graph.add_node(str(number), label=number, bipartite=side)

    def add(self, row: Row) -> None:
        """Take a row that names a vertex or gives edges. `2: 1 3` is an edge of relation 2."""
        graph = self._graph
        cells = row.cells
        relation = self._relation_number
        if cells[0].endswith(":") and len(cells) > 1:
            relation = cells[0].removesuffix(":")
            cells = cells[1:]
        attributes = {"relation": self._name_of_relation.get(relation, relation)} if relation else {}
        node, *rest = cells

        if self._section == "vertices" and node in graph:
            graph.nodes[node]["label"] = rest[0] if rest else node
        elif self._section == "matrix" and self._is_next_matrix_row(cells):
            self._add_matrix_row(cells, attributes)
        elif self._section.endswith("list") and all(cell in graph for cell in cells):
            graph.add_edges_from(((node, neighbour) for neighbour in rest), **attributes)
        elif self._section in ("arcs", "edges") and rest and node in graph and rest[0] in graph:
            target, *options = rest
            if options and not options[0].isalpha():  # A word begins a style, such as `c Blue`.
                attributes["weight"] = with_plain_minus(options[0])
            graph.add_edge(node, target, **attributes)
        else:
            raise self._source.fault("expected the numbers of vertices that *Vertices declares.", row.line)

    def _is_next_matrix_row(self, cells: list[str]) -> bool:
        """Tell whether the matrix lacks a row, and these cells fit.

        With two modes, its columns are the second.
        """
        num_rows = self._first_side_size or len(self._graph)
        num_columns = len(self._graph) - self._first_side_size
        return self._matrix_rows < num_rows and len(cells) == num_columns

    def _add_matrix_row(self, cells: list[str], attributes: dict[str, str]) -> None:
        """Add an edge with these attributes for each entry of the matrix's next row that is not 0."""
        self._matrix_rows += 1
        for target, cell in enumerate(cells, self._first_side_size + 1):
            weight = float(with_plain_minus(cell))
            if weight:
                self._graph.add_edge(str(self._matrix_rows), str(target), weight=weight, **attributes)
