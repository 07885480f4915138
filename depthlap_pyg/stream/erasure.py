"""Take out of a stream what was made from its removed nodes: other nodes' rows, and remembered answers.

A node whose one neighbour was removed has nearly that neighbour's row, so deleting the row is not enough.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..errors import UnreachedWarning, silenced
from . import answers, edits
from .adjacency import NO_IDS
from .changes import Change
from .receipts import Receipt, Revise
from .state import State


class Erasure(NamedTuple):
    """What has to happen before a stream's table may be written anew."""

    dependants: ndarray  # The sorted ids of the nodes whose rows may have been made from a removed node.
    change: Change | None  # The refresh that makes those rows without it, or None if none would change.


def plan(state: State) -> Erasure:
    """Find the rows that depend on removed nodes, and infer them again. The stream does not change."""
    ids = dependants(state)
    if not len(ids):
        return Erasure(ids, None)
    # Inferring all together, as `refresh` does, gives its very rows. So after a refresh nothing moves here.
    with silenced(UnreachedWarning):
        refresh, _, _ = edits.catching_up(state)
    change = edits.restricted(refresh, np.isin(refresh.ids, ids))
    return Erasure(ids, change if len(change.ids) else None)


def dependants(state: State) -> ndarray:
    """Return the sorted ids of the inferred nodes whose rows may hold a part of a node not yet erased.

    A row is made from the rows within two steps. So a part of one can travel along any path, of present or of
    former edges, on which no two trained and trusted nodes follow each other. Such a path from a removed node
    has a last edge that is gone, and from the node that lost it on, it lies in today's graph.
    """
    if not state.has_unerased:
        return NO_IDS
    inferred = state.having("inferred")
    if state.num_erased is None:  # Nothing says which nodes have lost edges.
        return inferred
    is_fixed = (state.column("inferred") == 0) & (state.column("known") > 0)
    passing_on = np.flatnonzero(~is_fixed)
    edges = state.edges(passing_on)
    size = state.num_nodes
    paths = coo_array(
        (np.ones(len(edges.others), bool), (passing_on[edges.rows], edges.others)), (size, size)
    )
    _, component = connected_components(paths, directed=False)
    return inferred[np.isin(component[inferred], component[state.having("lost_edge")])]


def revising(state: State, renewed: ndarray) -> Revise:
    """Return the function that brings a receipt's answer in line with a stream that has been erased.

    A removed node gets zeros. A node among the sorted ids `renewed` gets the row that it has now.
    """
    is_removed = state.column("removed") > 0
    renewed = renewed[renewed >= state.first_nodes]  # Only nodes that arrived are in an answer.
    is_renewed = np.zeros(state.num_nodes, bool)
    is_renewed[renewed] = True
    current = answers.stored(state, renewed).to_bytes(state.number)

    def revise(receipt: Receipt) -> Receipt:
        if not len(receipt.answer):
            return receipt
        ids = receipt.ids
        answer = np.zeros((len(ids), current.shape[1]), np.uint8)
        stays = ~is_removed[ids] & ~is_renewed[ids]
        if stays.any():  # If none does, the earlier answer may be from a table of another width.
            answer[stays] = receipt.answer.reshape(len(ids), -1)[stays]
        changes = is_renewed[ids]
        answer[changes] = current[renewed.searchsorted(ids[changes])]
        return receipt._replace(answer=answer)

    return revise
