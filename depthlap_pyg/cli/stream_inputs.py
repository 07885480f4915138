"""Files as the arguments of an open stream, whether its nodes go by name or by id."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError, warn
from ..io.ids import read_listed
from ..io.read import read_vectors
from ..named.matching import take_rows
from ..named.mismatch import Ends, respelled_ids
from ..named.records import SIDES, NamedEdges, SideId, VectorOptions, Vectors, find_rows, shown
from ..stream import NodeStream
from ..stream.names import own_name, side_of
from ..stream.node_stream import state_of
from ..stream.suitability import is_misnumbered
from .inputs import InputFiles, Say

_LASTING = re.compile("negative_weights|encoding|(target_)?feature_(id_column|columns)")

# Ways to read a file of edges, as `NamedEdges.reading` has them.
_ANY_LIST: dict[str, Any] = {"layout": "list"}
_FACTS = {"columns": ["", "", ""], "endpoints": [0, 2], "weights": None, "relations": 1}
_WEIGHTED = {"columns": ["", "", ""], "endpoints": [0, 1], "weights": 2, "relations": None}

_FEWEST_EDGES_PER_NODE = 0.25  # A smaller batch is not worth comparing with the stream's whole graph.

Tables = Vectors | tuple[Vectors | None, Vectors | None] | None  # A pair is for two sides.


def lasting_flags(flags: dict[str, Any], tables: Sequence[Vectors]) -> dict[str, Any]:
    """Return those flags of `create` that hold for later files too, with each table's first id."""
    lasting = {name: value for name, value in flags.items() if value and _LASTING.fullmatch(name)}
    for name, table in zip(("first_id", "target_first_id"), tables, strict=False):
        lasting[name] = table.first_id
    return lasting


class StreamFiles:
    """The files that a command's `flags` name, read as those that the stream was created from."""

    def __init__(self, say: Say, stream: NodeStream, flags: dict[str, Any]) -> None:
        if (flags.get("target_features") or flags.get("target_vectors")) and not stream.two_sided:
            raise InputError(
                "This stream has one side, and a flag with --target- is for a second. Drop that."
            )
        self._say = say
        self._stream = stream
        self._state = state_of(stream)
        self._first_reading = self._state.forms.get("edges", _ANY_LIST)
        given = {name: value for name, value in flags.items() if value is not None}
        self._flags = self._first_reading.get("flags", {}) | given
        self._files = self._input_files()

        names = stream.names
        self._by_name = names is not None
        self._names: Sequence[Any] = range(stream.num_nodes) if names is None else names  # By id.
        self._texts = {str(name) for name in self._names if name is not None}
        self._as_in_files = set(map(own_name, self._texts)) if stream.two_sided else self._texts

    def graph(self, signed: bool = False) -> NamedEdges:
        """Read --edges by the columns that `create` read, or else by the usual three for such a stream.

        If `signed`, the edges' numbers may be negative, as ratings always may.
        """
        state = self._state
        signed = signed or state.rated
        if self._flags.get("weights") or self._flags.get("relations"):
            return self._read_graph(_ANY_LIST, signed)
        has_numbers = state.rated or len(state.store.weights) > 0
        if "columns" not in self._first_reading and (state.typed or has_numbers):
            usual = _FACTS if state.typed else _WEIGHTED
            with suppress(InputError):
                return self._read_graph(self._first_reading | usual, signed)
        return self._read_graph(self._first_reading, signed)

    def tables(self) -> Tables:
        """Read --vectors, and --target-vectors if there are two sides."""
        return self._for_the_sides(self._files.table(0), self._files.table(1))

    def features(self) -> Tables:
        """Read --features, and --target-features if there are two sides."""
        return self._for_the_sides(self._files.feature_table(0), self._files.feature_table(1))

    def new_names(self, graph: NamedEdges) -> list[str]:
        """Return the names in a graph that the stream does not have."""
        return [name for name in map(str, graph.ids) if name not in self._texts]

    def check_spelling(self, graph: NamedEdges, refuses: bool) -> None:
        """Warn of new names that are old ones spelled otherwise, such as "Ann" for "ann".

        If it `refuses`, raise `InputError` instead where they look like a mistake rather than chance.
        """
        old = [*self._texts]
        [ends] = Ends.by_side(graph, 1)
        suspicion = respelled_ids(old, "the stream", ends, find_rows(map(str, graph.ids), old))
        if suspicion is None:
            return
        if refuses and suspicion.is_grave:
            raise InputError(
                f"{suspicion.sentence} Spell them as the stream does, or pass --force if they are new nodes."
            )
        warn(suspicion.sentence)

    def check_numbering(self, graph: NamedEdges) -> None:
        """Refuse a graph that says nothing about the stream's rows, if the graph of its fit did."""
        if is_misnumbered(self._state, graph.index, self._ids_of(graph)):
            raise InputError(
                f"{graph.origin} says nothing about the stream's vectors, though its own graph does. "
                "Check that it numbers the nodes as the stream does. If it does, pass --force."
            )

    def check_only_arrivals(self, graph: NamedEdges) -> None:
        """Refuse the whole grown graph, which `embed` takes. Here each old edge would count twice."""
        if self._state.rated:  # A rating that arrives again does no harm.
            return
        size = len(self._names)
        ends = self._ids_of(graph)[graph.index]
        between_old = ends[:, (ends >= 0).all(0)]
        if between_old.shape[1] < _FEWEST_EDGES_PER_NODE * size:
            return
        stored_edges, _ = self._stream.edges()
        stored = _distinct_pairs(stored_edges.numpy(), size)
        if 2 * np.isin(stored, _distinct_pairs(between_old, size)).sum() > len(stored):
            raise InputError(
                f"{graph.origin}: has most of the edges that the stream has, which would count twice. "
                "Pass only those that have arrived, or give a --batch-id if they did arrive again."
            )

    def edges(self, graph: NamedEdges) -> dict[str, Any]:
        """Return the arguments with which `NodeStream.remove_edges` takes a graph."""
        if self._by_name:
            return {"edge_index": graph}
        ids = _numbers(graph.ids, graph.origin)
        arguments: dict[str, Any] = {"edge_index": torch.from_numpy(ids[graph.index])}
        if graph.relation is not None:
            arguments["edge_type"] = _numbers(graph.relation_names, graph.origin, "relation")[graph.relation]
        return arguments

    def batch(self, graph: NamedEdges, node_types: Path | None) -> dict[str, Any]:
        """Return the arguments with which `NodeStream.add` takes a graph, --features and --node-types."""
        arguments = self.edges(graph)
        types = None if node_types is None else self._read_types(node_types)
        features = self.features()
        for table in features if isinstance(features, tuple) else [features]:
            if table is not None and table.ids is None:
                raise InputError(f"{table.origin}: has no ids. Give each row the id of its node.")
        if self._by_name:
            return arguments | {"features": features, "node_type": types}

        # A repeat cannot tell from the edges which nodes were new, but the features and types list them.
        if isinstance(features, Vectors):
            arguments["features"] = take_rows(features.x, self._order_of(features.row_ids, features.origin))
        if types is not None:
            arguments["node_type"] = np.array(list(types.values()))[
                self._order_of(list(types), str(node_types))
            ]
        return arguments | {"edge_weight": graph.weight}

    def nodes(self, names: Sequence[str], path: Path | None, side: str | None) -> list[str] | ndarray:
        """Return the distinct nodes that were named or are listed in a file, as the stream calls them."""
        if path is not None:
            names = [
                *names,
                *read_listed(path, self._as_in_files, self._files.id_column, self._files.encoding),
            ]
        if side:
            if not self._stream.two_sided:
                raise InputError("--side is for two sides, and this stream has one. Leave it out.")
            names = [f"{side}:{name}" for name in names]
        if self._stream.two_sided and not all(side_of(name) in SIDES for name in names):
            raise InputError(
                "This stream has two sides. Say which the nodes are on: --side source or target."
            )
        return list(dict.fromkeys(names)) if self._by_name else np.unique(_numbers(names, "The list"))

    def _ids_of(self, graph: NamedEdges) -> ndarray:
        """Return the stream's id for each of a graph's names, or -1 for a name that it does not have."""
        return find_rows(map(str, graph.ids), self._names)

    def _input_files(self, like: dict[str, Any] | None = None) -> InputFiles:
        return InputFiles(self._say, like=like, two_sided=self._stream.two_sided or None, **self._flags)

    def _read_graph(self, like: dict[str, Any], signed: bool) -> NamedEdges:
        """Read --edges as a file was read whose `NamedEdges.reading` is `like`."""
        assert self._files.edges
        graph = self._input_files(like).graph(self._files.edges, self._as_in_files, signed)
        whole = [_without_zero_decimals(name) for name in graph.ids]
        if whole != list(graph.ids) and all(map(str.isdecimal, self._as_in_files)):
            graph.ids = whole
            self._say("  note: read ids such as 5.0 as 5, since the stream's are whole numbers")
        return graph

    def _for_the_sides(self, first: Vectors | None, second: Vectors | None) -> Tables:
        if self._stream.two_sided and (first or second):
            return first, second
        return first

    def _read_types(self, path: Path) -> dict[Hashable, int]:
        """Return the type of each node in a file of two columns."""
        table = read_vectors(path, VectorOptions(id_column="1", encoding=self._files.encoding, features=True))
        if table.ids is None or table.x.shape[1] != 1 or (table.x % 1).any():
            raise InputError(f"{path}: must have two columns, a node and the number of its type.")
        return dict(zip(table.ids, map(int, table.x[:, 0]), strict=True))

    def _order_of(self, ids: Sequence[Hashable], origin: str) -> ndarray:
        """Return the order that sorts a file's ids, which must be a run of numbers that can be new nodes."""
        numbers = _numbers(ids, origin)
        has_gaps = np.ptp(numbers) >= len(numbers)
        if has_gaps or not 0 < numbers.min() <= self._stream.num_nodes:
            raise InputError(
                f"{origin}: must list the new nodes, all and no others. This stream goes by number, and the "
                f"next is {self._stream.num_nodes}."
            )
        return numbers.argsort()


def _numbers(ids: Sequence[Hashable], origin: str, noun: str = "node") -> ndarray:
    """Return the ids of nodes or relations in the file `origin` as integers, for a stream without names."""
    for name in ids:
        if not re.fullmatch("[0-9]{1,18}", str(name)):
            raise InputError(
                f"{origin}: has the {noun} {shown(name)}, but this stream goes by number. Use its ids."
            )
    return np.array([int(str(name)) for name in ids], np.int64)


def _distinct_pairs(edges: ndarray, num_nodes: int) -> ndarray:
    """Return one number for each distinct pair of nodes that [2, E] edges join, in either direction."""
    return np.unique(edges.min(0) * num_nodes + edges.max(0))


def _without_zero_decimals(name: Hashable) -> Hashable:
    """Return "5" for "5.0", which is how a frame with a gap writes whole numbers, and other names as is."""
    if isinstance(name, SideId):
        return SideId(name.side, _without_zero_decimals(name.name))
    return re.sub(r"^([0-9]+)\.0*$", r"\1", name) if isinstance(name, str) else name
