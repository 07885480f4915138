"""One round as the methods see it: hidden rows are NaN, and a fresh model is fitted without them."""

from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
import scipy.sparse as sp
import torch

from ..errors import UnreachedWarning, UnseenRelationWarning, silenced
from . import baselines
from .links import LinkTask
from .study import Links, Study, degrees, edges_in, without
from .terms import ERROR_COLUMN, FOLD_IN, HARMONIC, MEAN, OURS, ByMethod

# The settings that fold-in chooses among, and on how many nodes.
_CONFIDENCES = (4.0, 40.0)
_RIDGES = (0.01, 0.3, 10.0)
_TUNING_NODES = 300
_MOST_TEACHERS = 5000


class Trial:
    """Hides the nodes `hidden` of `study`, and fits a model on the others.

    Attributes:
        table: The true rows of all nodes, [nodes, d].
        visible: A mask of the trusted nodes that are not hidden.
        center: The mean of their rows, [d].
        old_adjacency: The graph without the hidden nodes' edges.
        model: The fitted `DepthLap`.
    """

    def __init__(self, study: Study, hidden: np.ndarray) -> None:
        self.study = study
        self.hidden = hidden
        is_hidden = np.isin(np.arange(len(study.x)), hidden)
        self.visible = study.trusted & ~is_hidden
        self.table = study.x.cpu().numpy()
        self.center = self.table.mean(0, np.float64, where=self.visible[:, None]).astype(self.table.dtype)
        self.old_adjacency = without(study.adjacency, is_hidden)

        device = study.x.device
        new_mask = study.graph.new | torch.from_numpy(is_hidden).to(device)
        self._graph = replace(
            study.graph,
            x=study.x.masked_fill(new_mask[:, None], torch.nan),
            edges=edges_in(self.old_adjacency, study.facts, device),
            new_mask=new_mask,
            trusted=torch.from_numpy(self.visible).to(device),
        )
        self.model = study.model.unfitted().fit(self._graph)

    def infer(self, adjacency: sp.csr_array, with_error_column: bool = False) -> ByMethod:
        """Return each method's rows, [hidden, d], for the hidden nodes of the graph `adjacency`.

        `with_error_column` adds DepthLap's rows once more, with their error in a last column.
        """
        graph = replace(self._graph, edges=edges_in(adjacency, self.study.facts, self._graph.x.device))
        with silenced(UnreachedWarning, UnseenRelationWarning):  # Hiding causes both.
            result = self.model.predict(graph, only_new=True)
        place = result.n_id.cpu().numpy().searchsorted(self.hidden)
        rows = {OURS: result.x.cpu().numpy()[place]}
        if with_error_column:
            rows[ERROR_COLUMN] = result.with_error_column().cpu().numpy()[place]

        averages = baselines.Averages(self.table, adjacency, self.visible, self.center)
        place = averages.ids.searchsorted(self.hidden)
        rows[MEAN] = averages.mean()[place]
        rows[HARMONIC] = averages.harmonic()[place]

        side = self.study.side
        if side is not None and not self.study.has_ratings:
            rows[FOLD_IN] = np.zeros_like(rows[MEAN])
            for own_side, fold_in in self._fold_ins.items():
                members = side[self.hidden] == own_side
                edges = adjacency[self.hidden[members]][:, self.facing(own_side)]
                rows[FOLD_IN][members] = fold_in.rows(edges)
        return rows

    def old_links(self, nodes: np.ndarray) -> Links:
        """Return the links to visible nodes of the first few thousand `nodes`, to fit a predictor on."""
        nodes = nodes[:_MOST_TEACHERS]
        links = self.study.links(nodes, self.old_adjacency[nodes])
        return links.take(self.visible[links.other])

    def facing(self, side: bool) -> np.ndarray:
        """Return the ids of the visible nodes that are not on this side. The users' side is False."""
        return np.flatnonzero(self.visible & (self.study.side != side))

    def centered(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows`, [n, d], less the mean visible row."""
        rows = rows - self.center
        # A row that is the centre but for rounding has no direction, and must not be scored on one.
        rounding = 100 * np.finfo(rows.dtype).eps * np.linalg.norm(self.center)
        rows *= np.linalg.norm(rows, axis=1, keepdims=True) > rounding
        return rows

    @cached_property
    def _fold_ins(self) -> dict[bool, baselines.FoldIn]:
        """A tuned fold-in for each side that faces any visible rows."""
        return {side: self._tuned_fold_in(side) for side in (False, True) if len(self.facing(side))}

    def _tuned_fold_in(self, side: bool) -> baselines.FoldIn:
        """Return the fold-in that ranks best for nodes of `side` that are not hidden.

        The trainer's own settings are unknown.
        """
        rng = np.random.default_rng(0)
        targets = self.facing(side)
        can_withhold = degrees(self.old_adjacency) > 1
        nodes = rng.permutation(np.flatnonzero((self.study.side == side) & can_withhold))
        task = LinkTask.draw(self.old_adjacency, nodes[:_TUNING_NODES], self.visible, rng)
        ranked = task.candidates(targets, rng)

        def total_ndcg(fold_in: baselines.FoldIn) -> float:
            return np.nansum(task.ndcg(fold_in.rows(task.shown[:, targets]), self.table, ranked))

        target_rows = self.table[targets]
        mean_weight = self.study.adjacency.data.mean()
        fold_ins = (
            baselines.FoldIn(target_rows, confidence / mean_weight, ridge)
            for confidence, ridge in product(_CONFIDENCES, _RIDGES)
        )
        return max(fold_ins, key=total_ndcg)
