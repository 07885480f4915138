"""A loss or a score for a model that brings none, made from what it does bring."""

import numpy as np
import torch
from torch import Tensor

from ..data.arcs import places
from ..utils.sampling import FEWEST
from .linking import old_sample
from .rows import Links, Loss, Rows, Score

_RIVALS = 8  # For each end of a fact.
_MOST_UNEXPLAINED = 0.9  # Of the variance of edges' numbers that a score is taken to predict.


def with_biases(rows: Rows, units: Tensor, is_bias: Tensor) -> Score:
    """The inner product of two rows of one table plus both of their biases.

    `is_bias`, [columns], marks the biases, which the rows hold divided by their `units`, [columns].
    """
    weights = units * is_bias

    def score(_edges: Tensor, source: Tensor, target: Tensor) -> Tensor:
        left = rows[source]
        right = rows[target]
        product = torch.einsum("...c,...c->...", left * ~is_bias, right)
        return product + left @ weights.to(left) + right @ weights.to(right)

    return score


def softmax_loss(score: Score, ends: Tensor, num_nodes: int) -> Loss:
    """The loss that tells both `ends` of each fact, [2, facts], from a few random nodes by their `score`."""

    def loss(ids: Tensor) -> Tensor:
        ids = ids[:, None]
        head, tail = ends[:, ids]
        rivals = torch.randint(num_nodes, (len(ids), _RIVALS), device=ids.device)
        true = score(ids, head, tail)
        scores = torch.cat([true, score(ids, rivals, tail), score(ids, head, rivals)], 1)
        return (scores.logsumexp(1, keepdim=True) - true).mean()

    return loss


def squared_error(rated: Links, num_edges: int, known: Tensor, rng: np.random.Generator) -> Loss | None:
    """The loss of a score that predicts the edges' numbers up to an offset, or None if it does not.

    Of a graph's `num_edges` edges, those that are not among the `rated` have no loss.
    """
    old = old_sample(rated, known, rng)
    if old.weight is None or rated.weight is None or len(old.ids) < FEWEST:
        return None
    misses = old.weight - old.score(old.ids, old.ends[0], old.ends[1])
    if not bool(misses.var() < _MOST_UNEXPLAINED * old.weight.var()):
        return None
    offset = misses.mean()
    ratings = rated.weight
    place = places(rated.ids, num_edges)

    def loss(ids: Tensor) -> Tensor:
        some = rated.where(place[ids])
        misses = some.score(some.ids, some.ends[0], some.ends[1]) + offset - ratings[place[ids]]
        return (misses.square() * (place[ids] >= 0)).mean()

    return loss
