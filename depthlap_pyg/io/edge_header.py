"""Where an edge list's titles and header end. Both look much like edges between named nodes."""

import re
from collections import Counter
from collections.abc import Set

from ..named.headers import named_ends, names_a_kind, two_kinds
from ..named.mismatch import respelled
from ..named.records import NamedEdges, shown
from .cells import filled_length, is_number, mostly_numbers, padded
from .source import Source
from .tables import usual_width
from .text import SPACES, Row, TextFile, split_line, words_of


class _Evidence:
    """What a sample of rows says about its first ones."""

    def __init__(self, sample: list[Row], known: Set[str], source: Source) -> None:
        lower = sample[len(sample) // 2 :]
        self.width = usual_width(lower, source)
        self.longest = max(len(row.cells) for row in lower)
        columns = zip(*(padded(row.cells, self.width) for row in lower), strict=True)
        self._numeric = list(map(mostly_numbers, columns))
        self._uses = Counter(cell for row in sample for cell in set(row.cells))
        self._stems = Counter(cell.rstrip("0123456789") for cell in self._uses)
        self._known = known

    def is_node(self, cell: str) -> bool:
        return bool(cell) and (cell in self._known or self._uses[cell] > 1)

    def names_columns(self, cells: list[str]) -> bool:
        kinds = sum(map(names_a_kind, cells[:2])) == 2
        if not (ends := named_ends(cells) or two_kinds(cells) or (kinds and (0, 1))):
            return cells[:3] == ["", "0", "1"]
        if any(cell and not is_number(cell) for cell in self._over_numbers(cells)):
            return True
        names = [cells[end] for end in ends]
        if names[0].casefold() == "source":  # It may have a vector, if the embedder took it for a node.
            return True
        # Not so for node1 and node2 above node3 and node4.
        return not any(self.is_node(name) or self._stems[name.rstrip("0123456789")] > 2 for name in names)

    def is_edge(self, cells: list[str]) -> bool:
        fits = len(cells) >= self.width >= filled_length(cells) and all(cells[:2])
        if any(map(self.is_node, cells[: 2 if fits else 1])) or mostly_numbers(cells[:1]):
            return True
        if cells[0] and any(self.is_node(cell) and not is_number(cell) for cell in cells):
            return True
        if len(cells) == 1 and len(words := cells[0].split()) == self.width:  # Typed with spaces.
            numbers = self._over_numbers(words)
            linked = any(word in self._known or self._uses[word] for word in words[:2])
            return all(map(is_number, numbers)) and (linked or all(self._numeric[:2]))
        numbers = self._over_numbers(cells)
        return fits and not all(self._numeric[:2]) and (not numbers or any(map(is_number, numbers)))

    def _over_numbers(self, cells: list[str]) -> list[str]:
        return [cell for numeric, cell in zip(self._numeric, cells, strict=False) if numeric]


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


def check_skipped(text: TextFile, titles: list[Row], nodes: Set[str], width: int, sure: bool) -> None:
    """Refuse to skip a title, unless the user is `sure`, or a comment that could well be an edge."""
    for line, cells in [] if sure else titles:
        first, second, *rest = padded(words := words_of(" ".join(cells)), max(len(words), 2))
        ends = [first, second] if len(words) <= width else [first]
        named = any(end in nodes and not is_number(end) for end in ends)
        weighted = len(words) == width > 2 and all(map(is_number, rest)) and not all(map(is_number, nodes))
        if named or weighted or (is_number(first) and is_number(second)):
            cause = "this may be a title or an edge. Put # before a title, or type an edge like the others."
            raise text.source.fault(cause, line)
    text.note_titles(titles)
    comments = {at: split_line(c, text.delimiter) for at, c in text.comments.items() if re.match(r".\w", c)}
    shaped = {at: cells for at, cells in comments.items() if len(cells) == width and not named_ends(cells)}
    for line, (first, second, *_) in shaped.items():
        counts = is_number(second) and text.delimiter == SPACES  # Such as #nodes 34.
        if first in nodes or (second in nodes and first[1:] not in nodes and not counts):
            cause = "this may be a comment or an edge. Put a space after a comment's mark, or quote the id."
            raise text.source.fault(cause, line)
    if shaped:
        text.source.note(f"skipped a comment shaped like an edge (line {min(shaped)})")


def check_first_row(
    edges: NamedEdges, header: Row | None, first: Row, known: Set[str], text: TextFile
) -> None:
    """Catch an edge that was taken for a header, and unusual column names or counts taken for an edge."""
    source, ids, index = text.source, edges.ids, edges.index
    if header:
        ends = [header.cells[c] for c in named_ends(header.cells) or (0, 1) if c < len(header.cells)]
        if name := next((name for name in ends if name in ids and not is_number(name)), None):
            cause = f"this looks like a header, but {shown(name)} is also a node further down"
            raise source.fault(f"{cause}. Pass --edge-header or --no-edge-header.", header.line)
    elif index.shape[1] > 2:
        ends = [str(ids[end]) for end in index[:, 0]]
        counts = ends[1] == str(index.shape[1] - 1) and ends[0] in map(str, range(len(ids) - 2, len(ids) + 1))
        apart = ends[0] != ends[1] and known.isdisjoint(ends) and index[:, 1:].min() > 1
        words = apart and not re.search(r"\d", "".join(ends)) and not respelled(ends, list(known), "", "")
        if known and words and edges.weight is None and text.delimiter != SPACES:
            cause = f"{shown(ends[0])} and {shown(ends[1])} may name columns or nodes"
            raise source.fault(f"{cause}. Pass --edge-header or --no-edge-header.", first.line)
        if counts or apart:
            source.note(f"took line {first.line} for an edge; pass --edge-header if it is a header")
