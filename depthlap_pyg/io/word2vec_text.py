"""word2vec's text format, and Cleora's variant of it: two counts, and then an id and numbers on each line."""

import re
from collections import Counter
from functools import partial

from ..named.records import VectorOptions, Vectors, checked_vectors
from . import limits
from .cells import is_decimal, is_integer, is_number, mostly_numbers
from .delimited import delimited_table
from .delimiters import SPACES, split_line, words_of
from .text import Row, TextFile
from .vector_choice import VectorColumns
from .vector_columns import vectors_from

_COUNTS = re.compile(r"[0-9]{1,18} [0-9]{1,18}")


def read_word2vec_text(text: TextFile, options: VectorOptions) -> Vectors | None:
    """Read the vectors under a header of two counts, `rows columns`.

    Return None if the file has no such header.

    Quotes are part of an id in this format, so `text` is left without them.
    """
    source = text.source
    text.has_quotes = False
    sample = text.sample(SPACES)
    start = _position_of_counts(sample)
    if start is None:
        return None
    header = sample[start]
    promised_rows, dim = map(int, header.cells)
    limits.check_columns(dim, f"{source.name}, {source.place(header.line)}")
    skip_titles(sample[:start], dim, text)

    below = sample[start + 1 :]
    # Cleora puts how often a name occurred between it and its vector.
    with_count = [row for row in below if len(row.cells) == dim + 2 and row.cells[1].isdecimal()]
    is_cleora = 2 * len(with_count) > len(below)
    lacks_ids = bool(below) and all(len(row.cells) == dim and is_decimal(row.cells[0]) for row in below)
    if is_cleora:
        width = dim + 2
    elif lacks_ids:
        width = dim
    else:
        width = dim + 1

    text.is_data = partial(_is_row_of_width, width=width)  # Now that the width is known, # may be a word.
    body = [row for row in text.sample(SPACES) if row.line > header.line]
    if not body:
        source.check_promise(promised_rows, 0, header.line)
        raise source.fault("holds no vectors.")
    table = delimited_table(text, None, body, [""] * width, mend=partial(_with_spaced_id, width=width))
    table.layout = "Cleora output" if is_cleora else "word2vec text"
    columns = VectorColumns(id=None if lacks_ids else 0, vector=list(range(width - dim, width)))
    vectors = vectors_from(table, options, None if options.columns else columns)
    source.check_promise(promised_rows, len(vectors.x), header.line)

    if is_cleora and not options.repeated and max(Counter(vectors.row_ids).values()) == 2:
        vectors = checked_vectors(vectors, "first")
        source.notes += ["Cleora gives a name one vector for each input column that it is in", *vectors.notes]
    return vectors


def _position_of_counts(sample: list[Row]) -> int | None:
    """Return the position in the sample of the row `rows columns`, which only titles may precede."""
    if not sample:
        return None
    start = next((at for at, row in enumerate(sample) if mostly_numbers(row.cells[1:])), 0)
    if not _COUNTS.fullmatch(" ".join(sample[start].cells)):
        return None
    _, dim = map(int, sample[start].cells)
    below = sample[start + 1 :]
    all_are_pairs = bool(below) and all(len(row.cells) == 2 and is_integer(row.cells[1]) for row in below)
    if dim == 0 or (dim > 1 and all_are_pairs):
        return None
    most_are_wide_enough = 2 * sum(len(row.cells) > dim for row in below) > len(below)
    if start > 0 and (dim == 1 or not most_are_wide_enough):
        return None  # It is a table's first row, under its header.
    return start


def _is_row_of_width(line: str, width: int) -> bool:
    """Tell whether a line has `width` cells between spaces, and numbers after the first."""
    cells = split_line(line, SPACES)
    return len(cells) == width and mostly_numbers(cells[1:])


def _with_spaced_id(cells: list[str], width: int) -> list[str]:
    """Rejoin an id such as `New York`, which gensim writes but cannot read. `Route 66` stays a ragged row."""
    num_words = len(cells) - width + 1
    words = cells[:num_words]
    if num_words < 2 or mostly_numbers(words[-1:]) or any(map(is_decimal, words[1:])):
        return cells
    name = re.sub(r'^"(.*)"$', r"\1", " ".join(words))
    return [name, *cells[num_words:]]


def skip_titles(titles: list[Row], dim: int, text: TextFile) -> None:
    """Note the rows above a table as titles, but refuse one that has as many numbers as a vector, `dim`."""
    for line, cells in titles:
        numbers = [word for word in words_of(" ".join(cells)) if is_number(word)]
        if len(numbers) >= max(dim, 2):
            cause = "this may be a title or a vector. Put # before a title, or space it like the rest."
            raise text.source.fault(cause, line)
    text.note_titles(titles)
