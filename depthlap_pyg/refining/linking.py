"""From a graph's edges to the `Links` that a score ranks: which nodes are sources, and which are targets."""

import numpy as np
import torch
from torch import Tensor

from ..data.edges import Edges
from ..data.graph import Graph, two_sides
from ..utils.sampling import FEWEST, drawn, sample, shuffled
from ..utils.waits import marked
from .rows import Links, Score

_PROBED = 2000  # Edges on which a score is tried.
# How often an edge outscores a pair with any target, and one with an equally popular target, under a score
# that was trained to rank. Tables whose inner products mean nothing reach about 0.75 and 0.55.
_AHEAD_OF_ANY = 0.85
_AHEAD_OF_POPULAR = 0.58


def between(edges: Edges, ids: Tensor, can_be: Tensor, score: Score, are_ratings: bool = False) -> Links:
    """The edges `ids` that join a source and a target, as `can_be`, [2, nodes], marks those.

    An edge that is listed the other way is turned round, and one of weight 0 is left out unless
    the numbers `are_ratings`.
    """
    first, second = edges.index[:, ids]
    is_forward = can_be[0, first] & can_be[1, second]
    is_backward = can_be[0, second] & can_be[1, first]
    ends = torch.where(is_forward, torch.stack([first, second]), torch.stack([second, first]))
    weight = None if edges.weight is None else edges.weight[ids].detach()
    counts = is_forward | is_backward
    if weight is not None and not are_ratings:
        counts &= weight > 0
    links = Links(ids, ends, can_be, score, weight=weight).where(counts)
    if are_ratings:
        return links
    # Each pair once and in order, so that samples do not depend on how the edges were listed.
    keys, order = (links.ends[0] << 32 | links.ends[1]).sort(stable=True)
    is_first = torch.cat([torch.ones_like(keys[:1], dtype=torch.bool), keys[1:] != keys[:-1]])
    return links.where(order[is_first])


def sides_of(edges: Edges, node_type: Tensor | None, num_nodes: int) -> Tensor | None:
    """Mark the sources and the targets, as [2, nodes], or return None if the graph has no two sides.

    The sources are the type at which the first edge starts, as users are in an edge to an item. Without
    types, and with edges that lead both ways, they are the side of the lowest id.
    """
    index = edges.index
    if not index.numel():
        return None
    if node_type is not None and bool(node_type.any()):
        return node_type == node_type[index[:, :1]]
    as_listed = torch.zeros(2, num_nodes, dtype=torch.bool, device=index.device).scatter_(1, index, True)
    if not bool(as_listed.all(0).any()):
        return as_listed
    found = two_sides(Graph.of(Edges(index, None, None, edges.end), num_nodes, sort=False))
    if found is None:
        return None
    first_side = found.side[index.min()]
    return (found.side == first_side * found.side.new_tensor([[1], [-1]])) & as_listed.any(0)


def has_teachers(links: Links, known: Tensor) -> bool:
    """Whether the edges that the rows were trained on are there: most `known` nodes of one end have some."""
    among_known = links.ends[:, known[links.ends].all(0)]
    has_edge = torch.zeros_like(links.can_be).scatter_(1, among_known, True)
    is_covered = 2 * has_edge.sum(1) >= (links.can_be & known).sum(1)
    return among_known.size(1) >= FEWEST and bool(is_covered.any())


def ranks_old_edges(links: Links, known: Tensor, rng: np.random.Generator) -> bool:
    """Whether the score was evidently trained to put these edges ahead of other pairs."""
    old = old_sample(links, known, rng)
    source, target = old.ends
    any_target = drawn(marked(links.can_be[1] & known), len(source), rng)
    scores = links.score(old.ids, source, target)
    ahead_of_any = (scores > links.score(old.ids, source, any_target)).float().mean()
    ahead_of_popular = (scores > links.score(old.ids, source, shuffled(target, rng))).float().mean()
    return bool((ahead_of_any > _AHEAD_OF_ANY) & (ahead_of_popular > _AHEAD_OF_POPULAR))


def is_symmetric(links: Links, known: Tensor, rng: np.random.Generator) -> bool:
    """Whether the score of an edge is that of its reverse."""
    old = old_sample(links, known, rng)
    if not len(old.ids):
        return True
    forward = links.score(old.ids, old.ends[0], old.ends[1])
    backward = links.score(old.ids, old.ends[1], old.ends[0])
    return bool((forward - backward).norm() <= 0.01 * forward.norm())


def old_sample(links: Links, known: Tensor, rng: np.random.Generator) -> Links:
    """Some of the edges between two `known` nodes."""
    return links.where(sample(known[links.ends].all(0), _PROBED, rng))
