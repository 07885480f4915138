"""Where an edge list's titles and header end. Both look much like edges between named nodes."""

import re
from collections import Counter
from collections.abc import Set

import numpy as np

from ..named.headers import named_ends
from ..named.records import shown
from .cells import SPACES, Row, split_line
from .columns import filled_length, padded, usual_width
from .numbers import is_number, mostly_numbers
from .source import Source


class _Evidence:
    """What a sample of rows says about its first ones."""

    def __init__(self, sample: list[Row], known: Set[str], source: Source) -> None:
        lower = sample[len(sample) // 2 :]
        self.width = usual_width(lower, source)
        self.longest = max(len(row.cells) for row in lower)
        columns = zip(*(padded(row.cells, self.width) for row in lower), strict=True)
        self._numeric = [mostly_numbers(list(cells)) for cells in columns]
        self._uses = Counter(cell for row in sample for cell in set(row.cells))
        self._stems = Counter(_stem(cell) for cell in self._uses)
        self._known = known

    def is_node(self, cell: str) -> bool:
        return bool(cell) and (cell in self._known or self._uses[cell] > 1)

    def names_columns(self, cells: list[str]) -> bool:
        if not (ends := named_ends(cells)):
            return cells[:3] == ["", "0", "1"]
        if any(numeric and cell and not is_number(cell) for numeric, cell in self._by_column(cells)):
            return True
        names = [cells[end] for end in ends]
        if names[0].casefold() == "source":  # It may have a vector, if the embedder took it for a node.
            return True
        # Not so for node1 and node2 above node3 and node4.
        return not any(self.is_node(name) or self._stems[_stem(name)] > 2 for name in names)

    def is_edge(self, cells: list[str]) -> bool:
        fits = len(cells) >= self.width >= filled_length(cells) and all(cells[:2])
        if any(map(self.is_node, cells[: 2 if fits else 1])) or mostly_numbers(cells[:1]):
            return True
        if cells[0] and any(self.is_node(cell) and not is_number(cell) for cell in cells):
            return True
        numbers = [cell for numeric, cell in self._by_column(cells) if numeric]
        return fits and not all(self._numeric[:2]) and (not numbers or any(map(is_number, numbers)))

    def _by_column(self, cells: list[str]) -> list[tuple[bool, str]]:
        return list(zip(self._numeric, cells, strict=False))


def _stem(cell: str) -> str:
    return cell.rstrip("0123456789")


def find_header(
    sample: list[Row], known: Set[str], source: Source, has_header: bool | None
) -> tuple[list[Row], Row | None, list[Row]]:
    """Split the sample into titles, the header if there is one, and edges."""
    if has_header is False:
        return [], None, sample
    evidence = _Evidence(sample, known, source)
    for at, row in enumerate(sample[:10]):
        if evidence.names_columns(row.cells):
            return sample[:at], row, sample[at + 1 :]
        if any(map(evidence.is_node, row.cells[:2])):
            break
    start = next((at for at, row in enumerate(sample) if evidence.is_edge(row.cells)), 0)
    last = sample[start - 1].cells if start else []
    fits = 2 <= filled_length(last) <= evidence.longest and len(last) >= evidence.width - 1
    if fits and not any(map(is_number, last)):
        return sample[: start - 1], sample[start - 1], sample[start:]
    if not has_header:
        return sample[:start], None, sample[start:]
    if mostly_numbers(sample[start].cells):  # Counts, or pandas' 0,1: these name nothing.
        return sample[: start + 1], None, sample[start + 1 :]
    return sample[:start], sample[start], sample[start + 1 :]


def names_in_comments(comments: list[str], delimiter: str, width: int) -> list[str]:
    """Column names from SNAP's `# FromNodeId ToNodeId` or KONECT's `% sym posweighted`."""
    for comment in reversed(comments):
        for names in (split_line(comment.lstrip("#% "), mark) for mark in (delimiter, SPACES, ",")):
            if len(names) == width and named_ends(names):
                return names
    if width > 2 and comments and re.match(r"%\s*a?sym\s+\w*(?<!un)(weighted|positive|signed)", comments[0]):
        return padded(["source", "target", "weight", "time"], width)
    return [""] * width


def check_header_is_no_edge(header: Row, ends: list[str], ids: list[str], source: Source) -> None:
    """Catch a first edge that was taken for a header, or a header repeated where files were joined."""
    if name := next((name for name in ends if name in ids and not is_number(name)), None):
        raise source.error(
            header.line,
            f"this looks like a header, but {shown(name)} is also a node further down. Remove any repeated "
            "header, or pass --edge-header or --no-edge-header.",
        )


def first_row_stands_apart(ids: list[str], positions: np.ndarray, known: Set[str]) -> bool:
    """Whether the first row could be unusual column names, or a count of nodes and one of edges."""
    if len(positions) < 6:
        return False
    first, second = (ids[position] for position in positions[:2])
    if second == str(len(positions) // 2 - 1) and first in (str(len(ids) - extra) for extra in range(3)):
        return True
    return first != second and known.isdisjoint((first, second)) and positions[2:].min() > 1
