"""Some nodes' edges, as the store holds them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray


class Adjacency(NamedTuple):
    """CSR, with a row for each of the nodes. `relations` is as in `LINK`, or empty if there are none."""

    rowptr: ndarray
    others: ndarray
    weights: ndarray
    relations: ndarray

    @classmethod
    def of(
        cls, pairs: ndarray, relations: ndarray, weights: ndarray | None = None
    ) -> tuple[ndarray, "Adjacency"]:
        """The nodes of these [E, 2] edges, and each edge once at both of its ends, in the order of `keys`."""
        ids, rows = np.unique(pairs.ravel(), return_inverse=True)
        order = rows.argsort(kind="stable")
        ends = (2 * relations[:, None] + [0, 1]).ravel().astype(np.int32)
        rowptr = np.searchsorted(rows[order], np.arange(len(ids) + 1))
        weights = np.ones(len(rows)) if weights is None else weights[order // 2]
        listed = cls(rowptr, pairs[:, ::-1].ravel()[order], weights, ends[order[: len(ends)]])
        return ids, listed.merged()

    @property
    def rows(self) -> ndarray:
        return np.repeat(np.arange(len(self.rowptr) - 1), np.diff(self.rowptr))

    @property
    def keys(self) -> ndarray:
        """What `updates.cut` searches for."""
        return self.others << 32 | (self.relations if len(self.relations) else 0)

    @property
    def degrees(self) -> ndarray:
        return np.diff(self.merged().rowptr)

    def merged(self, last: ndarray | None = None) -> "Adjacency":
        """With each row sorted, but for the entries that go `last`, and with the weights of repeats added."""
        rows, typed = self.rows, len(self.relations) > 0
        key = rows << 32 | self.others | (0 if last is None else last.astype(np.int64) << 31)
        order = np.lexsort([self.relations, key]) if typed else key.argsort()
        differs = np.diff(key[order], prepend=-1) != 0
        if typed:
            differs |= np.diff(self.relations[order], prepend=-1) != 0
        kept = order[differs]
        weights = np.add.reduceat(self.weights[order], np.flatnonzero(differs))
        rowptr = np.searchsorted(rows[kept], np.arange(len(self.rowptr)))
        return Adjacency(
            rowptr, self.others[kept], weights, self.relations[kept] if typed else self.relations
        )
