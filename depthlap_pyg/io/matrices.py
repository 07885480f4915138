"""Matrices in text: Matrix Market, by SciPy's reader, and a row of numbers for each node."""

import io
import re
from dataclasses import replace
from itertools import dropwhile, islice

import numpy as np
import scipy.io
import scipy.sparse

from ..named.graphs import from_matrix
from ..named.headers import is_id_name
from ..named.records import EdgeOptions, NamedEdges, checked_edges, shown
from . import limits
from .cells import NUMBER, filled_length, is_counter, is_number, to_number
from .columns import checked_ids
from .source import Source, parsed_as
from .tables import delimited_table
from .text import Row, TextFile

_VALUE = {"pattern": "", "integer": r"[+-]?\d+", "real": NUMBER.replace("[.,]", r"\.")}


def load_matrix_market(source: Source) -> tuple[scipy.sparse.coo_array, list[str]]:
    """The matrix, and the words of its banner."""
    banner = next(source.lines())[1].lower().replace("double", "real").split()[1:5]
    if len(banner) < 4 or banner[1] not in ("coordinate", "array") or banner[2] not in _VALUE:
        raise source.fault("expected a real, integer or pattern matrix: 'matrix coordinate real general'.", 1)
    sparse = banner[1] == "coordinate"
    text, data = TextFile(source), io.BytesIO()
    number, size = next(lines := text.lines(), (1, ""))
    if not re.fullmatch(r"\s+".join([r"[0-9]{1,18}"] * (2 + sparse)), size.strip()):
        raise source.fault("expected the counts of rows, columns and entries.", number)
    data.write(f"%%MatrixMarket {' '.join(banner)}\n{size}\n".encode())
    # SciPy reads what it can of an entry such as 1,5 and drops the rest without a word.
    entry, found = re.compile(r"\s+".join(filter(None, [r"\d+"] * 2 * sparse + [_VALUE[banner[2]]]))), 0
    for line, cells in lines:
        if cells.strip() and not entry.fullmatch(cells.strip()):
            raise source.fault(f"{shown(cells)} is not a valid {banner[2]} entry.", line)
        found += data.write(f"{cells.strip()}\n".encode()) > 1
    rows, columns, *entries = map(int, size.split())
    promised = entries[0] if sparse else rows * columns if banner[3] == "general" else rows * (rows + 1) // 2
    if promised != found:
        raise source.fault(f"the header promises {promised:,} entries, but there are {found:,}.", number)
    limits.check_nodes(max(rows, columns), found, source.name)
    data.seek(0)
    with parsed_as("Matrix Market", source.name):
        try:
            return scipy.sparse.coo_array(scipy.io.mmread(data)), banner
        except ValueError as error:
            if not (place := re.match(r"Line (\d+): (.*)", str(error))) or int(place[1]) < 2:
                raise
            line, _ = next(islice(text.lines(), int(place[1]) - 2, None))
            raise source.fault(f"{place[2]}. Ids count from 1.", line) from error


def read_matrix_market(source: Source, options: EdgeOptions) -> NamedEdges:
    matrix, banner = load_matrix_market(source)
    if banner[3] != "general" and not options.two_sided:
        matrix = scipy.sparse.tril(matrix)  # SciPy mirrors each entry.
    edges = from_matrix(matrix, source.name, [str(node + 1) for node in range(max(matrix.shape))])
    weighted = banner[2] != "pattern" and not options.unweighted
    layout = f"Matrix Market, {'weighted' if weighted else 'no weights'}, ids from 1"
    edges = replace(edges, weight=edges.weight if weighted else None, layout=layout, first_id=1)

    def locate(entry: int) -> str:
        ends = {edges.ids[end] for end in edges.index[:, entry]}
        lines = (at for at, line in source.lines() if set(line.split()[:2]) == ends and "-" in line)
        return next(map(source.place, lines), "an entry")

    return checked_edges(replace(edges, notes=source.notes), locate, options.negative)


def read_text_matrix(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges | None:
    """Read an adjacency matrix, with or without its nodes' names around it. None if it is not one."""
    source, forced, width = text.source, options.layout == "matrix", filled_length(sample[-1].cells)
    rows = list(dropwhile(lambda row: filled_length(row.cells) < min(width - 1, 2), sample))
    top, labels = rows[0].cells[: filled_length(rows[0].cells)], [row.cells[0] for row in rows[1:]]
    named = len(set(labels)) == len(labels) > 1 and set(labels) <= set(top[1 - width :])
    named |= forced and not (
        len(top) == width and top[0] and not is_id_name(top[0]) and is_number(rows[-1].cells[0])
    )
    headed = named or not all(map(is_number, top)) or (is_counter(top) and width > 3)
    body, size = rows[headed if options.header is None else options.header :], width - named
    if not body or size < 1 or not (forced or _is_square(text, body, named, size)):
        return None
    table, blocks, names = delimited_table(text, None, body, [""] * width), [], []
    for block in table.blocks([0] * named, list(range(named, width))):
        names += block[:named]
        blocks.append(scipy.sparse.coo_array(np.array([column.to_numpy() for column in block[named:]]).T))
    matrix = scipy.sparse.vstack(blocks)
    row_ids, columns = ([str(node) for node in range(count)] for count in matrix.shape)
    columns = columns if body[0] is rows[0] else top[-size:]
    square = len(row_ids) == size and not options.two_sided
    row_ids = checked_ids(names, table).to_pylist() if named else columns if square else row_ids
    if len(set(columns)) < size or len(set(row_ids)) < len(row_ids):
        raise source.fault("the matrix must name each of its rows and columns once.", rows[0].line)
    text.note_titles(sample[: len(sample) - len(rows)])
    edges = replace(from_matrix(matrix, source.name, row_ids, columns), layout="matrix", notes=source.notes)
    return checked_edges(replace(edges, weight=None) if options.unweighted else edges, None, options.negative)


def _is_square(text: TextFile, body: list[Row], named: bool, size: int) -> bool:
    """A few edges with weights and times can be square by chance, and so can a complete adjacency list."""
    cells = [row.cells[named : named + size] for row in body]
    if size < 3 or len(body) > size or any(len(row) < size or not all(map(is_number, row)) for row in cells):
        return False
    hollow = not any(to_number(row[at]) for at, row in enumerate(cells))
    likely = hollow or (size > 5 and any(len(set(row)) < size for row in cells))
    return likely and sum(1 for _ in islice(text.rows(body[0].line), size + 1)) == size
