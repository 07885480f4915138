"""Copies of what a stream holds. The caller holds its lock."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..utils import checks
from .contents import Contents


class Export(NamedTuple):
    """Rows of a stream, all as of one version.

    Attributes:
        x: The rows.
        n_id: Their nodes' ids.
        names: Their names as text, or None if nodes go by id.
        removed: The ids of the nodes that were removed in the time asked for.
        removed_names: Their names, or None if nodes go by id. One that `compact` has erased is None.
        version: What to pass as `since` the next time.
    """

    x: Tensor
    n_id: Tensor
    names: list[str] | None
    removed: Tensor
    removed_names: list[str | None] | None
    version: int


def names(contents: Contents) -> list[str | None] | None:
    return None if contents.names is None else contents.names.present(contents.state.num_nodes)


def stale(contents: Contents) -> Any:
    ids = contents.state.having("stale")
    return torch.from_numpy(ids) if contents.names is None else contents.names.of(ids.tolist())


def export(contents: Contents, since: int | None) -> Export:
    state = contents.state
    since = None if since is None else checks.count("since", since, 0, state.version)
    ids = np.arange(state.num_nodes) if since is None else np.flatnonzero(state.column("version") > since)
    gone = state.nodes(ids)["removed"] > 0
    kept, removed = ids[~gone], ids[:0] if since is None else ids[gone]

    def texts(ids: ndarray) -> Any:
        return None if contents.names is None else contents.names.of(ids.tolist())

    n_id, removed_id = torch.from_numpy(kept), torch.from_numpy(removed)
    return Export(state.shown(state.rows(kept)), n_id, texts(kept), removed_id, texts(removed), state.version)


def edges(contents: Contents) -> tuple[ndarray, ndarray | None, ndarray | None]:
    """Ends, weights and relations. A typed edge is listed once, and any other in both directions."""
    state = contents.state
    found = state.edges(np.arange(state.num_nodes)).merged()
    index, weights = np.stack([found.rows, found.others]), found.weights.astype(state.number)
    if state.typed:
        index, weights = index[:, found.relations % 2 == 0], weights[found.relations % 2 == 0]
    relations = found.relations[found.relations % 2 == 0].astype(np.int64) // 2 if state.typed else None
    return index, None if (weights == 1).all() else weights, relations


def counts(contents: Contents) -> dict[str, Any]:
    state = contents.state
    present, inferred = state.num_nodes - state.num_removed, len(state.having("inferred"))
    return {
        "nodes": present,
        "trained": present - inferred,
        "inferred": inferred,
        "stale": len(state.having("stale")),
        "removed": state.num_removed,
        "edges": edges(contents)[0].shape[1] // (1 if state.typed else 2),
        "columns": state.layout.width // (2 if state.is_complex else 1),
        "version": state.version,
        "drift": drift(contents),
    }


def drift(contents: Contents) -> float:
    state = contents.state
    present = state.num_nodes - state.num_removed
    return max(float(state.totals["drift"]), 0.0) / present if present else 0.0
