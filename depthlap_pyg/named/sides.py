"""Join a graph of two kinds of node with a table for each kind, or for one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from ..errors import InputError
from .matching import Matched, features_by_row, find_rows, joined_with_graphs, number_nodes
from .mismatch import Ends, likeness_in_groups
from .records import SIDES, NamedEdges, SideId, Vectors, advice

Pair = Sequence[Vectors | None]


def no_table(other: Vectors, numbered: bool = False) -> Vectors:
    """Stands for a side without vectors. Its nodes go by name, or are `numbered` like an array's rows."""
    return Vectors(None if numbered else [], other.x[:0], f"The side that goes with {other.origin}")


def match_sides(
    tables: Sequence[Vectors], edges: NamedEdges, old: NamedEdges | None, features: Pair
) -> Matched:
    """As `match`, for graphs whose ids are `SideId`s. Each side's nodes keep their order among the ids."""
    _check_tables(tables)
    if evidence := sign_of_swap(tables, edges):
        flag = advice(edges, "", " (see --endpoints)")
        for table in tables:
            table.mismatches.append(f"{evidence} Swap the tables, or the graph's columns{flag}.")
    names, found = _number_each_side(tables, edges, old)
    # Old nodes come first, and then those of a side without a table, since a fit needs their edges.
    side = np.repeat([0, 1], list(map(len, names)))
    counts = np.array([len(table.x) for table in tables])
    is_new = np.hstack([np.arange(len(nodes)) >= count for nodes, count in zip(names, counts, strict=True)])
    order = np.argsort(stage := is_new * (1 + (counts[side] > 0)), kind="stable")
    every = [SideId(number, name) for number, nodes in enumerate(names) for name in nodes]
    rows = np.argsort(order)[np.concatenate([found[0], len(names[0]) + found[1]])]
    grown = replace(edges, ids=[every[at] for at in order.tolist()], index=rows[edges.index])
    matched = joined_with_graphs(tables, int((stage < 2).sum()), grown, old)
    matched.node_type = side[order]
    if any(features):
        matched.features = _side_by_side(features, names, tables)[order]
        matched.feature_widths = [0 if given is None else given.x.shape[1] for given in features]
    return matched


def sign_of_swap(tables: Sequence[Vectors], edges: NamedEdges) -> str:
    """Why the tables seem to belong to each other's side, if they do."""
    names = [*edges.names_on(0), *edges.names_on(1)]
    found = [find_rows(names, table.row_ids)[edges.index] for table in tables]
    unmatched = all((rows[side] < 0).all() for side, rows in enumerate(found))
    for side, (table, rows) in enumerate(zip(tables, found, strict=True)):
        other = f"the {SIDES[1 - side]}s of {edges.origin}"
        if unmatched and (rows[1 - side] >= 0).any():
            return f"the ids of {table.origin} occur only among {other}."
        given, swapped = (likeness_in_groups(table.x, rows[s], edges.index[1 - s]) for s in (side, 1 - side))
        if swapped[0] - 2 * max(given[0], 0) > max(4 * np.hypot(given[1], swapped[1]), 0.02):
            return f"the vectors of {table.origin} fit {other} better than its {SIDES[side]}s."
    return ""


def _check_tables(tables: Sequence[Vectors]) -> None:
    first, second = (f"{t.x.shape[1]} {'complex ' * (t.x.dtype.kind == 'c')}numbers" for t in tables)
    if first != second:
        raise InputError(
            f"{tables[0].origin} has rows of {first}, and {tables[1].origin} of {second}. "
            "Pass the two tables of one embedding."
        )
    if np.array_equal(tables[0].x, tables[1].x):
        remedy = advice(tables[0], "Give each its own.", "See --target-vector-columns.")
        tables[0].mismatches.append(f"both sides have the same table, {tables[0].origin}. {remedy}")


def _number_each_side(
    tables: Sequence[Vectors], edges: NamedEdges, old_edges: NamedEdges | None
) -> tuple[list[list], list[np.ndarray]]:
    """For each side, what `number_nodes` gives. Arrivals may all be new on one side, but not on both."""
    names, found, shared = [], [], False
    # The graph's ids are those of the sources, and then those of the targets.
    places = edges.index - np.array([[0], [len(edges.names_on(0))]])
    has_row = np.zeros(edges.index.shape[1], bool)
    for side, table in enumerate(tables):
        has_row |= find_rows(edges.names_on(side), table.row_ids)[places[side]] >= 0
    share_with_a_row = float(has_row.mean()) if len(has_row) else 1.0
    for side, table in enumerate(tables):
        mentioned = edges.names_on(side)
        ends = Ends(places[side], places[1 - side], share_with_a_row)
        nodes = mentioned if len(table.x) or not old_edges else [*mentioned, *old_edges.names_on(side)]
        loops = np.tile(np.arange(len(nodes)), (2, 1))
        column = NamedEdges(nodes, loops, None, f"the {SIDES[side]}s of {edges.origin}")
        last_chance = not shared and (side == 1 or not len(tables[1].x))
        ids, rows = number_nodes(table, column, last_chance, ends)
        if not len(table.x) and all(str(name).isdecimal() for name in ids):
            order = sorted(range(len(ids)), key=lambda at: int(str(ids[at])))
            ids, rows = [ids[at] for at in order], np.argsort(order)[rows]
        shared |= bool((rows < len(table.x)).any())
        names.append(ids)
        found.append(rows[: len(mentioned)])
    return names, found


def _side_by_side(features: Pair, names: list[list], tables: Sequence[Vectors]) -> Any:
    blocks = [
        features_by_row(given, nodes, table) if given else np.empty((len(nodes), 0))
        for given, nodes, table in zip(features, names, tables, strict=True)
    ]
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks), dtype=np.float32)
    return scipy.linalg.block_diag(*blocks).astype(np.float32)
