"""Matrix Market files, by SciPy's reader."""

import io
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.io

from ..named.graphs import from_matrix
from ..named.records import EdgeOptions, NamedEdges, checked_edges, shown
from . import limits
from .lines import Lines, read_lines, to_mask
from .numbers import POINT_NUMBER
from .source import Source, parsed_as

_VALUE = {"pattern": "", "integer": r"[+-]?\d+", "real": POINT_NUMBER, "double": POINT_NUMBER}


def _all_lines(source: Source, options: EdgeOptions) -> Lines:
    blocks = list(read_lines(source, options.encoding))
    text = pa.concat_arrays([block.text.cast(pa.large_string()) for block in blocks])
    return Lines(np.concatenate([block.numbers for block in blocks]), text)


def read_matrix_market(source: Source, options: EdgeOptions) -> NamedEdges:
    lines = _all_lines(source, options)
    banner = lines.text[0].as_py().lower().split()
    if len(banner) < 5 or banner[2] not in ("coordinate", "array") or banner[3] not in _VALUE:
        raise source.error(
            lines.numbers[0],
            "expected a real, integer or pattern matrix, such as 'matrix coordinate real general'.",
        )
    lines = lines.where(~to_mask(pc.match_substring_regex(lines.text, r"^\s*(%|$)")))
    sparse = banner[2] == "coordinate"
    size = lines.text[0].as_py().split() if len(lines.text) else []
    if len(size) != 2 + sparse or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in size):
        raise source.error(
            lines.numbers[0] if size else 2, "expected the counts of rows, columns and entries."
        )
    entries = Lines(lines.numbers[1:], lines.text[1:])
    rows, columns = int(size[0]), int(size[1])
    promised = (
        int(size[2]) if sparse else rows * columns if banner[4] == "general" else rows * (rows + 1) // 2
    )
    if promised != len(entries.text):
        raise source.error(
            lines.numbers[0],
            f"the header promises {promised:,} entries, but there are {len(entries.text):,}. "
            "If the file is whole, correct the header.",
        )
    limits.check_nodes(max(rows, columns), promised, source.name)
    # SciPy reads what it can of an entry such as 1,5 and drops the rest without a word.
    entry = r"\s+".join(filter(None, [r"\d+"] * 2 * sparse + [_VALUE[banner[3]]]))
    if not (fine := to_mask(pc.match_substring_regex(entries.text, rf"^\s*{entry}\s*$"))).all():
        at = int(fine.argmin())
        raise source.error(
            entries.numbers[at], f"{shown(entries.text[at].as_py())} is not a valid {banner[3]} entry."
        )

    cleaned = "\n".join([" ".join(["%%MatrixMarket", *banner[1:5]]), *lines.text.to_pylist(), ""])
    with parsed_as("Matrix Market", source.name):
        try:
            matrix = scipy.io.mmread(io.BytesIO(cleaned.encode()))
        except ValueError as error:
            if not (place := re.match(r"Line (\d+): (.*)", str(error))) or int(place[1]) < 2:
                raise
            raise source.error(lines.numbers[int(place[1]) - 2], f"{place[2]}. Ids count from 1.") from error
    edges = from_matrix(matrix, source.name, [str(node + 1) for node in range(rows)])
    weighted = banner[3] != "pattern" and not options.unweighted
    if banner[4] != "general":  # SciPy adds the mirror image of each entry.
        lower = edges.index[0] >= edges.index[1]
        edges = replace(
            edges, index=edges.index[:, lower], weight=None if edges.weight is None else edges.weight[lower]
        )
    layout = f"Matrix Market, {'weighted' if weighted else 'no weights'}, ids from 1"
    edges = replace(
        edges, weight=edges.weight if weighted else None, layout=layout, notes=source.notes, first_id=1
    )

    def locate(entry: int) -> str:
        pair = edges.index[:, entry] + 1
        pattern = rf"^\s*({pair[0]}\s+{pair[1]}|{pair[1]}\s+{pair[0]})\s+-" if sparse else r"^\s*-"
        return f"line {entries.numbers[to_mask(pc.match_substring_regex(entries.text, pattern)).argmax()]}"

    return checked_edges(edges, locate, options.negative)
