"""Edges in text: lists of edges, with the titles and header above them, and adjacency lists."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from functools import partial

from ..named.graphs import TWO_SIDED, from_neighbours
from ..named.headers import is_id_name, like_weight, named_ends, names_a_kind, two_kinds
from ..named.mismatch import respelled
from ..named.records import EdgeOptions, NamedEdges, shown
from .cells import filled_length, is_decimal, is_integer, is_number, mostly_numbers, padded
from .edge_columns import edges_from
from .matrices import read_text_matrix
from .source import Source
from .tables import column_names, delimited_table, usual_width
from .text import COMMENT_MARKS, SPACES, Row, TextFile, split_line, words_of

_IN_A_CELL = "neighbours in a cell"
_ADJACENCY_SUFFIXES = (".adjlist", ".adj")
_DICT = re.compile(r"\"?\{(?:'.*)?\}\"?$")
"""NetworkX ends each line with a dict, such as {} or {'weight': 2}."""
_DICT_ENTRY = re.compile(r"'([^']*)': (?:np\.\w+\()?'?([^,')}\"]*)")
_REMARK = re.compile(r'^([^\s,;"]+ +[^,;\t"]*?[^\s,;]|[^"]*?[,;\t][ ]*[0-9.]+)\s+# [^,;\t"]*$')
"""After cells that spaces separate, or after a number. Elsewhere it may be a name, such as Room # 5."""


def read_text_edges(source: Source, options: EdgeOptions) -> NamedEdges:
    known = options.known
    marks = tuple({name[0] for name in known if name.startswith(COMMENT_MARKS)})
    text = TextFile(source, partial(_is_marked_edge, marks=marks, known=known))
    lines = text.sample_lines()
    has_dicts = all(map(_DICT.search, lines))
    text.rewrite = partial(_DICT.sub, "0") if has_dicts else _without_remark
    sample = text.sample(_choose_delimiter(text, known))
    if not sample:
        raise source.empty("holds no edges.")
    if has_dicts:
        return _read_with_dicts(text, lines, options)
    layout = options.layout or ("list" if options.has_columns else options.like.get("layout"))
    if layout in (None, "matrix") and (edges := read_text_matrix(text, sample, options)):
        return edges
    if layout == _IN_A_CELL or (layout != "list" and _lists_neighbours_in_a_cell(sample, known)):
        source.note("took column 2 for a list of neighbours (see --edge-layout)")
        text.rewrite = partial(re.sub, r'[\s,;"\[\]]+', " ")
        header = bool(options.header or named_ends(sample[0].cells) or is_id_name(sample[0].cells[0]))
        return _read_adjacency(text, text.sample(SPACES), replace(options, header=header), _IN_A_CELL)
    if layout == "adjacency" or (not layout and _is_adjacency(text, sample)):
        return _read_adjacency(text, sample, options, "adjacency")
    return _read_list(text, sample, options)


def _is_marked_edge(line: str, marks: tuple[str, ...], known: Set[str]) -> bool:
    """Whether a line that begins with # or % begins with an id, such as a hashtag."""
    first, *rest = re.split(r"[\s,;]+", line.strip())
    if not rest or not re.match(r"[#%]\w", first):
        return first in known and 0 < len(rest) < 3 and rest[0] in known
    return first.startswith(marks) or re.match(r"[#%]\w", rest[0]) is not None


def _without_remark(line: str) -> str:
    return _REMARK.sub(r"\1", line) if len(line) < 1000 and "# " in line else line


def _choose_delimiter(text: TextFile, known: Set[str]) -> str:
    """The likeliest delimiter, unless only another one yields ids that have a vector."""
    lines, delimiters = text.sample_lines(), text.delimiters()

    def known_in(delimiter: str, count: int | None) -> bool:
        rows = (split_line(line, delimiter) for line in lines)
        return any(cell in known for cells in rows if len(cells) > 1 for cell in cells[:count])

    if known_in(delimiters[0], None) or any('"' in line for line in lines):
        return delimiters[0]
    return next((other for other in delimiters if known_in(other, 1)), delimiters[0])


def _lists_neighbours_in_a_cell(sample: list[Row], known: Set[str]) -> bool:
    """Whether rows are like `a<tab>b,c,d`."""
    if any(len(row.cells) > 2 or " " in row.cells[0] for row in sample):
        return False
    cells = [row.cells[-1] for row in sample if row.cells[-1] not in known]
    return 3 * sum(len(known & set(re.split(r"[\s,;\[\]]+", cell))) > 1 for cell in cells) > len(sample)


def _is_adjacency(text: TextFile, sample: list[Row]) -> bool:
    if text.source.suffix in _ADJACENCY_SUFFIXES:
        return True
    if any(named_ends(row.cells) for row in sample[:10]):
        return False
    rows = [row.cells[: filled_length(row.cells)] for row in sample]
    lengths = Counter(map(len, rows))
    varied = len(lengths) > 2 and lengths.most_common(1)[0][1] < 0.8 * len(rows)
    decimals = any(is_decimal(cell) for cells in rows for cell in cells[2:])
    if not varied or decimals or len({cells[0] for cells in rows}) < len(rows):
        return False
    text.source.note("took each row for a node and its neighbours (see --edge-layout)")
    return True


def _read_adjacency(text: TextFile, sample: list[Row], options: EdgeOptions, layout: str) -> NamedEdges:
    source = text.source
    if options.has_columns:
        raise source.fault("an adjacency list has no columns for --endpoints, --weights or --relations.")
    numbered = [is_integer(row.cells[0].rstrip(":")) for row in sample]
    titled = options.header is None and all(numbered[len(sample) // 2 :])
    start = numbered.index(True) if titled else int(bool(options.header))
    marks = ":," if all(row.cells[0].endswith(":") for row in sample[start:]) else ""

    def node_and_neighbours(row: Row) -> list[str]:
        if not row.cells[0] or any("\n" in cell for cell in row.cells):
            raise source.fault("an id is missing or runs over several lines. Correct the row.", row.line)
        return [cell.rstrip(marks) for cell in row.cells if cell]

    rows = text.rows(sample[start - 1].line + 1 if start else 0)
    edges = from_neighbours(map(node_and_neighbours, rows), source.name, options.two_sided)
    check_skipped(text, sample[:start], set(map(str, edges.ids)), 2, options.header is not None)
    return replace(edges, layout="adjacency list", reading={"layout": layout})


def _read_with_dicts(text: TextFile, lines: list[str], options: EdgeOptions) -> NamedEdges:
    """Each key becomes a column. Where an edge lacks one, it has 1."""
    keys = list(dict.fromkeys(key for line in lines for key, _ in _DICT_ENTRY.findall(line))) or ["weight"]

    def as_cells(found: re.Match) -> str:
        entries = dict(_DICT_ENTRY.findall(found[0]))
        if late := [key for key in entries if key not in keys and like_weight(key)]:
            raise text.source.fault(f"the first lines lack the key {late[0]!r}. Give it to the first edge.")
        return text.delimiter.join(re.sub("(.* .*)", r'"\1"', entries.get(key) or "1") for key in keys)

    text.rewrite = partial(_DICT.sub, as_cells)
    table = delimited_table(text, None, text.sample(text.delimiter), ["source", "target", *keys])
    return edges_from(table, options)


def _read_list(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges:
    source = text.source
    if options.header is None and sample[0].cells == options.like.get("columns"):
        options = replace(options, header=True)
    count = re.fullmatch(r"([0-9]{1,18}),*", ",".join(sample[0].cells))  # OpenKE's first line.
    counts = bool(count and not options.header and sample[1:] and len(sample[-1].cells) == 3)
    titles, header, body = find_header(sample[counts:], options.known, source, options.header)
    if not body:
        raise source.empty("has a header and no edges.")
    spaced = any(" " in cell for row in body if len(row.cells) > 1 for cell in row.cells)

    def respaced(cells: list[str]) -> list[str]:
        """A line may have spaces in place of tabs, as after an edit by hand."""
        return " ".join(cells).split() if text.delimiter == "\t" and not spaced and all(cells) else cells

    body = [Row(row.line, respaced(row.cells)) for row in body]
    names = column_names(header, body, source)
    comments = [comment for line, comment in text.comments.items() if line < body[0].line]
    names = names if header else names_in_comments(comments, text.delimiter, len(names))
    bipartite = comments and re.match(r"%\s*bip\b", comments[0])
    if bipartite and options.two_sided is None and not options.endpoints:
        raise source.fault(f"is marked bipartite, so one number may mean two nodes. {TWO_SIDED}")
    remedy = "" if header else ", or pass --edge-layout adjacency if a row is a node and its neighbours"
    table = delimited_table(text, header, body, names, respaced, remedy)
    edges = edges_from(table, options)
    if counts:
        source.check_promise(int(sample[0].cells[0]), edges.index.shape[1], sample[0].line)
        if not (options.weights or options.like or edges.weight is None or edges.weight.all()):
            raise source.fault("begins as OpenKE's facts do. Pass --relations 3, or --weights 3 for edges.")
    if titles or text.comments:
        nodes = {*options.known, *map(str, edges.ids)}
        check_skipped(text, titles, nodes, len(names), options.header is not None)
    if options.header is None and (header or edges.relation is None):
        check_first_row(edges, header, body[0], options.known, text)
    return edges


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
