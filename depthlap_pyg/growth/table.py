"""One tensor with a row for each node, seen as a real matrix whatever its shape and dtype."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..utils import checks
from . import parallel
from .parts import EMBEDDINGS

TableLike = nn.Embedding | nn.EmbeddingBag | Tensor
Constraint = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Table:
    """A tensor whose first dimension runs over nodes or relations.

    Attributes:
        tensor: The parameter or buffer.
        module: The embedding that looks its rows up, if there is one.
        constraint: From some of the tensor's rows to the nearest that the model allows, or None.
    """

    tensor: Tensor
    module: nn.Embedding | nn.EmbeddingBag | None = None
    constraint: Constraint | None = None

    @classmethod
    def of(cls, given: object, constraint: Constraint | None = None) -> "Table":
        """Check an embedding or a tensor."""
        module = given if isinstance(given, EMBEDDINGS) else None
        tensor = given if module is None else module.weight
        is_stored = isinstance(tensor, Tensor) and tensor.is_leaf
        if not is_stored or (module is not None and not isinstance(tensor, nn.Parameter)):
            raise InputError(
                "A table must be a parameter, a buffer, or an nn.Embedding whose weight is a parameter, but "
                f"is {checks.describe(given)}. Wrap computed rows with nn.Embedding.from_pretrained."
            )
        tensor = checks.tensor("A table", tensor)
        parallel.check_unsharded([tensor])
        if tensor.dim() == 0 or 0 in tensor.shape[1:] or tensor.layout != torch.strided or tensor.is_meta:
            raise InputError(
                f"A table must be dense, and hold a row for each node, but is {checks.describe(tensor)} on "
                f"{tensor.device}."
            )
        return cls(tensor, module, constraint)

    def __len__(self) -> int:
        return len(self.tensor)

    @property
    def width(self) -> int:
        """The number of columns. A complex number takes two."""
        return self.tensor.shape[1:].numel() * (2 if self.tensor.is_complex() else 1)

    @property
    def holds_numbers(self) -> bool:
        """Whether its entries are real or complex, and no ids, counts or flags."""
        return self.tensor.is_floating_point() or self.tensor.is_complex()

    def as_columns(self, rows: Tensor) -> Tensor:
        """From some rows in the tensor's own shape to [rows, width]."""
        real = torch.view_as_real(rows.resolve_conj()) if rows.is_complex() else rows
        return real.reshape(len(rows), self.width)

    def from_columns(self, columns: Tensor) -> Tensor:
        """From [rows, width] to rows in the tensor's own shape. The precision stays that of `columns`."""
        shape = (len(columns), *self.tensor.shape[1:])
        if self.tensor.is_complex():
            return torch.complex(*columns.reshape(*shape, 2).unbind(-1))
        return columns.reshape(shape)

    def as_looked_up(self) -> Tensor:
        """All rows as [rows, width], as far as `max_norm` lets them be, and with zeros in a padding row."""
        columns = self._within_max_norm(self.as_columns(self.tensor.detach()))
        if self.module is None or self.module.padding_idx is None:
            return columns
        return columns.index_fill(0, torch.tensor(self.module.padding_idx, device=columns.device), 0)

    def constrained(self, columns: Tensor) -> Tensor:
        """The nearest rows to `columns`, of shape [rows, width], that the model allows."""
        if self.constraint is not None:
            columns = self.as_columns(self.constraint(self.from_columns(columns)))
        return self._within_max_norm(columns)

    def write(self, ids: Tensor, columns: Tensor) -> None:
        """Store `columns`, of shape [ids, width], as the rows `ids`."""
        self.tensor.data[ids.to(self.tensor.device)] = self.from_columns(columns).to(self.tensor)

    def _within_max_norm(self, columns: Tensor) -> Tensor:
        if self.module is None or self.module.max_norm is None:
            return columns
        return columns.renorm(self.module.norm_type, 0, self.module.max_norm)
