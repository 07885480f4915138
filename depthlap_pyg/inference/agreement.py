"""Whether the neighbours of some nodes agree with each other, which those of a broken feed do not."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.arcs import Arcs
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..utils.sampling import FEWEST, sample
from .evidence import Evidence
from .fitted_rows import OldRows
from .messages import Reader
from .predictor import Predictor

MOST_NODES = 1000
_SEED = 0  # So that the same input always gives the same figure.


@torch.no_grad()
def disagreement(model: Predictor, table: OldRows, edges: Edges, nodes: Tensor) -> float:
    """Return how far the known neighbours of the nodes in the mask `nodes`, [N], disagree with each other.

    The figure is 0 if they always agree, and about 1 if they agree no more than strangers do. Each node's
    messages are dealt into two halves, and the figure is twice the chance that one half is more like another
    node's half than like its own other half. It is NaN if too few nodes have two known neighbours.
    """
    degree = edges.index.flatten().bincount(minlength=len(nodes))
    ids = sample(nodes & (degree > 1), MOST_NODES, np.random.default_rng(_SEED))
    touches_sample = torch.isin(edges.index, ids).any(0)
    graph = Graph.of(edges.where(touches_sample), len(nodes))
    reader = Reader(model, graph, table)
    kind = reader.kinds(Region.of(graph, ids))

    arcs = model.messages.arcs(graph, ids, table.dtype)
    arcs = arcs[table.known[arcs.sender]]
    in_left = _every_other(arcs)
    left = model.messages.heard(reader, arcs[in_left], ids, kind)
    right = model.messages.heard(reader, arcs[~in_left], ids, kind)
    has_both = arcs.receiver.bincount(minlength=len(ids)) > 1

    if kind is None:
        kind = torch.zeros_like(ids)
    figures = []
    for one_kind in kind.unique():  # Nodes of different kinds would be told apart whatever their edges.
        compared = has_both & (kind == one_kind)
        if int(compared.sum()) >= FEWEST:
            figures.append(_mismatch(_directions(left, compared), _directions(right, compared)))
    return float(torch.cat(figures).mean()) if figures else math.nan


def _every_other(arcs: Arcs) -> Tensor:
    """Return a mask, [arcs], of a random half of each receiver's arcs."""
    chance = torch.from_numpy(np.random.default_rng(_SEED).random(len(arcs))).to(arcs.receiver.device)
    shuffled_by_receiver = (arcs.receiver + chance).argsort()
    place = shuffled_by_receiver.argsort()
    return place % 2 == 1


def _directions(evidence: Evidence, chosen: Tensor) -> Tensor:
    """Return the mean messages of the nodes in the mask `chosen`, centred and at length 1, as [chosen, s]."""
    means = evidence.first[chosen] / evidence.first_mass[chosen]
    return normalize(means - means.mean(0), eps=1e-30)


def _mismatch(left: Tensor, right: Tensor) -> Tensor:
    """For each row of `left`, [n, s], return twice the share of other rows of `right` that beat its own.

    A row beats another by a larger inner product, and a tie counts half. The result is [n].
    """
    likeness = left @ right.T
    own_likeness = likeness.diagonal()[:, None]
    return 1 + (likeness - own_likeness).sign().sum(1) / (len(left) - 1)
