"""The files that a command's flags name: read, summarised, and matched by their ids. Needs no torch."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from ..io.ids import read_ids
from ..io.read import read_edges, read_vectors
from ..named.matching import Matched, match
from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors, counted, without_repeats

Say = Callable[[str], None]


@dataclass
class InputFiles:
    """Each field but `say` is the flag of that name. `say` prints a line of the summary."""

    say: Say
    vectors: Path | None = None
    ids: Path | None = None
    edges: Path | None = None
    old_edges: Path | None = None
    features: Path | None = None

    id_column: str | None = None
    vector_columns: str | None = None
    feature_id_column: str | None = None
    feature_columns: str | None = None
    first_id: int | None = None
    repeated_ids: str | None = None
    vector_header: bool | None = None
    edge_header: bool | None = None
    edge_layout: str | None = None
    endpoints: tuple[str, str] | None = None
    weights: str | None = None
    negative_weights: str | None = None
    encoding: str | None = None

    _names: list[str] = field(default_factory=list, init=False)
    """All that --ids has, which may go on past the table."""

    @property
    def paths(self) -> list[Path]:
        return [value for value in vars(self).values() if isinstance(value, Path)]

    def matched(self) -> Matched:
        assert self.vectors and self.edges
        table = self.table(self.vectors)
        known = set(map(str, range(len(table.x) + (self.first_id or 0)) if table.ids is None else table.ids))
        matched = match(
            table,
            self.graph(self.edges, known),
            self.graph(self.old_edges, known) if self.old_edges else None,
            self.feature_table(),
            self.first_id,
        )
        for note in matched.notes:
            self.say(f"note: {note}")
        return matched

    def table(self, path: Path) -> Vectors:
        shared = self.vector_header, self.repeated_ids, self.encoding
        options = VectorOptions(self.id_column, *shared, columns=self.vector_columns)
        table = read_vectors(path, replace(options, id_column="none") if self.ids else options)
        if self.ids:
            if table.ids is not None:
                raise InputError(f"{path}: has ids of its own. Leave out --ids.")
            self._names = read_ids(self.ids, len(table.x), options)
            layout = table.layout.replace("no ids", f"ids in {self.ids}")
            table = replace(table, ids=self._names[: len(table.x)], layout=layout)
            table = without_repeats(table, keep=self.repeated_ids)
        return self._summarised_table(table)

    def feature_table(self) -> Vectors | None:
        if not self.features:
            return None
        shared = None, self.repeated_ids, self.encoding
        options = VectorOptions(self.feature_id_column, *shared, features=True, columns=self.feature_columns)
        table = read_vectors(self.features, options)
        if table.ids is None and table.x.shape[0] == len(self._names):
            table.ids = self._names
            table.notes.append(f"named its rows as {self.ids} does")
        return self._summarised_table(table)

    def graph(self, path: Path, known: Set[str]) -> NamedEdges:
        """`known` has the ids with a vector."""
        options = EdgeOptions(
            layout=self.edge_layout,
            endpoints=self.endpoints,
            weights=self.weights,
            negative=self.negative_weights,
            header=self.edge_header,
            encoding=self.encoding,
        )
        graph = read_edges(path, known, options)
        if self._names and known.isdisjoint(graph.ids):
            self._name_the_numbers(graph)
        self._summarise(graph, f"{counted(graph.index.shape[1], 'edge')}, {counted(len(graph.ids), 'node')}")
        return graph

    def _name_the_numbers(self, graph: NamedEdges) -> None:
        """Trainers that keep the names in a file of their own list the edges by row number."""
        first = graph.first_id if self.first_id is None else self.first_id
        name_of = {str(number): name for number, name in enumerate(self._names, first)}
        if all(str(node).isdecimal() for node in graph.ids):
            if lacking := [node for node in graph.ids if node not in name_of]:
                raise InputError(
                    f"{graph.origin}: has the node {lacking[0]}, but {self.ids} names only {first} to "
                    f"{first + len(name_of) - 1}. Give each name there its number, and add the new nodes."
                )
            graph.ids = [name_of[str(node)] for node in graph.ids]
            graph.notes.append(f"took its numbers for rows of {self.ids}, from {first} (see --first-id)")

    def _summarised_table(self, table: Vectors) -> Vectors:
        rows, columns = table.x.shape
        self._summarise(table, f"{counted(rows, 'row')} of {counted(columns, 'number')}")
        return table

    def _summarise(self, read: Vectors | NamedEdges, size: str) -> None:
        self.say(f"read {read.origin}: {size} ({read.layout})")
        for note in read.notes:
            self.say(f"  note: {note}")
