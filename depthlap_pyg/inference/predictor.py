"""The fitted model: from a region of the graph and its evidence to the unknown nodes' rows.

old rows -> h, a -> first- and second-order sums -> (linear maps) -> + feature prior
         -> posterior mean -> (g) -> stretch -> + centre
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..data.csr import CsrMatrix
from ..data.features import Features
from ..data.region import Region
from ..linalg import Backend
from ..linalg.backend import times
from ..nn.conv import DepthLapConv
from ..nn.precision import Precision, Proximity, select_columns
from ..utils.pieces import in_pieces
from .calibration import Calibration
from .fitted_rows import CheckedTable, FittedRows
from .latent import Latent, Network
from .maps import LinearMaps, means_of
from .prior import FeaturePrior
from .shard import ALL_COLUMNS, Shard
from .space import POOLED, Space, stretch_factor
from .uncertainty import Uncertainty

PARTS = {
    "space": Space,
    "nodes": FittedRows,
    "calibration": Calibration,
    "maps": LinearMaps,
    "latent": Latent,
    "network": Network,
    "prior": FeaturePrior,
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What prediction needs besides tensors. It is stored, so a saved model does not follow new defaults."""

    stretch: float  # A classifier reads a short row as doubt. 0 leaves lengths, and 1 makes them typical.
    unit_length: bool
    trust_zero_rows: bool
    neighbour: float  # eta times a typical edge weight: what one neighbour adds to a node's precision.
    neighbours_alike: bool = True  # If not, an edge between two unknown nodes does not pull them together.
    linear_share: float = 0.0
    feature_weight: float = 0.0  # In neighbours.
    num_features: int | None = None
    num_types: int | None = None


@dataclass(frozen=True)
class Evidence:
    """What the known nodes say to a region. `a`, `masses` and `orders` hold this process's columns."""

    region: Region
    a: Tensor | None  # [region nodes, 1 or s], of which the solve reads the relays'.
    masses: tuple[Tensor, Tensor]  # B_UO 1 and (B B)_UO 1.
    orders: Callable[[slice], tuple[Tensor, Tensor]]  # The same of h, for a block of columns.
    kind: Tensor | None = None  # [unknown]
    guess: Callable[[slice], Tensor] | None = None  # `Predictor.guess` for a block of unknown nodes.
    has_guess: Tensor | None = None  # [unknown]

    def kind_of(self, rows: slice) -> Tensor | None:
        return None if self.kind is None else self.kind[rows]


@dataclass(frozen=True)
class Pieces:
    """How many columns to solve, whole rows to transform and edges to sum at a time. None is all."""

    columns: int | None = None
    rows: int | None = None
    entries: int | None = None


AT_ONCE = Pieces()


class Predictor(nn.Module):
    space: Space
    nodes: FittedRows
    calibration: Calibration
    maps: LinearMaps | None
    latent: Latent | None
    network: Network | None
    prior: FeaturePrior | None

    def __init__(self, recipe: Recipe, conv: DepthLapConv, **parts: nn.Module | None) -> None:
        super().__init__()
        self.recipe, self.conv = recipe, conv
        for name in PARTS:
            self.add_module(name, parts.get(name))

    def changed(
        self, recipe: Recipe | None = None, conv: DepthLapConv | None = None, **parts: nn.Module | None
    ) -> "Predictor":
        """A predictor that shares all other parts with this one."""
        kept = {name: getattr(self, name) for name in PARTS}
        return Predictor(recipe or self.recipe, conv or self.conv, **kept | parts)

    @property
    def backend(self) -> Backend:
        return self.conv._backend(self.space.centers.device)

    @property
    def encodes(self) -> bool:
        return self.latent is not None and self.latent.encoder is not None

    def node_weights(self, fit_id: Tensor, dtype: torch.dtype, shard: Shard = ALL_COLUMNS) -> Tensor | None:
        """a, or None if it is 1 everywhere."""
        a = None if self.nodes.weight is None else self.nodes.weight[fit_id, None]
        undamped = (
            None if self.latent is None else self.latent.undamped(fit_id, shard.own(self.conv.channels))
        )
        a = a if undamped is None else times(a, undamped)
        return None if a is None else a.to(dtype)

    def states(self, table: CheckedTable, ids: Tensor, block: slice, shard: Shard = ALL_COLUMNS) -> Tensor:
        """h of known nodes, for a block of this process's columns."""
        if self.latent is None:
            return table.rows(ids, block)
        columns = _within(shard.own(self.conv.channels), block)
        if self.encodes:
            h = self.latent.encode(shard.whole(table.rows(ids), self.space.width), columns)
        else:
            h = table.rows(ids, block)
        return self.latent.shifted(h, table.fit_id[ids], columns)

    def guess(
        self, features: Features, ids: Tensor, dtype: torch.dtype, shard: Shard = ALL_COLUMNS
    ) -> Tensor:
        """The centred rows that the features suggest, before any stretch."""
        assert self.prior is not None
        return self.prior(features, ids, shard.own(self.space.width), dtype, self.backend)

    def kinds(self, region: Region, side: Tensor) -> Tensor:
        """Put each unknown node opposite its neighbours. `side` covers the region, and is 0 where unknown."""
        side = side.to(torch.float32, copy=True)[:, None]
        undecided = torch.arange(region.size, device=side.device)
        while len(undecided):
            vote = -self.backend.multiply(region.rows.take(undecided), side).sign()
            side[undecided], left = vote, undecided[vote[:, 0] == 0]
            undecided = left if len(left) < len(undecided) else left[:0]
        return torch.where(side[: region.size, 0] == 0, POOLED, (side[: region.size, 0] > 0).long())

    def evidence(
        self,
        graph: CsrMatrix,
        region: Region,
        table: CheckedTable,
        features: Features | None = None,
        shard: Shard = ALL_COLUMNS,
        pieces: Pieces = AT_ONCE,
    ) -> Evidence:
        dtype, around = table.dtype, self._reader(graph, table, shard)
        if pieces.entries is None:
            mass, sums = around(region.nodes)
        else:
            part = graph.rowptr.diff()[region.nodes].cumsum(0) // pieces.entries
            chunks = region.nodes.split(part.unique_consecutive(return_counts=True)[1].tolist())
            mass = torch.cat([around(chunk)[0] for chunk in chunks])

            def sums(block: slice) -> Tensor:
                out = mass.new_empty(len(mass), _size(block))
                for chunk, rows in zip(chunks, out.split([len(chunk) for chunk in chunks]), strict=True):
                    rows.copy_(around(chunk)[1](block))
                return out

        kind = None if table.node_type is None else table.node_type[region.unknown]
        if kind is None and table.side is not None:
            kind = self.kinds(region, table.side[region.nodes])
        a = self.node_weights(table.fit_id[region.nodes], dtype, shard)
        proximity = replace(self._proximity(region, dtype, shard), a=a)
        found = Evidence(
            region,
            a,
            proximity.orders(mass),
            lambda block: proximity.columns(block).orders(sums(block)),
            kind,
        )
        if features is None or self.prior is None:
            return found
        return replace(
            found,
            guess=lambda rows: self.guess(features, region.unknown[rows], dtype, shard),
            has_guess=features.present(region.unknown),
        )

    def _proximity(self, region: Region, dtype: torch.dtype, shard: Shard) -> Proximity:
        return self.conv._proximity(region, None, dtype).columns(shard.own(self.conv.channels))

    def _reader(
        self, graph: CsrMatrix, table: CheckedTable, shard: Shard
    ) -> Callable[[Tensor], tuple[Tensor, Callable[[slice], Tensor]]]:
        """A function from nodes to their sums over known neighbours: of a, and of a h by block of columns."""
        backend, dtype, x = self.backend, table.dtype, table.x
        # The plain case reads the caller's table where it lies; any other gathers the rows that it needs.
        in_place = self.latent is None and x.dtype == dtype and x.is_contiguous()
        every_a = self.node_weights(table.fit_id[: len(x)], dtype, shard) if in_place else None

        def around(nodes: Tensor) -> tuple[Tensor, Callable[[slice], Tensor]]:
            to_known = graph.take(nodes, keep=table.known)
            if in_place:
                to_known, a = to_known.with_columns(to_known.col, len(x)), every_a
            else:
                to_known, ids = to_known.compacted()
                a = self.node_weights(table.fit_id[ids], dtype, shard)

            def sums(block: slice) -> Tensor:
                if in_place:
                    return backend.weighted_product(to_known, a, x)[:, block]
                h = self.states(table, ids, block, shard)
                return backend.weighted_product(to_known, None if a is None else select_columns(a, block), h)

            return to_known.row_sums(dtype)[:, None] if a is None else backend.product(to_known, a), sums

        return around

    def infer(
        self, evidence: Evidence, shard: Shard = ALL_COLUMNS, pieces: Pieces = AT_ONCE
    ) -> tuple[Tensor, Uncertainty]:
        """The unknown nodes' rows, and what their variance needs."""
        z, proximity, anchor = self.posterior(evidence, shard, pieces)
        lengths = []

        def finish(rows: slice) -> Tensor:
            kind, centered = evidence.kind_of(rows), self.decoded(z[rows], shard)
            lengths.append(self.space.relative_length(centered, kind, shard))
            return self.placed(centered, lengths[-1], kind, shard)

        out = in_pieces(finish, len(z), pieces.rows)

        def shared(values: Tensor) -> Tensor:
            """Per-column parameters enter the variance by their mean; calibration absorbs the difference."""
            if not self.per_column:
                return values.detach()
            if values.size(1) == 1 and _size(shard.own(self.conv.channels)) > 1:
                values = values.expand(-1, _size(shard.own(self.conv.channels)))
            return shard.total(values.detach().sum(1, keepdim=True)) / self.conv.channels

        a = None if proximity.a is None else shared(proximity.a)
        uncertainty = Uncertainty(
            replace(proximity, eta=shared(proximity.eta), zeta=shared(proximity.zeta), a=a),
            shared(anchor),
            torch.cat(lengths)[:, 0].detach(),
            self._feature_pull(evidence)[:, 0],
            self.recipe.neighbour,
            self.calibration.factors[int(evidence.guess is not None)].to(z, copy=True),
            self.space.length(evidence.kind)[:, 0].to(z).square() / self.space.width,
            self.conv.tol,
            self.conv.max_iter,
        )
        return out, uncertainty

    @property
    def per_column(self) -> bool:
        return len(self.conv.eta_start) > 1

    def posterior(
        self, evidence: Evidence, shard: Shard = ALL_COLUMNS, pieces: Pieces = AT_ONCE
    ) -> tuple[Tensor, Proximity, Tensor]:
        """The centred posterior mean of the unknown nodes' states, and the coupling and anchor behind it."""
        own, conv = shard.own(self.conv.channels), self.conv
        proximity = replace(self._proximity(evidence.region, evidence.masses[0].dtype, shard), a=evidence.a)
        rhs, strength = self._from_graph(evidence, proximity, shard, pieces)
        pull, size = self._feature_pull(evidence), evidence.region.size
        if evidence.guess is not None:
            for start in range(0, size, pieces.rows or size):
                rows = slice(start, start + (pieces.rows or size))
                rhs[rows] += pull[rows] * self.prior_mean(evidence.guess(rows), evidence.kind_of(rows), shard)
        anchor = 1 + strength + pull
        if not self.recipe.neighbours_alike:
            proximity = replace(proximity, eta=torch.zeros_like(proximity.eta))

        def solved(block: slice) -> Tensor:
            precision = Precision.accurate_to(
                conv.tol, proximity.columns(block), select_columns(anchor, block)
            )
            return precision.solve(rhs[:, block], conv.tol, conv.max_iter)

        return in_pieces(solved, _size(own), pieces.columns, dim=1), proximity, anchor

    def _feature_pull(self, evidence: Evidence) -> Tensor:
        """What its features add to each unknown node's precision."""
        like = evidence.masses[0]
        if evidence.has_guess is None:
            return like.new_zeros(evidence.region.size, 1)
        return evidence.has_guess[:, None].to(like) * (self.recipe.feature_weight * self.recipe.neighbour)

    def _from_graph(
        self, evidence: Evidence, proximity: Proximity, shard: Shard, pieces: Pieces
    ) -> tuple[Tensor, Tensor]:
        """W_UO h for centred h, with the linear maps' share in place of plain averaging; and W_UO 1."""
        own, share = shard.own(self.conv.channels), self.recipe.linear_share
        masses, orders = evidence.masses, evidence.orders
        strength = proximity.pull(*masses)
        centers = self.encoded(self.space.centers.to(strength), own)

        def averaged(block: slice, rows: slice, first: Tensor, second: Tensor) -> Tensor:
            kind = evidence.kind_of(rows)
            center = centers[POOLED:, block] if kind is None else centers[:, block][kind]
            pulled = proximity.columns(block).pull(first, second)
            return pulled.addcmul_(select_columns(strength, block)[rows], center, value=-1)

        if self.maps is None:
            rhs = in_pieces(lambda b: averaged(b, slice(None), *orders(b)), _size(own), pieces.columns, dim=1)
            return rhs, strength
        both = in_pieces(lambda block: torch.stack(orders(block)), _size(own), pieces.columns, dim=2)

        def blended(rows: slice) -> Tensor:
            mapped = self._mapped(
                both[:, rows], [mass[rows] for mass in masses], evidence.kind_of(rows), shard
            )
            mapped = strength[rows] * mapped
            return mapped if share == 1 else averaged(slice(None), rows, *both[:, rows]).lerp(mapped, share)

        return in_pieces(blended, evidence.region.size, pieces.rows), strength

    def _mapped(self, orders: Tensor, masses: list[Tensor], kind: Tensor | None, shard: Shard) -> Tensor:
        assert self.maps is not None
        s, present = self.conv.channels, torch.cat([mass[:, :1] > 0 for mass in masses], dim=1)
        present[:, 1] &= self.conv.zeta_start[0] > 0
        halves = means_of(orders[0], orders[1], *masses).chunk(2, dim=1)
        return self.maps(
            torch.cat([shard.whole(half, s) for half in halves], dim=1), present, kind, shard.own(s)
        )

    def prior_mean(self, guess: Tensor, kind: Tensor | None, shard: Shard) -> Tensor:
        guess = guess * stretch_factor(self.space.relative_length(guess, kind, shard))
        if not self.encodes:
            return guess
        return self.encoded(shard.whole(guess, self.space.width), shard.own(self.conv.channels))

    def encoded(self, rows: Tensor, block: slice) -> Tensor:
        return rows[:, block] if self.latent is None else self.latent.encode(rows, block)

    def decoded(self, z: Tensor, shard: Shard = ALL_COLUMNS) -> Tensor:
        if self.network is None:
            return z
        return self.network(shard.whole(z, self.conv.channels))[:, shard.own(self.space.width)]

    def placed(self, centered: Tensor, relative_length: Tensor, kind: Tensor | None, shard: Shard) -> Tensor:
        """Centred rows of the table."""
        center = self.space.center(kind)[:, shard.own(self.space.width)].to(centered)
        if self.recipe.stretch:
            rows = torch.addcmul(center, centered, stretch_factor(relative_length, self.recipe.stretch))
        else:
            rows = center + centered
        return rows / shard.lengths(rows).clamp_min(1e-30) if self.recipe.unit_length else rows


def _size(block: slice) -> int:
    return block.stop - block.start


def _within(own: slice, block: slice) -> slice:
    """A block of this process's columns, numbered among all columns."""
    return slice(own.start + block.start, own.start + block.stop)
