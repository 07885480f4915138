"""Launching a Triton kernel, and launching it again at less cost."""

from typing import Any

import torch
from torch import Tensor


class Launch:
    """A kernel with its grid and all of its arguments, in order. Calling it launches the kernel.

    Triton takes longer to look up the machine code for some arguments than a small graph's kernel takes to
    run. So a solver makes the launches of one step once, and only their first call pays for that.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int], *arguments: object, warps: int = 4) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1)
        self.arguments = arguments
        self.warps = warps
        self._compiled: Any = None

    def __call__(self) -> None:
        first_tensor = self.arguments[0]
        assert isinstance(first_tensor, Tensor)
        with torch.cuda.device_of(first_tensor):  # Triton launches on the current device.
            if self._compiled is None:  # Under the interpreter it stays None.
                self._compiled = self.kernel[self.grid](*self.arguments, num_warps=self.warps)
            else:
                self._compiled[self.grid](*self.arguments)


def blocks_for(count: int, size: int) -> int:
    """How many blocks of this size hold so many things."""
    return -(-count // size)


def power_of_two(least: int) -> int:
    """The smallest power of two that is not below `least`, since a tile's sides must be such."""
    return 1 << (least - 1).bit_length()
