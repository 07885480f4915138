"""The interface of a kind of message, and what it reads from."""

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
from ...utils.pieces import in_pieces
from ..encoder import Encoder
from ..evidence import Evidence
from ..fitted_rows import OldRows
from ..part import Part
from ..space import POOLED

Shown = Callable[[Tensor], Tensor]  # From the example that each edge belongs to, to a mask of the edges.
Send = Callable[[Arcs], tuple[Arcs, Tensor]]  # To the same arcs in any form, and their messages.
ROW_COPIES = 8  # Of a row that goes through the maps, the prior or g.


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
        """a, for each row of the table."""
        return self.model.node_weights(self.table.fit_id[: len(self.table.x)], self.table.dtype)

    def rows_in_budget(self, copies: int) -> int:
        """How many rows fit so many times."""
        width = max(self.model.conv.channels, self.model.space.width)
        return max(1, (self.budget or 2**62) // (copies * width * self.table.dtype.itemsize))

    def kinds(self, region: Region) -> Tensor | None:
        """The type of each unknown node, or else its side."""
        table = self.table
        if table.node_type is not None:
            return table.node_type[region.unknown]
        return (
            None
            if table.side is None
            else opposite_sides(self.model.backend, region, table.side[region.nodes])
        )

    def summed(self, arcs: Arcs, size: int, kind: Tensor | None, send: Send) -> Evidence:
        """Each receiver's weighted sum of messages, which are made a few at a time."""
        mass = arcs.weight.new_zeros(size).index_add(0, arcs.receiver, arcs.weight)[:, None]
        first = mass.new_zeros(size, self.table.x.size(1))
        for some, messages in map(send, arcs.pieces(first.size(1))):
            some.add_to(first, some.receiver, messages)
        return Evidence.of_sums(first, mass, kind)

    def with_guesses(self, evidence: Evidence, ids: Tensor) -> Evidence:
        """With what the features say about its nodes, if the model uses any and the messages have not."""
        model, features, step = self.model, self.features, self.rows_in_budget(ROW_COPIES)
        if features is None or model.prior is None or evidence.guess is not None:
            return evidence
        guess = in_pieces(lambda some: model.guess(features, ids[some], self.table.dtype), len(ids), step)
        return replace(evidence, guess=guess, has_guess=features.present(ids))


class Messages(Part, ABC):
    """A subclass annotates the tensors that it learns, and the model stores them under its `name`."""

    name: ClassVar[str]
    # Whether a message is the neighbour's own row. Only then do the paper's second order and training, the
    # stretch and the sides apply, and only then are the columns independent.
    averages: ClassVar[bool] = False
    is_exact: ClassVar[bool] = (
        False  # Whether its evidence is the posterior itself, which no map may correct.
    )

    @classmethod
    @abstractmethod
    def suits(cls, edges: Edges) -> bool:
        """Whether these edges carry this kind."""

    @classmethod
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        """From a graph of known nodes. The `loose` edges are those of node types that have no table."""
        return cls()

    @abstractmethod
    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        """What carries a message to one of these distinct nodes."""

    @abstractmethod
    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """What arcs from known nodes say about their receivers, each of which is a place in `ids`."""

    def sent(self, channel: Tensor, rows: Tensor) -> tuple[Tensor, Tensor] | None:
        """If `heard` is a weighted sum: what each channel makes of its centred rows, and its weight."""
        return None

    @abstractmethod
    def evidence(self, reader: Reader, region: Region) -> Evidence:
        """All that the known nodes say about the unknown ones, and how to `solve` for those."""

    def examples(self, reader: Reader, ids: Tensor, shown: Shown | None) -> Evidence:
        """For `fit`: the same about known nodes, which may repeat, as though each had just arrived alone."""
        distinct, copy_of = ids.unique(return_inverse=True)
        arcs = self.arcs(reader.graph, distinct, reader.table.dtype).to_copies(copy_of)
        return self.heard(
            reader, arcs if shown is None else arcs[shown(arcs.receiver)], ids, reader.table.kind(ids)
        )


def opposite_sides(backend: Backend, region: Region, side: Tensor) -> Tensor:
    """Put each unknown node opposite its neighbours. `side` covers the region, and is 0 where unknown."""
    side = side.to(torch.float32, copy=True)[:, None]
    undecided = torch.arange(region.size, device=side.device)
    while len(undecided):
        vote = -backend.multiply(region.rows.take(undecided), side).sign()
        side[undecided], left = vote, undecided[vote[:, 0] == 0]
        undecided = left if len(left) < len(undecided) else left[:0]
    return torch.where(side[: region.size, 0] == 0, POOLED, (side[: region.size, 0] > 0).long())
