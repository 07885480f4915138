"""Cutting a prediction into parts that fit a memory budget and give the same rows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..data.graph import Graph
from ..data.region import Region
from .predictor import AT_ONCE, Pieces

_SOLVER_VECTORS = 8  # Per unknown node: the solver's five, and temporaries.
_TRANSFORM_VECTORS = 8  # Per row that goes through the maps, the prior or g.


def parts(
    graph: Graph, region: Region, width: int, item_size: int, budget: int | None
) -> Iterator[tuple[Region, Pieces]]:
    """Packs of independent groups of unknown nodes. A pack that is still too large goes by columns."""
    if budget is None:
        yield region, AT_ONCE
        return
    numbers = max(1, budget // item_size)
    rows = max(1, numbers // (_TRANSFORM_VECTORS * width))
    entries = max(2 * rows, len(graph.col) // 256, 256)
    # Every pack passes over the graph's ids again, so many small ones would take long and save little.
    capacity = max(numbers // width, (len(region.rows.col) + region.size * _SOLVER_VECTORS) // 64, 1)
    for unknown in _packs(region, capacity):
        pack = region if len(unknown) == region.size else Region.around(unknown, graph.take(unknown))
        vectors = len(pack.nodes) + _SOLVER_VECTORS * pack.size
        yield pack, Pieces(max(1, min(width, numbers // vectors)), rows, entries)


def _packs(region: Region, capacity: int) -> tuple[Tensor, ...]:
    group = region.groups()
    cost = torch.zeros_like(group).index_add_(0, group, _SOLVER_VECTORS + region.rows.rowptr.diff())
    pack = ((cost.cumsum(0) - 1) // capacity)[group]
    pack, order = pack.sort(stable=True)
    return region.unknown[order].split(pack.unique_consecutive(return_counts=True)[1].tolist())
