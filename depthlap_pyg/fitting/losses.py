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
from ..utils.sampling import FEWEST, sample, thinned
from .examples import Examples
from .holdout import Holdout

# A held-out node's neighbours were trained while it was there, so they give it away more than they would a
# new node, and a richer candidate learns to use that. It must lower the loss by this much, or else halve it.
MARGIN = 0.1
_SURE = 3  # Standard errors.
_RIVALS = 1000  # The rows among which a held-out edge's other end is ranked.

Name = TypeVar("Name")


def margin(loss: Tensor) -> float:
    return min(MARGIN, float(loss.mean()) / 2)


def beats(challenger: Tensor, holder: Tensor) -> bool:
    """Whether one loss is lower than another by the margin, and by two standard errors more."""
    gain = holder - challenger
    return float(gain.mean() - 2 * gain.std() / len(gain) ** 0.5) > margin(holder)


def simplest(losses: Mapping[Name, Tensor]) -> Name:
    """The first candidate that no other beats."""
    return next(name for name, own in losses.items() if not any(beats(one, own) for one in losses.values()))


class RowLoss:
    """The distance to the true row, over that of a typical row of its kind to their mean."""

    def __init__(self, holdout: Holdout, table: OldRows, predictor: Predictor) -> None:
        self.holdout, self.table = holdout, table
        self._ids = holdout.ids[holdout.graph.rowptr.diff()[holdout.ids] > 0]
        self._examples = Examples.of(predictor, table, holdout.graph, self._ids)
        truth, kind = table.rows(self._ids).double(), table.kind(self._ids)
        self._unit = torch.empty_like(truth[:, 0])
        for own in _each(torch.zeros_like(self._ids) if kind is None else kind):
            self._unit[own] = (truth[own] - truth[own].mean(0)).norm(dim=1).mean().clamp_min(1e-100)

    def __call__(self, predictor: Predictor, features: Features | None = None) -> Tensor:
        examples, ids = self._examples, self._ids
        if predictor.latent is not None:  # It has states and node weights of its own.
            examples = Examples.of(predictor, self.table, self.holdout.graph, ids)
        evidence = Reader(predictor, self.holdout.graph, self.table, features).with_guesses(
            examples.evidence, ids
        )
        return (predictor.infer(evidence)[0] - examples.rows).double().norm(dim=1) / self._unit


class EdgeLoss:
    """For two sides: a node arrives with some of its edges, and ranks the others by inner product.

    The loss is the logarithm of the rank, over that of the last, since the top of a list matters most.
    """

    def __init__(
        self, holdout: Holdout, table: OldRows, predictor: Predictor, rng: np.random.Generator
    ) -> None:
        graph = holdout.graph
        ids = holdout.ids[graph.rowptr.diff()[holdout.ids] > 1]
        edges = graph.take(ids)
        shown = thinned(edges.row, rng)
        self.examples = Examples.of(predictor, table, graph, ids, lambda _: shown)
        kind = table.kind(torch.arange(graph.num_nodes, device=graph.device))
        assert kind is not None
        rivals = torch.cat([sample(table.known & (kind == k), _RIVALS, rng) for k in (0, 1)])
        place = places(rivals, graph.num_nodes)
        self._rivals, self._counted = table.rows(rivals), kind[ids, None] != kind[rivals]
        linked = place[edges.col] >= 0
        self._counted[edges.row[linked], place[edges.col[linked]]] = False
        # One of the hidden edges stands for all: a hub may have millions.
        hidden = (~shown).nonzero().view(-1)
        hidden = hidden[torch.from_numpy(rng.permutation(len(hidden))).to(hidden.device)]
        order = torch.arange(len(hidden), device=ids.device)
        first = torch.zeros_like(ids).scatter_reduce_(0, edges.row[hidden], order, "amax")
        self._wanted, self._kind = table.rows(edges.col[hidden[first]]), kind[ids]

    def __call__(self, predictor: Predictor) -> Tensor:
        return self.of_rows(predictor.infer(self.examples.evidence)[0])

    def of_rows(self, rows: Tensor) -> Tensor:
        ahead = (rows @ self._rivals.T >= (rows * self._wanted).sum(1, keepdim=True)) & self._counted
        return ahead.sum(1).double().log1p() / math.log(1 + _RIVALS)

    def applies(self) -> bool:
        """Whether the table is one of inner products: a node's own row beats another node's."""
        rows, others = self.examples.rows, self.examples.rows.clone()
        for own in _each(self._kind):
            others[own] = rows[own].roll(1, 0)
        return len(rows) >= FEWEST and beats(self.of_rows(rows), self.of_rows(others))


def _each(kind: Tensor) -> Tensor:
    """A mask for each kind."""
    return kind.unique()[:, None] == kind


def tells_apart(rows: Tensor, truth: Tensor, kind: Tensor | None = None) -> bool:
    """Whether, beyond chance, inferred rows are more like their true rows than like others of their kind."""
    gains = []
    for own in _each(torch.zeros(len(rows), device=rows.device) if kind is None else kind):
        found, true = (
            normalize((part[own] - part[own].mean(0)).double(), eps=1e-100) for part in (rows, truth)
        )
        gains.append((found * (true - true.mean(0))).sum(1))
    gain = torch.cat(gains)
    return float(gain.mean()) > _SURE * float(gain.std()) / len(gain) ** 0.5
