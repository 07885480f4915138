"""A search among visible and inferred rows together, where a row may crowd others out, or hide."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .links import MOST_CANDIDATES, SEARCHED_NODES, LinkTask
from .measures import reciprocal_ranks
from .study import Links
from .terms import BEFORE, OURS, TRUE_ROWS, ByMethod, Scored
from .trial import Trial


class _Move(NamedTuple):
    """What takes a node's row to its query: `row @ turn + shift`."""

    turn: np.ndarray  # [d, d], orthogonal.
    shift: np.ndarray  # [d]


class Search:
    """Nodes look for their neighbours: by inner product for two sides, and else by Euclidean distance.

    Where edges are of several kinds, a query is its node's row after the turn and shift that best take such
    edges' ends to each other, as RotatE and TransE do. A regression would also shorten it. Half of the
    visible nodes teach those moves, and the other half ask.
    """

    def __init__(self, trial: Trial, rng: np.random.Generator) -> None:
        self.trial = trial
        self.rng = rng
        self.side = trial.study.side
        self.askers, teachers = np.array_split(rng.permutation(np.flatnonzero(trial.visible)), 2)
        self.moves: dict[int, _Move] = {}
        lessons = trial.old_links(teachers)
        if self.side is None and lessons.kind.any():
            for kind in lessons.commonest_kinds():
                pairs = lessons.take(rng.permutation(np.flatnonzero(lessons.kind == kind))[:SEARCHED_NODES])
                self.moves[kind] = _rigid_move(trial.table[teachers[pairs.own]], trial.table[pairs.other])

    def old_queries(self, hidden: np.ndarray, inferred: ByMethod) -> Scored:
        """Score visible nodes that each ask for one visible neighbour, with the `hidden` nodes in their way.

        `inferred` has each method's rows for those. Of two sides, only the users ask.
        """
        askers = self.askers
        if self.side is not None:
            askers = askers[~self.side[askers]]
        askers = askers[:SEARCHED_NODES]
        links = self._one_of_each_node(self.trial.old_links(askers))
        asked = links._replace(own=askers[links.own])
        return Scored(asked.own, self._ranks(asked, hidden, inferred | {BEFORE: inferred[OURS]}))

    def withheld_facts(self, task: LinkTask, inferred: ByMethod) -> Scored:
        """Score the nodes of `task`, of which each asks for one withheld fact's far end and is asked for."""
        links = self._one_of_each_node(self.trial.study.links(task.nodes, task.withheld), both_ways=True)
        links = links.take(links.own < self._most_hidden())
        nodes = task.nodes[links.own]
        there_and_back = Links(
            own=np.concatenate([nodes, links.other]),
            other=np.concatenate([links.other, nodes]),
            kind=np.concatenate([links.kind, _opposite(links.kind)]),
        )
        ranks = self._ranks(there_and_back, task.nodes, inferred)
        return Scored(nodes, {name: both.reshape(2, -1).mean(0) for name, both in ranks.items()})

    def _one_of_each_node(self, links: Links, both_ways: bool = False) -> Links:
        """Draw one of each node's `links`, of a kind that has a move, in `both_ways` if need be."""
        can_be_asked = np.ones(len(links.kind), bool)
        if self.moves:
            can_be_asked = np.isin(links.kind, list(self.moves))
            if both_ways:
                can_be_asked &= np.isin(_opposite(links.kind), list(self.moves))
        shuffled = self.rng.permutation(np.flatnonzero(can_be_asked))
        _, first_of_node = np.unique(links.own[shuffled], return_index=True)
        return links.take(shuffled[first_of_node])

    def _most_hidden(self) -> int:
        """Return how many of the hidden nodes a search includes.

        In a large graph it covers only a sample, which must have as many hidden nodes per visible one.
        """
        in_proportion = 1 + MOST_CANDIDATES * len(self.trial.hidden) // self.trial.visible.sum()
        return min(SEARCHED_NODES, in_proportion)

    def _ranks(self, asked: Links, hidden: np.ndarray, inferred: ByMethod) -> ByMethod:
        """For each method, and the true rows, return the reciprocal rank of each link's far end, [links].

        The near end of a link in `asked`, by its id, searches among some visible nodes and the `hidden` ones,
        which have their rows in `inferred`. It does not rank itself or its other neighbours.
        """
        trial = self.trial
        width = trial.table.shape[1]
        hidden = hidden[: self._most_hidden()]
        visible = self._visible_candidates(asked, len(hidden))
        ids = np.concatenate([visible, hidden])
        place = np.zeros(len(trial.table), int)
        place[ids] = np.arange(len(ids))
        asker = place[asked.own]
        answer = place[asked.other]
        excluded = (trial.study.adjacency[ids][:, ids] + sp.eye_array(len(ids))).tocsr()[asker]

        ranks = {}
        for name, rows in (inferred | {TRUE_ROWS: trial.table[hidden]}).items():
            rows = rows[: len(hidden)]
            x = np.vstack([trial.table[visible], rows[:, :width]])
            queries = x[asker]
            for kind, move in self.moves.items():
                is_of_kind = asked.kind == kind
                queries[is_of_kind] = queries[is_of_kind] @ move.turn + move.shift

            bias = np.zeros(len(x), x.dtype)
            if self.side is None:  # The nearest row has the largest q . x - |x|^2 / 2.
                queries = queries - trial.center
                x = x - trial.center
                bias -= np.square(x).sum(1) / 2
                bias[len(visible) :] -= np.square(rows[:, width:]).sum(1) / 2  # An error column, if any.
            else:  # Users ask for items.
                bias[~self.side[ids]] = -np.inf
            if name == BEFORE:  # The hidden nodes have not arrived yet.
                bias[len(visible) :] = -np.inf
            ranks[name] = reciprocal_ranks(queries, x, bias, answer, excluded)
        return ranks

    def _visible_candidates(self, asked: Links, num_hidden: int) -> np.ndarray:
        """Return the visible ends of the links `asked`, and random others in proportion to `num_hidden`."""
        visible = np.flatnonzero(self.trial.visible)
        ends = np.concatenate([asked.own, asked.other])
        ends = np.unique(ends[self.trial.visible[ends]])
        count = max(len(visible) * num_hidden // len(self.trial.hidden), len(ends))
        others = self.rng.permutation(np.setdiff1d(visible, ends))
        return np.concatenate([ends, others])[:count]


def _opposite(kind: np.ndarray) -> np.ndarray:
    """Return the kind that each fact has from its other end. A relation's two kinds are 2 r and 2 r + 1."""
    return kind ^ 1


def _rigid_move(start: np.ndarray, end: np.ndarray) -> _Move:
    """Return the turn and shift that best take the rows of `start` to those of `end`, both [pairs, d].

    That is the orthogonal Procrustes solution. A small pull towards the identity leaves alone the directions
    that few pairs do not span.
    """
    product = (start - start.mean(0)).T @ (end - end.mean(0))
    pull = 1e-3 * start.var(0).mean() * np.eye(len(product))
    left, _, right = np.linalg.svd(product + pull)
    return _Move(turn=left @ right, shift=end.mean(0) - start.mean(0) @ left @ right)
