"""Signs that a retrained table has some nodes' rows in the places of other nodes.

A fit notices a table that is shuffled throughout. One that is out of line only in part fits well enough, so
it is compared with the table that the stream has. Two embeddings of one graph may differ in width and basis,
but they agree on which nodes are alike.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..named.records import SIDES, counted
from ..utils.sampling import FEWEST
from .state import State

_SAMPLE = 500  # Nodes that are compared, and as many that they are compared with.
_SURE = 4  # Standard errors.
_LEAST_GAIN = 0.01  # In mean likeness, which is 1 for the same table and 0 for a shuffled one.
_ALIKE = 0.3  # A mean likeness that shows two tables to be related.
_UNALIKE = 0.05  # One that chance may give.
_FEWEST_OF_A_TYPE = 30
_MOST_EARLIER_EXPORTS = 8


class Tables(NamedTuple):
    """A stream's table and a retrained one, both real and with a row for each id."""

    old: ndarray  # [nodes, d]
    new: ndarray  # [nodes, any]
    nodes: ndarray  # The stream's records.
    is_given: ndarray  # [nodes] Where the new table has a usable row. That may be so for a removed node.
    is_placed: ndarray  # [nodes] Where the old table has a trusted row, of a node with edges.
    by_position: bool  # Whether the new table came without ids, so that the order of its rows matters.


def misalignment(state: State, tables: Tables) -> str | None:
    """Return a sentence that says how the new table seems to be out of line, or None if it does not."""
    cause = _rows_of_others(state, tables)
    if cause is None and tables.by_position:
        cause = _shift(state, tables)
    return cause or _shuffled_type(state, tables)


def _rows_of_others(state: State, tables: Tables) -> str | None:
    """Look for nodes whose new row is, bit for bit, the row that one other node has now."""
    if tables.old.shape != tables.new.shape:
        return None
    present = np.flatnonzero(tables.nodes["removed"] == 0).tolist()
    old_keys = [_key(tables.old[node]) for node in present]
    holders = Counter(old_keys)
    owner_of = {key: node for node, key in zip(present, old_keys, strict=True) if holders[key] == 1}
    misplaced = []
    for node in present:
        if not tables.is_given[node]:
            continue
        owner = owner_of.get(_key(tables.new[node]), node)
        # Two nodes may well share a row, so it counts only if its owner has lost it.
        if owner != node and _key(tables.new[owner]) != _key(tables.old[owner]):
            misplaced.append((node, owner))
    if not misplaced:
        return None
    node, owner = misplaced[0]
    example = f"{state.shown(node)} that of {state.shown(owner)}"
    return f"it gives {counted(len(misplaced), 'node')} the row that another has now, such as {example}"


def _key(row: ndarray) -> int:
    return hash(row.astype(np.float32).tobytes())


def _shift(state: State, tables: Tables) -> str | None:
    """Look for another numbering of the rows in which they agree better with the stream's."""
    in_place = np.arange(state.num_nodes)
    for row_of, length_fits, cause in _other_numberings(tables):
        has_both = tables.is_placed & tables.is_given & (row_of >= 0) & tables.is_given[row_of]
        for node_type in range(max(state.num_types, 1)):
            comparable = np.flatnonzero(has_both & (tables.nodes["type"] == node_type))
            moved = _sample(comparable[row_of[comparable] != comparable])
            if not len(moved):
                continue
            others = _sample(comparable)
            as_given = _likeness(tables, in_place, moved, others)
            renumbered = _likeness(tables, row_of, moved, others)
            gain = renumbered - as_given
            margin = _SURE * gain.std() / np.sqrt(len(gain))
            if length_fits:  # Then it is for the table to show that it is in line.
                is_shifted = gain.mean() >= -margin
            else:
                # Where ids take turns among a few groups, a shift only relabels those, and may fit as well.
                is_far_better = renumbered.mean() > 2 * as_given.mean()
                is_shifted = is_far_better and len(gain) >= FEWEST and gain.mean() > margin + _LEAST_GAIN
            if is_shifted:
                return cause
    return None


def _other_numberings(tables: Tables) -> Iterator[tuple[ndarray, bool, str]]:
    """Yield the usual mistakes: the row of each node or -1, whether the table's length fits, and a cause."""
    size = len(tables.nodes)
    is_removed = tables.nodes["removed"] > 0
    num_rows = np.flatnonzero(tables.is_given).max(initial=-1) + 1
    versions = np.unique(tables.nodes["version"][is_removed])
    step = len(versions) // _MOST_EARLIER_EXPORTS + 1
    for version in versions[::-step]:  # The table may be from an export before the latest removals.
        had_left = is_removed & (tables.nodes["version"] <= version)
        row_of = np.where(had_left, -1, np.cumsum(~had_left) - 1)
        length_fits = version == versions[-1] and num_rows == size - is_removed.sum()
        yield row_of, length_fits, "it seems to skip the removed nodes, as the rows of export do"
    ids = np.arange(size)
    yield ids - 1, False, "it seems to lack its first row"
    yield np.where(ids + 1 < size, ids + 1, -1), False, "it seems to have one row too many at its start"


def _shuffled_type(state: State, tables: Tables) -> str | None:
    """Look for a node type or side whose rows are unrelated to the stream's, while another's are related."""
    in_place = np.arange(state.num_nodes)
    likeness = {}
    for node_type in range(state.num_types):
        nodes = _sample(
            np.flatnonzero(tables.is_placed & tables.is_given & (tables.nodes["type"] == node_type))
        )
        if len(nodes) >= _FEWEST_OF_A_TYPE:
            likeness[node_type] = _likeness(tables, in_place, nodes, nodes).mean()
    for node_type, own in likeness.items():
        if own < _UNALIKE and max(likeness.values()) > _ALIKE:
            which = f"the {SIDES[node_type]}s" if state.two_sided else f"node type {node_type}"
            return f"its rows for {which} bear no relation to the stream's, though its others do"
    return None


def _likeness(tables: Tables, row_of: ndarray, nodes: ndarray, others: ndarray) -> ndarray:
    """For each of `nodes`, correlate its cosines with the `others` in the old table and in the new one.

    Node v's row in the new table is taken to be `row_of[v]`.
    """
    is_itself = nodes[:, None] == others
    old = _cosines(tables.old[nodes], tables.old[others])
    new = _cosines(tables.new[row_of[nodes]], tables.new[row_of[others]])
    old[is_itself] = 0
    new[is_itself] = 0
    return (_unit(old) * _unit(new)).sum(1)


def _cosines(rows: ndarray, others: ndarray) -> ndarray:
    """Return the [len(rows), len(others)] cosines, as seen from the middle of the `others`."""
    center = np.median(others, axis=0).astype(np.float64)  # One wild row would carry a mean away.
    return _unit(rows - center) @ _unit(others - center).T


def _unit(rows: ndarray) -> ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def _sample(ids: ndarray) -> ndarray:
    if len(ids) <= _SAMPLE:
        return ids
    return np.random.default_rng(0).choice(ids, _SAMPLE, replace=False)
