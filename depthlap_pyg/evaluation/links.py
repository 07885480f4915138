"""Edges that are withheld from some nodes, and how well those nodes' rows find them again."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from .measures import auc, ndcg, unit
from .terms import ByMethod

SEARCHED_NODES = 2000  # Searches cost too much to score for every hidden node of a large graph.
MOST_CANDIDATES = 25_000  # The rows that a search looks through.
_STRANGERS = 256


@dataclass(frozen=True)
class LinkTask:
    """Some nodes show half of their visible neighbours, and must tell the rest from strangers."""

    nodes: np.ndarray  # [nodes]
    shown: sp.csr_array  # [nodes, all nodes]
    withheld: sp.csr_array  # [nodes, all nodes]
    strangers: np.ndarray  # [strangers]: ends of random edges, so that popularity alone gains nothing.
    is_stranger: np.ndarray  # [nodes, strangers]: false where the two have an edge, or share a side.

    @classmethod
    def draw(
        cls,
        adjacency: sp.csr_array,
        nodes: np.ndarray,
        visible: np.ndarray,
        rng: np.random.Generator,
        side: np.ndarray | None = None,
    ) -> "LinkTask":
        """Withhold a random half, rounded down, of the edges from each of `nodes` to a `visible` node.

        `visible` is a mask of all nodes, and so is `side`, for a graph that has two.
        """
        edges = adjacency[nodes]
        edges.data *= visible[edges.indices]
        edges.eliminate_zeros()

        strangers = rng.choice(edges.indices, _STRANGERS if edges.nnz else 0)
        is_stranger = edges[:, strangers].toarray() == 0
        if side is not None:
            is_stranger &= side[nodes, None] != side[strangers]

        is_withheld = np.zeros(edges.nnz, bool)
        for start, end in pairwise(edges.indptr):
            is_withheld[start:end] = rng.permutation(end - start) < (end - start) // 2
        return cls(nodes, _only(edges, ~is_withheld), _only(edges, is_withheld), strangers, is_stranger)

    def remaining(self, adjacency: sp.csr_array) -> sp.csr_array:
        """Return the whole graph `adjacency` without the withheld edges."""
        withheld = self.withheld.tocoo()
        ends = np.stack([self.nodes[withheld.row], withheld.col]).astype(adjacency.indices.dtype)
        one_way = sp.csr_array((withheld.data, ends), shape=adjacency.shape)
        return adjacency - (one_way + one_way.T)

    def auc(self, inferred: ByMethod, rows_of: Callable[[np.ndarray], np.ndarray]) -> ByMethod:
        """For each method, return how often a node's withheld neighbours are closer by cosine than strangers.

        `inferred` has each method's rows, [nodes, d], and `rows_of` looks up other nodes' rows by their ids.
        The scores, [nodes], are in percent, and NaN for a node without a withheld edge.
        """
        scores = {name: np.full(len(self.nodes), np.nan) for name in inferred}
        strangers = unit(rows_of(self.strangers))
        starts = self.withheld.indptr
        for at in np.flatnonzero((np.diff(starts) > 0) & self.is_stranger.any(1)):
            neighbours = unit(rows_of(self.withheld.indices[starts[at] : starts[at + 1]]))
            others = np.vstack([neighbours, strangers[self.is_stranger[at]]])
            for name, rows in inferred.items():
                # Not a matrix product: that rounds equal rows differently, and a tie must count as half.
                closeness = (others * rows[at]).sum(1)
                scores[name][at] = auc(closeness[: len(neighbours)], closeness[len(neighbours) :]).mean()
        return scores

    def candidates(self, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the ids in `pool`, or of a large pool the ends of withheld edges and some random others."""
        pool = rng.permutation(pool)
        wanted_first = np.argsort(~np.isin(pool, self.withheld.indices), kind="stable")
        return pool[wanted_first[:MOST_CANDIDATES]]

    def ndcg(self, queries: np.ndarray, table: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each node's NDCG when its row of `queries` ranks the rows `targets` of `table`."""
        return ndcg(queries, table[targets], self.shown[:, targets], self.withheld[:, targets])


def _only(matrix: sp.csr_array, kept: np.ndarray) -> sp.csr_array:
    """Return a copy of `matrix` with only the stored entries that the mask `kept` marks."""
    copy = matrix.copy()
    copy.data *= kept
    copy.eliminate_zeros()
    return copy
