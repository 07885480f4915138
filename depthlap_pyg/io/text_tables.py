"""A table whose rows are text. Python brings odd rows into one form, and Arrow parses them in blocks."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..errors import InputError
from ..named.records import shown
from .cells import TYPESET_MINUS_SIGNS, is_integer, is_number, mostly_numbers, padded, with_plain_minus
from .source import Lines, Source, count_of
from .tables import Block, Table, listed
from .text import Row

BLOCK_SIZE = 2**22
SEPARATOR = "\x1f"
"""Stands between the cells of a tidied row, whatever the file's own delimiter and quotes."""
BREAK = "\v"
"""Stands for a line break inside a cell.

JSON's lists and objects get one too, so that none passes for an id.
"""

_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBERS_FOR_DECIMAL_MARK = 1000
_ARROW_ERROR = re.compile(
    r"(?s)(?:column #(?P<column>\d+): )?Row #(?P<row>\d+): (?:.*?invalid value '(?P<cell>.*)'$)?"
)


class _Cell(NamedTuple):
    row: int
    column: int
    text: str


class TextTable(Table):
    """A table of the lines in `rows`, of which `body` is a sample that is already split.

    Each item of `rows` is either one row, with `SEPARATOR` between its cells, or a run of several lines that
    have `run_delimiter` between theirs.
    """

    def __init__(
        self,
        source: Source,
        layout: str,
        names: list[str],
        body: list[Row],
        rows: Lines,
        run_delimiter: str = SEPARATOR,
    ) -> None:
        columns = zip(*(padded(row.cells, len(names)) for row in body), strict=True)
        super().__init__(source, layout, names, [list(column) for column in columns])
        self._sampled_lines = [row.line for row in body]
        self._rows = rows
        self._run_delimiter = run_delimiter
        self._num_rows = 0
        # An item of `rows` is one row or a run.
        self._first_row_of_item = array("q")
        self._first_line_of_item = array("q")
        self._decimal_mark: str | None = None

    def locate(self, row: int) -> str:
        """Return the line of a row that `blocks` has passed, from where its run or its own line began."""
        item = bisect_right(self._first_row_of_item, row) - 1
        rows_before = row - self._first_row_of_item[item]
        return self.source.place(self._first_line_of_item[item] + rows_before)

    def checked_ids(self, blocks: Sequence[pa.Array]) -> pa.ChunkedArray:
        """Join the blocks of a column of ids, and also refuse an id that holds a line break."""
        ids = super().checked_ids(blocks)
        first_broken = pc.match_substring(ids, BREAK).index(True).as_py()
        if first_broken >= 0:
            raise self.error(
                first_broken, "an id is a list, or runs over several lines. Look for a stray quote."
            )
        return ids

    def stray_columns(self, flag: str) -> set[int]:
        """Return the last columns that have no name and are empty in most rows.

        A spreadsheet pads every row out to a cell that was left beside the table. If that holds a number, it
        may belong to its row, and is refused, unless an empty column parts it from a table with a header.
        """
        width = len(self.names)
        while width > 1 and not self.names[width - 1] and _is_mostly_empty(self.sample[width - 1]):
            width -= 1
        strays = range(width, len(self.names))
        stand_apart = bool(strays) and any(self.names) and not any(self.sample[width])
        if not stand_apart:
            for column in strays:
                self._check_no_stray_number(column, flag)
        return set(strays)

    def _check_no_stray_number(self, column: int, flag: str) -> None:
        """Refuse a number in the sample of a column that most rows leave empty. `flag` is the remedy."""
        for line, cell in zip(self._sampled_lines, self.sample[column], strict=True):
            if mostly_numbers([cell]):
                cause = f"{shown(cell)} stands in column {column + 1}, which most rows leave empty"
                raise self.source.fault(f"{cause}. Remove it, or say which columns count with {flag}.", line)

    def blocks(self, texts: list[int], numbers: list[int], dtype: str = "float64") -> Iterator[Block]:
        text_types = dict.fromkeys(texts, pa.string())
        number_types = dict.fromkeys(numbers, pa.type_for_alias(dtype))
        for first_row, separator, lines in self._joined_rows():
            if numbers and self._decimal_mark is None:
                self._decimal_mark = self._find_decimal_mark(lines, first_row, separator, numbers)
            if any(sign in lines for sign in TYPESET_MINUS_SIGNS):  # In an id, such a sign must stay.
                columns = self._parse(lines, first_row, separator, text_types)
                columns += self._parse(with_plain_minus(lines), first_row, separator, number_types)
            else:
                columns = self._parse(lines, first_row, separator, text_types | number_types)
            trimmed = [pc.ascii_trim_whitespace(column) for column in columns[: len(texts)]]
            yield Block(trimmed, columns[len(texts) :])

    def _joined_rows(self) -> Iterator[tuple[int, str, str]]:
        """Yield blocks of lines, each after the number of its first row and the separator of its cells."""
        for is_run, rows in groupby(self._rows, _is_run):
            separator = self._run_delimiter if is_run else SEPARATOR
            for first_row, lines in self._in_blocks(rows, is_run):
                yield first_row, separator, lines

    def _in_blocks(self, rows: Lines, is_run: bool) -> Iterator[tuple[int, str]]:
        """Join rows or runs into blocks, each after the number of its first row, and record their lines."""
        first_row = self._num_rows
        taken = []
        size = 0
        for number, row in rows:
            self._first_row_of_item.append(self._num_rows)
            self._first_line_of_item.append(number)
            self._num_rows += count_of("\n", row) + 1 if is_run else 1
            taken.append(row)
            size += len(row)
            if size > BLOCK_SIZE:
                yield first_row, _emptied_into_lines(taken)
                first_row = self._num_rows
                size = 0
        if taken:
            yield first_row, _emptied_into_lines(taken)

    def _parse(
        self, lines: str, first_row: int, separator: str, types: dict[int, pa.DataType]
    ) -> list[pa.Array]:
        """Return the columns of `lines` that are the keys of `types`, in that order and with those types."""
        if not types:
            return []
        data = lines.encode()
        names = [str(column) for column in range(len(self.names))]
        parsing = csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False)
        converting = csv.ConvertOptions(
            column_types={names[column]: data_type for column, data_type in types.items()},
            include_columns=[names[column] for column in types],
            null_values=[],
            decimal_point=self._decimal_mark or ".",
        )

        def read(block_size: int) -> list[pa.Array]:
            reading = csv.ReadOptions(
                use_threads=block_size < len(data), block_size=block_size, column_names=names
            )
            table = csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
            (batch,) = table.combine_chunks().to_batches()
            return batch.columns

        if len(data) > BLOCK_SIZE:
            # After an error, try in one piece: only then does Arrow count rows and take a line of any length.
            with suppress(pa.ArrowInvalid):
                return read(BLOCK_SIZE // 4)
        try:
            return read(len(data))
        except pa.ArrowInvalid as error:
            raise self._in_own_words(error, first_row) from error

    def _in_own_words(self, error: pa.ArrowInvalid, first_row: int) -> InputError:
        """Return an error that names the line and the cell at which Arrow stopped in a block."""
        found = _ARROW_ERROR.search(str(error))
        row = first_row + int(found["row"]) - 1 if found else first_row
        if not found or found["cell"] is None:
            return self.error(row, "this row has too many or too few cells. Correct or remove the row.")
        cell = found["cell"]
        if not cell:
            cause = "a number is missing"
        elif is_number(cell):
            cause = f"{shown(cell)} has another decimal mark than earlier numbers"
        else:
            cause = f"{shown(cell)} is not a number"
        if found["column"]:
            cause += f" in column {listed([int(found['column'])], self.names)}"
        return self.error(row, f"{cause}. Correct or remove the row.")

    def _find_decimal_mark(
        self, lines: str, first_row: int, separator: str, numbers: list[int]
    ) -> str | None:
        """Return the mark of the first number in these lines that has one, or None if they are all whole."""
        if "." not in lines and (separator == "," or "," not in lines):
            return None

        def cells() -> Iterator[_Cell]:
            for row, line in enumerate(lines.split("\n"), first_row):
                texts = line.split(separator)
                for column in numbers:
                    if column < len(texts):
                        yield _Cell(row, column, texts[column].strip())

        with_mark = (
            cell for cell in cells() if ("." in cell.text or "," in cell.text) and is_number(cell.text)
        )
        marked = list(islice(with_mark, _NUMBERS_FOR_DECIMAL_MARK))
        if not marked:
            return None
        mark = "," if "," in marked[0].text else "."
        if all(_COULD_BE_THOUSANDS.fullmatch(cell.text) for cell in marked):
            self._check_not_thousands(marked, mark)
        return mark

    def _check_not_thousands(self, marked: list[_Cell], mark: str) -> None:
        """Refuse numbers that are all like 1,250 or 1.250, if `mark` may as well mark thousands."""
        # Semicolons are the delimiter of countries that write 1,25 and 1.250.
        has_semicolons = self._run_delimiter == ";"
        is_usual_mark = mark == ("," if has_semicolons else ".")
        with_whole_numbers = {
            column for column in {cell.column for cell in marked} if any(map(is_integer, self.sample[column]))
        }
        beside_whole = [cell for cell in marked if cell.column in with_whole_numbers]
        if is_usual_mark:
            # A program that writes 950 for a decimal would not write 1.250 for another.
            doubtful = [cell for cell in beside_whole if cell.text.endswith("0")]
        else:
            doubtful = marked if mark == "," else beside_whole
        if doubtful:
            name = "comma" if mark == "," else "point"
            cause = f"the {name} in {shown(doubtful[0].text)} could mark decimals or thousands"
            remedy = "Remove any separator of thousands, or if these are decimals, give one a fourth digit."
            raise self.error(doubtful[0].row, f"{cause}. {remedy}")
        if has_semicolons:
            self.source.note(f"read {shown(marked[0].text)} as a decimal, not as thousands")


def _is_run(numbered_row: tuple[int, str]) -> bool:
    """Tell whether a line's number comes with a run of several lines, and not with one row."""
    _, row = numbered_row
    return "\n" in row


def _emptied_into_lines(rows: list[str]) -> str:
    """Return the rows as one text, and empty the list, so that they are not held twice."""
    text = "\n".join([*rows, ""])
    rows.clear()
    return text


def _is_mostly_empty(cells: list[str]) -> bool:
    return 2 * cells.count("") > len(cells)
