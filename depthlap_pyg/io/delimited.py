"""Delimited text as a table, once a reader has found its delimiter, its header and its first row."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ..errors import InputError
from ..named.records import counted, shown
from . import limits
from .cells import filled_length, is_number, padded
from .delimiters import DELIMITERS, SPACES
from .source import AsRun, Lines, Source
from .text import Row, TextFile
from .text_tables import BREAK, SEPARATOR, TextTable

Mend = Callable[[list[str]], list[str]]
"""Is given the cells of a row that has too many or too few, and may return the right number."""

_NEEDS_TIDYING = '"#%[{\t\ufeff'
"""Characters that may mean a quote, a comment, a list, padding, or a file that was appended."""


def delimited_table(
    text: TextFile,
    header: Row | None,
    body: list[Row],
    names: list[str] | None = None,
    mend: Mend | None = None,
    remedy: str = "",
) -> TextTable:
    """Return the table of all rows from the first of `body` on, which is a sample of them.

    The columns have the `names`, or else those of the header. `remedy` ends the error about a ragged row.
    """
    names = names or column_names(header, body, text.source)
    where = f"header on line {header.line}" if header else "no header"
    layout = f"{DELIMITERS[text.delimiter]}, {where}"
    rows = _tidied_rows(text, body[0].line, len(names), _repeatable_line(text, header), mend, remedy)
    table = TextTable(text.source, layout, names, body, rows, text.delimiter)
    table.is_spreadsheet = text.delimiter != SPACES
    return table


def _repeatable_line(text: TextFile, header: Row | None) -> str | None:
    """Return the header's line if it may come again, as it does in parts and in files that were joined."""
    if header is None or header.line in text.comments:
        return None
    could_be_data = all(map(is_number, header.cells))
    if could_be_data and len(text.source.parts) == 1:
        return None
    _, line = next(text.without_comments(text.source.lines(), header.line))
    return line


def _tidied_rows(
    text: TextFile, start: int, width: int, header_line: str | None, mend: Mend | None, remedy: str
) -> Lines:
    """Yield the rows from line `start` on, as runs or each with `SEPARATOR` between `width` cells."""
    delimiter = text.delimiter
    all_lines = text.source.lines(_plain_runs(delimiter, start, width, header_line))
    for number, line in text.without_comments(all_lines, start):
        if "\n" in line:
            yield number, line
            continue
        row = line.removesuffix(delimiter).replace(delimiter, SEPARATOR)
        is_padded = "\t" in row or (delimiter == SPACES and "  " in line)
        may_be_empty = not row or row[0] == SEPARATOR
        if '"' in row or is_padded or may_be_empty or row.count(SEPARATOR) != width - 1:
            cells = text.split(number, line, all_lines)
            if not any(cells) or line == header_line:
                continue
            if mend and len(cells) != width:
                cells = mend(cells)
            if len(cells) < width or any(cells[width:]):
                raise _ragged_row(Row(number, cells), width, text.source, remedy)
            row = SEPARATOR.join(cells[:width]).replace("\n", BREAK)
        if line != header_line:
            yield number, row


def _plain_runs(delimiter: str, start: int, width: int, header_line: str | None) -> AsRun | None:
    """Return the test for a block of lines that Arrow can parse as they are, with `width` cells in each."""
    if len(delimiter) > 1:
        return None
    odd_texts = [character for character in _NEEDS_TIDYING if character != delimiter]
    if header_line:
        odd_texts.append(header_line)

    def as_run(numbers: range, block: str) -> str | None:
        if numbers.start < start or len(numbers) == 1 or any(odd in block for odd in odd_texts):
            return None
        if block.endswith(delimiter):  # Some programs end each row with one.
            block = block.replace(f"{delimiter}\n", "\n").removesuffix(delimiter)
        return block if _has_full_rows(block, delimiter, width) else None

    return as_run


def _has_full_rows(block: str, delimiter: str, width: int) -> bool:
    """Tell whether a block has `width` cells for each line, and no line begins with a blank or empty one."""
    characters = np.frombuffer(f"\n{block}\n".encode(), np.uint8)
    line_starts = np.flatnonzero(characters[:-1] == ord("\n")) + 1
    if np.count_nonzero(characters == ord(delimiter)) != (width - 1) * len(line_starts):
        return False
    first_characters = characters[line_starts]
    return not np.any((first_characters <= ord(" ")) | (first_characters == ord(delimiter)))


def _ragged_row(row: Row, width: int, source: Source, remedy: str) -> InputError:
    """Return the error for a row that has other than `width` cells. It names the last cell that is filled."""
    last = filled_length(row.cells)
    cause = f"this row has {counted(len(row.cells), 'cell')} where {width:,} are expected"
    ending = f"it ends with {shown(row.cells[last - 1])} in column {last}"
    return source.fault(f"{cause}: {ending}. Correct or remove it{remedy}.", row.line)


def usual_width(rows: list[Row], source: Source) -> int:
    """Return the number of cells in most rows, without the last columns if those are always empty."""
    [(usual_length, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    width = max(filled_length(row.cells) for row in rows if len(row.cells) == usual_length)
    limits.check_columns(width, f"{source.name}, {source.place(rows[0].line)}")
    return width


def column_names(header: Row | None, body: list[Row], source: Source) -> list[str]:
    """Return a name for each column of the rows in `body`, which is empty where the header has none."""
    width = usual_width(body, source)
    if header is None:
        return [""] * width
    names = header.cells[: filled_length(header.cells)]
    # R names every column but that of the row labels.
    first_cells_differ = len({row.cells[0] for row in body}) == len(body)
    if len(header.cells) == width - 1 and names[0] and first_cells_differ:
        return ["", *padded(names, width - 1)]
    if len(header.cells) < width or len(names) > max(len(row.cells) for row in body):
        cause = (
            f"the rows have {counted(width, 'cell')}, but the header on line {header.line} has {len(names)}"
        )
        raise source.fault(f"{cause}. Quote any cell that holds the delimiter.", body[0].line)
    return padded(names, max(width, len(names)))
