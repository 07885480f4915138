"""Hiding old nodes, so that a predictor can be scored on how well it brings their rows back."""

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.region import Region
from ..inference.evidence import Evidence
from ..inference.fitted_rows import OldRows
from ..inference.messages import Reader
from ..inference.predictor import Predictor
from ..utils.sampling import FEWEST, sample

_SHARE = 0.15  # Of the known nodes.
_MOST = 2000
_ENOUGH = 60  # A small table gives up to a quarter of its nodes to reach this many.


class Holdout:
    """Known nodes that nothing is fitted on. They are predicted together, as new nodes would be.

    Attributes:
        graph: The edges among the known nodes.
        ids: The nodes that are scored, [held-out nodes].
        hidden: `ids`, and then any other nodes whose rows are hidden with them.
        region: The hidden nodes with their neighbours.
        reached: Which of `ids` have a path to a node that is still known, [held-out nodes].
        column_scale: Factors, [d], without which a few columns would decide every error; or None.
    """

    def __init__(
        self, graph: Graph, ids: Tensor, also_hidden: Tensor | None = None, column_scale: Tensor | None = None
    ) -> None:
        self.graph = graph
        self.ids = ids
        self.hidden = ids if also_hidden is None else torch.cat([ids, also_hidden])
        self.region = Region.of(graph, self.hidden)
        self.reached = self.region.reached()[: len(ids)]
        self.column_scale = column_scale

    @classmethod
    def draw(cls, graph: Graph, known: Tensor, rng: np.random.Generator) -> "Holdout":
        """Hold out a random part of the nodes that the mask `known` marks, or none if they are too few."""
        num_known = int(known.sum())
        least = min(num_known // 4, _ENOUGH)
        size = min(_MOST, max(int(_SHARE * num_known), least))
        if size < FEWEST:
            size = 0
        return cls(graph, sample(known, size, rng))

    def deepened(self, rng: np.random.Generator) -> "Holdout":
        """Return the same nodes with half of their neighbours hidden too, as when a graph has grown a lot."""
        neighbours = self.region.nodes[len(self.hidden) :]
        count = min(len(neighbours) // 2, 3 * _MOST)
        chosen = sample(torch.ones_like(neighbours, dtype=torch.bool), count, rng)
        return Holdout(self.graph, self.ids, neighbours[chosen], self.column_scale)

    @property
    def decides(self) -> bool:
        """Whether enough held-out nodes have a path to a known one to compare predictors on."""
        return int(self.reached.sum()) >= FEWEST

    def balanced(self, rows: Tensor) -> Tensor:
        """Return `rows`, [n, d], as errors are measured on them: with no column far out of scale."""
        return rows if self.column_scale is None else rows * self.column_scale

    def evidence(self, predictor: Predictor, table: OldRows, features: Features | None = None) -> Evidence:
        """Return what the other rows of `table`, and any features, tell `predictor` of the hidden nodes."""
        reader = Reader(predictor, self.graph, table.hiding(self.hidden), features)
        return predictor.evidence(reader, self.region)


def cosine(left: Tensor, right: Tensor) -> Tensor:
    """Return the cosine of each pair of rows of two [n, d] matrices, as [n] in float64. A zero row has 0."""
    return torch.cosine_similarity(left.double(), right.double(), eps=1e-100)
