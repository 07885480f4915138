"""Vectors in text: word2vec's format, Cleora's, and delimited tables."""

import re
from collections import Counter
from functools import partial

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, Vectors, checked_vectors, shown
from . import limits
from .cells import filled_length, is_counter, is_decimal, is_integer, is_number, mostly_lists, mostly_numbers
from .source import Source
from .tables import delimited_table, is_index_name
from .text import COMMENT_MARKS, SPACES, Row, TextFile, split_line, words_of
from .vector_columns import vectors_from

_BARE_LIST = re.compile(r'(?:^|(?<=[\s,;|]))(\[[-+.\d\s][^\]"]*\])(?=\s*(?:$|[\t,;|]))')


def read_text_vectors(source: Source, options: VectorOptions) -> Vectors:
    text = TextFile(source, _is_marked_vector)
    lines = text.sample_lines()
    if not lines:
        raise source.fault("holds no vectors.")
    if _BARE_LIST.search(lines[-1]):
        text.rewrite = partial(_BARE_LIST.sub, r'"\1"')
    elif options.header is not False and (vectors := _as_word2vec(text, options)):
        return vectors
    text.quotes = True
    vectors = _as_table(text, options)
    if marked := [name for name in vectors.ids or () if str(name).startswith(COMMENT_MARKS)]:
        source.note(f"read {shown(marked[0])} as an id, not as a comment ({len(marked):,} like it)")
    return vectors


def _is_marked_vector(line: str) -> bool:
    """Whether a line is like `#tag 0.1 0.2`, or GloVe's row for the word `#`."""
    name, *rest = words_of(re.sub(r"[\[\]]", " ", line))
    if not rest or not all(map(is_number, rest)):
        return False
    if name in COMMENT_MARKS:
        return len(rest) >= 16 and not is_integer(rest[0])
    return is_integer(name[1:]) or not is_number(name[1:])


def _as_word2vec(text: TextFile, options: VectorOptions) -> Vectors | None:
    """Read under a header of two counts, `rows columns`, if there is one. Quotes are then part of an id."""
    text.quotes, source = False, text.source
    sample = text.sample(SPACES)
    start = next((i for i, row in enumerate(sample) if mostly_numbers(row.cells[1:])), 0)
    if not sample or not re.fullmatch(r"[0-9]{1,18} [0-9]{1,18}", " ".join(sample[start].cells)):
        return None
    header, body = sample[start], sample[start + 1 :]
    count, dim = map(int, header.cells)
    if not dim or (dim > 1 and body and all(len(r.cells) == 2 and is_integer(r.cells[1]) for r in body)):
        return None
    if start and (dim == 1 or 2 * sum(len(row.cells) > dim for row in body) <= len(body)):
        return None  # A table's first row, under its header.
    limits.check_columns(dim, f"{source.name}, {source.place(header.line)}")
    _skip_titles(sample[:start], dim, text)

    cleora = 2 * sum(len(row.cells) == dim + 2 and row.cells[1].isdecimal() for row in body) > len(body)
    bare = body and all(len(row.cells) == dim and is_decimal(row.cells[0]) for row in body)
    width = dim + (2 if cleora else 0 if bare else 1)
    text.is_data = lambda line: len(cells := split_line(line, SPACES)) == width and mostly_numbers(cells[1:])
    body = [row for row in text.sample(SPACES) if row.line > header.line]
    if not body:
        source.check_promise(count, 0, header.line)
        raise source.fault("holds no vectors.")
    table = delimited_table(text, None, body, [""] * width, partial(_with_spaced_id, width=width))
    table.layout = "Cleora output" if cleora else "word2vec text"
    chosen = None if bare else 0, list(range(width - dim, width))
    vectors = vectors_from(table, options, None if options.columns else chosen)
    source.check_promise(count, len(vectors.x), header.line)
    if cleora and not options.repeated and max(Counter(vectors.ids).values()) == 2:
        vectors = checked_vectors(vectors, "first")
        source.notes += ["Cleora gives a name one vector for each input column that it is in", *vectors.notes]
    return vectors


def _with_spaced_id(cells: list[str], width: int) -> list[str]:
    """Rejoin an id such as `New York`, which gensim writes but cannot read. `Route 66` stays a ragged row."""
    words = len(cells) - width + 1
    if words < 2 or mostly_numbers([cells[words - 1]]) or any(map(is_decimal, cells[1:words])):
        return cells
    return [re.sub(r'^"(.*)"$', r"\1", " ".join(cells[:words])), *cells[words:]]


def _as_table(text: TextFile, options: VectorOptions) -> Vectors:
    source = text.source
    for delimiter in text.delimiters():
        sample = text.sample(delimiter)
        start = next((i for i, row in enumerate(sample) if _holds_numbers(row.cells)), None)
        if start is not None:
            break
    else:
        cause = "expected an id and then numbers, but found no row of numbers. Is this the table of vectors?"
        raise source.fault(cause, sample[:2][-1].line if sample else 1)
    if options.header is not False:
        numbered = _numbers_the_columns(sample[start].cells, sample[start + 1 :], delimiter)
        start += numbered or bool(options.header and not start)
    above, body = sample[:start], sample[start:]
    if not body:
        raise source.fault("has a header and no vectors.")
    header = _header_among(above, body[0]) if options.header is not False else None
    if header:  # A row under it is a broken vector, unless it has no id, as a row of units has none.
        body = [row for row in above if row.line > header.line and row.cells[0]] + body
    titles = [row for row in above if row is not header and row.line < body[0].line]
    respaced = (lambda cells: cells if cells[1:] else cells[0].split()) if delimiter == "\t" else None
    table = delimited_table(text, header, body, mend=respaced)
    _skip_titles(titles, len(table.names) - 1, text)
    return vectors_from(table, options)


def _skip_titles(titles: list[Row], dim: int, text: TextFile) -> None:
    for line, cells in titles:
        if sum(map(is_number, words_of(" ".join(cells)))) >= max(dim, 2):
            cause = "this may be a title or a vector. Put # before a title, or space it like the rest."
            raise text.source.fault(cause, line)
    text.note_titles(titles)


def _header_among(above: list[Row], first: Row) -> Row | None:
    """Of the rows above the data, the one with most names: groups and units have fewer."""
    least = max(filled_length(first.cells) - 1, 2 if len(first.cells) > 1 else 1)
    wide = [row for row in above if filled_length(row.cells) >= (2 if is_id_name(row.cells[0]) else least)]
    return max(wide, key=lambda row: len(set(map(plain, row.cells)) - {""}), default=None)


def _holds_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    if any(map(is_decimal, filled[1:])) or mostly_numbers(filled[1:] or filled):
        return True
    return any(mostly_lists([cell]) and (len(filled) > 1 or cell[0] == "[") for cell in filled)


def _numbers_the_columns(cells: list[str], below: list[Row], delimiter: str) -> bool:
    """Whether a row is a header like pandas' `,0,1,2`, and not a vector that happens to count."""
    cells = cells[: filled_length(cells)]
    if is_id_name(cells[0]) and delimiter != SPACES and all(map(is_number, cells[1:])):
        cells = [re.sub(r"[.,]0+$", "", cell) for cell in cells]  # A spreadsheet's 0.0, 1.0.
    labels = [cell for cell in cells if not is_integer(cell)]
    counter = [cell for cell in cells if is_integer(cell)]
    if not counter or not is_counter(counter) or any(map(is_number, labels)) or mostly_lists(labels[-1:]):
        return False
    decimals = any(is_decimal(cell) for row in below for cell in row.cells[1:])
    over_ids = labels and (is_id_name(labels[0]) or is_index_name(labels[0]))
    if over_ids and (decimals or labels[0].casefold() in ("", "id")):
        return True
    return len(counter) >= 10 or (decimals and (len(counter) >= 4 or not (labels or delimiter == SPACES)))
