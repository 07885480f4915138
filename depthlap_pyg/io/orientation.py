"""Notice a table that was saved with a column for each node, and would be read as a few very wide nodes."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..named.matching import find_rows
from ..named.mismatch import likeness_in_groups
from ..named.records import Ids, NamedEdges, SideId, Vectors
from .cells import is_counter, is_integer

_STANDARD_ERRORS = 4
_SHARE_OF_COLUMNS_REACHED = 0.9


class _Likeness(NamedTuple):
    """The mean cosine between the vectors of two nodes that share a neighbour."""

    mean: float
    error: float


def seems_transposed(table: Vectors, graph: NamedEdges, side: int | None, names: Ids = ()) -> bool:
    """Tell whether the columns of a dense table fit the graph's nodes better than its rows do.

    `side` is that of the table, if the graph has two. `names` are those that --ids lists, if it was given.
    """
    num_rows, num_columns = table.x.shape
    # Most tables have far fewer columns than the graph has nodes, and more rows than columns.
    num_nodes = len(graph.ids) if side is None else len(graph.names_on(side))
    if num_columns <= num_rows and 2 * num_columns < num_nodes:
        return False
    nodes = [_name_on(side, node) for node in graph.ids]
    row_of_node = find_rows(nodes, table.row_ids)

    header = _names_of_columns(table)
    has_worded_header = not all(map(is_integer, header))
    if has_worded_header:
        num_in_header = np.count_nonzero(find_rows(nodes, header) >= 0)
        num_in_rows = np.count_nonzero(row_of_node >= 0)
        if num_in_header > num_in_rows and 2 * num_in_header > min(num_nodes, num_columns):
            return True

    if names:
        column_ids: Ids = names[:num_columns]
    elif table.ids is None or is_counter([str(name) for name in table.ids]):
        first_id = table.first_id if table.ids is None else int(str(table.ids[0]))
        column_ids = range(first_id, first_id + num_columns)
    else:
        return False  # Its rows have names of their own.
    column_of_node = find_rows(nodes, column_ids)

    as_given = _likeness(table.x, row_of_node, graph, side)
    transposed = _likeness(np.ascontiguousarray(table.x.T), column_of_node, graph, side)
    # With few rows there are too few pairs to judge by, and their error is infinite.
    error = np.hypot(transposed.error, as_given.error if np.isfinite(as_given.error) else 0)
    if transposed.mean - 2 * max(as_given.mean, 0) > _STANDARD_ERRORS * error:
        return num_columns > num_rows or np.isfinite(as_given.error)
    has_own_ids = table.ids is not None and not names and not header
    if has_own_ids or has_worded_header:
        return False  # Against what the file says of itself, its shape alone proves nothing.
    rows_fit_the_graph = as_given.mean > _STANDARD_ERRORS * as_given.error
    columns_reached = column_of_node.max(initial=-1) + 1
    most_would_be_new = columns_reached > 2 * num_rows
    graph_spans_the_columns = columns_reached >= _SHARE_OF_COLUMNS_REACHED * num_columns
    return bool(most_would_be_new and graph_spans_the_columns and not rows_fit_the_graph)


def _name_on(side: int | None, node: Hashable) -> Hashable:
    """Return a node's own name. One of the other side keeps its `SideId`, which matches no row."""
    return node.name if isinstance(node, SideId) and node.side == side else node


def _names_of_columns(table: Vectors) -> Sequence[str]:
    """Return the header's names for the columns of the vector, or none if the file had no such header."""
    schema = table.form.get("schema", {"names": [], "roles": []})
    named = zip(schema["names"], schema["roles"], strict=True)
    return [name for name, role in named if name and isinstance(role, int)]


def _likeness(x: np.ndarray, row_of_node: np.ndarray, graph: NamedEdges, side: int | None) -> _Likeness:
    """Measure the likeness of the rows of `x`.

    `row_of_node` [N] has the row of each of the graph's nodes, or -1.
    """
    if side is None:
        ends = graph.index.ravel()
        neighbours = graph.index[::-1].ravel()
    else:
        ends = graph.index[side]
        neighbours = graph.index[1 - side]
    return _Likeness(*likeness_in_groups(x, row_of_node[ends], neighbours))
