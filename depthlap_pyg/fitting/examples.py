"""Old nodes as though each had just arrived, alone: what maps and lengths are fitted on."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from ..data.graph import Graph
from ..inference.evidence import Evidence
from ..inference.fitted_rows import OldRows
from ..inference.messages.base import Reader, Shown
from ..inference.predictor import Predictor
from ..utils.sampling import REGRESSION_ROWS, thinned

_COPIES, _MOST_EDGES = 10, 2_000_000


@dataclass(frozen=True)
class Examples:
    ids: Tensor
    rows: Tensor
    evidence: Evidence

    @classmethod
    def of(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, shown: Shown | None = None
    ) -> "Examples":
        """`shown` picks the edges that the nodes arrive with; by default all."""
        return cls(
            ids, table.rows(ids), predictor.messages.examples(Reader(predictor, graph, table), ids, shown)
        )

    @classmethod
    def with_few_edges(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, rng: np.random.Generator
    ) -> "Examples":
        """Each node several times, with some of its edges. All of them would give its row away."""
        edges = max(1, int(graph.rowptr.diff()[ids].sum()))
        copies = max(1, min(_COPIES, REGRESSION_ROWS // max(1, len(ids)), _MOST_EDGES // edges))
        return cls.of(predictor, table, graph, ids.repeat(copies), partial(thinned, rng=rng))

    def where(self, chosen: Tensor) -> "Examples":
        return Examples(self.ids[chosen], self.rows[chosen], self.evidence.rows(chosen))

    def of_kind(self, kind: int) -> "Examples":
        """Those of one kind. A negative one stands for all."""
        return self if kind < 0 or self.evidence.kind is None else self.where(self.evidence.kind == kind)
