"""JSON Lines as a table: an object on each line, or a list, whose items are columns without names."""

import json
from collections.abc import Iterator
from itertools import islice

from ..named.records import shown
from . import limits
from .delimiters import BLANKS
from .source import Source, parsed_as
from .tables import SAMPLED_ROWS
from .text import Row
from .text_tables import BREAK, SEPARATOR, TextTable

_Record = dict[str | int, object]


def json_lines_table(source: Source) -> TextTable:
    """Return the table whose columns are the keys that the first lines have."""
    first_records = list(islice(_records(source), SAMPLED_ROWS))
    keys = dict.fromkeys(key for _, record in first_records for key in record)
    limits.check_columns(len(keys), source.name)

    def cells_of(number: int, record: _Record) -> list[str]:
        late_keys = record.keys() - keys
        if late_keys:
            raise source.fault(f"has the key {shown(late_keys.pop())}, which the first lines lack.", number)
        return [_as_cell(record.get(key)) for key in keys]

    names = [key if isinstance(key, str) else "" for key in keys]
    body = [Row(number, cells_of(number, record)) for number, record in first_records]
    rows = ((number, SEPARATOR.join(cells_of(number, record))) for number, record in _records(source))
    return TextTable(source, "JSON Lines", names, body, rows)


def _records(source: Source) -> Iterator[tuple[int, _Record]]:
    """Yield each line's number and its object. Numbers stay as they are spelled, so that no id is rounded."""
    for number, line in source.lines():
        with parsed_as("JSON Lines, one object on each line", f"{source.name}, {source.place(number)}"):
            value = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
            record = dict(enumerate(value)) if isinstance(value, list) else {**value}
        yield number, record


def _as_cell(value: object) -> str:
    """Return a JSON value as the text of a cell. A list or an object gets a `BREAK` in it."""
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        text = f"[\n{','.join(value)}]"
    elif isinstance(value, list | dict):
        text = json.dumps(value, indent=0)
    else:
        text = str(value).strip(BLANKS)
    on_one_line = text.replace("\n", BREAK).replace("\r", BREAK)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    return on_one_line.encode(errors="backslashreplace").decode()
