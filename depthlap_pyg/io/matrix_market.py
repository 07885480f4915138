"""Matrix Market, by SciPy's reader.

Its entries are checked first, since SciPy reads what it can of a bad one.
"""

import io
import re
from dataclasses import replace
from typing import NamedTuple

import scipy.io
import scipy.sparse

from ..named.graphs import from_matrix
from ..named.records import EdgeOptions, NamedEdges, shown
from . import limits
from .cells import with_plain_minus
from .source import Source, parsed_as

_VALUE_OF_FIELD = {
    "pattern": "",
    "integer": r"[+-]?\d+",
    "unsigned-integer": r"\d+",
    "real": r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?",
}
_COUNT = r"\d{1,18}"


class Banner(NamedTuple):
    """The words after %%MatrixMarket on the first line."""

    kind: str
    storage: str
    """Either "coordinate", which is sparse, or "array"."""
    field: str
    """The type of the values, a key of `_VALUE_OF_FIELD`."""
    symmetry: str


def load_matrix_market(source: Source) -> tuple[scipy.sparse.coo_array, Banner]:
    """Return the file's matrix, with both halves if it is symmetric, and its banner."""
    first_line, _, body = source.text().lstrip().partition("\n")
    banner = _parse_banner(first_line, source)
    # Comments become empty lines, so that the lines keep their numbers.
    body = re.sub(r"(?m)^ *[%#].*", "", with_plain_minus(body).replace("\t", " "))
    is_sparse = banner.storage == "coordinate"
    size_pattern = " +".join([_COUNT] * (3 if is_sparse else 2))
    size_line = re.match(rf"\s*{size_pattern} *$", body, re.MULTILINE)
    if not size_line:
        raise source.fault("expected the counts of rows, columns and entries under the banner.")
    _check_entries(body, size_line.end(), banner, source)

    num_rows, num_columns, *num_entries = map(int, size_line.group().split())
    if is_sparse:
        (promised,) = num_entries
    elif banner.symmetry == "general":
        promised = num_rows * num_columns
    else:
        promised = num_rows * (num_rows + 1) // 2
    found = len(re.findall(r"(?m)^ *\S", body)) - 1  # Without the line of sizes.
    source.check_promise(promised, found)
    limits.check_nodes(max(num_rows, num_columns), found, source.name)
    with parsed_as("Matrix Market, whose ids count from 1", source.name):
        tidied = io.BytesIO(f"%%MatrixMarket {' '.join(banner)}\n{body}\n".encode())
        return scipy.sparse.coo_array(scipy.io.mmread(tidied)), banner


def _parse_banner(line: str, source: Source) -> Banner:
    _, *words = line.lower().replace("double", "real").split()
    if len(words) >= len(Banner._fields):
        banner = Banner(*words[: len(Banner._fields)])
        if banner.storage in ("coordinate", "array") and banner.field in _VALUE_OF_FIELD:
            return banner
    raise source.fault("expected a real, integer or pattern matrix: 'matrix coordinate real general'.", 1)


def _check_entries(body: str, start: int, banner: Banner, source: Source) -> None:
    """Refuse a line of `body`, from the character `start` on, that is no entry, such as one with 1,5."""
    position = [r"\d+", r"\d+"] if banner.storage == "coordinate" else []
    entry = " +".join(filter(None, [*position, _VALUE_OF_FIELD[banner.field]]))
    odd = re.compile(rf"(?m)^(?! *+(?:{entry})? *$).+").search(body, start)
    if odd:
        line = body.count("\n", 0, odd.start()) + 2  # The body begins on line 2.
        raise source.fault(f"{shown(odd.group())} is not a valid entry.", line)


def read_matrix_market(source: Source, options: EdgeOptions) -> NamedEdges:
    """Read an adjacency matrix, whose nodes count from 1."""
    matrix, banner = load_matrix_market(source)
    if banner.symmetry != "general" and not options.two_sided:
        matrix = scipy.sparse.tril(matrix)  # SciPy has mirrored each entry.
    ids = [str(node) for node in range(1, max(matrix.shape) + 1)]
    edges = from_matrix(matrix, source.name, ids)
    weight = None if banner.field == "pattern" else edges.weight
    return replace(edges, weight=weight, layout=f"Matrix Market, {banner.field}, ids from 1", first_id=1)
