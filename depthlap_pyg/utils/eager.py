"""Keeping a method out of `torch.compile`."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


def eager(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a solve, whose number of steps depends on the data. The compiler is imported only if it runs."""

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> Tensor:
        return (torch.compiler.disable(method) if torch.compiler.is_compiling() else method)(*args, **kwargs)

    return run
