"""One round as the methods see it: hidden rows are NaN, and a fresh model is fitted without them."""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from ..errors import UnreachedWarning, UnseenRelationWarning, silenced
from . import baselines
from .links import LinkTask
from .problem import Links, Problem, degrees, edge_arguments, without
from .terms import ERROR_COLUMN, FOLD_IN, HARMONIC, MEAN, OURS, ByMethod

_CONFIDENCES, _RIDGES, _TUNING_NODES = (4.0, 40.0), (0.01, 0.3, 10.0), 300
_TEACHERS = 5000


class Trial:
    def __init__(self, problem: Problem, hidden: np.ndarray) -> None:
        self.problem, self.hidden = problem, hidden
        is_hidden = np.isin(np.arange(len(problem.x)), hidden)
        self.visible = problem.trusted & ~is_hidden
        self.table = problem.x.cpu().numpy()
        self.center = self.table.mean(0, np.float64, where=self.visible[:, None]).astype(self.table.dtype)
        self.old_adjacency = without(problem.adjacency, is_hidden)

        device = problem.x.device
        new_mask, known = (torch.from_numpy(m).to(device) for m in (problem.new | is_hidden, self.visible))
        self.x = problem.x.masked_fill(new_mask[:, None], torch.nan)
        self.options: dict[str, Any] = {"new_mask": new_mask, "trusted": known}
        self.options |= {"features": problem.features, "node_type": problem.node_type}
        index, weight, relation = edge_arguments(self.old_adjacency, problem.facts, device)
        self.model = problem.model.unfitted().to(device)
        self.model.fit(self.x, index, weight, edge_type=relation, **self.options)

    def infer(self, adjacency: sp.csr_array, indexed: bool = False) -> ByMethod:
        """Each method's rows for the hidden nodes. If `indexed`, also ours with their error column."""
        index, weight, relation = edge_arguments(adjacency, self.problem.facts, self.x.device)
        with silenced(UnreachedWarning, UnseenRelationWarning):  # Hiding causes both.
            result = self.model.predict(
                self.x, index, weight, edge_type=relation, **self.options, only_new=True
            )
        ours = {OURS: result.x} | ({ERROR_COLUMN: result.with_error_column()} if indexed else {})
        place = result.n_id.cpu().numpy().searchsorted(self.hidden)
        found = {name: rows.cpu().numpy()[place] for name, rows in ours.items()}
        averages = baselines.Averages(self.table, adjacency, self.visible, self.center)
        place = averages.ids.searchsorted(self.hidden)
        found[MEAN], found[HARMONIC] = averages.mean()[place], averages.harmonic()[place]
        if (side := self.problem.side) is not None and not self.problem.has_ratings:
            found[FOLD_IN] = np.zeros_like(found[MEAN])
            for own, fold_in in self._fold_ins.items():
                members = side[self.hidden] == own
                found[FOLD_IN][members] = fold_in.rows(adjacency[self.hidden[members]][:, self.facing(own)])
        return found

    def old_links(self, nodes: np.ndarray) -> Links:
        """Those of the first few thousand of these nodes to visible ones, to fit a frozen predictor on."""
        links = self.problem.links(nodes := nodes[:_TEACHERS], self.old_adjacency[nodes])
        return links.take(self.visible[links.other])

    def facing(self, side: bool) -> np.ndarray:
        """The visible nodes that are not on this side."""
        return np.flatnonzero(self.visible & (self.problem.side != side))

    def centered(self, rows: np.ndarray) -> np.ndarray:
        rows = rows - self.center
        # A row that is the centre but for rounding has no direction, and must not be scored on one.
        rounding = 100 * np.finfo(rows.dtype).eps * np.linalg.norm(self.center)
        rows *= np.linalg.norm(rows, axis=1, keepdims=True) > rounding
        return rows

    @cached_property
    def _fold_ins(self) -> dict[bool, baselines.FoldIn]:
        return {own: self._tuned_fold_in(own) for own in (False, True) if len(self.facing(own))}

    def _tuned_fold_in(self, own: bool) -> baselines.FoldIn:
        """The trainer's settings are unknown, so they are chosen on nodes that are not hidden."""
        rng, targets, adjacency = np.random.default_rng(0), self.facing(own), self.old_adjacency
        nodes = rng.permutation(np.flatnonzero((self.problem.side == own) & (degrees(adjacency) > 1)))
        task = LinkTask.draw(adjacency, nodes[:_TUNING_NODES], self.visible, rng)
        rows, unit = self.table[targets], self.problem.adjacency.data.mean()
        ranked = task.candidates(targets, rng)

        def score(fold_in: baselines.FoldIn) -> float:
            return np.nansum(task.ndcg(fold_in.rows(task.shown[:, targets]), self.table, ranked))

        settings = product(_CONFIDENCES, _RIDGES)
        return max(
            (baselines.FoldIn(rows, confidence / unit, ridge) for confidence, ridge in settings), key=score
        )
