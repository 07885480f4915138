"""Choosing the nodes that get a row of their own."""

from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from ..data.graph import Graph, components
from ..data.numbered import Numbered
from ..errors import InputError
from ..utils.waits import marked
from .conv import DepthLapConv

_ROUNDS = 8  # Each chooses an equal share of the nodes.
_SWEEPS = 4  # Over the graph in each round, to see how far the chosen nodes are heard.

Learned = float | Tensor | Sequence[int] | Sequence[Tensor]  # A share, a count, or ids, which may be by side.


def ids(learned: Learned, given: Numbered, graph: Graph, conv: DepthLapConv) -> Tensor:
    """Return the ids, as `given` has them, of the nodes that `learned` lists.

    If it is a share or a count, that many nodes of `graph` are chosen, from which `conv` reaches the others.
    """
    if not isinstance(learned, Real):
        return given.ids_of("learned", learned)
    is_count = isinstance(learned, Integral)
    most = graph.num_nodes if is_count else min(graph.num_nodes, 1)
    if isinstance(learned, bool) or not 0 < float(learned) <= most:
        raise InputError(
            f"learned must be a share above 0 and up to 1.0, a count from 1 to the {graph.num_nodes:,} "
            f"nodes, or their ids, but is {learned!r}."
        )
    count = float(learned) if is_count else float(learned) * graph.num_nodes
    everyone = torch.ones_like(given.n_id, dtype=torch.bool)
    chosen = choose(graph, conv, max(1, round(count)), taken=~everyone, allowed=everyone)
    return given.n_id[chosen]


@torch.no_grad()
def choose(graph: Graph, conv: DepthLapConv, count: int, taken: Tensor, allowed: Tensor) -> Tensor:
    """Return `count` more nodes to get a row, beside those in the mask `taken`, from the mask `allowed`.

    Each round takes nodes that have many edges, hear little from the chosen ones, and lead their neighbours.
    """
    backend = conv.backend_on(graph.device)
    eta = float(conv.eta[0])
    goal = int(taken.sum()) + count
    degree = graph.row_sums(torch.float32)
    node = torch.arange(graph.num_nodes, device=graph.device)
    # A factor just above 1, from a hash of the id. It breaks ties all over the graph, the same way each time.
    luck = 1 + (node * 0x9E3779B1 % 2**32) / 2**42
    first_ones = _one_for_each_component(graph, degree * luck * allowed, taken, count)
    chosen = taken.index_fill(0, first_ones, True)
    for rounds_left in range(_ROUNDS, 0, -1):
        unheard = (~chosen).float()  # The prior's share in a node's posterior.
        for _ in range(_SWEEPS):
            of_neighbours = backend.product(graph, unheard[:, None])[:, 0]
            unheard = (1 + eta * of_neighbours) / (1 + eta * degree) * ~chosen
        need = degree * unheard * luck * allowed
        is_needier = need[graph.col] > need[graph.row]
        needier_neighbours = torch.zeros_like(need).index_add_(0, graph.row, is_needier.float())
        merit = (need / (1 + needier_neighbours)).masked_fill(chosen | ~allowed, -1)
        count_of_round = (goal - int(chosen.sum())) // rounds_left
        chosen[merit.topk(count_of_round).indices] = True
    return marked(chosen & ~taken)


def _one_for_each_component(graph: Graph, merit: Tensor, taken: Tensor, count: int) -> Tensor:
    """Return the node of most `merit`, [nodes], in each component that has no `taken` one, largest first.

    Where there are more of them than the `count` of rows, those with under half a row's share of the nodes
    get a quarter of the rows at most.
    """
    component = components(graph.row, graph.col, graph.num_nodes)
    size = torch.zeros_like(component).index_add_(0, component, (merit > 0).long())
    nodes_per_row = int(size.sum()) / max(count, 1)
    size, largest_first = size.index_fill_(0, component[taken], 0).sort(descending=True, stable=True)
    served = int((size > 0).sum())
    if served > count:
        large = int((2 * size >= nodes_per_row).sum())
        served = min(count, max(large, count // 4))
    by_merit = merit.argsort(stable=True)
    rank = torch.arange(len(component), device=component.device)
    best_rank = torch.zeros_like(component).scatter_reduce_(0, component[by_merit], rank, "amax")
    return by_merit[best_rank[largest_first[:served]]]
