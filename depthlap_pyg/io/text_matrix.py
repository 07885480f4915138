"""An adjacency matrix in delimited text, with or without the names of its nodes above and beside it."""

from dataclasses import replace
from itertools import dropwhile, islice

import numpy as np
import scipy.sparse

from ..named.graphs import from_matrix
from ..named.headers import is_id_name, like_weight
from ..named.records import EdgeOptions, NamedEdges
from .cells import filled_length, is_counter, is_number, to_number
from .commented_headers import commented_header
from .delimited import delimited_table
from .delimiters import split_line
from .text import Row, TextFile

MOST_COLUMNS_OF_A_LIST = 5
MATRIX_OR_LIST = "may be a small matrix, or have an edge in each row. Pass --edge-layout matrix"


def is_surely_matrix(values: np.ndarray) -> bool:
    """Tell whether a narrow 2D array is symmetric or half zeros, as no list of edges is."""
    is_half_zeros = 2 * int(np.count_nonzero(values)) <= values.size
    return is_half_zeros or np.array_equal(values, values.T)


def read_text_matrix(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges | None:
    """Read the file of which `sample` has the first rows as an adjacency matrix.

    Return None if it is none.
    """
    source = text.source
    is_forced = options.layout == "matrix"
    width = filled_length(sample[-1].cells)
    rows = list(dropwhile(lambda row: filled_length(row.cells) < min(width - 1, 2), sample))
    titles = sample[: len(sample) - len(rows)]
    in_comment = _header_in_comment(text, rows, width, options)
    if in_comment:
        rows.insert(0, in_comment)

    top = rows[0].cells[: filled_length(rows[0].cells)]
    has_labels = _has_row_labels(top, rows[1:], width, is_forced)
    top_has_words = not all(map(is_number, top))
    seems_headed = bool(in_comment) or has_labels or top_has_words or (is_counter(top) and width > 3)
    has_header = seems_headed if options.header is None else options.header
    body = rows[1:] if has_header else rows
    first_column = 1 if has_labels else 0
    size = width - first_column
    if not body or size < 1:
        return None
    if not is_forced:
        names_no_nodes = options.known.isdisjoint(top) or like_weight(top[-1])
        is_header_of_list = top_has_words and not has_labels and names_no_nodes
        if is_header_of_list or not _is_square(text, body, first_column, size):
            return None

    labels, matrix = _read_entries(text, body, width, has_labels)
    if size <= MOST_COLUMNS_OF_A_LIST and not (
        is_forced or seems_headed or is_surely_matrix(matrix.toarray())
    ):
        raise source.fault(f"{MATRIX_OR_LIST} or list.")
    num_rows = matrix.shape[0]
    column_ids = top[-size:] if has_header else [str(node) for node in range(size)]
    if has_labels:
        row_ids = labels
    elif num_rows == size and not options.two_sided:
        row_ids = column_ids
    else:
        row_ids = [str(node) for node in range(num_rows)]
    if len(set(column_ids)) < size or len(set(row_ids)) < num_rows:
        raise source.fault("the matrix must name each of its rows and columns once.", rows[0].line)
    text.note_titles(titles)
    return replace(from_matrix(matrix, source.name, row_ids, column_ids), layout="matrix")


def _header_in_comment(text: TextFile, rows: list[Row], width: int, options: EdgeOptions) -> Row | None:
    """Return the comment that names the `width` columns of the `rows`, if those are all numbers.

    Names of nodes make the file a matrix. Names such as `# weight,i,j` show that a square file is a list.
    """
    comments = text.comments_above(rows[0].line)
    if not comments or options.header is False or not all(map(is_number, rows[0].cells[:width])):
        return None
    line = max(comments)
    names = split_line(comments[line].lstrip("#% "), text.delimiter)
    names_each_once = len(set(names)) == len(names) == width
    # A few numbers are rather a size, or a row that was put aside.
    is_a_few_numbers = width <= MOST_COLUMNS_OF_A_LIST and any(map(is_number, names))
    half_are_nodes = 2 * len(options.known & set(names)) >= width
    if names_each_once and half_are_nodes and not is_a_few_numbers:
        return Row(line, names)
    return None if options.layout == "matrix" else commented_header(text, rows, width, options.known)


def _has_row_labels(top: list[str], below: list[Row], width: int, is_forced: bool) -> bool:
    """Tell whether the first column names the rows `below` the row `top`."""
    labels = [row.cells[0] for row in below]
    last_names = top[1 - width :]
    if len(set(labels)) == len(labels) > 1 and set(labels) <= set(last_names):
        return True
    if not is_forced:
        return False
    # Between two kinds of node, the rows have other names than the columns.
    corner_is_entry = len(top) == width and bool(top[0]) and not is_id_name(top[0])
    last_label = labels[-1] if labels else top[0]
    return not (corner_is_entry and is_number(last_label))


def _is_square(text: TextFile, body: list[Row], first_column: int, size: int) -> bool:
    """Tell whether the numbers from `first_column` on are a square of `size`, and look like a matrix.

    A few edges with weights and times can be square by chance, and so can a complete adjacency list.
    """
    if size < 3 or len(body) > size:
        return False
    rows = [row.cells[first_column : first_column + size] for row in body]
    if any(len(cells) < size or not all(map(is_number, cells)) for cells in rows):
        return False
    diagonal_is_zero = not any(to_number(cells[position]) for position, cells in enumerate(rows))
    has_repeats = size > MOST_COLUMNS_OF_A_LIST and any(len(set(cells)) < size for cells in rows)
    if not diagonal_is_zero and not has_repeats:
        return False
    num_rows = sum(1 for _ in islice(text.rows(body[0].line), size + 1))
    return num_rows == size


def _read_entries(
    text: TextFile, body: list[Row], width: int, has_labels: bool
) -> tuple[list[str], scipy.sparse.coo_array]:
    """Read all rows from the first of `body` on. Return their labels, if they have any, and their numbers."""
    table = delimited_table(text, None, body, [""] * width)
    label_columns = [0] if has_labels else []
    label_blocks = []
    entry_blocks = []
    for block in table.blocks(label_columns, list(range(len(label_columns), width))):
        label_blocks += block.texts
        dense = np.array([column.to_numpy() for column in block.numbers]).T
        entry_blocks.append(scipy.sparse.coo_array(dense))
    labels = table.checked_ids(label_blocks).to_pylist() if has_labels else []
    return labels, scipy.sparse.vstack(entry_blocks)
