"""A table of columns as vectors: the numbers of its chosen columns, and its ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..named.records import VectorOptions, Vectors
from . import limits
from .cells import TYPESET_MINUS_SIGNS, is_number, mostly_lists
from .digits import TextNumbers
from .forms import Form, Role, Schema
from .formulas import unescaped
from .source import parsed_as
from .tables import Table, as_floats, listed
from .vector_choice import VectorColumns, choose_columns

_AROUND_LIST = r"^\w*\(?[\[{(]+|np\.\w+\(|[\]}].*$|\)"
"""A pattern for the brackets of a list, and for what NumPy and torch print around it and its numbers."""
_LIST_DELIMITERS = ";|,"


class _StoredNumbers:
    """Collects blocks of rows, in `dtype` if one is given and otherwise in their own."""

    digits = None

    def __init__(self, dtype: type[np.floating] | None) -> None:
        self._bytes = bytearray()  # It grows in place, whereas joining blocks needs the table twice.
        self._dtype = dtype

    def add(self, rows: np.ndarray) -> None:
        self._dtype = self._dtype or rows.dtype.type
        with np.errstate(over="ignore"):  # Infinity is refused later, with its line.
            self._bytes += rows.astype(self._dtype, copy=False).tobytes()

    def table(self, width: int) -> np.ndarray:
        """Return all the rows, [N, width]."""
        return np.frombuffer(self._bytes, self._dtype).reshape(-1, width)


def vectors_from(table: Table, options: VectorOptions, fixed: VectorColumns | None = None) -> Vectors:
    """Read the ids and the vectors of a table. `fixed` says where they are, if the format settles that."""
    columns = fixed or choose_columns(table, options)
    is_list = len(columns.vector) == 1 and mostly_lists(table.sample[columns.vector[0]])
    numbers: _StoredNumbers | TextNumbers
    if options.features:
        numbers = _StoredNumbers(np.float32)  # Features are never written back.
    elif table.types:
        numbers = _StoredNumbers(None)
    else:
        numbers = TextNumbers()

    id_columns = [] if columns.id is None else [columns.id]
    if is_list:
        blocks = table.blocks(id_columns + columns.vector, [])
    else:
        blocks = table.blocks(id_columns, columns.vector, "float32" if options.features else "float64")
    id_blocks = []
    num_rows = 0
    width = None
    for block in blocks:
        id_blocks += block.texts[: len(id_columns)]
        if is_list:
            rows = _from_lists(block.texts[-1], table, num_rows, width)
        else:
            rows = np.array([column.to_numpy(zero_copy_only=False) for column in block.numbers]).T
        numbers.add(rows)
        num_rows += len(rows)
        width = rows.shape[1]
    if not width:
        raise table.source.fault("holds no vectors.")
    x = numbers.table(width)

    ids = None
    if id_columns:
        ids = table.checked_ids(id_blocks).to_pylist()
        ids = unescaped(ids) if table.is_spreadsheet else ids
        _check_no_totals(ids, x, table)
    ignored = [column for column in range(len(table.names)) if column not in {columns.id, *columns.vector}]
    if ignored and not fixed:
        table.source.note(f"ignored column {listed(ignored, table.names)} (see {options.columns_flag})")
    form = Form(schema=_schema_of(table, columns, is_list))
    if numbers.digits:
        form["digits"] = numbers.digits
    return Vectors(ids, x, table.source.name, table.layout, locate=table.locate, form=dict(form))


def _check_no_totals(ids: list[str], x: np.ndarray, table: Table) -> None:
    """Refuse an [N, D] table whose last row is a spreadsheet's sum of the others."""
    if len(ids) > 2 and ids[-1].casefold() in ("total", "sum"):
        totals = x[:-1].sum(axis=0)
        if np.allclose(totals, x[-1], rtol=1e-3, atol=1e-3):
            raise table.error(len(ids) - 1, "this row holds the totals of the others. Remove it.")


def _schema_of(table: Table, columns: VectorColumns, is_list: bool) -> Schema:
    """Describe the columns of ids and vectors, so that --keep-schema can write them again."""
    roles: dict[int, Role] = {} if columns.id is None else {columns.id: "id"}
    for place, column in enumerate(columns.vector):
        roles[column] = "vector" if is_list else place
    kept = sorted(roles)
    names = [table.names[column] for column in kept]
    schema = Schema(names=unescaped(names) if table.is_spreadsheet else names, roles=[roles[c] for c in kept])
    if table.types:
        types = pa.schema([table.types[column] for column in kept], table.types.metadata)
        schema["types"] = bytes(types.serialize()).hex()
    return schema


def _from_lists(cells: pa.Array, table: Table, first_row: int, width: int | None) -> np.ndarray:
    """Return a block's N cells, each a list or its text, as [N, width] floats.

    `first_row` is the block's place in the table. The first block has no `width`, and sets it.
    """
    lists = cells if pa.types.is_nested(cells.type) else _split_lists(cells)
    with parsed_as("lists of numbers", table.source.name):
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        items = pc.list_flatten(lists)
    width = width or int(np.median(lengths))
    limits.check_columns(width, table.source.name)
    odd_rows = np.flatnonzero(lengths != width)
    if len(odd_rows):
        row = int(odd_rows[0])
        cause = f"the vector has {lengths[row]} numbers where {width} are expected."
        raise table.error(first_row + row, cause)
    if "string" in str(items.type):
        items = pc.ascii_trim_whitespace(items)
    try:
        numbers = as_floats(items)
    except pa.ArrowException:
        texts = [str(item) for item in items.to_pylist()]
        position = next((at for at, text in enumerate(texts) if not is_number(text)), 0)
        text = texts[position]
        cause = "the list was shortened for printing" if text == "..." else f"{text!r} is not a number"
        row = first_row + position // width
        raise table.error(row, f"{cause}. Save each vector as a JSON list.") from None
    return numbers.to_numpy(zero_copy_only=False).reshape(len(lengths), width)


def _split_lists(cells: pa.Array) -> pa.ListArray:
    """Split cells such as "[0.5, -1]", "tensor([0.5, -1])" or "0.5;-1" into the texts of their numbers."""
    inner = pc.replace_substring_regex(cells, _AROUND_LIST, "")
    if not pc.all(pc.string_is_ascii(inner)).as_py():
        inner = pc.replace_substring_regex(inner, f"[{TYPESET_MINUS_SIGNS}]", "-")
    inner = pc.ascii_trim_whitespace(inner)
    for delimiter in _LIST_DELIMITERS:
        if pc.any(pc.match_substring(inner, delimiter)).as_py():
            return pc.split_pattern(inner, delimiter)
    return pc.ascii_split_whitespace(inner)
