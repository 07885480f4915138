"""Giving a model's tensors more rows in place, in a way that can be undone."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..utils.modules import set_data
from ..utils.waits import marked
from .counters import changed_counters
from .parts import EMBEDDINGS, Parts


@dataclass(frozen=True)
class RowMap:
    """Where a tensor's rows go, and which rows are then new.

    Attributes:
        places: For each present row, its id afterwards, in ascending order.
        new_mask: For each row afterwards, whether it is new. A present row that is marked is a spare one.
    """

    places: Tensor
    new_mask: Tensor

    @classmethod
    def of_mask(cls, new_mask: Tensor, num_rows: int) -> "RowMap":
        """The map of a tensor with `num_rows` rows. They stay where they are if the mask is no longer."""
        if len(new_mask) == num_rows:
            return cls(torch.arange(num_rows, device=new_mask.device), new_mask)
        return cls(marked(~new_mask), new_mask)

    @classmethod
    def appending(cls, num_rows: int, new_length: int, device: torch.device) -> "RowMap":
        ids = torch.arange(new_length, device=device)
        return cls(ids[:num_rows], ids >= num_rows)

    @classmethod
    def end_to_end(cls, maps: Sequence["RowMap"]) -> "RowMap":
        """The map of a tensor that holds the rows of several maps, one after the other."""
        places = []
        start = 0
        for one in maps:
            places.append(start + one.places)
            start += len(one.new_mask)
        return cls(torch.cat(places), torch.cat([one.new_mask for one in maps]))

    @cached_property
    def new_ids(self) -> Tensor:
        return marked(self.new_mask)

    @property
    def lengthens(self) -> bool:
        return len(self.new_mask) > len(self.places)

    @property
    def only_appends(self) -> bool:
        """Whether every present row keeps its id and its contents."""
        return not bool(self.new_mask[: len(self.places)].any())

    def spread(self, rows: Tensor) -> Tensor:
        """A copy of `rows`, dense or sparse, with each row at its place and zeros in the added ones."""
        places = self.places.to(rows.device)
        shape = (len(self.new_mask), *rows.shape[1:])
        if not rows.is_sparse:
            return rows.new_zeros(shape).index_copy_(0, places, rows)
        rows = rows.coalesce()
        indices = rows.indices().clone()
        indices[0] = places[indices[0]]
        return torch.sparse_coo_tensor(indices, rows.values(), shape, check_invariants=False)


def assign(undo: ExitStack, owner: object, **attributes: object) -> None:
    """Set attributes, and have `undo` set them back."""
    for name, value in attributes.items():
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def resize(
    undo: ExitStack, parts: Parts, row_maps: Mapping[Tensor, RowMap], left_alone: object = None
) -> list[str]:
    """Resize some of a model's tensors, with the attributes that count their rows, and name all that changed.

    Each tensor stays the same object, for all that hold it. The module `left_alone` keeps its counters.
    """
    new_lengths = {tensor: len(row_map.new_mask) for tensor, row_map in row_maps.items() if row_map.lengthens}
    counters = list(changed_counters(parts, new_lengths, left_alone))
    for counter, value in counters:
        assign(undo, counter.module.value, **{counter.attribute: value})

    for module in (part.value for part in parts.modules):
        if isinstance(module, EMBEDDINGS) and module.padding_idx is not None and module.weight in row_maps:
            assign(undo, module, padding_idx=int(row_maps[module.weight].places[module.padding_idx]))

    for tensor, row_map in row_maps.items():
        if row_map.lengthens:
            _lengthen(undo, tensor, row_map)
        else:
            spare_ids = row_map.new_ids.to(tensor.device)
            undo.callback(tensor.data.index_copy_, 0, spare_ids, tensor.data[spare_ids])

    tensor_names = [part.name for part in parts.tensors if part.value in row_maps]
    return tensor_names + [counter.name for counter, _ in counters]


def lists_ids(tensor: Tensor) -> bool:
    """Whether the tensor is 0, 1, 2 and so on, which a model keeps to look up all its nodes."""
    if tensor.dim() != 1 or tensor.dtype not in (torch.int32, torch.int64) or tensor.is_meta:
        return False
    return len(tensor) > 1 and torch.equal(tensor.long(), torch.arange(len(tensor), device=tensor.device))


def _lengthen(undo: ExitStack, tensor: Tensor, row_map: RowMap) -> None:
    """Give `tensor` and its gradient the rows of `row_map` in place, and have `undo` take that back."""
    if lists_ids(tensor):
        longer = torch.arange(len(row_map.new_mask), dtype=tensor.dtype, device=tensor.device)
    else:
        longer = row_map.spread(tensor.data)

    gradient = tensor.grad
    assign(undo, tensor, grad=None)
    undo.callback(set_data, tensor, tensor.data)
    set_data(tensor, longer)
    if gradient is not None:  # A step may be waiting for it.
        assign(undo, tensor, grad=row_map.spread(gradient))
