"""A store's content as the arrays of a new one: without links, repeats, or a trace of what was removed."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from ..inference.fitted_rows import UNSEEN
from ..kernels.compiler import kernel
from ..models.depthlap import DepthLap, predictor_of
from ..named.matching import as_text
from ..utils.pieces import rows_per_piece
from .names import Names
from .state import State
from .store import NO_FIT_ROW, Store, add_message, copy, fill, node_of, seal


class Arrays(NamedTuple):
    """In the order of `State.adopt`."""

    nodes: ndarray
    numbers: ndarray
    neighbours: ndarray
    weights: ndarray
    relations: ndarray
    seals: ndarray


def pieces(state: State, weighted: bool) -> Iterator[Arrays]:
    """The arrays, a few nodes at a time."""
    trusted, offset, step = state.column("known"), 0, rows_per_piece(state.layout.total)
    for first in range(0, state.num_nodes, step):
        ids = np.arange(first, min(first + step, state.num_nodes))
        nodes, numbers, edges = state.nodes(ids), state.numbers(ids, 0), state.edges(ids)
        gone = nodes["removed"] > 0
        versions = nodes["version"][gone]
        nodes[gone], numbers[gone] = 0, 0
        nodes["removed"], nodes["version"][gone], nodes["fit_row"][gone] = gone, versions, NO_FIT_ROW
        for name in ("links", "untrusted_links", "exact", "updates"):
            nodes[name] = 0
        edges = edges.merged(trusted[edges.others])
        nodes["start"], nodes["degree"] = offset + edges.rowptr[:-1], np.diff(edges.rowptr)
        nodes["untrusted"] = np.bincount(edges.rows[trusted[edges.others] == 0], minlength=len(ids))
        weights = edges.weights.astype(state.number)[: None if weighted else 0]
        seals = np.empty(len(ids), "<u8")
        piece = Arrays(nodes, numbers, edges.others.astype(np.int32), weights, edges.relations, seals)
        _finish(state.store, first, offset, piece)
        offset += len(edges.others)
        yield piece


def is_weighted(state: State) -> bool:
    """Whether any pair of nodes has a weight other than 1."""
    store = state.store
    if len(store.weights):
        return True
    linked = np.flatnonzero(state.column("links") | state.column("untrusted_links"))
    parts = np.array_split(linked, len(linked) // rows_per_piece(state.layout.total) + 1)
    return any((state.edges(ids).merged().weights != 1).any() for ids in parts)


@kernel
def _finish(store: Store, first: int, offset: int, out: Arrays) -> None:
    """Sum afresh where anything was subtracted, since its rounding errors would stay, and seal each node."""
    total = np.empty(store.channels + store.scales)
    for i in range(len(out.nodes)):
        node = out.nodes[i]
        own = slice(node.start - offset, node.start - offset + node.degree)
        others, weights = out.neighbours[own], out.weights[own]
        if node.peak_sum or node.peak_mass:
            fill(total, 0.0)
            for entry in range(len(others)):
                other = np.int64(others[entry])
                if node_of(store, other).known:
                    add_message(total, store, other, np.float64(weights[entry]) if len(weights) else 1.0)
            copy(out.numbers[i][: len(total)], total)
            node.peak_sum = node.peak_mass = 0
        out.seals[i] = seal(first + i, out.nodes[i : i + 1], out.numbers[i], out, offset)


@torch.inference_mode(False)
def compacted(old: State) -> State:
    """A copy in memory, as a folder would hold it."""
    names = old.names and Names(**old.names.stored(old.num_nodes))
    state = State(erased_model(old), old.table_dtype, old.is_complex, names)
    state.adopt(
        *map(np.concatenate, zip(*pieces(old, is_weighted(old)), strict=True)), **old.lasting_totals()
    )
    state.first_nodes, state.forms = old.first_nodes, old.forms
    return state


@torch.inference_mode(False)
@torch.no_grad()
def erased_model(state: State) -> DepthLap:
    """A copy to which the removed nodes are nodes that it never saw."""
    model, fit_rows = deepcopy(state.model), state.nodes(state.having("removed"))["fit_row"]
    names = () if state.names is None else state.names.removed()
    fitted, latent = predictor_of(model).nodes, predictor_of(model).latent
    named = [row for row, name in enumerate(model.names or ()) if as_text(name) in names]
    rows = np.union1d(fit_rows[fit_rows < len(fitted.signature) - 1], named).astype(np.int64)
    if model.names is not None:
        for row in rows[rows < len(model.names)].tolist():
            model.names[row] = ""
    vectors = [fitted.signature, fitted.trusted, fitted.weight, fitted.side]
    if latent is not None:
        vectors.append(latent.slot)
        for learned in (latent.shift, latent.damping):
            if learned is not None:
                learned[latent.slot[rows]] = 0
    for vector in vectors:
        if vector is not None:
            vector[rows] = vector[UNSEEN].clone()
    return model
