"""M_UU where edges have relations, so that a node is like a linear map of its neighbour and not like it.

An arc from v to u, of weight w, adds w |z_u - z_v A - b|^2 / 4 to the negative log density. If A is the
identity and b is 0, a fact's two arcs together are one edge of the Laplacian in `precision.py`. A mixes
columns, so the system is solved as one long vector.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..data.arcs import Arcs, places
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..linalg import implicit
from .operator import Operator
from .precision import Proximity


class Links(NamedTuple):
    """Arcs in tiles, with each tile's A and b."""

    arcs: Arcs
    matrices: Tensor
    offsets: Tensor

    def gaps(self, z: Tensor) -> Tensor:
        """z_u - z_v A."""
        receivers, senders = (embedding(end, z) for end in (self.arcs.receiver, self.arcs.sender))
        return receivers.baddbmm_(senders, self.matrices, alpha=-1)


def solve(
    arcs: Arcs, ids: Tensor, tiled: Callable[[Arcs], Links], precision: Operator, rhs: Tensor
) -> Tensor:
    """The posterior mean, given the arcs among the nodes `ids`. `precision` has the anchor and solver."""
    place = places(ids, len(rhs))
    arcs = replace(arcs, receiver=place[arcs.receiver], sender=place[arcs.sender])
    arcs = arcs.scaled(precision.proximity.eta[0, 0] / 2)
    pieces = list(map(tiled, arcs.pieces(rhs.size(1))))
    system = _System(replace(precision, anchor=precision.anchor[ids]), pieces, rhs.size(1))
    offsets = (links.offsets.expand(*links.arcs.weight.shape, -1) for links in pieces)
    # A node whose neighbours are all known needs no solver.
    return (rhs / precision.anchor).index_copy_(
        0, ids, implicit.solve(system, system.spread(rhs[ids], offsets))
    )


def as_plain_edges(arcs: Arcs, size: int) -> Region:
    """Each pair of nodes with the mean of its two directions' weights."""
    edges = Edges(torch.stack([arcs.receiver, arcs.sender]), arcs.weight.detach(), None, size)
    return Region.whole(Graph.of(edges, size))


class _System:
    rounding = 0.0

    def __init__(self, plain: Operator, pieces: list[Links], width: int) -> None:
        """`plain` has the anchor of the linked nodes alone."""
        anchor, self._plain, self._pieces, self._width = plain.anchor, plain, pieces, width
        self.operands = (anchor, *(links.arcs.weight for links in pieces))
        with torch.no_grad():
            diagonal = anchor.clone()
            for arcs, matrices, _ in pieces:
                arcs.add_to(diagonal, arcs.receiver, anchor.new_ones(1))
                arcs.add_to(diagonal, arcs.sender, matrices.square().sum((1, 2), keepdim=True) / width)
            self.anchor, self.diagonal = (
                part.expand(-1, width).reshape(-1, 1) for part in (anchor, diagonal)
            )

    def __call__(self, v: Tensor) -> Tensor:
        z = v.view(-1, self._width)
        return self.spread(self.operands[0] * z, (links.gaps(z) for links in self._pieces)).view(-1, 1)

    def spread(self, total: Tensor, gaps: Iterable[Tensor]) -> Tensor:
        """Adds what each arc's gap does to its two ends: the transpose of `Links.gaps`, weighted."""
        for (arcs, matrices, _), gap in zip(self._pieces, gaps, strict=True):
            arcs.add_to(total, arcs.receiver, gap)
            arcs.add_to(total, arcs.sender, gap @ matrices.mT, -1)
        return total

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        roughly = self._roughly if self._plain.backend.solves_at_once(rhs) else None
        return self._plain.solver.solve(self, rhs.reshape(-1, 1), name, None, roughly).view(-1, self._width)

    def _roughly(self, r: Tensor) -> Tensor:
        return self._with_scalars.solve(r.view(-1, self._width)).view(-1, 1)

    @cached_property
    def _with_scalars(self) -> Operator:
        """The system with a number in place of each A, which a kernel solves faster than one step here."""
        parts = []
        for arcs, matrices, _ in self._pieces:
            arcs = arcs.scaled(2 * matrices.diagonal(0, 1, 2).mean(1, keepdim=True).clamp(0, 1))
            parts.append([part.flatten() for part in vars(arcs).values()])
        plain, one = self._plain, torch.ones_like(self.anchor[:1])
        region = as_plain_edges(Arcs(*map(torch.cat, zip(*parts, strict=True))), len(plain.anchor))
        anchor = self.diagonal[:: self._width] - region.rows.row_sums(one.dtype)[:, None]
        proximity = Proximity(plain.backend, region, one, 0 * one)
        return Operator(proximity, anchor.maximum(plain.anchor), plain.solver)

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        to_weights = [
            (links.gaps(g) * links.gaps(z)).sum(2) if is_wanted else None
            for links, is_wanted in zip(self._pieces, wanted[1:], strict=True)
        ]
        return [(g * z).sum(1, keepdim=True) if wanted[0] else None, *to_weights]
