"""Resizing what an optimiser remembers about each row of a parameter."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import InputError
from ..utils import checks
from .resizing import RowMap, assign

# What torch's optimisers call a momentum, and ASGD its average of the rows. Other state is told by value.
_MOMENTA = {"exp_avg", "momentum_buffer", "grad_avg", "prev"}
_AVERAGE = "ax"
_NOT_OWN_STATE = {"state", "_all_state_dicts", "_buckets"}  # The last two are a sharded optimiser's copies.


def checked(given: object, tables: Iterable[Tensor]) -> list[Optimizer]:
    """The `optimizer` argument as a list. At least one of them must hold a table that is being trained."""
    if given is None:
        return []
    optimizers = []
    for optimizer in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, LBFGS):
            raise InputError(
                "optimizer must be a torch optimiser that keeps its state by row, or a list of them, but is "
                f"{checks.describe(optimizer)}. A scheduler needs no change, so pass its optimiser."
            )
        optimizers.append(optimizer)
    trained = {table for table in tables if table.requires_grad}
    if optimizers and trained and not any(trained & parameters_of(one) for one in optimizers):
        raise InputError("optimizer does not hold the model's tables. Pass the one that trains them.")
    return optimizers


def parameters_of(optimizer: Optimizer) -> set[Tensor]:
    groups = getattr(optimizer, "param_groups", [])  # One whose constructor failed has none.
    return {parameter for group in groups for parameter in group["params"]}


def with_inner(optimizers: Iterable[Optimizer]) -> list[Optimizer]:
    """The optimisers and those that they wrap, each once. A sharded one keeps its state in an inner one."""
    found = list(dict.fromkeys(optimizers))
    for optimizer in found:  # The list grows meanwhile, so wrappers may be nested.
        for value in vars(optimizer).values():
            if isinstance(value, Optimizer) and value not in found:
                found.append(value)
    return found


def obstacle(optimizer: Optimizer, row_maps: Mapping[Tensor, RowMap]) -> str | None:
    """Why the optimiser's state cannot be resized along with these parameters, or None if it can."""
    parameters = parameters_of(optimizer)
    lengthened = [
        weight for weight, row_map in row_maps.items() if row_map.lengthens and weight in parameters
    ]
    if not lengthened:
        return None
    if isinstance(optimizer, LBFGS) and optimizer.state:
        return "it keeps one history for all its parameters"
    if getattr(optimizer, "_overlap_with_ddp", False):
        return "it steps inside DistributedDataParallel's buckets"

    attributes = [value for name, value in vars(optimizer).items() if name not in _NOT_OWN_STATE]
    loose = [tensor for tensor in _tensors_in(attributes) if tensor.dim() and tensor not in parameters]
    for weight in lengthened:
        num_rows = len(row_maps[weight].places)
        if any(len(tensor) == num_rows for tensor in loose):
            return f"it keeps a tensor of {num_rows:,} rows outside its `state`"
        for tensor in _tensors_in(optimizer.state.get(weight)):
            if not _is_by_row(tensor, weight, num_rows) and not _is_by_column(tensor, weight, num_rows):
                return f"it is not plain how its state of shape {list(tensor.shape)} follows the rows"
    return None


def resize_states(
    undo: ExitStack, optimizers: Iterable[Optimizer], row_maps: Mapping[Tensor, RowMap]
) -> None:
    """Resize the optimisers' state for parameters that have been resized, and hold their new rows by now."""
    done: set[int] = set()  # A wrapper may share its state with the optimiser inside it.
    for optimizer in optimizers:
        if getattr(optimizer, "_all_state_dicts", None):  # A sharded one would save this stale copy.
            assign(undo, optimizer, _all_state_dicts=[])
        for weight, row_map in row_maps.items():
            state = optimizer.state.get(weight)
            if not state or id(state) in done:
                continue
            done.add(id(state))
            undo.callback(state.update, dict(state))
            for name, value in state.items():
                state[name] = tree_map_only(Tensor, partial(_resized, name, weight, row_map), value)


def forbid_steps(undo: ExitStack, optimizer: Optimizer, reason: str) -> None:
    """Make the optimiser's next step an error. With state of the old size, a fused step would crash."""

    def refuse(*_: object) -> None:
        raise InputError(
            f"A table has grown, and this {type(optimizer).__name__} could not grow with it, since {reason}. "
            "Make a new optimiser."
        )

    undo.callback(optimizer.register_step_pre_hook(refuse).remove)


def rebuild_buckets(optimizer: Optimizer) -> None:
    """Put resized parameters back in a sharded optimiser's flat buckets, if it keeps them there."""
    if getattr(optimizer, "parameters_as_bucket_view", False):
        optimizer._build_param_buckets()  # type: ignore[attr-defined]


def _is_by_row(state: Tensor, weight: Tensor, num_rows: int) -> bool:
    """Whether a tensor of state has an entry for each of the `num_rows` that the weight had."""
    if state.dim() == 0 or len(state) != num_rows:
        return False
    if state.dim() == weight.dim():
        return all(size in (1, full) for size, full in zip(state.shape[1:], weight.shape[1:], strict=True))
    return state.dim() == 1 and num_rows not in weight.shape[1:]


def _is_by_column(state: Tensor, weight: Tensor, num_rows: int) -> bool:
    """Whether a tensor of state is the same for all rows, as a step's number or Adafactor's columns are."""
    if state.dim() == 1 and len(state) == num_rows:
        return False
    return all(size == 1 or size in weight.shape[1:] for size in state.shape)


def _resized(name: object, weight: Tensor, row_map: RowMap, state: Tensor) -> Tensor:
    if not _is_by_row(state, weight, len(row_map.places)):
        return state
    resized = row_map.spread(state)
    if not resized.is_sparse:  # Sparse state is a momentum.
        new_mask = row_map.new_mask.to(state.device)
        resized[new_mask] = _state_of_new_rows(name, resized[~new_mask], weight.data, new_mask).to(resized)
    return resized


def _state_of_new_rows(name: object, old_state: Tensor, rows: Tensor, new_mask: Tensor) -> Tensor:
    """What the new ones among a parameter's `rows` start with, given the `old_state` of all others."""
    none = old_state.new_zeros(())
    if name in _MOMENTA or old_state.dtype == torch.bool:
        return none
    old_state = old_state.to(torch.promote_types(old_state.dtype, torch.float32))
    if old_state.shape[1:] == rows.shape[1:]:
        old_rows = rows[~new_mask].to(old_state)
        is_copy = bool((old_state - old_rows).norm() < old_rows.norm() / 2)
        if is_copy or name == _AVERAGE:  # Such as Lookahead's slow weights, which the rows are drawn to.
            return rows[new_mask]
    if not old_state.is_complex() and bool((old_state < 0).any()):
        return none
    # It is a size of gradients. With 0 there, the first steps would be large.
    return old_state.mean(0)


def _tensors_in(value: object) -> list[Tensor]:
    """All tensors in nested dicts, lists and tuples."""
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
