"""Notice a table that was saved with a column for each node, and would be read as a few very wide nodes."""

from collections.abc import Sequence

import numpy as np

from ..named.mismatch import Ends, columns_fit_better, may_be_transposed
from ..named.records import Ids, Vectors, find_rows
from .cells import is_counter, is_integer


def seems_transposed(table: Vectors, ends: Ends, names: Ids = ()) -> bool:
    """Tell whether the columns of a dense table fit the `ends` of a graph's edges better than its rows do.

    `names` are those that --ids lists, if it was given.
    """
    if not may_be_transposed(table.x, ends):
        return False
    num_columns = table.x.shape[1]
    header = _names_of_columns(table)
    has_worded_header = not all(map(is_integer, header))
    if has_worded_header:
        num_in_header = np.count_nonzero(find_rows(ends.ids, header) >= 0)
        num_in_rows = np.count_nonzero(find_rows(ends.ids, table.row_ids) >= 0)
        if num_in_header > num_in_rows and 2 * num_in_header > min(len(ends.ids), num_columns):
            return True

    if names:
        column_ids: Ids = names[:num_columns]
    elif table.ids is None or is_counter([str(name) for name in table.ids]):
        first_id = table.first_id if table.ids is None else int(str(table.ids[0]))
        column_ids = range(first_id, first_id + num_columns)
    else:
        return False  # Its rows have names of their own.
    # Against what the file says of itself, its shape alone proves nothing.
    has_own_ids = table.ids is not None and not names and not header
    return columns_fit_better(table, column_ids, ends, shape_tells=not (has_own_ids or has_worded_header))


def _names_of_columns(table: Vectors) -> Sequence[str]:
    """Return the header's names for the columns of the vector, or none if the file had no such header."""
    schema = table.form.get("schema", {"names": [], "roles": []})
    named = zip(schema["names"], schema["roles"], strict=True)
    return [name for name, role in named if name and isinstance(role, int)]
