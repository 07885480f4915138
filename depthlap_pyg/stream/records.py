"""The record and the own numbers that a node is stored with, given its row.

A node's *own numbers* are its weight a, its state h, its row, and what its features suggest.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..inference.fitted_rows import OldRows
from .arrivals import CPU
from .state import Guesses, State
from .store import NO_FIT_ROW, NODE


def describe(state: State, table: OldRows, ids: Tensor, nodes: ndarray, own: ndarray) -> None:
    """Write what the model makes of these rows of a table into their records and their own numbers."""
    layout = state.layout
    nodes["known"] = table.known[ids].numpy()
    nodes["side"] = 0 if table.side is None else table.side[ids].numpy()
    a = state.predictor.node_weights(table.fit_id[ids], state.dtype)
    own[:, layout.own_a] = 1 if a is None else state.array(a)
    own[:, layout.own_h] = state.array(state.predictor.states(table, ids))
    if not layout.row_is_h:
        own[:, layout.own_row] = state.array(table.rows(ids))


def of_arrivals(
    state: State, rows: ndarray, reached: ndarray, error: ndarray, guesses: Guesses, types: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the records and own numbers of new nodes, from their [n, d] rows and relative variances `error`.

    This is what `describe` gives for nodes that `fit` never saw, without the overhead of torch.
    """
    layout = state.layout
    known = _are_evidence(state, rows, reached)
    nodes = np.zeros(len(rows), NODE)
    nodes["known"] = known
    nodes["error"] = error
    nodes["fit_row"] = NO_FIT_ROW
    nodes["version"] = state.version + 1
    if len(types):
        nodes["type"] = types
    if state.side_rule is not None:
        direction = state.side_rule[: layout.width]
        offset = state.side_rule[layout.width]
        nodes["side"] = np.where(rows @ direction + offset > 0, 1, -1) * known

    own = np.zeros((len(rows), layout.own), state.number)
    own[:, layout.own_a] = 1
    own[:, layout.own_row] = rows
    if not layout.row_is_h:
        encoder = state.kernels.constants.encoder
        own[:, layout.own_h] = rows @ encoder if len(encoder) else rows
    if len(guesses.rows):
        own[:, layout.own_guess] = guesses.rows
        nodes["has_guess"] = guesses.has_any
    return nodes, own


def of_refreshed(
    state: State, ids: ndarray, rows: ndarray, reached: ndarray, error: ndarray
) -> tuple[ndarray, ndarray]:
    """Return the records and own numbers of stored nodes that get other rows, read as `predict` reads them.

    `rows` is [len(ids), d], and `error` has their relative variances.
    """
    nodes = state.nodes(ids)
    own = state.numbers(ids, state.layout.own_start)
    known = torch.from_numpy(_are_evidence(state, rows, reached))
    fit_rows = torch.from_numpy(nodes["fit_row"].astype(np.int64))
    none_is_new = torch.zeros_like(known)
    table = state.lenient_rows.read(torch.from_numpy(rows), none_is_new, fit_rows, known, True)
    describe(state, table, torch.arange(len(ids), device=CPU), nodes, own)
    nodes["error"] = error
    nodes["basis"] = state.edges(ids).degrees
    nodes["version"] = state.version + 1
    return nodes, own


def _are_evidence(state: State, rows: ndarray, reached: ndarray) -> ndarray:
    """Return which inferred rows later nodes may be inferred from: the reached ones, unless all zeros.

    They count as much as trained rows. Counting them for less lost on two of the three replayed graphs.
    """
    if state.predictor.recipe.trust_zero_rows:
        return reached
    return reached & rows.any(1)
