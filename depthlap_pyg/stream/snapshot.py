"""A store's content as the arrays of a new one: without links, repeats, or what was removed.

The rows that were inferred from removed nodes must have been made again before; `erasure` does that.
"""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from numpy import ndarray

from ..inference.fitted_rows import UNSEEN
from ..kernels.compiler import kernel
from ..models.depthlap import DepthLap, predictor_of
from ..named.records import as_text
from ..utils.pieces import rows_per_piece
from .state import Arrays, State
from .store import NO_FIT_ROW, Store, add_message, copy, fill, node_of, seal


def pieces(state: State, weighted: bool) -> Iterator[Arrays]:
    """Yield the new arrays for a few nodes at a time. They hold weights only if the graph is `weighted`."""
    is_trusted = state.column("known") > 0
    step = rows_per_piece(state.layout.total)
    offset = 0  # The number of entries in all earlier pieces.
    for first in range(0, state.num_nodes, step):
        ids = np.arange(first, min(first + step, state.num_nodes))
        nodes = state.nodes(ids)
        numbers = state.numbers(ids, 0)
        _blank_removed(nodes, numbers)
        for field in ("links", "untrusted_links", "exact", "updates"):
            nodes[field] = 0
        if state.has_unerased:
            nodes["lost_edge"] = 0

        edges = state.edges(ids)
        edges = edges.merged(goes_last=is_trusted[edges.others])
        nodes["start"] = offset + edges.rowptr[:-1]
        nodes["degree"] = np.diff(edges.rowptr)
        nodes["untrusted"] = np.bincount(edges.rows[~is_trusted[edges.others]], minlength=len(ids))
        piece = Arrays(
            nodes=nodes,
            numbers=numbers,
            neighbours=edges.others.astype(np.int32),
            weights=edges.weights.astype(state.number) if weighted else np.empty(0, state.number),
            relations=edges.relations,
            seals=np.empty(len(ids), "<u8"),
        )
        _recount_and_seal(state.store, first, offset, piece)
        offset += len(edges.others)
        yield piece


def _blank_removed(nodes: ndarray, numbers: ndarray) -> None:
    """Zero the removed nodes among these records and rows of numbers, but for when they were removed."""
    gone = nodes["removed"] > 0
    versions = nodes["version"][gone]
    numbers[gone] = 0
    nodes[gone] = 0
    nodes["removed"] = gone
    nodes["version"][gone] = versions
    nodes["fit_row"][gone] = NO_FIT_ROW


@kernel
def _recount_and_seal(store: Store, first: int, offset: int, piece: Arrays) -> None:
    """Give a checksum to each node of a piece that begins at the id `first` and the entry `offset`.

    Sums that anything was subtracted from are first made afresh, since their rounding errors would stay.
    """
    total = np.empty(store.channels + store.scales)
    for i in range(len(piece.nodes)):
        node = piece.nodes[i]
        if node.peak_sum or node.peak_mass:
            fill(total, 0.0)
            start = node.start - offset
            for entry in range(start, start + node.degree):
                other = np.int64(piece.neighbours[entry])
                if node_of(store, other).known:
                    weight = np.float64(piece.weights[entry]) if len(piece.weights) else 1.0
                    add_message(total, store, other, weight)
            copy(piece.numbers[i][: len(total)], total)
            node.peak_sum = 0
            node.peak_mass = 0
        piece.seals[i] = seal(first + i, piece.nodes[i : i + 1], piece.numbers[i], piece, offset)


def is_weighted(state: State) -> bool:
    """Return whether any pair of nodes has a weight other than 1, once its repeats are added up."""
    if len(state.store.weights):
        return True
    with_later_edges = np.flatnonzero(state.column("links") | state.column("untrusted_links"))
    num_pieces = len(with_later_edges) // rows_per_piece(state.layout.total) + 1
    for ids in np.array_split(with_later_edges, num_pieces):
        if (state.edges(ids).merged().weights != 1).any():
            return True
    return False


def num_erased(state: State) -> int | None:
    """Return the `State.num_erased` that a snapshot of this state has."""
    return state.num_removed if state.has_unerased else state.num_erased


@torch.inference_mode(False)
def compacted(old: State) -> State:
    """Return a copy of a stream's state in memory, as a folder would hold it."""
    names = None if old.names is None else old.names.erased(old.num_nodes)
    state = State(erased_model(old), old.table_dtype, old.is_complex, names)
    pieces_of_each_array = zip(*pieces(old, is_weighted(old)), strict=True)
    state.adopt(Arrays(*map(np.concatenate, pieces_of_each_array)), **old.lasting_totals())
    state.first_nodes = old.first_nodes
    state.num_erased = num_erased(old)
    state.forms = old.forms
    return state


@torch.inference_mode(False)
@torch.no_grad()
def erased_model(state: State) -> DepthLap:
    """Return a copy of the stream's model, to which the removed nodes are nodes that it never saw."""
    model = deepcopy(state.model)
    fitted = predictor_of(model).nodes
    latent = predictor_of(model).latent

    num_fitted = len(fitted.signature) - 1  # The last entry stands for all other nodes.
    rows = state.nodes(state.having("removed"))["fit_row"].astype(np.int64)
    rows = rows[rows < num_fitted]
    if model.names is not None:
        removed_names = set() if state.names is None else state.names.removed()
        named_rows = [row for row, name in enumerate(model.names) if as_text(name) in removed_names]
        rows = np.union1d(rows, named_rows).astype(np.int64)
        for row in rows[rows < len(model.names)].tolist():
            model.names[row] = ""

    per_row = [fitted.signature, fitted.trusted, fitted.weight, fitted.side]
    if latent is not None:
        per_row.append(latent.slot)
        for learned in (latent.shift, latent.damping):
            if learned is not None:
                learned[latent.slot[rows]] = 0
    for values in per_row:
        if values is not None:
            values[rows] = values[UNSEEN].clone()
    return model
