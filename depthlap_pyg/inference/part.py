"""The base of a fitted model's parts. A part is a group of named tensors, of which some may be absent."""

from typing import Self

from torch import Tensor, nn


class Part(nn.Module):
    """A module whose tensors are the attributes that its class annotates. Those not given are None."""

    learned: tuple[str, ...] = ()  # The tensors that are parameters. The others are buffers.
    by_column: tuple[str, ...] = ()  # Those whose last axis, unless it is 1, runs along the table's columns.

    def __init__(self, **tensors: Tensor | None) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            value = tensors.pop(name, None)
            if name in self.learned:
                self.register_parameter(name, None if value is None else nn.Parameter(value))
            else:
                self.register_buffer(name, value)
        if tensors:
            raise TypeError(f"{type(self).__name__} has no tensor named {', '.join(tensors)}")

    def columns(self, block: slice) -> Self:
        """Return the same part for a table that is cut to the columns `block`."""
        tensors = dict(self.state_dict())
        for name in self.by_column:
            if name in tensors and tensors[name].size(-1) > 1:
                tensors[name] = tensors[name][..., block]
        return type(self)(**tensors)
