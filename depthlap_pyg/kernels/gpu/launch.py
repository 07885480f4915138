"""Launching Triton kernels at little cost to the host, which is what bounds the time on a small graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor

_ALIGNMENT = 16  # In bytes. Triton compiles other code for a pointer that is a multiple of it.
_compiled: dict[tuple[object, ...], Any] = {}


class Launch:
    """A kernel with its grid and all of its arguments in order, of which the first is a tensor.

    The kernel must list its integers in `do_not_specialize`, unless they are constants. Its machine code can
    then be looked up here, and called with bare pointers, in a third of the time that Triton takes.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int], *arguments: Any, warps: int = 4) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1)
        self.arguments = arguments
        self.warps = warps
        self._ready: Callable[..., None] | None = None
        self._bare: list[object] = []

    def on(self, device: int, stream: int | None) -> None:
        """Launch the kernel on a stream of the current device."""
        if self._ready is not None:
            self._ready(*self._bare, stream=stream)
            return
        key = self._key(device)
        if key in _compiled:
            self._ready = _compiled[key][self.grid]
            self.on(device, stream)
        elif compiled := self.kernel[self.grid](*self.arguments, num_warps=self.warps):
            _compiled[key] = compiled  # The interpreter gives none.

    def _key(self, device: int) -> tuple[object, ...]:
        """All that the machine code depends on. It also collects the bare arguments."""
        key: list[object] = [self.kernel.fn, device, self.warps]
        self._bare = []
        for argument in self.arguments:
            if isinstance(argument, Tensor):
                pointer = argument.data_ptr()
                key += (argument.dtype, pointer % _ALIGNMENT == 0)
                self._bare.append(pointer)
            else:
                key.append(argument >= 2**31 if isinstance(argument, int) else type(argument))
                self._bare.append(argument)
        key += [self.arguments[place] for place in _constants(self.kernel)]
        return tuple(key)


def run(launches: Sequence[Launch]) -> None:
    """Launch kernels one after another, on the current stream of the device that holds their tensors."""
    if not launches:
        return
    device = launches[0].arguments[0].get_device()  # Under the interpreter it may be -1, for the CPU.
    with torch.cuda.device(device):  # Triton launches on the current device.
        stream = None if device < 0 else triton.runtime.driver.active.get_current_stream(device)
        for launch in launches:
            launch.on(device, stream)


def _constants(kernel: Any) -> list[int]:
    """The places of a kernel's constant arguments. The interpreter compiles nothing, and lists none."""
    return getattr(kernel, "constexprs", [])


def blocks_for(count: int, size: int) -> int:
    """How many blocks of this size hold so many things."""
    return -(-count // size)


def power_of_two(least: int) -> int:
    """The smallest power of two that is not below `least`, since a tile's sides must be such."""
    return 1 << (least - 1).bit_length()
