"""Edges in delimited text.

This finds the delimiter and the layout, and reads the usual one: an edge in each row.
"""

import re
from collections.abc import Set
from dataclasses import replace
from functools import partial

from ..named.graphs import TWO_SIDED
from ..named.headers import like_weight
from ..named.records import EdgeOptions, NamedEdges
from .adjacency_lists import (
    IN_A_CELL,
    has_neighbours_in_a_cell,
    is_adjacency_list,
    read_adjacency_list,
    read_neighbours_in_a_cell,
)
from .cells import SPREADSHEET_ERRORS, filled_length, padded
from .delimited import column_names, delimited_table
from .delimiters import split_line
from .edge_columns import edges_from
from .edge_headers import (
    check_first_edge,
    check_header_is_no_edge,
    check_no_units,
    check_skipped,
    find_header,
)
from .source import Source
from .text import COMMENT_MARKS, Row, TextFile
from .text_matrix import read_text_matrix

_DICT = re.compile(r"\"?\{(?:'.*)?\}\"?$")
"""Matches the dict with which NetworkX ends each line, such as {} or {'weight': 2}."""
_DICT_ENTRY = re.compile(r"'([^']*)': (?:np\.\w+\()?'?([^,')}\"]*)")
_REMARK = re.compile(r'^(?P<edge>[^\s,;"]+ +[^,;\t"]*?[^\s,;]|[^"]*?[,;\t][ ]*[0-9.]+)\s+# [^,;\t"]*$')
"""Matches a line that ends in a remark, after cells that spaces separate or after a number.

Elsewhere a # may be part of a name, such as Room # 5.
"""
_LONGEST_LINE_WITH_REMARK = 1000
_MARKED_WORD = re.compile(r"[#%]\w")
_KONECT_WEIGHTED = re.compile(r"%\s*a?sym\s+\w*(?<!un)(weighted|positive|signed)")
_KONECT_BIPARTITE = re.compile(r"%\s*bip\b")
_KONECT_COLUMNS = ["source", "target", "weight", "time"]


def read_text_edges(source: Source, options: EdgeOptions) -> NamedEdges:
    """Read a list of edges, an adjacency list or an adjacency matrix, as the flags or the first rows show."""
    known = options.known
    marks_in_ids = tuple({name[0] for name in known if name.startswith(COMMENT_MARKS)})
    text = TextFile(source, is_data=partial(_is_marked_edge, marks_in_ids=marks_in_ids, known=known))
    lines = text.sample_lines()
    has_dicts = all(map(_DICT.search, lines))
    # A dict's commas and spaces would hide the delimiter.
    text.rewrite = partial(_DICT.sub, "0") if has_dicts else _without_remark
    sample = text.sample(_choose_delimiter(text, known))
    if not sample:
        raise source.empty("holds no edges.")
    if has_dicts:
        return _read_with_dicts(text, lines, options)

    layout = options.layout
    if layout is None:
        layout = "list" if options.has_columns else options.like.get("layout")
    if layout in (None, "matrix"):
        matrix = read_text_matrix(text, sample, options)
        if matrix:
            return matrix
    if layout == IN_A_CELL or (layout != "list" and has_neighbours_in_a_cell(sample, known)):
        return read_neighbours_in_a_cell(text, sample, options)
    if layout == "adjacency" or (layout is None and is_adjacency_list(text, sample)):
        return read_adjacency_list(text, sample, options)
    return _read_list(text, sample, options)


def _is_marked_edge(line: str, marks_in_ids: tuple[str, ...], known: Set[str]) -> bool:
    """Tell whether a line that begins with # or % is an edge, as in a graph of hashtags, and no comment.

    `known` has the ids with a vector, and `marks_in_ids` those of the two marks with which any of them
    begins.
    """
    first, *rest = re.split(r"[\s,;]+", line.strip())
    if not rest:
        return False
    if first in SPREADSHEET_ERRORS:  # It is a broken edge, and is refused as one.
        return True
    if _MARKED_WORD.match(first):
        return first.startswith(marks_in_ids) or _MARKED_WORD.match(rest[0]) is not None
    # The mark itself may be a node, as a word of a vocabulary.
    return first in known and rest[0] in known and len(rest) <= 2


def _without_remark(line: str) -> str:
    """Return a line without a remark such as `# first` at its end."""
    if "# " in line and len(line) < _LONGEST_LINE_WITH_REMARK:
        return _REMARK.sub(r"\g<edge>", line)
    return line


def _choose_delimiter(text: TextFile, known: Set[str]) -> str:
    """Return the likeliest delimiter, unless only another one gives cells that are among the `known` ids."""
    lines = text.sample_lines()
    delimiters = text.delimiters()
    likeliest = delimiters[0]

    def rows_under(delimiter: str) -> list[list[str]]:
        return [cells for cells in (split_line(line, delimiter) for line in lines) if len(cells) > 1]

    if any('"' in line for line in lines) or not all(map(known.isdisjoint, rows_under(likeliest))):
        return likeliest
    for delimiter in delimiters:
        if any(cells[0] in known for cells in rows_under(delimiter)):
            return delimiter
    return likeliest


def _read_with_dicts(text: TextFile, lines: list[str], options: EdgeOptions) -> NamedEdges:
    """Read NetworkX's edge list.

    Each key of the first `lines` becomes a column, with 1 where an edge lacks it.
    """
    keys = list(dict.fromkeys(key for line in lines for key, _ in _DICT_ENTRY.findall(line))) or ["weight"]

    def as_cells(found: re.Match) -> str:
        entries = dict(_DICT_ENTRY.findall(found.group()))
        for key in entries:
            if key not in keys and like_weight(key):
                raise text.source.fault(f"the first lines lack the key {key!r}. Give it to the first edge.")
        values = [entries.get(key) or "1" for key in keys]
        return text.delimiter.join(f'"{value}"' if " " in value else value for value in values)

    text.rewrite = partial(_DICT.sub, as_cells)
    table = delimited_table(text, None, text.sample(text.delimiter), ["source", "target", *keys])
    return edges_from(table, options)


def _read_list(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges:
    """Read text that has an edge in each row, below any titles and a header. `sample` has its first rows."""
    source = text.source
    if options.header is None and sample[0].cells == options.like.get("columns"):
        options = replace(options, header=True)  # A stream's batch repeats the header of its first file.
    count_row = sample[0] if not options.header and _begins_with_count(sample) else None
    titles, header, body = find_header(text, sample[1:] if count_row else sample, options)
    if not body:
        raise source.empty("has a header and no edges.")

    # After an edit by hand, a line may have spaces in place of tabs.
    cells_hold_spaces = any(len(cell.split()) > 1 for row in body if len(row.cells) > 1 for cell in row.cells)
    mend = _split_at_spaces if text.delimiter == "\t" and not cells_hold_spaces else None
    if mend:
        body = [Row(row.line, mend(row.cells)) for row in body]

    names = _names_of_columns(text, header, body, options)
    remedy = "" if header else ", or pass --edge-layout adjacency if a row is a node and its neighbours"
    edges = edges_from(delimited_table(text, header, body, names, mend, remedy), options)

    if count_row:
        _check_count(count_row, edges, source, options)
    header_is_comment = header is not None and text.comments.pop(header.line, None) is not None
    if titles or text.comments:
        check_skipped(text, titles, {*options.known, *map(str, edges.ids)}, len(names), options)
    has_header_row = header is not None and not header_is_comment
    if header and has_header_row:
        check_no_units(edges, body[0].line, source, options.known)
        if options.header is None:
            check_header_is_no_edge(edges, header, source)
    # A comment does not use up --edge-header, which may have been meant for a row of counts under it.
    first_row_is_open = options.header is None or (options.header and header_is_comment)
    if first_row_is_open and not has_header_row and edges.relation is None:
        check_first_edge(edges, body[0].line, text, options)
    return edges


def _split_at_spaces(cells: list[str]) -> list[str]:
    """Split a row's cells at their spaces too, unless one is empty and so shows that tabs count."""
    return " ".join(cells).split() if all(cells) else cells


def _begins_with_count(sample: list[Row]) -> bool:
    """Tell whether one number stands above rows of three cells, as in OpenKE's files."""
    first_row = sample[0].cells
    is_count = filled_length(first_row) == 1 and re.fullmatch(r"[0-9]{1,18}", first_row[0]) is not None
    return is_count and len(sample) > 1 and len(sample[-1].cells) == 3


def _check_count(count_row: Row, edges: NamedEdges, source: Source, options: EdgeOptions) -> None:
    """Refuse a file that has fewer edges than its first row says, or whose weights are OpenKE's relations."""
    source.check_promise(int(count_row.cells[0]), edges.index.shape[1], count_row.line)
    # OpenKE numbers its relations from 0, which hardly any weight is.
    has_zero_weight = edges.weight is not None and not edges.weight.all()
    if has_zero_weight and not options.weights and not options.like:
        raise source.fault("begins as OpenKE's facts do. Pass --relations 3, or --weights 3 for edges.")


def _names_of_columns(text: TextFile, header: Row | None, body: list[Row], options: EdgeOptions) -> list[str]:
    """Return the header's names, or those that the first comment of a KONECT file implies."""
    names = column_names(header, body, text.source)
    first_comment = next(iter(text.comments_above(body[0].line).values()), "")
    if _KONECT_BIPARTITE.match(first_comment) and options.two_sided is None and not options.endpoints:
        raise text.source.fault(f"is marked bipartite, so one number may mean two nodes. {TWO_SIDED}")
    if header is None and len(names) > 2 and _KONECT_WEIGHTED.match(first_comment):
        return padded(_KONECT_COLUMNS, len(names))
    return names
