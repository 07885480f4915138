"""A table with its graph: the one checked form in which every entry point passes its input down."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, rows_named_by
from ..named.records import SideId, Vectors, shown
from ..utils import checks
from .edges import Edges
from .features import Features

Key = str | None  # A node type or a side, or None in a graph that has neither.

_MOST_NODE_TYPES = 1024


class Block(NamedTuple):
    """Where one node type lies in a graph's table. Its rows are zero outside its columns."""

    key: Key
    rows: slice
    columns: slice
    table: Vectors  # As the caller gave it, to hand rows back alike. It has no rows if the type had none.
    num_features: int

    def own_variance(self, variance: Tensor, width: int) -> Tensor:
        """Turn `variance`, a mean over all `width` columns of the table, into one over this type's."""
        return variance * (width / (self.columns.stop - self.columns.start))


@dataclass(frozen=True)
class EmbeddedGraph:
    """A graph of N nodes in one range of ids, with rows for the old ones. `reading.read` makes one."""

    x: Tensor  # [rows, d], real. Nodes past its end are new.
    edges: Edges
    num_nodes: int
    new_mask: Tensor | None = None  # [N], or None if no node with a row is new. Read it as `new`.
    trusted: Tensor | None = None  # [rows]: which are evidence, if the caller has said.
    features: Features | None = None  # [N, F]
    n_id: Tensor | None = None  # [N]: each node's id in `fit`. With `type_keys`, each type counts from 0.
    node_type: Tensor | None = None  # [N]
    is_complex: bool = False  # Whether the caller's table is. `x` then has two columns for each of its own.
    old_edges: Edges | None = None  # Those to fit on, if not `edges`.
    may_merge: bool = False  # Whether a model that cannot use the relations merges them, and does not refuse.
    names: Sequence[Hashable] | None = None  # [N], if nodes go by name. With two sides, each is a `SideId`.
    type_keys: Sequence[Key] = ()  # What each `node_type` stands for, if the types came with a table each.
    blocks: Sequence[Block] = ()  # One for each of those, or one for all. Two plain tensors need none.

    @classmethod
    def by_number(
        cls,
        x: Any,
        edge_index: Any,
        edge_weight: Any = None,
        new_mask: Any = None,
        *,
        features: Any = None,
        trusted: Any = None,
        num_nodes: Any = None,
        n_id: Any = None,
        node_type: Any = None,
        edge_type: Any = None,
    ) -> "EmbeddedGraph":
        """Check the arguments of `DepthLap.predict` as tensors or arrays. `edge_index` may be `Edges`."""
        x, is_complex = as_real(x)
        x = checks.table("x", x)
        device = x.device
        num_rows = x.size(0)
        edges = Edges.signed(edge_index, edge_weight, device)
        if edge_type is not None:
            edges = edges.typed(edge_type)

        lengths = {}
        if new_mask is not None:
            new_mask = checks.mask("new_mask", new_mask, device)
            lengths["new_mask"] = len(new_mask)
        if features is not None:
            features = Features.read(features, device)
            lengths["features"] = features.num_rows
        if node_type is not None:
            node_type = checks.ids("node_type", node_type, device, limit=_MOST_NODE_TYPES)
            lengths["node_type"] = len(node_type)
        if n_id is not None:
            n_id = checks.ids("n_id", n_id, device, limit=2**63 - 1)
            lengths["n_id"] = len(n_id)
        longest = max([num_rows, *lengths.values()])
        num_nodes = longest if lengths and num_nodes is None else edges.count_nodes(longest, num_nodes)
        if num_nodes < num_rows:
            raise InputError(
                f"x has {num_rows:,} rows, but num_nodes gives only {num_nodes:,} nodes. Count every node, "
                "old and new."
            )
        for name, length in lengths.items():
            checks.one_per_node(name, length, [num_nodes, num_rows] if name == "new_mask" else [num_nodes])
        edges.check_fit(num_nodes)

        if new_mask is not None:
            new_mask = torch.nn.functional.pad(new_mask[:num_rows], (0, num_nodes - num_rows), value=True)
        if trusted is not None:
            trusted = _trusted(trusted, x, num_nodes)
        return cls(x, edges, num_nodes, new_mask, trusted, features, n_id, node_type, is_complex)

    @cached_property
    def new(self) -> Tensor:
        """The mask of the nodes that are to get a row, [N]."""
        if self.new_mask is not None:
            return self.new_mask
        new = torch.ones(self.num_nodes, dtype=torch.bool, device=self.x.device)
        new[: self.x.size(0)].zero_()
        return new

    def computing(self) -> torch.autocast:
        """Return a context that keeps the table's precision under autocast."""
        return torch.autocast(self.x.device.type, enabled=False)

    def meaning(self, ratings: bool) -> "EmbeddedGraph":
        """Return the graph with its edges' numbers checked, as `ratings` or else as weights."""
        edges = self.edges.meaning(ratings)
        return self if edges is self.edges else replace(self, edges=edges)

    def fitted_nodes(self) -> Tensor:
        """Return the mask of the nodes that a fit learns from, [N]: old, or of a type without a table."""
        is_old = ~self.new
        if self.node_type is None:
            return is_old
        return is_old | ~torch.isin(self.node_type, self.node_type[is_old])

    def names_in(self, block: Block) -> Sequence[Hashable]:
        """Return the nodes of one type as the caller calls them: by name, or else by number."""
        if self.names is None:
            return range(block.rows.stop - block.rows.start)
        return [name.name if isinstance(name, SideId) else name for name in self.names[block.rows]]

    def row_name(self, row: int) -> str:
        """Return the words by which an error names a row of `x` to the caller."""
        if self.names is not None:
            return f"the vector of {shown(self.names[row])}"
        if self.node_type is None or not self.type_keys:
            return f"row {row}"
        own_type = int(self.node_type[row])
        return f"row {int((self.node_type[:row] == own_type).sum())} of {self.type_keys[own_type]!r}"

    def naming_rows(self) -> AbstractContextManager[None]:
        """Return a context in which errors use `row_name`, where a row's number would mislead."""
        return nullcontext() if self.names is None and not self.type_keys else rows_named_by(self.row_name)

    def subgraph(self, ids: Tensor, edges: Edges, old_edges: Edges | None = None) -> "EmbeddedGraph":
        """Return the nodes `ids`, which need rows in `x`, in that order, with edges that number them so."""
        by_node = {name: getattr(self, name) for name in ("x", "trusted", "n_id", "node_type")}
        return replace(
            self,
            **{name: values[ids] for name, values in by_node.items() if values is not None},
            edges=replace(edges, shape=None, end=len(ids)),
            old_edges=old_edges and replace(old_edges, shape=None, end=len(ids)),
            num_nodes=len(ids),
            new_mask=self.new[ids],
            features=self.features and self.features.take(ids),
            names=self.names and [self.names[node] for node in ids.tolist()],
            blocks=(),
        )


def as_real(x: Any) -> tuple[Any, bool]:
    """Return `x` with the two parts of each complex number side by side, and whether it was complex."""
    if isinstance(x, Tensor) and x.is_complex() and x.dim() == 2:
        return torch.view_as_real(x.resolve_conj()).flatten(1), True
    if isinstance(x, np.ndarray) and x.dtype.kind == "c" and x.ndim == 2:
        return np.ascontiguousarray(x).view(x.real.dtype), True
    return x, False


def as_complex(rows: Tensor) -> Tensor:
    """View real `rows`, [n, 2 d], as complex ones, [n, d]."""
    return torch.view_as_complex(rows.unflatten(1, (-1, 2)))


def _trusted(trusted: Any, x: Tensor, num_nodes: int) -> Tensor:
    """Return the argument `trusted` as a mask of the rows of `x`."""
    if not isinstance(trusted, str):
        return checks.mask("trusted", trusted, x.device, [len(x), num_nodes])[: len(x)]
    if trusted != "all":
        raise InputError(f"trusted must be a bool mask, 'all' or None, but is {trusted!r}.")
    return torch.ones(len(x), dtype=torch.bool, device=x.device)
