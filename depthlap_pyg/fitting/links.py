"""Keeping a linear map from costing new nodes their links.

On a dense graph, a table such as GraRep's is rebuilt best by a linear map. Yet its rows are searched by
cosine, and there the neighbours' mean finds a node's other neighbours far better than even the true row does.
A blend of the two keeps most of both.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..utils.sampling import FEWEST, sample
from .examples import Examples
from .holdout import Holdout

_LESSER_SHARES = (0.5, 0.4, 0.3)  # Below the last, links gain no more, and classifiers lose.
_SLACK = 0.03  # The link AUC that a map may cost.
_LEAST_TRUE_AUC = 0.6  # Below this, neighbours are not alike, so nobody finds links by cosine.
_STRANGERS = 64
_MOST_WITHHELD = 5000


class LinkTest:
    """Held-out nodes arrive with half of their edges, and must tell the others from strangers by cosine."""

    def __init__(self, holdout: Holdout, table: OldRows, plain: Predictor, rng: np.random.Generator) -> None:
        graph = holdout.graph
        ids = holdout.ids[graph.rowptr.diff()[holdout.ids] > 1]
        edges = graph.take(ids)
        # Edges take turns, so that each node has some of both sorts.
        is_shown = torch.arange(len(edges.col), device=ids.device) % 2 == 0
        withheld = sample(~is_shown, _MOST_WITHHELD, rng)

        self.examples = Examples.of(plain, table, graph, ids, lambda _: is_shown)
        self._holdout = holdout
        self._center = plain.space.center(None)
        self._asker = edges.row[withheld]  # [withheld edges]: a place among the examples.
        self._wanted = self._directions(table.rows(edges.col[withheld]))
        self._strangers = self._directions(table.rows(sample(table.known, _STRANGERS, rng)))

    def auc(self, rows: Tensor) -> Tensor:
        """For the examples' `rows`, [examples, d], return the share of strangers that each edge beats."""
        directions = self._directions(rows)
        wanted_cosine = (directions[self._asker] * self._wanted).sum(1, keepdim=True)
        stranger_cosines = (directions @ self._strangers.T)[self._asker]
        return (stranger_cosines < wanted_cosine).to(rows.dtype).mean(1)

    def auc_of(self, predictor: Predictor) -> Tensor:
        """Return `auc` for the rows that `predictor` infers."""
        rows, _ = predictor.infer(self.examples.evidence)
        return self.auc(rows)

    def _directions(self, rows: Tensor) -> Tensor:
        return normalize(self._holdout.balanced(rows - self._center), eps=1e-30)


def share_that_keeps_links(
    test: LinkTest, plain: Predictor, with_share: Callable[[float], Predictor], share: float
) -> float:
    """Return `share`, or a lower one at which a linear map finds links about as well as `plain` does.

    `with_share` gives the predictor in which the map has some share.
    """
    true_rows = test.examples.rows
    if len(true_rows) < FEWEST or float(test.auc(true_rows).mean()) < _LEAST_TRUE_AUC:
        return share
    plain_auc = test.auc_of(plain)

    cost = plain_auc - test.auc_of(with_share(share))
    standard_error = float(cost.std()) / len(true_rows) ** 0.5  # One node's edges are not independent.
    if float(cost.mean()) - standard_error <= _SLACK:
        return share
    for lesser in _LESSER_SHARES:
        if lesser < share and float((plain_auc - test.auc_of(with_share(lesser))).mean()) <= _SLACK:
            return lesser
    return _LESSER_SHARES[-1]
