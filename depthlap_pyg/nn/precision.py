"""The precision matrix M = I + eta L(B) + zeta L(B B), with B = diag(a) A diag(a), as an operator.

Write W = eta B + zeta B B, U for the unknown nodes and O for the known ones. Then

    M_UU v = (anchor + W_UU 1) v - W_UU v      with anchor = 1 + W_UO 1,      and -M_UO h = W_UO h.

M_UU has a non-negative inverse and M_UU 1 = anchor, so no row's error exceeds max |residual / anchor|.
That makes the solver's stopping rule a bound, however uneven the degrees are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..data.region import Region
from ..errors import InputError
from ..linalg import Backend, implicit
from ..linalg.solver import Solver
from ..linalg.tables import room_for
from .operator import Operator


@dataclass(frozen=True)
class Proximity:
    """W on a region. `eta` and `zeta` are [1, 1 or columns], and `a` is [region nodes, 1 or columns]."""

    backend: Backend
    region: Region
    eta: Tensor
    zeta: Tensor
    a: Tensor | None = None

    def orders(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """B_UO h and (B B)_UO h, from each region node's sum of a h over its known neighbours."""
        squared = None if self.a is None else self.a.square()
        return sums[: self.region.size], self.backend.weighted_product(self.region.rows, squared, sums)

    def pull(self, first: Tensor, second: Tensor) -> Tensor:
        """W_UO h, from its two `orders`."""
        out = room_for(first, second, self.eta, self.zeta)
        return torch.addcmul(torch.mul(self.eta, first, out=out), self.zeta, second, out=out)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Proximity":
        a = None if self.a is None else change(self.a)
        return replace(self, eta=change(self.eta), zeta=change(self.zeta), a=a)


@dataclass(frozen=True)
class Precision:
    """M_UU, from `DepthLapConv.precision`. It costs nothing until it is solved with."""

    proximity: Proximity
    anchor: Tensor
    solver: Solver

    def solve(self, rhs: Tensor) -> Tensor:
        """`inverse(M_UU) @ rhs`, with gradients to `rhs` and to whatever M was made from."""
        operator = self._as_given if self._as_given.can_refine(rhs, self.solver) else self.operator
        given = rhs.to(operator.anchor.dtype)
        return implicit.solve(operator, self.solver, given).to(rhs.dtype)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Precision":
        """The same with `change` made to eta, zeta, a and the anchor, each of 1 or of all columns."""
        return Precision(self.proximity.map(change), change(self.anchor), self.solver)

    def columns(self, block: slice) -> "Precision":
        w = self.proximity
        if all(factor is None or factor.size(1) == 1 for factor in (w.eta, w.zeta, w.a, self.anchor)):
            return self  # So the blocks share the work of preparing a solve.
        return self.map(lambda factor: factor if factor.size(1) == 1 else factor[:, block])

    @cached_property
    def operator(self) -> Operator:
        """In the anchor's dtype, or in float64 where the other would miss `tol` without showing it."""
        operator = self._as_given
        if not operator.rounding <= self.solver.tol and self.anchor.dtype != torch.float64:
            operator = self.map(Tensor.double)._as_given
        if not operator.rounding < torch.inf:
            raise InputError(
                "The precision matrix is not finite: edge_weight, eta or zeta is too large or NaN. "
                "Scale the weights down, or lower the learning rate if training led here."
            )
        return operator

    @cached_property
    def _as_given(self) -> Operator:
        w = self.proximity
        return Operator(w.backend, w.region, w.eta, w.zeta, w.a, self.anchor)
