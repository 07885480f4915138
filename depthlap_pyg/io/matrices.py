"""Matrices in text: Matrix Market, by SciPy's reader, and a row of numbers for each node."""

import io
import re
from dataclasses import replace
from itertools import dropwhile, islice

import numpy as np
import scipy.io
import scipy.sparse

from ..named.graphs import from_matrix
from ..named.headers import is_id_name, like_weight
from ..named.records import EdgeOptions, NamedEdges, shown
from . import limits
from .cells import NUMBER, filled_length, is_counter, is_number, to_number
from .columns import checked_ids
from .source import Source, parsed_as
from .tables import delimited_table
from .text import Row, TextFile

FEW_COLUMNS = 5
MAY_BE_MATRIX = "may be a small matrix, or have an edge in each row. Pass --edge-layout matrix"

_VALUE = {"pattern": "", "integer": r"[+-]?\d+", "unsigned-integer": r"\d+", "real": NUMBER.replace(",", "")}


def load_matrix_market(source: Source) -> tuple[scipy.sparse.coo_array, list[str]]:
    first, _, text = source.text().lstrip().partition("\n")
    banner = first.lower().replace("double", "real").split()[1:5]
    if len(banner) < 4 or banner[1] not in ("coordinate", "array") or banner[2] not in _VALUE:
        raise source.fault("expected a real, integer or pattern matrix: 'matrix coordinate real general'.", 1)
    sparse = banner[1] == "coordinate"
    text = re.sub(r"(?m)^ *[%#].*", "", text.replace("\t", " "))
    if not (size := re.match(r"\s*" + " +".join([r"\d{1,18}"] * (2 + sparse)) + " *$", text, re.M)):
        raise source.fault("expected the counts of rows, columns and entries under the banner.")
    # SciPy reads what it can of an entry such as 1,5 and drops the rest without a word.
    entry = " +".join(filter(None, [r"\d+"] * 2 * sparse + [_VALUE[banner[2]]]))
    if odd := re.compile(rf"(?m)^(?! *+(?:{entry})? *$).+").search(text, size.end()):
        raise source.fault(f"{shown(odd[0])} is not a valid entry.", 2 + text.count("\n", 0, odd.start()))
    (rows, columns, *entries), found = map(int, size[0].split()), len(re.findall(r"(?m)^ *\S", text)) - 1
    promised = entries[0] if sparse else rows * columns if banner[3] == "general" else rows * (rows + 1) // 2
    source.check_promise(promised, found)
    limits.check_nodes(max(rows, columns), found, source.name)
    with parsed_as("Matrix Market, whose ids count from 1", source.name):
        data = io.BytesIO(f"%%MatrixMarket {' '.join(banner)}\n{text}\n".encode())
        return scipy.sparse.coo_array(scipy.io.mmread(data)), banner


def read_matrix_market(source: Source, options: EdgeOptions) -> NamedEdges:
    matrix, banner = load_matrix_market(source)
    if banner[3] != "general" and not options.two_sided:
        matrix = scipy.sparse.tril(matrix)  # SciPy mirrors each entry.
    edges = from_matrix(matrix, source.name, [str(node + 1) for node in range(max(matrix.shape))])
    weighted = banner[2] != "pattern" and not options.unweighted
    layout = f"Matrix Market, {'weighted' if weighted else 'no weights'}, ids from 1"
    return replace(edges, weight=edges.weight if weighted else None, layout=layout, first_id=1)


def read_text_matrix(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges | None:
    """Read an adjacency matrix, with or without its nodes' names around it. None if it is not one."""
    source, forced, width = text.source, options.layout == "matrix", filled_length(sample[-1].cells)
    rows = list(dropwhile(lambda row: filled_length(row.cells) < min(width - 1, 2), sample))
    top, labels = rows[0].cells[: filled_length(rows[0].cells)], [row.cells[0] for row in rows[1:]]
    named = len(set(labels)) == len(labels) > 1 and set(labels) <= set(top[1 - width :])
    named |= forced and not (
        len(top) == width and top[0] and not is_id_name(top[0]) and is_number(rows[-1].cells[0])
    )
    has_words = not all(map(is_number, top))
    headed = named or has_words or (is_counter(top) and width > 3)
    body, size = rows[headed if options.header is None else options.header :], width - named
    names_columns = has_words and not named and (options.known.isdisjoint(top) or like_weight(top[-1]))
    if not body or size < 1 or not (forced or (not names_columns and _is_square(text, body, named, size))):
        return None
    table, blocks, names = delimited_table(text, None, body, [""] * width), [], []
    for block in table.blocks([0] * named, list(range(named, width))):
        names += block[:named]
        blocks.append(scipy.sparse.coo_array(np.array([column.to_numpy() for column in block[named:]]).T))
    matrix = scipy.sparse.vstack(blocks)
    if size <= FEW_COLUMNS and not (forced or headed or is_no_list(matrix.toarray())):
        raise source.fault(f"{MAY_BE_MATRIX} or list.")
    row_ids, columns = ([str(node) for node in range(count)] for count in matrix.shape)
    columns = columns if body[0] is rows[0] else top[-size:]
    square = len(row_ids) == size and not options.two_sided
    row_ids = checked_ids(names, table).to_pylist() if named else columns if square else row_ids
    if len(set(columns)) < size or len(set(row_ids)) < len(row_ids):
        raise source.fault("the matrix must name each of its rows and columns once.", rows[0].line)
    text.note_titles(sample[: len(sample) - len(rows)])
    return replace(from_matrix(matrix, source.name, row_ids, columns), layout="matrix")


def is_no_list(values: np.ndarray) -> bool:
    return 2 * (values != 0).sum() <= values.size or np.array_equal(values, values.T)


def _is_square(text: TextFile, body: list[Row], named: bool, size: int) -> bool:
    """A few edges with weights and times can be square by chance, and so can a complete adjacency list."""
    cells = [row.cells[named : named + size] for row in body]
    if size < 3 or len(body) > size or any(len(row) < size or not all(map(is_number, row)) for row in cells):
        return False
    hollow = not any(to_number(row[at]) for at, row in enumerate(cells))
    likely = hollow or (size > FEW_COLUMNS and any(len(set(row)) < size for row in cells))
    return likely and sum(1 for _ in islice(text.rows(body[0].line), size + 1)) == size
