"""Reading a region's `Evidence` off a graph and its table."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.region import Region
from ..linalg.backend import Backend
from ..nn.precision import Proximity
from .evidence import Evidence
from .facts import read_facts
from .fitted_rows import OldRows
from .predictor import Predictor
from .result import Uncertainty
from .space import POOLED


@dataclass(frozen=True)
class Reader:
    predictor: Predictor
    graph: Graph
    table: OldRows
    features: Features | None = None

    def infer(self, region: Region) -> tuple[Tensor, Uncertainty]:
        return self.predictor.infer(self.evidence(region))

    def evidence(self, region: Region) -> Evidence:
        predictor, ids, facts = self.predictor, region.unknown, self.graph.facts
        found = self._of_edges(region) if facts is None else read_facts(predictor, facts, self.table, ids)
        if self.features is None or predictor.prior is None:
            return found
        return replace(found, guess=self.guess(ids), has_guess=self.features.present(ids))

    def _of_edges(self, region: Region) -> Evidence:
        predictor, table = self.predictor, self.table
        a = predictor.node_weights(table.fit_id[region.nodes], table.dtype)
        orders = self.orders(predictor.conv.proximity(region, a, table.dtype))
        kind = None if table.node_type is None else table.node_type[region.unknown]
        if kind is None and table.side is not None:
            kind = opposite_sides(predictor.backend, region, table.side[region.nodes])
        return Evidence(region, a, *orders, kind)

    def orders(self, proximity: Proximity) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Both orders of h, and of 1."""
        table, region = self.table, proximity.region
        if self._reads_in_place:
            factors = self._every_a, None if proximity.a is None else proximity.a.square()
            if fused := proximity.backend.two_steps(self.graph, region, table.known, factors, table.x):
                return fused[0], fused[1], *proximity.orders(fused[2])
        return self._orders_from_sums(proximity)

    def _orders_from_sums(self, proximity: Proximity) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        sums, mass = self.sums(proximity.region.nodes)
        return *proximity.orders(sums), *proximity.orders(mass)

    def sums(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """These nodes' sums over their known neighbours, of a h and of a."""
        predictor, table, backend = self.predictor, self.table, self.predictor.backend
        to_known, h = self.graph.take(nodes, keep=table.known), table.x
        if self._reads_in_place:
            to_known, a = to_known.with_columns(to_known.col, len(h)), self._every_a
        else:
            to_known, ids = to_known.compacted()
            h, a = predictor.states(table, ids), predictor.node_weights(table.fit_id[ids], table.dtype)
        mass = to_known.row_sums(table.dtype)[:, None] if a is None else backend.product(to_known, a)
        return backend.weighted_product(to_known, a, h), mass

    def guess(self, ids: Tensor) -> Tensor:
        assert self.features is not None
        return self.predictor.guess(self.features, ids, self.table.dtype)

    @property
    def _reads_in_place(self) -> bool:
        """The plain case reads the caller's table where it lies; any other gathers the rows that it needs."""
        x = self.table.x
        return self.predictor.latent is None and x.dtype == self.table.dtype and x.is_contiguous()

    @cached_property
    def _every_a(self) -> Tensor | None:
        return self.predictor.node_weights(self.table.fit_id[: len(self.table.x)], self.table.dtype)


def opposite_sides(backend: Backend, region: Region, side: Tensor) -> Tensor:
    """Put each unknown node opposite its neighbours. `side` covers the region, and is 0 where unknown."""
    side = side.to(torch.float32, copy=True)[:, None]
    undecided = torch.arange(region.size, device=side.device)
    while len(undecided):
        vote = -backend.multiply(region.rows.take(undecided), side).sign()
        side[undecided], left = vote, undecided[vote[:, 0] == 0]
        undecided = left if len(left) < len(undecided) else left[:0]
    return torch.where(side[: region.size, 0] == 0, POOLED, (side[: region.size, 0] > 0).long())
