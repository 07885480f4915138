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
from ..linalg.backend import MESSAGE_BUDGET, SharedSystem, times
from ..linalg.fused import BlockSolve
from ..linalg.solver import Iterate, Solver, solve_densely
from .precision import Precision

_MOST_DENSE = 512  # Unknown nodes.
_TERMS_PER_ERROR = 64  # So many terms of a sum add about one more rounding error.
_MOST_FOLDED = 3  # Second order that the preconditioner puts on an edge, over the edge's own weight.

# Above this tolerance, a result shows which way the solver took. So that way must not depend on whether the
# CPU's kernels are in use: a tiny system is always preconditioned by its diagonal, and any other always
# goes to the kernels.
_LOOSE_TOL = 3e-3
_FEWEST_TO_FACTORISE = 2_048  # In entries.


def needs_kernels(solver: Solver, entries: int) -> bool:
    """Whether a CPU must take its kernels for a system of so many entries, to give one result each time."""
    return solver.tol > _LOOSE_TOL and entries >= _FEWEST_TO_FACTORISE


@dataclass(frozen=True)
class Operator(Precision):
    """M_UU with a solver, from `DepthLapConv.precision`. It costs nothing until it is solved with."""

    solver: Solver

    def solve(self, rhs: Tensor) -> Tensor:
        """`inverse(M_UU) @ rhs`, with gradients to `rhs` and to whatever M was made from."""
        # A second solve, for the first one's true residual, squares the rounding.
        can_refine = 4 * self.rounding * self.rounding <= self.solver.tol
        operator = self if can_refine else self.precise
        return implicit.solve(operator, rhs.to(operator.anchor.dtype)).to(rhs.dtype)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Operator":
        """The operator with `change` made to eta, zeta, a and the anchor, each of 1 or of all columns."""
        return Operator(self.proximity.map(change), change(self.anchor), self.solver)

    def columns(self, block: slice | Tensor) -> "Operator":
        """The operator for some of the table's columns."""
        if self.is_shared:
            return self  # So the blocks share the work of preparing a solve.
        return self.map(lambda factor: factor if factor.size(1) == 1 else factor[:, block])

    @property
    def precise(self) -> "Operator":
        """The operator itself, or in float64 where its own dtype would miss `tol` without showing it."""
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
        """The operator in float64."""
        return self.map(Tensor.double)

    @property
    def backend(self) -> Backend:
        return self.proximity.backend

    @cached_property
    def is_shared(self) -> bool:
        """Whether all columns have the same matrix."""
        factors = self.proximity.eta, self.proximity.zeta, self.proximity.a, self.anchor
        return all(factor is None or factor.size(1) == 1 for factor in factors)

    @cached_property
    def diagonal(self) -> Tensor:
        """The diagonal of M_UU, [unknown, 1 or columns]."""
        degree = self.degree  # Taken here so that it keeps its gradients.
        own = self.proximity.own
        edges = self.proximity.region.to_relays
        relay = self.proximity.relay
        with torch.no_grad():
            # A walk of two steps back to its start is in both the degree and W, and cancels.
            squares = edges if edges.weight is None else edges.with_weight(edges.weight.to(degree).square())
            if self.proximity.a is None:
                returning = relay * squares.row_sums(degree.dtype)[:, None]
            else:
                returning = times(own, times(own, self.backend.product(squares, relay)))
            return torch.maximum(degree - returning, self.anchor)

    @cached_property
    def _errors(self) -> Tensor:
        """Each row's rounding error, relative to its anchor.

        A row subtracts terms as large as its degree, and long sums err more.
        """
        degree = self.degree
        proximity = self.proximity
        with torch.no_grad():
            lengths = proximity.region.from_unknown.rowptr.diff()
            terms = lengths.clamp_max(self.backend.longest_sum(degree.dtype))
            growth = 1 + terms[:, None].to(degree) / _TERMS_PER_ERROR
            of_sums = times(proximity.own, proximity.second_step(growth * self.mass))
            errors = of_sums + growth[: len(degree)] * degree
            return errors / self.anchor * torch.finfo(degree.dtype).eps

    @cached_property
    def _stiffness(self) -> float:
        """The largest degree over its row's anchor."""
        return float((self.degree / self.anchor).detach().max())

    @cached_property
    def rounding(self) -> float:
        """The largest relative rounding error of any row, or a bound on it that is within `tol` already."""
        dtype = self.degree.dtype
        if self.backend.longest_sum(dtype) <= _TERMS_PER_ERROR:
            # In `_errors`, the growth is then at most 2, in each of two terms.
            bound = 4 * self._stiffness * torch.finfo(dtype).eps
            if bound <= self.solver.tol:
                return bound
        return float(self._errors.max())

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        """`inverse(M_UU) @ rhs` without gradients, by the quickest way that the backend has."""
        solver = self.solver
        refine = self.rounding > solver.tol and rhs.dtype != torch.float64
        exact = self._doubled if refine else None
        if solver.in_blocks and self.is_shared and self.backend.fuses_steps(rhs.dtype):
            return solver.solve(self, rhs, name, exact, self._fused_iteration)
        if not uses_kernels(rhs.device.type) and self._is_small:
            return solve_densely(self, rhs)
        if self.solves_in_blocks(rhs):
            return self.solution_in_blocks(rhs, name, refine)
        return solver.solve(self, rhs, name, exact)

    def solves_in_blocks(self, rhs: Tensor) -> bool:
        """Whether the CPU's compiled solver suits this operator and this right side."""
        return self.solver.in_blocks and self.is_shared and self.backend.solves_in_blocks(rhs)

    def solution_in_blocks(
        self, rhs: Tensor, name: str, refine: bool, unknown: Tensor | None = None
    ) -> Tensor:
        """Return `inverse(M_UU) @ rhs`, [unknown, columns], by the CPU's compiled solver.

        With `refine`, rows that rounding may spoil are checked in float64. A table `unknown` of ones and
        zeros keeps each column to its ones. An error calls the solve by its `name`.
        """
        solver = self.solver
        doubtful = self._errors[:, 0] > solver.tol if refine else None
        z, residual = self._block_solver(rhs, solver.tol, solver.max_iter, doubtful, unknown)
        solver.check_finished(name, residual, 0 if refine else self.rounding)
        return z

    @property
    def _is_small(self) -> bool:
        """Whether the matrix is small enough to form and solve directly.

        Forming it sends one of its rows along each edge, and those must fit the budget for messages.
        """
        size = len(self.anchor)
        if size > min(_MOST_DENSE, self.solver.max_iter):  # A direct solve counts as a step for each node.
            return False
        message_bytes = torch.float64.itemsize * size * len(self.proximity.region.to_relays.col)
        if message_bytes > (self.backend.message_budget or MESSAGE_BUDGET):
            return False
        # It is not refined, so rounding must be within `tol`. A loose solve would differ from the kernels'.
        return self.is_shared and self.rounding <= self.solver.tol <= _LOOSE_TOL

    @property
    def _shared_system(self) -> SharedSystem:
        """The matrix as the compiled solvers take it, where all columns share it."""
        proximity = self.proximity
        region = proximity.region
        return SharedSystem(
            forth=region.from_unknown,
            back=region.to_relays,
            own=proximity.own,
            relay=proximity.relay.expand(region.from_unknown.num_rows, 1),
            eta=proximity.eta,
            degree=self.degree,
            diagonal=self.diagonal,
            anchor=self.anchor,
        )

    @cached_property
    def _fused_iteration(self) -> Iterate:
        # Where rounding could hold a solve up, nothing bounds its steps.
        stiffness = self._stiffness if self.rounding <= self.solver.tol else torch.inf
        return self.backend.iteration(self._shared_system, stiffness)

    @cached_property
    def _block_solver(self) -> BlockSolve:
        """The CPU's compiled solver. A factorisation preconditions it, unless the solve is tiny and loose."""
        assert isinstance(self.backend, FusedBackend)
        if self.solver.tol > _LOOSE_TOL and len(self.proximity.region.to_relays.col) < _FEWEST_TO_FACTORISE:
            return self.backend.block_solver(self._shared_system, self.diagonal, None)
        return self.backend.block_solver(self._shared_system, *self._rough())

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        """All that the product depends on, in the order of `gradients`."""
        proximity = self.proximity
        weights = proximity.region.from_unknown.weight, proximity.region.to_relays.weight
        return self.degree, proximity.relay, proximity.eta, proximity.own, *weights

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """The gradients of g . M z to the `wanted` ones of the `operands`. g and z are [unknown, columns]."""
        proximity = self.proximity
        region = proximity.region
        sent_g = times(proximity.own, g)
        sent_z = times(proximity.own, z)
        g_at_relays = proximity.first_step(g)
        z_at_relays = proximity.first_step(z)

        def to_degree() -> Tensor:
            return _dots(g, z, self.degree)

        def to_relay() -> Tensor:
            return -_dots(g_at_relays, z_at_relays, proximity.relay)

        def to_eta() -> Tensor:
            return -_dots(sent_g, z_at_relays[: len(z)], proximity.eta)

        def to_own() -> Tensor:
            return -(g * proximity.second_step(z_at_relays) + z * proximity.second_step(g_at_relays))

        def to_first_weights() -> Tensor:
            through = proximity.relay * g_at_relays
            through[: len(z)] += proximity.eta * sent_g
            return -self.backend.entry_dots(region.from_unknown, through, sent_z)

        def to_second_weights() -> Tensor:
            return -self.backend.entry_dots(region.to_relays, sent_g, proximity.relay * z_at_relays)

        formulas = (to_degree, to_relay, to_eta, to_own, to_first_weights, to_second_weights)
        return [formula() if is_wanted else None for formula, is_wanted in zip(formulas, wanted, strict=True)]

    def _rough(self) -> tuple[Tensor, CsrMatrix]:
        """The diagonal and coupling of a matrix like M_UU with entries on edges alone, to precondition with.

        An edge also takes the second order that would join its ends if they lay in one clique. Where they do
        not, as between two sides, that is too much, and so it has a limit.
        """
        proximity = self.proximity
        edges = proximity.region.among_unknown()

        def at_both_ends(factor: Tensor) -> Tensor:
            return factor.take(edges.row) * factor.take(edges.col)

        first_order = proximity.eta[0]
        if proximity.own is not None:
            first_order = first_order * at_both_ends(proximity.own)
        second_order = at_both_ends(times(proximity.own, proximity.relay * self.mass).sqrt())
        both_orders = first_order + second_order.minimum(_MOST_FOLDED * first_order)
        coupling = edges.with_weight(times(edges.weight, both_orders))
        # With this diagonal, the two matrices agree on rows that are all equal. Where much second order
        # joins nodes without an edge, it would be far below the true diagonal, so most of that is a floor.
        together = self.anchor + coupling.row_sums(first_order.dtype)[:, None]
        return torch.maximum(together, 0.75 * self.diagonal), coupling


def _dots(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """`left * right`, summed along the rows if `like` has one column."""
    return left * right if like.size(1) > 1 else torch.linalg.vecdot(left, right)[:, None]
