"""A search among visible and inferred rows together, where a row may crowd others out, or hide."""

import numpy as np
import scipy.sparse as sp

from .links import MOST_CANDIDATES, SEARCHED_NODES, LinkTask
from .measures import reciprocal_ranks
from .problem import Links
from .terms import BEFORE, OURS, TRUE_ROWS, ByMethod, Scored
from .trial import Trial


class Search:
    """By inner product for two sides, and else by Euclidean distance.

    Where edges are of several kinds, a query is its node's row after the turn and shift that best take such
    edges' ends to each other, as RotatE and TransE do. A regression would also shorten it.
    """

    def __init__(self, trial: Trial, rng: np.random.Generator) -> None:
        self.trial, self.rng, self.side = trial, rng, trial.problem.side
        self.askers, teachers = np.array_split(rng.permutation(np.flatnonzero(trial.visible)), 2)
        lessons, self.moves = trial.old_links(teachers), {}
        if self.side is None and lessons.kind.any():
            for kind in lessons.commonest_kinds():
                pairs = lessons.take(rng.permutation(np.flatnonzero(lessons.kind == kind))[:SEARCHED_NODES])
                self.moves[kind] = _rigid_move(trial.table[teachers[pairs.own]], trial.table[pairs.other])

    def old_queries(self, nodes: np.ndarray, inferred: ByMethod) -> Scored:
        """Visible nodes each ask for one of their visible neighbours."""
        askers = (self.askers if self.side is None else self.askers[~self.side[self.askers]])[:SEARCHED_NODES]
        links = self._one_each(self.trial.old_links(askers))
        asked = links._replace(own=askers[links.own])
        return Scored(asked.own, self._ranks(asked, nodes, inferred | {BEFORE: inferred[OURS]}))

    def withheld_facts(self, task: LinkTask, inferred: ByMethod) -> Scored:
        """Hidden nodes each ask for the other end of one withheld fact, and are asked for by it."""
        links = self._one_each(self.trial.problem.links(task.nodes, task.withheld), both_ways=True)
        own, other, kind = links.take(links.own < self._most_hidden())
        own = task.nodes[own]
        ranks = self._ranks(
            Links(np.r_[own, other], np.r_[other, own], np.r_[kind, kind ^ 1]), task.nodes, inferred
        )
        return Scored(own, {name: both.reshape(2, -1).mean(0) for name, both in ranks.items()})

    def _one_each(self, links: Links, both_ways: bool = False) -> Links:
        """A random link of each node, of a kind that can be asked."""
        usable = np.isin([links.kind, links.kind ^ both_ways], list(self.moves)).all(0) | (not self.moves)
        order = self.rng.permutation(np.flatnonzero(usable))
        return links.take(order[np.unique(links.own[order], return_index=True)[1]])

    def _most_hidden(self) -> int:
        """A large graph is sampled, at its own share of hidden nodes."""
        return min(SEARCHED_NODES, 1 + MOST_CANDIDATES * len(self.trial.hidden) // self.trial.visible.sum())

    def _ranks(self, asked: Links, nodes: np.ndarray, inferred: ByMethod) -> ByMethod:
        """A query's own node and its other neighbours are not ranked."""
        trial, nodes = self.trial, nodes[: self._most_hidden()]
        visible, ends = np.flatnonzero(trial.visible), np.r_[asked.own, asked.other]
        ends = np.unique(ends[trial.visible[ends]])
        count = max(len(visible) * len(nodes) // len(trial.hidden), len(ends))
        old = np.r_[ends, self.rng.permutation(np.setdiff1d(visible, ends))][:count]
        ids, place = np.r_[old, nodes], np.zeros(len(trial.table), int)
        place[ids] = np.arange(len(ids))
        own, answer = place[asked.own], place[asked.other]
        excluded = (trial.problem.adjacency[ids][:, ids] + sp.eye_array(len(ids))).tocsr()[own]
        found, width = {}, trial.table.shape[1]
        for name, rows in (inferred | {TRUE_ROWS: trial.table[nodes]}).items():
            x = np.vstack([trial.table[old], rows[: len(nodes), :width]])
            queries, bias = x[own], np.zeros(len(x), x.dtype)
            for kind, (turn, shift) in self.moves.items():
                queries[asked.kind == kind] = queries[asked.kind == kind] @ turn + shift
            if self.side is None:  # The nearest has the largest q . x - |x|^2 / 2.
                queries, x = queries - trial.center, x - trial.center
                bias -= np.square(x).sum(1) / 2
                bias[len(old) :] -= np.square(rows[: len(nodes), width:]).sum(1) / 2
            else:  # Users ask for items.
                bias[~self.side[ids]] = -np.inf
            bias[len(old) :] -= np.inf if name == BEFORE else 0
            found[name] = reciprocal_ranks(queries, x, bias, answer, excluded)
        return found


def _rigid_move(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The orthogonal Procrustes solution, which leaves alone the directions that few pairs do not span."""
    product = (start - start.mean(0)).T @ (end - end.mean(0))
    left, _, right = np.linalg.svd(product + 1e-3 * start.var(0).mean() * np.eye(len(product)))
    return left @ right, end.mean(0) - start.mean(0) @ left @ right
