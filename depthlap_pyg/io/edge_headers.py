"""The top of a list of edges: its titles and its header, and the checks that no edge was taken for either."""

import re
from collections import Counter
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from ..named.headers import is_time_name, like_weight, named_ends, names_a_kind, two_kinds
from ..named.mismatch import respelled
from ..named.records import EdgeOptions, NamedEdges, shown
from .cells import filled_length, is_integer, is_number, mostly_numbers, padded, to_number
from .commented_headers import commented_header
from .delimited import usual_width
from .delimiters import SPACES, split_line, words_of
from .source import Source
from .text import Row, TextFile

_ROWS_FOR_HEADER = 10
_PANDAS_HEADER = ["", "0", "1"]
_UNIT = re.compile(r"\W+|[\[(]\D*[\])]")
_HEADER_FLAGS = "Pass --edge-header or --no-edge-header."


class Top(NamedTuple):
    """A sample of rows, divided."""

    titles: list[Row]
    header: Row | None
    body: list[Row]


def find_header(text: TextFile, sample: list[Row], options: EdgeOptions) -> Top:
    """Divide the sample into titles, the header if there is one, which may stand in a comment, and edges."""
    evidence = _Evidence(sample, options.known, text.source)
    top = Top([], None, sample) if options.header is False else _guess_top(sample, evidence)
    if top.header:
        return top
    in_comment = _header_in_comment(text, top.body, options)
    if in_comment:
        return Top(top.titles, in_comment, top.body)
    if not options.header:
        return top
    first, *body = top.body
    if mostly_numbers(first.cells):  # Counts, or pandas' 0,1, name nothing.
        return Top([*top.titles, first], None, body)
    return Top(top.titles, first, body)


def _guess_top(sample: list[Row], evidence: "_Evidence") -> Top:
    """Take for the header a row with usual names, or else a row of words just above the first edge."""
    for position, row in enumerate(sample[:_ROWS_FOR_HEADER]):
        if evidence.names_columns(row.cells):
            return Top(sample[:position], row, sample[position + 1 :])
        if any(map(evidence.is_node, row.cells[:2])):
            break
    start = next((position for position, row in enumerate(sample) if evidence.is_edge(row.cells)), 0)
    above = sample[:start]
    if above and evidence.fits_as_header(above[-1].cells):
        return Top(above[:-1], above[-1], sample[start:])
    return Top(above, None, sample[start:])


class _Evidence:
    """What the lower half of a sample, which is surely edges, says about the rows at its top.

    `known` has the ids with a vector.
    """

    def __init__(self, sample: list[Row], known: Set[str], source: Source) -> None:
        lower_half = sample[len(sample) // 2 :]
        self._known = known
        self._width = usual_width(lower_half, source)
        self._most_cells = max(len(row.cells) for row in lower_half)
        columns = zip(*(padded(row.cells, self._width) for row in lower_half), strict=True)
        self._is_numeric = [mostly_numbers(cells) for cells in columns]
        self._rows_with_cell = Counter(cell for row in sample for cell in set(row.cells))
        self._cells_with_stem = Counter(map(_stem, self._rows_with_cell))

    def is_node(self, cell: str) -> bool:
        """Tell whether a cell has a vector, or occurs in several rows."""
        return bool(cell) and (cell in self._known or self._rows_with_cell[cell] > 1)

    def names_columns(self, cells: list[str]) -> bool:
        """Tell whether a row has usual names for the two ends, which are not the names of nodes."""
        ends = named_ends(cells) or two_kinds(cells)
        if not ends and len(cells) > 1 and all(map(names_a_kind, cells[:2])):
            ends = (0, 1)
        if not ends:
            return cells[:3] == _PANDAS_HEADER
        if any(cell and not is_number(cell) for cell in self._above_numbers(cells)):
            return True
        names = [cells[end] for end in ends]
        if names[0].casefold() == "source":  # It may have a vector, if the embedder took it for a node.
            return True
        # node1 and node2 are no names of columns above node3 and node4.
        return not any(self.is_node(name) or self._cells_with_stem[_stem(name)] > 2 for name in names)

    def fits_as_header(self, cells: list[str]) -> bool:
        """Tell whether a row has a word for each column, or for all but the row labels as in R."""
        fits = 2 <= filled_length(cells) <= self._most_cells and len(cells) >= self._width - 1
        return fits and not any(map(is_number, cells))

    def is_edge(self, cells: list[str]) -> bool:
        """Tell whether a row is an edge, even a broken one, and so neither a title nor a header."""
        has_shape = len(cells) >= self._width >= filled_length(cells) and all(cells[:2])
        ends = cells[:2] if has_shape else cells[:1]
        if any(map(self.is_node, ends)) or mostly_numbers(cells[:1]):
            return True
        if cells[0] and any(self.is_node(cell) and not is_number(cell) for cell in cells):
            return True
        ends_are_numbers = all(self._is_numeric[:2])
        words = cells[0].split()
        if len(cells) == 1 and len(words) == self._width:  # It was typed with spaces.
            is_linked = any(word in self._known or self._rows_with_cell[word] for word in words[:2])
            return all(map(is_number, self._above_numbers(words))) and (is_linked or ends_are_numbers)
        above_numbers = self._above_numbers(cells)
        has_its_numbers = not above_numbers or any(map(is_number, above_numbers))
        return has_shape and not ends_are_numbers and has_its_numbers

    def _above_numbers(self, cells: list[str]) -> list[str]:
        """Return those of a row's cells that stand in columns of numbers."""
        return [cell for is_numeric, cell in zip(self._is_numeric, cells, strict=False) if is_numeric]


def _stem(name: str) -> str:
    """Return a name without the digits that it ends in: node for node12."""
    return name.rstrip("0123456789")


def _header_in_comment(text: TextFile, body: list[Row], options: EdgeOptions) -> Row | None:
    """Return the comment that names the columns.

    Refuse one that may be prose, if it would change their roles.
    """

    def settle_doubt(comment: Row) -> bool:
        if options.header is None and not options.endpoints and _changes_roles(comment.cells, body[0].cells):
            cause = "this may be a comment, or the names of the columns"
            raise text.source.fault(f"{cause}. {_HEADER_FLAGS}", comment.line)
        return options.header is True and _changes_roles(comment.cells, body[0].cells)

    header = commented_header(text, body, usual_width(body, text.source), options.known, settle_doubt)
    if header and options.header is False and not named_ends(header.cells):
        return None
    return header


def _changes_roles(names: list[str], first_row: list[str]) -> bool:
    """Tell whether these names contradict the reading without a header: two ends, and then a weight."""
    if len(names) < 3:
        return False
    above_numbers = [name if is_number(cell) else "" for name, cell in zip(names, first_row, strict=False)]
    return any(map(like_weight, above_numbers[:2])) or any(map(is_time_name, above_numbers[:3]))


def check_skipped(
    text: TextFile, titles: list[Row], nodes: Set[str], width: int, options: EdgeOptions
) -> None:
    """Refuse to skip a title or a comment that could well be an edge of `width` cells among these `nodes`.

    A user who gave --edge-header or --no-edge-header has settled the titles.
    """
    if options.header is None:
        for title in titles:
            if _could_be_edge(words_of(" ".join(title.cells)), nodes, width):
                cause = (
                    "this may be a title or an edge. Put # before a title, or type an edge like the others."
                )
                raise text.source.fault(cause, title.line)
    text.note_titles(titles)
    _check_comments(text, nodes, width)


def _could_be_edge(words: list[str], nodes: Set[str], width: int) -> bool:
    """Tell whether the words of a title begin with a node or two numbers, or end as a weighted edge does."""
    first, second = padded(words, 2)
    if is_number(first) and is_number(second):
        return True
    ends = [first, second] if len(words) <= width else [first]
    if any(end in nodes and not is_number(end) for end in ends):
        return True
    has_weights = len(words) == width > 2 and all(map(is_number, words[2:]))
    return has_weights and not all(map(is_number, nodes))


def _check_comments(text: TextFile, nodes: Set[str], width: int) -> None:
    """Refuse a line such as `#tag,ann` that was skipped as a comment, though it links one of the `nodes`."""
    shaped_like_edges = []
    for line, comment in sorted(text.comments.items()):
        cells = split_line(comment, text.delimiter)
        word_follows_mark = re.match(r".\w", comment)
        if not word_follows_mark or len(cells) != width or named_ends(cells):
            continue
        first, second = cells[:2]
        is_edge_put_aside = first[1:] in nodes
        is_count = is_number(second) and text.delimiter == SPACES  # Such as #nodes 34.
        if first in nodes or (second in nodes and not is_edge_put_aside and not is_count):
            cause = "this may be a comment or an edge. Put a space after a comment's mark, or quote the id."
            raise text.source.fault(cause, line)
        shaped_like_edges.append(line)
    if shaped_like_edges:
        text.source.note(f"skipped a comment shaped like an edge (line {shaped_like_edges[0]})")


def check_header_is_no_edge(edges: NamedEdges, header: Row, source: Source) -> None:
    """Refuse a header whose name for an end is also one of the nodes."""
    columns = named_ends(header.cells) or (0, 1)
    for name in (header.cells[column] for column in columns if column < len(header.cells)):
        if name in edges.ids and not is_number(name):
            cause = f"this looks like a header, but {shown(name)} is also a node further down"
            raise source.fault(f"{cause}. {_HEADER_FLAGS}", header.line)


def check_no_units(edges: NamedEdges, line: int, source: Source, known: Set[str]) -> None:
    """Refuse a first edge, on `line`, that looks like a row of units under the header, such as `-,-`."""
    first_ends = edges.index[:, 0]
    names = [str(edges.ids[end]) for end in first_ends]
    look_like_units = all(map(_UNIT.fullmatch, names)) and known.isdisjoint(names)
    if look_like_units and not np.isin(edges.index[:, 1:], first_ends).any():
        raise source.fault(
            "this may be a row of units, or an edge. Remove it, or move it further down.", line
        )


def check_first_edge(edges: NamedEdges, line: int, text: TextFile, options: EdgeOptions) -> None:
    """Refuse a first edge, on `line`, that may be two counts, or unusual names of columns."""
    source = text.source
    num_other_edges = edges.index.shape[1] - 1
    if num_other_edges < 2:
        return
    first, second = (str(edges.ids[end]) for end in edges.index[:, 0])
    counts_the_edges = num_other_edges > 2 and second == str(num_other_edges) and not options.like
    # A count of the nodes may include some without edges.
    if counts_the_edges and is_integer(first) and to_number(first) >= len(np.unique(edges.index[:, 1:])):
        cause = "this may be an edge, or the counts of the nodes and the edges"
        remedy = "Put # before it if it is no edge." if options.header else _HEADER_FLAGS
        raise source.fault(f"{cause}. {remedy}", line)

    occur_nowhere_else = first != second and edges.index[:, 1:].min() > 1  # The first two ids are theirs.
    if options.header or not occur_nowhere_else or not options.known.isdisjoint([first, second]):
        return
    are_words = not re.search(r"\d", first + second)
    could_be_names = are_words and edges.weight is None and text.delimiter != SPACES
    if could_be_names and options.known and not respelled([first, second], list(options.known), "", ""):
        cause = f"{shown(first)} and {shown(second)} may name columns or nodes"
        raise source.fault(f"{cause}. {_HEADER_FLAGS}", line)
    source.note(f"took line {line} for an edge; pass --edge-header if it is a header")
