"""Which column of a table holds the ids, and which the vector."""

import re
from collections import Counter

from ..errors import InputError
from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions
from .columns import find_column, is_counter, is_index_name, listed
from .numbers import is_integer, is_number, mostly_numbers, to_number
from .source import Source

_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})")


def choose_vector_columns(
    names: list[str], sample: list[list[str]], numeric: list[bool], source: Source, options: VectorOptions
) -> tuple[int | None, list[int]]:
    """Return the column of ids, if any, and those of the vector. `sample` has some cells of each column."""
    family = _numbered_family(names, numeric)
    if options.id_column is None:
        id_column = _guess_id_column(names, sample, numeric, family, source, options.id_flag)
    elif options.without_ids:
        id_column = None
    else:
        id_column = find_column(options.id_column, names, options.id_flag, source.name)

    others = [column for column in range(len(names)) if column != id_column]
    if any(names):
        others = [c for c in others if not (is_index_name(names[c]) and all(map(is_integer, sample[c])))]
        family |= {c for c in others if family and numeric[c] and not _is_word(names[c])}
    elif id_column == 1 and is_counter(sample[0]):
        others.remove(0)
    # A numbered column stays even if it is broken, so that its first bad cell is reported.
    values = [c for c in others if c in family or (numeric[c] and (options.features or not family))]
    if not any(names) and values:
        values = [
            c for c in others if c <= values[-1] or not any(sample[c]) or any(map(is_number, sample[c]))
        ]
    if not values:
        raise InputError(f"{source.name}: has no columns of numbers. Is it the table of vectors?")
    if ignored := sorted(set(others) - set(values)):
        source.notes.append(f"ignored column {listed(ignored, names)}: not part of the vector")
    for column in dict.fromkeys([values[0], values[-1]]):
        odd = len(set(sample[column])) > 1 and _whole_beside_decimals(
            sample[column], sample[values[len(values) // 2]]
        )
        if odd and column not in family and not options.features:
            source.notes.append(
                f"took column {listed([column], names)} for part of the vector, though it holds whole "
                "numbers; remove it if it is a count or a label"
            )
    return id_column, _in_order_of_names(values, names, source)


def _is_word(name: str) -> bool:
    """Such as label or count. A column with no name, or a garbled number for one, is still a coordinate."""
    return plain(name).isalpha()


def _in_order_of_names(values: list[int], names: list[str], source: Source) -> list[int]:
    """Put x_0, x_1, x_10, x_2 back in order: the output calls its third column x_2."""
    parts = {column: _NUMBERED.fullmatch(plain(names[column])) for column in values}
    numbers = {column: int(part[2]) for column, part in parts.items() if part}
    if len(numbers) < len(values) or len({part[1] for part in parts.values() if part}) > 1:
        return values
    ordered = sorted(values, key=numbers.__getitem__)
    if ordered != values:
        source.notes.append(f"put the columns in the order of their numbers: {listed(ordered, names)}")
    return ordered


def _numbered_family(names: list[str], numeric: list[bool]) -> set[int]:
    """The columns named like x_0, x_1, ..., where most columns of numbers are."""
    stems = [match[1] if (match := _NUMBERED.fullmatch(plain(name))) else None for name in names]
    counts = Counter(stem for stem in stems if stem not in (None, "unnamed", "indexlevel"))
    family = {column for column, stem in enumerate(stems) if counts[stem] > 1}
    return family if 2 * len(family) >= sum(numeric) else set()


def _guess_id_column(
    names: list[str],
    sample: list[list[str]],
    numeric: list[bool],
    family: set[int],
    source: Source,
    flag: str,
) -> int | None:
    named = [column for column, name in enumerate(names) if is_id_name(name)]
    if len(named) == 1:
        return named[0]
    if any(names):
        index = is_index_name(names[0])
    else:
        index = len(names) > 2 and (not numeric[1] or _numbers_the_nodes(sample[1], sample[-1]))
    first = 1 if index and len(names) > 1 and is_counter(sample[0]) else 0
    spare = [c for c, name in enumerate(names) if c not in family and not is_index_name(name)]
    candidates = [*named, first, *(c for c in spare if not numeric[c] or plain(names[c]).endswith("id")), 0]
    for column in candidates:
        cells = sample[column]
        distinct = 2 * len(set(cells)) > len(cells)
        if column in named or (not numeric[column] and (distinct or column == 0)):
            break
        if distinct and _could_be_ids(cells, column in family, sample[-1]):
            break
    else:
        if not any(names):
            source.notes.append(f"found no column of ids, so rows are numbered (see {flag})")
        return None
    if column or named or (numeric[column] and not index):
        source.notes.append(f"took column {listed([column], names)} for the ids (see {flag})")
    return column


def _numbers_the_nodes(cells: list[str], last_column: list[str]) -> bool:
    return len(set(cells)) == len(cells) > 2 and _whole_beside_decimals(cells, last_column)


def _whole_beside_decimals(cells: list[str], other: list[str]) -> bool:
    return all(map(is_integer, cells)) and mostly_numbers(other) and not any(map(is_integer, other))


def _could_be_ids(cells: list[str], numbered: bool, last_column: list[str]) -> bool:
    """Whole numbers, or names among numbers. A vector's own first column is neither."""
    numbers = list(filter(is_number, cells))
    if not numbers:
        return False
    if all(map(is_integer, numbers)):
        return not numbered or (mostly_numbers(last_column) and not all(map(is_integer, last_column)))
    whole = all(to_number(cell).is_integer() for cell in numbers)
    return whole and not numbered and len(set(cells)) == len(cells) > 2
