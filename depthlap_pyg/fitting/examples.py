"""Old nodes as though each had just arrived, alone: what maps and lengths are fitted on."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..data.arcs import Arcs
from ..data.graph import Graph
from ..data.region import Region
from ..inference.evidence import Evidence
from ..inference.facts import from_known, places
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..inference.reader import Reader
from .holdout import REGRESSION_ROWS

_COPIES, _MOST_ARCS = 10, 2_000_000


@dataclass(frozen=True)
class Examples:
    ids: Tensor
    rows: Tensor
    evidence: Evidence

    @classmethod
    def of(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, shown: Tensor | None = None
    ) -> "Examples":
        """`shown` marks the entries of the nodes' adjacency rows that they arrive with; by default all."""
        if graph.facts is not None:
            return cls._of_arcs(predictor, table, ids, _arcs(graph, table, ids))
        backend, dtype, edges = predictor.backend, table.dtype, graph.take(ids)
        whole = edges.weights(dtype)
        region = Region.around(ids, edges if shown is None else edges.with_weight(whole * shown))
        reader, rows = Reader(predictor, graph, table), region.rows
        a = predictor.node_weights(table.fit_id[region.nodes], dtype)
        a = whole.new_ones(len(region.nodes), 1) if a is None else a
        h, (sums, mass) = predictor.states(table, region.nodes), reader.sums(region.nodes)
        # What comes back to a node over two steps, out to a neighbour and home again.
        own = backend.product(rows.with_weight(rows.weights(dtype) * whole), a.square()) * a[: len(ids)]
        proximity = predictor.conv.proximity(region, a, dtype)
        second, second_mass = proximity.orders(sums)[1] - own * h[: len(ids)], proximity.orders(mass)[1]
        has_second = second_mass > own * 1.001
        first, first_mass = backend.weighted_product(rows, a, h), backend.product(rows, a)
        orders = first, second * has_second, first_mass, (second_mass - own) * has_second
        return cls(ids, table.rows(ids), Evidence(region, a, *orders, table.kind(ids)))

    @classmethod
    def of_few_facts(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, rng: np.random.Generator
    ) -> "Examples":
        """Each node several times, with some of its facts. All of them would give its row away."""
        arcs = _arcs(graph, table, ids)
        copies = max(1, min(_COPIES, REGRESSION_ROWS // len(ids), _MOST_ARCS // len(arcs)))
        place = torch.arange(len(arcs) * copies, device=ids.device)
        arcs = arcs[place // copies]
        arcs = replace(arcs, receiver=arcs.receiver + place % copies * len(ids))
        return cls._of_arcs(predictor, table, ids.repeat(copies), arcs[thinned(arcs.receiver, rng)])

    @classmethod
    def _of_arcs(cls, predictor: Predictor, table: OldRows, ids: Tensor, arcs: Arcs) -> "Examples":
        return cls(ids, table.rows(ids), from_known(predictor, arcs, table, ids, arcs[:0]))

    def where(self, chosen: Tensor) -> "Examples":
        return Examples(self.ids[chosen], self.rows[chosen], self.evidence.rows(chosen))

    def of_kind(self, kind: int) -> "Examples":
        """Those of one kind. A negative one stands for all."""
        return self if kind < 0 or self.evidence.kind is None else self.where(self.evidence.kind == kind)

    def inferred(self, predictor: Predictor) -> tuple[Tensor, Tensor]:
        """`Predictor.rows` for these nodes. Alone, a node's M is one number."""
        z = predictor.right_side(self.evidence) / predictor.precision(self.evidence).anchor
        return predictor.rows(z, self.evidence)


def thinned(node: Tensor, rng: np.random.Generator) -> Tensor:
    """Marks from one to all but one of each node's entries, as new nodes often have few edges."""
    degree = node.bincount()
    chance, shuffle = (torch.from_numpy(rng.random(n)).to(node.device) for n in (len(degree), len(node)))
    place = (node + shuffle).argsort().argsort() - (degree.cumsum(0) - degree)[node]
    return place < (degree**chance).floor()[node]


def _arcs(graph: Graph, table: OldRows, ids: Tensor) -> Arcs:
    assert graph.facts is not None
    return Arcs.into(graph.facts, places(ids, table), table.dtype)
