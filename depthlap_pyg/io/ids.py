"""Files that list some nodes: alone, as for --refresh, or with their classes, as for --labels."""

import re
from collections.abc import Set
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..named.headers import is_id_name, plain
from ..named.records import Ids, VectorOptions, as_text, counted, find_rows, shown
from .commented_headers import commented_header
from .formulas import SPREADSHEET_DELIMITERS, unescaped
from .names import Rows, read_names
from .source import NoRowsError, Source, open_source
from .tables import is_index_name
from .text import TextFile

_DELIMITERS = "\t,;"
_LINES_FOR_HEADER = 10
_LABEL_NAMES = ("label", "labels", "class", "target", "y", "group", "category", "community")
_NO_LABEL = ("", "nan", "NaN", "-1")


def read_listed(path: Path, known: Set[str], column: str | None, encoding: str | None) -> list[str]:
    """Return the nodes that a file lists, which may be none. `known` has the ids that exist.

    Each line is one node, unless a header or `column`, which is --id-column, names their column. None is
    guessed.
    """
    try:
        with open_source(path, encoding) as source:
            lines = [line for _, line in source.lines() if line.strip(_DELIMITERS)]
    except NoRowsError:
        return []
    if not lines:
        return []

    _check_no_titles(lines, known, source)
    first_cells = _cells_of(lines[0])
    id_names = list(filter(is_id_name, first_cells))
    has_header = bool(id_names) and known.isdisjoint([lines[0], *first_cells])
    if column is None and has_header and len(first_cells) > 1:
        if len(id_names) > 1:
            raise source.fault("has several columns of ids. Keep that of the nodes alone.")
        column = id_names[0]
    if column is not None and column in first_cells and not column.isdecimal():
        has_header = True
    body = lines[1:] if has_header else lines

    if column is not None and body:
        nodes, _ = read_names(path, len(body), VectorOptions(id_column=column, encoding=encoding))
        return nodes
    nodes = [_node_on(line, known) for line in body]
    return unescaped(nodes, known) if source.suffix in SPREADSHEET_DELIMITERS else nodes


def _cells_of(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split(f"[{_DELIMITERS}]", line)]


def _check_no_titles(lines: list[str], known: Set[str], source: Source) -> None:
    """Refuse lines above a header of several columns, under which each whole row would pass for an id."""
    for position, line in enumerate(lines[:_LINES_FOR_HEADER]):
        cells = _cells_of(line)
        if not known.isdisjoint([line, *cells]):
            return
        if len(cells) > 1 and any(map(is_id_name, cells)):
            if position > 0:
                raise source.fault(f"has {shown(lines[0])} above its header. Remove what stands above that.")
            return


def _node_on(line: str, known: Set[str]) -> str:
    """Return the id that a line holds, without the quotes and the empty cells that a spreadsheet adds."""
    cell = line if line in known else line.rstrip(_DELIMITERS)
    return cell[1:-1].replace('""', '"') if re.fullmatch('".+"', cell) else cell


def read_labels(path: Path, ids: Ids, encoding: str | None = None) -> tuple[np.ndarray, str]:
    """Return the labels of the N nodes in `ids`, and a line that sums them up.

    The labels are [N] class numbers, with -1 for none. If any node has several, they are [N, classes] of 0
    and 1.
    """
    rows = _rows_of_labels(path, ids, encoding)
    names = unescaped([name for name, *_ in rows], set(map(str, ids)))
    pairs = {
        (node, as_text(label))
        for node, (_, *labels) in zip(find_rows(names, ids).tolist(), rows, strict=True)
        for label in labels
        if node >= 0 and label not in _NO_LABEL
    }
    nodes = [node for node, _ in pairs]
    class_names, classes = np.unique([label for _, label in pairs], return_inverse=True)
    num_classes = len(class_names)
    num_labelled = len(set(nodes))
    if not 2 <= num_classes <= max(num_labelled // 2, 2):
        raise InputError(
            f"{path}: gives {num_classes:,} classes to {counted(num_labelled, 'node')} with a vector. "
            f"Each row needs an id, such as {shown(ids[0])}, and then a class that other nodes share."
        )

    summary = f"{num_classes:,} classes, for {num_labelled:,} of {counted(len(ids), 'node')}"
    if len(pairs) == num_labelled:
        single = np.full(len(ids), -1)
        single[nodes] = classes
        return single, summary
    several = np.zeros((len(ids), num_classes), np.int64)
    several[nodes, classes] = 1
    return several, f"{summary} (some have several)"


def _rows_of_labels(path: Path, ids: Ids, encoding: str | None) -> Rows:
    """Return the rows of a file of labels, each an id and then its classes."""
    with open_source(path, encoding) as source:
        # A line such as #tag counts as a row, since an id without a vector is left out in any case.
        text = TextFile(source, is_data=lambda line: line[1:2].isalnum())
        text.delimiter = text.delimiters()[0]
        numbered_rows = list(text.rows())
    rows = [row.cells for row in numbered_rows]
    if not rows or len(rows[0]) < 2:
        return rows
    in_comment = commented_header(text, numbered_rows, len(rows[0]))
    if in_comment and any(plain(name) in _LABEL_NAMES for name in in_comment.cells):
        return _under_header(in_comment.cells, rows, source)
    starts_with_node = find_rows(rows[0][:1], ids)[0] >= 0
    return rows if starts_with_node else _under_header(rows[0], rows[1:], source)


def _under_header(header: list[str], body: Rows, source: Source) -> Rows:
    """Cut the rows down to the columns of ids and classes, if `header` names them."""
    label_columns = [column for column, name in enumerate(header) if plain(name) in _LABEL_NAMES]
    id_columns = [column for column, name in enumerate(header) if is_id_name(name)]
    if not label_columns:
        if len(header) > 2 and (id_columns or is_index_name(header[0])):
            raise source.fault(f"has {len(header)} columns. Name that of the classes 'label'.")
        return body
    label = label_columns[0]
    node = (id_columns or [column for column in range(len(header)) if column != label])[0]
    return [[cells[node], cells[label]] for cells in body if len(cells) > max(node, label)]
