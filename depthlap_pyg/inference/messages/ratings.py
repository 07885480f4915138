"""A rating as an observation of an inner product. Nothing need be known about the table's trainer.

A node's row z has the prior of the old rows of its kind, with mean m and covariance S = L L'. Each rating r,
less an offset, is z . y for the other end's row y, plus noise of variance v. With those rows as Y, and
W = Y L, the posterior is

    z = m + L K (r - Y m),    K = inverse(W'W + v I) W',    with covariance L (I - K W) L'.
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
from ...errors import InputError, warn
from ...linalg.groups import padded
from ...utils.sampling import REGRESSION_ROWS, sample
from ..evidence import Evidence
from ..space import POOLED, is_constant, of_kind
from .base import Messages, Reader

_ROUNDS = 2  # In which ratings between two unknown nodes count, each against the other's latest row.


class Ratings(Messages):
    name, is_exact = "ratings", True

    root: Tensor  # [kinds + 1, d, d]: L, whose columns are orthogonal.
    offset: Tensor
    noise: Tensor  # v
    bounds: Tensor  # The lowest and the highest rating of `fit`.

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return edges.are_ratings

    @classmethod
    def learn(cls, reader: Reader, loose: Edges, rng: np.random.Generator) -> Self:
        table, space = reader.table, reader.model.space
        ids = sample(table.known & (reader.graph.rowptr.diff() > 0), REGRESSION_ROWS, rng)
        arcs = Arcs.rated(reader.graph, ids, table.dtype)
        if not len(arcs):
            raise InputError(
                "The scale of ratings is learned from those between old nodes, and there are none. Pass both "
                "sides' tables, and the ratings that they were trained on."
            )
        bounds, arcs = (
            torch.stack(arcs.weight.aminmax()),
            arcs[sample(arcs.sender >= 0, REGRESSION_ROWS, rng)],
        )
        misses = arcs.weight - (table.rows(ids[arcs.receiver]) * table.rows(arcs.sender)).sum(1)
        spread, offset = torch.std_mean(misses, correction=0)
        # A row with many ratings is nearer the truth, so it counts once for each.
        centered, kind = reader.model.centered(table, ids[arcs.receiver]), table.kind(ids[arcs.receiver])
        groups = [centered[kind == k] for k in range(len(space.centers) - 1)] + [centered]
        return cls(
            root=torch.stack([_root(group if len(group) else centered) for group in groups]),
            # A small mean miss is the trainer's shrinkage, which nobody adds back.
            offset=offset * (offset.abs() > spread),
            # The table was fitted to these ratings, so new ones miss by more, though less than they vary.
            noise=(spread * arcs.weight.std(correction=0)).clamp_min(1e-6 * bounds.square().max() + 1e-30),
            bounds=bounds,
        )

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        return Arcs.rated(graph, ids, dtype)

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        arcs = self.arcs(reader.graph, region.unknown, reader.table.dtype)
        return self.heard(reader, arcs, region.unknown, reader.kinds(region))

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        """The posterior, as the one neighbour that would give it. Features move the prior mean."""
        model, table = reader.model, reader.table
        center = model.space.center(kind).to(table.dtype).expand(len(ids), -1)
        blank = reader.with_guesses(Evidence.of_sums(center, center[:, :1], kind), ids)
        guess, has_guess = blank.guess, blank.has_guess
        prior = center if guess is None or has_guess is None else center + guess * has_guess[:, None]
        known = table.known[arcs.sender]
        senders, sender = arcs.sender[known].unique(return_inverse=True)
        outer, others = replace(arcs[known], sender=sender), table.rows(senders)
        rows, left = self._posterior(prior, kind, outer, others, torch.ones_like(others[:, :1]))
        if len(outer) < len(arcs):
            sender = len(senders) + places(ids, reader.graph.num_nodes)[arcs.sender]
            arcs = replace(arcs, sender=sender.masked_scatter(known, outer.sender))
            for _ in range(_ROUNDS):  # An inferred row counts as far as its own ratings have settled it.
                trust = torch.cat([torch.ones_like(others[:, :1]), 1 - left.detach()])
                rows, left = self._posterior(prior, kind, arcs, torch.cat([others, rows]), trust)
        eta = model.conv.eta.to(rows)
        mass = (1 / left - 1) / eta
        # Where no rating counts, the least weight lets the features' guess through.
        mass = mass.clamp_min(1e-6)
        first = mass * center + (rows - center) * (1 / eta + mass)
        return replace(blank, first=first, first_mass=mass, has_guess=None, explained=1 - left)

    def _posterior(
        self, prior: Tensor, kind: Tensor | None, arcs: Arcs, others: Tensor, trust: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rows, and the share of its prior variance that each has left. `others` are the senders'."""
        rows, left = prior.clone(), torch.ones_like(prior[:, :1])
        kind = torch.full((len(prior),), POOLED, device=prior.device) if kind is None else kind
        for one in kind.unique():
            root = of_kind(self.root, one[None])[0].to(prior)
            spread, own = root.square().sum(0), arcs[kind[arcs.receiver] == one]
            for nodes, places_, real in padded(own.receiver, prior.size(1)):
                sender = own.sender[places_]
                counted = trust[sender].sqrt() * real[..., None]
                y = others[sender] * counted
                misses = (own.weight[places_, None] - self.offset) * counted - y @ prior[nodes, :, None]
                gain = _gain(w := y @ root, self.noise.to(prior))
                rows[nodes] += (gain @ misses)[..., 0] @ root.T
                left[nodes, 0] = 1 - (gain * w.mT).sum(2) @ (spread / spread.sum().clamp_min(1e-30))
        return rows, left.clamp(1e-6, 1)

    def warn_of_another_scale(self, ratings: Tensor) -> None:
        if not len(ratings):
            return
        low, high, least, most = torch.cat([self.bounds, torch.stack(ratings.aminmax())]).tolist()
        if max(low - least, most - high) > (high - low) / 2:
            warn(
                f"The ratings go from {least:g} to {most:g}, and those of fit from {low:g} to {high:g}. "
                "Put them on the same scale, or fit again."
            )


def _root(centered: Tensor) -> Tensor:
    """L. A column that is constant, as the partner of a bias is, stays so."""
    values, basis = torch.linalg.eigh(centered.double().T @ centered.double() / len(centered))
    return (basis * values.clamp_min(0).sqrt() * ~is_constant(centered)[:, None]).to(centered)


def _gain(w: Tensor, noise: Tensor) -> Tensor:
    """K for each of a batch of W. For few ratings, W' inverse(W W' + v I) is the smaller solve."""
    if w.size(1) < w.size(2):
        return _gain(w.mT, noise).mT
    gram = torch.baddbmm(noise * torch.eye(w.size(2), dtype=w.dtype, device=w.device), w.mT, w)
    return torch.linalg.solve_ex(gram, w.mT).result
