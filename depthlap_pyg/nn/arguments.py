"""The checks of the layer's arguments."""

import functools
import math
from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple, ParamSpec

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..errors import InputError
from ..utils import checks

LAZY = -1  # PyG's mark for a width that the first input gives.
_SLACK = 1e-3  # Around a node weight's range, so that a finite difference can step over either end.

Arguments = ParamSpec("Arguments")


def refusing_two_widths(constructor: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorate the layer's constructor so that it refuses an integer as its second positional argument.

    Most of PyG's layers take two widths, and here the second would pass for eta.
    """

    @functools.wraps(constructor)
    def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        positional: list[object] = list(args)
        _layer, width, second, *_ = [*positional, None, None]  # Either may be a keyword, or be left out.
        if isinstance(second, Integral):
            raise InputError(
                f"DepthLapConv({width}, {second}) looks like two widths, but the layer keeps the width of "
                f"its input. Put a Linear({width}, {second}) before DepthLapConv({second}), or write "
                f"eta={second} if that is the weight of an edge."
            )
        constructor(*args, **kwargs)

    return construct


def channels(given: int, eta: float | Tensor, zeta: float | Tensor) -> int:
    """The layer's width. If it is left to the first input, an eta or zeta for each column settles it."""
    if not isinstance(given, int) or given != LAZY:
        return checks.count("channels", given)
    for value in (eta, zeta):
        if isinstance(value, Tensor) and value.numel() > 1:
            return value.numel()
    return LAZY


def start(name: str, value: float | Tensor, channels: int) -> Tensor:
    """The starting value of eta or zeta, as [1 or channels]. A number gives a tensor on the CPU."""
    if not isinstance(value, Tensor):
        dtype = torch.get_default_dtype()
        if checks.number(name, value) > torch.finfo(dtype).max:
            raise InputError(f"{name} must be small enough for {dtype}, but is {value!r}.")
        return torch.tensor([float(value)], device="cpu")
    if value.shape not in ((), (1,), (channels,)):
        raise InputError(
            f"{name} must be a number or a tensor of shape [{channels}], but is {checks.describe(value)}."
        )
    if value.is_meta:
        raise InputError(f"{name} is on the meta device, which keeps no values. Make it with device='cpu'.")
    value = value.detach().reshape(-1).to(torch.promote_types(value.dtype, torch.float32), copy=True)
    checks.entries(name, value, (value >= 0) & value.isfinite(), "finite and >= 0", "Use 0 to turn it off.")
    return value


class Rows(NamedTuple):
    x: Tensor  # [nodes, columns]
    new: OptTensor  # [nodes], or [nodes, columns] if some rows are unknown only in part.
    prior: OptTensor  # [nodes, columns], and 0 in the known cells.


def rows(x: Tensor, new_mask: OptTensor, prior: OptTensor, channels: int, parameter: Tensor) -> Rows:
    """Check the table, its mask and its prior, for a layer of this width that holds this parameter."""
    if isinstance(x, tuple):
        raise InputError(
            "x is a pair, as on a relation between two node types, but DepthLapConv needs one table. Use "
            "it on same-type relations (HeteroConv picks a layer for each), or use EmbedNewNodes."
        )
    x = checks.table("x", x, None if channels == LAZY else channels)
    checks.tensor("The layer", parameter, x.device)
    new = None if new_mask is None else mask(new_mask, len(x), x.size(1), x.device)
    if prior is not None:
        if new is None:
            raise InputError("prior needs new_mask: it is the prior of the marked rows. Or add it to x.")
        prior = checks.table("prior", prior, x.size(1), x.device)
        checks.one_per_node("prior", len(prior), [len(x)])
        prior = prior.masked_fill(~as_cells(new), 0)
        checks.finite_rows("prior", _finite_rows(prior), "Use 0 for no prior.")
    elif new_mask is not None and new_mask.ndim == 1 and new is not None and len(new):
        checks.some_old_nodes(int((~new).sum()))
    # One sum is quickest, and nearly always shows that all is finite.
    if not math.isfinite(x.detach().sum()):
        known_cells = x if new is None else x.detach().masked_fill(as_cells(new), 0)
        checks.finite_old_rows(_finite_rows(known_cells))
    return Rows(x, new, prior)


def mask(new_mask: Tensor, num_nodes: int | None, channels: int, device: torch.device) -> Tensor:
    """The checked mask: [nodes] if it marks whole rows alone, and else [nodes, channels]."""
    new = checks.tensor("new_mask", new_mask, device)
    lengths = [] if num_nodes is None else [num_nodes]
    if new.dim() != 2:
        return checks.mask("new_mask", new, device, lengths)
    if new.dtype != torch.bool or new.size(1) not in (1, channels):
        raise InputError(
            f"new_mask must be a bool tensor with one entry per node, or per node and each of the {channels} "
            f"columns, but is {checks.describe(new)}."
        )
    first_column = checks.mask("new_mask", new[:, 0].contiguous(), device, lengths)
    return first_column if torch.equal(new, first_column[:, None].expand_as(new)) else new


def as_cells(new: Tensor) -> Tensor:
    """Return a mask of rows, [nodes], as [nodes, 1], and one of cells as it is, so that either broadcasts."""
    return new[:, None] if new.dim() == 1 else new


def _finite_rows(table: Tensor) -> Tensor:
    """Return a mask, [rows], of the rows of `table` that hold no NaN and no infinity."""
    return (table.detach() * 0).sum(1) == 0  # Several times faster than isfinite and all.


def node_weight(a: Tensor, new: OptTensor, num_nodes: int, channels: int, device: torch.device) -> Tensor:
    """The checked node weights, as [nodes, 1 or channels], with 1 for each unknown row or cell."""
    a = checks.tensor("node_weight", a, device)
    if a.shape not in ((num_nodes,), (num_nodes, 1), (num_nodes, channels)) or a.is_complex():
        raise InputError(
            f"node_weight must have shape [{num_nodes}] or [{num_nodes}, {channels}] and be real, but is "
            f"{checks.describe(a)}. Give one weight per node, or one per node and column."
        )
    if a.dim() == 1:
        a = a[:, None]
    a = a.to(torch.promote_types(a.dtype, torch.float32))
    if new is not None:
        a = torch.where(as_cells(new), 1, a)
    good = (a > -_SLACK) & (a < 1 + _SLACK)
    checks.entries("node_weight", a, good, "from 0 to 1", "Pass it through torch.sigmoid or clamp it.")
    return a
