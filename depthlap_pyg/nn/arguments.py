"""The checks of the layer's arguments."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..errors import InputError
from ..utils import checks

LAZY = -1  # PyG's mark for a width that the first input gives.


def channels(given: Any, *starts: Any) -> int:
    """The layer's width, which per-column `starts` settle too."""
    if not isinstance(given, int) or given != LAZY:
        return checks.count("channels", given)
    return next((value.numel() for value in starts if isinstance(value, Tensor) and value.numel() > 1), LAZY)


def start(name: str, value: Any, channels: int) -> Tensor:
    """The starting value of eta or zeta."""
    if not isinstance(value, Tensor):
        if checks.number(name, value) > torch.finfo(torch.get_default_dtype()).max:
            raise InputError(
                f"{name} must be small enough for {torch.get_default_dtype()}, but is {value!r}."
            )
        return torch.tensor([float(value)])
    if value.shape not in ((), (1,), (channels,)):
        raise InputError(
            f"{name} must be a number or a tensor of shape [{channels}], but is {checks.describe(value)}."
        )
    value = value.detach().reshape(-1).to(torch.promote_types(value.dtype, torch.float32), copy=True)
    checks.entries(name, value, (value >= 0) & value.isfinite(), "finite and >= 0", "Use 0 to turn it off.")
    return value


def rows(
    x: Any, new_mask: Any, prior: Any, channels: int, like: Tensor
) -> tuple[Tensor, OptTensor, OptTensor]:
    """The table, the mask, and the marked rows of the prior."""
    if isinstance(x, tuple):
        raise InputError(
            "x is a pair, as on a relation between two node types, but DepthLapConv needs one table. Use "
            "it on same-type relations (HeteroConv picks a layer for each), or use EmbedNewNodes."
        )
    x = checks.table("x", x, None if channels == LAZY else channels)
    checks.tensor("The layer", like, x.device)
    new = None if new_mask is None else checks.mask("new_mask", new_mask, x.device, [len(x)])
    if prior is not None:
        if new is None:
            raise InputError("prior needs new_mask: it is the prior of the marked rows. Or add it to x.")
        prior = checks.table("prior", prior, x.size(1), x.device)
        checks.one_per_node("prior", len(prior), [len(x)])
        checks.finite_rows("prior", prior.detach().isfinite().all(1) | ~new, "Use 0 for no prior.")
        prior = prior[new]
    elif new is not None and len(new):
        checks.some_old_nodes(int((~new).sum()))
    finite = (x.detach() * 0).sum(1) == 0  # Several times faster than isfinite and all.
    checks.finite_old_rows(finite if new is None else finite | new)
    return x, new, prior


def node_weight(a: Any, new: Tensor | None, n: int, channels: int, device: torch.device) -> Tensor:
    """As [n, 1 or channels], and 1 for a new node."""
    a = checks.tensor("node_weight", a, device)
    if a.shape not in ((n,), (n, 1), (n, channels)) or a.is_complex():
        raise InputError(
            f"node_weight must have shape [{n}] or [{n}, {channels}] and be real, but is "
            f"{checks.describe(a)}. Give one weight per node, or one per node and column."
        )
    a = (a[:, None] if a.dim() == 1 else a).to(torch.promote_types(a.dtype, torch.float32))
    a = a if new is None else a.masked_fill(new[:, None], 1)
    good = (a > -1e-3) & (a < 1 + 1e-3)  # The slack lets a finite difference step over either end.
    checks.entries("node_weight", a, good, "from 0 to 1", "Pass it through torch.sigmoid or clamp it.")
    return a
