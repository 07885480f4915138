"""What a candidate is judged by. A loss has a value for each held-out node, and guessing blindly costs 1."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.arcs import places
from ..data.features import Features
from ..inference.fitted_rows import OldRows
from ..inference.messages import Reader
from ..inference.predictor import Predictor
from ..utils.sampling import FEWEST, sample, shuffled, thinned
from ..utils.waits import marked
from .examples import Examples
from .holdout import Holdout

# A held-out node's neighbours were trained while it was there, so they give it away more than they would a
# new node, and a richer candidate learns to use that. It must lower the loss by this much, or else halve it.
MARGIN = 0.1
_SURE = 3  # Standard errors.
_RIVALS = 1000  # The rows among which a held-out edge's other end is ranked.

Name = TypeVar("Name")


def margin(loss: Tensor) -> float:
    """Return how far another candidate must lower the mean of `loss`, [nodes], to count as better."""
    return min(MARGIN, float(loss.mean()) / 2)


def beats(challenger: Tensor, holder: Tensor) -> bool:
    """Whether one loss, [nodes], is lower than another by the margin and two standard errors more."""
    gain = holder - challenger
    standard_error = gain.std() / len(gain) ** 0.5
    return float(gain.mean() - 2 * standard_error) > margin(holder)


def simplest(losses: Mapping[Name, Tensor]) -> Name:
    """Given each candidate's loss, simplest first, return the first candidate that no other beats."""

    def is_unbeaten(name: Name) -> bool:
        return not any(beats(other, losses[name]) for other in losses.values())

    return next(filter(is_unbeaten, losses))


class RowLoss:
    """The distance from an inferred row to the true one, over a typical row's distance to their mean.

    Each held-out node that has an edge is inferred alone. Each kind of node has its own typical distance.
    """

    def __init__(self, holdout: Holdout, table: OldRows, predictor: Predictor) -> None:
        self.holdout = holdout
        self.table = table
        degree = holdout.graph.rowptr.diff()
        self._ids = holdout.ids[degree[holdout.ids] > 0]
        self._examples = Examples.of(predictor, table, holdout.graph, self._ids)

        truth = holdout.balanced(table.rows(self._ids)).double()
        self._typical_distance = torch.empty_like(truth[:, 0])
        for members in masks_by_kind(table.kind(self._ids), truth):
            centered = truth[members] - truth[members].mean(0)
            self._typical_distance[members] = centered.norm(dim=1).mean().clamp_min(1e-100)

    def __call__(self, predictor: Predictor, features: Features | None = None) -> Tensor:
        """Return the loss of `predictor` on each held-out node that has an edge, as [nodes]."""
        graph = self.holdout.graph
        examples = self._examples
        if predictor.latent is not None:  # It has states and node weights of its own.
            examples = Examples.of(predictor, self.table, graph, self._ids)
        reader = Reader(predictor, graph, self.table, features)
        rows, _ = predictor.infer(reader.with_guesses(examples.evidence, self._ids))
        errors = self.holdout.balanced(rows - examples.rows)
        return errors.double().norm(dim=1) / self._typical_distance


class EdgeLoss:
    """For two sides: a held-out node arrives with some of its edges, and must find one of the others.

    It ranks a sample of the other side by inner product. The loss is the logarithm of the wanted node's
    rank, over that of the last rank, since the top of a list matters most.
    """

    def __init__(
        self, holdout: Holdout, table: OldRows, predictor: Predictor, rng: np.random.Generator
    ) -> None:
        graph = holdout.graph
        ids = holdout.ids[graph.rowptr.diff()[holdout.ids] > 1]
        edges = graph.take(ids)
        is_shown = thinned(edges.row, rng)
        self.examples = Examples.of(predictor, table, graph, ids, lambda _: is_shown)

        side = table.kind(torch.arange(graph.num_nodes, device=graph.device))
        assert side is not None
        self._side = side[ids]
        rivals = torch.cat([sample(table.known & (side == one), _RIVALS, rng) for one in (0, 1)])
        self._rival_rows = table.rows(rivals)

        # [nodes, rivals]: a rival counts for a node if it is on the other side and is no neighbour.
        self._counts_as_rival = side[ids, None] != side[rivals]
        place_among_rivals = places(rivals, graph.num_nodes)[edges.col]
        ends_in_rival = place_among_rivals >= 0
        self._counts_as_rival[edges.row[ends_in_rival], place_among_rivals[ends_in_rival]] = False

        # One random hidden edge of each node stands for all, since a hub may have millions.
        hidden = shuffled(marked(~is_shown), rng)
        position = torch.arange(len(hidden), device=ids.device)
        last_of_node = torch.zeros_like(ids).scatter_reduce_(0, edges.row[hidden], position, "amax")
        self._wanted_rows = table.rows(edges.col[hidden[last_of_node]])

    def __call__(self, predictor: Predictor) -> Tensor:
        """Return the loss of `predictor` on each held-out node that has two edges or more."""
        rows, _ = predictor.infer(self.examples.evidence)
        return self.of_rows(rows)

    def of_rows(self, rows: Tensor) -> Tensor:
        """Return each node's loss, [nodes], if it ranks with its row of `rows`, [nodes, d]."""
        wanted_score = (rows * self._wanted_rows).sum(1, keepdim=True)
        is_ahead = (rows @ self._rival_rows.T >= wanted_score) & self._counts_as_rival
        return is_ahead.sum(1).double().log1p() / math.log(1 + _RIVALS)

    def applies(self) -> bool:
        """Whether the table ranks by inner product: a node's true row does better than another node's."""
        true_rows = self.examples.rows
        if len(true_rows) < FEWEST:
            return False
        others_rows = true_rows.clone()
        for members in masks_by_kind(self._side, true_rows):
            others_rows[members] = true_rows[members].roll(1, 0)
        return beats(self.of_rows(true_rows), self.of_rows(others_rows))


def masks_by_kind(kind: Tensor | None, rows: Tensor) -> Tensor:
    """Return a mask of `rows` for each value of `kind`, [kinds, rows]. Without kinds, one marks all."""
    if kind is None:
        return torch.ones(1, len(rows), dtype=torch.bool, device=rows.device)
    return kind.unique()[:, None] == kind


def tells_apart(rows: Tensor, truth: Tensor, kind: Tensor | None = None) -> bool:
    """Whether inferred `rows` are, beyond chance, more like their own rows of `truth` than like the others.

    Both are [nodes, d]. With `kind`, [nodes], a row is compared with those of its own kind only.
    """
    gains = []
    for members in masks_by_kind(kind, rows):
        inferred = _directions(rows[members])
        true = _directions(truth[members])
        # The cosine to a node's own true row, less the mean cosine to all true rows.
        gains.append((inferred * (true - true.mean(0))).sum(1))
    gain = torch.cat(gains)
    standard_error = float(gain.std()) / len(gain) ** 0.5
    return float(gain.mean()) > _SURE * standard_error


def _directions(rows: Tensor) -> Tensor:
    """Centre the rows of an [n, d] matrix, and scale each to length 1, in float64."""
    return normalize((rows - rows.mean(0)).double(), eps=1e-100)
