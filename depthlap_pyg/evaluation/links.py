"""Edges that are withheld from some nodes, and how well those nodes' rows find them again."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .measures import auc, ndcg, unit

SEARCHED_NODES = 2000  # Searches cost too much to score for every hidden node of a large graph.
MOST_CANDIDATES = 25_000
_STRANGERS = 256


@dataclass(frozen=True)
class LinkTask:
    """Some nodes show half of their visible neighbours, and must tell the rest from strangers."""

    nodes: np.ndarray
    shown: sp.csr_array  # [nodes, all nodes]
    withheld: sp.csr_array
    strangers: np.ndarray  # Ends of random edges, so that popularity alone gains nothing.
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
        shown = adjacency[nodes]
        shown.data *= visible[shown.indices]
        shown.eliminate_zeros()
        strangers = rng.choice(shown.indices, _STRANGERS if shown.nnz else 0)
        is_stranger, withheld = shown[:, strangers].toarray() == 0, shown.copy()
        if side is not None:
            is_stranger &= side[nodes, None] != side[strangers]
        for start, end in zip(shown.indptr[:-1], shown.indptr[1:], strict=True):
            withhold = rng.permutation(end - start) < (end - start) // 2
            shown.data[start:end] *= ~withhold
            withheld.data[start:end] *= withhold
        shown.eliminate_zeros()
        withheld.eliminate_zeros()
        return cls(nodes, shown, withheld, strangers, is_stranger)

    def remaining(self, adjacency: sp.csr_array) -> sp.csr_array:
        """The whole graph without the withheld edges."""
        lost = self.withheld.tocoo()
        ends = np.stack([self.nodes[lost.row], lost.col]).astype(adjacency.indices.dtype)
        removed = sp.csr_array((lost.data, ends), shape=adjacency.shape)
        return adjacency - (removed + removed.T)

    def auc(
        self, inferred: dict[str, np.ndarray], rows_of: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """How often a withheld neighbour is closer by cosine than a stranger; NaN for a node with none."""
        scores = {name: np.full(len(self.nodes), np.nan) for name in inferred}
        strangers, starts = unit(rows_of(self.strangers)), self.withheld.indptr
        for i in np.flatnonzero((np.diff(starts) > 0) & self.is_stranger.any(1)):
            near = unit(rows_of(self.withheld.indices[starts[i] : starts[i + 1]]))
            both = np.vstack([near, strangers[self.is_stranger[i]]])
            for name, rows in inferred.items():
                # Not a matrix product: that rounds equal rows differently, and a tie must count as half.
                scores[name][i] = auc(*np.split((both * rows[i]).sum(1), [len(near)])).mean()
        return scores

    def candidates(self, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The pool, or of a large one the ends of withheld edges and random others."""
        pool = rng.permutation(pool)
        return pool[np.argsort(~np.isin(pool, self.withheld.indices), kind="stable")[:MOST_CANDIDATES]]

    def ndcg(self, queries: np.ndarray, table: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ndcg(queries, table[targets], self.shown[:, targets], self.withheld[:, targets])
