"""`node2vec` at its defaults, with gensim's model kept, and gensim's own way to add nodes to that."""

import copy
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg.data.graph import Graph
from depthlap_pyg.kernels.walks import random_walks
from depthlap_pyg.models.node2vec import Corpus, skip_gram

if TYPE_CHECKING:
    from gensim.models import Word2Vec

WALKS, LENGTH, WIDTH, WINDOW = 10, 40, 128, 10


@lru_cache(maxsize=1)
def trained(edges: Tensor, num_nodes: int, seed: int) -> "Word2Vec":
    corpus = Corpus(Graph.from_edges(edges, num_nodes=num_nodes), WALKS, LENGTH, 1.0, 1.0, seed)
    return skip_gram(corpus, WIDTH, WINDOW, epochs=1, workers=1)


def deepwalk(edges: Tensor, num_nodes: int, seed: int) -> Tensor:
    return _table(trained(edges, num_nodes, seed), num_nodes)


def updated(model: "Word2Vec", edges: Tensor, known: Tensor) -> Tensor:
    """Go on training a copy, on walks that start at the nodes without a row, with the old rows locked."""
    graph, model = Graph.from_edges(edges, num_nodes=len(known)), copy.deepcopy(model)
    starts = np.flatnonzero(~known.numpy() & (np.diff(graph.arrays()[0]) > 0))
    starts = np.random.default_rng(model.seed).permutation(np.repeat(starts, WALKS))
    walks = random_walks(*graph.arrays(), starts, LENGTH, seed=model.seed).astype(str).tolist()
    # gensim takes an unknown integer for the place of a known word, so the words become text.
    model.wv.index_to_key = [str(node) for node in model.wv.index_to_key]
    model.wv.key_to_index = {word: place for place, word in enumerate(model.wv.index_to_key)}
    model.build_vocab(walks, update=True)
    model.wv.vectors_lockf = (~known[_nodes(model)]).float().numpy()
    model.train(walks, total_examples=len(walks), epochs=1)
    return _table(model, len(known))


def _nodes(model: "Word2Vec") -> list[int]:
    return [int(word) for word in model.wv.index_to_key]


def _table(model: "Word2Vec", num_nodes: int) -> Tensor:
    x = torch.zeros(num_nodes, WIDTH)
    x[_nodes(model)] = torch.from_numpy(model.wv.vectors)
    return x
