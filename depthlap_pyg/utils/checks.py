"""Checks of arguments, with errors that give the cause and a remedy."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, row_name

MAX_NODES = 2**31 - 1  # Two ids and a flag are packed into one 64-bit sort key.
MOST_BARE_NODES = 10**7  # Nodes that no row and no edge mentions.


def describe(value: object) -> str:
    """Return what a value is, for an error, such as "a float32 tensor of shape [3, 2]" or "a list"."""
    if isinstance(value, Tensor):
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape {list(value.shape)}"
    return f"a {type(value).__name__}"


def tensor(name: str, value: Any, device: torch.device | None = None) -> Tensor:
    """Return the argument `name` as a tensor, which must lie on `device`. An array is wrapped, not copied."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if not value.dtype.isnative or min(value.strides, default=0) < 0:
            value = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
        if not value.flags.writeable:  # torch would warn, but nothing is written.
            layout = value.__array_interface__ | {"data": (value.ctypes.data, False)}
            value = np.asarray(SimpleNamespace(__array_interface__=layout, owner=value))
        value = torch.from_numpy(value)
    if not isinstance(value, Tensor):
        raise InputError(f"{name} must be a tensor, but is {describe(value)}. Convert it with torch.tensor.")
    if value.is_mps:
        raise InputError(f"{name} is on MPS, which lacks the float64 that is needed. Move it with .cpu().")
    if device is not None and value.device != device:
        raise InputError(
            f"{name} is on {value.device}, but the other inputs are on {device}. "
            f"Move it with .to({str(device)!r})."
        )
    return value


def moved(value: Any, device: torch.device) -> Any:
    """Return a tensor or an array of numbers as a tensor on `device`, and leave all else for its check."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return tensor("An array", value).to(device)
    if isinstance(value, np.ndarray) or getattr(value, "is_meta", False) or not hasattr(value, "cpu"):
        return value
    return value.to(device)


def table(name: str, value: Any, columns: int | None = None, device: torch.device | None = None) -> Tensor:
    """Return the argument `name` as a dense tensor of floats, [nodes, columns]."""
    value = tensor(name, value, device)
    if value.dim() != 2 or value.size(1) == 0 or not value.is_floating_point():
        raise InputError(
            f"{name} must be a floating-point tensor of shape [nodes, columns], but is {describe(value)}. "
            "Give it one row per node, and convert integers with .float()."
        )
    if value.layout != torch.strided:
        raise InputError(f"{name} must be dense, but its layout is {value.layout}. Call .to_dense() on it.")
    if columns is not None and value.size(1) != columns:
        raise InputError(
            f"{name} must have {columns} columns, but has {value.size(1)}. "
            "Pass a table of the width that the layer or model was made for."
        )
    return value


def mask(name: str, value: Any, device: torch.device, lengths: Collection[int] = ()) -> Tensor:
    """Return the argument `name` as a vector of Booleans, with one of the `lengths` if any are given."""
    value = tensor(name, value, device)
    if value.dtype != torch.bool or value.dim() != 1:
        raise InputError(
            f"{name} must be a bool tensor with one entry per node, but is {describe(value)}. "
            "Turn ids into a mask with torch_geometric.utils.index_to_mask."
        )
    if lengths:
        one_per_node(name, len(value), lengths)
    return value


def one_per_node(name: str, length: int, lengths: Collection[int]) -> None:
    """Refuse the argument `name` unless its `length` is one of the allowed `lengths`."""
    if length not in lengths:
        allowed = " or ".join(f"{n:,}" for n in sorted(set(lengths)))
        raise InputError(
            f"{name} must cover {allowed} nodes, but covers {length:,}. Give one entry per node."
        )


def is_integer(value: Tensor) -> bool:
    return not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)


def ids(name: str, value: Any, device: torch.device, limit: int = MAX_NODES) -> Tensor:
    """Return the argument `name` as a vector of int64, each from 0 to below `limit`."""
    value = tensor(name, value, device)
    if value.dim() != 1 or not is_integer(value):
        raise InputError(f"{name} must be a vector of integers, but is {describe(value)}. Use torch.long.")
    value = value.long()
    entries(name, value, (value >= 0) & (value < limit), f"from 0 to {limit - 1:,}", "Count from 0.")
    return value


def entries(name: str, values: Tensor, good: Tensor, rule: str, remedy: str) -> None:
    """Refuse the `values` of the argument `name` unless the mask `good` says that all follow the `rule`."""
    if bool(good.all()):
        return
    bad = (~good).nonzero()
    first = bad[0].tolist()
    place = first[0] if len(first) == 1 else first
    raise InputError(
        f"{name} must be {rule}, but {len(bad):,} of {good.numel():,} entries are not (first: entry "
        f"{place} is {values[tuple(first)].item()}). {remedy}"
    )


def finite_rows(name: str, good: Tensor, remedy: str) -> None:
    """Refuse the table `name` unless the mask `good`, [rows], says that all its rows are finite."""
    if not bool(good.all()):
        bad = (~good).nonzero()
        raise InputError(
            f"{name} has NaN or infinity in {len(bad):,} rows that are needed "
            f"(first: {row_name(int(bad[0]))}). {remedy}"
        )


def finite_old_rows(good: Tensor) -> None:
    finite_rows("x", good, "Mend those rows, or mark them in new_mask to have them inferred.")


def some_old_nodes(count: int) -> None:
    if count == 0:
        raise InputError(
            "There are no old nodes: x has no row that new_mask leaves unmarked. "
            "Mark only the nodes that lack a vector (True means new)."
        )


def no_evidence() -> InputError:
    """Return the error for a table of which no row can be used."""
    return InputError(
        "No old row of x is evidence: there are no old nodes (True in new_mask means new), or each row is "
        "zero, left out by trusted, or without an edge under trust_isolated=False. Pass the trained table, "
        "and mark only the nodes that lack a vector."
    )


def count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Return the argument `name` as an integer from `least` to `most`."""
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be an integer {span}, but is {value!r}.")
    return int(value)


def plausible_size(name: str, num_nodes: Any, mentioned: int) -> int:
    """Return `num_nodes` as an integer, unless only a mistake would put it so far above those `mentioned`."""
    num_nodes = count(name, num_nodes, 0, MAX_NODES)
    if num_nodes - mentioned > MOST_BARE_NODES:
        raise InputError(
            f"{name} gives {num_nodes:,} nodes, but the rows and edges mention at most {mentioned:,}. "
            "Number the nodes consecutively from 0, and look for a stray id."
        )
    return num_nodes


def counts(**values: Any) -> list[int]:
    """Return these arguments as integers of at least 1."""
    return [count(name, value) for name, value in values.items()]


def number(name: str, value: Any, *, positive: bool = False) -> float:
    """Return the argument `name` as a finite float that is at least 0, or above it if `positive`."""
    is_valid = isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
    if not is_valid or (positive and value == 0):
        bound = "> 0" if positive else ">= 0"
        raise InputError(f"{name} must be a finite number {bound}, but is {value!r}.")
    return float(value)


def choice(name: str, value: Any, allowed: Collection[object]) -> None:
    """Refuse the argument `name` unless it is one of the `allowed` strings, Booleans or None."""
    if not isinstance(value, str | bool | None) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, but is {value!r}.")
