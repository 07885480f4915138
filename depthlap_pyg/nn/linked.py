"""M_UU where edges have relations, so that a node is like a linear map of its neighbour and not like it.

An arc from v to u, of weight w, adds w |z_u - z_v R - b|^2 / 4 to the negative log density. If R is the
identity and b is 0, a fact's two arcs together are one edge of the Laplacian in `precision.py`. R mixes
columns, so the system is solved as one long vector.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from ..data.arcs import Arcs, places
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..linalg import implicit
from ..linalg.solver import conjugate_gradients
from .operator import Operator
from .precision import Proximity


class Maps(Protocol):
    """Each tile's R and b, given its channel."""

    def carried(self, channel: Tensor, rows: Tensor, back: bool = False) -> Tensor:
        """[tiles, size, d] rows times R, or times its transpose."""

    def offsets(self, channel: Tensor) -> Tensor:
        """[tiles, 1, d]"""


def solve(maps: Maps, arcs: Arcs, ids: Tensor, num_channels: int, precision: Operator, rhs: Tensor) -> Tensor:
    """The posterior mean, given the arcs among the nodes `ids`. `precision` has the anchor and solver."""
    place, width = places(ids, len(rhs)), rhs.size(1)
    arcs = replace(arcs, receiver=place[arcs.receiver], sender=place[arcs.sender])
    arcs = arcs.scaled(precision.proximity.eta[0, 0] / 2)
    pieces = [some.tiled(num_channels) for some in arcs.pieces(width)]
    system = _System(replace(precision, anchor=precision.anchor[ids]), maps, pieces, width)
    offsets = (maps.offsets(some.channel[:, 0]).to(rhs).expand(*some.weight.shape, -1) for some in pieces)
    linked = implicit.solve(system, system.spread(rhs[ids], offsets))
    return (rhs / precision.anchor).index_copy_(0, ids, linked)  # The other nodes need no solver.


def as_plain_edges(arcs: Arcs, size: int) -> Region:
    """Each pair of nodes with the mean of its two directions' weights."""
    edges = Edges(torch.stack([arcs.receiver, arcs.sender]), arcs.weight.detach(), None, size)
    return Region.whole(Graph.of(edges, size))


class _System:
    rounding = 0.0

    def __init__(self, plain: Operator, maps: Maps, pieces: list[Arcs], width: int) -> None:
        """`plain` has the anchor of the linked nodes alone."""
        anchor, self._plain, self._maps, self._pieces, self._width = plain.anchor, plain, maps, pieces, width
        self.operands, self._factors = (anchor, *(arcs.weight for arcs in pieces)), []
        # What each R does to one row in no particular direction says enough for a preconditioner.
        probe = normalize(torch.arange(1, width + 1, device=anchor.device).square().to(anchor).cos(), dim=0)
        with torch.no_grad():
            diagonal = anchor.clone()
            for arcs in pieces:
                image = maps.carried(arcs.channel[:, 0], probe.expand(len(arcs), 1, -1))
                self._factors.append(image @ probe)
                arcs.add_to(diagonal, arcs.receiver, anchor.new_ones(1))
                arcs.add_to(diagonal, arcs.sender, image.square().sum(2, keepdim=True))
            self.anchor, self.diagonal = (one.expand(-1, width).reshape(-1, 1) for one in (anchor, diagonal))

    def __call__(self, v: Tensor) -> Tensor:
        z = v.view(-1, self._width)
        return self.spread(self.operands[0] * z, (self._gaps(arcs, z) for arcs in self._pieces)).view(-1, 1)

    def _gaps(self, arcs: Arcs, z: Tensor) -> Tensor:
        """z_u - z_v R."""
        sent = self._maps.carried(arcs.channel[:, 0], embedding(arcs.sender, z))
        return embedding(arcs.receiver, z).sub_(sent)

    def spread(self, total: Tensor, gaps: Iterable[Tensor]) -> Tensor:
        """Adds what each arc's gap does to its two ends: the transpose of `_gaps`, weighted."""
        for arcs, gap in zip(self._pieces, gaps, strict=True):
            arcs.add_to(total, arcs.receiver, gap)
            arcs.scaled(-1).add_to(total, arcs.sender, self._maps.carried(arcs.channel[:, 0], gap, back=True))
        return total

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        roughly = self._roughly if self._plain.backend.solves_in_blocks(rhs) else None
        iterate = partial(conjugate_gradients, self, roughly=roughly)
        return self._plain.solver.solve(self, rhs.reshape(-1, 1), name, iterate=iterate).view(-1, self._width)

    def _roughly(self, r: Tensor) -> Tensor:
        return self._with_scalars.solve(r.view(-1, self._width)).view(-1, 1)

    @cached_property
    def _with_scalars(self) -> Operator:
        """The system with a number in place of each R, which a kernel solves faster than one step here."""
        scaled = (arcs.scaled(2 * c.clamp(0, 1)) for arcs, c in zip(self._pieces, self._factors, strict=True))
        parts = [[part.flatten() for part in vars(arcs).values()] for arcs in scaled]
        plain, one = self._plain, torch.ones_like(self.anchor[:1])
        region = as_plain_edges(Arcs(*map(torch.cat, zip(*parts, strict=True))), len(plain.anchor))
        anchor = self.diagonal[:: self._width] - region.rows.row_sums(one.dtype)[:, None]
        proximity = Proximity(plain.backend, region, one, 0 * one)
        return Operator(proximity, anchor.maximum(plain.anchor), plain.solver)

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        to_weights = [
            (self._gaps(arcs, g) * self._gaps(arcs, z)).sum(2) if is_wanted else None
            for arcs, is_wanted in zip(self._pieces, wanted[1:], strict=True)
        ]
        return [(g * z).sum(1, keepdim=True) if wanted[0] else None, *to_weights]
