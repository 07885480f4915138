"""The files that a command's flags name: read, summarised, and matched by their ids. Needs no torch."""

from collections.abc import Callable, Hashable, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.ids import read_listed
from ..io.names import read_names
from ..io.read import read_edges, read_vectors
from ..named import records
from ..named.matching import Matched, find_rows, known_ids, mark_refreshed, match
from ..named.records import SIDES, NamedEdges, SideId, Vectors, counted
from ..named.sides import match_sides, no_table, sign_of_swap

Say = Callable[[str], None]

_EDGE_FLAGS = {"layout": "edge_layout", "negative": "negative_weights", "header": "edge_header"}


class InputFiles:
    """`like` is as in `EdgeOptions`. `in_place` keeps the lines of --ids, and the rows that they give."""

    def __init__(self, say: Say, *, like: dict | None = None, in_place: bool = False, **flags: Any) -> None:
        self.say, self._flags, self._in_place, self._like = say, flags, in_place, like or {}
        self.edges, self.encoding, self.id_column = map(flags.get, ("edges", "encoding", "id_column"))
        self.paths = [value for value in flags.values() if isinstance(value, Path)]
        self._names: dict[int, list[str]] = {}
        """By side, all that --ids or --target-ids has, which may go on past the table."""
        has_targets = bool(self._own("vectors", 1))
        if has_targets and flags.get("two_sided") is False:
            raise InputError("--target-vectors is a second side, which --no-two-sided denies. Drop one.")
        self.two_sided = has_targets or flags.get("two_sided")
        for flag in ("features", "refresh"):
            if self._own(flag, 1) and not self.two_sided:
                raise InputError(f"--target-{flag} goes with --target-vectors. Pass that too.")
        if any(self._own("ids", side) and not self._own("vectors", side) for side in (0, 1)):
            raise InputError("--ids goes with --vectors, and --target-ids with --target-vectors.")

    def matched(self) -> Matched:
        assert self.edges
        tables = [self.table(side) for side in (0, 1)]
        if (table := tables[0] or tables[1]) is None:
            raise InputError("Pass --vectors, or --target-vectors for a table of items alone.")
        edges = self.graph(self.edges, known := known_ids(tables), signed=True)
        old_edges = self.graph(path, known, signed=True) if (path := self._own("old_edges", 0)) else None
        features = [self.feature_table(side) for side in (0, 1)]
        both = [found or no_table(table) for found in tables]
        for side, given in [*enumerate(both), *enumerate(features)]:
            if given:
                given.first_id = self._first_id(edges, side)
                if given.ids is None and (given.first_id or table.ids is not None):
                    self.say(f"note: {given.origin} has no ids, so its first row is node {given.first_id}")
        for side, given in enumerate(both):
            if path := self._own("refresh", side):
                mark_refreshed(given, read_listed(path, known, None, self.encoding), str(path))
        if self.two_sided and not tables[1]:  # --two-sided does not say which column has the table.
            if evidence := sign_of_swap(both, edges):
                both, features = both[::-1], features[::-1]
                self.say(f"note: {evidence} Took it for --target-vectors, so --out gets the other side")
            else:
                self.say(f"note: took {table.origin} for the sources; if not, pass it as --target-vectors")
        if self.two_sided:
            matched = match_sides(both, edges, old_edges, features)
        else:
            matched = match(table, edges, old_edges, features[0])
        if matched.note:
            self.say(f"note: {matched.note}")
        for side, given in enumerate(features):
            if given and (spare := (find_rows(given.row_ids, matched.names_on(side)) < 0).sum()):
                rows = f"{counted(spare, 'row')} of {given.origin}"
                self.say(f"note: left out {rows} without a vector or an edge; an edge to itself adds a node")
        return matched

    def feature_table(self, side: int = 0) -> Vectors | None:
        if not (path := self._own("features", side)):
            return None
        table = read_vectors(path, self._options(side, features=True))
        if table.ids is None and table.x.shape[0] == len(self._names.get(side, ())):
            table.ids = self._names[side]
            table.notes.append(f"named its rows as {self._own('ids', side)} does")
        return self._summarised(table)

    def graph(self, path: Path, known: Set[str], signed: bool = False) -> NamedEdges:
        """If `signed`, it is left to the model to refuse negative numbers."""
        names = ("layout", "endpoints", "weights", "negative", "header", "encoding", "relations")
        given = {name: self._own(_EDGE_FLAGS.get(name, name), 0) for name in names}
        given["negative"] = given["negative"] or ("keep" if signed else None)
        graph = read_edges(
            path, known, records.EdgeOptions(**given, two_sided=self.two_sided, like=self._like)
        )
        for side in self._names:
            self._name_the_numbers(graph, side)
        counts = {SIDES[s]: graph.names_on(s) for s in (0, 1)} if self.two_sided else {"node": graph.ids}
        counts |= {"relation": graph.relation_names} if graph.relation_names else {}
        sizes = [counted(graph.index.shape[1], "edge"), *(counted(len(v), k) for k, v in counts.items())]
        self._summarise(graph, f"{', '.join(sizes)} ({graph.layout})")
        return graph

    def _own(self, flag: str, side: int) -> Any:
        return self._flags.get("target_" * side + flag.replace("-", "_"))

    def _flag(self, flag: str, side: int, file: str = "vectors") -> Any:
        """A flag of the first side holds for the second too, but not its columns in the same file."""
        paths = [self._own(file, s) for s in (0, 1)]
        is_own = "column" in flag and all(paths) and paths[0].samefile(paths[1])
        return self._own(flag, side if is_own or self._own(flag, side) is not None else 0)

    def _first_id(self, graph: NamedEdges, side: int) -> int:
        return graph.first_id if (first := self._flag("first_id", side)) is None else first

    def _options(self, side: int, features: bool) -> records.VectorOptions:
        file, id_flag = ("features", "feature-id-column") if features else ("vectors", "id-column")
        columns_flag = f"{file[:-1]}-columns"
        return records.VectorOptions(
            id_column=self._flag(id_flag, side, file),
            columns=self._flag(columns_flag, side, file),
            header=None if features else self._flag("vector_header", side),
            repeated=self._flag("repeated_ids", side),
            encoding=self.encoding,
            features=features,
            id_flag=f"--{'target-' * side}{id_flag}",
            columns_flag=f"--{'target-' * side}{columns_flag}",
        )

    def table(self, side: int) -> Vectors | None:
        if not (path := self._own("vectors", side)):
            return None
        ids, options = self._own("ids", side), self._options(side, features=False)
        table = read_vectors(path, replace(options, id_column="none") if ids else options)
        if ids:
            if table.ids is not None:
                raise InputError(f"{path}: has ids of its own. Leave out {ids}.")
            names, layout = read_names(ids, count := len(table.x), options)
            self._names[side], table.ids, table.layout = names, names[:count], f"{table.layout}, ids in {ids}"
            table.form["names"] = layout if self._in_place else layout | {"lines": []}
            table.coming = names[count:] if self._in_place else []
            table = records.checked_vectors(table, options.repeated)
            if self._in_place and len(table.x) < count:
                raise InputError(f"{ids}: repeats a name, so --ids-out would move rows. Give each its own.")
        table.first_id = self._flag("first_id", side) or 0
        return self._summarised(table)

    def _name_the_numbers(self, graph: NamedEdges, side: int) -> None:
        """Trainers that keep the names in a file of their own list the edges by row number."""
        nodes = list(map(str, graph.names_on(side) if self.two_sided else graph.ids))
        # With --two-sided, the table may be the other side's.
        others = graph.names_on(1) if self.two_sided and not self._own("vectors", 1) else []
        if not all(map(str.isdecimal, nodes)) or not set(self._names[side]).isdisjoint([*nodes, *others]):
            return
        first, file = self._first_id(graph, side), self._own("ids", side)
        name_of: dict[Hashable, Hashable] = {str(at): n for at, n in enumerate(self._names[side], first)}
        if lacking := [node for node in nodes if node not in name_of]:
            raise InputError(
                f"{graph.origin}: has the node {lacking[0]}, but {file} names only {first} to "
                f"{first + len(name_of) - 1}. Give each name there its number, and add the new nodes."
            )
        if self.two_sided:
            name_of = {SideId(side, number): SideId(side, name) for number, name in name_of.items()}
        graph.ids = [name_of.get(node, node) for node in graph.ids]
        graph.notes.append(f"took its numbers for rows of {file}, from {first} (see --first-id)")

    def _summarised(self, table: Vectors) -> Vectors:
        size = f"{counted(table.x.shape[0], 'row')} of {counted(table.x.shape[1], 'number')}"
        self._summarise(table, f"{size} ({table.layout}{', no ids' * (table.ids is None)})")
        return table

    def _summarise(self, read: Vectors | NamedEdges, found: str) -> None:
        self.say("\n  note: ".join([f"read {read.origin}: {found}", *read.notes]))
