"""Text, JSON Lines, Parquet and RDF behind one interface: named columns, a sample, and blocks for Arrow."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError
from ..named.headers import plain
from ..named.records import by_row, counted, shown
from .arrays import ids_as_text
from .source import Source, parsed_as

SAMPLED_ROWS = 200
_SPELLED_AS_IN_TEXT = {"None": "", "True": "1", "False": "0"}
_MOST_LISTED = 6


class Block(NamedTuple):
    """Some rows of the columns that were asked for."""

    texts: list[pa.Array]
    """Each holds text, or lists if the file has those in that column."""
    numbers: list[pa.Array]


class Table(ABC):
    """A file with columns. Columns go by their positions, and rows count from 0, below any header."""

    types: pa.Schema | None = None
    """The types of the columns, if the format has any."""
    is_spreadsheet = False
    """Whether it is CSV or the like, in which a formula may have an apostrophe before it."""

    def __init__(self, source: Source, layout: str, names: list[str], sample: list[list[str]]) -> None:
        self.source = source
        self.layout = layout
        """Words for the summary, such as "commas, no header"."""
        self.names = names
        """The name of each column, which is empty if it has none."""
        self.sample = sample
        """The first cells of each column, as text."""

    @abstractmethod
    def blocks(self, texts: list[int], numbers: list[int], dtype: str = "float64") -> Iterator[Block]:
        """Go through the rows, once, with the columns `texts` as text and the columns `numbers` as floats.

        Numbers in text are parsed to `dtype`. Floats that the file holds as such keep their own.
        """

    def stray_columns(self, flag: str) -> set[int]:
        """Return the columns that only hold a remark beside the table. `flag` is the remedy for any doubt."""
        return set()

    def locate(self, row: int) -> str:
        """Return words for where a row is, such as "line 7"."""
        return by_row(row)

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.source.name}, {self.locate(row)}: {cause}")

    def checked_ids(self, blocks: Sequence[pa.Array]) -> pa.ChunkedArray:
        """Join the blocks of a column of ids, and refuse one that holds lists or has an empty cell."""
        if any(pa.types.is_nested(block.type) for block in blocks):
            raise self.error(0, "expected an id, but found a list. Name the right column with its flag.")
        ids = pa.chunked_array([block.cast(pa.large_string()) for block in blocks], pa.large_string())
        first_missing = ids.index("").as_py()
        if first_missing >= 0:
            raise self.error(first_missing, "an id is missing. Correct or remove the row.")
        return ids


class ArrowTable(Table):
    """A table that is already in memory, with a type for each column."""

    def __init__(self, source: Source, layout: str, table: pa.Table) -> None:
        if not len(table):
            raise source.empty()
        sample = [list(map(_as_cell, column[:SAMPLED_ROWS].to_pylist())) for column in table.columns]
        super().__init__(source, layout, table.column_names, sample)
        self.types = table.schema
        self._table = table

    def blocks(self, texts: list[int], numbers: list[int], dtype: str = "float64") -> Iterator[Block]:
        with parsed_as("ids and numbers", self.source.name):
            block = Block(
                [self._as_text(self._table[column].combine_chunks()) for column in texts],
                [as_floats(self._table[column].combine_chunks()) for column in numbers],
            )
        yield block

    def _as_text(self, column: pa.Array) -> pa.Array:
        """Return a column as text, in which a null is empty. A column of lists stays as it is."""
        if pa.types.is_nested(column.type):
            return column
        if pa.types.is_integer(column.type) or "string" in str(column.type):
            return column.cast(pa.large_string()).fill_null("")
        return pa.array(ids_as_text(column.to_pylist(), self.source.name))  # Arrow would spell 1.0 as 1.


def _as_cell(value: object) -> str:
    text = str(value)
    return _SPELLED_AS_IN_TEXT.get(text, text)


def as_floats(column: pa.Array) -> pa.Array:
    """Return a column of floats as it is, and any other as float64."""
    return column if pa.types.is_floating(column.type) else column.cast(pa.float64(), safe=False)


def is_index_name(name: str) -> bool:
    """Tell whether a name is empty, or is one that pandas gives to a column of row labels."""
    return re.fullmatch(r"|unnamed\d+|index|indexlevel\d+", plain(name)) is not None


def find_column(choice: str, names: Sequence[str], flag: str, file: str) -> int:
    """Return the position from 0 of the column that `flag` gives by its name or by its position from 1."""
    if choice.isdecimal() and 1 <= int(choice) <= len(names):
        return int(choice) - 1
    if choice and choice in names:
        return names.index(choice)
    plain_names = [plain(name) for name in names]
    if plain(choice) and plain(choice) in plain_names:
        return plain_names.index(plain(choice))
    header = f": {listed(range(len(names)), names)}" if any(names) else " and no header"
    raise InputError(
        f"{file}: {flag} asks for {shown(choice)}, but it has {counted(len(names), 'column')}{header}."
    )


def listed(columns: Sequence[int], names: Sequence[str]) -> str:
    """List columns for a message, each by its name or else by its position from 1."""
    words = [shown(names[column]) if names[column] else str(column + 1) for column in columns[:_MOST_LISTED]]
    more = f" and {len(columns) - _MOST_LISTED:,} more" if len(columns) > _MOST_LISTED else ""
    return ", ".join(words) + more
