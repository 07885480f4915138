"""Cutting a prediction into pieces that fit a memory budget and give the same rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.region import Region
from ..kernels.lanes import FEW_LANES, LANES
from ..nn.operator import Operator
from ..utils.pieces import run_lengths
from .messages.base import ROW_COPIES, Reader
from .predictor import Predictor
from .result import Uncertainty

_SOLVER_VECTORS = 7  # Per unknown node: the solver's five, and temporaries.
_LINE = 16  # Numbers in a cache line.


def packs(reader: Reader, region: Region) -> Iterator[Region]:
    """Independent groups of unknown nodes, as many to a pack as fit."""
    group, size = region.groups(), _SOLVER_VECTORS + region.rows.rowptr.diff()
    # Every pack passes over the graph's ids again, so many small ones would take long and save little.
    capacity = max(reader.rows_in_budget(1), int(size.sum()) // 64)
    cost = torch.zeros_like(group).index_add_(0, group, size)
    pack, order = ((cost.cumsum(0) - 1) // capacity)[group].sort(stable=True)
    for unknown in region.unknown[order].split(run_lengths(pack)):
        yield region if len(unknown) == region.size else Region.of(reader.graph, unknown)


def infer(predictor: Predictor, reader: Reader, pack: Region) -> tuple[Tensor, Uncertainty]:
    evidence = predictor.evidence(reader, pack)
    if predictor.messages.averages:
        evidence = replace(evidence, solve=partial(_solve_in_place, reader.rows_in_budget(1)))
    return predictor.infer(evidence, step=reader.rows_in_budget(ROW_COPIES))


def _solve_in_place(room: int, precision: Operator, z: Tensor) -> Tensor:
    """As many columns at a time as there is `room` for, which is counted in whole rows."""
    relays, (size, width) = precision.proximity.region.to_relays.num_cols, z.shape
    columns = max(1, width * room // (relays + _SOLVER_VECTORS * size))
    fitting = width * room // (2 * relays + _SOLVER_VECTORS * size)
    in_blocks = fitting // LANES * LANES or FEW_LANES * (fitting >= FEW_LANES)
    # Whole cache lines are read at no extra cost.
    columns = in_blocks or (columns if columns < _LINE else columns // _LINE * _LINE)
    precision = replace(precision, solver=replace(precision.solver, in_blocks=in_blocks > 0))
    for block in (slice(start, start + columns) for start in range(0, width, columns)):
        z[:, block] = precision.columns(block).solve(z[:, block])
    return z
