"""Vectors in text: word2vec's format, Cleora's, and delimited tables."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, Vectors, checked_vectors, shown, without_repeats
from . import limits
from .cells import COMMENT_MARKS, DELIMITER_NAMES, SPACES, Row, Rows, TextFile, split_line
from .columns import (
    check_ids,
    check_width,
    column_names,
    filled_length,
    is_counter,
    is_index_name,
    note_titles,
    padded,
)
from .numbers import NumberParser, is_integer, is_number, mostly_numbers, to_number
from .source import Source, check_promise
from .vector_columns import choose_vector_columns


@dataclass
class _Layout:
    name: str
    delimiter: str
    width: int
    id_column: int | None
    values: list[int]
    promised: tuple[int, int] | None = None
    """The line of a word2vec header, and its count of rows."""
    cleora: bool = False


def read_text_vectors(source: Source, options: VectorOptions) -> Vectors:
    text = TextFile(source, options.encoding)
    text.is_data = _is_marked_vector
    lines = text.sample_lines()
    if not lines:
        raise InputError(f"{source.name}: holds no vectors.")
    layout, blocks = _as_word2vec(text, options) or _as_table(text, lines, options)

    parser = NumberParser(source, layout.delimiter)
    ids: list[str] = []
    # A bytearray grows in place, where joining blocks at the end would need the table twice.
    values, line_blocks = bytearray(), [np.empty(0, np.int64)]
    for rows in blocks:
        check_width(rows, layout.width, source)
        if layout.id_column is not None:
            names = rows.pick([layout.id_column])
            check_ids(names, rows.numbers, source)
            ids += names.to_pylist()
        block = parser.parse(rows.pick(layout.values), np.repeat(rows.numbers, len(layout.values)).item)
        with np.errstate(over="ignore"):
            values += block.astype(np.float32).data
        line_blocks.append(rows.numbers)
    parser.finish()
    line_of = np.concatenate(line_blocks)
    x = np.frombuffer(values, np.float32).reshape(-1, len(layout.values))

    if layout.promised:
        check_promise(source, *layout.promised, len(x))
    elif marked := [name for name in ids if name.startswith(COMMENT_MARKS)]:
        source.notes.append(f"read {shown(marked[0])} as an id, not as a comment ({len(marked):,} like it)")
    if (
        len(ids) > 2
        and ids[-1].casefold() in ("total", "sum")
        and np.allclose(x[:-1].sum(0), x[-1], 1e-3, 1e-3)
    ):
        raise source.error(line_of[-1], "this row holds the totals of the others. Remove it.")
    keep = options.repeated
    if layout.cleora and not keep and max(Counter(ids).values(), default=0) == 2:
        source.notes.append("Cleora gives a name one vector for each input column that it is in")
        keep = "first"

    def locate(row: int) -> str:
        return f"line {line_of[row]}"

    table = Vectors(None if layout.id_column is None else ids, x, source.name, layout.name, source.notes)
    return without_repeats(checked_vectors(table, locate), locate, keep)


def _is_marked_vector(line: str) -> bool:
    """Whether a line is like `#tag 0.1 0.2`, or GloVe's row for the word `#`."""
    name, *rest = re.split(r"[\s,;]+", line.strip(" \t,;"))
    if not rest or not all(map(is_number, rest)):
        return False
    if name in COMMENT_MARKS:
        return len(rest) >= 16 and not is_integer(rest[0])
    return is_integer(name[1:]) or not is_number(name[1:])


def _as_word2vec(text: TextFile, options: VectorOptions) -> tuple[_Layout, Iterable[Rows]] | None:
    """Read under a header of two counts, `rows columns`, if there is one. Quotes are then part of an id."""
    sample = text.sample_rows(SPACES, quotes=False)
    start = next((i for i, row in enumerate(sample) if mostly_numbers(row.cells[1:])), 0)
    if options.header is False or not sample:
        return None
    header, body = sample[start], sample[start + 1 :]
    if len(header.cells) != 2 or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in header.cells):
        return None
    count, dim = map(int, header.cells)
    if not dim or (
        dim > 1 and body and all(len(row.cells) == 2 and is_integer(row.cells[1]) for row in body)
    ):
        return None
    if start and (dim == 1 or 2 * sum(len(row.cells) > dim for row in body) <= len(body)):
        return None  # A table's first row, under its header.
    source = text.source
    limits.check_columns(dim, f"{source.name}, line {header.line}")
    note_titles(sample[:start], source)

    promised = (header.line, count)
    full = [row.cells for row in body if len(row.cells) == dim + 2 and row.cells[1].isdecimal()]
    if 2 * len(full) > len(body):
        layout = _Layout("Cleora output", SPACES, dim + 2, 0, list(range(2, dim + 2)), promised, cleora=True)
    elif body and all(len(r.cells) == dim and is_number(r.cells[0]) and "." in r.cells[0] for r in body):
        layout = _Layout("word2vec text without ids", SPACES, dim, None, list(range(dim)), promised)
    else:
        layout = _Layout("word2vec text", SPACES, dim + 1, 0, list(range(1, dim + 1)), promised)

    def has_a_vector(line: str) -> bool:
        cells = split_line(line, SPACES)
        return len(cells) == layout.width and mostly_numbers(cells[1:])

    text.is_data = has_a_vector
    return layout, _with_spaced_ids(text.rows(SPACES, header.line + 1, quotes=False), layout.width)


def _with_spaced_ids(blocks: Iterable[Rows], width: int) -> Iterator[Rows]:
    """Rejoin ids such as `New York`, which gensim writes but cannot read. `Route 66` stays a ragged row."""

    def rejoined(cells: list[str]) -> list[str]:
        words = len(cells) - width + 1
        if (
            words < 2
            or mostly_numbers([cells[words - 1]])
            or any(is_number(c) and "." in c for c in cells[1:words])
        ):
            return cells
        return [re.sub(r'^"(.*)"$', r"\1", " ".join(cells[:words])), *cells[words:]]

    for rows in blocks:
        if (rows.lengths > width).any():
            rows = Rows(rows.numbers, pa.array([rejoined(cells) for cells in rows.cells.to_pylist()]))
        yield rows


def _as_table(text: TextFile, lines: list[str], options: VectorOptions) -> tuple[_Layout, Iterable[Rows]]:
    source = text.source
    for delimiter in text.delimiters():
        sample = text.sample_rows(delimiter)
        start = next((i for i, row in enumerate(sample) if _holds_numbers(row.cells)), None)
        if start is not None:
            break
    else:
        raise source.error(
            text.sample().numbers[-1 if len(lines) == 1 else 1],
            "expected an id and then numbers, a cell for each, but found no row of numbers. "
            "Is this the table of vectors?",
        )
    if options.header is None:
        start += _numbers_the_columns(sample[start].cells, sample[start + 1 :], delimiter)
    elif options.header:
        start += not start or _numbers_the_columns(sample[start].cells, sample[start + 1 :], delimiter)
    above, body = sample[:start], sample[start:]
    if not body:
        raise InputError(f"{source.name}: has a header and no vectors.")
    header = _header_among(above, body[0]) if options.header is not False else None
    above = [row for row in above if row is not header]
    if header:  # A row under it is a broken vector, unless it has no id, as a row of units has none.
        body = [row for row in above if row.line > header.line and row.cells[0]] + body
        above = [row for row in above if row.line < body[0].line]
    note_titles(above, source)

    names = column_names(header, body, source)
    columns = [list(cells) for cells in zip(*(padded(row.cells, len(names)) for row in body), strict=True)]
    id_column, values = choose_vector_columns(
        names, columns, list(map(mostly_numbers, columns)), source, options
    )
    name = f"{DELIMITER_NAMES[delimiter]}, " + (f"header on line {header.line}" if header else "no header")
    layout = _Layout(
        name + (", no ids" if id_column is None else ""), delimiter, len(names), id_column, values
    )
    return layout, text.rows(delimiter, body[0].line)


def _header_among(above: list[Row], first: Row) -> Row | None:
    """Of the rows above the data, the one with most names: groups and units have fewer."""
    least = max(filled_length(first.cells) - 1, 2)
    wide = [row for row in above if filled_length(row.cells) >= (2 if is_id_name(row.cells[0]) else least)]
    return max(wide, key=lambda row: len(set(map(plain, row.cells)) - {""}), default=None)


def _holds_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    has_decimals = any(is_number(cell) and not is_integer(cell) for cell in filled[1:])
    return has_decimals or mostly_numbers(filled[1:] or filled)


def _numbers_the_columns(cells: list[str], below: list[Row], delimiter: str) -> bool:
    """Whether a row is a header like pandas' `,0,1,2`, and not a vector that happens to count."""
    cells = cells[: filled_length(cells)]
    if is_id_name(cells[0]) and delimiter != SPACES and all(map(is_number, cells[1:])):
        cells = [cells[0], *(f"{to_number(cell):g}" for cell in cells[1:])]  # A spreadsheet's 0.0, 1.0.
    labels = [cell for cell in cells if not is_integer(cell)]
    counter = [cell for cell in cells if is_integer(cell)]
    if not is_counter(counter) or any(map(is_number, labels)):
        return False
    decimals = any(is_number(cell) and not is_integer(cell) for row in below for cell in row.cells[1:])
    if labels and (not labels[0] or (decimals and (is_id_name(labels[0]) or is_index_name(labels[0])))):
        return True
    if labels and labels[0].casefold() == "id":
        return True
    return len(counter) >= 10 or (decimals and (len(counter) >= 4 or not (labels or delimiter == SPACES)))
