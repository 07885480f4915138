"""The part of a graph that a solve needs: the unknown nodes and their neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels import gpu, searches
from ..kernels.choice import uses_kernels
from ..utils.waits import marked
from .csr import CsrMatrix
from .graph import Graph, components

_FEWEST_SPREADING_STEPS = 3
_SPREADING_STEPS = 6
_MOST_UNSIFTED = 4096  # Among so few nodes, sifting out the relays costs a GPU more launches than it saves.
_MOST_FOR_ONE_LAUNCH = 2**16  # The entries that one of a GPU's processors searches quickly.


@dataclass(frozen=True)
class Region:
    """Some unknown nodes and their neighbours, numbered by their place in `nodes`.

    The unknown nodes come first, then the known ones next to several of them, then the other neighbours.
    Only the first two kinds, the relays, can pass anything from one unknown node to another.
    """

    nodes: Tensor  # Their ids in the graph.
    rows: CsrMatrix  # [unknown, nodes]
    to_relays: CsrMatrix  # [unknown, relays]
    from_unknown: CsrMatrix  # Its transpose.

    @classmethod
    def around(cls, unknown: Tensor, rows: CsrMatrix) -> "Region":
        """The region of the ids `unknown`, given their `rows` of the adjacency matrix."""
        number = _numbered_by_kernel if uses_kernels(rows.device.type) else _numbered
        nodes, rows, to_relays = number(unknown, rows)
        # The relays come first, and a CPU's product needs the transpose of all `rows` anyway.
        from_unknown = rows.transposed().top(to_relays.num_cols, len(to_relays.col))
        return cls(nodes, rows, to_relays, from_unknown)

    @classmethod
    def of(cls, graph: CsrMatrix, unknown: Tensor) -> "Region":
        """The region of the ids `unknown` in a graph."""
        return cls.around(unknown, graph.take(unknown))

    @classmethod
    def in_few_launches(cls, graph: CsrMatrix, unknown: Tensor) -> "Region":
        """The region of the ids `unknown`. In a small graph on a GPU, all its neighbours count as relays."""
        if graph.device.type == "cpu" or graph.num_cols > _MOST_UNSIFTED:
            return cls.of(graph, unknown)
        rows = graph.take(unknown)
        is_neighbour = rows.col.new_zeros(rows.num_cols).index_fill_(0, rows.col, 1)
        nodes = torch.cat([unknown, marked(is_neighbour.index_fill_(0, unknown, 0))])
        place = is_neighbour.index_copy_(0, nodes, torch.arange(len(nodes), device=rows.device))
        rows = rows.with_columns(place[rows.col], len(nodes))
        return cls(nodes, rows, rows, rows.transposed())

    @classmethod
    def whole(cls, graph: Graph) -> "Region":
        """The region in which every node is unknown, as for the smoother."""
        return cls(torch.arange(graph.num_nodes, device=graph.device), graph, graph, graph)

    @classmethod
    def apart(cls, size: int, device: torch.device) -> "Region":
        """A region of so many unknown nodes with no edges."""
        rowptr = torch.zeros(size + 1, dtype=torch.long, device=device)
        return cls.whole(Graph(rowptr, rowptr[:0], None))

    @property
    def size(self) -> int:
        """The number of unknown nodes."""
        return self.rows.num_rows

    @property
    def is_whole(self) -> bool:
        return isinstance(self.rows, Graph)

    @cached_property
    def unknown(self) -> Tensor:
        """The unknown nodes' ids in the graph."""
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
        """The places of the unknown nodes in the mask `asked` that have no path to a known one."""
        rows = self.rows
        if rows.weight is not None and rows.weight.requires_grad:  # Such a graph keeps its zeros.
            positive = rows.with_entries(marked(rows.weight > 0)).with_weight(None)
            return Region.around(torch.arange(self.size, device=rows.device), positive).unreached(asked)
        if len(rows.col) <= _MOST_FOR_ONE_LAUNCH and gpu.can_run_on(rows.device):
            from ..kernels.gpu import reach  # It imports Triton, which may be absent.

            return marked(reach.unreached(rows.row, rows.col, asked))
        if not uses_kernels(rows.device.type):
            return marked(asked & ~self._spread())
        among_unknown = self.from_unknown.rowptr[: self.size + 1]
        touches_known = rows.rowptr.diff() > among_unknown.diff()
        arrays = (part.numpy() for part in (self.from_unknown.rowptr, self.from_unknown.col, touches_known))
        return marked(asked & torch.from_numpy(searches.unreached(*arrays)))

    def _spread(self) -> Tensor:
        """The mask of the unknown nodes that have a path to a known one."""
        rows = self.rows
        reached = pad(rows.col.new_zeros(self.size), (0, rows.num_cols - self.size), value=1)
        for step in range(1, _SPREADING_STEPS + 1):  # These nearly always settle it, in few operations.
            before = reached
            reached = before.scatter_reduce(0, rows.row, before[rows.col], "amax")
            if step >= _FEWEST_SPREADING_STEPS and torch.equal(reached, before):
                return reached[: self.size].bool()
        component = components(rows.row, rows.col, rows.num_cols)
        has_known = torch.zeros_like(reached).scatter_reduce_(0, component, reached, "amax")
        return has_known[component[: self.size]].bool()

    def among_unknown(self) -> CsrMatrix:
        """The edges between two unknown nodes, [unknown, unknown]."""
        return self.from_unknown.top(self.size, int(self.from_unknown.rowptr[self.size]))


def _numbered(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    """A region's `nodes`, `rows` and `to_relays`, from the ids of its unknown nodes and their rows."""
    links = rows.col.new_zeros(rows.num_cols).index_add_(0, rows.col, torch.ones_like(rows.col))
    links.index_fill_(0, unknown, 0)
    shared = marked(links > 1)
    nodes = torch.cat([unknown, shared, marked(links == 1)])
    num_relays = len(unknown) + len(shared)
    place = links.index_copy_(0, nodes, torch.arange(len(nodes), device=rows.device))
    rows = rows.with_columns(place[rows.col], len(nodes))
    to_relays = rows.with_entries(marked(rows.col < num_relays))
    return nodes, rows, to_relays.with_columns(to_relays.col, num_relays)


def _numbered_by_kernel(unknown: Tensor, rows: CsrMatrix) -> tuple[Tensor, CsrMatrix, CsrMatrix]:
    col = rows.col.contiguous().numpy()
    # NumPy asks the system for huge pages, and Numba does not.
    links = np.zeros(rows.num_cols, np.int32)
    places = np.empty_like(col)
    nodes = np.empty(min(len(unknown) + len(col), rows.num_cols), np.int64)
    nodes[: len(unknown)] = unknown.numpy()
    num_relays, num_nodes = searches.number(col, len(unknown), links, nodes, places)
    rows = rows.with_columns(torch.from_numpy(places), num_nodes)
    to_relays = rows.take(keep=torch.from_numpy(np.arange(num_nodes) < num_relays))
    return torch.from_numpy(nodes[:num_nodes]), rows, to_relays.with_columns(to_relays.col, num_relays)
