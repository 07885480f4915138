"""Hiding old nodes, and scoring how well a predictor brings them back."""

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

_MOST, _SHARE = 2000, 0.15


class Holdout:
    """Known nodes that nothing is fitted on. They are predicted together, as new nodes would be."""

    def __init__(self, graph: Graph, ids: Tensor, also_hidden: Tensor | None = None) -> None:
        self.graph, self.ids = graph, ids
        self.hidden = ids if also_hidden is None else torch.cat([ids, also_hidden])
        self.region = Region.of(graph, self.hidden)
        self.reached = self.region.reached()[: len(ids)]

    @classmethod
    def draw(cls, graph: Graph, known: Tensor, rng: np.random.Generator) -> "Holdout":
        count = int(known.sum())
        size = min(_MOST, max(int(_SHARE * count), min(count // 4, 60)))
        return cls(graph, sample(known, size if size >= FEWEST else 0, rng))

    def deepened(self, rng: np.random.Generator) -> "Holdout":
        """The same nodes with some of their neighbours gone too, as when a graph has grown a lot."""
        neighbours = self.region.nodes[len(self.hidden) :]
        chosen = sample(neighbours >= 0, min(len(neighbours) // 2, 3 * _MOST), rng)
        return Holdout(self.graph, self.ids, neighbours[chosen])

    @property
    def decides(self) -> bool:
        """Whether enough held-out nodes have a path to a known one to compare predictors on."""
        return int(self.reached.sum()) >= FEWEST

    def evidence(self, predictor: Predictor, table: OldRows, features: Features | None = None) -> Evidence:
        return predictor.evidence(
            Reader(predictor, self.graph, table.hiding(self.hidden), features), self.region
        )


def cosine(left: Tensor, right: Tensor) -> Tensor:
    return torch.cosine_similarity(left.double(), right.double(), eps=1e-100)
