"""The interface of a kind of message, and what it reads from. A row has d numbers, and a state s."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ...data.arcs import Arcs
from ...data.edges import Edges
from ...data.features import Features
from ...data.graph import Graph
from ...data.region import Region
from ...linalg import Backend
from ...utils.pieces import in_pieces, sliced
from ..encoder import Encoder
from ..evidence import Evidence
from ..fitted_rows import OldRows
from ..part import Part
from ..space import POOLED

# Picks the edges that examples arrive with: from each edge's example, [edges], to a mask, [edges].
Shown = Callable[[Tensor], Tensor]
# From some arcs to the same arcs in any shape, and their messages, which have that shape and d columns.
Send = Callable[[Arcs], tuple[Arcs, Tensor]]

ROW_COPIES = 8  # How many temporaries a row takes on its way through the maps, the prior or the network.
_NO_BUDGET = 2**62


@dataclass(frozen=True)
class Reader:
    """A graph and its table, as a model sees them."""

    model: Encoder
    graph: Graph
    table: OldRows
    features: Features | None = None
    budget: int | None = None  # The bytes that working rows may take.

    @cached_property
    def row_weights(self) -> Tensor | None:
        """The node weight a of each row of the table, [rows, 1 or s], or None if it is 1 everywhere."""
        if not self.model.has_node_weights:
            return None
        fit_id = sliced(self.table.fit_id, slice(len(self.table.x)))
        return self.model.node_weights(fit_id, self.table.dtype)

    def rows_in_budget(self, copies: int) -> int:
        """Return how many rows fit the budget if each takes so many `copies`, and at least 1."""
        width = max(self.model.conv.channels, self.model.space.width)
        bytes_per_row = copies * width * self.table.dtype.itemsize
        return max(1, (self.budget or _NO_BUDGET) // bytes_per_row)

    def kinds(self, region: Region) -> Tensor | None:
        """Return the type of each unknown node of `region`, [n], or else its side, or else None."""
        table = self.table
        if table.node_type is not None:
            return table.node_type[region.unknown]
        if table.side is not None:
            return opposite_sides(self.model.backend, region, table.side[region.nodes])
        return None

    def summed(self, arcs: Arcs, size: int, kind: Tensor | None, send: Send) -> Evidence:
        """Return as evidence the weighted sum of the messages that each of `size` receivers gets by `arcs`.

        `send` makes the messages, for a few arcs at a time. `kind`, [size], is each receiver's type or side.
        """
        width = self.table.x.size(1)
        mass = arcs.weight.new_zeros(size).index_add(0, arcs.receiver, arcs.weight)[:, None]
        sums = mass.new_zeros(size, width)
        for piece in arcs.pieces(width):
            sent_by, messages = send(piece)
            sent_by.add_to(sums, sent_by.receiver, messages)
        return Evidence.of_sums(sums, mass, kind)

    def with_guesses(self, evidence: Evidence, ids: Tensor) -> Evidence:
        """Add to the `evidence` about the nodes `ids`, [n], the rows that their features suggest.

        It comes back as it is if there are no features, if the model uses none, or if it has them already.
        """
        features = self.features
        if features is None or self.model.prior is None or evidence.guess is not None:
            return evidence

        def guesses(some: slice) -> Tensor:
            return self.model.guess(features, sliced(ids, some), self.table.dtype)

        guess = in_pieces(guesses, len(ids), self.rows_in_budget(ROW_COPIES))
        return replace(evidence, guess=guess, has_guess=features.present(ids))


class Messages(Part, ABC):
    """One way in which an edge tells a node about its row.

    A subclass annotates the tensors that it learns, and the model stores them under its `name`.
    """

    name: ClassVar[str]
    # Whether a message is the neighbour's own row. Only then do the paper's second order and training, the
    # stretch and the sides apply, and only then are the columns independent.
    averages: ClassVar[bool] = False
    # Whether its evidence is the posterior itself, which no linear map may correct.
    is_exact: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def suits(cls, edges: Edges) -> bool:
        """Whether `edges` carry this kind of message."""

    @classmethod
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        """Return the messages as learned from `reader`, whose graph has the edges among known nodes.

        The `loose` edges are those that touch a node type without a table.
        """
        return cls()

    @abstractmethod
    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        """Return the arcs of `graph` to the distinct nodes `ids`, [n]. A receiver is a place in `ids`."""

    @abstractmethod
    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """Return what `arcs` from known nodes say about the nodes `ids`, [n], whose kinds are `kind`, [n].

        A receiver is a place in `ids`. The evidence treats each node alone.
        """

    def sent(self, channel: Tensor, rows: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return the messages, [m, k, d], that m channels make of k centred `rows` each, and their weights.

        `channel` and the weights are [m]. Returns None unless `heard` is a weighted sum of such messages.
        """
        return None

    @abstractmethod
    def evidence(self, reader: Reader, region: Region) -> Evidence:
        """Return all that known nodes say about the unknown ones of `region`, and how to solve for those."""

    def examples(self, reader: Reader, ids: Tensor, shown: Shown | None) -> Evidence:
        """Return the evidence about the known nodes `ids`, [n], as though each had just arrived alone.

        `fit` learns from these. A node may repeat. Each arrives with the edges that `shown` picks, or all.
        """
        distinct, copy_of = ids.unique(return_inverse=True)
        arcs = self.arcs(reader.graph, distinct, reader.table.dtype).to_copies(copy_of)
        if shown is not None:
            arcs = arcs[shown(arcs.receiver)]
        return self.heard(reader, arcs, ids, reader.table.kind(ids))


def opposite_sides(backend: Backend, region: Region, side: Tensor) -> Tensor:
    """Put each unknown node of a bipartite `region` on the side opposite most of its neighbours.

    `side`, [region nodes], is 1 or -1, and 0 where it is not known. Returns a kind for each unknown node,
    [n]: 1 for the side 1, 0 for the side -1, and POOLED where the neighbours do not decide.
    """
    side = side.to(torch.float32, copy=True)[:, None]
    undecided = torch.arange(region.size, device=side.device)
    while len(undecided):  # A node that has got its side has a vote in the next round.
        vote = -backend.multiply(region.rows.take(undecided), side).sign()
        side[undecided] = vote
        still_undecided = undecided[vote[:, 0] == 0]
        if len(still_undecided) == len(undecided):
            break
        undecided = still_undecided
    own_side = side[: region.size, 0]
    return torch.where(own_side == 0, POOLED, (own_side > 0).long())
