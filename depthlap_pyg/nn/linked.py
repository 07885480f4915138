"""M_UU where edges have relations, so that a node is like a linear map of its neighbour and not like it.

An arc from v to u, of weight w, adds w |z_u - z_v R - b|^2 / 4 to the negative log density. If R is the
identity and b is 0, a fact's two arcs together are one edge of the Laplacian in `precision.py`. R mixes
columns, so the system is solved as one long vector.

A row has d numbers. The arcs come in tiles, [tiles, size], and all arcs of a tile share one R and one b.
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
    """The matrix R and the offset b of each channel, which is a relation in one direction."""

    def carried(self, channel: Tensor, rows: Tensor, back: bool = False) -> Tensor:
        """Multiply `rows`, [tiles, size, d], by the R of `channel`, [tiles], or `back` by its transpose."""

    def offsets(self, channel: Tensor) -> Tensor:
        """Return the b of each entry of `channel`, [tiles], as [tiles, 1, d]."""


def solve(maps: Maps, arcs: Arcs, ids: Tensor, num_channels: int, precision: Operator, rhs: Tensor) -> Tensor:
    """Return the posterior mean, [n, d], of n unknown nodes, some of which are linked to each other.

    Args:
        maps: Each channel's R and b.
        arcs: The arcs between unknown nodes, whose ends are places among the n.
        ids: The places of the nodes that those arcs touch, [linked].
        num_channels: How many channels `maps` has.
        precision: M_UU without those arcs. It gives eta, the solver, and what anchors each node.
        rhs: The right side without those arcs, [n, d].
    """
    width = rhs.size(1)
    place = places(ids, len(rhs))
    arcs = replace(arcs, receiver=place[arcs.receiver], sender=place[arcs.sender])
    eta = precision.proximity.eta[0, 0]
    arcs = arcs.scaled(eta / 2)
    pieces = [piece.tiled(num_channels) for piece in arcs.pieces(width)]
    system = _System(replace(precision, anchor=precision.anchor[ids]), maps, pieces, width)

    def offset_of_each_arc(tiles: Arcs) -> Tensor:
        return maps.offsets(tiles.channel_of_tile).to(rhs).expand(*tiles.weight.shape, width)

    linked_rhs = system.spread(rhs[ids], map(offset_of_each_arc, pieces))
    linked_rows = implicit.solve(system, linked_rhs)
    return (rhs / precision.anchor).index_copy_(0, ids, linked_rows)  # The other nodes need no solver.


def as_plain_edges(arcs: Arcs, size: int) -> Region:
    """Return a region of `size` unknown nodes, whose edges have the mean weight of their `arcs` both ways."""
    edges = Edges(torch.stack([arcs.receiver, arcs.sender]), arcs.weight.detach(), None, size)
    return Region.whole(Graph.of(edges, size))


class _System:
    """M_UU of the linked nodes, as a matrix that multiplies all their rows in one column, [linked * d, 1]."""

    rounding = 0.0

    def __init__(self, plain: Operator, maps: Maps, pieces: list[Arcs], width: int) -> None:
        """`plain` has the solver and the linked nodes' anchor. `pieces` has their arcs, in tiles."""
        self._plain = plain
        self._maps = maps
        self._pieces = pieces
        self._width = width
        self.operands = (plain.anchor, *(tiles.weight for tiles in pieces))

        # What each R does to one row in no particular direction says enough for a preconditioner.
        anchor = plain.anchor
        scattered = torch.arange(1, width + 1, device=anchor.device).square().to(anchor).cos()
        probe = normalize(scattered, dim=0)
        self._scalar_maps: list[Tensor] = []  # For each piece, [tiles, 1]: the number that is most like R.
        with torch.no_grad():
            node_diagonal = anchor.clone()
            for tiles in pieces:
                image = maps.carried(tiles.channel_of_tile, probe.expand(len(tiles), 1, width))
                self._scalar_maps.append(image @ probe)
                tiles.add_to(node_diagonal, tiles.receiver, anchor.new_ones(1))
                tiles.add_to(node_diagonal, tiles.sender, image.square().sum(2, keepdim=True))
            self._node_diagonal = node_diagonal
            self.anchor = anchor.expand(-1, width).reshape(-1, 1)
            self.diagonal = node_diagonal.expand(-1, width).reshape(-1, 1)

    def __call__(self, v: Tensor) -> Tensor:
        z = v.view(-1, self._width)
        gaps = (self._gaps(tiles, z) for tiles in self._pieces)
        return self.spread(self._plain.anchor * z, gaps).view(-1, 1)

    def _gaps(self, tiles: Arcs, z: Tensor) -> Tensor:
        """Return z_u - z_v R for each arc from v to u, as [tiles, size, d], given rows `z`, [linked, d]."""
        sent = self._maps.carried(tiles.channel_of_tile, embedding(tiles.sender, z))
        return embedding(tiles.receiver, z).sub_(sent)

    def spread(self, total: Tensor, gaps: Iterable[Tensor]) -> Tensor:
        """Add to `total`, [linked, d], what each arc's weighted gap does to its two ends, and return it.

        `gaps` has a tensor, [tiles, size, d], for each piece of the arcs. This is the transpose of `_gaps`.
        """
        for tiles, gap in zip(self._pieces, gaps, strict=True):
            tiles.add_to(total, tiles.receiver, gap)
            sent_back = self._maps.carried(tiles.channel_of_tile, gap, back=True)
            tiles.scaled(-1).add_to(total, tiles.sender, sent_back)
        return total

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        """Solve for `rhs`, [linked, d], without gradients. An error calls the solve by its `name`."""
        roughly = self._roughly if self._plain.backend.solves_in_blocks(rhs) else None
        iterate = partial(conjugate_gradients, self, roughly=roughly)
        one_column = self._plain.solver.solve(self, rhs.reshape(-1, 1), name, iterate=iterate)
        return one_column.view(-1, self._width)

    def _roughly(self, residual: Tensor) -> Tensor:
        """Precondition a `residual`, [linked * d, 1], by solving a system near this one."""
        return self._with_scalars.solve(residual.view(-1, self._width)).view(-1, 1)

    @cached_property
    def _with_scalars(self) -> Operator:
        """The system with a number in place of each R, which a kernel solves faster than one step here."""
        plain = self._plain
        # An edge takes the mean of its two arcs, and each of those has half of its weight.
        scaled = [
            tiles.scaled(2 * scalar_map.clamp(0, 1))
            for tiles, scalar_map in zip(self._pieces, self._scalar_maps, strict=True)
        ]
        region = as_plain_edges(Arcs.joined(scaled), len(plain.anchor))
        eta = torch.ones_like(self.anchor[:1])
        proximity = Proximity(plain.backend, region, eta, zeta=torch.zeros_like(eta))
        # This anchor gives it the true system's diagonal.
        anchor = self._node_diagonal - region.rows.row_sums(eta.dtype)[:, None]
        return Operator(proximity, anchor.maximum(plain.anchor), plain.solver)

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Return the gradients of g . M z to the `wanted` ones of `operands`. g and z are [linked, d]."""
        wants_anchor, *wants_weights = wanted
        gradients = [(g * z).sum(1, keepdim=True) if wants_anchor else None]
        for tiles, is_wanted in zip(self._pieces, wants_weights, strict=True):
            gradients.append((self._gaps(tiles, g) * self._gaps(tiles, z)).sum(2) if is_wanted else None)
        return gradients
