"""From a retrained table to the next version of a stream. The present version is left as it is."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.embedded_graph import EmbeddedGraph, as_complex, as_real
from ..errors import BlindFitWarning, InputError, rows_named_by, silenced, warn
from ..models.depthlap import DepthLap, predictor_of
from ..named.containers import has_names, to_vectors
from ..named.records import SideId, Vectors, counted, shown
from ..utils import checks
from . import erasure
from .alignment import Tables, misalignment
from .arrivals import on_cpu
from .building import build
from .by_name import feature_rows
from .names import ABSENT, Names, own_name
from .state import State
from .store import FIRST

_MOST_LACKING = 0.05  # Of the trained nodes with edges. Trainers do drop some, such as the rarest.


class _Table(NamedTuple):
    """A retrained table, by the stream's ids."""

    x: Tensor  # [nodes, any] Zeros where it has no row.
    has_row: ndarray  # [nodes]
    by_position: bool  # Whether it came without ids.
    strangers: list[Hashable]  # The names of its rows that no node has.
    forms: list[dict[str, Any]]  # What was learned of the file of each side, fit for JSON.


def retrained(old: State, vectors: Any, features: Any, missing_ok: bool, force: bool) -> State:
    """Return the next version of a stream, with a model that is fitted on `vectors` and all rows from that.

    The other arguments are those of `NodeStream.replace_table`.
    """
    ids = np.arange(old.num_nodes)
    nodes = old.nodes(ids)
    edges = old.edges(ids)
    has_edges = np.diff(edges.rowptr) > 0
    removed = nodes["removed"] > 0
    table = _read_table(old, vectors)
    rows = _real_array(table.x)
    has_row = table.has_row
    if not old.predictor.recipe.trust_zero_rows:  # Such a node had no edge when the graph was exported.
        has_row = has_row & (rows.any(1) | ~has_edges)

    is_trained = ~removed & (nodes["inferred"] == 0)
    if not has_row[is_trained if is_trained.any() else ~removed].any():
        raise InputError(
            "vectors has a row for none of the stream's trained nodes. Check its names and side."
        )
    is_trained &= nodes["known"] > 0
    is_placed = has_edges & (nodes["known"] > 0)
    old_rows = old.row_array(ids)
    if not force:
        is_given = has_row & np.isfinite(rows).all(1)
        _check_aligned(old, Tables(old_rows, rows, nodes, is_given, is_placed, table.by_position))
    if not missing_ok:
        _check_whole(old, nodes, has_row, is_trained & has_edges)
        _check_features_given(old, features)

    new = removed | ~has_row
    if rows.shape == old_rows.shape:  # A row that was only handed back still holds what it was made from.
        dependants = erasure.dependants(old)
        new[dependants] |= (rows[dependants] == old_rows[dependants]).all(1)
    graph = old.whole_graph(edges)
    inputs = EmbeddedGraph.by_number(
        table.x,
        graph.edge_index,
        graph.weight,
        new,
        features=_features_by_id(old, features, nodes["type"]),
        # A removed node has the last type, so that a type outlasts its nodes.
        node_type=np.where(removed, old.num_types - 1, nodes["type"]) if old.num_types else None,
        edge_type=graph.relation,
    )
    model = _fitted(old, inputs, force)
    _warn_of_differences(old, table, np.flatnonzero(is_trained & ~has_row))

    names = None if old.names is None else old.names.erased(old.num_nodes)
    state = build(model, inputs, names, removed)
    version = old.version + 1
    state.totals["version"] = version
    state.store.nodes[FIRST]["version"] = np.where(removed, nodes["version"], version)
    state.first_nodes = old.first_nodes
    state.forms = old.forms | {"tables": table.forms}
    return state


def _check_aligned(state: State, tables: Tables) -> None:
    cause = misalignment(state, tables)
    if cause is not None:
        raise InputError(
            f"vectors is out of line with the stream's nodes: {cause}. Give each row with the id or name of "
            "its node, as in a dict, or let row i be node i and keep a row for each removed node. If the "
            "table is right, pass force=True. Nothing was replaced."
        )


def _check_whole(state: State, nodes: ndarray, has_row: ndarray, is_expected: ndarray) -> None:
    """Refuse a table that lacks many of the nodes in the mask `is_expected`, or just the last of a type."""
    for node_type in range(max(state.num_types, 1)):
        expected = np.flatnonzero(is_expected & (nodes["type"] == node_type))
        lacking = expected[~has_row[expected]]
        if not len(lacking):
            continue
        is_cut_short = lacking[0] == expected[-len(lacking)]
        if is_cut_short or len(lacking) > _MOST_LACKING * len(expected):
            raise InputError(
                f"vectors lacks {counted(len(lacking), 'trained node')} of {len(expected):,}, such as "
                f"{state.shown(lacking[0])}, so it may be cut short. Pass the whole table, or pass "
                "missing_ok=True to have those nodes inferred. Nothing was replaced."
            )


def _check_features_given(state: State, features: Any) -> None:
    if features is None and state.predictor.prior is not None and state.uses_features():
        raise InputError(
            "The stream uses features, but keeps only what the present table made of them. Pass the features "
            "of all nodes, or pass missing_ok=True to go on with the graph alone. Nothing was replaced."
        )


def _fitted(old: State, inputs: EmbeddedGraph, force: bool) -> DepthLap:
    """Return a model with the keywords of the stream's own, fitted on `inputs`."""
    row_name = None if old.names is None else lambda row: f"the vector of {old.shown(row)}"
    with rows_named_by(row_name), silenced(BlindFitWarning):
        model = old.model.unfitted(ratings=old.rated).fit(inputs)
    if model.is_blind and not force:
        raise InputError(
            "The stream's graph says nothing about vectors: on held-out nodes, no prediction beats a blind "
            "guess. Check that each row belongs to its node. If the table is right, pass force=True. Nothing "
            "was replaced."
        )
    model.relation_names = None if old.names is None else old.names.relations
    if inputs.features is None:  # Batches may go on bringing them.
        predictor = predictor_of(model)
        predictor.recipe = replace(predictor.recipe, num_features=old.predictor.recipe.num_features)
    return model


def _warn_of_differences(state: State, table: _Table, lacking: ndarray) -> None:
    """Tell of the table's rows that go unused, and of the trained nodes that are `lacking` from it."""
    if len(table.strangers) > state.num_removed:  # The names of removed nodes may be erased already.
        example = shown(table.strangers[0])
        warn(
            f"Left out {counted(len(table.strangers), 'row')} of vectors that no node has, such as {example}."
        )
    if len(lacking):
        example = state.shown(lacking[0])
        warn(f"vectors lacks {counted(len(lacking), 'trained node')}, such as {example}; each is inferred.")


def _read_table(state: State, vectors: Any) -> _Table:
    """Read a table with names, a pair of tables for two sides, or rows in the order of the ids."""
    if state.two_sided and isinstance(vectors, tuple) and len(vectors) == 2:
        sides = [None if table is None else to_vectors(table, "vectors") for table in vectors]
        return _placed_by_name(state, sides)
    if has_names(vectors):
        return _placed_by_name(state, [to_vectors(vectors, "vectors")])
    if state.names is not None:
        raise InputError(
            f"vectors must have names, like the stream's nodes, but is a {type(vectors).__name__}. Pass a "
            "dict, a frame or KeyedVectors, or for two sides a pair of tables."
        )
    rows, is_complex = as_real(on_cpu(vectors))
    rows = checks.table("vectors", rows).detach()
    if len(rows) > state.num_nodes:
        raise InputError(
            f"vectors has {len(rows):,} rows for {state.num_nodes:,} nodes. Let row i be node i."
        )
    x = torch.nn.functional.pad(rows, (0, 0, 0, state.num_nodes - len(rows)))
    has_row = np.arange(state.num_nodes) < len(rows)
    return _Table(as_complex(x) if is_complex else x, has_row, by_position=True, strangers=[], forms=[])


def _placed_by_name(state: State, tables: list[Vectors | None]) -> _Table:
    """Put the rows of one table, or of one for each side, at the ids of their names."""
    given = {side: table for side, table in enumerate(tables) if table is not None}
    if len({(table.x.shape[1], table.x.dtype.kind) for table in given.values()}) != 1:
        raise InputError("vectors must hold the tables of one embedding, with rows of the same length.")
    listed: list[Hashable] = []
    for side, table in given.items():
        listed += [SideId(side, name) for name in table.row_ids] if len(tables) > 1 else table.row_ids
    ids = _names_of(state).ids(listed, state.num_nodes)
    is_known = ids != ABSENT
    rows = np.concatenate([table.x for table in given.values()])
    x = np.zeros((state.num_nodes, rows.shape[1]), rows.dtype)
    x[ids[is_known]] = rows[is_known]
    return _Table(
        x=torch.from_numpy(x),
        has_row=np.isin(np.arange(state.num_nodes), ids),
        by_position=any(table.ids is None for table in given.values()),
        strangers=[listed[place] for place in np.flatnonzero(~is_known)],
        forms=[{} if table is None else table.form for table in tables],
    )


def _features_by_id(state: State, features: Any, sides: ndarray) -> Any:
    """Return the caller's features with a row for each id, or None. `sides` has each node's, if any."""
    if features is None or (state.names is None and not has_names(features)):
        return on_cpu(features)
    names = _names_of(state)
    texts = [text or "" for text in names.present(state.num_nodes)]
    if not state.two_sided:
        return feature_rows(features, texts, names)
    nodes = [SideId(side, own_name(text)) for side, text in zip(sides.tolist(), texts, strict=True)]
    return feature_rows(features, nodes, names)


def _names_of(state: State) -> Names:
    """Return the stream's names. Where nodes go by id, each id is its own name."""
    return Names.of_numbers(state.num_nodes) if state.names is None else state.names


def _real_array(x: Tensor) -> ndarray:
    """Return a table as an array of at least float32, with two columns for each complex one."""
    real, _ = as_real(x)
    return real.to(torch.promote_types(real.dtype, torch.float32)).numpy()
