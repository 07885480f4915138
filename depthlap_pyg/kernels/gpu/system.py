"""The system that the GPU's two solvers take."""

from typing import NamedTuple

from torch import Tensor

from .products import Csr


class System(NamedTuple):
    """M v = degree v - own (back @ (relay (forth @ (own v)) + eta own v)), the same for all columns.

    The first relays are the unknown nodes themselves, so the term with eta goes to those alone. All vectors
    are contiguous.
    """

    forth: Csr  # [relays, unknown]
    back: Csr  # [unknown, relays]
    own: Tensor  # [unknown]
    relay: Tensor  # [relays]
    eta: Tensor  # [1]
    degree: Tensor  # [unknown]
    diagonal: Tensor  # [unknown]: that of M, which preconditions it.
    anchor: Tensor  # [unknown]: the size against which each row's residual is measured.
