"""Facts as arcs. A fact sends two messages, one to its head and one to its tail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..utils.pieces import rows_per_piece
from .csr import CsrMatrix, pointers
from .graph import Graph

_LARGEST_TILE = 64  # Larger ones would add padding, and multiply no faster.


@dataclass(frozen=True)
class Arcs:
    """In order of their channel: twice the relation, plus 1 if the receiver is the tail."""

    receiver: Tensor
    sender: Tensor
    channel: Tensor
    weight: Tensor

    @classmethod
    def into(cls, graph: Graph, ids: Tensor, dtype: torch.dtype) -> "Arcs":
        """Those to some distinct nodes, which are numbered by their place in `ids`."""
        facts, place = graph.facts, places(ids, graph.num_nodes)
        assert facts is not None and facts.relation is not None
        index = facts.index
        end, fact = ((place >= 0)[index] & (index[0] != index[1])).nonzero().T
        channel, order = (2 * facts.relation[fact] + end).sort(stable=True)
        end, fact = end[order], fact[order]
        weight = torch.ones_like(fact) if facts.weight is None else facts.weight[fact]
        return cls(place[index[end, fact]], index[1 - end, fact], channel, weight.to(dtype))

    @classmethod
    def rated(cls, graph: Graph, ids: Tensor, dtype: torch.dtype) -> "Arcs":
        """The same for ratings, all in one channel, with the last rating of each pair as its weight."""
        facts, place = graph.facts, places(ids, graph.num_nodes)
        assert facts is not None and facts.weight is not None
        index = facts.index
        fact, end = ((place >= 0)[index] & (index[0] != index[1])).T.nonzero().T
        pair, order = (place[index[end, fact]] << 32 | index[1 - end, fact]).sort(stable=True)
        last = (pair.diff(append=pair[-1:] + 1) > 0).nonzero().view(-1)
        pair = pair[last]
        return cls(
            pair >> 32, pair & 2**32 - 1, torch.zeros_like(pair), facts.weight[fact[order[last]]].to(dtype)
        )

    def __len__(self) -> int:
        return len(self.channel)

    def __getitem__(self, some: Tensor | slice) -> "Arcs":
        return Arcs(self.receiver[some], self.sender[some], self.channel[some], self.weight[some])

    def to_copies(self, copy_of: Tensor) -> "Arcs":
        """Each arc to every copy of its receiver. `copy_of` names each copy's original."""
        original, copy = copy_of.sort(stable=True)
        copies = CsrMatrix(pointers(original, len(copy)), copy, None, len(copy)).take(self.receiver)
        return replace(self[copies.row], receiver=copies.col)

    def scaled(self, factor: Tensor | float) -> "Arcs":
        return replace(self, weight=self.weight * factor)

    def pieces(self, width: int) -> Iterator["Arcs"]:
        """Few enough at a time for each to have a row of that width."""
        step = rows_per_piece(width, self.channel.device)
        return (self[start : start + step] for start in range(0, len(self), step))

    def tiled(self, num_channels: int) -> "Arcs":
        """As [tiles, size], with one channel in each tile, so that one batched product serves all channels.

        Copies of weight 0 fill each channel's last tile.
        """
        bounds, most_channels = pointers(self.channel, num_channels), min(len(self), num_channels)
        size = min(max(len(self) // (2 * most_channels), 1), _LARGEST_TILE)
        tiles = pad(((bounds.diff() + size - 1) // size).cumsum(0), (1, 0))
        # On an accelerator, a few empty tiles cost less than waiting for the count.
        total = int(tiles[-1]) if tiles.is_cpu else len(self) // size + most_channels
        place = torch.arange(total * size, device=bounds.device).view(total, size)
        channel = torch.searchsorted(tiles[1:-1] * size, place[:, :1].contiguous(), right=True)
        place, end = place + (bounds - size * tiles)[channel], bounds[channel + 1]
        return self[place.minimum(end - 1)].scaled(place < end)

    def add_to(self, total: Tensor, end: Tensor, rows: Tensor) -> Tensor:
        """Adds each arc's row, times its weight, to the row of `total` for its receiver or its sender."""
        return total.index_add_(0, end.flatten(), (rows * self.weight[..., None]).flatten(0, -2))


def places(ids: Tensor, num_nodes: int) -> Tensor:
    """Each node's place in `ids`, or -1."""
    return ids.new_full((num_nodes,), -1).index_copy_(0, ids, torch.arange(len(ids), device=ids.device))
