"""The files that a command's flags name: read, summarised, and matched by their ids. Needs no torch."""

from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError
from ..io.ids import read_ids
from ..io.read import read_edges, read_vectors
from ..named.matching import Matched, known_ids, match
from ..named.records import (
    SIDES,
    EdgeOptions,
    NamedEdges,
    SideId,
    VectorOptions,
    Vectors,
    counted,
    without_repeats,
)
from ..named.sides import match_sides, names_on, no_table, sign_of_swap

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
    target_vectors: Path | None = None
    target_ids: Path | None = None
    target_features: Path | None = None
    two_sided: bool | None = None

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
    relations: str | None = None
    negative_weights: str | None = None
    encoding: str | None = None

    _names: dict[int, list[str]] = field(default_factory=dict, init=False)
    """By side, all that --ids or --target-ids has, which may go on past the table."""

    def __post_init__(self) -> None:
        if self.target_vectors and self.two_sided is False:
            raise InputError("--target-vectors is a second side, which --no-two-sided denies. Drop one.")
        self.two_sided = True if self.target_vectors else self.two_sided
        if (self.target_ids and not self.target_vectors) or (self.target_features and not self.two_sided):
            raise InputError("--target-ids and --target-features go with --target-vectors. Pass that too.")
        if self.ids and self.target_vectors and not self.vectors:
            raise InputError("--ids goes with --vectors. For --target-vectors, pass --target-ids.")

    @property
    def paths(self) -> list[Path]:
        return [value for value in vars(self).values() if isinstance(value, Path)]

    def matched(self) -> Matched:
        assert self.edges
        paths = self.vectors, self.target_vectors
        tables = [self.table(path, side) if path else None for side, path in enumerate(paths)]
        if (table := tables[0] or tables[1]) is None:
            raise InputError("Pass --vectors, or --target-vectors for a table of items alone.")
        known = known_ids(filter(None, tables), self.first_id or 0)
        edges = self.graph(self.edges, known)
        old_edges = self.graph(self.old_edges, known) if self.old_edges else None
        if self.two_sided:
            matched = self._matched_sides([found or no_table(table) for found in tables], edges, old_edges)
        else:
            matched = match(table, edges, old_edges, self.feature_table(), self.first_id)
        for note in matched.notes:
            self.say(f"note: {note}")
        return matched

    def table(self, path: Path, side: int = 0) -> Vectors:
        ids = self._ids_file(side)
        shared = self.vector_header, self.repeated_ids, self.encoding
        options = VectorOptions(self.id_column, *shared, columns=self.vector_columns)
        table = read_vectors(path, replace(options, id_column="none") if ids else options)
        if ids:
            if table.ids is not None:
                raise InputError(f"{path}: has ids of its own. Leave out {ids}.")
            self._names[side] = read_ids(ids, len(table.x), options)
            layout = table.layout.replace("no ids", f"ids in {ids}")
            table = replace(table, ids=self._names[side][: len(table.x)], layout=layout)
            table = without_repeats(table, keep=self.repeated_ids)
        return self._summarised_table(table)

    def feature_table(self, side: int = 0) -> Vectors | None:
        if not (path := self.target_features if side else self.features):
            return None
        shared = None, self.repeated_ids, self.encoding
        options = VectorOptions(self.feature_id_column, *shared, features=True, columns=self.feature_columns)
        table = read_vectors(path, options)
        if table.ids is None and table.x.shape[0] == len(self._names.get(side, ())):
            table.ids = self._names[side]
            table.notes.append(f"named its rows as {self._ids_file(side)} does")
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
            relations=self.relations,
            two_sided=self.two_sided,
        )
        graph = read_edges(path, known, options)
        for side in self._names:
            self._name_the_numbers(graph, side)
        counts = {"edge": graph.index.shape[1], "node": len(graph.ids)}
        if self.two_sided:
            counts = {"edge": counts["edge"], **{SIDES[s]: len(names_on(s, graph)) for s in (0, 1)}}
        if graph.relation is not None:
            counts["relation"] = len(graph.relation_names)
        self._summarise(graph, ", ".join(counted(count, noun) for noun, count in counts.items()))
        return graph

    def _matched_sides(self, tables: list[Vectors], edges: NamedEdges, old: NamedEdges | None) -> Matched:
        features = [self.feature_table(side) for side in (0, 1)]
        if not self.target_vectors:  # --two-sided does not say which column has the table.
            if evidence := sign_of_swap(tables, edges, self.first_id):
                tables, features = tables[::-1], features[::-1]
                self.say(f"note: {evidence} Took it for --target-vectors, so --out gets the other side")
            else:
                self.say(
                    f"note: took {self.vectors} for the sources; if it is not, pass it as --target-vectors"
                )
        return match_sides(tables, edges, old, features, self.first_id)

    def _ids_file(self, side: int) -> Path | None:
        return self.target_ids if side else self.ids

    def _name_the_numbers(self, graph: NamedEdges, side: int) -> None:
        """Trainers that keep the names in a file of their own list the edges by row number."""
        nodes = list(map(str, names_on(side, graph) if self.two_sided else graph.ids))
        others = names_on(1, graph) if self.two_sided and not self.target_vectors else []  # It may be theirs.
        if not all(map(str.isdecimal, nodes)) or not set(self._names[side]).isdisjoint([*nodes, *others]):
            return
        first, file = graph.first_id if self.first_id is None else self.first_id, self._ids_file(side)
        name_of: dict[Hashable, Hashable] = {
            str(at): name for at, name in enumerate(self._names[side], first)
        }
        if lacking := [node for node in nodes if node not in name_of]:
            raise InputError(
                f"{graph.origin}: has the node {lacking[0]}, but {file} names only {first} to "
                f"{first + len(name_of) - 1}. Give each name there its number, and add the new nodes."
            )
        if self.two_sided:
            name_of = {SideId(side, number): SideId(side, name) for number, name in name_of.items()}
        graph.ids = [name_of.get(node, node) for node in graph.ids]
        graph.notes.append(f"took its numbers for rows of {file}, from {first} (see --first-id)")

    def _summarised_table(self, table: Vectors) -> Vectors:
        rows, columns = table.x.shape
        self._summarise(table, f"{counted(rows, 'row')} of {counted(columns, 'number')}")
        return table

    def _summarise(self, read: Vectors | NamedEdges, size: str) -> None:
        self.say(f"read {read.origin}: {size} ({read.layout})")
        for note in read.notes:
            self.say(f"  note: {note}")
