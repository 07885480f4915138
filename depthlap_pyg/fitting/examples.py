"""Old nodes as though each had just arrived, alone. Linear maps and length laws are fitted on these."""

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

_MOST_COPIES = 10  # Of one node.
_MOST_EDGES = 2_000_000  # Of all copies together.


@dataclass(frozen=True)
class Examples:
    """Known nodes, each with its true row and with what its neighbours say about that row."""

    ids: Tensor  # [examples]. A node may occur several times.
    rows: Tensor  # [examples, d]
    evidence: Evidence  # It has a row for each example.

    @classmethod
    def of(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, shown: Shown | None = None
    ) -> "Examples":
        """Make an example of each node in `ids`. It arrives with the edges that `shown` picks, or all."""
        evidence = predictor.messages.examples(Reader(predictor, graph, table), ids, shown)
        return cls(ids, table.rows(ids), evidence)

    @classmethod
    def with_few_edges(
        cls, predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor, rng: np.random.Generator
    ) -> "Examples":
        """Make several examples of each node in `ids`, each with a random part of its edges.

        All of a node's edges together would give its row away, since the table was trained on them.
        """
        num_edges = max(1, int(graph.rowptr.diff()[ids].sum()))
        allowed_by_rows = REGRESSION_ROWS // max(1, len(ids))
        allowed_by_edges = _MOST_EDGES // num_edges
        copies = max(1, min(_MOST_COPIES, allowed_by_rows, allowed_by_edges))
        return cls.of(predictor, table, graph, ids.repeat(copies), partial(thinned, rng=rng))

    def where(self, chosen: Tensor) -> "Examples":
        """Return the examples that the mask `chosen` marks."""
        return Examples(self.ids[chosen], self.rows[chosen], self.evidence.rows(chosen))

    def of_kind(self, kind: int) -> "Examples":
        """Return the examples of one node type or side. A negative `kind` stands for all of them."""
        if kind < 0 or self.evidence.kind is None:
            return self
        return self.where(self.evidence.kind == kind)
