"""What a fact tells one of its ends about the other: a linear message and a weight for each channel."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...data.arcs import Arcs, places
from ...data.edges import Edges
from ...data.graph import Graph
from ...data.region import Region
from ...errors import InputError, UnseenRelationWarning, warn
from ...linalg.regression import ridge
from ...nn import linked
from ...utils.sampling import FEWEST, REGRESSION_ROWS, sample
from ..evidence import Evidence
from .base import Messages, Reader, Shown

MATRIX_NUMBERS = 2**28  # In all matrices together. Past that, the rarest channels share the pooled one.
_LEAST_WEIGHT = 1e-3  # So that a node whose facts all say nothing is still reached.


class Relations(Messages):
    """A channel is a relation in one direction. The last of each tensor is pooled over all channels.

    Messages go from centred rows to centred rows.
    """

    name = "relations"

    matrices: Tensor  # [own + 1, d, d]
    slot: Tensor  # [channels + 1]: the matrix of each. Rare ones share the pooled one.
    bias: Tensor  # [channels + 1, d]
    weight: Tensor  # [channels + 1], where a typical fact has 1.
    seen: Tensor  # [relations + 1]

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return edges.relation is not None

    @classmethod
    def learn(cls, reader: Reader, rng: np.random.Generator) -> Self:
        """Regress each channel's one end on the other, and measure what that message is worth."""
        model, table = reader.model, reader.table
        arcs = Arcs.into(reader.graph, torch.arange(len(table.known), device=table.known.device), table.dtype)
        arcs = arcs[arcs.weight > 0]
        if not len(arcs):
            raise InputError(
                "Relations are learned from facts between old nodes, and there are none. Add them."
            )

        def pairs(some: Arcs) -> tuple[Tensor, Tensor]:
            some = some[sample(some.weight > 0, REGRESSION_ROWS, rng)]
            return model.centered(table, some.sender), model.centered(table, some.receiver)

        inputs, target = pairs(arcs)
        pooled, counts, d = ridge(inputs, target), arcs.channel.bincount(), inputs.size(1)
        pooled_worth = _worth(pooled.error, target)
        common = counts.argsort(descending=True, stable=True)[: MATRIX_NUMBERS // d**2]
        common = common[counts[common] >= FEWEST]
        slot = counts.new_full((len(counts) + 1,), len(common))
        slot[common] = torch.arange(len(common), device=slot.device)
        matrices, bias = pooled.weight.repeat(len(common) + 1, 1, 1), pooled.bias.repeat(len(slot), 1)
        weight, start = bias.new_full((len(slot),), pooled_worth), 0
        for channel, count in zip(*arcs.runs, strict=True):
            inputs, target = pairs(arcs[start : start + count])
            start, rest = start + count, target - pooled(inputs)
            if slot[channel] < len(common):  # Fitting what the pooled map leaves shrinks towards it.
                own = ridge(inputs, rest)
                matrices[slot[channel]] += own.weight
                shift, error = own.bias, own.error
            else:
                shift = rest.sum(0) / (len(rest) + 1)
                error = float(rest.var(0).sum()) * (1 + 1 / count) if count > 1 else pooled.error
            bias[channel] += shift
            weight[channel] = (count * _worth(error, target) + FEWEST * pooled_worth) / (count + FEWEST)
        weight = weight.clamp_min(_LEAST_WEIGHT)
        seen = torch.nn.functional.pad(counts[::2] > 0, (0, 1))
        return cls(
            matrices=matrices, slot=slot, bias=bias, weight=weight / weight[arcs.channel].mean(), seen=seen
        )

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        table, ids = reader.table, region.unknown
        arcs, place = Arcs.into(reader.graph, ids, table.dtype), places(ids, reader.graph.num_nodes)
        inner = self._weighted(arcs[place[arcs.sender] >= 0])
        inner = replace(inner, sender=place[inner.sender])
        # The variance sees the facts between unknown nodes as plain edges.
        edges = Edges(torch.stack([inner.receiver, inner.sender]), inner.weight.detach(), None, len(ids))
        evidence = self._heard(reader, arcs[table.known[arcs.sender]], ids)
        evidence = replace(evidence, region=Region.whole(Graph.of(edges, len(ids))))
        if not (len(inner) and reader.model.recipe.neighbours_alike):
            return evidence
        return replace(evidence, solve=partial(linked.solve, linked.Links(inner, self.carried, self.offset)))

    def examples(self, reader: Reader, ids: Tensor, shown: Shown | None) -> Evidence:
        distinct, copy_of = ids.unique(return_inverse=True)
        arcs = Arcs.into(reader.graph, distinct, reader.table.dtype).to_copies(copy_of)
        return self._heard(reader, arcs if shown is None else arcs[shown(arcs.receiver)], ids)

    def _heard(self, reader: Reader, arcs: Arcs, ids: Tensor) -> Evidence:
        """The sum of these arcs' messages, each of which takes the place of its sender's own row."""
        model, table, kind = reader.model, reader.table, reader.table.kind(ids)
        a = model.node_weights(table.fit_id[arcs.sender], table.dtype)
        arcs = self._weighted(arcs if a is None else arcs.scaled(a[:, 0]))
        mass = arcs.weight.new_zeros(len(ids)).index_add(0, arcs.receiver, arcs.weight)[:, None]
        first = mass * model.space.center(kind).to(mass)
        for some in arcs.pieces(model.space.width):
            messages = self.carried(some, model.centered(table, some.sender)) + self.offset(some)
            linked.add_sums(model.backend, first, some.by_receiver, messages.to(first))
        return Evidence.of_sums(first, mass, kind)

    def _weighted(self, arcs: Arcs) -> Arcs:
        """The arcs with their channels' weights, and those of later relations in the pooled channel."""
        arcs = replace(arcs, channel=arcs.channel.clamp_max(len(self.slot) - 1))
        return arcs.scaled(self.weight[arcs.channel].to(arcs.weight))

    def carried(self, arcs: Arcs, rows: Tensor, back: bool = False) -> Tensor:
        channels, counts = arcs.runs
        matrices = (self.matrices[slot].to(rows) for slot in self.slot[channels].tolist())
        parts = zip(rows.split(counts), matrices, strict=True)
        return torch.cat([part @ (matrix.T if back else matrix) for part, matrix in parts])

    def offset(self, arcs: Arcs) -> Tensor:
        return self.bias[arcs.channel]

    def warn_of_unseen(self, relation: Tensor, names: list[str] | dict | None = None) -> None:
        unseen = relation[~self.seen[relation.clamp_max(len(self.seen) - 1)]]
        if len(unseen):
            first = repr(names[int(unseen[0])]) if names else f"number {int(unseen[0])}"
            warn(
                f"{len(unseen):,} facts have a relation that fit never saw between old nodes (first: "
                f"{first}), so they get the map pooled over all relations. Fit again to learn it.",
                UnseenRelationWarning,
            )


def _worth(error: float, target: Tensor) -> float:
    """The share of centred rows that a message with this expected error explains."""
    return max(0.0, 1 - error / max(float(target.square().sum(1).mean()), 1e-300))
