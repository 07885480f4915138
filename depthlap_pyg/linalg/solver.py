"""Conjugate gradients for many columns at once, preconditioned by the diagonal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..errors import ConvergenceWarning, InputError, warn
from ..utils import checks

_STEPS_PER_WAIT = 4  # On an accelerator. A column that has converged stands still until the next check.

Roughly = Callable[[Tensor], Tensor]  # A preconditioner: the solution of a system near the true one.


class System(Protocol):
    """A symmetric positive definite matrix for each column."""

    @property
    def diagonal(self) -> Tensor:
        """One column of it means that all columns share the matrix."""

    @property
    def anchor(self) -> Tensor:
        """Positive sizes against which each row's residual is measured."""

    @property
    def rounding(self) -> float:
        """The relative error that arithmetic alone may cause."""

    def __call__(self, v: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Solver:
    """Stops a column when max |residual / anchor| is within `tol` of where it started."""

    tol: float
    max_iter: int
    in_blocks: bool = True  # Whether `block_solver` may stand in, whose memory goes by whole blocks.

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
        roughly: Roughly | None = None,
    ) -> Tensor:
        """`inverse(system) @ rhs`, without gradients.

        `exact` is the same system in float64. It takes the residual once more, and what rounding has left of
        that is solved for. `roughly` takes the place of a division by the diagonal.
        """
        # Columns are solved at size 1, so that tiny gradients do not underflow when squared.
        size = (rhs / system.anchor).abs_().amax(0)
        active = size >= torch.finfo(size.dtype).tiny
        divisor = torch.where(active, size, 1)
        active &= size < torch.inf  # Such a column ends as NaN, which a gradient scaler must see.
        z, residual, steps = self._iterate(
            system, (rhs / divisor).contiguous(), active, self.max_iter, roughly
        )
        if exact is not None and steps < self.max_iter:
            left = (rhs.double() / divisor - exact(z.double())).to(rhs.dtype).contiguous()
            active &= (left / system.anchor).abs_().amax(0) > self.tol
            if active.any():
                correction, residual, _ = self._iterate(system, left, active, self.max_iter - steps, roughly)
                z += correction
        self.warn_if_short(name, residual, system.rounding if exact is None else 0)
        return z.mul_(size)

    def _iterate(
        self, system: System, r: Tensor, active: Tensor, max_iter: int, roughly: Roughly | None
    ) -> tuple[Tensor, float, int]:
        """The `active` columns' solution, the residual of any that fell short, and the steps. Uses up r."""
        by_anchor, by_diagonal = system.anchor.reciprocal(), system.diagonal.reciprocal()
        z, residual, steps = torch.zeros_like(r), r.new_ones(len(active)), 0
        p, energy, solution, columns = r, residual, z, None
        unfinished, between_checks = len(active), 1 if r.device.type == "cpu" else _STEPS_PER_WAIT
        while unfinished and steps < max_iter:
            if columns is None and system.diagonal.size(1) == 1 and 2 * unfinished <= len(active):
                # The last steps are often for a few columns. The others need not be read again.
                columns = active.argsort(descending=True, stable=True)[:unfinished]
                state = (z, p, r, energy, active)
                z, p, r, energy, active = (part.index_select(-1, columns) for part in state)
            rough = r * by_diagonal if roughly is None else roughly(r)
            previous, energy = energy, (r * rough).sum(0)
            p = rough.addcmul_(p, torch.where(active, energy / previous, 0)) if steps else rough
            image = system(p)
            curvature = (p * image).sum(0)
            step = torch.where(active & (curvature > 0), energy / curvature, 0)
            z.addcmul_(p, step)
            residual = (r.addcmul_(image, step, value=-1) * by_anchor).abs_().amax(0)
            del image
            active, steps = active & (residual > self.tol), steps + 1
            if steps % between_checks == 0 or steps == max_iter:
                unfinished = int(active.sum())
        if columns is not None:
            solution.index_copy_(1, columns, z)
        return solution, float(residual[active].max()) if unfinished else 0, steps

    def warn_if_short(self, name: str, residual: float, rounding: float) -> None:
        if residual > self.tol:
            warn(
                f"The {name} did not converge in max_iter={self.max_iter} steps: the relative residual is "
                f"{residual:.2g}, above tol={self.tol:g}. Raise max_iter, lower eta and zeta, or "
                "narrow the range of the edge weights (with log1p, say).",
                ConvergenceWarning,
            )
        elif rounding > max(self.tol, 1e-6):
            warn(
                f"Rounding may leave the {name} with a relative residual of {rounding:.2g}, above "
                f"tol={self.tol:g}. Narrow the range of the edge weights (with log1p, say), or lower eta and "
                "zeta.",
                ConvergenceWarning,
            )


def solve_densely(system: System, rhs: Tensor) -> Tensor:
    """For a small matrix that all columns share. An accelerator would spend longer launching the steps."""
    matrix = system(torch.eye(len(rhs), dtype=rhs.dtype, device=rhs.device)).double()
    factor = torch.linalg.cholesky_ex(matrix).L
    half = torch.linalg.solve_triangular(factor, rhs.double(), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).to(rhs.dtype).contiguous()
