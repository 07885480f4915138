"""`resize_to`: making a model of the old size ready for a checkpoint that was saved after `grow`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch_geometric.nn import MetaPath2Vec, Node2Vec

from ..errors import InputError
from ..utils import checks
from .change import changing
from .counters import check_undivided
from .parts import Part, Parts, is_layer, members_of
from .resizing import RowMap, lists_ids


def resize_to(model: nn.Module, state_dict: Mapping[str, object]) -> list[str]:
    """Give a model's tables as many rows as a checkpoint has, so that `load_state_dict` takes it.

    The attributes that count nodes follow, and so do the model's optimisers and its
    `DistributedDataParallel`. The added rows are zero until the checkpoint is loaded. If it fails, nothing
    has changed.

    Args:
        model: A module that was built at a size from before `grow`.
        state_dict: The grown model's `state_dict`.

    Returns:
        The names of the tensors and the attributes that were resized.

    Example:
        >>> checkpoint = nn.Embedding(5, 2).state_dict()
        >>> table = nn.Embedding(3, 2)
        >>> resize_to(table, checkpoint)
        ['model.weight', 'model.num_embeddings']
        >>> table.load_state_dict(checkpoint)
        <All keys matched successfully>
    """
    if not isinstance(model, nn.Module) or not isinstance(state_dict, Mapping):
        raise InputError(
            f"resize_to takes a module and a state_dict, but got {checks.describe(model)} and "
            f"{checks.describe(state_dict)}. Read a checkpoint's file with torch.load."
        )
    with changing(model) as change:
        saved = _saved_tensors(model, state_dict)
        new_lengths = _new_lengths(change.parts, saved)
        cpu = torch.device("cpu")  # The model may be on `meta`, which cannot find ids in a mask.
        row_maps = {
            tensor: RowMap.appending(len(tensor), length, cpu) for tensor, length in new_lengths.items()
        }
        names = change.resize(row_maps)
        change.hand_over()
    return names


def _saved_tensors(model: nn.Module, state_dict: Mapping[str, object]) -> dict[Tensor, Tensor]:
    """From each of the model's tensors that the checkpoint has, to the saved one."""
    own = {
        f"{path}.{name}".removeprefix("."): member
        for path, module in model.named_modules(remove_duplicate=False)
        for name, member in members_of(module)
        if isinstance(member, Tensor)
    }
    saved = {own[key]: value for key, value in state_dict.items() if key in own and isinstance(value, Tensor)}
    if not saved:
        raise InputError(
            f"state_dict has none of the model's keys: it begins with {list(state_dict)[:3]}, and the "
            f"model's with {list(own)[:3]}. Pass what you would pass to model.load_state_dict."
        )
    return saved


def _new_lengths(parts: Parts, saved: Mapping[Tensor, Tensor]) -> dict[Tensor, int]:
    """The number of rows that each of the model's tensors needs, for those that need more."""
    differing = [
        part for part in parts.tensors if saved.get(part.value, part.value).shape != part.value.shape
    ]
    # The old and the new length of each table. A layer such as `nn.Linear` may only grow along with one.
    growths = {
        (len(part.value), len(saved[part.value]))
        for part in differing
        if _has_more_rows(saved[part.value], part.value) and not is_layer(part.holder)
    }
    for part in differing:
        theirs = saved[part.value]
        if not _has_more_rows(theirs, part.value) or (len(part.value), len(theirs)) not in growths:
            raise InputError(
                f"{part.name} has the shape {list(part.value.shape)}, and {list(theirs.shape)} in the "
                "checkpoint, which growing a table does not explain. Build the model with the arguments "
                "that the checkpoint's model began with."
            )
        _check_needs_no_graph(parts, part)
        check_undivided(parts, len(part.value), "Set both to their grown values first.")

    new_lengths = {part.value: len(saved[part.value]) for part in differing}
    for part in parts.outside_layers:
        lengths = {after for before, after in growths if before == len(part.value)}
        if part.value not in saved and len(lengths) == 1 and lists_ids(part.value):
            new_lengths[part.value] = lengths.pop()
    return new_lengths


def _has_more_rows(theirs: Tensor, own: Tensor) -> bool:
    return theirs.dim() == own.dim() and theirs.shape[1:] == own.shape[1:] and len(theirs) > len(own)


def _check_needs_no_graph(parts: Parts, table: Part[Tensor]) -> None:
    """Refuse to resize a `table` whose module, among the model's `parts`, keeps a graph of the old size."""
    for module in parts.modules:
        if isinstance(module.value, Node2Vec | MetaPath2Vec) and table.lies_in(module):
            raise InputError(
                f"A {type(module.value).__name__} walks on its graph, which no checkpoint holds. Build it on "
                "the grown graph, and it has the checkpoint's size."
            )
