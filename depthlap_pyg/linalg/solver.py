"""Conjugate gradients for many columns at once, preconditioned by the diagonal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..errors import ConvergenceError, ConvergenceWarning, InputError, warn
from ..utils import checks

_NOTABLE_ROUNDING = 1e-6  # If rounding may have spoiled a result by more than this, the caller is told,
_MOST_ROUNDING = 1e-2  # and if by more than this, the result is refused.
_NARROW_THE_WEIGHTS = "narrow the range of the edge weights (with log1p, say), or lower eta and zeta"


class System(Protocol):
    """A symmetric positive definite matrix for each column."""

    @property
    def diagonal(self) -> Tensor:
        """[rows, 1 or columns]. If the anchor too has one column, all columns share the matrix."""

    @property
    def anchor(self) -> Tensor:
        """Positive sizes, [rows, 1 or columns], against which each row's residual is measured."""

    @property
    def rounding(self) -> float:
        """The relative error that arithmetic alone may cause."""

    def __call__(self, v: Tensor) -> Tensor:
        """The matrix times `v`, which is [rows, columns]."""


class Attempt(NamedTuple):
    """Where an iteration has stopped."""

    solution: Tensor
    residual: float  # The largest relative residual of any column, or any figure within the tolerance.
    steps: int  # Or a bound on them.


# From a right side, a tolerance and the most steps. It stops each column once max |residual / anchor| is
# within the tolerance of where it started. A column that is not finite ends as NaN, for a gradient scaler.
Iterate = Callable[[Tensor, float, int], Attempt]

Roughly = Callable[[Tensor], Tensor]  # A preconditioner: the solution of a system near the true one.


@dataclass(frozen=True)
class Solver:
    """Stops a column when max |residual / anchor| is within `tol` of where it started."""

    tol: float
    max_iter: int
    in_blocks: bool = True  # Whether compiled solvers may stand in, whose memory goes by blocks of columns.

    def __post_init__(self) -> None:
        object.__setattr__(self, "tol", checks.number("tol", self.tol, positive=True))
        object.__setattr__(self, "max_iter", checks.count("max_iter", self.max_iter))
        if self.tol >= 1:
            raise InputError(f"tol must be below 1, since it is a relative residual, but is {self.tol!r}.")

    @torch.no_grad()
    def solve(
        self,
        system: System,
        rhs: Tensor,
        name: str = "solve",
        exact: System | None = None,
        iterate: Iterate | None = None,
    ) -> Tensor:
        """`inverse(system) @ rhs`, without gradients. An error calls it by its `name`.

        `exact` is the same system in float64. It takes the residual once more, and what rounding has left of
        that is solved for. `iterate` takes the place of plain `conjugate_gradients`.
        """
        iterate = iterate or partial(conjugate_gradients, system)
        z, residual, steps = iterate(rhs, self.tol, self.max_iter)
        if exact is not None and steps < self.max_iter:
            left = (rhs.double() - exact(z.double())).to(rhs.dtype)
            shares_left = _sizes(left, system.anchor) / _sizes(rhs, system.anchor)
            residual = float(shares_left.nan_to_num(0, posinf=0).max())
            if residual > self.tol:
                correction = iterate(left, self.tol / residual, self.max_iter - steps)
                z += correction.solution
                residual *= correction.residual
        self.check_finished(name, residual, system.rounding if exact is None else 0)
        return z

    def check_finished(self, name: str, residual: float, rounding: float) -> None:
        """Refuse a solution that ran out of steps, or that rounding may have made wrong."""
        if residual > self.tol:
            raise ConvergenceError(
                f"The {name} did not converge in max_iter={self.max_iter} steps: the relative residual is "
                f"{residual:.2g}, above tol={self.tol:g}. Raise max_iter or tol, {_NARROW_THE_WEIGHTS}."
            )
        if rounding <= max(self.tol, _NOTABLE_ROUNDING):
            return
        cause = f"Rounding may leave the {name} off by a relative {rounding:.2g}, above tol={self.tol:g}."
        if rounding > _MOST_ROUNDING:
            raise ConvergenceError(f"{cause} Its rows could be wrong, so {_NARROW_THE_WEIGHTS}.")
        warn(f"{cause} For more digits, {_NARROW_THE_WEIGHTS}.", ConvergenceWarning)


def most_steps(stiffness: float, rows: int, tol: float) -> float:
    """A number of steps within which `conjugate_gradients` is sure to reach `tol`, on a float32 system.

    Its row sums are its anchors, which are at least 1, and no entry off its diagonal is positive. `stiffness`
    is at least the largest diagonal entry over its row's anchor. Real solves take a few percent of the bound.
    """
    condition = 2 * stiffness  # After dividing by the diagonal, by Gershgorin's circles.
    # The usual bound is on the error's energy. This is the most that the largest residual can lag behind it.
    lag = condition * math.sqrt(rows * torch.finfo(torch.float32).max)
    return math.sqrt(condition) / 2 * math.log(2 * lag / tol) + 1


def _sizes(table: Tensor, anchor: Tensor) -> Tensor:
    """Each column's max |table / anchor|."""
    return (table / anchor).abs_().amax(0)


def conjugate_gradients(
    system: System, rhs: Tensor, tol: float, max_iter: int, roughly: Roughly | None = None
) -> Attempt:
    """Solve `system` for `rhs`, [rows, columns], until each column is within `tol` or `max_iter` is reached.

    The preconditioner is `roughly`, or else a division by the diagonal.
    """
    # With columns of size 1, one tolerance serves all, and tiny gradients do not underflow when squared.
    size = _sizes(rhs, system.anchor)
    scaled = (rhs / size.clamp_min(torch.finfo(size.dtype).tiny)).contiguous()
    z, residual, steps = _steps(system, scaled, tol, max_iter, roughly)
    return Attempt(z.mul_(size), residual, steps)


def _steps(system: System, r: Tensor, tol: float, max_iter: int, roughly: Roughly | None) -> Attempt:
    """Conjugate gradients from zero, for a right side `r` of size 1, which becomes the residual."""
    by_anchor = system.anchor.reciprocal()
    by_diagonal = system.diagonal.reciprocal()
    solution = torch.zeros_like(r)
    z = solution  # Its columns that are still worked on.
    residual = (r * by_anchor).abs_().amax(0)
    active = residual > tol
    unfinished = int(active.sum())
    direction = r  # The first step reads neither this nor the energy.
    energy = residual
    is_shared = system.diagonal.size(1) == system.anchor.size(1) == 1
    narrowed_to = None
    steps = 0
    while unfinished and steps < max_iter:
        if narrowed_to is None and is_shared and 2 * unfinished <= len(active):
            # The last steps are often for a few columns. The others need not be read again.
            narrowed_to = active.argsort(descending=True, stable=True)[:unfinished]
            state = (z, direction, r, energy, active)
            z, direction, r, energy, active = (part.index_select(-1, narrowed_to) for part in state)
        rough = r * by_diagonal if roughly is None else roughly(r)
        last_energy = energy
        energy = (r * rough).sum(0)
        if steps:
            rough.addcmul_(direction, torch.where(active, energy / last_energy, 0))
        direction = rough
        image = system(direction)
        curvature = (direction * image).sum(0)
        length = torch.where(active & (curvature > 0), energy / curvature, 0)
        z.addcmul_(direction, length)
        r.addcmul_(image, length, value=-1)
        del image
        residual = (r * by_anchor).abs_().amax(0)
        active = active & (residual > tol)
        unfinished = int(active.sum())  # On a GPU, waiting costs less than a step too many.
        steps += 1
    if narrowed_to is not None:
        solution.index_copy_(1, narrowed_to, z)
    return Attempt(solution, float(residual[active].max()) if unfinished else 0, steps)


def solve_densely(system: System, rhs: Tensor) -> Tensor:
    """Solve with a small matrix that all columns share, by forming it. That takes few operations."""
    matrix = system(torch.eye(len(rhs), dtype=rhs.dtype, device=rhs.device)).double()
    factor = torch.linalg.cholesky_ex(matrix).L
    half = torch.linalg.solve_triangular(factor, rhs.double(), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).to(rhs.dtype).contiguous()
