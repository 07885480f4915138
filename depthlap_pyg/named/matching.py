"""Look a graph's nodes up in tables by their names. A table's nodes keep its order, and new ones follow."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import InputError, warn
from .containers import as_int
from .graphs import two_sided_advice
from .headers import two_kinds
from .mismatch import Ends, respelled, sign_of_swap, suspect_mismatch
from .records import Ids, NamedEdges, Vectors, advice, as_text, counted, examples, find_rows, shown


def known_ids(tables: Iterable[Vectors | None]) -> set[str]:
    """Return the ids that have a vector in any of the `tables`, as text."""
    return {str(name) for table in filter(None, tables) for name in table.row_ids}


def no_table(other: Vectors, is_numbered: bool = False) -> Vectors:
    """Return an empty table for a side without vectors, whose nodes go by name unless it `is_numbered`."""
    return Vectors(None if is_numbered else [], other.x[:0], f"The side that goes with {other.origin}")


def match(
    tables: Sequence[Vectors], edges: NamedEdges, old_edges: NamedEdges | None = None
) -> tuple[list[list[Hashable]], np.ndarray]:
    """Number the nodes of one table, or of one for each side, and note any signs of a mismatch in those.

    Returns the names of each table's nodes, old and new, and the places of the edges' ends there, [2, E].
    """
    sides = Ends.by_side(edges, len(tables))
    rows = [find_rows(ends.ids, table.row_ids) for ends, table in zip(sides, tables, strict=True)]
    has_row = _at_each_end(rows, sides) >= 0
    if len(tables) == 2:
        _check_pair(tables, edges)
    elif two_kinds(edges.end_names) and not has_row.any(axis=0).all():
        columns = examples(edges.end_names)
        warn(f"{edges.origin} has the columns {columns}, read as one kind. {two_sided_advice(edges)}")

    names = []
    # Arrivals may all be new on one side, but not on both.
    shares_an_id = any((own >= 0).any() for own in rows)
    for side, (table, ends) in enumerate(zip(tables, sides, strict=True)):
        if len(table.x):
            _check_ids(table, ends, rows[side], has_row, shares_an_id)
            names.append(_with_new_nodes(table, ends, rows[side]))
        else:
            names.append(_all_nodes(table, ends, old_edges.names_on(side) if old_edges else []))
            rows[side] = find_rows(ends.ids, names[side])
    if old_edges is not None and len(tables) == 1:
        [ends] = Ends.by_side(old_edges, 1)
        old_rows = find_rows(ends.ids, tables[0].row_ids)
        _check_ids(tables[0], ends, old_rows, old_rows[ends.node] >= 0, bool((old_rows >= 0).any()))
    return names, _at_each_end(rows, sides)


def places_of(edges: NamedEdges, names: Sequence[Ids]) -> np.ndarray:
    """Return the places of the edges' ends among each table's `names`, [2, E], with -1 for a stranger."""
    sides = Ends.by_side(edges, len(names))
    return _at_each_end([find_rows(ends.ids, own) for ends, own in zip(sides, names, strict=True)], sides)


def _at_each_end(values: Sequence[np.ndarray], sides: Sequence[Ends]) -> np.ndarray:
    """Turn `values` for the ids of each of the `sides` into those of the edges' ends, [2, E]."""
    return np.concatenate([own[ends.node] for own, ends in zip(values, sides, strict=True)])


def _check_pair(tables: Sequence[Vectors], edges: NamedEdges) -> None:
    """Refuse two tables of different widths, and note in them if they are equal or seem to be swapped."""
    first, second = tables
    widths = [f"{one.x.shape[1]} {'complex ' * (one.x.dtype.kind == 'c')}numbers" for one in tables]
    if widths[0] != widths[1]:
        raise InputError(
            f"{first.origin} has rows of {widths[0]}, and {second.origin} of {widths[1]}. "
            "Pass the two tables of one embedding."
        )
    if np.array_equal(first.x, second.x):
        remedy = advice(first, "Give each its own.", "See --target-vector-columns.")
        first.mismatches.append(f"both sides have the same table, {first.origin}. {remedy}")
    evidence = sign_of_swap(tables, edges)
    if evidence:
        flag = advice(edges, "", " (see --endpoints)")
        for table in tables:
            table.mismatches.append(f"{evidence} Swap the tables, or the graph's columns{flag}.")


def _check_ids(table: Vectors, ends: Ends, rows: np.ndarray, has_row: np.ndarray, shares_an_id: bool) -> None:
    """Refuse a graph that shares no id with any table. Note grave suspicions in `table`, and warn of others.

    `rows` has the table's row for each of `ends.ids`, or -1. `has_row`, [2, E], marks the ends with a vector.
    """
    share_with_a_row = float(has_row.any(axis=0).mean()) if has_row.size else 1.0
    suspicions = suspect_mismatch(table, ends, rows, share_with_a_row)
    if len(rows) and not shares_an_id:
        numbered = " (its rows' numbers)" if table.ids is None else ""
        signs = [*table.mismatches, *(one.sentence for one in suspicions)]
        cause = f" Suspected mismatch: {signs[0]}" if signs else ""
        raise InputError(
            f"No id is shared by {ends.origin}, with ids like {examples(ends.ids)}, and {table.origin}, "
            f"with {examples(table.row_ids)}{numbered}. Spell them alike.{cause}"
        )
    table.mismatches += [one.sentence for one in suspicions if one.is_grave]
    if not table.mismatches:
        for one in suspicions:
            warn(f"Suspected mismatch: {one.sentence}")


def _with_new_nodes(table: Vectors, ends: Ends, rows: np.ndarray) -> list[Hashable]:
    """Return the table's ids, and then those of `ends` whose entry in `rows` is -1, which gets their place.

    Where an id is a row's number, the numbers that no edge mentions are nodes too.
    """
    new = np.flatnonzero(rows < 0).tolist()
    if table.ids is not None:
        names = [*table.ids, *table.coming]
        place = {as_text(name): row for row, name in enumerate(table.coming, len(table.ids))}
        for at in new:
            rows[at] = place.setdefault(as_text(ends.ids[at]), len(names))
            if rows[at] == len(names):
                names.append(ends.ids[at])
        return names

    most_rows = len(table.x) + len(rows) + ends.node.shape[1]
    for at in new:
        name = as_int(ends.ids[at])
        row = int(name) - table.first_id if isinstance(name, Integral) else -1
        if not 0 <= row < most_rows:
            raise InputError(
                f"{table.origin} has no ids but its rows' numbers. New nodes must count on from there, but "
                f"{ends.origin} has {shown(name)}. Give the table ids, or renumber the new nodes."
            )
        rows[at] = row
    num_nodes = max(len(table.x), int(rows.max(initial=-1)) + 1)
    return list(range(table.first_id, table.first_id + num_nodes))


def _all_nodes(table: Vectors, ends: Ends, in_old_graph: Ids) -> list[Hashable]:
    """Return the nodes of a side whose `table` is empty: in the order of their ids, if those are numbers."""
    mentioned = ends._replace(ids=[*ends.ids, *in_old_graph])
    names = _with_new_nodes(table, mentioned, np.full(len(mentioned.ids), -1))
    if all(str(name).isdecimal() for name in names):
        names.sort(key=lambda name: int(str(name)))
    return names


def features_by_row(features: Vectors, nodes: Ids, table: Vectors) -> Any:
    """Return a row of `features` for each of `nodes`, which begin with those of `table`, in float32."""
    if features.x.dtype.kind == "c":
        raise InputError(f"{features.origin}: features must be real. Give each part a column of its own.")
    ids = features.row_ids
    rows = find_rows(nodes, ids)
    lacking = [str(nodes[at]) for at in np.flatnonzero(rows < 0).tolist()]
    if lacking:
        message = (
            f"{features.origin}, with ids like {examples(ids)}, has no row for {len(lacking):,} of "
            f"{counted(len(rows), 'node')}, such as {examples(lacking)}."
        )
        twins = respelled(lacking, list(map(str, ids)), "the graph", features.origin)
        if twins:
            message += f" Suspected mismatch: {twins}"
        # Without ids, a node that has no row means that the rows are not numbered as assumed.
        if features.ids is None or (rows[: len(table.x) or None] < 0).all():
            raise InputError(f"{message} Give each row the id of its node, spelled as in the graph.")
        warn(f"{message} Their features count as zeros.")
    return take_rows(features.x, rows).astype(np.float32, copy=False)


def types_of(node_type: Any, names: Ids) -> np.ndarray | None:
    """Return the type of each of these nodes from a mapping of names to types, or None if that is None."""
    if node_type is None:
        return None
    if not hasattr(node_type, "keys"):
        raise InputError(
            f"node_type must have names, like the nodes, but is a {type(node_type).__name__}. "
            "Pass a dict from name to type."
        )
    if not all(name in node_type for name in names):
        node_type = {as_text(name): kind for name, kind in node_type.items()}
        names = [as_text(name) for name in names]
    lacking = [name for name in names if name not in node_type]
    if lacking:
        raise InputError(
            f"node_type lacks {counted(len(lacking), 'node')}, such as {shown(lacking[0])}. Add them."
        )
    return np.array([node_type[name] for name in names], None if names else np.int64)


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Return these `rows` of a dense or sparse table, with zeros for row -1."""
    if isinstance(table, np.ndarray):
        taken = table[rows]
        taken[rows < 0] = 0
    else:
        taken = table.tocsr()[rows]
        taken.data[np.repeat(rows < 0, np.diff(taken.indptr))] = 0
    return taken
