"""A base embedding for users who have none: node2vec, by gensim on this package's walks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..errors import InputError, require
from ..kernels.walks import random_walks
from ..utils import checks

if TYPE_CHECKING:
    from gensim.models import Word2Vec

_DIM = 128
_LONGEST_WALK = 10_000  # gensim cuts longer sentences without a word.
_STEPS_PER_BLOCK = 1 << 22


def node2vec(
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    *,
    num_nodes: int | None = None,
    dim: int | None = None,
    start: Tensor | None = None,
    fixed: Tensor | bool = False,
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
        dim: The number of columns. By default, that of `start`, or else 128.
        start: A table to go on training. Nodes past its end start at random. It is not changed.
        fixed: A mask of the rows of `start` that stay bit for bit, or True for all of them.
        walks_per_node: Walks that start at each node.
        walk_length: Nodes in a walk. Dense graphs need about 80.
        window: Nodes at most this many steps apart in a walk are drawn together.
        p: Above 1, a walk is less likely to step straight back.
        q: Above 1, a walk stays near the node it came from; below 1, it moves outward.
        epochs: Passes over the walks.
        seed: Fixes the walks, and with one worker the result.
        workers: Training threads. More are faster, but the result then differs from run to run.

    Returns:
        A [num_nodes, dim] tensor like `start`, or else of float32 on the CPU. A node without edges keeps
        its row of `start`, or else gets a zero row, which `DepthLap` does not take as evidence.
    """
    if dim is not None:
        checks.count("dim", dim)
    start, fixed = _checked_start(start, fixed, dim)
    checks.counts(walks_per_node=walks_per_node, window=window, epochs=epochs, workers=workers)
    checks.count("walk_length", walk_length, 2, _LONGEST_WALK)
    checks.count("seed", seed, 0, 2**32 - 1)
    edges = Edges.read(edge_index, edge_weight)
    graph = Graph.of(edges, edges.count_nodes(len(start), num_nodes))
    if graph.num_nodes < len(start):
        raise InputError(f"start has {len(start):,} rows, but num_nodes is {num_nodes:,}. Count every node.")
    x = torch.nn.functional.pad(start, (0, 0, 0, graph.num_nodes - len(start)))
    if len(graph.col):
        corpus = Corpus(graph, walks_per_node, walk_length, p, q, seed)
        trained = skip_gram(corpus, x.size(1), window, epochs, workers, start, fixed).wv
        x[trained.index_to_key] = torch.from_numpy(trained.vectors).to(x)
        x[: len(start)][fixed] = start[fixed]  # gensim's rows have been through float32.
    return x


def _checked_start(start: Tensor | None, fixed: Tensor | bool, dim: int | None) -> tuple[Tensor, Tensor]:
    """Return the starting table, [rows, dim], and a mask of its fixed rows. Without one, it has no rows."""
    if start is None:
        if fixed is not False:
            raise InputError(
                "fixed must be False without start. Pass the table whose rows are to stay as start."
            )
        start = torch.zeros(0, dim or _DIM, dtype=torch.float32, device="cpu")
    start = checks.table("start", start, dim).detach()
    checks.finite_rows("start", start.isfinite().all(1), "Give them values, or zeros.")
    if isinstance(fixed, bool):
        return start, start.new_full((len(start),), fixed, dtype=torch.bool)
    return start, checks.mask("fixed", fixed, start.device, [len(start)])


def skip_gram(
    corpus: "Corpus",
    dim: int,
    window: int,
    epochs: int,
    workers: int,
    start: Tensor | None = None,
    fixed: Tensor | None = None,
) -> "Word2Vec":
    """Train gensim's `Word2Vec` on the walks of `corpus`, with the nodes' ids as its words, and return it.

    The first nodes begin at their rows of `start`, [rows, dim], and those that `fixed` marks stay there.
    """
    model = require("gensim.models", "node2vec").Word2Vec(
        vector_size=dim, window=window, min_count=1, sg=1, epochs=epochs, seed=corpus.seed, workers=workers
    )
    visits = corpus.visits()
    model.build_vocab_from_freq({node: count for node, count in enumerate(visits.tolist()) if count})
    if start is not None and fixed is not None and len(start):
        nodes = np.array(model.wv.index_to_key)
        has_start = nodes < len(start)
        model.wv.vectors[has_start] = start.float().numpy(force=True)[nodes[has_start]]
        # gensim multiplies a row's updates by its entry here, so 0 locks it.
        model.wv.vectors_lockf = np.ones(len(nodes), np.float32)
        model.wv.vectors_lockf[has_start] = ~fixed.numpy(force=True)[nodes[has_start]]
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
        """Yield the walks as arrays of node ids, [some walks, walk_length]. Every call yields the same."""
        rowptr, col, weight = self.graph.arrays()
        rng = np.random.default_rng(self.seed)
        connected = np.flatnonzero(np.diff(rowptr))
        walks_per_block = max(_STEPS_PER_BLOCK // self.walk_length, 1)
        for _ in range(self.walks_per_node):
            order = rng.permutation(connected)
            for first in range(0, len(order), walks_per_block):
                starts = order[first : first + walks_per_block]
                seed = int(rng.integers(2**63))
                yield random_walks(
                    rowptr, col, weight, starts, self.walk_length, p=self.p, q=self.q, seed=seed
                )

    def visits(self) -> np.ndarray:
        """Return how often each node occurs in all the walks, [nodes]."""
        counts = np.zeros(self.graph.num_nodes, np.int64)
        for block in self.blocks():
            counts += np.bincount(block.ravel(), minlength=len(counts))
        return counts

    def __iter__(self) -> Iterator[list[int]]:
        return (walk.tolist() for block in self.blocks() for walk in block)
