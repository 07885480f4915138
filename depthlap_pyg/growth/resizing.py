"""Giving a parameter more rows in place, along with what its optimiser remembers, and undoing that."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..errors import InputError
from ..utils import checks
from ..utils.modules import set_data

# A new row has no momentum yet. Any other state is a size of gradients, and gets the old rows' mean: with 0
# there, the first steps would be large.
_MOMENTA = {"exp_avg", "momentum_buffer", "grad_avg", "prev"}
_AVERAGE = "ax"  # ASGD's, of the rows themselves.


def checked_optimizers(given: Any, tables: Sequence[nn.Embedding]) -> list[Optimizer]:
    optimizers = [*given] if isinstance(given, list | tuple) else [] if given is None else [given]
    for one in optimizers:
        if not isinstance(one, Optimizer) or isinstance(one, torch.optim.LBFGS):
            raise InputError(
                f"optimizer must be a torch optimiser that keeps its state by row, or a list of them, but is "
                f"{checks.describe(one)}. A scheduler needs no change, so pass its optimiser."
            )
    held = {id(weight) for one in optimizers for group in one.param_groups for weight in group["params"]}
    trained = {id(table.weight) for table in tables if table.weight.requires_grad}
    if optimizers and trained and not trained & held:
        raise InputError("optimizer does not hold the model's tables. Pass the one that trains them.")
    return optimizers


def assign(undo: ExitStack, owner: Any, **attributes: Any) -> None:
    for name, value in attributes.items():
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def insert_rows(undo: ExitStack, table: nn.Embedding, new: Tensor) -> None:
    """Rows of zeros where the mask says. The `Parameter` stays the same object, for all that hold it."""
    weight, places = table.weight, (~new).nonzero().view(-1)
    padding = None if table.padding_idx is None else int(places[table.padding_idx])
    assign(undo, table, num_embeddings=len(new), padding_idx=padding)
    assign(undo, weight, grad=None)
    undo.callback(set_data, weight, weight.data)
    set_data(weight, _spread(weight.data, new, 0))


def insert_state(undo: ExitStack, optimizer: Optimizer, weight: Tensor, new: Tensor) -> None:
    state, old_rows = optimizer.state.get(weight, {}), len(new) - int(new.sum())
    undo.callback(state.update, dict(state))
    for name, value in state.items():
        if isinstance(value, Tensor) and value.dim() == 2 and len(value) == old_rows:
            fill = 0 if name in _MOMENTA else weight.data[new] if name == _AVERAGE else value.mean(0)
            state[name] = _spread(value, new, fill)


def _spread(old: Tensor, new: Tensor, fill: Tensor | float) -> Tensor:
    """The old rows at the unmarked places."""
    places, shape = (~new).nonzero().view(-1), (len(new), old.size(1))
    if old.is_sparse:  # SGD's momentum, where gradients are sparse.
        old = old.coalesce()
        return torch.sparse_coo_tensor(places[old.indices()], old.values(), shape, check_invariants=False)
    grown = old.new_empty(shape).index_copy_(0, places, old)
    grown[new] = fill
    return grown
