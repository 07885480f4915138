"""A case is a split and an embedder: the old embedding, and the classifier frozen on it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg.models.node2vec import node2vec

from ..common.cache import Cache
from .grarep import grarep
from .line import line
from .measures import fit_classifier
from .splits import Split

EMBEDDERS: dict[str, Callable[..., Tensor]] = {"LINE": line, "GraRep": grarep, "node2vec": node2vec}


@dataclass(frozen=True)
class Case:
    split: Split
    embedder: str
    settings: dict[str, Any]  # The embedder's keywords.
    cache: Cache
    model_settings: dict[str, Any] = field(default_factory=dict)  # Keywords for every `DepthLap`.

    @property
    def name(self) -> str:
        return f"{self.split.graph}-{self.embedder}"

    @cached_property
    def x(self) -> Tensor:
        """The old graph's embedding, zero in the rows of new nodes."""
        return torch.from_numpy(self.embed(self.split.old_edges)[0])

    @cached_property
    def known(self) -> Tensor:
        """The old nodes whose rows were trained."""
        return self.x.any(1)

    @cached_property
    def classifier(self) -> np.ndarray:
        return self.classifier_for(self.x.numpy())

    def embed(self, edges: Tensor) -> tuple[np.ndarray, float]:
        """The embedding of a graph and the CPU seconds that it took. Cases with equal graphs share it."""

        def compute() -> dict[str, Any]:
            start = time.process_time()
            x = EMBEDDERS[self.embedder](edges, num_nodes=self.split.num_nodes, **self.settings)
            return {"x": x.numpy(), "seconds": time.process_time() - start}

        stored = self.cache.get(f"embeddings/{self.name}", [edges, self.settings], compute)
        return stored["x"], float(stored["seconds"])

    def classifier_for(self, x: np.ndarray) -> np.ndarray:
        return self.cache.get(
            f"classifiers/{self.name}",
            [x, self.split.new_mask, self.split.labels],
            lambda: {"weights": fit_classifier(x, self.split)},
        )["weights"]
