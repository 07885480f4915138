"""What a fact tells one of its ends about the other: a linear message and a weight for each channel."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.arcs import Arcs, places
from ...data.edges import Edges
from ...data.graph import Graph
from ...data.region import Region
from ...errors import UnseenRelationWarning, warn
from ...linalg.backend import needs_gradient
from ...linalg.groups import padded
from ...linalg.regression import ridge, ridge_from_averaging
from ...nn import linked
from ...utils.sampling import FEWEST, REGRESSION_ROWS, sample
from ...utils.waits import ids_of
from ..evidence import Evidence
from .base import Messages, Reader

MATRIX_NUMBERS = 2**28  # In all matrices together. Past that, the rarest channels share the pooled one.
# The most that one batched product may copy out of them. A CPU gains only while the copy stays in its cache.
_COPIED_ON_CPU, _COPIED = 2**20, 2**26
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
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        """Regress each channel's one end on the other, and measure what that message is worth."""
        model, table, d = reader.model, reader.table, reader.model.space.width
        arcs = Arcs.into(reader.graph, torch.arange(len(table.known), device=table.known.device), table.dtype)
        arcs = arcs[arcs.weight > 0]
        assert loose.relation is not None
        listed = torch.cat([arcs.channel // 2, loose.relation]).bincount() > 0
        counts = arcs.channel.bincount(minlength=2 * len(listed))

        def pairs(chosen: Tensor) -> Iterator[Tensor]:
            for end in (arcs.sender, arcs.receiver):
                yield model.centered(table, end[chosen].flatten()).view(*chosen.shape, d)

        inputs, target = pairs(sample(arcs.weight > 0, REGRESSION_ROWS, rng))
        pooled = ridge_from_averaging(inputs, target)
        pooled_worth = _worth(pooled.error, target.square().sum() / max(1, len(target)))
        common = counts.argsort(descending=True, stable=True)[: MATRIX_NUMBERS // d**2]
        common = common[counts[common] >= FEWEST]
        slot = counts.new_full((len(counts) + 1,), len(common))
        slot[common] = torch.arange(len(common), device=slot.device)
        matrices, bias = pooled.weight.repeat(len(common) + 1, 1, 1), pooled.bias.repeat(len(slot), 1)
        weight = pooled_worth.to(bias).repeat(len(slot))
        chance = torch.from_numpy(rng.random(len(arcs))).to(slot.device)
        (used,) = ids_of(chance * counts[arcs.channel] < REGRESSION_ROWS)
        for channel, chosen, real in padded(arcs.channel[used], d, extra_rows=d):
            (inputs, target), count = pairs(used[chosen]), real.sum(1)
            has_matrix = slot[channel] < len(common)
            # Fitting what the pooled map leaves shrinks towards it. Of a rare channel, only the offset.
            own = ridge(inputs * has_matrix[:, None, None], target - pooled(inputs), real)
            matrices.index_add_(0, slot[channel], own.weight)
            bias[channel] += own.bias * torch.where(has_matrix, 1, count / (count + 1))[:, None]
            size = (target.square().sum(2) * real).sum(1) / count
            worth = torch.where(count > 1, _worth(own.error, size), pooled_worth)
            weight[channel] = ((count * worth + FEWEST * pooled_worth) / (count + FEWEST)).to(weight)
        weight = weight.clamp_min(_LEAST_WEIGHT)
        weight = weight / weight[arcs.channel if len(arcs) else -1].mean()
        # A node whose type has no table only passes rows on, so its facts are plain edges.
        (plain,) = ids_of(listed.repeat_interleave(2) & (counts == 0))
        if len(plain):
            slot[plain], bias[plain], weight[plain] = len(matrices), 0, 1
            matrices = torch.cat([matrices, bias.new_ones(d).diag()[None]])
        return cls(matrices=matrices, slot=slot, bias=bias, weight=weight, seen=pad(listed, (0, 1)))

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        return Arcs.into(graph, ids, dtype)

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """Each arc's message takes the place of its sender's own row."""
        model, table = reader.model, reader.table
        a = model.node_weights(table.fit_id[arcs.sender], table.dtype)
        arcs = self._weighted(arcs if a is None else arcs.scaled(a[:, 0]))

        def send(some: Arcs) -> tuple[Arcs, Tensor]:
            some = some.tiled(len(self.slot))
            rows = model.centered(table, some.sender.flatten()).unflatten(0, some.sender.shape)
            return some, self.sent(some.channel[:, 0], rows)[0]

        sums = reader.summed(arcs, len(ids), kind, send)
        return replace(
            sums, first=sums.first.addcmul(sums.first_mass, model.space.center(kind).to(sums.first))
        )

    def sent(self, channel: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        channel = channel.clamp_max(len(self.slot) - 1)
        return self.carried(channel, rows).add_(self.offsets(channel)), self.weight.index_select(0, channel)

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        table, ids = reader.table, region.unknown
        arcs, place = self.arcs(reader.graph, ids, table.dtype), places(ids, reader.graph.num_nodes)
        is_inner = place[arcs.sender] >= 0
        is_linked = torch.zeros_like(ids).index_add_(0, arcs.receiver, is_inner.long()) > 0
        inner, outer, nodes = ids_of(is_inner, table.known[arcs.sender], is_linked)
        evidence = self.heard(reader, arcs[outer], ids, table.kind(ids))
        if not len(inner):
            return evidence
        arcs = self._weighted(replace(arcs, sender=place[arcs.sender])[inner])
        evidence = replace(evidence, coupling=partial(linked.as_plain_edges, arcs, len(ids)))
        if not reader.model.recipe.neighbours_alike:
            return evidence
        return replace(evidence, solve=partial(linked.solve, self, arcs, nodes, len(self.slot)))

    def _weighted(self, arcs: Arcs) -> Arcs:
        """The arcs with their channels' weights, and those of later relations in the pooled channel."""
        arcs = replace(arcs, channel=arcs.channel.clamp_max(len(self.slot) - 1))
        return arcs.scaled(self.weight[arcs.channel].to(arcs.weight))

    def carried(self, channel: Tensor, rows: Tensor, back: bool = False) -> Tensor:
        slot, matrices = self.slot.index_select(0, channel), self.matrices
        if len(slot) * rows.size(2) ** 2 <= (_COPIED_ON_CPU if rows.is_cpu else _COPIED):
            matrices = matrices.index_select(0, slot).to(rows)
            return torch.bmm(rows, matrices.mT if back else matrices)
        slots, counts = torch.stack(slot.unique_consecutive(return_counts=True)).tolist()
        maps = ((matrices[one].T if back else matrices[one]).to(rows) for one in slots)
        if needs_gradient(rows, matrices):
            return torch.cat(list(map(torch.matmul, rows.split(counts), maps)))
        out = rows.new_empty(rows.shape)
        for run, matrix, place in zip(rows.split(counts), maps, out.split(counts), strict=True):
            torch.matmul(run, matrix, out=place)
        return out

    def offsets(self, channel: Tensor) -> Tensor:
        return self.bias.index_select(0, channel).unsqueeze(1)

    def warn_of_unseen(self, relation: Tensor, names: list[str] | dict | None = None) -> None:
        unseen = relation[~self.seen[relation.clamp_max(len(self.seen) - 1)]]
        if len(unseen):
            first = repr(names[int(unseen[0])]) if names else f"number {int(unseen[0])}"
            warn(
                f"{len(unseen):,} facts have a relation that fit never saw between old nodes (first: "
                f"{first}), so they get the map pooled over all relations. Only facts between old "
                "nodes can teach it.",
                UnseenRelationWarning,
            )


def _worth(error: Tensor, size: Tensor) -> Tensor:
    """The share of centred rows of this mean square that a message with this expected error explains."""
    return (1 - error / size.double().clamp_min(1e-300)).clamp_min(0)
