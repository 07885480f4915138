"""A first look that needs no download: a generated community graph grows by a fifth."""

import time
from functools import partial

import torch
from torch import Tensor

from ..errors import require
from ..models.depthlap import DepthLap
from ..models.node2vec import node2vec

_OLD, _NEW = 1250, 250
_COMMUNITIES = 6
_EDGES_PER_NODE = 4
_SHARE_INSIDE = 0.7


def run_demo(say: object, seed: int) -> None:
    require("gensim", "node2vec")
    edge_index, community = _community_graph(_OLD + _NEW, seed)
    old_edges = edge_index[:, (edge_index < _OLD).all(dim=0)]
    print(f"A graph of {_OLD:,} nodes in {_COMMUNITIES} communities gains {_NEW} nodes.")
    embed_afresh = partial(node2vec, dim=32, walk_length=20, window=5, seed=seed)
    x = embed_afresh(old_edges, num_nodes=_OLD)
    print("Embedded the old graph with node2vec.")
    model = DepthLap(seed=seed).fit(x, old_edges)
    print("Fitted DepthLap to that embedding.")
    infer = partial(model.predict, x, edge_index, num_nodes=_OLD + _NEW)
    infer()  # The first call compiles the kernels.
    print(f"\n{'':22}{'accuracy on new nodes':>22}{'time':>12}  old vectors")
    for name, run in (
        ("DepthLap", lambda: infer().x),
        ("retraining node2vec", lambda: embed_afresh(edge_index, num_nodes=_OLD + _NEW)),
    ):
        start = time.perf_counter()
        grown, seconds = run(), time.perf_counter() - start
        old_rows = "unchanged" if torch.equal(grown[:_OLD], x) else "all replaced"
        print(f"{name:22}{_accuracy(grown, community):>22.1%}{1000 * seconds:>9,.1f} ms  {old_rows}")
    print("\nAccuracy: how often a new node is closest, by cosine, to the old nodes of its own community.")


def _community_graph(num_nodes: int, seed: int) -> tuple[Tensor, Tensor]:
    """Each node links to a few others, most of them in its community."""
    generator = torch.Generator().manual_seed(seed)
    source = torch.arange(num_nodes).repeat(_EDGES_PER_NODE)
    anywhere = torch.randint(num_nodes, source.shape, generator=generator)
    inside = anywhere - anywhere % _COMMUNITIES + source % _COMMUNITIES
    stays = torch.rand(source.shape, generator=generator) < _SHARE_INSIDE
    return torch.stack([source, torch.where(stays, inside, anywhere)]), torch.arange(num_nodes) % _COMMUNITIES


def _accuracy(x: Tensor, community: Tensor) -> float:
    x = x - x[:_OLD].mean(dim=0)
    centers = torch.zeros(_COMMUNITIES, x.size(1)).index_add_(0, community[:_OLD], x[:_OLD])
    guess = (x[_OLD:] @ torch.nn.functional.normalize(centers).T).argmax(dim=1)
    return float((guess == community[_OLD:]).float().mean())
