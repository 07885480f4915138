"""What torch's tools expect of a module."""

import functools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor


def eager(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function so that `torch.compile` runs it as it is, and does not trace it.

    A solve needs this, since its number of steps depends on the data.
    """

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> Any:
        if torch.compiler.is_compiling():  # `disable` imports the compiler, which takes a second.
            return torch.compiler.disable(method)(*args, **kwargs)
        return method(*args, **kwargs)

    return run


def tied(out: Tensor, *sources: Tensor | None) -> Tensor:
    """Return `out`, bit for bit, with a gradient of 0 to each of the sources.

    `DistributedDataParallel` stops if a step leaves a parameter without a gradient.
    """
    used = [source.sum().to(out) for source in sources if source is not None and source.requires_grad]
    if not used:
        return out
    nowhere = torch.empty(0, dtype=torch.long, device=out.device)
    return out.index_put_((nowhere,), torch.stack(used).sum())


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch for a block, and put them back afterwards.

    Users' code draws from all three: PyG's `negative_sampling`, for one, uses Python's.
    """
    on_cuda = device.type == "cuda" and torch.cuda.is_available()
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng([device] if on_cuda else []):
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed)
            if on_cuda:
                torch.cuda.default_generators[device.index].manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def set_data(weight: Tensor, data: Tensor) -> None:
    """Give a parameter new contents of any shape, while it stays the same object.

    Autograd makes a new node for its gradient, so hooks on the former node, such as those of
    `DistributedDataParallel`, no longer run.
    """
    # While the last step's loss is alive, autograd remembers the old shape. A new dtype makes it forget.
    other_dtype = torch.float32 if data.dtype == torch.float64 else torch.float64
    weight.data = data.new_empty(0, dtype=other_dtype)
    weight.data = data
