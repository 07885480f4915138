"""Class labels in delimited text: rows of an id and its classes."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from ..named.headers import is_id_name, plain
from ..named.matching import as_text, find_rows
from ..named.records import counted, shown
from .columns import is_index_name
from .source import Source, open_source
from .text import TextFile

_LABEL_NAMES = ("label", "labels", "class", "target", "y", "group", "category", "community")
_MISSING = ("", "nan", "NaN", "-1")


def read_labels(
    path: str | Path, ids: Sequence[Hashable], encoding: str | None = None
) -> tuple[np.ndarray, str]:
    """For each of `ids` a class number or -1, or a row of 0 and 1 if any has several; and a summary."""
    with open_source(path, encoding) as source:
        text = TextFile(source, lambda line: line[1:2].isalnum())  # An unknown id is left out in any case.
        text.delimiter = text.delimiters()[0]
        rows = [row.cells for row in text.rows()]
    if rows and len(rows[0]) > 1 and find_rows(rows[0][:1], ids)[0] < 0:
        rows = _under_header(rows, source)
    found = find_rows((cells[0] for cells in rows), ids)
    pairs = {
        (row, as_text(label))
        for row, cells in zip(found.tolist(), rows, strict=True)
        for label in cells[1:]
        if row >= 0 and label not in _MISSING
    }
    number = {label: at for at, label in enumerate(sorted({label for _, label in pairs}))}
    labelled = len({row for row, _ in pairs})
    if not 2 <= len(number) <= max(labelled // 2, 2):
        raise source.fault(
            f"gives {len(number):,} classes to {counted(labelled, 'node')} with a vector. "
            f"Each row needs an id, such as {shown(ids[0])}, and then a class that other nodes share."
        )
    nodes, classes = zip(*((row, number[label]) for row, label in pairs), strict=True)
    if len(pairs) == labelled:
        labels = np.full(len(ids), -1)
        labels[list(nodes)] = classes
    else:
        labels = np.zeros((len(ids), len(number)), np.int64)
        labels[nodes, classes] = 1
    summary = f"{len(number):,} classes, for {labelled:,} of {counted(len(ids), 'node')}"
    return labels, summary + (" (some have several)" if labels.ndim == 2 else "")


def _under_header(rows: list[list[str]], source: Source) -> list[list[str]]:
    """Cut the rows down to the columns of ids and classes, if the first row names them."""
    header, *body = rows
    label = next((c for c, cell in enumerate(header) if plain(cell) in _LABEL_NAMES), None)
    node = next((c for c, cell in enumerate(header) if is_id_name(cell)), None)
    if label is None and len(header) > 2 and (node is not None or is_index_name(header[0])):
        raise source.fault(f"has {len(header)} columns. Name that of the classes 'label'.")
    if label is None:
        return rows
    node = next(c for c in range(len(header)) if c != label) if node is None else node
    return [[cells[node], cells[label]] for cells in body if len(cells) > max(node, label)]
