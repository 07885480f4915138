"""A rating as an observation of an inner product. Nothing need be known about the table's trainer.

A node's row z has the prior of the old rows of its kind, with mean m and covariance S = L L'. Each rating r,
less an offset and in the table's unit, is z . y for the other end's row y, plus noise of variance v. With
those rows as Y, and W = Y L, the posterior is

    z = m + L K (r - Y m),    K = inverse(W'W + v I) W',    with covariance L (I - K W) L'.

If the trainer keeps each node's bias outside the table, that bias is one more unknown. It is a further column
of W, and is dropped from the result.
"""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...data.arcs import Arcs, places
from ...data.edges import Edges
from ...data.graph import Graph
from ...data.region import Region
from ...errors import InputError
from ...linalg.groups import padded
from ...utils.sampling import FEWEST, REGRESSION_ROWS, sample
from ..evidence import Evidence
from ..space import POOLED, by_kind, is_constant, of_kind
from .base import Messages, Reader

_ROUNDS = 2  # In which ratings between two unknown nodes count, each against the other's latest row.
# A trainer's penalty shrinks inner products, so ratings rise up to this steeply with them in the same unit.
_SLOPES_IN_ONE_UNIT = (0.5, 2.5)
_LEAST_BIAS_SHARE = 0.25  # Of the misses' variance. Less than this comes from that shrinking too.
_FEWEST_RATINGS = 50  # To learn a unit or a bias from.


class Ratings(Messages):
    """The messages of ratings: what the old ones showed about the rows, the offset and the noise."""

    name = "ratings"
    is_exact = True

    root: Tensor  # [kinds + 1, d, d]: L, whose columns are orthogonal.
    offset: Tensor  # What a rating has beyond its inner product.
    noise: Tensor  # v
    bounds: Tensor  # [2]: the lowest and the highest rating of `fit`.
    unit: Tensor | None  # What one unit of inner product adds to a rating, where that is not 1.
    bias_spread: Tensor | None  # [kinds + 1]: the standard deviation of biases outside the table, if any.

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return edges.are_ratings

    @classmethod
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        """Compare the ratings between known nodes with their rows' inner products."""
        table = reader.table
        num_kinds = len(reader.model.space.centers) - 1
        ids = sample(table.known & (reader.graph.rowptr.diff() > 0), REGRESSION_ROWS, rng)
        arcs = Arcs.rated(reader.graph, ids, table.dtype)
        if not len(arcs):
            raise InputError(
                "The scale of ratings is learned from those between old nodes, and there are none. Pass both "
                "sides' tables, and the ratings that they were trained on."
            )
        bounds = torch.stack(arcs.weight.aminmax())
        arcs = arcs[sample(torch.ones_like(arcs.sender, dtype=torch.bool), REGRESSION_ROWS, rng)]
        receivers = ids[arcs.receiver]
        kind = table.kind(receivers)

        scores = (table.rows(receivers) * table.rows(arcs.sender)).sum(1)
        unit = _unit(arcs.weight, scores)
        divisor = 1.0 if unit is None else unit
        ratings = arcs.weight / divisor
        misses = ratings - scores
        spread, offset = torch.std_mean(misses, correction=0)
        if unit is None:  # A small mean miss is the trainer's shrinkage, which nobody adds back.
            offset = offset * (offset.abs() > spread)
        # The table was fitted to these ratings, so new ones miss by more, though less than they vary.
        noise = spread * ratings.std(correction=0)
        least_noise = 1e-6 * (bounds / divisor).square().max() + 1e-30

        # A row with many ratings is nearer the truth, so it counts once for each.
        groups = by_kind(reader.model.centered(table, receivers), kind, num_kinds)
        return cls(
            root=torch.stack([_covariance_root(group) for group in groups]),
            offset=offset * divisor,
            noise=noise.clamp_min(least_noise),
            bounds=bounds,
            unit=unit,
            bias_spread=_bias_spread(misses, receivers, kind, num_kinds),
        )

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        return Arcs.rated(graph, ids, dtype)

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        arcs = self.arcs(reader.graph, region.unknown, reader.table.dtype)
        return self.heard(reader, arcs, region.unknown, reader.kinds(region))

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """Return the posterior of the nodes `ids`, whose ratings are `arcs`, in the form of evidence.

        That is the one neighbour, and its weight, from which averaging gives the posterior's row and
        variance. Features move the prior mean.
        """
        model = reader.model
        center = model.space.center(kind).to(reader.table.dtype).expand(len(ids), -1)
        evidence = reader.with_guesses(Evidence.of_sums(center, center[:, :1], kind), ids)
        prior = center
        if evidence.guess is not None and evidence.has_guess is not None:
            prior = center + evidence.guess * evidence.has_guess[:, None]
        rows, variance_left = self._rows(reader, arcs, ids, prior, kind)

        eta = model.conv.eta.to(rows)
        mass = (1 / variance_left - 1) / eta
        mass = mass.clamp_min(1e-6)  # Where no rating counts, this lets the features' guess through.
        first = mass * center + (rows - center) * (1 / eta + mass)
        return replace(evidence, first=first, first_mass=mass, has_guess=None, explained=1 - variance_left)

    def _rows(
        self, reader: Reader, arcs: Arcs, ids: Tensor, prior: Tensor, kind: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return `_posterior` for the nodes `ids`: from known senders, and then from each other too."""
        table = reader.table
        is_from_known = table.known[arcs.sender]
        known_senders, place = arcs.sender[is_from_known].unique(return_inverse=True)
        from_known = replace(arcs[is_from_known], sender=place)
        known_rows = table.rows(known_senders)
        full_trust = torch.ones_like(known_rows[:, :1])
        rows, variance_left = self._posterior(prior, kind, from_known, known_rows, full_trust)
        if len(from_known) == len(arcs):
            return rows, variance_left

        # The inferred rows join the senders, after the known ones.
        place = len(known_senders) + places(ids, reader.graph.num_nodes)[arcs.sender]
        arcs = replace(arcs, sender=place.masked_scatter(is_from_known, from_known.sender))
        for _ in range(_ROUNDS):  # An inferred row counts as far as its own ratings have settled it.
            trust = torch.cat([full_trust, 1 - variance_left.detach()])
            rows, variance_left = self._posterior(prior, kind, arcs, torch.cat([known_rows, rows]), trust)
        return rows, variance_left

    def _posterior(
        self, prior: Tensor, kind: Tensor | None, arcs: Arcs, sender_rows: Tensor, trust: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return n nodes' rows, [n, d], and the share of its prior variance that each has left, [n, 1].

        Args:
            prior: Their prior means, [n, d].
            kind: Their types or sides, [n].
            arcs: Their ratings. A receiver is a place in `prior`, and a sender one in `sender_rows`.
            sender_rows: The rows at the ratings' other ends, [senders, d].
            trust: How much a rating counts for each of those, from 0 to 1, [senders, 1].
        """
        width = prior.size(1)
        rows = prior.clone()
        variance_left = torch.ones_like(prior[:, :1])
        if kind is None:
            kind = torch.full((len(prior),), POOLED, device=prior.device)
        for one_kind in kind.unique()[:, None]:
            root = of_kind(self.root, one_kind)[0].to(prior)
            variances = root.square().sum(0)
            variance_shares = variances / variances.sum().clamp_min(1e-30)
            own = arcs[kind[arcs.receiver] == one_kind]
            # Nodes with about as many ratings form a batch. Each tensor below is [nodes, ratings, ...].
            for nodes, arc_ids, is_real in padded(own.receiver, width):
                sender = own.sender[arc_ids]
                counted = trust[sender].sqrt() * is_real[..., None]
                y = sender_rows[sender] * counted
                observed = own.weight[arc_ids, None] - self.offset
                if self.unit is not None:
                    observed = observed / self.unit
                misses = observed * counted - y @ prior[nodes, :, None]
                w = y @ root
                unknowns = w
                if self.bias_spread is not None:
                    unknowns = torch.cat([w, counted * of_kind(self.bias_spread, one_kind).to(w)], dim=2)
                gain = _gain(unknowns, self.noise.to(prior))[:, :width]
                rows[nodes] += (gain @ misses)[..., 0] @ root.T
                variance_left[nodes, 0] = 1 - (gain * w.mT).sum(2) @ variance_shares
        return rows, variance_left.clamp(1e-6, 1)

    def check_scale(self, ratings: Tensor) -> None:
        """Refuse `ratings`, [n], that go far beyond those of `fit`, or of which most lie beyond them."""
        if not len(ratings):
            return
        is_outside = (ratings < self.bounds[0]) | (ratings > self.bounds[1])
        figures = torch.stack([*self.bounds, *ratings.aminmax(), is_outside.to(ratings).mean()])
        low, high, least, most, share_outside = figures.tolist()
        goes_far = max(low - least, most - high) > (high - low) / 2
        if goes_far or (len(ratings) >= FEWEST and share_outside > 0.5):
            raise InputError(
                f"The ratings go from {least:g} to {most:g}, and those of fit from {low:g} to {high:g}. "
                "Put them on the same scale, or fit again. If they are on it, fit with strict=False."
            )

    def accept_any_scale(self) -> None:
        """Make `check_scale` let all ratings pass."""
        largest = torch.finfo(torch.float32).max
        self.bounds = self.bounds.new_tensor([-largest, largest])


def _unit(ratings: Tensor, scores: Tensor) -> Tensor | None:
    """Return how steeply `ratings` rise with their inner products `scores`, if surely in another unit."""
    if len(ratings) < _FEWEST_RATINGS:
        return None
    ratings = ratings - ratings.mean()
    scores = scores - scores.mean()
    slope = ratings @ scores / scores.square().sum()
    standard_error = (ratings - slope * scores).std() / scores.norm()
    least, most = _SLOPES_IN_ONE_UNIT
    is_real = slope > 4 * standard_error
    is_off = (slope + 2 * standard_error < least) | (slope - 2 * standard_error > most)
    return slope if bool(is_real & is_off) else None


def _bias_spread(misses: Tensor, receivers: Tensor, kind: Tensor | None, num_kinds: int) -> Tensor | None:
    """Return, for each kind of node and for all, the spread of what one node's `misses` have in common.

    `misses` holds ratings less inner products, in order of their `receivers`. Returns None if no kind of node
    has such a bias worth the name.
    """
    misses = misses - misses.mean()
    is_pair = receivers[:-1] == receivers[1:]
    products = (misses[:-1] * misses[1:])[is_pair]
    if len(products) < _FEWEST_RATINGS:
        return None
    groups = by_kind(products, None if kind is None else kind[1:][is_pair], num_kinds)
    variances = torch.stack([group.mean() for group in groups])
    variances = torch.where(variances > _LEAST_BIAS_SHARE * misses.var(), variances, 0)
    return variances.sqrt() if bool(variances.any()) else None


def _covariance_root(centered: Tensor) -> Tensor:
    """Return L, [d, d], for which L L' is the covariance of the `centered` rows, [n, d].

    A column that is constant, as the partner of a bias is, gets no variance, so it stays constant.
    """
    values, basis = torch.linalg.eigh(centered.double().T @ centered.double() / len(centered))
    root = basis * values.clamp_min(0).sqrt()
    return (root * ~is_constant(centered)[:, None]).to(centered)


def _gain(w: Tensor, noise: Tensor) -> Tensor:
    """Return K = inverse(W'W + noise I) W', [batch, d, ratings], for each W in `w`, [batch, ratings, d]."""
    if w.size(1) < w.size(2):  # W' inverse(W W' + noise I) is the same, from a smaller solve.
        return _gain(w.mT, noise).mT
    gram = torch.baddbmm(noise * torch.eye(w.size(2), dtype=w.dtype, device=w.device), w.mT, w)
    return torch.linalg.solve_ex(gram, w.mT).result
