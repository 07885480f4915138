"""A table of columns as vectors: which column holds the ids, and which the vector."""

import re
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions, Vectors
from . import limits
from .cells import is_counter, is_decimal, is_integer, is_number, mostly_lists, mostly_numbers, to_number
from .digits import TextNumbers
from .formulas import unescaped
from .source import parsed_as
from .tables import Table, as_floats, checked_ids, find_column, is_index_name, listed

_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})")
_PROPERTY = re.compile(r"(in|out)?degree|score|label|class|count|pagerank|weight|cluster|community|year|norm")
_NESTED = re.compile(r"""[\[{(].*\d.*,.*\d|b['"].*\\x""")


def vectors_from(table: Table, options: VectorOptions, chosen: tuple | None = None) -> Vectors:
    """`chosen` has the column of ids and those of the vector, where the format fixes them."""
    id_column, values = chosen or _choose_columns(table, options)
    texts = [] if id_column is None else [id_column]
    lists = values if len(values) == 1 and mostly_lists(table.sample[values[0]]) else []
    ids, data, count = [], bytearray(), 0  # A bytearray grows in place; joining blocks needs the table twice.
    x = np.empty((0, len(values)), np.float32)
    parsed = TextNumbers()
    is_exact_text = not table.types and not options.features
    for block in table.blocks(
        texts + lists, [] if lists else values, "float64" if is_exact_text else "float32"
    ):
        ids += block[: len(texts)]
        if lists:
            x = _from_lists(block[-1], table, count, x.shape[1] if count else None)
        else:
            x = np.array([column.to_numpy(False) for column in block[len(texts) :]]).T
        count += len(x)
        if is_exact_text:
            parsed.add(x)
            continue
        with np.errstate(over="ignore"):
            x = x if table.types else x.astype(np.float32, copy=False)
        data += x.tobytes()
    x = parsed.table(x.shape[1]) if is_exact_text else np.frombuffer(data, x.dtype).reshape(count, x.shape[1])
    names = checked_ids(ids, table).to_pylist() if texts else None
    if names and table.is_spreadsheet:
        names = unescaped(names)
    totals = names and count > 2 and names[-1].casefold() in ("total", "sum")
    if totals and np.allclose(x[:-1].sum(0), x[-1], 1e-3, 1e-3):
        raise table.error(count - 1, "this row holds the totals of the others. Remove it.")
    roles = dict.fromkeys(texts, "id") | {c: "vector" if lists else at for at, c in enumerate(values)}
    kept, header = sorted(roles), table.names
    if not chosen and (ignored := [c for c in range(len(header)) if c not in roles]):
        table.source.note(f"ignored column {listed(ignored, header)} (see {options.columns_flag})")
    schema: dict = {"names": [header[c] for c in kept], "roles": [roles[c] for c in kept]}
    if types := table.types:
        schema["types"] = bytes(pa.schema([types[c] for c in kept], types.metadata).serialize()).hex()
    if table.is_spreadsheet:
        schema["names"] = unescaped(schema["names"])
    form: dict = {"schema": schema}
    if is_exact_text and parsed.digits:
        form["digits"] = parsed.digits
    return Vectors(names, x, table.source.name, table.layout, locate=table.locate, form=form)


def _from_lists(lists: pa.Array, table: Table, first: int, width: int | None) -> np.ndarray:
    if not pa.types.is_nested(lists.type):
        lists = pc.replace_substring_regex(lists, r"^\w*\(?[\[{(]+|np\.\w+\(|[\]}].*$|\)", "")
        mark = next((mark for mark in ";|," if pc.any(pc.match_substring(lists, mark)).as_py()), None)
        lists = pc.ascii_trim_whitespace(lists)
        lists = pc.split_pattern(lists, mark) if mark else pc.ascii_split_whitespace(lists)
    with parsed_as("lists of numbers", table.source.name):
        lengths, values = pc.list_value_length(lists).fill_null(0).to_numpy(), pc.list_flatten(lists)
    width = width or int(np.median(lengths))
    limits.check_columns(width, table.source.name)
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise table.error(first + row, f"the vector has {lengths[row]} numbers where {width} are expected.")
    try:
        values = as_floats(pc.ascii_trim_whitespace(values) if "string" in str(values.type) else values)
    except pa.ArrowException:
        cells = list(map(str, values.to_pylist()))
        at, cell = next(((at, cell) for at, cell in enumerate(cells) if not is_number(cell)), (0, ""))
        cause = "the list was shortened for printing" if cell == "..." else f"{cell!r} is not a number"
        raise table.error(first + at // width, f"{cause}. Save each vector as a JSON list.") from None
    return values.to_numpy(False).reshape(len(lengths), width)


def _choose_columns(table: Table, options: VectorOptions) -> tuple[int | None, list[int]]:
    names, sample, source = table.names, table.sample, table.source
    numeric = list(map(mostly_numbers, sample))
    family = _numbered_family(names, numeric)
    values = options.columns and _named_columns(options.columns, table, options.columns_flag)
    lists = [c for c, cells in enumerate(sample) if not numeric[c] and mostly_lists(cells)]
    lists = lists[len(names) > 1 and lists[:1] == [0] and sample[0][0][:1] == "(" :]  # Ids such as (0, 1).
    id_column = None
    if options.id_column is None:
        id_column = _guess_id_column(table, numeric, family, values or lists, options.id_flag)
    elif not options.without_ids:
        id_column = find_column(options.id_column, names, options.id_flag, source.name)
    others = [c for c in range(len(names)) if c != id_column]
    if values:
        if id_column in values:
            raise source.fault(f"{options.columns_flag} includes the column of ids.")
        return id_column, values

    if any(names):
        others = [c for c in others if not (is_index_name(names[c]) and all(map(is_integer, sample[c])))]
        family |= {c for c in others if family and numeric[c] and not plain(names[c]).isalpha()}
    elif id_column == 1 and is_counter(sample[0]):
        others.remove(0)
    # A numbered column stays even if it is broken, so that its first bad cell is reported.
    values = [c for c in others if c in family or (numeric[c] and (options.features or not family))]
    if not any(names) and values:
        words = [c for c in others if any(sample[c]) and not any(map(is_number, sample[c]))]
        values = [c for c in others if c <= values[-1] or c not in words]
    lists = [c for c in lists if c != id_column]
    if doubt := _doubt(table, values, lists, family, others, options.features):
        raise source.fault(f"{doubt}. Name the vector's columns with {options.columns_flag}.")
    if not (values := lists or values):
        raise source.fault("has no columns of numbers. Is it the table of vectors?")
    return id_column, _in_order_of_names(values, table)


def _named_columns(choice: str, table: Table, flag: str) -> list[int]:
    """Columns with commas between them, or FIRST..LAST for a run of them."""
    find = partial(find_column, names=table.names, flag=flag, file=table.source.name)
    runs = ([find(end.strip()) for end in run.split("..")] for run in choice.split(","))
    return list(dict.fromkeys(column for ends in runs for column in range(min(ends), max(ends) + 1)))


def _doubt(
    table: Table, values: list[int], lists: list[int], family: set[int], others: list[int], features: bool
) -> str:
    """Why the vector's columns cannot be told safely, if so."""
    names, sample = table.names, table.sample
    if lists:
        rivals = lists[1:] or [c for c in values if c in family or (features and c not in lists)]
        return f"any of the columns {listed([lists[0], *rivals], names)} may be the vector" if rivals else ""
    if nested := [c for c in others if not family and all(map(_NESTED.match, sample[c][:20]))]:
        return f"column {listed(nested, names)} may hold the vector, but not as a plain list of numbers"
    if features or not values:
        return ""
    stems = {part[1] for c in family.intersection(values) if (part := _NUMBERED.fullmatch(plain(names[c])))}
    if len(stems - {"", "unnamed"}) > 1:
        return f"has several sets of numbered columns: {', '.join(sorted(stems))}"
    spare = [c for c in others if c not in values and not _PROPERTY.fullmatch(plain(names[c]))]
    if decimals := [c for c in spare if mostly_numbers(sample[c]) and any(map(is_decimal, sample[c]))]:
        return f"column {listed(decimals, names)} may be part of the vector, or not"
    inner = sample[values[len(values) // 2 if len(values) > 2 else 0]], sample[values[len(values) // 2]]
    for column in (c for c in values if c not in family):
        cells = sample[column]
        whole = column in (values[0], values[-1]) and any(_whole_beside_decimals(cells, c) for c in inner)
        counts = whole and len(set(cells)) > 1 and (len(cells) > 7 or max(map(to_number, cells)) > 1)
        if counts or _PROPERTY.fullmatch(plain(names[column])):
            return f"column {listed([column], names)} may be a count or a label, and no part of the vector"
    return ""


def _in_order_of_names(values: list[int], table: Table) -> list[int]:
    """Put x_0, x_1, x_10, x_2 back in order: the output calls its third column x_2."""
    parts = {column: part for column in values if (part := _NUMBERED.fullmatch(plain(table.names[column])))}
    if len(parts) < len(values) or len({part[1] for part in parts.values()}) > 1:
        return values
    ordered = sorted(values, key=lambda column: int(parts[column][2]))
    if ordered != values:
        table.source.note(f"put the columns in order: {listed(ordered, table.names)}")
    return ordered


def _numbered_family(names: list[str], numeric: list[bool]) -> set[int]:
    """The columns named like x_0, x_1, ..., where most columns of numbers are."""
    stems = [match[1] if (match := _NUMBERED.fullmatch(plain(name))) else None for name in names]
    counts = Counter(stem for stem in stems if stem not in (None, "unnamed", "indexlevel"))
    family = {column for column, stem in enumerate(stems) if counts[stem] > 1}
    return family if 2 * len(family) >= sum(numeric) else set()


def _guess_id_column(
    table: Table, numeric: list[bool], family: set[int], taken: list[int], flag: str
) -> int | None:
    names, sample, note = table.names, table.sample, table.source.note
    named = [c for c, name in enumerate(names) if is_id_name(name)]
    if len(named) == 1:
        return named[0]
    if any(names):
        index = is_index_name(names[0])
    else:
        distinct = len(names) > 2 and len(set(sample[1])) == len(sample[1]) > 2
        numbered = distinct and _whole_beside_decimals(sample[1], sample[-1])
        index = numbered or (len(names) > 2 and not numeric[1])
    first = 1 if index and len(names) > 1 and is_counter(sample[0]) else 0
    spare = [c for c, name in enumerate(names) if c not in family and not is_index_name(name)]
    likely = [c for c in spare if not numeric[c] or plain(names[c]).endswith("id")]
    for column in (c for c in [*named, first, *likely, 0] if c not in taken):
        cells = sample[column]
        is_property = _PROPERTY.fullmatch(plain(names[column]).removeprefix("label"))
        distinct = 2 * len(set(cells)) > len(cells) and not is_property
        if column in named or (not numeric[column] and (distinct or column == 0)):
            break
        if distinct and _could_be_ids(cells, column in family, sample[-1]):
            break
    else:
        if not any(names):
            note(f"found no column of ids, so rows are numbered (see {flag})")
        return None
    if column or named or (numeric[column] and not index):
        note(f"took column {listed([column], names)} for the ids (see {flag})")
    return column


def _whole_beside_decimals(cells: list[str], other: list[str]) -> bool:
    return all(map(is_integer, cells)) and mostly_numbers(other) and not any(map(is_integer, other))


def _could_be_ids(cells: list[str], numbered: bool, last_column: list[str]) -> bool:
    """Whole numbers, or names among numbers. A vector's own first column is neither."""
    numbers = list(filter(is_number, cells))
    if all(map(is_integer, numbers)):
        return not numbered or (mostly_numbers(last_column) and not all(map(is_integer, last_column)))
    whole = all(to_number(cell).is_integer() for cell in numbers)
    whole |= 2 * sum(map(is_integer, numbers)) > len(numbers) and not any(map(is_integer, last_column))
    return whole and not numbered and len(set(cells)) == len(cells) > 2
