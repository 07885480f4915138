"""What a stream shows of itself: its rows, its graph and its counts."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..errors import InputError
from ..inference.result import with_error_column
from ..named.records import counted
from ..utils import checks
from . import answers
from .adjacency import NO_IDS, Adjacency
from .drift import drift
from .formulas import VARIANCE
from .state import State

_NODES_PER_CHECK = 4096


class Export(NamedTuple):
    """Rows of a stream, all as of one version.

    Attributes:
        x: The rows, [n, d]. Removed nodes have none, so row i need not be node i.
        n_id: Their nodes' ids, [n].
        names: Their names as text, or None if nodes go by id.
        removed: The ids of the nodes that were removed in the time asked for.
        removed_names: Their names, or None if nodes go by id.
        version: What to pass as `since` the next time.
    """

    x: Tensor
    n_id: Tensor
    names: list[str] | None
    removed: Tensor
    removed_names: list[str] | None
    version: int


def table(state: State, ids: ndarray, error_column: bool) -> Tensor:
    """Return a copy of these nodes' rows, [len(ids), d], or with each one's expected error appended."""
    if not error_column:
        return state.as_given(state.rows(ids))
    answer = answers.stored(state, ids)
    variance = torch.from_numpy(answer.spread()[VARIANCE])
    return with_error_column(state.as_given(answer.x), variance, state.to_means)


def export(state: State, since: int | None, error_column: bool, by_id: bool) -> Export:
    """Return the result of `NodeStream.export` for these arguments."""
    if since is None:
        ids = np.arange(state.num_nodes)
    else:
        since = checks.count("since", since, 0, state.version)
        ids = np.flatnonzero(state.column("version") > since)
    is_removed = state.nodes(ids)["removed"] > 0
    present = ids[~is_removed]
    removed = NO_IDS.copy() if since is None else ids[is_removed]
    removed_names = None if by_id else state.names_of(removed)
    if removed_names is not None and None in removed_names:
        raise InputError(
            f"The stream has erased the names of {counted(removed_names.count(None), 'node')} that left "
            f"since version {since}, so it cannot tell what to drop. Export every row and fill your index "
            "again, and from now on export before compact. For an index that goes by id, pass by_id=True."
        )
    return Export(
        x=table(state, present, error_column),
        n_id=torch.from_numpy(present),
        names=None if by_id else state.names_of(present),
        removed=torch.from_numpy(removed),
        removed_names=removed_names,
        version=state.version,
    )


def all_edges(state: State) -> Adjacency:
    """Return a copy of every node's edges as they lie. A change has to wait only while they are copied."""
    _check_seals(state)
    return state.long_lock.shared(_copy_of_edges, state)


def counts(state: State) -> dict[str, float]:
    """Return the figures of `NodeStream.info` but for the log's size, all as of one version."""
    _check_seals(state)
    edges, figures = state.long_lock.shared(lambda: (_copy_of_edges(state), _figures(state)))
    figures["edges"] = len(edges.merged().others) // 2  # Each is listed at both of its ends.
    return figures


def _check_seals(state: State) -> None:
    """Read every node once, a few at a time. A first reading is slow, since it compares a checksum."""
    for ids in np.array_split(np.arange(state.num_nodes), state.num_nodes // _NODES_PER_CHECK + 1):
        state.long_lock.shared(state.nodes, ids)


def _copy_of_edges(state: State) -> Adjacency:
    return state.edges(np.arange(state.num_nodes))


def _figures(state: State) -> dict[str, float]:
    num_inferred = len(state.having("inferred"))
    return {
        "nodes": state.num_present,
        "trained": state.num_present - num_inferred,
        "inferred": num_inferred,
        "stale": len(state.having("stale")),
        "removed": state.num_removed,
        "edges": 0,  # Counted after the lock is released.
        "columns": state.layout.width // 2 if state.is_complex else state.layout.width,
        "version": state.version,
        "drift": drift(state),
    }
