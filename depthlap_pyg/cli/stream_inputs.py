"""Files as the arguments of an open stream, whether its nodes go by name or by id."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError, warn
from ..io.ids import read_listed
from ..io.read import read_vectors
from ..named.matching import Matched, find_rows, take_rows
from ..named.mismatch import respelled
from ..named.records import SIDES, NamedEdges, SideId, VectorOptions, Vectors, shown
from ..stream import NodeStream
from ..stream.node_stream import state_of
from .inputs import InputFiles, Say
from .stream_outputs import own_name

_LASTING = re.compile("negative_weights|encoding|(target_)?feature_(id_column|columns)")
_FACTS = {"columns": [""] * 3, "endpoints": [0, 2], "weights": None, "relations": 1}
_WEIGHTED = {"columns": [""] * 3, "endpoints": [0, 1], "weights": 2, "relations": None}


def lasting_flags(flags: dict[str, Any], matched: Matched) -> dict[str, Any]:
    """Those of `create` that hold for later files too."""
    first_ids = zip(
        ("first_id", "target_first_id"), (table.first_id for table in matched.tables), strict=False
    )
    return {name: value for name, value in flags.items() if value and _LASTING.fullmatch(name)} | dict(
        first_ids
    )


class StreamFiles:
    def __init__(self, say: Say, stream: NodeStream, flags: dict[str, Any]) -> None:
        if (flags.get("target_features") or flags.get("target_vectors")) and not stream.two_sided:
            raise InputError(
                "This stream has one side, and a flag with --target- is for a second. Drop that."
            )
        self.state, names = state_of(stream), stream.names
        self.like = self.state.forms.get("edges", {"layout": "list"})
        flags = self.like.get("flags", {}) | {
            name: value for name, value in flags.items() if value is not None
        }
        self.read = partial(InputFiles, say, two_sided=stream.two_sided or None, **flags)
        self.files, self.has_flags = self.read(), bool(flags.get("weights") or flags.get("relations"))
        self.stream, self.by_name = stream, names is not None
        self.names: Sequence[Any] = range(stream.num_nodes) if names is None else names
        self.texts = {str(name) for name in self.names if name is not None}
        self.known = set(map(own_name, self.texts)) if stream.two_sided else self.texts

    def graph(self, signed: bool = False) -> NamedEdges:
        """By the columns that `create` read. Without those, by the usual three of the stream's kind."""
        state, like = self.state, {"layout": "list"} if self.has_flags else self.like
        usual = _FACTS if state.typed else _WEIGHTED if state.rated or len(state.store.weights) else {}
        read = partial(self._graph, signed or state.rated)
        if usual and "columns" not in like and not self.has_flags:
            with suppress(InputError):
                return read(like | usual)
        return read(like)

    def _graph(self, signed: bool, like: dict[str, Any]) -> NamedEdges:
        assert self.files.edges
        graph = self.read(like=like).graph(self.files.edges, self.known, signed)
        if (whole := [*map(_whole, graph.ids)]) != [*graph.ids] and all(map(str.isdecimal, self.known)):
            graph.ids = whole
            self.files.say("  note: read ids such as 5.0 as 5, since the stream's are whole numbers")
        elif twins := respelled(self.new(graph), [*self.texts], graph.origin, "the stream"):
            warn(f"Suspected mismatch: {twins}")
        return graph

    def tables(self) -> Any:
        return self._by_side([self.files.table(side) for side in (0, 1)])

    def features(self) -> Any:
        return self._by_side([self.files.feature_table(side) for side in (0, 1)])

    def _by_side(self, tables: list[Vectors | None]) -> Any:
        return tuple(tables) if self.stream.two_sided and any(tables) else tables[0]

    def new(self, graph: NamedEdges) -> list[str]:
        return [name for name in map(str, graph.ids) if name not in self.texts]

    def check_only_arrivals(self, graph: NamedEdges) -> None:
        """`embed` takes the whole grown graph. Here that would count each old edge twice."""
        index = find_rows(map(str, graph.ids), self.names)[graph.index]
        index, size = index[:, (index >= 0).all(0)], len(self.names)
        # A rating that arrives again does no harm.
        if (
            4 * index.shape[1] >= size and not self.state.rated
        ):  # Fewer are not worth a pass over the stream's graph.
            stored = self.stream.edges()[0].numpy()
            listed, stored = (np.unique(ends.min(0) * size + ends.max(0)) for ends in (index, stored))
            if 2 * np.isin(stored, listed).sum() > len(stored):
                raise InputError(
                    f"{graph.origin}: has most of the edges that the stream has, which would count twice. "
                    "Pass only those that have arrived, or give a --batch-id if they did arrive again."
                )

    def edges(self, graph: NamedEdges) -> dict[str, Any]:
        """The arguments of `remove_edges`."""
        if self.by_name:
            return {"edge_index": graph}
        edges = {"edge_index": torch.from_numpy(self._numbers(graph.ids, graph.origin)[graph.index])}
        if graph.relation is None:
            return edges
        return edges | {
            "edge_type": self._numbers(graph.relation_names, graph.origin, "relation")[graph.relation]
        }

    def batch(self, graph: NamedEdges, node_types: Path | None) -> dict[str, Any]:
        """The arguments of `add`."""
        batch, types, features = self.edges(graph), self._types(node_types), self.features()
        for table in filter(None, features if isinstance(features, tuple) else [features]):
            if table.ids is None:
                raise InputError(f"{table.origin}: has no ids. Give each row the id of its node.")
        if self.by_name:
            return batch | {"features": features, "node_type": types}
        # A repeat cannot tell from the edges which nodes were new, but the features and types list them.
        if features is not None:
            batch["features"] = take_rows(features.x, self._in_order(features.ids, features.origin))
        if types is not None:
            batch["node_type"] = np.array(list(types.values()))[self._in_order(list(types), str(node_types))]
        return batch | {"edge_weight": graph.weight}

    def nodes(self, names: Sequence[str], path: Path | None, side: str | None) -> Any:
        if path is not None:
            names = [*names, *read_listed(path, self.known, self.files.id_column, self.files.encoding)]
        if side and not self.stream.two_sided:
            raise InputError("--side is for two sides, and this stream has one. Leave it out.")
        if self.stream.two_sided and not side and not all(name.partition(":")[0] in SIDES for name in names):
            raise InputError(
                "This stream has two sides. Say which the nodes are on: --side source or target."
            )
        names = [f"{side}:{name}" for name in names] if side else names
        return list(dict.fromkeys(names)) if self.by_name else np.unique(self._numbers(names, "The list"))

    def _types(self, path: Path | None) -> dict[Hashable, int] | None:
        if path is None:
            return None
        table: Vectors = read_vectors(path, VectorOptions("1", encoding=self.files.encoding, features=True))
        if table.ids is None or table.x.shape[1] != 1 or (table.x % 1).any():
            raise InputError(f"{path}: must have two columns, a node and the number of its type.")
        return dict(zip(table.ids, map(int, table.x[:, 0]), strict=True))

    def _in_order(self, ids: Sequence[Hashable], origin: str) -> np.ndarray:
        numbers = self._numbers(ids, origin)
        if np.ptp(numbers) >= len(numbers) or not 0 < numbers.min() <= self.stream.num_nodes:
            raise InputError(
                f"{origin}: must list the new nodes, all and no others. This stream goes by number, and the "
                f"next is {self.stream.num_nodes}."
            )
        return numbers.argsort()

    @staticmethod
    def _numbers(ids: Sequence[Hashable], origin: str, noun: str = "node") -> np.ndarray:
        for name in ids:
            if not re.fullmatch("[0-9]{1,18}", str(name)):
                raise InputError(
                    f"{origin}: has the {noun} {shown(name)}, but this stream goes by number. Use its ids."
                )
        return np.array([int(str(name)) for name in ids], np.int64)


def _whole(name: Any) -> Any:
    """Without the decimals that a frame with a gap gives to whole numbers."""
    if isinstance(name, SideId):
        return SideId(name.side, _whole(name.name))
    return re.sub(r"^([0-9]+)\.0*$", r"\1", name) if isinstance(name, str) else name
