"""A base embedding for users who have none: node2vec, by gensim on this package's walks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..errors import require
from ..kernels.walks import random_walks
from ..utils import checks

_LONGEST_WALK = 10_000  # gensim cuts longer sentences without a word.
_STEPS_PER_BLOCK = 1 << 22


def node2vec(
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    *,
    num_nodes: int | None = None,
    dim: int = 128,
    walks_per_node: int = 10,
    walk_length: int = 40,
    window: int = 10,
    p: float = 1.0,
    q: float = 1.0,
    epochs: int = 1,
    seed: int = 0,
    workers: int = 1,
) -> Tensor:
    """Embed an undirected graph with node2vec (Grover and Leskovec, 2016); p = q = 1 is DeepWalk.

    Args:
        edge_index: The edges, [2, E], listed in one direction or both.
        edge_weight: Their weights, [E]. A walk follows an edge in proportion to its weight.
        num_nodes: The number of rows. By default, the largest id plus one.
        dim: The number of columns.
        walks_per_node: Walks that start at each node.
        walk_length: Nodes in a walk. Dense graphs need about 80.
        window: Nodes at most this many steps apart in a walk are drawn together.
        p: Above 1, a walk is less likely to step straight back.
        q: Above 1, a walk stays near the node it came from; below 1, it moves outward.
        epochs: Passes over the walks.
        seed: Fixes the walks, and with one worker the result.
        workers: Training threads. More are faster, but the result then differs from run to run.

    Returns:
        A float32 [num_nodes, dim] tensor on the CPU. A node without edges gets a zero row, which
        `DepthLap` does not take as evidence.
    """
    checks.counts(dim=dim, walks_per_node=walks_per_node, window=window, epochs=epochs, workers=workers)
    checks.count("walk_length", walk_length, 2, _LONGEST_WALK)
    checks.count("seed", seed, 0, 2**32 - 1)
    graph = Graph.from_edges(edge_index, edge_weight, num_nodes)
    x = np.zeros((graph.num_nodes, dim), np.float32)
    if len(graph.col):
        corpus = Corpus(graph, walks_per_node, walk_length, p, q, seed)
        model = skip_gram(corpus, dim, window, epochs, workers)
        x[model.wv.index_to_key] = model.wv.vectors
    return torch.from_numpy(x)


def skip_gram(corpus: "Corpus", dim: int, window: int, epochs: int, workers: int) -> Any:
    """gensim's `Word2Vec`, trained on the walks."""
    model = require("gensim.models", "node2vec").Word2Vec(
        vector_size=dim, window=window, min_count=1, sg=1, epochs=epochs, seed=corpus.seed, workers=workers
    )
    visits = corpus.visits()
    model.build_vocab_from_freq({node: count for node, count in enumerate(visits.tolist()) if count})
    model.train(corpus, total_words=int(visits.sum()), epochs=epochs)
    return model


@dataclass(frozen=True)
class Corpus:
    """Walks from every node that has an edge. They are drawn again on each pass, never all held at once."""

    graph: Graph
    walks_per_node: int
    walk_length: int
    p: float
    q: float
    seed: int

    def blocks(self) -> Iterator[np.ndarray]:
        rowptr, col, weight = self.graph.arrays()
        rng = np.random.default_rng(self.seed)
        connected = np.flatnonzero(np.diff(rowptr))
        size = max(_STEPS_PER_BLOCK // self.walk_length, 1)
        for _ in range(self.walks_per_node):
            for starts in np.split(rng.permutation(connected), range(size, len(connected), size)):
                seed = int(rng.integers(2**63))
                yield random_walks(
                    rowptr, col, weight, starts, self.walk_length, p=self.p, q=self.q, seed=seed
                )

    def visits(self) -> np.ndarray:
        """How often each node occurs."""
        counts = np.zeros(self.graph.num_nodes, np.int64)
        for block in self.blocks():
            counts += np.bincount(block.ravel(), minlength=len(counts))
        return counts

    def __iter__(self) -> Iterator[list[int]]:
        return (walk.tolist() for block in self.blocks() for walk in block)
