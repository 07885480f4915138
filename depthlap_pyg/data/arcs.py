"""Facts as arcs. A fact sends two messages, one to its head and one to its tail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..utils.pieces import rows_per_piece
from .csr import CsrMatrix, pointers
from .graph import Graph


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

    def scaled(self, factor: Tensor) -> "Arcs":
        return replace(self, weight=self.weight * factor)

    def pieces(self, width: int) -> Iterator["Arcs"]:
        """Few enough at a time for each to have a row of that width."""
        step = rows_per_piece(width)
        return (self[start : start + step] for start in range(0, len(self), step))

    @cached_property
    def runs(self) -> tuple[list[int], list[int]]:
        """The channels that occur, and how many arcs each has."""
        channels, counts = self.channel.unique_consecutive(return_counts=True)
        return channels.tolist(), counts.tolist()

    @cached_property
    def by_receiver(self) -> tuple[Tensor, CsrMatrix]:
        return self._summing(self.receiver)

    @cached_property
    def by_sender(self) -> tuple[Tensor, CsrMatrix]:
        return self._summing(self.sender)

    def _summing(self, node: Tensor) -> tuple[Tensor, CsrMatrix]:
        """The distinct nodes, and the matrix that gives each the weighted sum of its arcs' rows."""
        node, order = node.sort(stable=True)
        ids, row = node.unique_consecutive(return_inverse=True)
        return ids, CsrMatrix(pointers(row, len(ids)), order, self.weight[order], len(order))


def places(ids: Tensor, num_nodes: int) -> Tensor:
    """Each node's place in `ids`, or -1."""
    return ids.new_full((num_nodes,), -1).index_copy_(0, ids, torch.arange(len(ids), device=ids.device))
