"""Files as the arguments of an open stream, whether its nodes go by name or by id."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..io.ids import read_ids
from ..io.read import read_vectors
from ..io.source import open_source
from ..named.headers import is_id_name
from ..named.matching import find_rows, take_rows
from ..named.records import SIDES, NamedEdges, VectorOptions, Vectors, shown
from ..stream import NodeStream
from .inputs import InputFiles, Say
from .stream_outputs import own_name


class StreamFiles:
    def __init__(self, say: Say, stream: NodeStream, flags: dict[str, Any]) -> None:
        if flags.get("target_features") and not stream.two_sided:
            raise InputError("--target-features is for two sides, and this stream has one. Use --features.")
        self.files, names = InputFiles(say, two_sided=stream.two_sided or None, **flags), stream.names
        self.stream, self.by_name = stream, names is not None
        self.names: Sequence[Any] = range(stream.num_nodes) if names is None else names
        self.texts = {str(name) for name in self.names if name is not None}
        self.known = set(map(own_name, self.texts)) if stream.two_sided else self.texts

    def graph(self) -> NamedEdges:
        assert self.files.edges
        return self.files.graph(self.files.edges, self.known)

    def new(self, graph: NamedEdges) -> list[str]:
        return [name for name in map(str, graph.ids) if name not in self.texts]

    def check_only_arrivals(self, graph: NamedEdges) -> None:
        """`embed` takes the whole grown graph. Here that would count each old edge twice."""
        index = find_rows(map(str, graph.ids), self.names)[graph.index]
        index, size = index[:, (index >= 0).all(0)], len(self.names)
        if 4 * index.shape[1] >= size:  # Fewer are not worth a pass over the stream's graph.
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
        batch, types = self.edges(graph), self._types(node_types)
        features, _ = pair = self.files.feature_table(0), self.files.feature_table(1)
        for table in filter(None, pair):
            if table.ids is None:
                raise InputError(f"{table.origin}: has no ids. Give each row the id of its node.")
        if self.by_name:
            return batch | {
                "features": pair if self.stream.two_sided and any(pair) else features,
                "node_type": types,
            }
        # A repeat cannot tell from the edges which nodes were new, but the features and types list them.
        if features is not None:
            assert features.ids is not None
            batch["features"] = take_rows(features.x, self._in_order(features.ids, features.origin))
        if types is not None:
            batch["node_type"] = np.array(list(types.values()))[self._in_order(list(types), str(node_types))]
        return batch | {"edge_weight": graph.weight}

    def nodes(self, names: Sequence[str], path: Path | None, side: str | None) -> Any:
        names = [*names, *([] if path is None else self._listed(path))]
        if side and not self.stream.two_sided:
            raise InputError("--side is for two sides, and this stream has one. Leave it out.")
        if self.stream.two_sided and not side and not all(name.partition(":")[0] in SIDES for name in names):
            raise InputError(
                "This stream has two sides. Say which the nodes are on: --side source or target."
            )
        names = [f"{side}:{name}" for name in names] if side else names
        return (
            list(dict.fromkeys(names))
            if self.by_name
            else np.unique(self._numbers(names, "The list of nodes"))
        )

    def _listed(self, path: Path) -> list[str]:
        """A line is one node, unless a header or --id-column names a column. No column is guessed."""
        with open_source(path, self.files.encoding) as source:
            lines = [line for _, line in source.lines() if line.strip("\t,;")]
        cells = [cell.strip('" ') for cell in re.split("[\t,;]", lines[0])] if lines else []
        named = [cell for cell in cells if is_id_name(cell) or cell.casefold() == "name"]
        has_header = bool(named) and self.known.isdisjoint([lines[0], *cells])
        column, count = self.files.id_column, len(lines) - has_header
        if column is None and has_header and len(cells) > 1:
            if len(named) > 1:
                raise InputError(f"{path}: has several columns. Name that of the nodes with --id-column.")
            column = named[0]
        if column and column in cells and not column.isdecimal():
            count = len(lines) - 1
        if column is not None and count:
            return read_ids(path, count, VectorOptions(column, encoding=self.files.encoding))
        bare = (line if line in self.known else line.rstrip("\t,;") for line in lines[has_header:])
        return [line[1:-1].replace('""', '"') if re.fullmatch('".+"', line) else line for line in bare]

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
