"""What torch's tools expect of a module."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def eager(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a solve, whose number of steps depends on the data. The compiler is imported only if it runs."""

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> Tensor:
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
