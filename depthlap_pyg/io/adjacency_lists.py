"""Text in which each row is a node and then its neighbours, in cells of their own or all in one."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from functools import partial

from ..named.graphs import from_neighbours
from ..named.headers import is_id_name, named_ends
from ..named.records import EdgeOptions, NamedEdges
from .cells import SPREADSHEET_ERRORS, filled_length, is_decimal, is_integer
from .delimiters import SPACES
from .edge_headers import check_skipped
from .text import Row, TextFile

IN_A_CELL = "neighbours in a cell"
"""The layout of rows such as `a<tab>b,c,d`. Streams store it under this name."""

_SUFFIXES = (".adjlist", ".adj")
_ROWS_FOR_HEADER = 10
_SHARE_OF_EVEN_ROWS = 0.8
"""If this share of the rows have one length, the others are taken to be broken edges."""


def is_adjacency_list(text: TextFile, sample: list[Row]) -> bool:
    """Tell an adjacency list by its extension, or by rows of many lengths, each for another node."""
    if text.source.suffix in _SUFFIXES:
        return True
    if any(named_ends(row.cells) for row in sample[:_ROWS_FOR_HEADER]):
        return False
    rows = [row.cells[: filled_length(row.cells)] for row in sample]
    rows_of_length = Counter(map(len, rows))
    lengths_vary = len(rows_of_length) > 2 and max(rows_of_length.values()) < _SHARE_OF_EVEN_ROWS * len(rows)
    has_weights = any(is_decimal(cell) for cells in rows for cell in cells[2:])
    nodes_differ = len({cells[0] for cells in rows}) == len(rows)
    if not lengths_vary or has_weights or not nodes_differ:
        return False
    text.source.note("took each row for a node and its neighbours (see --edge-layout)")
    return True


def has_neighbours_in_a_cell(sample: list[Row], known: Set[str]) -> bool:
    """Tell whether rows have two cells, and in over a third of them the second lists several `known` ids."""
    if any(len(row.cells) > 2 or " " in row.cells[0] for row in sample):
        return False
    last_cells = [row.cells[-1] for row in sample if row.cells[-1] not in known]
    lists = [cell for cell in last_cells if len(known & set(re.split(r"[\s,;\[\]]+", cell))) > 1]
    return 3 * len(lists) > len(sample)


def read_neighbours_in_a_cell(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges:
    """Read rows such as `a<tab>b,c,d`, by taking every delimiter, quote and bracket for a space."""
    text.source.note("took column 2 for a list of neighbours (see --edge-layout)")
    first_row = sample[0].cells
    has_header = bool(options.header or named_ends(first_row) or is_id_name(first_row[0]))
    text.rewrite = partial(re.sub, r'[\s,;"\[\]]+', " ")
    edges = read_adjacency_list(text, text.sample(SPACES), replace(options, header=has_header))
    return replace(edges, reading={"layout": IN_A_CELL})


def read_adjacency_list(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges:
    """Read the file of which `sample` has the first rows.

    A node may have a colon after it, as in `1: 2, 3`.
    """
    source = text.source
    if options.has_columns:
        raise source.fault("an adjacency list has no columns for --endpoints, --weights or --relations.")
    num_titles = _count_titles(sample, options.header)
    titles = sample[:num_titles]
    has_colons = all(row.cells[0].endswith(":") for row in sample[num_titles:])
    punctuation = ":," if has_colons else ""

    def node_and_neighbours(row: Row) -> list[str]:
        if not row.cells[0] or any("\n" in cell for cell in row.cells):
            raise source.fault("an id is missing or runs over several lines. Correct the row.", row.line)
        return [cell.rstrip(punctuation) for cell in row.cells if cell]

    rows = text.rows(titles[-1].line + 1 if titles else 0)
    edges = from_neighbours(map(node_and_neighbours, rows), source.name, options.two_sided)
    nodes = set(map(str, edges.ids))
    for error in SPREADSHEET_ERRORS:
        if error in nodes and error not in options.known:
            raise source.fault(f"{error!r} is a spreadsheet's error, and no id. Correct or remove its cells.")
    check_skipped(text, titles, nodes, 2, options)
    return replace(edges, layout="adjacency list", reading={"layout": "adjacency"})


def _count_titles(sample: list[Row], has_header: bool | None) -> int:
    """Return how many rows stand above the nodes. Without the flag, only nodes that are numbers show that."""
    if has_header is not None:
        return int(has_header)
    is_numbered = [is_integer(row.cells[0].rstrip(":")) for row in sample]
    lower_half = is_numbered[len(sample) // 2 :]
    return is_numbered.index(True) if all(lower_half) else 0
