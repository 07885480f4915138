"""A first look that needs no download: a generated graph of communities grows by a fifth."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from ..errors import require
from ..models.depthlap import DepthLap
from ..models.node2vec import node2vec

_NUM_OLD = 1250
_NUM_NEW = 250
_NUM_COMMUNITIES = 6
_EDGES_PER_NODE = 4
_SHARE_INSIDE = 0.7

_Result = TypeVar("_Result")


def run_demo(say: Callable[[str], None], seed: int) -> None:
    """Print the accuracy and the time of DepthLap and of retraining.

    The result is no summary, so `say` is unused.
    """
    require("gensim", "node2vec")
    num_nodes = _NUM_OLD + _NUM_NEW
    edge_index, community = _community_graph(num_nodes, seed)
    old_edges = edge_index[:, (edge_index < _NUM_OLD).all(dim=0)]
    print(f"A graph of {_NUM_OLD:,} nodes in {_NUM_COMMUNITIES} communities gains {_NUM_NEW} nodes.")

    train_node2vec = partial(node2vec, dim=32, walk_length=20, window=5, seed=seed)
    x = train_node2vec(old_edges, num_nodes=_NUM_OLD)
    print("Embedded the old graph with node2vec.")
    model, fit_seconds = _timed(lambda: DepthLap(seed=seed).fit(x, old_edges))
    print(f"Fitted DepthLap to that embedding in {1000 * fit_seconds:,.0f} ms, once for all later arrivals.")

    def infer() -> Tensor:
        return model.predict(x, edge_index, num_nodes=num_nodes).x

    def retrain() -> Tensor:
        return train_node2vec(edge_index, num_nodes=num_nodes)

    infer()  # The first call also pays for setting up.
    print(f"\n{'':22}{'accuracy on new nodes':>22}{'time':>12}  old vectors")
    for name, method in {"DepthLap": infer, "retraining node2vec": retrain}.items():
        grown, seconds = _timed(method)
        old_rows = "unchanged" if torch.equal(grown[:_NUM_OLD], x) else "all replaced"
        print(f"{name:22}{_accuracy(grown, community):>22.1%}{1000 * seconds:>9,.1f} ms  {old_rows}")
    print("\nAccuracy: how often a new node is closest, by cosine, to the old nodes of its own community.")


def _timed(call: Callable[[], _Result]) -> tuple[_Result, float]:
    """Return a call's result and the seconds that it took."""
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def _community_graph(num_nodes: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return the edges [2, E] of a graph whose nodes mostly link within their communities, and those [N]."""
    generator = torch.Generator().manual_seed(seed)
    nodes = torch.arange(num_nodes, device="cpu")
    source = nodes.repeat(_EDGES_PER_NODE)
    anywhere = torch.randint(num_nodes, source.shape, generator=generator, device="cpu")
    # A node's community is its remainder, so this is the node near `anywhere` that shares the source's.
    inside = anywhere - anywhere % _NUM_COMMUNITIES + source % _NUM_COMMUNITIES
    stays_inside = torch.rand(source.shape, generator=generator, device="cpu") < _SHARE_INSIDE
    target = torch.where(stays_inside, inside, anywhere)
    return torch.stack([source, target]), nodes % _NUM_COMMUNITIES


def _accuracy(x: Tensor, community: Tensor) -> float:
    """Return the share of new rows in `x` [N, D] that are closest to their own `community` [N]."""
    centred = x - x[:_NUM_OLD].mean(dim=0)
    sums = centred.new_zeros(_NUM_COMMUNITIES, x.size(1))
    sums.index_add_(0, community[:_NUM_OLD], centred[:_NUM_OLD])
    directions = torch.nn.functional.normalize(sums)
    guess = (centred[_NUM_OLD:] @ directions.T).argmax(dim=1)
    return float((guess == community[_NUM_OLD:]).float().mean())
