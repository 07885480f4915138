"""Launching Triton kernels at little cost to the host, which is what bounds the time on a small graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

_ALIGNMENT = 16  # In bytes. Triton compiles other code for a pointer that is a multiple of it.
_NO_TENSORS = {int, float, type(None)}
_compiled: dict[tuple[object, ...], Any] = {}


class Launch:
    """A kernel with its grid and all of its arguments in order, of which the first is a tensor.

    The kernel must list its integers in `do_not_specialize`, unless they are constants. Its machine code can
    then be looked up here, and called with bare pointers, which is quicker than Triton's own call.
    """

    def __init__(self, kernel: Any, grid: tuple[int, int], *arguments: Any, warps: int = 4) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1)
        self.arguments = arguments
        self.warps = warps
        self._ready: Callable[..., None] | None = None
        self._bare = [value if type(value) in _NO_TENSORS else value.data_ptr() for value in arguments]

    def on(self, device: int, stream: int | None) -> None:
        """Launch the kernel on a stream of the current device."""
        if self._ready is None:
            key = self._key(device)
            if key not in _compiled:
                compiled = self.kernel[self.grid](*self.arguments, num_warps=self.warps)
                if compiled is not None:  # The interpreter gives none.
                    _compiled[key] = compiled
                return
            self._ready = _compiled[key][self.grid]
        self._ready(*self._bare, stream=stream)

    def _key(self, device: int) -> tuple[object, ...]:
        """Return all that the kernel's machine code depends on, by which to look that up."""
        key: list[object] = [self.kernel.fn, device, self.warps]
        for value, bare in zip(self.arguments, self._bare, strict=True):
            if value is bare:  # It is no tensor. A large integer needs code for 64 bits.
                key.append(value >= 2**31 if type(value) is int else type(value))
            else:
                key += (value.dtype, bare % _ALIGNMENT == 0)
        places_of_constants = getattr(self.kernel, "constexprs", [])  # The interpreter lists none.
        return (*key, *[self.arguments[place] for place in places_of_constants])


def run(launches: Sequence[Launch]) -> None:
    """Launch kernels one after another, on the current stream of the device that holds their tensors."""
    if not launches:
        return
    device = launches[0].arguments[0].get_device()  # Under the interpreter it may be -1, for the CPU.
    with torch.cuda.device(device):  # Triton launches on the current device.
        stream = None if device < 0 else triton.runtime.driver.active.get_current_stream(device)
        for launch in launches:
            launch.on(device, stream)


def blocks_for(count: int, size: int) -> int:
    """How many blocks of this size hold so many things."""
    return -(-count // size)


def power_of_two(least: int) -> int:
    """The smallest power of two that is not below `least`, since a tile's sides must be such."""
    return 1 << (least - 1).bit_length()
