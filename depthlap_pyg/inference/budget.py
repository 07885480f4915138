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

_SOLVER_ROWS = 7  # Per unknown node: the solver's five, and temporaries.
_CACHE_LINE = 16  # In numbers.
_MOST_PACKS = 64  # Every pack passes over the graph's ids again, so more would take long and save little.


def packs(reader: Reader, region: Region) -> Iterator[Region]:
    """Split `region` into smaller ones, each of which can be solved alone within the budget of `reader`.

    Nodes that the solve couples form a group and stay together, so a large group may exceed the budget.
    """
    group = region.groups()
    rows_of_node = _SOLVER_ROWS + region.rows.rowptr.diff()  # And one for each of its neighbours.
    rows_per_pack = max(reader.rows_in_budget(1), int(rows_of_node.sum()) // _MOST_PACKS)
    rows_of_group = torch.zeros_like(group).index_add_(0, group, rows_of_node)
    pack_of_group = (rows_of_group.cumsum(0) - 1) // rows_per_pack
    pack, order = pack_of_group[group].sort(stable=True)
    for unknown in region.unknown[order].split(run_lengths(pack)):
        yield region if len(unknown) == region.size else Region.of(reader.graph, unknown)


def infer(predictor: Predictor, reader: Reader, pack: Region) -> tuple[Tensor, Uncertainty]:
    """Return the rows, [n, d], of a pack's unknown nodes and what their variance needs, within the budget."""
    evidence = predictor.evidence(reader, pack)
    if predictor.messages.averages:  # Only then are the columns independent.
        evidence = replace(evidence, solve=partial(_solve_in_place, reader.rows_in_budget(1)))
    return predictor.infer(evidence, step=reader.rows_in_budget(ROW_COPIES))


def _solve_in_place(rows_in_budget: int, precision: Operator, rhs: Tensor) -> Tensor:
    """Overwrite `rhs`, [n, s], with `inverse(precision) @ rhs`, a few columns at a time, and return it.

    The solver's working tables take about as much memory as `rows_in_budget` rows of `rhs`.
    """
    num_unknown, width = rhs.shape
    num_relays = precision.proximity.region.to_relays.num_cols
    numbers = width * rows_in_budget
    # The compiled solver needs more for each relay, and takes its columns in blocks of fixed widths.
    step = _whole_blocks(numbers // (2 * num_relays + _SOLVER_ROWS * num_unknown))
    in_blocks = step > 0
    if not in_blocks:
        step = _whole_cache_lines(numbers // (num_relays + _SOLVER_ROWS * num_unknown))
    precision = replace(precision, solver=replace(precision.solver, in_blocks=in_blocks))
    for start in range(0, width, step):
        columns = slice(start, start + step)
        rhs[:, columns] = precision.columns(columns).solve(rhs[:, columns])
    return rhs


def _whole_blocks(columns: int) -> int:
    """Round a number of columns down to one that fills the compiled solver's blocks, which may be 0."""
    if columns >= LANES:
        return columns // LANES * LANES
    return FEW_LANES if columns >= FEW_LANES else 0


def _whole_cache_lines(columns: int) -> int:
    """Round a number of columns down to whole cache lines, if it fills one. The result is at least 1."""
    if columns >= _CACHE_LINE:
        return columns // _CACHE_LINE * _CACHE_LINE
    return max(1, columns)
