"""A case is a split and an embedder: a graph that has grown, and the table that was trained before."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .cache import Cache
from .measure import timed

AnySplit = TypeVar("AnySplit")


@dataclass(frozen=True, eq=False)
class Case(Generic[AnySplit]):
    split: AnySplit  # It has a `graph` name, `num_nodes` and `old_edges`.
    embedder: Callable[..., Tensor]
    settings: dict[str, Any]  # The embedder's keywords.
    cache: Cache
    model_settings: dict[str, Any] = field(default_factory=dict)  # Keywords for every `DepthLap`.

    @property
    def name(self) -> str:
        return f"{self.split.graph}-{self.embedder.__name__}"

    @cached_property
    def x(self) -> Tensor:
        """The old graph's embedding, zero in the rows of new nodes and of old ones that had no edge."""
        return self.embed(self.split.old_edges)[0]

    @cached_property
    def known(self) -> Tensor:
        """The old nodes whose rows were trained."""
        return self.x.any(1)

    def embed(self, edges: Tensor) -> tuple[Tensor, float]:
        """The embedding of a graph and the CPU seconds that it took. Cases with equal graphs share it."""

        def compute() -> dict[str, Any]:
            x, seconds = timed(self.embedder, edges, num_nodes=self.split.num_nodes, **self.settings)
            return {"x": x.numpy(), "seconds": seconds}

        stored = self.cache.get(f"embeddings/{self.name}", [edges, self.settings], compute)
        return torch.from_numpy(stored["x"]), float(stored["seconds"])
