"""The part of a graph that a solve needs: the unknown nodes and their neighbours."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..kernels import searches
from ..kernels.choice import uses_kernels
from ..utils.waits import ids_of
from .csr import CsrMatrix
from .graph import Graph, components

_SPREADING_STEPS = 6


@dataclass(frozen=True)
class Region:
    """Nodes are numbered by their place in `nodes`.

    The unknown nodes come first, then the known ones next to several of them, then the other neighbours.
    Only the first two kinds, the relays, can pass anything from one unknown node to another.
    """

    nodes: Tensor
    rows: CsrMatrix  # [unknown, nodes]
    to_relays: CsrMatrix  # [unknown, relays]
    from_unknown: CsrMatrix  # Its transpose.

    @classmethod
    def around(cls, unknown: Tensor, rows: CsrMatrix) -> "Region":
        """The region of the ids `unknown`, given their `rows` of the adjacency matrix."""
        number = _numbered_by_kernel if uses_kernels(rows.device.type) else _numbered
        nodes, rows, to_relays = number(unknown, rows)
        return cls(nodes, rows, to_relays, rows.transposed().top(to_relays.num_cols, len(to_relays.col)))

    @classmethod
    def of(cls, graph: CsrMatrix, unknown: Tensor) -> "Region":
        return cls.around(unknown, graph.take(unknown))

    @classmethod
    def whole(cls, graph: Graph) -> "Region":
        return cls(torch.arange(graph.num_nodes, device=graph.device), graph, graph, graph)

    @classmethod
    def apart(cls, size: int, device: torch.device) -> "Region":
        """Unknown nodes with no edge between them."""
        rowptr = torch.zeros(size + 1, dtype=torch.long, device=device)
        return cls.whole(Graph(rowptr, rowptr[:0], None))

    @property
    def size(self) -> int:
        """The number of unknown nodes."""
        return self.rows.num_rows

    @property
    def is_whole(self) -> bool:
        return isinstance(self.rows, Graph)

    @property
    def unknown(self) -> Tensor:
        return self.nodes[: self.size]

    def groups(self) -> Tensor:
        """For each unknown node, the first one that the solve couples it to, however indirectly."""
        edges = self.to_relays
        return components(edges.row, edges.col, edges.num_cols)[: self.size]

    def reached(self) -> Tensor:
        """Which unknown nodes have a path to a known one."""
        everyone = torch.ones(self.size, dtype=torch.bool, device=self.rows.device)
        return everyone.index_fill(0, self.unreached(everyone), False)

    def unreached(self, asked: Tensor) -> Tensor:
        """The places of those that have none, and that the mask `asked` marks."""
        rows, size, device = self.rows, self.size, self.rows.device
        if rows.weight is not None and rows.weight.requires_grad:  # Such a graph keeps its zeros.
            rows = rows.with_entries(*ids_of(rows.weight > 0)).with_weight(None)
            return Region.around(torch.arange(size, device=device), rows).unreached(asked)
        if device.type != "cpu":  # A few steps of spreading nearly always settle it, with one wait.
            paths = (torch.arange(rows.num_cols, device=device) >= size).float()
            for _ in range(_SPREADING_STEPS):
                before, paths = paths, paths.index_add(0, rows.row, paths[rows.col])
            found, unsettled = ids_of(asked & (paths[:size] == 0), (before == 0) & (paths > 0))
            if len(unsettled) == 0:
                return found
        touches = rows.rowptr.diff() > self.from_unknown.rowptr[: size + 1].diff()
        if uses_kernels(device.type):
            arrays = (part.numpy() for part in (self.from_unknown.rowptr, self.from_unknown.col, touches))
            return ids_of(asked & torch.from_numpy(searches.unreached(*arrays)))[0]
        (doubtful,) = ids_of(~touches)
        edges = rows.take(doubtful)
        part = components(doubtful[edges.row], edges.col, size)
        return ids_of(asked & ~torch.zeros_like(touches).index_fill_(0, part[touches], True)[part])[0]

    def among_unknown(self) -> CsrMatrix:
        return self.from_unknown.top(self.size, int(self.from_unknown.rowptr[self.size]))


def _numbered(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    """A region's `nodes`, `rows` and `to_relays`."""
    links = rows.col.new_zeros(rows.num_cols).index_add_(
        0, rows.col, rows.col.new_ones(1).expand_as(rows.col)
    )
    links.index_fill_(0, unknown, -1)
    shared, private, relayed = ids_of(links > 1, links == 1, links[rows.col] != 1)
    nodes = torch.cat([unknown, shared, private])
    places = links.index_copy_(0, nodes, torch.arange(len(nodes), device=rows.device))[rows.col]
    rows = rows.with_columns(places, len(nodes))
    kept = rows.with_entries(relayed)
    return nodes, rows, kept.with_columns(kept.col, len(unknown) + len(shared))


def _numbered_by_kernel(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    col = rows.col.contiguous().numpy()
    # NumPy asks the system for huge pages, and Numba does not.
    links, places = np.zeros(rows.num_cols, np.int32), np.empty_like(col)
    nodes = np.empty(min(len(unknown) + len(col), rows.num_cols), np.int64)
    nodes[: len(unknown)] = unknown.numpy()
    relays, size = searches.number(col, len(unknown), links, nodes, places)
    rows = rows.with_columns(torch.from_numpy(places), size)
    kept = rows.take(keep=torch.from_numpy(np.arange(size) < relays))
    return torch.from_numpy(nodes[:size]), rows, kept.with_columns(kept.col, relays)
