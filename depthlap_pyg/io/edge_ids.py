"""The ids at the ends of a table's edges: numbered, and spelled as the table of vectors spells them."""

from collections.abc import Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..named.records import EdgeOptions, shown
from .cells import SPREADSHEET_ERRORS, is_decimal, is_integer, to_number
from .formulas import unescaped
from .tables import Table

_LARGEST_EXACT_FLOAT = 2**53
_ROUNDED_BY_SPREADSHEET = "E+"
"""A spreadsheet saves a long number as 1.23457E+11, which is no longer the id that it was."""


def numbered_ends(
    sources: pa.ChunkedArray,
    targets: pa.ChunkedArray,
    table: Table,
    options: EdgeOptions,
    ends_are_sure: bool,
) -> tuple[list[str], np.ndarray]:
    """Return the distinct ids in order of appearance, and the [2, E] positions of the ends among them.

    `ends_are_sure` is False if one of the two columns might hold weights, and so must not be made to fit.
    """
    encoded = pa.chunked_array([*sources.chunks, *targets.chunks]).dictionary_encode()
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks]).reshape(2, -1)
    codes_in_order = pc.unique(pa.array(codes.T.ravel())).to_numpy()
    distinct = encoded.chunks[-1].dictionary.take(codes_in_order)
    position_of_code = np.argsort(codes_in_order)
    index = position_of_code[codes]

    ids = distinct.to_pylist()
    meant = ids
    if table.is_spreadsheet:
        _check_no_failed_formula(distinct, index, table, options.known)
        meant = unescaped(ids, options.known)
    # A stream respells the ids of its batches itself.
    if not options.like and pc.any(pc.match_substring(distinct, ".")).as_py():
        meant = _as_whole_numbers(meant, table, options.known, ends_are_sure)
    if meant == ids:
        return ids, index
    # The file may have spelled one node in two ways.
    position = {name: at for at, name in enumerate(dict.fromkeys(meant))}
    return list(position), np.array([position[name] for name in meant])[index]


def _check_no_failed_formula(ids: pa.Array, index: np.ndarray, table: Table, known: Set[str]) -> None:
    """Refuse an id such as #N/A, which would join all the failed lookups in one node. `index` is [2, E]."""
    errors = pa.array([error for error in SPREADSHEET_ERRORS if error not in known], ids.type)
    position = pc.is_in(ids, errors).index(True).as_py()
    if position >= 0:
        row = int((index == position).any(axis=0).argmax())
        cause = f"{shown(ids[position].as_py())} is a spreadsheet's error, and no id"
        raise table.error(row, f"{cause}. Correct or remove the row.")


def _as_whole_numbers(ids: list[str], table: Table, known: Set[str], ends_are_sure: bool) -> list[str]:
    """Return 5.0 as 5 if the `known` ids are whole numbers.

    `savetxt` writes so, as does pandas after a gap.
    """
    if not known or not all(map(is_integer, known)):
        return ids
    if not ends_are_sure and any(map(is_integer, ids)):
        return ids
    whole = {}
    for name in filter(is_decimal, ids):
        number = to_number(name)
        if not number.is_integer() or abs(number) >= _LARGEST_EXACT_FLOAT or _ROUNDED_BY_SPREADSHEET in name:
            return ids
        whole[name] = str(int(number))
    if whole:
        table.source.note("read ids such as 5.0 as 5, since the table's are whole numbers")
    return [whole.get(name, name) for name in ids]
