"""Whether the neighbours of some nodes agree with each other, which those of a broken feed do not."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..utils.sampling import FEWEST, sample
from .fitted_rows import OldRows
from .messages import Reader
from .predictor import Predictor

MOST_NODES = 1000


@torch.no_grad()
def disagreement(model: Predictor, table: OldRows, edges: Edges, nodes: Tensor) -> float:
    """For the nodes of a mask: 0 if their known neighbours always agree, and 1 if no more than strangers do.

    Each node's messages are dealt into two halves. The figure is twice the chance that one half is more like
    another node's half than like its own other half. It is NaN if too few nodes have two known neighbours.
    """
    ids = sample(nodes & (edges.index.flatten().bincount(minlength=len(nodes)) > 1), MOST_NODES, _rng())
    graph = Graph.of(edges.where(torch.isin(edges.index, ids).any(0)), len(nodes))
    reader, arcs = Reader(model, graph, table), model.messages.arcs(graph, ids, table.dtype)
    arcs, kind = arcs[table.known[arcs.sender]], reader.kinds(Region.of(graph, ids))
    chance = torch.from_numpy(_rng().random(len(arcs))).to(ids.device)
    is_odd = (arcs.receiver + chance).argsort().argsort() % 2 == 1
    halves = [model.messages.heard(reader, arcs[half], ids, kind) for half in (is_odd, ~is_odd)]
    has_both = arcs.receiver.bincount(minlength=len(ids)) > 1
    kind, behind = torch.zeros_like(ids) if kind is None else kind, []
    for own in (kind.unique()[:, None] == kind) & has_both:
        if (count := int(own.sum())) >= FEWEST:
            means = [half.first[own] / half.first_mass[own] for half in halves]
            left, right = (normalize(rows - rows.mean(0), eps=1e-30) for rows in means)
            alike = left @ right.T
            behind.append(1 + (alike - alike.diagonal()[:, None]).sign().sum(1) / (count - 1))
    return float(torch.cat(behind).mean()) if behind else math.nan


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)
