"""What torch's tools expect of a module."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def eager(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a solve, whose number of steps depends on the data. The compiler is imported only if it runs."""

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> Any:
        return (torch.compiler.disable(method) if torch.compiler.is_compiling() else method)(*args, **kwargs)

    return run


def tied(out: Tensor, *sources: Tensor | None) -> Tensor:
    """`out`, bit for bit, with a gradient of 0 to the sources. DDP stops if a step leaves a parameter out."""
    used = [source.sum().to(out) for source in sources if source is not None and source.requires_grad]
    nowhere = torch.empty(0, dtype=torch.long, device=out.device)
    return out.index_put_((nowhere,), torch.stack(used).sum()) if used else out


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For code that draws from torch's global generators. They are put back afterwards."""
    on_cuda = device.type == "cuda" and torch.cuda.is_available()
    with torch.random.fork_rng([device] if on_cuda else []):
        torch.default_generator.manual_seed(seed)
        if on_cuda:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def set_data(weight: Tensor, data: Tensor) -> None:
    """Give a parameter another shape in place."""
    # While the last step's loss is alive, autograd remembers the old shape. A new dtype makes it forget.
    weight.data = data.new_empty(0, dtype=torch.float32 if data.dtype == torch.float64 else torch.float64)
    weight.data = data
