"""What training learns: each old node's state h and weight a, and the network g from a state to a row.

A row has d numbers and a state s. A `fit_id` is a node's row in the table of `fit`, or -1 if it had none.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .part import Part


class Latent(Part):
    """h and a as departures from their defaults, stored only for the nodes that training touched."""

    learned = ("shift", "damping")
    by_column = ("shift", "damping")

    slot: Tensor  # [fitted rows + 1]: each node's row below. Row 0 is zero and stands for all the others.
    shift: Tensor | None  # [slots, s]: what is added to the default h, in units of `unit`.
    damping: Tensor | None  # [slots, 1 or s]: a is its starting value times 1 - damping.
    encoder: Tensor | None  # [d, s], where s is not d.
    unit: Tensor  # The typical size of one number in a centred row.

    sparse_gradients = False  # True during `fit`, whose optimiser updates only the slots of a step.

    def encode(self, rows: Tensor) -> Tensor:
        """Return the default states, [n, s], of `rows`, [n, d]."""
        if self.encoder is None:
            return rows
        return rows @ self.encoder.to(rows)

    def shifted(self, h: Tensor, fit_id: Tensor) -> Tensor:
        """Add to the default states `h`, [n, s], what was learned for the nodes `fit_id`, [n]."""
        if self.shift is None:
            return h
        shift = self._look_up(self.shift, fit_id)
        return torch.addcmul(h, shift.to(h), self.unit.to(h))

    def undamped(self, fit_id: Tensor) -> Tensor | None:
        """Return the share of its starting a that each node keeps, [n, 1 or s]; None if a is not learned."""
        if self.damping is None:
            return None
        return (1 - self._look_up(self.damping, fit_id)).clamp(0, 1)

    def _look_up(self, values: Tensor, fit_id: Tensor) -> Tensor:
        """Return the row of `values`, [slots, ...], for each node. Slot 0 gets no gradient."""
        slots = self.slot[fit_id]
        if not torch.is_grad_enabled():
            return values.index_select(0, slots)
        return functional.embedding(slots, values, padding_idx=0, sparse=self.sparse_gradients)


class Network(Part):
    """g(z) = z + MLP(z), with a linear decoder in place of the first z where s is not d."""

    learned = ("decoder", "inner", "inner_bias", "outer", "outer_bias")

    decoder: Tensor | None  # [s, d]
    inner: Tensor | None  # [s, hidden]
    inner_bias: Tensor | None  # [hidden]
    outer: Tensor | None  # [hidden, d]
    outer_bias: Tensor | None  # [d]
    unit: Tensor  # The MLP works in these units, so one learning rate suits tables of any scale.

    def forward(self, z: Tensor) -> Tensor:
        """Turn centred states `z`, [n, s], into centred rows, [n, d]."""
        rows = z if self.decoder is None else z @ self.decoder.to(z)
        if self.inner is None or self.outer is None:
            return rows
        unit = self.unit.to(z)
        hidden = functional.leaky_relu(_affine(z / unit, self.inner, self.inner_bias))
        return torch.addcmul(rows, _affine(hidden, self.outer, self.outer_bias), unit)


def _affine(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `rows @ weight + bias`, in the dtype of `rows`."""
    if bias is None:
        return rows @ weight.to(rows)
    return torch.addmm(bias.to(rows), rows, weight.to(rows))
