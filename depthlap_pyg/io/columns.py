"""What tables of vectors and of edges share: columns by name, and columns of ids."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..named.headers import plain
from ..named.records import counted, shown
from .tables import BREAK, Table, TextTable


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
