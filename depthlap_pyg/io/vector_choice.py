"""Which column of a table holds the ids, and which hold the vector.

Where that is in doubt, a flag must say.
"""

import re
from collections import Counter
from typing import NamedTuple

from ..named.headers import is_id_name, plain
from ..named.records import VectorOptions
from .cells import is_counter, is_decimal, is_integer, is_number, mostly_lists, mostly_numbers, to_number
from .tables import Table, find_column, is_index_name, listed

_NUMBERED_NAME = re.compile(r"(?P<stem>\D*)(?P<number>[0-9]{1,9})")
_PROPERTY = re.compile(r"(in|out)?degree|score|label|class|count|pagerank|weight|cluster|community|year|norm")
"""Matches the names of columns that say something about a node, and are neither its id nor its vector."""
_NESTED = re.compile(r"""[\[{(].*\d.*,.*\d|b['"].*\\x""")
"""Matches the start of a cell that holds several numbers in some structure, or bytes."""
_CELLS_FOR_NESTED = 20
_ROWS_FOR_WHOLE_NUMBERS = 8
"""In fewer rows, a vector's column may hold nothing but 0 and 1 by chance."""


class VectorColumns(NamedTuple):
    id: int | None
    vector: list[int]
    """A column for each number, in the vector's order, or one column that holds lists."""


def choose_columns(table: Table, options: VectorOptions) -> VectorColumns:
    """Return the columns that the flags name, and where they name none, those that the sample shows."""
    if options.columns:
        vector = _flagged_columns(options.columns, table, options.columns_flag)
        id_column = _ColumnGuess(table, options, strays=set()).id_column(taken=vector)
        if id_column in vector:
            raise table.source.fault(f"{options.columns_flag} includes the column of ids.")
        return VectorColumns(id_column, vector)
    guess = _ColumnGuess(table, options, table.stray_columns(options.columns_flag))
    id_column = guess.id_column(taken=guess.lists)
    return VectorColumns(id_column, guess.vector_columns(id_column))


def _flagged_columns(choice: str, table: Table, flag: str) -> list[int]:
    """Return the columns of a choice such as "x,y" or "3..130", each once."""
    columns: list[int] = []
    for run in choice.split(","):
        ends = [find_column(end.strip(), table.names, flag, table.source.name) for end in run.split("..")]
        columns += range(min(ends), max(ends) + 1)
    return list(dict.fromkeys(columns))


class _ColumnGuess:
    """What the names and the sample of a table's columns suggest. The `strays` are left out of account."""

    def __init__(self, table: Table, options: VectorOptions, strays: set[int]) -> None:
        self._table = table
        self._options = options
        width = len(table.names) - len(strays)  # They are the last columns.
        self._names = table.names[:width]
        self._sample = table.sample[:width]
        self._plain_names = [plain(name) for name in self._names]
        self._has_header = any(self._names)
        self._is_numeric = [mostly_numbers(cells) for cells in self._sample]
        self._numbered = self._numbered_columns()
        self.lists = self._columns_of_lists()

    def _numbered_columns(self) -> set[int]:
        """Return the columns that are named like x_0 and x_1, if they make up half of those with numbers."""
        stems = {}
        for column, name in enumerate(self._plain_names):
            parts = _NUMBERED_NAME.fullmatch(name)
            if parts and not is_index_name(name):
                stems[column] = parts["stem"]
        uses = Counter(stems.values())
        numbered = {column for column, stem in stems.items() if uses[stem] > 1}
        return numbered if 2 * len(numbered) >= sum(self._is_numeric) else set()

    def _columns_of_lists(self) -> list[int]:
        """Return the columns whose cells are lists of numbers, but not a first one of ids such as (0, 1)."""
        lists = [c for c, cells in enumerate(self._sample) if not self._is_numeric[c] and mostly_lists(cells)]
        if 0 in lists and len(self._names) > 1 and self._sample[0][0].startswith("("):
            lists.remove(0)
        return lists

    def id_column(self, taken: list[int]) -> int | None:
        """Return the column of ids, which is not one of those `taken` unless a flag or its name says so."""
        options = self._options
        source = self._table.source
        if options.without_ids:
            return None
        if options.id_column is not None:
            return find_column(options.id_column, self._table.names, options.id_flag, source.name)
        named = [column for column, name in enumerate(self._names) if is_id_name(name)]
        if len(named) == 1:
            return named[0]

        candidates = [column for column in named if column not in taken]
        candidates += [c for c in self._places_for_ids() if c not in taken and self._holds_ids(c)]
        if not candidates:
            if not self._has_header:
                source.note(f"found no column of ids, so rows are numbered (see {options.id_flag})")
            return None
        column = candidates[0]
        is_obvious = column == 0 and not named and (not self._is_numeric[0] or self._may_start_with_index())
        if not is_obvious:
            source.note(f"took column {listed([column], self._names)} for the ids (see {options.id_flag})")
        return column

    def _places_for_ids(self) -> list[int]:
        """Return the columns in which to look for ids, the likeliest first."""
        counts_rows = len(self._names) > 1 and self._may_start_with_index() and is_counter(self._sample[0])
        first_after_index = 1 if counts_rows else 0
        likely = [
            column
            for column, name in enumerate(self._plain_names)
            if column not in self._numbered
            and not is_index_name(name)
            and (not self._is_numeric[column] or name.endswith("id"))
        ]
        return [first_after_index, *likely, 0]

    def _may_start_with_index(self) -> bool:
        """Tell whether the first column is named as an index is or, without a header, is followed by ids."""
        if self._has_header:
            return is_index_name(self._names[0])
        if len(self._names) <= 2:
            return False
        second = self._sample[1]
        all_differ = len(set(second)) == len(second) > 2
        return not self._is_numeric[1] or (all_differ and _whole_beside_decimals(second, self._sample[-1]))

    def _holds_ids(self, column: int) -> bool:
        """Tell whether a column's cells could be ids: text or whole numbers that mostly differ."""
        cells = self._sample[column]
        is_property = _PROPERTY.fullmatch(self._plain_names[column].removeprefix("label"))
        mostly_differ = 2 * len(set(cells)) > len(cells) and not is_property
        if not self._is_numeric[column]:
            return mostly_differ or column == 0
        return mostly_differ and _are_numeric_ids(cells, column in self._numbered, self._sample[-1])

    def vector_columns(self, id_column: int | None) -> list[int]:
        """Return the columns of the vector, or refuse if the sample leaves them in doubt."""
        source = self._table.source
        others = [c for c in range(len(self._names)) if c != id_column and not self._is_index(c, id_column)]
        if self._numbered:
            # A name such as x_3.1 or dim 4b is numbered too, if others plainly are.
            with_digits = [column for column in others if not self._plain_names[column].isalpha()]
            self._numbered.update(column for column in with_digits if self._is_numeric[column])
        numbers = self._columns_of_numbers(others)
        lists = [column for column in self.lists if column != id_column]
        if lists:
            doubt = self._doubt_about_lists(lists, numbers)
        else:
            doubt = self._doubt_about_numbers(numbers, others)
        if doubt:
            raise source.fault(f"{doubt}. Name the vector's columns with {self._options.columns_flag}.")
        if not lists and not numbers:
            raise source.fault("has no columns of numbers. Is it the table of vectors?")
        return lists or self._in_order_of_names(numbers)

    def _is_index(self, column: int, id_column: int | None) -> bool:
        """Tell whether a column only labels the rows with numbers."""
        cells = self._sample[column]
        if self._has_header:
            return is_index_name(self._names[column]) and all(map(is_integer, cells))
        return column == 0 and id_column == 1 and is_counter(cells)

    def _columns_of_numbers(self, others: list[int]) -> list[int]:
        """Return those of the `others` that would be the vector.

        A broken one counts, so that it is reported.
        """
        takes_all_numbers = self._options.features or not self._numbered
        numbers = [c for c in others if c in self._numbered or (self._is_numeric[c] and takes_all_numbers)]
        if self._has_header or not numbers:
            return numbers
        # Without a header, only columns of words after the last number are left out.
        return [
            column for column in others if column <= numbers[-1] or not _holds_words(self._sample[column])
        ]

    def _doubt_about_lists(self, lists: list[int], numbers: list[int]) -> str | None:
        """Say why the first column of `lists` may not be the vector, or return None if it surely is."""
        rivals = lists[1:]
        if not rivals:
            rivals = [
                c for c in numbers if c in self._numbered or (self._options.features and c not in lists)
            ]
        if not rivals:
            return None
        return f"any of the columns {listed([lists[0], *rivals], self._names)} may be the vector"

    def _doubt_about_numbers(self, numbers: list[int], others: list[int]) -> str | None:
        """Say why the columns `numbers`, among the `others`, may not be the vector, or return None."""
        names = self._names
        nested = [c for c in others if all(map(_NESTED.match, self._sample[c][:_CELLS_FOR_NESTED]))]
        if nested and not self._numbered:
            return f"column {listed(nested, names)} may hold the vector, but not as a plain list of numbers"
        if self._options.features or not numbers:
            return None

        numbered_names = [self._plain_names[column] for column in numbers if column in self._numbered]
        stems = {parts["stem"] for parts in map(_NUMBERED_NAME.fullmatch, numbered_names) if parts}
        if len(stems - {"", "unnamed"}) > 1:
            return f"has several sets of numbered columns: {', '.join(sorted(stems))}"

        left_out = sorted(set(others) - set(numbers))
        unexplained = [column for column in left_out if not _PROPERTY.fullmatch(self._plain_names[column])]
        decimals = [c for c in unexplained if self._is_numeric[c] and any(map(is_decimal, self._sample[c]))]
        if decimals:
            return f"column {listed(decimals, names)} may be part of the vector, or not"

        for column in numbers:
            if column not in self._numbered and self._may_be_property(column, numbers):
                return (
                    f"column {listed([column], names)} may be a count or a label, and no part of the vector"
                )
        return None

    def _may_be_property(self, column: int, numbers: list[int]) -> bool:
        """Tell whether `column`, one of the vector's likely columns `numbers`, may be a count or a class.

        Its name may say so. Otherwise it must be the first or the last, and have integers where others do
        not.
        """
        if _PROPERTY.fullmatch(self._plain_names[column]):
            return True
        if column not in (numbers[0], numbers[-1]):
            return False
        cells = self._sample[column]
        to_compare = numbers if len(numbers) <= 2 else [numbers[len(numbers) // 2]]
        if not any(_whole_beside_decimals(cells, self._sample[other]) for other in to_compare):
            return False
        if len(set(cells)) == 1:  # Some trainers end each vector in a constant, for a bias.
            return False
        may_be_chance = len(cells) < _ROWS_FOR_WHOLE_NUMBERS and max(map(to_number, cells)) <= 1
        return not may_be_chance

    def _in_order_of_names(self, columns: list[int]) -> list[int]:
        """Put columns named x_0, x_1, x_10, x_2 in order, since the output calls its third column x_2."""
        parts = [_NUMBERED_NAME.fullmatch(self._plain_names[column]) for column in columns]
        stems = {part["stem"] if part else None for part in parts}
        if None in stems or len(stems) > 1 or any(is_decimal(self._names[column]) for column in columns):
            return columns
        number_of = {column: int(part["number"]) for column, part in zip(columns, parts, strict=True) if part}
        ordered = sorted(columns, key=lambda column: number_of[column])
        if ordered == columns:
            return columns
        source = self._table.source
        # Numbers such as years or the ids of genes are no places in the vector.
        are_places = is_counter([str(number_of[column]) for column in ordered])
        if not are_places and not self._options.features:
            raise source.fault(
                f"the columns {listed(columns, self._names)} are not in the order of their numbers. "
                f"Give the vector's order with {self._options.columns_flag}, such as "
                f"{columns[0] + 1}..{columns[-1] + 1} for that of the file."
            )
        source.note(f"put the columns in order: {listed(ordered, self._names)}")
        return ordered


def _holds_words(cells: list[str]) -> bool:
    return any(cells) and not any(map(is_number, cells))


def _whole_beside_decimals(cells: list[str], other: list[str]) -> bool:
    """Tell whether `cells` are all integers, and the `other` column has numbers of which none is."""
    return all(map(is_integer, cells)) and mostly_numbers(other) and not any(map(is_integer, other))


def _are_numeric_ids(cells: list[str], has_numbered_name: bool, last_column: list[str]) -> bool:
    """Tell ids that are mostly numbers from the first column of a vector, by the table's `last_column`."""
    numbers = [cell for cell in cells if is_number(cell)]
    integers = [cell for cell in numbers if is_integer(cell)]
    if len(integers) == len(numbers):
        vector_has_decimals = mostly_numbers(last_column) and not all(map(is_integer, last_column))
        return vector_has_decimals or not has_numbered_name
    if has_numbered_name or len(cells) <= 2 or len(set(cells)) < len(cells):
        return False
    # Ids such as 5.0 come from a frame of floats, and an id such as 1.50 may stand among whole ones.
    all_are_whole = all(to_number(cell).is_integer() for cell in numbers)
    stand_out = 2 * len(integers) > len(numbers) and not any(map(is_integer, last_column))
    return all_are_whole or stand_out
