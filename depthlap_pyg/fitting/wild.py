"""Rows, cells and columns that are far out of scale with the rest of a table.

A sentinel such as -9999 or a stray column of ids would decide every mean and length. A heavy tail, as a
factorised matrix has, must not be mistaken for that.
"""

import torch
from torch import Tensor

from ..data.graph import Graph
from ..errors import InputError, row_name
from ..inference.fitted_rows import OldRows
from ..utils.pieces import in_pieces, rows_per_piece
from ..utils.sampling import FEWEST
from ..utils.waits import marked
from .losses import masks_by_kind

_GAP = 10  # From one size to the next. Trained tables seldom have a step over 3.
_FAR_BEYOND_NEIGHBOURS = 30  # A leaf of a spectral layout can have 25 times its neighbour's size.
_OF_SENTINELS = "If they stand for missing values, fill them in. If they are right, fit with strict=False."
_SAMPLE = 4000
_FEW = 0.01  # Of the rows. More than this may be a group with a scale of its own.
_SIDE = 0.4  # Of all edges' ends. One side of a bipartite graph has half.


def wild_rows(x: Tensor, trusted: Tensor, graph: Graph, node_type: Tensor | None = None) -> Tensor:
    """Return the ids of the rows of `x` whose largest number is far beyond those of the other rows.

    Only rows that the mask `trusted` marks are looked at, and each is compared within its `node_type`. A row
    that its node's degree or its neighbours' rows explain is not wild.
    """
    dtype = torch.promote_types(x.dtype, torch.float32)

    def largest_numbers(some: slice) -> Tensor:
        return torch.maximum(x[some].amax(1), -x[some].amin(1)).to(dtype)

    size = in_pieces(largest_numbers, len(x), rows_per_piece(x.size(1))).masked_fill(~trusted, 0)
    groups = []
    for members in masks_by_kind(None if node_type is None else node_type[: len(x)], x):
        ids = marked(members & (size > 0))
        if len(ids):
            size[ids] /= _thinned_out(size[ids]).median()  # Each type may have a scale of its own.
            groups.append(ids)

    found = [graph.col[:0].long()]
    for ids in groups:
        if len(ids) >= FEWEST and bool(size[ids].max() > _GAP):
            found += [_beyond_a_gap(size, ids, graph), _beyond_their_neighbours(size, ids, graph)]
    return torch.cat(found).unique()


def _beyond_a_gap(size: Tensor, ids: Tensor, graph: Graph) -> Tensor:
    """Return those of the nodes `ids` whose `size` lies above a step of ten times from all the others."""
    sizes, order = size[ids].topk(len(ids) // 2)
    before_step = marked(sizes[:-1] > _GAP * sizes[1:])
    degree = graph.rowptr.diff()
    usual_degree = _thinned_out(degree[ids]).median().clamp_min(1)
    for count in reversed((before_step + 1).tolist()):
        above = ids[order[:count]]
        relative_degree = (degree[above] / usual_degree).clamp_min(1)
        # In a factorised matrix, a hub's row grows with the root of its degree.
        is_unexplained = size[above] / relative_degree.sqrt() > _GAP * sizes[count]
        is_few = count <= 1 + _FEW * len(ids)
        if _mostly(is_unexplained) and (is_few or not _is_a_group(above, graph)):
            return above
    return ids[:0]


def _is_a_group(ids: Tensor, graph: Graph) -> bool:
    """Whether the nodes `ids` are a part of the graph in their own right: a side, or a cluster."""
    neighbours = graph.take(ids).col
    return len(neighbours) > _SIDE * len(graph.col) or _mostly(torch.isin(neighbours, ids))


def _beyond_their_neighbours(size: Tensor, ids: Tensor, graph: Graph) -> Tensor:
    """Return those of the nodes `ids` whose `size` is ten times the usual, if neighbours do not explain it.

    In a true heavy tail, a large row has large neighbours or many, so all such rows are judged together.
    """
    usual = _thinned_out(size[ids]).quantile(0.75)
    if len(graph.col):  # By edges, each of two sides is half of the graph, however few its nodes.
        usual = usual.maximum(size[_thinned_out(graph.col)].quantile(0.75))
    large = ids[size[ids] > _GAP * usual]
    edges = graph.take(large)
    squares = size.new_zeros(len(large), dtype=torch.float64)
    squares.index_add_(0, edges.row, size[edges.col].double().square())
    is_unexplained = size[large] > _FAR_BEYOND_NEIGHBOURS * squares.sqrt()

    lower_quartile = _thinned_out(size[ids]).quantile(0.25)
    has_light_tail = bool(usual < _GAP * lower_quartile)
    return large if has_light_tail and _mostly(is_unexplained) else ids[:0]


def _mostly(mask: Tensor) -> bool:
    return 2 * int(mask.sum()) > len(mask)


def _thinned_out(values: Tensor) -> Tensor:
    """Return a few thousand of `values`, evenly spaced."""
    return values[:: len(values) // _SAMPLE + 1]


def describe_wild_cell(x: Tensor, row: int) -> str:
    """Name a row of `x`, with its largest number."""
    cells = x[row]
    return f"{row_name(row)}, which holds {float(cells[cells.abs().argmax()]):g}"


def refuse_scattered_cells(table: OldRows, column_scale: Tensor | None) -> None:
    """Refuse a table in which a few cells of most rows are a hundred times as large as any other.

    So many rows cannot be left out. Only ask this of a table that could not be fitted: rows of labels with a
    little noise look the same. `column_scale` is the table's `balancing_scale`.
    """
    ids = _thinned_out(marked(table.known))
    cells = table.rows(ids).abs()
    if column_scale is not None:
        cells *= column_scale
    sizes = cells.flatten().topk(cells.numel() // 4).values
    before_step = marked((sizes[:-1] > _GAP**2 * sizes[1:]) & (sizes[1:] > 0))
    if len(before_step):
        is_wild = (cells >= sizes[before_step[-1]]).any(1)
        first = int(ids[is_wild][0])
        raise InputError(
            f"In {float(is_wild.float().mean()):.0%} of the old rows, some cells are over {_GAP**2} times as "
            f"large as all others (first: {describe_wild_cell(table.x, first)}). {_OF_SENTINELS}"
        )


def balancing_scale(table: OldRows) -> Tensor | None:
    """If some columns of the known rows vary ten times as much as all others, return factors that undo it.

    The factors, [d], are 1 for the other columns. Returns None for a table without such columns.
    """
    ids = _thinned_out(marked(table.known))
    if len(ids) < FEWEST:
        return None
    spread = _centered_by_kind(table, ids).square().mean(0).sqrt()
    spreads = spread[spread > 1e-12 * spread.max()].sort(descending=True).values
    larger_half = spreads[: len(spreads) // 2 + 1]
    before_step = marked(larger_half[:-1] > _GAP * larger_half[1:])
    if len(spreads) < 3 or len(before_step) == 0:
        return None
    largest_ordinary = spreads[before_step[-1] + 1]
    return (largest_ordinary / spread).clamp_max(1).to(table.dtype)


def _centered_by_kind(table: OldRows, ids: Tensor) -> Tensor:
    """Return the rows `ids`, each less the mean of its node type or side, in float64."""
    rows = table.rows(ids).double()
    for members in masks_by_kind(table.kind(ids), rows):
        rows[members] -= rows[members].mean(0)
    return rows


def refuse_sentinels_in_columns(table: OldRows, column_scale: Tensor) -> None:
    """Refuse a table whose most wild column is so only because many of its cells lie far above its others.

    `column_scale` is the table's `balancing_scale`. A column of ids or counts has no such step.
    """
    ids = _thinned_out(marked(table.known))
    column = int(column_scale.argmin())
    for members in masks_by_kind(table.kind(ids), ids):
        sizes, order = table.rows(ids[members])[:, column].abs().sort(descending=True)
        sizes = sizes[: int(0.95 * len(sizes))]  # Near 0, any column has large steps.
        if bool(((sizes[:-1] > _GAP**2 * sizes[1:]) & (sizes[1:] > 0)).any()):
            first = describe_wild_cell(table.x, int(ids[members][order[0]]))
            raise InputError(
                f"In column {column} of the old rows, many cells are over {_GAP**2} times as large as its "
                f"others (first: {first}). {_OF_SENTINELS}"
            )


def wild_column_error(column_scale: Tensor) -> InputError:
    """Return the error for a table whose `balancing_scale` is `column_scale`, and which it has spoiled."""
    column = int(column_scale.argmin())
    return InputError(
        f"Column {column} of the old rows varies {1 / float(column_scale[column]):,.0f} times as much as the "
        "others, so nothing can be learned of those. If it is an id or a count, drop it. Otherwise scale it "
        "down, and scale the result back. To go on as it is, fit with strict=False."
    )
