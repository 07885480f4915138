"""Features that are given by name, as rows in the order of a list of nodes."""

from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy import ndarray

from ..errors import InputError
from ..named.containers import has_names, to_vectors
from ..named.matching import take_rows
from ..named.records import SIDES, SideId, counted, find_rows
from .names import Names, text_of

FeatureRows: TypeAlias = ndarray | scipy.sparse.csr_array


def feature_rows(features: Any, nodes: Sequence[Any], names: Names) -> FeatureRows | None:
    """Return the [nodes, F] features of these nodes, with zeros for one that has none, or None if none has.

    If the stream has two sides, `features` is a pair of tables, and each node is a `SideId`.
    """
    if names.sides is None:
        return _rows_of(features, nodes)
    return _rows_of_two_sides(features, nodes, names.sides)


def _rows_of(features: Any, nodes: Sequence[Hashable]) -> FeatureRows | None:
    if not has_names(features):
        raise InputError(
            f"features must have names, like the stream's nodes, but is a {type(features).__name__}. "
            "Pass a dict from name to features, or a frame indexed by name."
        )
    if isinstance(features, Mapping) and all(node in features for node in nodes):
        features = {node: features[node] for node in nodes}  # So that a large dict costs nothing.
    if isinstance(features, Sized) and not len(features):
        return None
    table = to_vectors(features, "features")
    rows = find_rows(map(text_of, nodes), [text_of(name) for name in table.row_ids])
    return None if (rows < 0).all() else take_rows(table.x, rows)


def _rows_of_two_sides(
    features: object, nodes: Sequence[SideId], widths: Sequence[int]
) -> FeatureRows | None:
    """Return the nodes' features from a pair of tables. Each side has `widths[side]` columns of its own."""
    if not isinstance(features, tuple) or len(features) != 2:
        raise InputError("features must be a pair, one for each side, of which one may be None.")
    blocks = []
    for side, (table, width) in enumerate(zip(features, widths, strict=True)):
        on_side = [node.name for node in nodes if node.side == side]
        rows = None if table is None else _rows_of(table, on_side)
        if rows is None:
            blocks.append(scipy.sparse.csr_array((len(nodes), width)))
            continue
        if rows.shape[1] != width:
            raise InputError(
                f"The features of the {SIDES[side]}s have {counted(rows.shape[1], 'column')}, but had "
                f"{width:,} when the stream was started. Encode old and new nodes alike."
            )
        is_on_side = np.array([node.side == side for node in nodes])
        row_of_node = np.where(is_on_side, is_on_side.cumsum() - 1, -1)
        blocks.append(scipy.sparse.csr_array(take_rows(rows, row_of_node)))
    return scipy.sparse.hstack(blocks, "csr") if any(widths) else None
