"""Facts as arcs. A fact sends two messages, one to its head and one to its tail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..utils.pieces import rows_per_piece
from ..utils.waits import marked
from .csr import CsrMatrix, pointers
from .graph import Graph

_LARGEST_TILE = 64  # Larger ones would add padding, and multiply no faster.
_ID_BITS = 32  # Two ids share one number, so that pairs can be sorted.


@dataclass(frozen=True)
class Arcs:
    """Directed, weighted edges along which messages go, in order of their channel.

    All four tensors are [arcs], or [tiles, size] after `tiled`.
    """

    receiver: Tensor
    sender: Tensor
    channel: Tensor  # Twice the relation, plus 1 if the receiver is the fact's tail. 0 without relations.
    weight: Tensor

    @classmethod
    def into(cls, graph: Graph, ids: Tensor, dtype: torch.dtype) -> "Arcs":
        """Return the arcs by which the facts of `graph` reach the distinct nodes `ids`, [n].

        A receiver is a place in `ids`, and a sender an id in the graph. The weights have this `dtype`.
        """
        facts = graph.facts
        assert facts is not None and facts.relation is not None
        place = places(ids, graph.num_nodes)
        end, fact = _receiving_ends(facts.index, place).nonzero().T  # An end is 0 for a head, 1 for a tail.
        channel, order = (2 * facts.relation[fact] + end).sort(stable=True)
        end = end[order]
        fact = fact[order]
        weight = torch.ones_like(fact) if facts.weight is None else facts.weight[fact]
        return cls(place[facts.index[end, fact]], facts.index[1 - end, fact], channel, weight.to(dtype))

    @classmethod
    def rated(cls, graph: Graph, ids: Tensor, dtype: torch.dtype) -> "Arcs":
        """Return the arcs by which the ratings of `graph` reach the distinct nodes `ids`, [n].

        A receiver is a place in `ids`, and a sender an id in the graph. A pair has one arc, whose weight is
        the pair's last rating, and the arcs are in order of their receiver.
        """
        facts = graph.facts
        assert facts is not None and facts.weight is not None
        place = places(ids, graph.num_nodes)
        fact, end = _receiving_ends(facts.index, place).T.nonzero().T  # In the order of the ratings.
        receiver = place[facts.index[end, fact]]
        sender = facts.index[1 - end, fact]
        pair, order = ((receiver << _ID_BITS) | sender).sort(stable=True)
        is_last_of_pair = pair.diff(append=pair[-1:] + 1) > 0
        kept = order[marked(is_last_of_pair)]
        return cls(receiver[kept], sender[kept], torch.zeros_like(kept), facts.weight[fact[kept]].to(dtype))

    @classmethod
    def joined(cls, pieces: list["Arcs"]) -> "Arcs":
        """Return the arcs of all `pieces`, which may be in tiles, one after another as [arcs]."""
        return cls(
            receiver=torch.cat([piece.receiver.flatten() for piece in pieces]),
            sender=torch.cat([piece.sender.flatten() for piece in pieces]),
            channel=torch.cat([piece.channel.flatten() for piece in pieces]),
            weight=torch.cat([piece.weight.flatten() for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.channel)

    def __getitem__(self, some: Tensor | slice) -> "Arcs":
        return Arcs(self.receiver[some], self.sender[some], self.channel[some], self.weight[some])

    def to_copies(self, copy_of: Tensor) -> "Arcs":
        """Return each arc once for every copy of its receiver, and with that copy as its receiver.

        `copy_of`, [copies], says which receiver each copy stands for.
        """
        original, copy = copy_of.sort(stable=True)
        copies_of_original = CsrMatrix(pointers(original, len(copy)), copy, None, len(copy))
        copies_of_arc = copies_of_original.take(self.receiver)
        return replace(self[copies_of_arc.row], receiver=copies_of_arc.col)

    def scaled(self, factor: Tensor | float) -> "Arcs":
        """Return the arcs with their weights times `factor`."""
        return replace(self, weight=self.weight * factor)

    def pieces(self, width: int) -> Iterator["Arcs"]:
        """Yield the arcs so few at a time that a row of `width` numbers for each takes little memory."""
        step = rows_per_piece(width, self.channel.device)
        for start in range(0, len(self), step):
            yield self if step >= len(self) else self[start : start + step]

    def tiled(self, num_channels: int) -> "Arcs":
        """Return the arcs as [tiles, size], with one channel in each tile, for one batched product.

        Copies of weight 0 fill each channel's last tile. There must be an arc, and each channel must be below
        `num_channels`.
        """
        most_channels = min(len(self), num_channels)
        size = len(self) // (2 * most_channels)  # So the padding is at most half of the arcs.
        size = min(max(size, 1), _LARGEST_TILE)
        first_arc = pointers(self.channel, num_channels)  # Of each channel, and then the end.
        tiles_of_channel = (first_arc.diff() + size - 1) // size
        first_tile = pad(tiles_of_channel.cumsum(0), (1, 0))
        # On an accelerator, a few empty tiles cost less than waiting for the count.
        num_tiles = int(first_tile[-1]) if first_tile.is_cpu else len(self) // size + most_channels

        cell = torch.arange(num_tiles * size, device=first_arc.device).view(num_tiles, size)
        first_cell = first_tile * size
        channel = torch.searchsorted(first_cell[1:-1], cell[:, :1].contiguous(), right=True)  # [tiles, 1]
        arc = cell + (first_arc - first_cell)[channel]
        end_of_channel = first_arc[channel + 1]
        return self[arc.minimum(end_of_channel - 1)].scaled(arc < end_of_channel)

    @property
    def channel_of_tile(self) -> Tensor:
        """The channel of each tile, [tiles], for arcs that are `tiled`."""
        return self.channel[:, 0]

    def add_to(self, total: Tensor, end: Tensor, rows: Tensor) -> Tensor:
        """Add each arc's row, times its weight, to the row of `total`, [n, d], that `end` names for it.

        `end` is `receiver` or `sender`. `rows` has their shape and d columns. Returns `total`.
        """
        weighted = rows * self.weight[..., None]
        return total.index_add_(0, end.flatten(), weighted.flatten(0, -2))


def places(ids: Tensor, num_nodes: int) -> Tensor:
    """Return each node's place in the distinct `ids`, [n], or -1 if it is not there, as [num_nodes]."""
    place = ids.new_full((num_nodes,), -1)
    return place.index_copy_(0, ids, torch.arange(len(ids), device=ids.device))


def _receiving_ends(index: Tensor, place: Tensor) -> Tensor:
    """Return a mask, [2, facts], of the ends in `index` whose `place`, [nodes], is not -1, without loops."""
    head, tail = index
    return (place >= 0)[index] & (head != tail)
