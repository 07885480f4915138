"""Whether the edges' numbers are ratings or weights.

A table of ratings gives a rated pair a high or a low inner product, and an unrated pair one just as ordinary.
A table of likings, such as a factorisation of play counts, scores any edge above a pair without one.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.embedded_graph import EmbeddedGraph
from ..errors import InputError
from ..utils.sampling import FEWEST, REGRESSION_ROWS, sample, shuffled
from .losses import beats
from .settings import Settings

# How often an edge may outscore a pair without one. Chance is a half, and a table of likings is near 1.
_MOST_AHEAD = 0.7
_MOST_SKEW = 2.0  # Ratings have under 1, and counts up to 40.
_MOST_LEVELS = 101  # Of a scale that people rate on.
_FEWEST_PAIRS = 50  # For a verdict that does not rest on a plain match of ratings and inner products.
_MOST_RATERS = 2000


def are_ratings(inputs: EmbeddedGraph, settings: Settings) -> bool:
    """Whether `fit` should take the edges' numbers for ratings.

    Refuses numbers that look like ratings and cannot be used as such, since a low one would count as liking.
    """
    has_relations = inputs.edges.relation is not None
    obstacle = "edge_type" if has_relations else settings.against_ratings
    if settings.ratings and obstacle:
        raise InputError(f"ratings=True cannot go with {obstacle}. Drop one.")
    if settings.ratings is False or inputs.edges.weight is None:
        return bool(settings.ratings)

    rng = np.random.default_rng(settings.seed)
    rated = _RatedPairs.draw(inputs, rng)
    if settings.ratings:
        if settings.strict and rated.are_unrelated():
            raise InputError(
                "ratings=True, but the old rows' inner products have nothing to do with the old ratings. "
                "Check that row i belongs to node i. To go on in any case, fit with strict=False."
            )
        return True

    if len(rated.values) < FEWEST:
        if _new_nodes_give_ratings(inputs, rng):
            raise InputError(
                "The edges' numbers look like ratings, and what they mean is learned from those between old "
                "nodes, of which there are too few. Pass both sides' tables with their ratings. If a low "
                "number is still a liking, pass ratings=False."
            )
        return False

    found = rated.match_directly() or (not has_relations and rated.match_indirectly())
    if found and obstacle and len(rated.values.unique()) > 2:
        raise InputError(
            f"The edges' numbers look like ratings, which cannot go with {obstacle}. Drop that. If a low "
            "number is still a liking, pass ratings=False."
        )
    return found and not obstacle


class _RatedPairs(NamedTuple):
    """A sample of the edges between trained rows. Each field is [pairs], in float64."""

    values: Tensor  # The edges' numbers.
    scores: Tensor  # The inner products of their ends' rows.
    unrated_scores: Tensor  # The same with the second ends shuffled.
    centered_scores: Tensor  # The same as `scores`, of rows less their side's mean.

    @classmethod
    def draw(cls, inputs: EmbeddedGraph, rng: np.random.Generator) -> "_RatedPairs":
        edges = inputs.edges
        assert edges.weight is not None
        is_eligible = ~inputs.new[edges.index].any(0)
        if edges.filled_in and edges.relation is not None:
            # Relations without numbers would hide ratings. Their facts weigh 1, or half if listed both ways.
            has_a_number = (edges.weight != 1) & (edges.weight != 0.5)
            is_eligible &= torch.isin(edges.relation, edges.relation[has_a_number])
        chosen = shuffled(sample(is_eligible, REGRESSION_ROWS, rng), rng)
        ends = edges.index[:, chosen]
        # The same side must come first in each pair, whichever way round it is listed.
        side = ends if inputs.node_type is None else inputs.node_type[ends]
        first, second = ends.gather(0, side.argsort(dim=0, stable=True))

        left = _rows(inputs, first)
        right = _rows(inputs, second)
        is_trained = left.any(1) & right.any(1)
        left = left[is_trained]
        right = right[is_trained]
        return cls(
            values=edges.weight[chosen][is_trained].double(),
            scores=(left * right).sum(1).double(),
            unrated_scores=(left * right.roll(1, 0)).sum(1).double(),
            centered_scores=((left - left.mean(0)) * (right - right.mean(0))).sum(1).double(),
        )

    def match_directly(self) -> bool:
        """Whether the inner products give the numbers, up to an offset, in a table that is not of likings."""
        variance = self.values.var().clamp_min(1e-300)
        errors = _squared_deviations(self.values - self.scores) / variance
        errors_of_the_mean = _squared_deviations(self.values) / variance
        if not beats(errors, errors_of_the_mean):
            return False
        share_ahead = float((self.scores > self.unrated_scores).double().mean())
        return share_ahead <= _MOST_AHEAD and not self._unrated_means_zero()

    def match_indirectly(self) -> bool:
        """Whether the inner products follow the numbers on another scale, or beside biases that they lack."""
        if len(self.values) < _FEWEST_PAIRS or _are_counts(self.values):
            return False
        lead_of_edges = (self.scores - self.unrated_scores).mean() / self.scores.std()
        if not float(lead_of_edges) < 0.25:
            return False
        # Centred rows leave out what one end alone decides, which any weights may follow, as by degree.
        correlation = _correlation(self.centered_scores, self.values)
        if not correlation > 4 / len(self.values) ** 0.5:
            return False
        return _are_on_a_scale(self.values) or _correlation(self.scores, self.values) > 0.5

    def are_unrelated(self) -> bool:
        """Whether there are enough pairs to show that the inner products do not follow the numbers at all."""
        if len(self.values) < _FEWEST_PAIRS:
            return False
        standard_error = len(self.values) ** -0.5
        correlation = _correlation(self.scores, self.values)
        return correlation < 2 * standard_error and correlation + 2 * standard_error < 0.2

    def _unrated_means_zero(self) -> bool:
        """Whether the table factorises the whole matrix of numbers, with a 0 for each pair without one."""
        if bool((self.values < 0).any()):
            return False
        mean_value = float(self.values.mean())
        mean_score = float(self.scores.mean())
        mean_unrated_score = float(self.unrated_scores.mean())
        if _are_counts(self.values):  # A few huge ones take up the table, and most edges score near 0 too.
            return mean_unrated_score < mean_value / 2
        is_centered = mean_score < 0.15 * mean_value
        return not is_centered and mean_unrated_score < 0.75 * mean_score


def _new_nodes_give_ratings(inputs: EmbeddedGraph, rng: np.random.Generator) -> bool:
    """Whether the numbers on the edges from new nodes to old ones look like ratings.

    Two old nodes to which one new node gave very different numbers are compared. In a table of likings they
    are alike all the same. In a table of ratings they are not, or are even opposed.
    """
    edges = inputs.edges
    assert edges.weight is not None
    is_new = inputs.new[edges.index]
    is_across = is_new[0] != is_new[1]
    rater, item = torch.where(is_new[0], edges.index, edges.index.flip(0))[:, is_across]
    values = edges.weight[is_across].double()
    if len(values) < _FEWEST_PAIRS or _are_counts(values):
        return False

    # In a random order within each rater, each rating is paired with the next.
    has_several = rater.bincount(minlength=inputs.num_nodes) > 1
    chosen = sample(torch.isin(rater, sample(has_several, _MOST_RATERS, rng)), 10 * REGRESSION_ROWS, rng)
    chosen = shuffled(chosen, rng)
    chosen = chosen[rater[chosen].argsort(stable=True)]
    one = chosen[:-1]
    other = chosen[1:]
    differs_much = (values[one] - values[other]).abs() > 1.4 * values.std()
    pairs = sample((rater[one] == rater[other]) & differs_much, REGRESSION_ROWS, rng)
    if len(pairs) < _FEWEST_PAIRS:
        return False

    left = _rows(inputs, item[one[pairs]])
    right = _rows(inputs, item[other[pairs]])
    center = _rows(inputs, sample(~inputs.new, _MOST_RATERS, rng)).mean(0)
    left = normalize(left - center, eps=1e-30)
    right = normalize(right - center, eps=1e-30)
    likeness = ((left - left.mean(0)) * (right - right.mean(0))).sum(1)
    standard_errors = float(likeness.mean() / likeness.std()) * len(likeness) ** 0.5
    return standard_errors < (2 if _are_on_a_scale(values) else -3)


def _rows(inputs: EmbeddedGraph, ids: Tensor) -> Tensor:
    """Return the old rows `ids` of the table, in float32 at least."""
    return inputs.x[ids].to(torch.promote_types(inputs.x.dtype, torch.float32))


def _are_counts(values: Tensor) -> bool:
    """Whether `values` have a long upper tail, as counts do and ratings do not."""
    standardised = (values - values.mean()) / values.std()
    return float(standardised.pow(3).mean()) > _MOST_SKEW


def _are_on_a_scale(values: Tensor) -> bool:
    """Whether `values` take a few levels, each many times, as stars and percentages do."""
    return 3 <= len(values.unique()) <= min(_MOST_LEVELS, len(values) / 5)


def _squared_deviations(values: Tensor) -> Tensor:
    return (values - values.mean()).square()


def _correlation(one: Tensor, other: Tensor) -> float:
    """Return Pearson's correlation of two vectors, or NaN if one is constant."""
    return float(((one - one.mean()) * (other - other.mean())).mean() / (one.std() * other.std()))
