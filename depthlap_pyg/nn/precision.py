"""The precision matrix M = I + eta L(B) + zeta L(B B), with B = diag(a) A diag(a) and L(W) = diag(W 1) - W.

Write W = eta B + zeta B B, U for the unknown nodes and O for the known ones. Then

    M_UU v = (anchor + W_UU 1) v - W_UU v      with anchor = 1 + W_UO 1,      and -M_UO h = W_UO h.

M_UU has a non-negative inverse and M_UU 1 = anchor, so no row's error exceeds max |residual / anchor|.
That makes the solver's stopping rule a bound, however uneven the degrees are.

The *relays* are the unknown nodes, and after them the known ones that lie between two of those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..data.region import Region
from ..linalg import Backend
from ..linalg.backend import times
from ..linalg.tables import room_for

_MOST_HELD = 2**26  # The bytes of a table that a view of its first rows may keep alive.


def orders(backend: Backend, region: Region, a: Tensor | None, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return B_UO h and (B B)_UO h, both [unknown, columns]: what comes over one edge, and over two.

    `sums`, [region nodes, columns], is each node's sum of a h over its known neighbours. `a` is their own a.
    """
    second = backend.weighted_product(region.rows, None if a is None else a.square(), sums)
    first = sums[: region.size]
    if sums.nbytes > _MOST_HELD:
        first = first.clone()
    return first, second


@dataclass(frozen=True)
class Precision:
    """M_UU. Calling it multiplies a table of the unknown nodes' rows by it."""

    proximity: "Proximity"
    anchor: Tensor  # [unknown, 1 or columns]

    def __call__(self, v: Tensor) -> Tensor:
        return self.degree * v - self.proximity(v)

    @cached_property
    def degree(self) -> Tensor:
        """anchor + W_UU 1, as [unknown, 1 or columns]."""
        return self.anchor + times(self.proximity.own, self.proximity.second_step(self.mass))

    @cached_property
    def mass(self) -> Tensor:
        """Each relay's weight of edges to unknown nodes, [relays, 1 or columns]."""
        edges = self.proximity.region.from_unknown
        if self.proximity.own is None and edges.weight is None:
            return edges.row_sums(self.anchor.dtype)[:, None]
        return self.proximity.first_step(torch.ones_like(self.anchor[:, :1]))


@dataclass(frozen=True)
class Proximity:
    """W = eta B + zeta B B on a region."""

    backend: Backend
    region: Region
    eta: Tensor  # [1, 1 or columns]
    zeta: Tensor  # [1, 1 or columns]
    a: Tensor | None = None  # [region nodes, 1 or columns], and None stands for ones.

    def __call__(self, v: Tensor) -> Tensor:
        """W_UU v = a (eta A (a v) + zeta A (a^2 A (a v))). It takes two steps, so B B is never formed."""
        return times(self.own, self.second_step(self.first_step(v)))

    def first_step(self, v: Tensor) -> Tensor:
        """Return A (a v) at the relays, [relays, columns], for the unknown nodes' rows `v`."""
        return self.backend.product(self.region.from_unknown, times(self.own, v))

    def second_step(self, sums: Tensor) -> Tensor:
        """Return eta s + zeta A (a^2 s), [unknown, columns], for the relays' `sums` s, [relays, columns]."""
        relayed = self.backend.product(self.region.to_relays, self.relay * sums)
        return torch.addcmul(relayed, self.eta, sums[: self.region.size])

    @cached_property
    def own(self) -> Tensor | None:
        """The unknown nodes' a. A new node counts 1, so only the smoother has any."""
        return self.a if self.region.is_whole else None

    @cached_property
    def relay(self) -> Tensor:
        """zeta a^2 for each relay, or zeta alone where a is 1 everywhere."""
        return self.zeta if self.a is None else self.zeta * self.a[: self.region.to_relays.num_cols].square()

    def pull(self, first: Tensor, second: Tensor) -> Tensor:
        """Return W_UO h, [unknown, columns], from `first`, B_UO h, and `second`, (B B)_UO h."""
        out = room_for(first, second, self.eta, self.zeta)
        return torch.addcmul(torch.mul(self.eta, first, out=out), self.zeta, second, out=out)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Proximity":
        """Return the proximity with `change` made to each of eta, zeta and a."""
        a = None if self.a is None else change(self.a)
        return replace(self, eta=change(self.eta), zeta=change(self.zeta), a=a)
