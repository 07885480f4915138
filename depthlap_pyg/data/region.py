"""The part of a graph that a solve needs: the unknown nodes and their neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels.compiler import uses_kernels
from ..utils.waits import ids_of
from . import region_kernels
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
        number = region_kernels.numbered if uses_kernels(rows.device.type) else _numbered
        nodes, rows, to_relays = number(unknown, rows)
        return cls(nodes, rows, to_relays, rows.transposed().top(to_relays.num_cols, len(to_relays.col)))

    @classmethod
    def of(cls, graph: CsrMatrix, unknown: Tensor) -> "Region":
        return cls.around(unknown, graph.take(unknown))

    @classmethod
    def whole(cls, graph: Graph) -> "Region":
        return cls(torch.arange(graph.num_nodes, device=graph.device), graph, graph, graph)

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
        rows = self.rows
        keeps_zeros = rows.weight is not None and rows.weight.requires_grad
        if uses_kernels(rows.device.type):
            return region_kernels.reached(_without_zeros(rows) if keeps_zeros else rows)
        inner = self.among_unknown()
        if keeps_zeros:
            rows, inner = _without_zeros(rows), _without_zeros(inner)
        reached = rows.rowptr.diff() > inner.rowptr.diff()
        doubtful = (~reached).nonzero().view(-1)
        edges = inner.take(doubtful)
        part = components(doubtful[edges.row], edges.col, self.size)
        return torch.zeros_like(reached).index_fill_(0, part[reached], True)[part]

    def unreached(self, asked: Tensor) -> Tensor:
        """The places of the unknown nodes that the mask `asked` marks and that are not `reached`."""
        edges = self.rows
        if edges.device.type != "cpu" and not (edges.weight is not None and edges.weight.requires_grad):
            # A few steps of spreading nearly always settle it, and need not wait for the device.
            paths = (torch.arange(edges.num_cols, device=edges.device) >= self.size).float()
            for _ in range(_SPREADING_STEPS):
                before, paths = paths, paths.index_add(0, edges.row, paths[edges.col])
            found, unsettled = ids_of(asked & (paths[: self.size] == 0), (before == 0) & (paths > 0))
            if len(unsettled) == 0:
                return found
        return ids_of(asked & ~self.reached())[0]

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


def _without_zeros(matrix: CsrMatrix) -> CsrMatrix:
    return matrix.with_entries(*ids_of(matrix.weights(torch.float64) > 0))
