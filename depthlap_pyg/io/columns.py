"""What tables of vectors and of edges share: column names, and rows of equal length."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..named.headers import plain
from ..named.records import counted, shown
from . import limits
from .cells import Row, Rows
from .lines import to_mask
from .source import Source


def is_index_name(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet call a column of row labels."""
    return re.fullmatch(r"|unnamed\d+|index|indexlevel\d+", plain(name)) is not None


def is_counter(cells: Sequence[str]) -> bool:
    return any(list(cells) == [str(first + i) for i in range(len(cells))] for first in (0, 1))


def find_column(choice: str, names: Sequence[str], flag: str, file: str) -> int:
    """The column that a flag gives by its name, or by its position from 1."""
    if choice.isdecimal() and 1 <= int(choice) <= len(names):
        return int(choice) - 1
    for spell in (str, plain):
        if spell(choice) and spell(choice) in (spelled := [spell(name) for name in names]):
            return spelled.index(spell(choice))
    named = f": {listed(range(len(names)), names)}" if any(names) else " and no header"
    raise InputError(
        f"{file}: {flag} asks for {shown(choice)}, but it has {counted(len(names), 'column')}{named}."
    )


def listed(columns: Sequence[int], names: Sequence[str]) -> str:
    words = [shown(names[column]) if names[column] else str(column + 1) for column in columns[:6]]
    return ", ".join(words) + (f" and {len(columns) - 6:,} more" if len(columns) > 6 else "")


def filled_length(cells: list[str]) -> int:
    return next((len(cells) - i for i, cell in enumerate(reversed(cells)) if cell), 0)


def usual_width(rows: list[Row], source: Source) -> int:
    """The number of cells in most rows, without trailing columns that are always empty."""
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    width = max(filled_length(row.cells) for row in rows if len(row.cells) == usual)
    limits.check_columns(width, f"{source.name}, line {rows[0].line}")
    return width


def padded(cells: list[str], width: int) -> list[str]:
    return (cells + [""] * width)[:width]


def column_names(header: Row | None, body: list[Row], source: Source) -> list[str]:
    """A name for each column, empty where there is none."""
    width = usual_width(body, source)
    if header is None:
        return [""] * width
    names = header.cells[: filled_length(header.cells)]
    labels = [row.cells[0] for row in body]
    # R names every column but that of the row labels.
    if len(header.cells) == width - 1 and names[0] and len(set(labels)) == len(labels):
        return ["", *padded(names, width - 1)]
    if len(header.cells) < width or len(names) > max(len(row.cells) for row in body):
        raise source.error(
            body[0].line,
            f"the rows have {counted(width, 'cell')}, but the header on line {header.line} has "
            f"{len(names)}. Put quotes around a name or a number that holds the delimiter.",
        )
    return padded(names, max(width, len(names)))


def note_titles(titles: list[Row], source: Source) -> None:
    if titles:
        text = shown(" ".join(filter(None, titles[0].cells)))
        source.notes.append(f"skipped {counted(len(titles), 'title line')} (line {titles[0].line}: {text})")


def check_width(rows: Rows, width: int, source: Source, remedy: str = "") -> None:
    """Refuse a row that lacks cells, or has more that are not empty."""
    lengths = rows.lengths
    ragged = lengths < width
    if (lengths > width).any():
        extra = pc.list_slice(rows.cells, width)
        filled = to_mask(pc.not_equal(extra.flatten(), ""))
        ragged[pc.list_parent_indices(extra).to_numpy()[filled]] = True
    if ragged.any():
        at = int(ragged.argmax())
        raise source.error(
            rows.numbers[at],
            f"this row has {counted(int(lengths[at]), 'cell')} where {width:,} are expected. "
            f"Correct or remove it{remedy}.",
        )


def check_ids(ids: pa.Array, lines: np.ndarray, source: Source) -> None:
    """`lines` has the line of each id."""
    for flags, cause in (
        (pc.equal(ids, ""), "an id is missing. Correct or remove the row."),
        (pc.match_substring(ids, "\n"), "an id runs over several lines. Look for a stray quote."),
    ):
        if (bad := to_mask(flags)).any():
            raise source.error(lines[bad.argmax()], cause)


def encode_ids(blocks: list[pa.Array]) -> tuple[list[str], np.ndarray]:
    """The distinct ids in order of appearance, and each id's position among them."""
    if not sum(map(len, blocks)):
        return [], np.empty(0, np.int64)
    chunks = pa.chunked_array(blocks).cast(pa.large_string()).dictionary_encode().chunks
    positions = np.concatenate([chunk.indices.to_numpy() for chunk in chunks], dtype=np.int64)
    return chunks[-1].dictionary.to_pylist(), positions
