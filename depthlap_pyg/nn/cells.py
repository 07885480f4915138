"""The posterior where single cells are unknown, so that each column has its own unknown nodes.

No region serves all columns then. So the solve runs on the whole graph, and the product is masked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..linalg import implicit
from ..utils.waits import marked
from .operator import Operator

_NUMBERS_IN_CACHE = 2**18  # A CPU solves about so many cells at a time,
_FEWEST_COLUMNS = 16  # but at least so many columns, which fill a line of its cache.


def posterior_mean(whole: Operator, x: Tensor, unknown: Tensor, prior: Tensor | None) -> Tensor:
    """The posterior mean in the cells that the mask `unknown` marks, and 0 in the others.

    `whole` is M on all nodes. `x`, `unknown` and `prior` are [nodes, columns].
    """
    whole = whole.precise
    dtype = whole.anchor.dtype
    rhs = whole.proximity(x.to(dtype).masked_fill(unknown, 0))  # -M_UO x_O, since M is -W off its diagonal.
    if prior is not None:
        rhs = rhs + prior.to(dtype)
    return implicit.solve(_Posterior(whole, unknown), rhs.masked_fill(~unknown, 0))


@dataclass(frozen=True)
class _Posterior:
    """Each column's M_UU, for `implicit.solve`. Its solutions are 0 in the known cells."""

    whole: Operator  # M on all nodes.
    unknown: Tensor  # [nodes, columns]: the mask of the unknown cells.

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        return self.whole.operands

    def gradients(self, g: Tensor, z: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        return self.whole.gradients(g, z, wanted)  # g and z are 0 outside U, so g . M z is g . M_UU z.

    def solution(self, rhs: Tensor, name: str) -> Tensor:
        rhs = rhs.masked_fill(~self.unknown, 0)
        if self.whole.solves_in_blocks(rhs):
            return self.whole.solution_in_blocks(rhs, name, refine=False, unknown=self.unknown.to(rhs.dtype))
        out = torch.zeros_like(rhs)
        # A column of zeros has the solution 0. Sparse features with few known rows have many such.
        columns = marked(rhs.any(0))
        if not len(columns):
            return out
        at_a_time = max(_NUMBERS_IN_CACHE // len(rhs), _FEWEST_COLUMNS) if rhs.is_cpu else rhs.size(1)
        for block in columns.split(at_a_time):
            system = _Masked.of(self.whole.columns(block), self.unknown[:, block])
            out[:, block] = self.whole.solver.solve(system, rhs[:, block], name)
        return out


@dataclass(frozen=True)
class _Masked:
    """M_UU for some columns, as the solver takes it. It multiplies tables that are 0 in the known cells."""

    whole: Operator
    unknown: Tensor  # [nodes, columns]: 1 in the unknown cells, and else 0.
    anchor: Tensor  # [nodes, columns]: 1 + W_UO 1.

    @classmethod
    def of(cls, whole: Operator, unknown: Tensor) -> "_Masked":
        """Return M_UU, given M on all nodes and the mask of the `unknown` cells, [nodes, columns]."""
        is_unknown = unknown.to(whole.anchor.dtype)
        return cls(whole, is_unknown, 1 + whole.proximity(1 - is_unknown))

    @property
    def diagonal(self) -> Tensor:
        return self.whole.diagonal

    @property
    def rounding(self) -> float:
        return self.whole.rounding

    def __call__(self, v: Tensor) -> Tensor:
        return self.whole(v).mul_(self.unknown)
