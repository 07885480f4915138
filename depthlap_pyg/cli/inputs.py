"""The files that a command's flags name: read, summarised, and matched by id, which alone needs torch."""

from collections.abc import Callable, Hashable, Set
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import scipy.sparse

from ..errors import InputError
from ..io.forms import NamesLayout
from ..io.ids import read_listed
from ..io.names import read_names
from ..io.orientation import seems_transposed
from ..io.read import read_edges, read_vectors
from ..named.matching import known_ids, no_table
from ..named.mismatch import Ends, sign_of_swap
from ..named.records import (
    SIDES,
    EdgeOptions,
    NamedEdges,
    SideId,
    VectorOptions,
    Vectors,
    checked_vectors,
    counted,
    find_rows,
)

if TYPE_CHECKING:
    from torch import Tensor

    from ..data.embedded_graph import EmbeddedGraph

Say = Callable[[str], None]
"""Prints a line of the summary."""

_SOURCES = 0
_TARGETS = 1
_BOTH_SIDES = (_SOURCES, _TARGETS)


class InputFiles:
    """Reads the files of one command, and says what it found in each.

    `flags` are the command's arguments as click names them, such as `target_vectors`. A `side` is 0 for the
    only table or that of the sources, and 1 for that of the targets. `like` is how a stream's first edges
    were read. With `in_place`, --ids-out will extend the file of --ids, so its lines and the rows that they
    give must stay.
    """

    def __init__(self, say: Say, *, like: dict | None = None, in_place: bool = False, **flags: Any) -> None:
        self.say = say
        self.edges: Path | None = flags.get("edges")
        self.encoding: str | None = flags.get("encoding")
        self.id_column: str | None = flags.get("id_column")
        self.paths = [value for value in flags.values() if isinstance(value, Path)]
        self.two_sided: bool | None = True if flags.get("target_vectors") else flags.get("two_sided")
        self.edge_reading: dict[str, Any] = {}
        """How `embedded` read the file of edges. See `NamedEdges.reading`."""
        self._has_swapped_sides = False
        self._flags = flags
        self._like = like or {}
        self._in_place = in_place
        self._names: dict[int, list[str]] = {}
        """By side, all the names that --ids or --target-ids has, which may go on past the table."""
        self._first_number_of_names: dict[int, int] = {}
        self._check_flags_go_together()

    def _check_flags_go_together(self) -> None:
        if self._own("vectors", _TARGETS) and self._flags.get("two_sided") is False:
            raise InputError("--target-vectors is a second side, which --no-two-sided denies. Drop one.")
        for flag in ("features", "refresh"):
            if self._own(flag, _TARGETS) and not self.two_sided:
                raise InputError(f"--target-{flag} goes with --target-vectors. Pass that too.")
        if any(self._own("ids", side) and not self._own("vectors", side) for side in _BOTH_SIDES):
            raise InputError("--ids goes with --vectors, and --target-ids with --target-vectors.")

    def embedded(self, device: str = "cpu") -> "EmbeddedGraph":
        """Read the tables, the graphs and the features, and join them by their ids on this `device`."""
        assert self.edges
        given = [self.table(side) for side in _BOTH_SIDES]
        first_table = given[_SOURCES] or given[_TARGETS]
        if first_table is None:
            raise InputError("Pass --vectors, or --target-vectors for a table of items alone.")
        known = known_ids(given)
        edges = self.graph(self.edges, known, signed=True)
        old_path = self._flags.get("old_edges")
        old_edges = self.graph(old_path, known, signed=True) if old_path else None
        features = [self.feature_table(side) for side in _BOTH_SIDES]
        tables = [table or no_table(first_table) for table in given]

        for side, table in [*enumerate(tables), *enumerate(features)]:
            if table:
                table.first_id = self._first_id(side, default=edges.first_id)
                if table.ids is None and (table.first_id or first_table.ids is not None):
                    self.say(f"note: {table.origin} has no ids, so its first row is node {table.first_id}")
                self._check_orientation(table, edges, side)
        if self.two_sided and not given[_TARGETS] and self._is_table_of_targets(tables, edges):
            tables.reverse()
            features.reverse()
            self._has_swapped_sides = True
        self.edge_reading = edges.reading

        from ..models.embed import checked_device
        from ..reading import by_name
        from ..reading.arguments import Arguments

        sides = slice(2 if self.two_sided else 1)
        arguments = Arguments(None, old_graph=old_edges)
        graph = by_name.joined(
            tables[sides], edges, old_edges, features[sides], arguments, checked_device(device)
        )
        if old_edges is not None and graph.edges.index.size(1) > edges.index.shape[1]:
            self.say(f"note: {edges.origin} lacks most edges of {old_edges.origin}, so they were joined")
        self._note_spare_features(features[sides], graph)
        return graph

    def refreshed(self, graph: "EmbeddedGraph") -> "Tensor":
        """Return the mask of the nodes of `graph` that --refresh and --target-refresh list."""
        from ..reading import by_name

        paths = [self._own("refresh", side) for side in range(len(graph.blocks))]
        if self._has_swapped_sides:
            paths.reverse()
        known = known_ids(block.table for block in graph.blocks) if any(paths) else set()
        lists = [read_listed(path, known, None, self.encoding) if path else None for path in paths]
        return by_name.refreshed(graph, lists, list(map(str, paths)))

    def _check_orientation(self, table: Vectors, edges: NamedEdges, side: int) -> None:
        """Refuse a table that seems to have a column for each node, unless --first-id was given."""
        if (
            not table.x.shape[0]
            or scipy.sparse.issparse(table.x)
            or self._shared("first_id", side) is not None
        ):
            return
        ends = Ends.by_side(edges, 2 if self.two_sided else 1)[side]
        if seems_transposed(table, ends, self._names.get(side, [])):
            raise InputError(
                f"{table.origin}: has {_size_of(table)}, but its columns fit the nodes of {edges.origin} "
                "better than its rows. Transpose it. If each row is a node after all, pass "
                f"{_flag('first-id', side)} with the number of the first, 0 or 1."
            )

    def _is_table_of_targets(self, tables: list[Vectors], edges: NamedEdges) -> bool:
        """Tell whether the one table that came with --two-sided is clearly that of the targets."""
        evidence = sign_of_swap(tables, edges)
        if evidence:
            self.say(f"note: {evidence} Took it for --target-vectors, so --out gets the other side")
        else:
            origin = tables[_SOURCES].origin
            self.say(f"note: took {origin} for the sources; if not, pass it as --target-vectors")
        return bool(evidence)

    def _note_spare_features(self, features: list[Vectors | None], graph: "EmbeddedGraph") -> None:
        """Count the rows of features whose nodes are in no other file."""
        for block, table in zip(graph.blocks, features, strict=True):
            num_spare = (find_rows(table.row_ids, graph.names_in(block)) < 0).sum() if table else 0
            if table and num_spare:
                rows = f"{counted(num_spare, 'row')} of {table.origin}"
                self.say(f"note: left out {rows} without a vector or an edge; an edge to itself adds a node")

    def table(self, side: int) -> Vectors | None:
        """Read a side's vectors, with their names if those are in a second file.

        Return None if it has none.
        """
        path = self._own("vectors", side)
        if not path:
            return None
        options = self._vector_options(side, "vectors", "id-column", "vector-columns")
        options = replace(options, header=self._shared("vector_header", side))
        if self._own("ids", side):
            # --id-column then speaks of the file of names.
            table = self._with_names(read_vectors(path, replace(options, id_column="none")), side, options)
        else:
            table = read_vectors(path, options)
        table.first_id = self._first_id(side, default=0)
        self._summarise_table(table)
        return table

    def _with_names(self, table: Vectors, side: int, options: VectorOptions) -> Vectors:
        """Return the table with the ids that the side's --ids gives to its rows."""
        path = self._own("ids", side)
        if table.ids is not None:
            raise InputError(f"{table.origin}: has ids of its own. Leave out {path}.")
        num_rows, num_columns = table.x.shape
        names, layout = read_names(path, num_rows, options, num_columns)
        self._names[side] = names
        self._first_number_of_names[side] = layout["first"]
        table.ids = names[:num_rows]
        table.layout += f", ids in {path}"
        if self._in_place:
            table.form["names"] = layout
            table.coming = names[num_rows:]
        else:
            table.form["names"] = layout | NamesLayout(lines=[])
        table = checked_vectors(table, options.repeated)
        if self._in_place and len(table.x) < num_rows:
            raise InputError(f"{path}: repeats a name, so --ids-out would move rows. Give each its own.")
        return table

    def feature_table(self, side: int = _SOURCES) -> Vectors | None:
        """Read a side's features. Without ids, they get the names of --ids if they have a row for each."""
        path = self._own("features", side)
        if not path:
            return None
        options = self._vector_options(side, "features", "feature-id-column", "feature-columns")
        table = read_vectors(path, replace(options, features=True))
        if table.ids is None and table.x.shape[0] == len(self._names.get(side, ())):
            table.ids = self._names[side]
            table.notes.append(f"named its rows as {self._own('ids', side)} does")
        self._summarise_table(table)
        return table

    def graph(self, path: Path, known: Set[str], signed: bool = False) -> NamedEdges:
        """Read a file of edges. `known` has the ids with a vector.

        If `signed`, negative numbers are kept, and it is left to the model to refuse them unless they are
        ratings.
        """
        flags = self._flags
        options = EdgeOptions(
            layout=flags.get("edge_layout"),
            endpoints=flags.get("endpoints"),
            weights=flags.get("weights"),
            negative=flags.get("negative_weights") or ("keep" if signed else None),
            header=flags.get("edge_header"),
            encoding=self.encoding,
            relations=flags.get("relations"),
            two_sided=self.two_sided,
            like=self._like,
        )
        graph = read_edges(path, known, options)
        for side in self._names:
            self._name_the_numbers(graph, side)

        counts = [counted(graph.index.shape[1], "edge")]
        if self.two_sided:
            counts += [counted(len(graph.names_on(side)), SIDES[side]) for side in _BOTH_SIDES]
        else:
            counts.append(counted(len(graph.ids), "node"))
        if graph.relation_names:
            counts.append(counted(len(graph.relation_names), "relation"))
        self._summarise(graph, f"{', '.join(counts)} ({graph.layout})")
        return graph

    def _name_the_numbers(self, graph: NamedEdges, side: int) -> None:
        """If the edges give a side's nodes as row numbers, replace those by the names of its --ids."""
        nodes = [str(node) for node in (graph.names_on(side) if self.two_sided else graph.ids)]
        # With --two-sided and one table, that table may be the targets'.
        may_be_swapped = self.two_sided and not self._own("vectors", _TARGETS)
        might_have_names = [*nodes, *graph.names_on(_TARGETS)] if may_be_swapped else nodes
        if not all(map(str.isdecimal, nodes)) or not set(self._names[side]).isdisjoint(might_have_names):
            return
        path = self._own("ids", side)
        first = self._first_id(side, default=max(graph.first_id, self._first_number_of_names[side]))
        name_of: dict[Hashable, Hashable] = {
            str(row): name for row, name in enumerate(self._names[side], first)
        }
        lacking = [node for node in nodes if node not in name_of]
        if lacking:
            raise InputError(
                f"{graph.origin}: has the node {lacking[0]}, but {path} names only {first} to "
                f"{first + len(name_of) - 1}. Give each name there its number, and add the new nodes."
            )
        if self.two_sided:
            name_of = {SideId(side, number): SideId(side, name) for number, name in name_of.items()}
        graph.ids = [name_of.get(node, node) for node in graph.ids]
        graph.notes.append(f"took its numbers for rows of {path}, from {first} (see --first-id)")

    def _vector_options(self, side: int, file_flag: str, id_flag: str, columns_flag: str) -> VectorOptions:
        """Return how to read the side's file `file_flag`, whose columns the other two flags choose."""
        return VectorOptions(
            id_column=self._column_choice(id_flag, side, file_flag),
            columns=self._column_choice(columns_flag, side, file_flag),
            repeated=self._shared("repeated_ids", side),
            encoding=self.encoding,
            id_flag=_flag(id_flag, side),
            columns_flag=_flag(columns_flag, side),
        )

    def _own(self, flag: str, side: int) -> Any:
        """Return the value of a flag, or for the targets that of its twin with --target-, or None."""
        name = flag.replace("-", "_")
        return self._flags.get(f"target_{name}" if side == _TARGETS else name)

    def _shared(self, flag: str, side: int) -> Any:
        """Return the side's own value of a flag.

        Without one, that of the sources holds for the targets too.
        """
        own = self._own(flag, side)
        return self._own(flag, _SOURCES) if own is None else own

    def _column_choice(self, flag: str, side: int, file_flag: str) -> str | None:
        """Return the columns that a flag names for a side.

        Two sides that are in one file share no columns.
        """
        sources = self._own(file_flag, _SOURCES)
        targets = self._own(file_flag, _TARGETS)
        is_one_file = sources and targets and sources.samefile(targets)
        return self._own(flag, side) if is_one_file else self._shared(flag, side)

    def _first_id(self, side: int, default: int) -> int:
        """Return the node of the first row of a table without ids."""
        given = self._shared("first_id", side)
        return default if given is None else given

    def _summarise_table(self, table: Vectors) -> None:
        layout = f"{table.layout}, no ids" if table.ids is None else table.layout
        self._summarise(table, f"{_size_of(table)} ({layout})")

    def _summarise(self, read: Vectors | NamedEdges, found: str) -> None:
        self.say("\n  note: ".join([f"read {read.origin}: {found}", *read.notes]))


def _flag(name: str, side: int) -> str:
    """Return a side's flag as the user types it, such as --target-id-column."""
    return f"--target-{name}" if side == _TARGETS else f"--{name}"


def _size_of(table: Vectors) -> str:
    num_rows, num_columns = table.x.shape
    return f"{counted(num_rows, 'row')} of {counted(num_columns, 'number')}"
