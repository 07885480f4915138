"""Keeping `DistributedDataParallel` in step when the model inside it is resized."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import InputError
from ..utils.modules import eager


def is_running() -> bool:
    """Whether this process belongs to a group of ranks."""
    return dist.is_available() and dist.is_initialized()


def check_unsharded(tensors: Iterable[Tensor]) -> None:
    """Refuse tensors of which FSDP or tensor parallelism leaves each process only a piece."""
    for tensor in tensors:
        if type(tensor).__name__ == "DTensor" or getattr(tensor, "_fsdp_flattened", False):
            raise InputError(
                "A table is sharded over several processes, so no process can resize it. Load the full "
                "checkpoint into an unsharded model, resize that, and shard it again."
            )


def rebuild_reducer(wrapper: DistributedDataParallel) -> None:
    """Attach the wrapper to its parameters as they are now. It exchanges nothing with other ranks.

    Its reducer hooks autograd's node of each parameter. A resized parameter has a new node, and would train
    on each rank's own gradients in silence.
    """
    wrapper._remove_autograd_hooks()
    hooks = wrapper._comm_hooks
    fresh = {
        "_comm_hooks": [],
        "_has_rebuilt_buckets": False,
        "_static_graph_delay_allreduce_enqueued": False,
    }
    with torch.enable_grad():
        wrapper.__setstate__(vars(wrapper) | fresh)  # It is how a wrapper that was unpickled gets a reducer.
    for hook, state in hooks:
        wrapper.register_comm_hook(state, hook)


@contextmanager
def bypassed(wrapper: DistributedDataParallel) -> Iterator[None]:
    """Meanwhile a call of the wrapper goes straight to its module, and expects no exchange of gradients."""
    with mock.patch.object(wrapper, "forward", wrapper.module.__call__):
        yield


def report_failure(wrapper: DistributedDataParallel) -> None:
    """Tell the ranks that wait in `synchronise` that this one has failed."""
    _ranks_agree(wrapper, has_failed=True)


def synchronise(wrapper: DistributedDataParallel, tensors: Collection[Tensor]) -> None:
    """Give every rank the first rank's values of those tensors that the wrapper keeps equal.

    Ranks may have inferred different rows, and averaged gradients would never bring them together.
    """
    if not _ranks_agree(wrapper, has_failed=False):
        raise InputError(
            "grow failed on another rank, or gave the tables other sizes there. Call it on every rank, with "
            "the same whole graph."
        )
    group = wrapper.process_group
    for parameter in _shared_parameters(wrapper):
        if parameter in tensors:
            dist.broadcast(parameter.data, dist.get_global_rank(group, 0), group)


class SynchroniseBeforeTraining:
    """A hook that synchronises some tensors once, when the wrapper next trains.

    A caller who did not pass the wrapper may be alone, to export the model, and must not wait for others.
    """

    def __init__(self, wrapper: DistributedDataParallel, tensors: Collection[Tensor]) -> None:
        self._tensors = set(tensors)
        self._handle = wrapper.register_forward_pre_hook(self)

    @eager
    def __call__(self, wrapper: DistributedDataParallel, _inputs: object) -> None:
        is_bypassed = wrapper.forward == wrapper.module.__call__
        if torch.is_grad_enabled() and not is_bypassed:
            synchronise(wrapper, self._tensors)
            self._handle.remove()


def _ranks_agree(wrapper: DistributedDataParallel, has_failed: bool) -> bool:
    """Whether no rank has failed, and each parameter has the same size on all."""
    sizes = [parameter.numel() for parameter in _shared_parameters(wrapper)]
    own = torch.tensor([has_failed, *sizes], dtype=torch.long, device=wrapper.device)
    of_ranks = [torch.empty_like(own) for _ in range(dist.get_world_size(wrapper.process_group))]
    dist.all_gather(of_ranks, own, wrapper.process_group)
    return not has_failed and all(torch.equal(own, other) for other in of_ranks)


def _shared_parameters(wrapper: DistributedDataParallel) -> list[nn.Parameter]:
    named = wrapper.module.named_parameters()
    return [parameter for name, parameter in named if name not in wrapper.parameters_to_ignore]
