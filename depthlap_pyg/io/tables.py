"""Text, JSON Lines and Parquet behind one interface: named columns, a sample, and blocks of Arrow columns."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..errors import InputError
from ..named.headers import plain
from ..named.records import by_row, counted, shown
from . import limits
from .arrays import VERSION_KEY, check_version, ids_as_text
from .cells import filled_length, is_number, padded
from .source import Source, count_of, parsed_as
from .text import BLANKS, DELIMITERS, SPACES, Lines, Row, TextFile

BLOCK_SIZE = 2**22
SEPARATOR = "\x1f"
"""Between the cells of a tidied row, whatever the file's own delimiter and quotes."""
BREAK = "\v"
"""A line break inside a cell. JSON's lists and objects get one too, so that none passes for an id."""

_SAMPLE_ROWS = 200
_SPELLINGS = {"None": "", "True": "1", "False": "0"}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Blocks = Iterator[list[pa.Array]]


class Table:
    """`names` is empty where a column has none, and `sample` has each column's first cells."""

    is_spreadsheet = False

    def __init__(self, source: Source, layout: str, table: pa.Table) -> None:
        if not len(table):
            raise source.empty()
        self.source, self.layout, self.names, self.types = source, layout, table.column_names, table.schema
        self._columns = [_spark_vectors_as_lists(column, source) for column in table.columns]
        first = (column[:_SAMPLE_ROWS].to_pylist() for column in self._columns)
        self.sample = [[_SPELLINGS.get(str(value), str(value)) for value in cells] for cells in first]

    def blocks(self, texts: list[int], numbers: list[int], dtype: str = "float64") -> Blocks:
        """Some columns as text or lists, and then some as floats. Text is parsed to `dtype`."""
        with parsed_as("ids and numbers", self.source.name):
            floats = [as_floats(self._columns[c].combine_chunks()) for c in numbers]
            block = [*(self._as_text(self._columns[c].combine_chunks()) for c in texts), *floats]
        yield block

    def _as_text(self, column: pa.Array) -> pa.Array:
        if pa.types.is_nested(column.type):
            return column
        if pa.types.is_integer(column.type) or "string" in str(column.type):
            return column.cast(pa.large_string()).fill_null("")
        return pa.array(ids_as_text(column.to_pylist(), self.source.name))  # Arrow would spell 1.0 as 1.

    def locate(self, row: int) -> str:
        return by_row(row)

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.source.name}, {self.locate(row)}: {cause}")


class TextTable(Table):
    """Arrow parses `rows`: a line's number with its cells joined by SEPARATOR, or with a run of lines."""

    def __init__(self, source: Source, layout: str, names: list[str], body: list[Row], rows: Lines) -> None:
        self.source, self.layout, self.names, self.delimiter = source, layout, names, SEPARATOR
        cells = zip(*(padded(row.cells, len(names)) for row in body), strict=True)
        self.sample = [list(column) for column in cells]
        self._rows, self._lines, self._decimal_mark, self.types = rows, array("q"), "", None

    def locate(self, row: int) -> str:
        return self.source.place(self._lines[row])

    def blocks(self, texts: list[int], numbers: list[int], dtype: str = "float64") -> Blocks:
        types = {str(c): pa.string() for c in texts} | {str(c): pa.type_for_alias(dtype) for c in numbers}
        for is_run, rows in groupby(self._rows, lambda row: "\n" in row[1]):
            separator = self.delimiter if is_run else SEPARATOR
            while block := self._next_block(rows):
                if numbers and not self._decimal_mark:
                    self._find_decimal_mark(block, separator, numbers)
                parsed = self._parsed(block.encode(), separator, types, threads=len(block) > BLOCK_SIZE)
                columns = parsed.combine_chunks().to_batches()[0].columns
                yield [*map(pc.ascii_trim_whitespace, columns[: len(texts)]), *columns[len(texts) :]]

    def _next_block(self, rows: Lines) -> str:
        block, size, self._first = [], 0, len(self._lines)
        for number, row in rows:
            self._lines.extend(range(number, number + 1 + ("\n" in row and count_of("\n", row))))
            block.append(row)
            if (size := size + len(row)) > BLOCK_SIZE:
                break
        return "\n".join([*block, ""])

    def _parsed(self, data: bytes, separator: str, types: dict, threads: bool) -> pa.Table:
        names, size = list(map(str, range(len(self.names)))), BLOCK_SIZE // 4 if threads else len(data)
        wanted = {"column_types": types, "include_columns": list(types)}
        try:
            return csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=threads, block_size=size, column_names=names),
                csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
                csv.ConvertOptions(**wanted, null_values=[], decimal_point=self._decimal_mark or "."),
            )
        except pa.ArrowInvalid as error:
            if threads:  # Only in one piece does Arrow count rows, and take a line of any length.
                return self._parsed(data, separator, types, threads=False)
            fault = re.search(r"Row #(\d+): (?:.*?invalid value '(.*)'$)?", str(error), re.DOTALL)
            row, cell = (int(fault[1]) - 1, fault[2]) if fault else (0, None)
            raise self.error(self._first + row, f"{_fault_of(cell)}. Correct or remove the row.") from error

    def _find_decimal_mark(self, block: str, separator: str, numbers: list[int]) -> None:
        """The first number that has a mark sets it, unless all such numbers could be thousands."""
        lines = block.split("\n") if "." in block or (separator != "," and "," in block) else []
        rows = enumerate((line.split(separator) for line in lines), self._first)
        cells = ((at, row[c].strip()) for at, row in rows for c in numbers if c < len(row))
        found = list(islice(((at, c) for at, c in cells if ("." in c or "," in c) and is_number(c)), 1000))
        if not found:
            return
        row, cell = found[0]
        self._decimal_mark = "," if "," in cell else "."
        if all(_THOUSANDS.fullmatch(cell) for _, cell in found):
            if self.layout.startswith(DELIMITERS[";"]):
                self.source.note(f"read {shown(cell)} as a decimal, not as thousands")
            elif "," in cell:
                cause = f"the comma in {shown(cell)} could mark decimals or thousands"
                raise self.error(row, f"{cause}. Save the numbers with a decimal point and no other mark.")


def _fault_of(cell: str | None) -> str:
    if cell is None:
        return "this row has too many or too few cells"
    if is_number(cell):
        return f"{shown(cell)} has another decimal mark than earlier numbers, or is too large"
    return f"{shown(cell)} is not a number" if cell else "a number is missing"


def delimited_table(
    text: TextFile,
    header: Row | None,
    body: list[Row],
    names: list[str] | None = None,
    mend: Callable[[list[str]], list[str]] | None = None,
    remedy: str = "",
) -> TextTable:
    """The rows from `body` on. `mend` may give a row of another length the right one."""
    names = names or column_names(header, body, text.source)
    width, delimiter = len(names), text.delimiter

    # Each part of a folder has the header, and so has each of several files that were joined.
    repeats = header and (len(text.source.parts) > 1 or not all(map(is_number, header.cells)))
    repeated = next(text.lines(header.line))[1] if header and repeats else "\0"
    marks, odd_start = [*'"#%[{\t\ufeff'.replace(delimiter, ""), repeated], re.compile(rf"\n[\s{delimiter}]")

    def as_run(numbers: range, block: str) -> str | None:
        """A block whose lines need no tidying."""
        if numbers[0] < body[0].line or delimiter == "::" or any(mark in block for mark in marks):
            return None
        block = block.replace(f"{delimiter}\n", "\n")[:-1] if block.endswith(delimiter) else block
        even = count_of(delimiter, block) == (width - 1) * len(numbers)
        return block if even and "\n" in block and not odd_start.search(f"\n{block}\n") else None

    def tidied() -> Lines:
        for number, line in (lines := text.lines(body[0].line, as_run)):
            if "\n" in line:
                yield number, line
                continue
            row = line.removesuffix(delimiter).replace(delimiter, SEPARATOR)
            odd = '"' in row or "\t" in row or row[:1] in SEPARATOR or (delimiter == SPACES and "  " in line)
            if odd or row.count(SEPARATOR) != width - 1:
                cells = text.split(number, line, lines)
                if not any(cells):
                    continue
                cells = mend(cells) if mend and len(cells) != width else cells
                if line != repeated and (len(cells) < width or any(cells[width:])):
                    count = f"{counted(len(cells), 'cell')} where {width:,} are expected"
                    raise text.source.fault(f"this row has {count}. Correct or remove it{remedy}.", number)
                row = SEPARATOR.join(cells[:width]).replace("\n", BREAK)
            if line != repeated:
                yield number, row

    layout = f"{DELIMITERS[delimiter]}, " + (f"header on line {header.line}" if header else "no header")
    table = TextTable(text.source, layout, names, body, tidied())
    table.delimiter = delimiter
    table.is_spreadsheet = delimiter != SPACES
    return table


def usual_width(rows: list[Row], source: Source) -> int:
    """The number of cells in most rows, without trailing columns that are always empty."""
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    width = max(filled_length(row.cells) for row in rows if len(row.cells) == usual)
    limits.check_columns(width, f"{source.name}, {source.place(rows[0].line)}")
    return width


def column_names(header: Row | None, body: list[Row], source: Source) -> list[str]:
    width = usual_width(body, source)
    if header is None:
        return [""] * width
    names = header.cells[: filled_length(header.cells)]
    # R names every column but that of the row labels.
    if len(header.cells) == width - 1 and names[0] and len({row.cells[0] for row in body}) == len(body):
        return ["", *padded(names, width - 1)]
    if len(header.cells) < width or len(names) > max(len(row.cells) for row in body):
        cause = f"the rows have {counted(width, 'cell')}, but the header on line {header.line} has"
        raise source.fault(f"{cause} {len(names)}. Quote any cell that holds the delimiter.", body[0].line)
    return padded(names, max(width, len(names)))


def json_lines_table(source: Source) -> TextTable:
    """Numbers stay as they are spelled until a column is known to hold numbers, so no id is rounded."""

    def records() -> Iterator[tuple[int, dict]]:
        for number, line in source.lines():
            with parsed_as("JSON Lines, one object on each line", f"{source.name}, {source.place(number)}"):
                record = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
                record = dict(enumerate(record)) if isinstance(record, list) else {**record}
            yield number, record

    def cells_of(number: int, record: dict) -> list[str]:
        if late := record.keys() - keys:
            raise source.fault(f"has the key {shown(late.pop())}, which the first lines lack.", number)
        return [_as_cell(record.get(key)) for key in keys]

    first = list(islice(records(), _SAMPLE_ROWS))
    keys = dict.fromkeys(key for _, record in first for key in record)
    limits.check_columns(len(keys), source.name)
    body = [Row(number, cells_of(number, record)) for number, record in first]
    rows = ((number, SEPARATOR.join(cells_of(number, record))) for number, record in records())
    return TextTable(source, "JSON Lines", [key if isinstance(key, str) else "" for key in keys], body, rows)


def _as_cell(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = f"[\n{','.join(value)}]"
    elif isinstance(value, list | dict):
        value = json.dumps(value, indent=0)
    text = "" if value is None else str(value).strip(BLANKS)
    return text.replace("\n", BREAK).replace("\r", BREAK).encode(errors="backslashreplace").decode()


def parquet_table(source: Source) -> Table:
    with parsed_as("Parquet", source.name):
        parts = [_load_parquet(part, source.name) for part in source.parts]
        table = pa.concat_tables(parts, promote_options="permissive")
        for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, str):
                table = table.drop_columns(index).add_column(0, index, table[index])
            elif labels := _range_index(parts):
                table = table.add_column(0, "index", [labels])
        return Table(source, "Parquet", table)


def _range_index(parts: list[pa.Table]) -> list[int]:
    """pandas keeps it as metadata: a part's own range, or the whole table's. Empty if it counts rows."""
    indices = [i for part in parts for i in (part.schema.pandas_metadata or {}).get("index_columns", [])]
    ranges = [range(i["start"], i["stop"], i["step"]) for i in indices if isinstance(i, dict)]
    labels = list(ranges[0] if len(ranges[0]) == (count := sum(map(len, parts))) else chain(*ranges))
    counts = labels == [*range(count)] or all(r == range(len(r)) for r in ranges)
    return labels if len(labels) == count and not counts else []


def _load_parquet(part: Path, name: str) -> pa.Table:
    with open(part, "rb") as stream:
        file = pq.ParquetFile(stream)
        limits.check_columns(file.metadata.num_columns, name)
        groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        chunks = [group.column(column) for group in groups for column in range(group.num_columns)]
        unpacked = sum(max(4 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
        limits.check_loaded(unpacked, stream.seek(0, 2), name)
        version = (file.schema_arrow.metadata or {}).get(VERSION_KEY.encode())
        check_version(version and version.decode(), name)
        return file.read()


def as_floats(column: pa.Array) -> pa.Array:
    return column if pa.types.is_floating(column.type) else column.cast(pa.float64(), safe=False)


def _spark_vectors_as_lists(column: pa.ChunkedArray, source: Source) -> pa.ChunkedArray:
    """Spark ML keeps a vector as a struct, whose `type` is 1 if it is dense."""
    if not pa.types.is_struct(column.type) or not {"type", "values"} <= {f.name for f in column.type}:
        return column
    if not pc.all(pc.equal(pc.struct_field(column, "type"), 1)).as_py():
        raise source.fault("holds sparse Spark vectors. Convert them with vector_to_array.")
    return pc.struct_field(column, "values")


def is_index_name(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet call a column of row labels."""
    return re.fullmatch(r"|unnamed\d+|index|indexlevel\d+", plain(name)) is not None


def find_column(choice: str, names: Sequence[str], flag: str, file: str) -> int:
    """The column that a flag gives by its name, or by its position from 1."""
    if choice.isdecimal() and 1 <= int(choice) <= len(names):
        return int(choice) - 1
    for spell in (str, plain):
        if spell(choice) and spell(choice) in (spelled := [spell(name) for name in names]):
            return spelled.index(spell(choice))
    named = f": {listed(range(len(names)), names)}" if any(names) else " and no header"
    found = counted(len(names), "column") + named
    raise InputError(f"{file}: {flag} asks for {shown(choice)}, but it has {found}.")


def listed(columns: Sequence[int], names: Sequence[str]) -> str:
    words = [shown(names[column]) if names[column] else str(column + 1) for column in columns[:6]]
    return ", ".join(words) + (f" and {len(columns) - 6:,} more" if len(columns) > 6 else "")


def checked_ids(blocks: Sequence[pa.Array], table: Table) -> pa.Array:
    if any(pa.types.is_nested(block.type) for block in blocks):
        raise table.error(0, "expected an id, but found a list. Name the right column with its flag.")
    ids = pa.chunked_array([block.cast(pa.large_string()) for block in blocks], pa.large_string())
    if (row := pc.index(ids, "").as_py()) >= 0:
        raise table.error(row, "an id is missing. Correct or remove the row.")
    if isinstance(table, TextTable) and (row := pc.index(pc.match_substring(ids, BREAK), True).as_py()) >= 0:
        raise table.error(row, "an id is a list, or runs over several lines. Look for a stray quote.")
    return ids


def encode_ends(sources: pa.ChunkedArray, targets: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct ids in order of appearance, and the [2, E] positions of the ends among them."""
    chunks = pa.chunked_array([*sources.chunks, *targets.chunks]).dictionary_encode().chunks
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks]).reshape(2, -1)
    order = pc.unique(pa.array(codes.T.ravel())).to_numpy()
    return chunks[-1].dictionary.take(order).to_pylist(), np.argsort(order)[codes]
