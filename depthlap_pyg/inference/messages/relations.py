"""What a fact tells one of its ends about the other: a linear message and a weight for each channel.

A channel is a relation in one direction: twice the relation, plus 1 if the message goes to the tail.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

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
from ...utils.waits import ids_of, marked
from ..evidence import Evidence
from .base import Messages, Reader

MATRIX_NUMBERS = 2**28  # In all matrices together. Past that, the rarest channels share the pooled one.
# The most numbers that one batched product may copy out of the matrices. A CPU gains only while the copy
# stays in its cache.
_COPIED_ON_CPU = 2**20
_COPIED_ON_GPU = 2**26
_LEAST_WEIGHT = 1e-3  # So that a node whose facts all say nothing is still reached.
_POOLED_CHANNEL = -1


class Relations(Messages):
    """A channel's message is `row @ matrix + bias`, from a sender's centred row to the receiver's.

    One more channel, the last, is pooled over all others. It serves relations that `fit` never saw.
    """

    name = "relations"

    matrices: Tensor  # [slots, d, d]
    slot: Tensor  # [channels + 1]: each channel's place in `matrices`. Rare ones share the pooled one's.
    bias: Tensor  # [channels + 1, d]
    weight: Tensor  # [channels + 1], where a typical fact has 1.
    seen: Tensor  # [relations + 1]: which relations `fit` had facts of.

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return edges.relation is not None

    @classmethod
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        """Regress each channel's receivers on its senders, and weigh it by how much its message explains.

        The graph of `reader` has the facts between known nodes, and `loose` those of types without a table.
        """
        assert loose.relation is not None
        table = reader.table
        all_nodes = torch.arange(len(table.known), device=table.known.device)
        arcs = Arcs.into(reader.graph, all_nodes, table.dtype)
        arcs = arcs[arcs.weight > 0]
        seen = torch.cat([arcs.channel // 2, loose.relation]).bincount() > 0
        arc_counts = arcs.channel.bincount(minlength=2 * len(seen))

        matrices, slot, bias, worth = _regress_channels(reader, arcs, arc_counts, rng)
        weight = worth.clamp_min(_LEAST_WEIGHT)
        typical_weight = weight[arcs.channel].mean() if len(arcs) else weight[_POOLED_CHANNEL]
        weight = weight / typical_weight

        # A node whose type has no table only passes rows on, so its facts are plain edges.
        plain = marked(seen.repeat_interleave(2) & (arc_counts == 0))
        if len(plain):
            identity = bias.new_ones(bias.size(1)).diag()
            slot[plain] = len(matrices)
            matrices = torch.cat([matrices, identity[None]])
            bias[plain] = 0
            weight[plain] = 1
        return cls(matrices=matrices, slot=slot, bias=bias, weight=weight, seen=pad(seen, (0, 1)))

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        return Arcs.into(graph, ids, dtype)

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """Return as evidence the weighted sums of the messages that `arcs` bring the nodes `ids`, [n]."""
        model = reader.model
        table = reader.table
        sender_weights = model.node_weights(table.fit_id[arcs.sender], table.dtype)
        if sender_weights is not None:
            arcs = arcs.scaled(sender_weights[:, 0])

        def send(piece: Arcs) -> tuple[Arcs, Tensor]:
            tiles = piece.tiled(len(self.slot))
            messages, _ = self.sent(tiles.channel_of_tile, _centered_rows(reader, tiles.sender))
            return tiles, messages

        sums = reader.summed(self._weighted(arcs), len(ids), kind, send)
        # The messages are centred rows, and evidence sums rows that are not.
        center = model.space.center(kind).to(sums.first)
        return replace(sums, first=sums.first.addcmul(sums.first_mass, center))

    def sent(self, channel: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        channel = self._known_or_pooled(channel)
        messages = self.carried(channel, rows).add_(self.offsets(channel))
        return messages, self.weight.index_select(0, channel)

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        """Return what known nodes' facts say about the unknown ones of `region`.

        Facts between two unknown nodes do not enter the sums. They tie the nodes together in the solve.
        """
        table = reader.table
        ids = region.unknown
        arcs = self.arcs(reader.graph, ids, table.dtype)
        sender_place = places(ids, reader.graph.num_nodes)[arcs.sender]
        is_from_unknown = sender_place >= 0
        is_linked = torch.zeros_like(ids).index_add_(0, arcs.receiver, is_from_unknown.long()) > 0
        from_unknown, from_known, linked_nodes = ids_of(is_from_unknown, table.known[arcs.sender], is_linked)
        evidence = self.heard(reader, arcs[from_known], ids, table.kind(ids))
        if not len(from_unknown):
            return evidence

        links = self._weighted(replace(arcs, sender=sender_place)[from_unknown])
        evidence = replace(evidence, coupling=partial(linked.as_plain_edges, links, len(ids)))
        if not reader.model.recipe.neighbours_alike:
            return evidence
        return replace(evidence, solve=partial(linked.solve, self, links, linked_nodes, len(self.slot)))

    def _known_or_pooled(self, channel: Tensor) -> Tensor:
        """Return `channel`, [m], with the pooled one in place of those past the relations of `fit`."""
        return channel.clamp_max(len(self.slot) - 1)

    def _weighted(self, arcs: Arcs) -> Arcs:
        """Return `arcs` with their weights times those of their channels, and in channels that exist."""
        arcs = replace(arcs, channel=self._known_or_pooled(arcs.channel))
        return arcs.scaled(self.weight[arcs.channel].to(arcs.weight))

    def carried(self, channel: Tensor, rows: Tensor, back: bool = False) -> Tensor:
        """Multiply `rows`, [m, k, d], by the matrices of `channel`, [m], or `back` by their transposes."""
        slot = self.slot.index_select(0, channel)
        width = rows.size(2)
        most_copied = _COPIED_ON_CPU if rows.is_cpu else _COPIED_ON_GPU
        if len(slot) * width**2 > most_copied:
            return self._carried_run_by_run(slot, rows, back)
        matrices = self.matrices.index_select(0, slot).to(rows)
        return torch.bmm(rows, matrices.mT if back else matrices)

    def _carried_run_by_run(self, slot: Tensor, rows: Tensor, back: bool) -> Tensor:
        """Multiply `rows`, [m, k, d], by the matrices in `slot`, [m], with one product for each run of it."""
        run_slots, run_lengths = torch.stack(slot.unique_consecutive(return_counts=True)).tolist()
        matrices = self.matrices.mT if back else self.matrices
        runs = zip(rows.split(run_lengths), run_slots, strict=True)
        if needs_gradient(rows, matrices):
            return torch.cat([run @ matrices[run_slot].to(rows) for run, run_slot in runs])
        out = rows.new_empty(rows.shape)
        for (run, run_slot), out_of_run in zip(runs, out.split(run_lengths), strict=True):
            torch.matmul(run, matrices[run_slot].to(rows), out=out_of_run)
        return out

    def offsets(self, channel: Tensor) -> Tensor:
        """Return the bias of each entry of `channel`, [m], as [m, 1, d]."""
        return self.bias.index_select(0, channel).unsqueeze(1)

    def warn_of_unseen(self, relation: Tensor, names: list[str] | dict | None = None) -> None:
        """Warn if `fit` had no fact of some entry of `relation`, [facts]. `names` names them by number."""
        is_seen = self.seen[relation.clamp_max(len(self.seen) - 1)]
        unseen = relation[~is_seen]
        if not len(unseen):
            return
        number = int(unseen[0])
        first = repr(names[number]) if names else f"number {number}"
        warn(
            f"{len(unseen):,} facts have a relation that fit never saw between old nodes (first: "
            f"{first}), so they get the map pooled over all relations. Only facts between old "
            "nodes can teach it.",
            UnseenRelationWarning,
        )


class _Channels(NamedTuple):
    """The regressions of all channels, and of the pooled one after them."""

    matrices: Tensor  # [slots, d, d]
    slot: Tensor  # [channels + 1]: each one's place in `matrices`.
    bias: Tensor  # [channels + 1, d]
    worth: Tensor  # [channels + 1]: the share of a receiver's centred row that the message explains.


def _regress_channels(reader: Reader, arcs: Arcs, arc_counts: Tensor, rng: np.random.Generator) -> _Channels:
    """Regress the receivers' centred rows on the senders', over all `arcs` and then channel by channel.

    Both ends of an arc are known nodes of `reader`. `arc_counts`, [channels], counts each channel's arcs.
    """
    width = reader.model.space.width
    chosen = sample(arcs.weight > 0, REGRESSION_ROWS, rng)
    senders = _centered_rows(reader, arcs.sender[chosen])
    receivers = _centered_rows(reader, arcs.receiver[chosen])
    pooled = ridge_from_averaging(senders, receivers)
    pooled_worth = _worth(pooled.error, receivers.square().sum() / max(1, len(receivers)))

    # Every channel starts as the pooled one.
    slot, pooled_slot = _assign_slots(arc_counts, most_matrices=MATRIX_NUMBERS // width**2)
    matrices = pooled.weight.repeat(pooled_slot + 1, 1, 1)
    bias = pooled.bias.repeat(len(slot), 1)
    worth = pooled_worth.to(bias).repeat(len(slot))

    # About `REGRESSION_ROWS` arcs of each channel are used. Channels with about as many form a batch.
    chance = torch.from_numpy(rng.random(len(arcs))).to(slot.device)
    used = marked(chance * arc_counts[arcs.channel] < REGRESSION_ROWS)
    for channel, members, is_real in padded(arcs.channel[used], width, extra_rows=width):
        chosen = used[members]
        senders = _centered_rows(reader, arcs.sender[chosen])
        receivers = _centered_rows(reader, arcs.receiver[chosen])
        count = is_real.sum(1)
        has_matrix = slot[channel] < pooled_slot
        # Fitting what the pooled map leaves shrinks towards it. A rare channel fits only its bias.
        own = ridge(senders * has_matrix[:, None, None], receivers - pooled(senders), is_real)
        matrices.index_add_(0, slot[channel], own.weight)
        bias_share = torch.where(has_matrix, 1, count / (count + 1))
        bias[channel] += own.bias * bias_share[:, None]

        mean_square = (receivers.square().sum(2) * is_real).sum(1) / count
        own_worth = torch.where(count > 1, _worth(own.error, mean_square), pooled_worth)
        # The pooled worth counts as `FEWEST` more arcs.
        worth[channel] = ((count * own_worth + FEWEST * pooled_worth) / (count + FEWEST)).to(worth)
    return _Channels(matrices, slot, bias, worth)


def _assign_slots(arc_counts: Tensor, most_matrices: int) -> tuple[Tensor, int]:
    """Give the commonest channels a slot of their own, by their `arc_counts`, [channels].

    Returns each channel's slot, [channels + 1], and the last slot, which the pooled and the rare ones share.
    """
    common = arc_counts.argsort(descending=True, stable=True)[:most_matrices]
    common = common[arc_counts[common] >= FEWEST]
    pooled_slot = len(common)
    slot = arc_counts.new_full((len(arc_counts) + 1,), pooled_slot)
    slot[common] = torch.arange(len(common), device=slot.device)
    return slot, pooled_slot


def _centered_rows(reader: Reader, ids: Tensor) -> Tensor:
    """Return the centred rows of the known nodes `ids`, of any shape, along a new last axis."""
    return reader.model.centered(reader.table, ids.flatten()).unflatten(0, ids.shape)


def _worth(error: Tensor, mean_square: Tensor) -> Tensor:
    """Return the share of centred rows of this `mean_square` that a message with this `error` explains."""
    return (1 - error / mean_square.double().clamp_min(1e-300)).clamp_min(0)
