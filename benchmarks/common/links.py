"""The link predictor that is fitted on a table's old rows and then frozen."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from torch import Tensor

from depthlap_pyg.evaluation.link_predictor import LinkPredictor

from .cases import Case
from .splits import absent_pairs, adjacency

PairScore = Callable[[np.ndarray, np.ndarray], np.ndarray]
_MOST_EDGES = 20_000
_ROUNDING = 1e-4  # Of the rows' typical length.


@lru_cache(maxsize=16)
def link_predictor(case: Case, table: Tensor) -> LinkPredictor:
    """It learns to tell the old graph's edges from pairs without one, by their rows in `table`."""
    edges, rows, rng = case.split.old_edges, centered(case, table, table), np.random.default_rng(0)
    true = edges[:, rng.permutation(edges.size(1))[:_MOST_EDGES]] if edges.size(1) > _MOST_EDGES else edges
    false = absent_pairs(adjacency(edges, len(rows)), true, rng)
    false = false[:, _trained(case, table)[false[1]]]
    return LinkPredictor(*(list(rows[pairs.numpy()]) for pairs in (true, false)))


def centered(case: Case, x: Tensor, table: Tensor) -> np.ndarray:
    """`x` less the mean old row of `table`. A row that is zero, or the mean but for rounding, stays zero."""
    old = table[_trained(case, table)]
    rows = x - old.mean(0)
    has_direction = x.any(1) & (rows.norm(dim=1) > _ROUNDING * old.norm(dim=1).mean())
    return (rows * has_direction[:, None]).numpy()


def _trained(case: Case, table: Tensor) -> Tensor:
    return table.any(1) & ~case.split.new_mask
