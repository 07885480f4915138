"""The system that the GPU's two solvers take."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .products import Csr


class Scales(NamedTuple):
    """The factors with which two products take a residual r to M (r / diagonal). Each is [unknown].

    With s = sent r, that is kept r + pulled (back @ (relay (forth @ s) + direct s)).
    """

    sent: Tensor
    direct: Tensor
    kept: Tensor
    pulled: Tensor


@dataclass
class System:
    """M v = degree v - own (back @ (relay (forth @ (own v)) + eta own v)), the same for all columns.

    The first relays are the unknown nodes themselves, so the term with eta goes to those alone. All vectors
    are contiguous.
    """

    forth: Csr  # [relays, unknown]
    back: Csr  # [unknown, relays]
    own: Tensor | None  # [unknown], and None stands for ones.
    relay: Tensor  # [relays]
    eta: Tensor  # [1]
    degree: Tensor  # [unknown]
    diagonal: Tensor  # [unknown]: that of M, which preconditions it.
    anchor: Tensor  # [unknown]: the size against which each row's residual is measured.
    last_steps: int = 0  # Of the last stepwise solve. It decides when the next one waits, and no result.

    @cached_property
    def scales(self) -> Scales:
        own = torch.ones_like(self.degree) if self.own is None else self.own
        direct = self.eta.expand_as(own).contiguous()
        return Scales(own / self.diagonal, direct, self.degree / self.diagonal, -own)
