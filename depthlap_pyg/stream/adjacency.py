"""Edges outside the store: listed once, or at both of their ends."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

NO_IDS = np.empty(0, np.int64)
NO_WEIGHTS = np.empty(0)


class EdgeList(NamedTuple):
    """Edges, each listed once. A fact goes from the first node of its pair to the second."""

    pairs: ndarray = np.empty((0, 2), np.int64)  # [E, 2]
    weights: ndarray = NO_WEIGHTS  # [E]
    relations: ndarray = NO_IDS  # [E], or empty unless the edges are facts.


NO_EDGES = EdgeList()


class Adjacency(NamedTuple):
    """The edges of some nodes as CSR, with a row for each of those nodes."""

    rowptr: ndarray  # [rows + 1]
    others: ndarray  # [entries] The id at the other end.
    weights: ndarray  # [entries]
    relations: ndarray  # [entries] Twice a fact's relation, plus 1 if the row is its tail. Or empty.
    rated: bool = False  # Whether the first of a pair's repeats stands, in place of their sum.

    @classmethod
    def of(
        cls, pairs: ndarray, relations: ndarray, weights: ndarray | None = None, rated: bool = False
    ) -> tuple[ndarray, "Adjacency"]:
        """Return the sorted ids in these [E, 2] pairs, and their `merged` rows, with each edge in two."""
        ids, row_of_end = np.unique(pairs.ravel(), return_inverse=True)
        order = row_of_end.argsort(kind="stable")
        rowptr = np.searchsorted(row_of_end[order], np.arange(len(ids) + 1))
        others = pairs[:, ::-1].ravel()[order]
        weights = np.ones(len(order)) if weights is None else weights[order // 2]
        directed = np.column_stack([2 * relations, 2 * relations + 1]).ravel().astype(np.int32)
        if len(directed):
            directed = directed[order]
        return ids, cls(rowptr, others, weights, directed, rated).merged()

    @property
    def rows(self) -> ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.rowptr) - 1), np.diff(self.rowptr))

    @property
    def keys(self) -> ndarray:
        """One int64 for each entry, with the other end in its upper half and the relation in its lower."""
        keys = self.others << 32
        return keys | self.relations if len(self.relations) else keys

    @property
    def degrees(self) -> ndarray:
        """The number of distinct edges in each row."""
        return np.diff(self.merged().rowptr)

    @property
    def at_head(self) -> ndarray:
        """For facts, a mask of the entries whose row is the fact's head."""
        return self.relations % 2 == 0

    @property
    def undirected_relations(self) -> ndarray:
        """For facts, the relation of each entry, as the model numbers it."""
        return self.relations.astype(np.int64) // 2

    def merged(self, goes_last: ndarray | None = None) -> "Adjacency":
        """Return the same edges without repeats, and with each row sorted by the other end and the relation.

        The entries in the mask `goes_last` follow all others of their row.
        """
        rows = self.rows
        has_relations = len(self.relations) > 0
        key = rows << 32 | self.others
        if goes_last is not None:
            key |= goes_last.astype(np.int64) << 31  # Ids leave this bit free.
        order = np.lexsort([self.relations, key]) if has_relations else key.argsort(kind="stable")
        is_first = np.diff(key[order], prepend=-1) != 0
        if has_relations:
            is_first |= np.diff(self.relations[order], prepend=-1) != 0
        kept = order[is_first]
        if self.rated:
            weights = self.weights[kept]
        else:
            weights = np.add.reduceat(self.weights[order], np.flatnonzero(is_first))
        rowptr = rows[kept].searchsorted(np.arange(len(self.rowptr)))
        relations = self.relations[kept] if has_relations else self.relations
        return Adjacency(rowptr, self.others[kept], weights, relations, self.rated)
