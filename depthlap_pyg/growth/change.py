"""A resize of a model in a training run, which happens whole or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..errors import InputError
from . import holders, optimizers, parallel, resizing
from .parts import Parts
from .resizing import RowMap


class Change:
    """What has been done to a model so far. Get one from `changing`.

    Attributes:
        parts: The model's modules and tensors.
        undo: Takes every step back if the change fails.
        wrappers: Each `DistributedDataParallel` that the change concerns.
    """

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.undo = ExitStack()
        self.wrappers: list[DistributedDataParallel] = []
        self._references = holders.outside_references(parts)
        self._optimizers: list[Optimizer] = []
        self._row_maps: Mapping[Tensor, RowMap] = {}

    def resize(
        self, row_maps: Mapping[Tensor, RowMap], given: Sequence[Optimizer] = (), left_alone: object = None
    ) -> list[str]:
        """Resize the tensors and their counters, and return the names of both.

        Args:
            row_maps: The tensors to resize, with where their rows go.
            given: Optimisers that must be able to follow, or else nothing changes.
            left_alone: A module whose counters the caller sets.
        """
        row_maps = {tensor: row_map for tensor, row_map in row_maps.items() if len(row_map.new_ids)}
        if not row_maps:
            return []
        parallel.check_unsharded(row_maps)
        required = optimizers.with_inner(given)
        for optimizer in required:
            reason = optimizers.obstacle(optimizer, row_maps)
            if reason:
                raise InputError(
                    f"This {type(optimizer).__name__} cannot grow, since {reason}. Leave optimizer out, and "
                    "make a new one afterwards."
                )

        found_optimizers, found_wrappers = holders.holders_of(set(row_maps), self._references, required)
        self._optimizers = optimizers.with_inner([*required, *found_optimizers])
        self.wrappers += [wrapper for wrapper in found_wrappers if wrapper not in self.wrappers]
        self._row_maps = row_maps
        return resizing.resize(self.undo, self.parts, row_maps, left_alone)

    def hand_over(self) -> None:
        """Resize the state of every optimiser that holds the tensors. Call it once the new rows are final."""
        able = []
        for optimizer in self._optimizers:
            reason = optimizers.obstacle(optimizer, self._row_maps)
            if reason:
                optimizers.forbid_steps(self.undo, optimizer, reason)
            else:
                able.append(optimizer)
        optimizers.resize_states(self.undo, able, self._row_maps)

    @contextmanager
    def on_all_ranks(self) -> Iterator[None]:
        """Run a block that computes new rows, and leave every rank with the same ones.

        If the model came in its wrapper, all ranks meet at the end, and a failure of one is a failure of all.
        """
        modules = [part.value for part in self.parts.modules] if parallel.is_running() else []
        passed = [module for module in modules if isinstance(module, DistributedDataParallel)]
        self.wrappers += passed
        try:
            yield
        except Exception:
            for wrapper in passed:
                parallel.report_failure(wrapper)
            raise
        for wrapper in self.wrappers:
            if wrapper in passed:
                parallel.synchronise(wrapper, self._row_maps)
            else:
                parallel.SynchroniseBeforeTraining(wrapper, self._row_maps)

    def reattach(self) -> None:
        """Connect the holders to the tensors, whether those have grown or have been put back."""
        for optimizer in self._optimizers:
            optimizers.rebuild_buckets(optimizer)
        for wrapper in self.wrappers:
            parallel.rebuild_reducer(wrapper)


@contextmanager
def changing(model: object) -> Iterator[Change]:
    """Change a model within a block. If the block fails, the model and its optimisers are as they were."""
    change = Change(Parts.of(model))
    with torch.inference_mode(False), torch.no_grad():
        try:
            with change.undo:
                yield change
                change.undo.pop_all()
        finally:
            change.reattach()
