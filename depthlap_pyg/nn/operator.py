"""M_UU as the solver sees it: its rounding, its preconditioner and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..errors import InputError
from ..kernels.choice import uses_kernels
from ..linalg import Backend, FusedBackend, implicit
from ..linalg.backend import times
from ..linalg.solver import Solver, solve_densely
from .precision import Precision

_MOST_DENSE = 512  # Unknown nodes.
_TERMS_PER_ERROR = 64  # So many terms of a sum add about one more rounding error.
_MOST_FOLDED = 3  # Second order that the preconditioner puts on an edge, over the edge's own weight.


@dataclass(frozen=True)
class Operator(Precision):
    """From `DepthLapConv.precision`. It costs nothing until it is solved with."""

    solver: Solver

    def solve(self, rhs: Tensor) -> Tensor:
        """`inverse(M_UU) @ rhs`, with gradients to `rhs` and to whatever M was made from."""
        # A second solve, for the first one's true residual, squares the rounding.
        can_refine = 4 * self.rounding * self.rounding <= self.solver.tol
        operator = self if can_refine else self.precise
        return implicit.solve(operator, rhs.to(operator.anchor.dtype)).to(rhs.dtype)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Operator":
        """The same with `change` made to eta, zeta, a and the anchor, each of 1 or of all columns."""
        return Operator(self.proximity.map(change), change(self.anchor), self.solver)

    def columns(self, block: slice) -> "Operator":
        if self._is_shared:
            return self  # So the blocks share the work of preparing a solve.
        return self.map(lambda factor: factor if factor.size(1) == 1 else factor[:, block])

    @property
    def precise(self) -> "Operator":
        """Itself, or in float64 where its own dtype would miss `tol` without showing it."""
        suffices = self.rounding <= self.solver.tol or self.anchor.dtype == torch.float64
        operator = self if suffices else self._doubled
        if not operator.rounding < torch.inf:
            raise InputError(
                "The precision matrix is not finite: edge_weight, eta or zeta is too large or NaN. "
                "Scale the weights down, or lower the learning rate if training led here."
            )
        return operator

    @cached_property
    def _doubled(self) -> "Operator":
        return self.map(Tensor.double)

    @property
    def backend(self) -> Backend:
        return self.proximity.backend

    @property
    def _is_shared(self) -> bool:
        w = self.proximity
        return all(factor is None or factor.size(1) == 1 for factor in (w.eta, w.zeta, w.a, self.anchor))

    @cached_property
    def diagonal(self) -> Tensor:
        """A walk of two steps back to its start is in both the degree and W, and cancels."""
        w, edges, degree = self.proximity, self.proximity.region.to_relays, self.degree
        with torch.no_grad():
            squares = edges if edges.weight is None else edges.with_weight(edges.weight.to(degree).square())
            returning = self.backend.product(squares, w.relay.expand(edges.num_cols, -1))
            return torch.maximum(degree - times(w.own, times(w.own, returning)), self.anchor)

    @cached_property
    def _errors(self) -> Tensor:
        """Relative to the anchor. A row subtracts terms as large as its degree, and long sums err more."""
        w, degree = self.proximity, self.degree
        with torch.no_grad():
            terms = w.region.from_unknown.rowptr.diff().clamp_max(self.backend.longest_sum)
            growth = 1 + terms[:, None].to(degree) / _TERMS_PER_ERROR
            summed = w.second_step(growth * self.mass)
            errors = times(w.own, summed) + growth[: len(degree)] * degree
            return errors / self.anchor * torch.finfo(degree.dtype).eps

    @cached_property
    def rounding(self) -> float:
        """The largest of the `_errors`, or a bound on them that is within `tol` already."""
        if self.backend.longest_sum <= _TERMS_PER_ERROR:  # So `growth` is at most 2, in each of two terms.
            bound = 4 * float((self.degree / self.anchor).detach().max()) * torch.finfo(self.degree.dtype).eps
            if bound <= self.solver.tol:
                return bound
        return float(self._errors.max())

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        solver = self.solver
        if not uses_kernels(rhs.device.type) and self._is_small:
            return solve_densely(self, rhs)
        refine = self.rounding > solver.tol and rhs.dtype != torch.float64
        if not self._solves_at_once(rhs):
            return solver.solve(self, rhs, name, self._doubled if refine else None)
        doubtful = self._errors[:, 0] > solver.tol if refine else None
        z, residual = self._whole_solver(rhs, solver.tol, solver.max_iter, doubtful)
        solver.warn_if_short(name, residual, 0 if refine else self.rounding)
        return z

    @property
    def _is_small(self) -> bool:
        """Whether to form the matrix, which takes a message as long as one of its rows along each edge."""
        size, edges, solver = len(self.anchor), len(self.proximity.region.to_relays.col), self.solver
        fits = size <= min(_MOST_DENSE, solver.max_iter) and 8 * size * edges <= self.backend.message_budget
        return fits and self._is_shared and self.rounding <= solver.tol

    def _solves_at_once(self, rhs: Tensor) -> bool:
        return self.solver.in_blocks and self._is_shared and self.backend.solves_at_once(rhs)

    @cached_property
    def _whole_solver(self) -> Callable[..., tuple[Tensor, float]]:
        assert isinstance(self.backend, FusedBackend)
        w = self.proximity
        edges = w.region.from_unknown, w.region.to_relays
        factors = self.anchor, w.own, w.relay.expand(edges[0].num_rows, 1), w.eta
        return self.backend.whole_solver(edges, factors, self._rough())

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        """All that the product depends on."""
        w = self.proximity
        return self.degree, w.relay, w.eta, w.own, w.region.from_unknown.weight, w.region.to_relays.weight

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Those of g . M z to the `operands`."""
        w, backend = self.proximity, self.backend
        sent_g, sent_z, at_g, at_z = times(w.own, g), times(w.own, z), w.first_step(g), w.first_step(z)

        def to_first_step() -> Tensor:
            through = w.relay * at_g
            through[: len(z)] += w.eta * sent_g
            return -backend.entry_dots(w.region.from_unknown, through, sent_z)

        formulas: list[Callable[[], Tensor]] = [
            lambda: _dots(g, z, self.degree),
            lambda: -_dots(at_g, at_z, w.relay),
            lambda: -_dots(sent_g, at_z[: len(z)], w.eta),
            lambda: -(g * w.second_step(at_z) + z * w.second_step(at_g)),
            to_first_step,
            lambda: -backend.entry_dots(w.region.to_relays, sent_g, w.relay * at_z),
        ]
        return [formula() if is_wanted else None for formula, is_wanted in zip(formulas, wanted, strict=True)]

    def _rough(self) -> tuple[Tensor, CsrMatrix]:
        """The diagonal and coupling of a matrix like M_UU with entries on edges alone, to precondition with.

        An edge also takes the second order that would join its ends if they lay in one clique. Where they do
        not, as between two sides, that is too much, and so it has a limit.
        """
        w, edges = self.proximity, self.proximity.region.among_unknown()

        def at_both_ends(factor: Tensor) -> Tensor:
            return factor.take(edges.row) * factor.take(edges.col)

        first = w.eta[0] if w.own is None else w.eta[0] * at_both_ends(w.own)
        second = at_both_ends(times(w.own, w.relay * self.mass).sqrt())
        edges = edges.with_weight(times(edges.weight, first + second.minimum(_MOST_FOLDED * first)))
        # This diagonal is exact on rows that move together. Where far more lies off the edges, that counts.
        together = self.anchor + edges.row_sums(first.dtype)[:, None]
        return torch.maximum(together, 0.75 * self.diagonal), edges


def _dots(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """`left * right`, summed along the rows if `like` has one column."""
    return left * right if like.size(1) > 1 else torch.linalg.vecdot(left, right)[:, None]
