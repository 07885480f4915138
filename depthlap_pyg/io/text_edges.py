"""Edges in text: delimited lists of edges, and adjacency lists."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..named.headers import is_id_name, named_ends
from ..named.mismatch import respelled
from ..named.records import EdgeOptions, NamedEdges, checked_edges, counted, shown
from .cells import COMMENT_MARKS, DELIMITER_NAMES, SPACES, Row, TextFile, split_line
from .columns import check_ids, check_width, column_names, encode_ids, filled_length, note_titles, padded
from .edge_columns import choose_edge_columns
from .edge_header import check_header_is_no_edge, find_header, first_row_stands_apart, names_in_comments
from .lines import Lines, to_mask
from .numbers import NumberParser, is_integer, is_number
from .source import Source

_ADJACENCY_SUFFIXES = (".adjlist", ".adj")
_ATTRIBUTES = r"\{(?:'.*)?\}\"?$"
"""NetworkX ends each line with a dict, such as {} or {'weight': 2}."""
_REMARK = r'^([^\s,;"]+ +[^,;\t"]*?[^\s,;]|[^"]*?[,;\t][ ]*[0-9.]+)\s+# [^,;\t"]*$'
"""After cells that spaces separate, or after a number. Elsewhere it may be a name, such as Room # 5."""


def read_text_edges(source: Source, known: Set[str], options: EdgeOptions) -> NamedEdges:
    text = TextFile(source, options.encoding)
    marks = tuple({name[0] for name in known if name.startswith(COMMENT_MARKS)})
    text.is_data = lambda line: _is_marked_edge(line, marks, known)
    lines = text.sample_lines()
    if not lines:
        raise InputError(f"{source.name}: holds no edges.")
    if lines[0].startswith(("{", "[", "<", "*")) and not re.search(_ATTRIBUTES, lines[0]):
        _refuse_other_syntax(text, lines[0])
    has_attributes = all(re.search(_ATTRIBUTES, line) for line in lines)
    text.rewrite = lambda block: _tidied(block, has_attributes, options)
    delimiter, sample = _choose_delimiter(text, known)
    if not sample:
        raise InputError(f"{source.name}: holds no edges.")

    if options.layout != "list" and not options.endpoints and _lists_neighbours_in_a_cell(sample, known):
        source.notes.append(
            "took column 2 for a list of neighbours; pass --edge-layout list if it holds one id"
        )
        text.rewrite = lambda block: pc.replace_substring_regex(block, r'[\s,;"\[\]]+', " ")
        header = bool(options.header or named_ends(sample[0].cells) or is_id_name(sample[0].cells[0]))
        return _read_adjacency(text, SPACES, text.sample_rows(SPACES), replace(options, header=header))

    doubtful: list[int] = []

    def watch(comments: Lines) -> None:
        for line, comment in zip(comments.numbers.tolist(), comments.text.to_pylist(), strict=True):
            cells = split_line(comment, delimiter)
            fits = len(cells) == len(sample[-1].cells) and not named_ends(cells)
            if fits and re.match(r"[#%]\w", comment):
                doubtful.append(line)

    text.on_comments = watch
    if options.layout == "adjacency" or (not options.layout and _is_adjacency(text, sample, options)):
        edges = _read_adjacency(text, delimiter, sample, options)
    else:
        edges = _read_list(text, delimiter, sample, known, options, has_attributes)
    if doubtful:
        edges.notes.append(
            f"skipped {counted(len(doubtful), 'comment')} shaped like an edge (first: line {doubtful[0]}); "
            "put quotes around an id that begins with # or %"
        )
    return edges


def _is_marked_edge(line: str, marks: tuple[str, ...], known: Set[str]) -> bool:
    """Whether a line that begins with # or % begins with an id, such as a hashtag."""
    first, *rest = re.split(r"[\s,;]+", line.strip())
    if not rest or not re.match(r"[#%]\w", first):
        return first in known and 0 < len(rest) < 3 and rest[0] in known
    return first.startswith(marks) or re.match(r"[#%]\w", rest[0]) is not None


def _refuse_other_syntax(text: TextFile, line: str) -> None:
    if re.match(r'[{\[]\s*($|["\[{])|<\?xml|\*(vertices|network)\b', line, re.IGNORECASE):
        raise InputError(
            f"{text.source.name}: looks like JSON, XML or Pajek, which are not read. "
            "Save the graph as an edge list, GML or GraphML."
        )


def _tidied(lines: pa.Array, has_attributes: bool, options: EdgeOptions) -> pa.Array:
    """Drop remarks at the ends of lines, and reduce NetworkX's dicts to their weights."""
    if has_attributes:
        key = options.weights if options.weights and not options.weights.isdecimal() else "weight"
        weighted = rf"\"?\{{.*'{re.escape(key)}': (?:np\.\w+\()?'?([^,')}}]*).*\}}\"?$"
        lines = pc.replace_substring_regex(lines, weighted, r"\1")
        return pc.replace_substring_regex(lines, f'"?{_ATTRIBUTES}', "1")
    if pc.any(pc.match_substring(lines, "# ")).as_py():
        return pc.replace_substring_regex(lines, _REMARK, r"\1")
    return lines


def _choose_delimiter(text: TextFile, known: Set[str]) -> tuple[str, list[Row]]:
    """The likeliest delimiter, unless only another one yields ids that have a vector."""
    lines, delimiters = text.sample_lines(), text.delimiters()

    def known_in(delimiter: str, count: int | None) -> bool:
        rows = (split_line(line, delimiter) for line in lines)
        return any(cell in known for cells in rows if len(cells) > 1 for cell in cells[:count])

    delimiter = delimiters[0]
    if not known_in(delimiter, None) and not any('"' in line for line in lines):
        delimiter = next((other for other in delimiters if known_in(other, 1)), delimiter)
    return delimiter, text.sample_rows(delimiter)


def _lists_neighbours_in_a_cell(sample: list[Row], known: Set[str]) -> bool:
    """Whether rows are like `a<tab>b,c,d`."""
    if any(len(row.cells) > 2 or " " in row.cells[0] for row in sample):
        return False
    cells = [row.cells[-1] for row in sample if row.cells[-1] not in known]
    lists = sum(len(known & set(re.split(r"[\s,;\[\]]+", cell))) > 1 for cell in cells)
    return 3 * lists > len(sample)


def _is_adjacency(text: TextFile, sample: list[Row], options: EdgeOptions) -> bool:
    if text.source.suffix in _ADJACENCY_SUFFIXES:
        return True
    if options.endpoints or any(named_ends(row.cells) for row in sample[:10]):
        return False
    rows = [row.cells[: filled_length(row.cells)] for row in sample]
    lengths = Counter(map(len, rows))
    varied = len(lengths) > 2 and lengths.most_common(1)[0][1] < 0.8 * len(rows)
    decimals = any(is_number(cell) and not is_integer(cell) for cells in rows for cell in cells[2:])
    if not varied or decimals or len({cells[0] for cells in rows}) < len(rows):
        return False
    text.source.notes.append(
        "took each row for a node and its neighbours, as rows differ in length (see --edge-layout)"
    )
    return True


def _read_adjacency(text: TextFile, delimiter: str, sample: list[Row], options: EdgeOptions) -> NamedEdges:
    source = text.source
    if options.endpoints or (options.weights and not options.unweighted):
        raise InputError(
            f"{source.name}: an adjacency list has no columns for --endpoints or --weights to name."
        )
    start = int(bool(options.header))
    if options.header is None and all(
        is_integer(row.cells[0].rstrip(":")) for row in sample[len(sample) // 2 :]
    ):
        start = next(i for i, row in enumerate(sample) if is_integer(row.cells[0].rstrip(":")))
    note_titles(sample[:start], source)
    colons = all(row.cells[0].endswith(":") for row in sample[start:])
    blocks, lengths = [], [np.empty(0, np.int64)]
    for rows in text.rows(delimiter, sample[start - 1].line + 1 if start else 0):
        check_ids(rows.pick([0]), rows.numbers, source)
        cells, parents = rows.cells.flatten(), np.repeat(np.arange(len(rows.numbers)), rows.lengths)
        filled = to_mask(pc.not_equal(cells, ""))
        cells, parents = cells.filter(filled), parents[filled]
        check_ids(cells, rows.numbers[parents], source)
        blocks.append(pc.ascii_rtrim(cells, ":,") if colons else cells)
        lengths.append(np.bincount(parents))
    ids, positions = encode_ids(blocks)
    length = np.concatenate(lengths)
    heads = np.cumsum(length) - length
    index = np.stack([np.repeat(positions[heads], length - 1), np.delete(positions, heads)])
    return NamedEdges(ids, index, None, source.name, "adjacency list", source.notes)


def _read_list(
    text: TextFile,
    delimiter: str,
    sample: list[Row],
    known: Set[str],
    options: EdgeOptions,
    has_attributes: bool,
) -> NamedEdges:
    source = text.source
    titles, header, body = find_header(sample, known, source, options.header)
    if not body:
        raise InputError(f"{source.name}: has a header and no edges.")
    note_titles(titles, source)
    names = column_names(header, body, source)
    comments = text.comments_above(body[0].line)
    if has_attributes and len(names) == 3:
        names = ["source", "target", options.weights or "weight"]
    elif not header:
        names = names_in_comments(comments, delimiter, len(names))
    if comments and re.match(r"%\s*bip\b", comments[0]) and not options.endpoints:
        raise InputError(
            f"{source.name}: is marked bipartite, so one number may mean two nodes. Give the ids of one side "
            "a prefix, or pass --endpoints 1,2 if the sides share no id."
        )
    cells = [list(column) for column in zip(*(padded(row.cells, len(names)) for row in body), strict=True)]
    columns = choose_edge_columns(names, cells, known, source, options)

    text.spaces_for_tabs = delimiter == "\t" and not any(" " in cell for column in cells for cell in column)
    parser = NumberParser(source, delimiter)
    blocks, weights, line_blocks = [], [], []
    remedy = "" if header else ", or pass --edge-layout adjacency if a row is a node and its neighbours"
    for rows in text.rows(delimiter, body[0].line):
        check_width(rows, len(names), source, remedy)
        blocks.append(rows.pick([columns.source, columns.target]))
        check_ids(blocks[-1], np.repeat(rows.numbers, 2), source)
        if columns.weight is not None:
            weights.append(parser.parse(rows.pick([columns.weight]), rows.numbers.item))
            line_blocks.append(rows.numbers)
    parser.finish()
    ids, positions = encode_ids(blocks)
    weight = np.concatenate(weights) if weights else None
    if options.header is None and header:
        check_header_is_no_edge(header, [names[columns.source], names[columns.target]], ids, source)
    elif options.header is None and first_row_stands_apart(ids, positions, known):
        first = f"line {body[0].line} ({shown(ids[0])}, {shown(ids[positions[1]])})"
        words = not re.search(r"\d", ids[0] + ids[1]) and not respelled(ids[:2], list(known), "", "")
        if known and words and weight is None and delimiter != SPACES:
            source.notes.append(f"took {first} for a header; pass --no-edge-header if it is an edge")
            header, ids, positions = body[0], ids[2:], positions[2:] - 2
        else:
            source.notes.append(f"took {first} for an edge; pass --edge-header if it is a header")
    where = f"header on line {header.line}" if header else "no header"
    layout = f"{DELIMITER_NAMES[delimiter]}, {where}, {columns.describe(names)}"
    edges = NamedEdges(ids, positions.reshape(-1, 2).T, weight, source.name, layout, source.notes)
    return checked_edges(edges, lambda entry: f"line {np.concatenate(line_blocks)[entry]}", options.negative)
