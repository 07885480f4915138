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

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..errors import InputError
from ..linalg import Backend
from ..linalg.backend import Epilogue, times
from ..linalg.solver import Solver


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
        return torch.addcmul(self.eta * first, self.zeta, second)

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
        operator = self.operator
        return self.solver.solve(operator, rhs.to(operator.anchor.dtype)).to(rhs.dtype)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Precision":
        """The same with `change` made to eta, zeta, a and the anchor, each of 1 or of all columns."""
        return Precision(self.proximity.map(change), change(self.anchor), self.solver)

    def columns(self, block: slice) -> "Precision":
        return self.map(lambda factor: factor if factor.size(1) == 1 else factor[:, block])

    @cached_property
    def operator(self) -> "Operator":
        """In the anchor's dtype, or in float64 where the other would miss `tol` without showing it."""
        operator = Operator(self.proximity, self.anchor)
        if not operator.rounding <= self.solver.tol and self.anchor.dtype != torch.float64:
            operator = Operator(self.proximity.map(Tensor.double), self.anchor.double())
        if not operator.rounding < torch.inf:
            raise InputError(
                "The precision matrix is not finite: edge_weight, eta or zeta is too large or NaN. "
                "Scale the weights down, or lower the learning rate if training led here."
            )
        return operator


class Operator:
    """The product with M_UU, and what the solver needs beside it."""

    def __init__(self, proximity: Proximity, anchor: Tensor) -> None:
        self.backend, self.region, self.anchor = proximity.backend, proximity.region, anchor
        a, edges = proximity.a, self.region.to_relays
        self._eta = proximity.eta
        self._spare: Tensor | None = None
        self._preconditioner: Callable[[Tensor], Tensor] | None = None
        # A new node counts 1. Only the smoother weighs the nodes that it solves for.
        self._own = a[: self.region.size] if a is not None and self.region.is_whole else None
        self._relay = proximity.zeta if a is None else proximity.zeta * a[: edges.num_cols].square()
        self._minus_own = times(self._own, anchor.new_full((1, 1), -1))
        relayed = self._relayed(torch.ones_like(anchor[:, :1]))
        self._degree = anchor + self.backend.product(edges, relayed, Epilogue(self._own))
        with torch.no_grad():
            # A walk of two steps back to its start is in both the degree and W, and cancels.
            squares = edges if edges.weight is None else edges.with_weight(edges.weight.to(anchor).square())
            returning = self.backend.product(squares, self._relay.expand(edges.num_cols, -1))
            self.diagonal = torch.maximum(
                self._degree - times(self._own, times(self._own, returning)), anchor
            )
            # A row of the product is a difference of terms the size of its degree, and long sums err more.
            terms = self.region.from_unknown.rowptr.diff().clamp_max(self.backend.longest_sum)
            growth = 1 + terms[:, None].to(anchor) / 64
            error = self.backend.product(edges, growth * relayed, Epilogue(self._own))
            error = (error + growth[: len(anchor)] * self._degree) / anchor
            self.rounding = float(error.max()) * torch.finfo(anchor.dtype).eps

    def __call__(self, v: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            relayed, self._spare = self._relayed(v), None
        else:
            relayed = self._spare = self._relayed(v, self._spare)
        return self.backend.product(
            self.region.to_relays, relayed, Epilogue(self._minus_own, v, self._degree)
        )

    def _relayed(self, v: Tensor, spare: Tensor | None = None) -> Tensor:
        """What the relays hand back, so that W_UU v is one more product. B B is never formed."""
        sent = times(self._own, v)
        return self.backend.product(
            self.region.from_unknown, sent, Epilogue(self._relay, sent, self._eta, spare)
        )

    def precondition(self, r: Tensor) -> Tensor:
        if self._preconditioner is None:
            self._preconditioner = self.backend.preconditioner(*self._first_order())
        return self._preconditioner(r)

    def _first_order(self) -> tuple[Tensor, CsrMatrix | None]:
        """The diagonal and coupling of M_UU without its second order, if the backend can use both."""
        if self.diagonal.size(1) > 1 or not self.backend.factorises:
            return self.diagonal, None
        edges = self.region.among_unknown()
        values = self._eta[0] * edges.weights(self.anchor.dtype)
        if self._own is not None:
            values = values * self._own[edges.row, 0] * self._own[edges.col, 0]
        edges = edges.with_weight(values)
        # This diagonal is exact on rows that move together. Where second order dominates, it must count too.
        first = self.anchor + edges.row_sums(values.dtype)[:, None]
        return torch.maximum(first, self.diagonal - first), edges
