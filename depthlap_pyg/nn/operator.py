"""M_UU as the solver sees it: its product, its preconditioner and its gradients."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.region import Region
from ..kernels.compiler import uses_kernels
from ..linalg import Backend, FusedBackend
from ..linalg.backend import Epilogue, times
from ..linalg.solver import Solver, solve_densely

_MOST_DENSE = 512  # Unknown nodes.


class Operator:
    """v -> (anchor + W_UU 1) v - W_UU v. The arguments are those of `Proximity` and `Precision`."""

    def __init__(
        self, backend: Backend, region: Region, eta: Tensor, zeta: Tensor, a: Tensor | None, anchor: Tensor
    ) -> None:
        self.backend, self.region, self.anchor, self._eta = backend, region, anchor, eta
        edges = region.to_relays
        self._spare: Tensor | None = None
        self._preconditioner: Callable[[Tensor], Tensor] | None = None
        # A new node counts 1. Only the smoother weighs the nodes that it solves for.
        self._own = a[: self.region.size] if a is not None and self.region.is_whole else None
        self._relay = zeta if a is None else zeta * a[: edges.num_cols].square()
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
            self._error = (error + growth[: len(anchor)] * self._degree) / anchor
            self.rounding = float(self._error.max()) * torch.finfo(anchor.dtype).eps

    def __call__(self, v: Tensor) -> Tensor:
        self._spare = self._relayed(v, self._spare)
        return self.backend.product(
            self.region.to_relays, self._spare, Epilogue(self._minus_own, v, self._degree)
        )

    def _relayed(self, v: Tensor, spare: Tensor | None = None) -> Tensor:
        """What the relays hand back, so that W_UU v is one more product. B B is never formed."""
        sent = times(self._own, v)
        return self.backend.product(
            self.region.from_unknown, sent, Epilogue(self._relay, sent, self._eta, spare)
        )

    def solve(self, solver: Solver, rhs: Tensor, name: str) -> Tensor:
        if not uses_kernels(rhs.device.type) and self._is_small(solver):
            return solve_densely(self, rhs)
        if not self._solves_at_once(rhs, solver):
            return solver.solve(self, rhs, name)
        refine = self.rounding > solver.tol and rhs.dtype != torch.float64
        doubtful = self._error[:, 0] > (solver.tol / torch.finfo(rhs.dtype).eps if refine else torch.inf)
        z, residual = self._whole_solver(rhs, solver.tol, solver.max_iter, doubtful)
        solver.warn_if_short(name, residual, 0 if refine else self.rounding)
        return z

    def can_refine(self, rhs: Tensor, solver: Solver) -> bool:
        """Whether a second solve, for the first one's true residual, meets `tol`. It squares the rounding."""
        return self._solves_at_once(rhs, solver) and 4 * self.rounding * self.rounding <= solver.tol

    def _is_small(self, solver: Solver) -> bool:
        """Whether to form the matrix, which takes a message as long as one of its rows along each edge."""
        size, edges = self.region.size, len(self.region.to_relays.col)
        fits = size <= min(_MOST_DENSE, solver.max_iter) and 8 * size * edges <= self.backend.message_budget
        return fits and self.diagonal.size(1) == 1 and self.rounding <= solver.tol

    def _solves_at_once(self, rhs: Tensor, solver: Solver) -> bool:
        return solver.in_blocks and self.diagonal.size(1) == 1 and self.backend.solves_at_once(rhs)

    @cached_property
    def _whole_solver(self) -> Callable[..., tuple[Tensor, float]]:
        assert isinstance(self.backend, FusedBackend)
        edges = self.region.from_unknown, self.region.to_relays
        factors = self.anchor, self._own, self._relay.expand(edges[0].num_rows, 1), self._eta
        return self.backend.whole_solver(edges, factors, self._first_order())

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        """All that the product depends on."""
        weights = self.region.from_unknown.weight, self.region.to_relays.weight
        return self._degree, self._relay, self._eta, self._own, *weights

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Those of g . M z to the `operands`."""
        backend, forth, back = self.backend, self.region.from_unknown, self.region.to_relays
        sent_g, sent_z = times(self._own, g), times(self._own, z)
        at_g, at_z = backend.multiply(forth, sent_g), backend.multiply(forth, sent_z)

        def to_own() -> Tensor:
            from_z, from_g = (backend.multiply(back, self._relayed(v)) for v in (z, g))
            return -(g * from_z + z * from_g)

        formulas: list[Callable[[], Tensor]] = [
            lambda: _dots(g, z, self._degree),
            lambda: -_dots(at_g, at_z, self._relay),
            lambda: -_dots(at_g[: len(z)], sent_z, self._eta),
            to_own,
            lambda: -backend.entry_dots(forth, self._relay * at_g, sent_z),
            lambda: -backend.entry_dots(back, sent_g, self._relayed(z)),
        ]
        return [formula() if is_wanted else None for formula, is_wanted in zip(formulas, wanted, strict=True)]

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


def _dots(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """`left * right`, summed along the rows if `like` has one column."""
    return left * right if like.size(1) > 1 else torch.linalg.vecdot(left, right)[:, None]
