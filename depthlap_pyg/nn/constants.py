"""Tensors of a module that are stored and moved with it, and that training's tools must leave alone."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class ModuleWithConstants(nn.Module):
    """The attributes named in `constants` are stored and follow `to(device)`, but are no buffers.

    Buffers would be averaged by a moving average, rounded by `half`, and wiped by `to_empty`.
    """

    constants: tuple[str, ...] = ()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name in self.constants:
            value = getattr(self, name)
            wanted = fn(value.new_empty(0))
            if not wanted.is_meta:
                setattr(self, name, value.to(wanted.device, torch.promote_types(value.dtype, wanted.dtype)))
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self.constants:
            # A copy, since some moving averages write to the tensors of a `state_dict`.
            destination[prefix + name] = getattr(self, name).clone()

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        errors: list[str],
    ) -> None:
        for name in self.constants:
            own = getattr(self, name)
            stored = state.pop(prefix + name, None)
            if stored is None:
                missing_keys.append(prefix + name)
            elif stored.shape != own.shape:
                errors.append(
                    f"size mismatch for {prefix + name}: {list(stored.shape)} for {list(own.shape)}."
                )
            else:
                if stored.is_floating_point() and not own.is_floating_point():
                    stored = stored.round()  # The mean of some checkpoints holds ids as floats.
                device = stored.device if metadata.get("assign_to_params_buffers") else own.device
                setattr(self, name, stored.detach().to(device, own.dtype, copy=True))
        super()._load_from_state_dict(state, prefix, metadata, strict, missing_keys, unexpected_keys, errors)
