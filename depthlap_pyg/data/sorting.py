"""An edge list as a canonical CSR matrix, on any device and with gradients to the weights.

This is the plain twin of `kernels/canonical.py`, and `graph.py` says what is canonical.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels import gpu
from ..kernels.canonical import Csr
from ..utils.waits import marked
from .csr import pointers

_LOOP = (2**31 - 1) << 32  # The sort key of a self-loop, after all others. `pad` needs it exact as a float.


def by_sorting(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int) -> Csr:
    """The row pointers, columns and weights. Edges in order and given both ways are not sorted again."""
    row = row.contiguous()
    col = col.contiguous()
    if not is_sorted_both_ways(row, col):
        row, col, weight = _sorted_pairs(row, col, weight)
    elif weight is not None:
        mirror = torch.searchsorted(_key(row, col), _key(col, row))
        weight = weight / 2 + weight[mirror] / 2
    if weight is not None and not weight.requires_grad:
        positive = marked(weight > 0)
        if len(positive) < len(weight):
            row, col, weight = (part[positive] for part in (row, col, weight))
    return pointers(row, num_nodes), col, weight


def is_sorted_both_ways(row: Tensor, col: Tensor) -> bool:
    """Whether contiguous edges rise strictly by row and then column, have no loop, and list every mirror."""
    if len(row) == 0:
        return True
    if gpu.can_run_on(row.device):
        from ..kernels.gpu import edge_order  # It imports Triton, which may be absent.

        return edge_order.is_sorted_both_ways(row, col)
    key = _key(row, col)
    if not bool((key[1:] > key[:-1]).all() & (row != col).all()):
        return False
    mirror_key = _key(col, row)
    return torch.equal(key[torch.searchsorted(key[:-1], mirror_key)], mirror_key)


def _key(row: Tensor, col: Tensor) -> Tensor:
    return row << 32 | col


def _sorted_pairs(row: Tensor, col: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows, columns and weights of all distinct pairs, in both directions and in order."""
    # Each edge goes to both of its rows. The key's last bit tells the mirrored copy from the listed one.
    key = torch.cat([_key(row, col << 1), _key(col, row << 1 | 1)])
    key, order = key.masked_fill_((row == col).repeat(2), _LOOP).sort()
    next_key = pad(key[1:], (0, 1), value=_LOOP)
    last = marked((key ^ next_key) > 1)  # The last copy of each pair. The loops, at the end, have none.
    pair = key[last] >> 1
    if weight is not None or bool(((key == next_key) & (key != _LOOP)).any()):
        first = pad(last + 1, (1, 0))[:-1]
        directions = 1 + key[last] - key[first]
        if weight is None:
            weight = (1 + last - first).float() / directions
        else:
            slot = torch.searchsorted(last, torch.arange(len(key), device=key.device))
            total = weight.new_zeros(len(pair) + 1, dtype=torch.float64)  # The loops go to the extra slot.
            total = total.index_add(0, slot, weight.repeat(2)[order].double())
            weight = (total[:-1] / directions).to(weight)
    return pair >> 31, pair & (2**31 - 1), weight
