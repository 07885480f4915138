"""Whether the edges' numbers are ratings, which the table's inner products give, or weights."""

import numpy as np
import torch

from ..data.inputs import Inputs
from ..errors import InputError, warn
from ..utils.sampling import FEWEST, REGRESSION_ROWS, sample
from .losses import beats
from .settings import Settings

# How often an edge may outscore a pair without one. Chance is a half, and a table of likings is near 1.
_MOST_AHEAD = 0.7


def are_ratings(inputs: Inputs, settings: Settings) -> bool:
    against = "edge_type" if inputs.edges.relation is not None else settings.against_ratings
    if settings.ratings and against:
        raise InputError(f"ratings=True cannot go with {against}. Drop one.")
    if settings.ratings is False or inputs.edges.weight is None:
        return bool(settings.ratings)
    gives_values, singles_out_edges = _inner_products(inputs, np.random.default_rng(settings.seed))
    if settings.ratings and not gives_values:
        warn(
            "ratings=True, but the old rows' inner products do not give the old ratings. If the trainer "
            "keeps biases outside the table, append (bias, 1) to a user's row, and (1, bias) to an item's."
        )
    # Factorised play counts and similarities are given too, but there a pair without an edge stands for 0.
    found = gives_values and not singles_out_edges
    if found and against:
        warn(
            f"The edges' weights look like ratings, which cannot go with {against}, so a low one counts as "
            "mild liking. Drop that, or pass ratings=False if they are weights."
        )
    return bool(settings.ratings or (found and not against))


def _inner_products(inputs: Inputs, rng: np.random.Generator) -> tuple[bool, bool]:
    """Whether those of old rows give their edges' numbers, and whether they tell edges from other pairs."""
    edges, x = inputs.edges, inputs.x
    assert edges.weight is not None
    ids = sample(~inputs.new[edges.index].any(0), REGRESSION_ROWS, rng)
    ids = ids[torch.from_numpy(rng.permutation(len(ids))).to(ids.device)]
    ends = edges.index[:, ids]
    if inputs.node_type is None:  # So that the pairs below are of two sides, whichever way they are listed.
        ends = ends.sort(0).values
    else:
        ends = ends.gather(0, inputs.node_type[ends].argsort(dim=0, stable=True))
    left, right = (x[end].to(torch.promote_types(x.dtype, torch.float32)) for end in ends)
    trained = left.any(1) & right.any(1)
    left, right, values = left[trained], right[trained], edges.weight[ids][trained].double()
    if len(values) < FEWEST:
        return False, False
    scores, unit = (left * right).sum(1), values.var().clamp_min(1e-300)
    errors = [(misses - misses.mean()).square() / unit for misses in (values - scores, values)]
    return beats(*errors), float((scores > (left * right.roll(1, 0)).sum(1)).double().mean()) > _MOST_AHEAD
