"""The learned state of old nodes, h and a, and the network g that turns a state into a row."""

import torch
from torch import Tensor
from torch.nn import functional

from .part import Part


class Latent(Part):
    """h and a as departures from their defaults, stored only for the nodes that training touched."""

    learned = by_column = ("shift", "damping")

    slot: Tensor  # [fitted rows + 1]: each node's row below. Row 0 is zero and stands for all the others.
    shift: Tensor | None  # [slots, s], in units of `unit`
    damping: Tensor | None  # [slots, 1 or s]: a is its starting value times 1 - damping.
    encoder: Tensor | None  # [d, s], where s is not d
    unit: Tensor

    sparse_gradients = False

    def encode(self, rows: Tensor) -> Tensor:
        """The default h of rows."""
        return rows if self.encoder is None else rows @ self.encoder.to(rows)

    def shifted(self, h: Tensor, fit_id: Tensor) -> Tensor:
        if self.shift is None:
            return h
        return torch.addcmul(h, self._look_up(self.shift, fit_id).to(h), self.unit.to(h))

    def undamped(self, fit_id: Tensor) -> Tensor | None:
        return None if self.damping is None else (1 - self._look_up(self.damping, fit_id)).clamp(0, 1)

    def _look_up(self, values: Tensor, fit_id: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return values.index_select(0, self.slot[fit_id])
        return functional.embedding(self.slot[fit_id], values, 0, sparse=self.sparse_gradients)


class Network(Part):
    """g(z) = z + MLP(z), with a linear decoder in place of the first z where s is not d."""

    learned = ("decoder", "inner", "inner_bias", "outer", "outer_bias")

    decoder: Tensor | None  # [s, d]
    inner: Tensor | None  # [s, hidden]
    inner_bias: Tensor | None
    outer: Tensor | None  # [hidden, d]
    outer_bias: Tensor | None
    unit: Tensor  # The MLP works in these units, so one learning rate suits tables of any scale.

    def forward(self, z: Tensor) -> Tensor:
        out = z if self.decoder is None else z @ self.decoder.to(z)
        if self.inner is None or self.outer is None:
            return out
        hidden = functional.leaky_relu(_affine(z / self.unit.to(z), self.inner, self.inner_bias))
        return torch.addcmul(out, _affine(hidden, self.outer, self.outer_bias), self.unit.to(z))


def _affine(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return rows @ weight.to(rows) if bias is None else torch.addmm(bias.to(rows), rows, weight.to(rows))
