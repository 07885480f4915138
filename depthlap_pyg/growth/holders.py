"""Finding the optimisers and `DistributedDataParallel` wrappers that hold a model's parameters.

Nothing leads from a parameter to them, so they are looked for among the process's live objects. That takes
tens of milliseconds, and is skipped if the count of references to each parameter shows that there are none.
"""

import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from . import optimizers, parallel
from .parts import Part, Parts

Instance = TypeVar("Instance")


def outside_references(parts: Parts) -> dict[Tensor, int]:
    """How often each of a model's tensors is referred to by anything but its own module.

    Call it while nothing but `parts` has been made from the model, or it counts too many.
    """

    def count(part: Part[Tensor]) -> int:
        of_its_module = 1 if isinstance(part.holder, nn.Module) else 0
        return _num_references(lambda: part.value) - 1 - of_its_module  # The 1 is the part's own.

    counts = [count(part) for part in parts.tensors]
    return {part.value: count for part, count in zip(parts.tensors, counts, strict=True)}


def holders_of(
    tensors: set[Tensor], references: Mapping[Tensor, int], known: Sequence[Optimizer]
) -> tuple[list[Optimizer], list[DistributedDataParallel]]:
    """The live optimisers and wrappers that hold any of the `tensors`, perhaps without the `known` ones.

    `references` is what `outside_references` gave for the model.
    """
    are_all_explained = all(
        references.get(tensor) == sum(_references_in(optimizer, tensor) for optimizer in known)
        for tensor in tensors
    )
    # Torch marks an optimiser's `step` when the first of its class is made.
    classes: list[type] = [kind for kind in _with_subclasses(Optimizer) if hasattr(kind.step, "hooked")]
    if parallel.is_running():
        classes += _with_subclasses(DistributedDataParallel)
    elif are_all_explained or not classes:
        return [], []

    found_optimizers = []
    found_wrappers = []
    for holder in gc.get_referrers(*classes):  # An instance refers to its class.
        if type(holder) not in classes:  # `isinstance` would ask for `__class__`, which wakes lazy proxies.
            continue
        if isinstance(holder, Optimizer):
            if tensors & optimizers.parameters_of(holder):
                found_optimizers.append(holder)
        elif "reducer" in vars(holder) and tensors & set(holder.parameters()):
            found_wrappers.append(holder)
    return found_optimizers, found_wrappers


def _references_in(optimizer: Optimizer, tensor: Tensor) -> int:
    """How often the optimiser refers to `tensor` from containers that no other optimiser can be sharing."""
    attributes = vars(optimizer)  # A wrapper's properties would lead to another's containers.
    count = 0
    if _num_references(lambda: attributes.get("state")) == 1:
        count += tensor in optimizer.state
    if _num_references(lambda: attributes.get("param_groups")) == 1:
        count += sum(_references_in_group(optimizer, at, tensor) for at in range(len(optimizer.param_groups)))
    return count


def _references_in_group(optimizer: Optimizer, at: int, tensor: Tensor) -> int:
    """The same for the optimiser's group of parameters at the place `at`."""
    of_group = _num_references(lambda: optimizer.param_groups[at])
    of_list = _num_references(lambda: optimizer.param_groups[at]["params"])
    if of_group > 1 or of_list > 1:
        return 0
    return sum(parameter is tensor for parameter in optimizer.param_groups[at]["params"])


def _num_references(fetch: Callable[[], object]) -> int:
    """How many references there are to what `fetch` returns. A new object shows what asking adds."""
    return sys.getrefcount(fetch()) - sys.getrefcount(object())


def _with_subclasses(base: type[Instance]) -> list[type[Instance]]:
    classes = [base]
    for kind in classes:  # The list grows meanwhile, and so reaches every generation.
        classes += kind.__subclasses__()
    return classes
