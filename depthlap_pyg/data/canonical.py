"""From a list of edges to symmetric CSR: recognise it, bucket it on a CPU, or sort it anywhere.

Repeats in one direction add up, a pair's weight is the mean over the directions listed, and self-loops are
dropped. So are pairs of weight 0, unless they need a gradient.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels.canonical import Csr, bucket, dealt, scan
from ..kernels.compiler import uses_kernels
from ..kernels.threads import over_rows
from ..utils.waits import ids_of
from .csr import pointers

_FEWEST_TO_DEAL = 50_000  # Fewer edges would not repay compiling its kernels.
_LOOP = (2**31 - 1) << 32  # The sort key of a self-loop, after all others. `pad` needs it exact as a float.


def canonical(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> tuple[Csr, bool]:
    """The matrix, and whether each row's columns are in order."""
    if not uses_kernels(row.device.type) or (weight is not None and weight.requires_grad):
        return by_sorting(row, col, weight, num_nodes), True
    row, col = row.contiguous(), col.contiguous()
    values = np.empty(0) if weight is None else weight.double().contiguous().numpy()
    if len(row) % 2 == 0 and values.all():
        rowptr = np.zeros(num_nodes + 1, np.int64)
        arrays = row.numpy(), col.numpy(), values.view(np.uint64), rowptr
        valid, ordered, digests = zip(
            *over_rows(scan, *arrays, rows=len(row), work=4 * len(row)), strict=True
        )
        if all(valid) and sum(map(int, digests)) % 2**64 == 0:
            return (torch.from_numpy(np.maximum.accumulate(rowptr, out=rowptr)), col, weight), all(ordered)
    if len(row) >= _FEWEST_TO_DEAL and values.all() and (csr := dealt(row, col, weight, values, num_nodes)):
        return csr, False
    rowptr, merged, values = bucket(row.numpy(), col.numpy(), values, np.ones(num_nodes, bool), 0)
    dtype = torch.float32 if weight is None else weight.dtype
    weight = None if weight is None and (values == 1).all() else torch.from_numpy(values).to(dtype)
    return (torch.from_numpy(rowptr), torch.from_numpy(merged), weight), False


def by_sorting(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> Csr:
    """On any device, and with gradients to the weights."""
    # Each edge goes to both of its rows. The key's last bit tells the mirrored copy from the listed one.
    key = torch.cat([row << 32 | col << 1, col << 32 | row << 1 | 1])
    key, order = key.masked_fill_((row == col).repeat(2), _LOOP).sort()
    following = pad(key[1:], (0, min(1, len(key))), value=_LOOP)
    last, repeated = ids_of((key ^ following) > 1, (key == following) & (key != _LOOP))
    pair = key[last] >> 1
    if weight is not None or len(repeated):
        first = pad(last + 1, (1, 0))[:-1]
        directions = 1 + key[last] - key[first]
        if weight is None:
            weight = (1 + last - first).float() / directions
        else:
            slot = torch.searchsorted(
                last, torch.arange(len(key), device=key.device)
            )  # Loops go past the end.
            total = weight.new_zeros(len(pair) + 1, dtype=torch.float64)
            weight = (total.index_add(0, slot, weight.repeat(2)[order].double())[:-1] / directions).to(weight)
            if not weight.requires_grad:
                (positive,) = ids_of(weight > 0)
                pair, weight = pair[positive], weight[positive]
    return pointers(pair >> 31, num_nodes), pair & (2**31 - 1), weight
