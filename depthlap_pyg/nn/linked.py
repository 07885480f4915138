"""M_UU where edges have relations, so that a node is like a linear map of its neighbour and not like it.

An arc from v to u, of weight w, adds w |z_u - z_v A - b|^2 / 4 to the negative log density. If A is the
identity and b is 0, a fact's two arcs together are one edge of the Laplacian in `precision.py`. A mixes
columns, so the system is solved as one long vector.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.arcs import Arcs
from ..linalg import Backend, implicit
from .operator import Operator


@dataclass(frozen=True)
class Links:
    """The arcs between unknown nodes."""

    arcs: Arcs
    carried: Callable[[Arcs, Tensor, bool], Tensor]  # Each arc's row times its A, or the transpose of that.
    offset: Callable[[Arcs], Tensor]  # Each arc's b.


def add_sums(backend: Backend, total: Tensor, summing: tuple, rows: Tensor, sign: int = 1) -> Tensor:
    """Adds the arcs' weighted rows to their receivers or senders, in place."""
    ids, matrix = summing
    return total.index_add_(0, ids, backend.product(matrix, rows), alpha=sign)


def solve(links: Links, precision: Operator, rhs: Tensor) -> Tensor:
    """The posterior mean. `precision` has the anchor and the solver."""
    system = _System(precision, links, rhs.size(1))
    rhs = system.spread(rhs.clone(), lambda arcs: links.offset(arcs).to(rhs))
    return implicit.solve(system, rhs)


class _System:
    rounding = 0.0

    def __init__(self, precision: Operator, links: Links, width: int) -> None:
        self.backend, self._links, self._width = precision.proximity.backend, links, width
        self._solver, arcs = precision.solver, links.arcs.scaled(precision.proximity.eta[0, 0] / 2)
        self.operands, self._pieces = (precision.anchor, arcs.weight), list(arcs.pieces(width))
        held, weight = precision.anchor.detach(), arcs.weight.detach()[:, None]
        diagonal = held.index_add(0, arcs.receiver, weight).index_add(0, arcs.sender, weight)
        self.anchor, self.diagonal = (part.expand(-1, width).reshape(-1, 1) for part in (held, diagonal))

    def __call__(self, v: Tensor) -> Tensor:
        z = v.view(-1, self._width)
        return self.spread(self.operands[0] * z, lambda arcs: self._gaps(arcs, z)).view(-1, 1)

    def _gaps(self, arcs: Arcs, z: Tensor) -> Tensor:
        return z[arcs.receiver] - self._links.carried(arcs, z[arcs.sender], False)

    def spread(self, total: Tensor, gaps: Callable[[Arcs], Tensor]) -> Tensor:
        """Adds what each arc's gap does to its two ends: the transpose of `_gaps`, weighted."""
        for arcs in self._pieces:
            gap = gaps(arcs)
            add_sums(self.backend, total, arcs.by_receiver, gap)
            add_sums(self.backend, total, arcs.by_sender, self._links.carried(arcs, gap, True), -1)
        return total

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        return self._solver.solve(self, rhs.reshape(-1, 1), name).view(-1, self._width)

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        dots = [(self._gaps(arcs, g) * self._gaps(arcs, z)).sum(1) for arcs in self._pieces]
        return [(g * z).sum(1, keepdim=True) if wanted[0] else None, torch.cat(dots) if wanted[1] else None]
