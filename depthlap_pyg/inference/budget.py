"""Cutting a prediction into pieces that fit a memory budget and give the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.region import Region
from ..kernels.lanes import LANES
from ..linalg.backend import times
from ..nn.precision import Precision, Proximity
from ..utils.pieces import in_pieces
from .reader import Reader
from .result import Uncertainty

_SOLVER_VECTORS = 7  # Per unknown node: the solver's five, and temporaries.
_LINE = 16  # Numbers in a cache line.
_TRANSFORM_VECTORS = 8  # Per row that goes through the maps, the prior or g.


@dataclass(frozen=True, kw_only=True)
class BudgetedReader(Reader):
    """Takes the steps of `Predictor.infer` a few rows or columns at a time."""

    budget: int  # In bytes.

    def packs(self, region: Region) -> Iterator[Region]:
        """Independent groups of unknown nodes, as many to a pack as fit."""
        group, size = region.groups(), _SOLVER_VECTORS + region.rows.rowptr.diff()
        # Every pack passes over the graph's ids again, so many small ones would take long and save little.
        capacity = max(self._rows(1), int(size.sum()) // 64)
        cost = torch.zeros_like(group).index_add_(0, group, size)
        pack, order = ((cost.cumsum(0) - 1) // capacity)[group].sort(stable=True)
        for unknown in region.unknown[order].split(_run_lengths(pack)):
            yield region if len(unknown) == region.size else Region.of(self.graph, unknown)

    def infer(self, region: Region) -> tuple[Tensor, Uncertainty]:
        if self.graph.facts is not None:  # Relations mix the columns, so a pack is solved whole.
            return super().infer(region)
        predictor, evidence, step = self.predictor, self.evidence(region), self._rows(_TRANSFORM_VECTORS)
        precision, z, lengths = predictor.precision(evidence), evidence.first, []
        for start in range(0, len(z), step):
            z[start : start + step] = predictor.right_side(evidence.rows(slice(start, start + step)))
        self._solve_in_place(precision, z)

        def finish(some: slice) -> Tensor:
            rows, length = predictor.rows(z[some], evidence.rows(some))
            lengths.append(length)
            return rows

        return in_pieces(finish, len(z), step), predictor.uncertainty(evidence, precision, torch.cat(lengths))

    def _solve_in_place(self, precision: Precision, z: Tensor) -> None:
        relays, (size, width) = precision.proximity.region.to_relays.num_cols, z.shape
        columns = max(1, width * self._rows(1) // (relays + _SOLVER_VECTORS * size))
        in_blocks = width * self._rows(1) // (2 * relays + _SOLVER_VECTORS * size) // LANES * LANES
        # Whole cache lines are read at no extra cost.
        columns = in_blocks or (columns if columns < _LINE else columns // _LINE * _LINE)
        precision = replace(precision, solver=replace(precision.solver, in_blocks=in_blocks > 0))
        for block in (slice(start, start + columns) for start in range(0, width, columns)):
            z[:, block] = precision.columns(block).solve(z[:, block])

    def _orders_from_sums(self, proximity: Proximity) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`Proximity.orders` is linear in the sums, so it can take them a few nodes at a time."""
        region, a = proximity.region, proximity.a
        back, widths = region.rows.transposed(), (self.predictor.conv.channels, 1 if a is None else a.size(1))
        totals = [proximity.eta.new_zeros(2, region.size, width) for width in widths]
        entries = max(self._rows(_TRANSFORM_VECTORS // 2), len(self.graph.col) // 256, 256)
        piece = (1 + self.graph.rowptr.diff()[region.nodes]).cumsum(0) // entries
        for places in torch.arange(len(piece), device=piece.device).split(_run_lengths(piece)):
            to_unknown, touched = back.take(places).compacted()
            own = places[places < region.size]
            for (first, second), sums in zip(totals, self.sums(region.nodes[places]), strict=True):
                first[own] = sums[: len(own)]
                relayed = times(None if a is None else a[places].square(), sums)
                second.index_add_(0, touched, proximity.backend.product(to_unknown.transposed(), relayed))
        return totals[0][0], totals[0][1], totals[1][0], totals[1][1]

    def guess(self, ids: Tensor) -> Tensor:
        return in_pieces(lambda some: Reader.guess(self, ids[some]), len(ids), self._rows(_TRANSFORM_VECTORS))

    def _rows(self, copies: int) -> int:
        """How many rows fit the budget so many times."""
        width = max(self.predictor.conv.channels, self.predictor.width)
        return max(1, self.budget // (copies * width * self.table.dtype.itemsize))


def _run_lengths(labels: Tensor) -> list[int]:
    return labels.unique_consecutive(return_counts=True)[1].tolist()
