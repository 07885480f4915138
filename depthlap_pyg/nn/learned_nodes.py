"""Choosing the nodes that get a row of their own."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from ..data.graph import Graph, components
from ..data.numbered import Numbered
from ..errors import InputError
from .conv import DepthLapConv

_ROUNDS, _SWEEPS = 8, 4


def ids(learned: Any, given: Numbered, graph: Graph, conv: DepthLapConv) -> Tensor:
    """The lasting ids of the nodes that `learned` asks for, as a share, as a count or by name."""
    if not isinstance(learned, Real):
        return given.ids_of("learned", learned)
    is_count, nodes = isinstance(learned, Integral), graph.num_nodes
    if isinstance(learned, bool) or not 0 < float(learned) <= (nodes if is_count else min(nodes, 1)):
        raise InputError(
            f"learned must be a share above 0 and up to 1.0, a count from 1 to the {nodes:,} nodes, or "
            f"their ids, but is {learned!r}."
        )
    count = max(1, round(float(learned) * (1 if is_count else nodes)))
    everyone = torch.ones_like(given.n_id, dtype=torch.bool)
    return given.n_id[choose(graph, conv, count, ~everyone, everyone)]


@torch.no_grad()
def choose(graph: Graph, conv: DepthLapConv, count: int, taken: Tensor, allowed: Tensor) -> Tensor:
    """The ids of so many `allowed` nodes, beside those that the mask `taken` marks.

    Each round takes nodes that have many edges, hear little from the chosen ones, and lead their neighbours.
    """
    chosen, degree = taken.clone(), graph.row_sums(torch.float32)
    product, eta, goal = conv.backend_on(graph.device).product, float(conv.eta[0]), int(taken.sum()) + count
    node = torch.arange(graph.num_nodes, device=graph.device)
    luck = 1 + (node * 0x9E3779B1 % 2**32) / 2**42  # Ties fall all over the graph, the same way each time.
    chosen[_one_for_each_part(graph, degree * luck * allowed, taken, count)] = True
    for rounds_left in range(_ROUNDS, 0, -1):
        unheard = (~chosen).float()  # The prior's share in a node's posterior.
        for _ in range(_SWEEPS):
            unheard = (1 + eta * product(graph, unheard[:, None])[:, 0]) / (1 + eta * degree) * ~chosen
        need = degree * unheard * luck * allowed
        ahead = torch.zeros_like(need).index_add_(0, graph.row, (need[graph.col] > need[graph.row]).float())
        merit = (need / (1 + ahead)).masked_fill(chosen | ~allowed, -1)
        chosen[merit.topk((goal - int(chosen.sum())) // rounds_left).indices] = True
    return (chosen & ~taken).nonzero().view(-1)


def _one_for_each_part(graph: Graph, merit: Tensor, taken: Tensor, count: int) -> Tensor:
    """The best node of each connected component that has none, from the largest on.

    Where there are more of them than rows, those with under half a row's share of the nodes get a quarter
    of the rows at most.
    """
    part = components(graph.row, graph.col, graph.num_nodes)
    size = torch.zeros_like(part).index_add_(0, part, (merit > 0).long())
    per_row = int(size.sum()) / max(count, 1)
    size, parts = size.index_fill_(0, part[taken], 0).sort(descending=True, stable=True)
    if (served := int((size > 0).sum())) > count:
        served = min(count, max(int((2 * size >= per_row).sum()), count // 4))
    order = merit.argsort(stable=True)
    best = torch.zeros_like(part).scatter_reduce_(
        0, part[order], torch.arange(len(part), device=part.device), "amax"
    )
    return order[best[parts[:served]]]
