"""Vectors in text: word2vec's format, or a delimited table with the titles and the header above it."""

import re
from functools import partial

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, Vectors, shown
from .cells import (
    TYPESET_MINUS_SIGNS,
    filled_length,
    is_counter,
    is_decimal,
    is_integer,
    is_number,
    mostly_lists,
    mostly_numbers,
)
from .commented_headers import commented_header
from .delimited import delimited_table, usual_width
from .delimiters import SPACES, words_of
from .source import Source
from .tables import is_index_name
from .text import COMMENT_MARKS, Row, TextFile
from .vector_columns import vectors_from
from .word2vec_text import read_word2vec_text, skip_titles

_UNQUOTED_LIST = re.compile(
    rf'(?:^|(?<=[\s,;|]))(\[[-+.\d\s{TYPESET_MINUS_SIGNS}][^\]"]*\])(?=\s*(?:$|[\t,;|]))'
)
"""Matches a cell such as [0.5, -1], which needs quotes for its commas and spaces to stay in it."""
_NUMBERS_IN_NO_COMMENT = 16
_LONG_COUNT = 10
_SHORT_COUNT = 4
"""No vector begins by counting to `_LONG_COUNT`, and none above rows of decimals by counting to this."""


def read_text_vectors(source: Source, options: VectorOptions) -> Vectors:
    """Read a table of vectors from word2vec's text format or from delimited text."""
    text = TextFile(source, is_data=_is_marked_vector)
    lines = text.sample_lines()
    if not lines:
        raise source.fault("holds no vectors.")
    if _UNQUOTED_LIST.search(lines[-1]):
        text.rewrite = partial(_UNQUOTED_LIST.sub, r'"\1"')
    elif options.header is not False:
        in_word2vec_format = read_word2vec_text(text, options)
        if in_word2vec_format:
            return in_word2vec_format
    text.has_quotes = True
    vectors = _read_table(text, options)
    marked = [name for name in vectors.ids or () if str(name).startswith(COMMENT_MARKS)]
    if marked:
        source.note(f"read {shown(marked[0])} as an id, not as a comment ({len(marked):,} like it)")
    return vectors


def _is_marked_vector(line: str) -> bool:
    """Tell whether a line that begins with # or % is a row, such as `#tag 0.1 0.2` or the word #'s."""
    name, *rest = words_of(re.sub(r"[\[\]]", " ", line))
    if not rest or not all(map(is_number, rest)):
        return False
    if name in COMMENT_MARKS:
        return len(rest) >= _NUMBERS_IN_NO_COMMENT and not is_integer(rest[0])
    is_vector_put_aside = is_decimal(name[1:])
    return not is_vector_put_aside


def _read_table(text: TextFile, options: VectorOptions) -> Vectors:
    """Read delimited text that has a row for each node, below any titles and a header."""
    sample, first_with_numbers = _sample_with_numbers(text)
    header, start = _find_header(text, sample, first_with_numbers, options)
    above = sample[:start]
    body = sample[start:]
    if not body:
        raise text.source.fault("has a header and no vectors.")
    if header:
        # A row under the header is a broken vector, unless it has no id, as a row of units has none.
        body = [row for row in above if row.line > header.line and row.cells[0]] + body
    titles = [row for row in above if row is not header and row.line < body[0].line]
    table = delimited_table(text, header, body, mend=_split_at_spaces if text.delimiter == "\t" else None)
    skip_titles(titles, len(table.names) - 1, text)
    return vectors_from(table, options)


def _sample_with_numbers(text: TextFile) -> tuple[list[Row], int]:
    """Settle on the first delimiter that gives a row of numbers.

    Return the sample, and that row's position.
    """
    sample: list[Row] = []
    for delimiter in text.delimiters():
        sample = text.sample(delimiter)
        for position, row in enumerate(sample):
            if _holds_numbers(row.cells):
                return sample, position
    # The first row may be a header, so the second is the one at fault.
    line = max((row.line for row in sample[:2]), default=1)
    cause = "expected an id and then numbers, but found no row of numbers. Is this the table of vectors?"
    raise text.source.fault(cause, line)


def _find_header(
    text: TextFile, sample: list[Row], first_with_numbers: int, options: VectorOptions
) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the position in the sample of the first vector.

    That is `first_with_numbers`, unless the row there is itself the header.
    """
    start = first_with_numbers
    if options.header is False:
        return None, start
    if _numbers_the_columns(sample[start].cells, sample[start + 1 :], text.delimiter):
        start += 1
    body = sample[start:]
    header = _header_among(sample[:start], body) or _header_in_comment(text, body, options)
    if options.header and header is None and start == 0:  # The flag makes a header of the first row.
        return _header_among(sample[:1], sample[1:]), 1
    return header, start


def _split_at_spaces(cells: list[str]) -> list[str]:
    """Mend a row of a file with tabs that was typed with spaces alone."""
    return cells[0].split() if len(cells) == 1 else cells


def _header_among(above: list[Row], body: list[Row]) -> Row | None:
    """Return the header among the rows above the data. It has the most names: groups and units have fewer."""
    if not body:
        return None
    first = body[0].cells
    # R's header has no name for the column of ids.
    least_names = max(filled_length(first) - 1, min(len(first), 2))
    candidates = [
        row for row in above if filled_length(row.cells) >= (2 if is_id_name(row.cells[0]) else least_names)
    ]
    return max(candidates, key=lambda row: len(set(map(plain, row.cells)) - {""}), default=None)


def _header_in_comment(text: TextFile, body: list[Row], options: VectorOptions) -> Row | None:
    """Return the comment that names the columns. Refuse one that may be prose, if it would move the ids."""

    def settle_doubt(comment: Row) -> bool:
        if options.header:
            return True
        first_row = body[0].cells
        later_columns = zip(comment.cells[1:], first_row[1:], strict=False)
        moves_the_ids = any(is_id_name(name) and not is_decimal(cell) for name, cell in later_columns)
        if moves_the_ids and options.id_column is None:
            cause = "this may be a comment, or the names of the columns"
            remedy = f"Take off its mark if it names them, or say where the ids are with {options.id_flag}."
            raise text.source.fault(f"{cause}. {remedy}", comment.line)
        return False

    if not body:
        return None
    return commented_header(text, body, usual_width(body, text.source), settle_doubt=settle_doubt)


def _holds_numbers(cells: list[str]) -> bool:
    """Tell whether a row has a vector, as numbers in cells of their own or as a list in one cell."""
    filled = [cell for cell in cells if cell]
    after_id = filled[1:]
    if any(map(is_decimal, after_id)) or mostly_numbers(after_id or filled):
        return True
    # Alone in its row and without brackets, a list is rather a row with another delimiter.
    return any(mostly_lists([cell]) and (bool(after_id) or cell.startswith("[")) for cell in filled)


def _numbers_the_columns(cells: list[str], below: list[Row], delimiter: str) -> bool:
    """Tell whether a row is a header like pandas' `,0,1,2`, and not a vector that happens to count."""
    cells = cells[: filled_length(cells)]
    if is_id_name(cells[0]) and delimiter != SPACES and all(map(is_number, cells[1:])):
        cells = [re.sub(r"[.,]0+$", "", cell) for cell in cells]  # A spreadsheet's 0.0, 1.0.
    labels = [cell for cell in cells if not is_integer(cell)]
    count = [cell for cell in cells if is_integer(cell)]
    if not count or not is_counter(count) or any(map(is_number, labels)) or mostly_lists(labels[-1:]):
        return False
    if len(count) >= _LONG_COUNT or (labels and labels[0].casefold() in ("", "id")):
        return True
    has_decimals_below = any(is_decimal(cell) for row in below for cell in row.cells[1:])
    if not has_decimals_below:
        return False
    if len(count) >= _SHORT_COUNT:
        return True
    if labels:
        return is_id_name(labels[0]) or is_index_name(labels[0])
    return delimiter != SPACES
