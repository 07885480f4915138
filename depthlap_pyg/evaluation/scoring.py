"""One round: hide some nodes, let every method infer them, and score each node by every measure."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch

from . import link_predictor, measures, ratings, stand_ins
from .labels import FrozenClassifier
from .links import MOST_CANDIDATES, SEARCHED_NODES, LinkTask
from .problem import Problem, degrees
from .search import Search
from .terms import CHANCE, ERROR_COLUMN, OURS, TRUE_ROWS, ByMethod, Scored
from .trial import Trial

STEPS = 4
_TRAINING_NODES = 20_000


def score_round(
    problem: Problem, hidden: np.ndarray, rng: np.random.Generator, done: Callable[[], object]
) -> dict[str, Scored]:
    """`hidden` holds ids in random order. `done` is called `STEPS` times along the way."""
    trial = Trial(problem, hidden)
    done()
    indexed = problem.side is None and not problem.has_ratings
    is_large = len(hidden) >= 10 * SEARCHED_NODES  # So few then lose edges that the rest can be scored as is.
    task, inferred = _with_edges_withheld(trial, rng, indexed and (is_large or problem.has_relations))
    done()
    if problem.has_ratings:
        found = {"rmse": ratings.squared_errors(trial, task, inferred[OURS])}
    else:
        found = _link_measures(trial, task, _some(inferred, slice(SEARCHED_NODES)), rng)
    if problem.has_true_rows:
        search = None if problem.has_ratings else Search(trial, rng.spawn(1)[0])
        if search and problem.has_relations:
            found["fact_mrr"] = search.withheld_facts(task, inferred)
        rest = slice(SEARCHED_NODES * is_large, None)
        inferred = inferred if is_large else trial.infer(problem.adjacency, indexed)
        found |= _row_measures(trial, hidden[rest], _some(inferred, rest), rng)
        if search:
            found["old_mrr"] = search.old_queries(hidden[rest], {k: v[rest] for k, v in inferred.items()})
        del search
    done()
    old_adjacency, visible = trial.old_adjacency, trial.visible
    del trial, inferred
    if old_adjacency.nnz and not problem.has_ratings:
        if problem.has_true_rows and (table := stand_ins.diffused(old_adjacency, rng)).any():
            found["stand_in_auc"] = _cosine_auc(*_on_stand_in(problem, table, hidden, rng))
        if (side := problem.side) is not None:
            table = stand_ins.rebuilt(problem.x.cpu().numpy(), old_adjacency, visible, side)
            if table.any():
                found["stand_in_ndcg"] = _ndcg(*_on_stand_in(problem, table, hidden, rng), rng)
    done()
    return found


def _with_edges_withheld(
    trial: Trial, rng: np.random.Generator, indexed: bool = False
) -> tuple[LinkTask, ByMethod]:
    adjacency = trial.problem.adjacency
    task = LinkTask.draw(adjacency, trial.hidden[:SEARCHED_NODES], trial.visible, rng, trial.problem.side)
    return task, trial.infer(task.remaining(adjacency), indexed)


def _some(inferred: ByMethod, nodes: slice) -> ByMethod:
    """Only a search has a use for the error column."""
    return {name: rows[nodes] for name, rows in inferred.items() if name != ERROR_COLUMN}


def _row_measures(
    trial: Trial, nodes: np.ndarray, inferred: ByMethod, rng: np.random.Generator
) -> dict[str, Scored]:
    rows, true = {name: trial.centered(x) for name, x in inferred.items()}, trial.centered(trial.table[nodes])

    def against_true(measure: Callable[..., np.ndarray]) -> Scored:
        return Scored(
            nodes, {name: measure(x, true) for name, x in rows.items()} | {CHANCE: np.zeros(len(nodes))}
        )

    found = {"cosine": against_true(measures.cosine)}
    found["retrieval"] = Scored(nodes[:SEARCHED_NODES], _retrieval(trial, rows, true, rng))
    # With sides or relations, a mean lies in the wrong place, and its length is right only by accident.
    if trial.problem.side is None and trial.problem.facts is None:
        found["length"] = against_true(measures.length)
    labels = trial.problem.labels
    if labels is not None and labels[trial.visible].any():
        training = rng.permutation(np.flatnonzero(trial.visible & labels.any(1)))[:_TRAINING_NODES]
        classifier = FrozenClassifier(trial.centered(trial.table[training]), labels[training])
        scores = {
            name: classifier.accuracy(x, labels[nodes]) for name, x in (rows | {TRUE_ROWS: true}).items()
        }
        found["accuracy"] = Scored(nodes, scores | {CHANCE: classifier.chance(labels[nodes])})
    return found


def _retrieval(trial: Trial, rows: ByMethod, true: np.ndarray, rng: np.random.Generator) -> ByMethod:
    ids = np.sort(rng.permutation(np.flatnonzero(trial.visible))[:MOST_CANDIDATES])
    candidates = measures.unit(trial.centered(trial.table[ids]))
    wanted = measures.nearest(true[:SEARCHED_NODES], candidates)
    return {
        name: measures.overlap(measures.nearest(x[:SEARCHED_NODES], candidates), wanted)
        for name, x in rows.items()
    } | {CHANCE: np.full(len(wanted), 100 * wanted.shape[1] / len(candidates))}


def _link_measures(
    trial: Trial, task: LinkTask, rows: ByMethod, rng: np.random.Generator
) -> dict[str, Scored]:
    found = {}
    if trial.problem.has_true_rows:
        rows = rows | {TRUE_ROWS: trial.table[task.nodes]}
        found["link_auc"] = _cosine_auc(trial, task, rows)
        found["frozen_link_auc"] = _as_auc(task, link_predictor.frozen_auc(trial, task, rows, rng))
    if (side := trial.problem.side) is not None:
        found["ndcg"] = _ndcg(trial, task, rows, rng)
        if trial.problem.has_true_rows:
            found["catalogue_ndcg"] = _catalogue_ndcg(trial, task, side, rows, rng)
    return found


def _cosine_auc(trial: Trial, task: LinkTask, rows: ByMethod) -> Scored:
    centered = {name: trial.centered(x) for name, x in rows.items()}
    return _as_auc(task, task.auc(centered, lambda ids: trial.centered(trial.table[ids])))


def _as_auc(task: LinkTask, scores: ByMethod) -> Scored:
    return Scored(task.nodes, scores | {CHANCE: np.where(np.isnan(scores[OURS]), np.nan, 50)})


def _ndcg(trial: Trial, task: LinkTask, rows: ByMethod, rng: np.random.Generator) -> Scored:
    """Each hidden node ranks the other side. Chance is the ranking by popularity."""
    popularity = np.ones((len(task.nodes), 1)), degrees(trial.old_adjacency)[:, None].astype(float)
    rankings = {name: (x, trial.table) for name, x in rows.items()} | {CHANCE: popularity}
    scores = {name: np.full(len(task.nodes), np.nan) for name in rankings}
    for own in (False, True):
        targets = task.candidates(trial.facing(own), rng)
        for name, (queries, table) in rankings.items():
            # A node has no withheld edge on its own side, so it gets a score in one of the two passes.
            scores[name] = np.fmax(scores[name], task.ndcg(queries, table, targets))
    return Scored(task.nodes, scores)


def _catalogue_ndcg(
    trial: Trial, task: LinkTask, side: np.ndarray, rows: ByMethod, rng: np.random.Generator
) -> Scored:
    """Visible users rank visible and hidden items together, so a row that is too long or too short shows."""
    users = rng.permutation(trial.facing(True))[:SEARCHED_NODES]
    known = LinkTask.draw(trial.old_adjacency, users, trial.visible, rng)
    items, hidden = known.candidates(trial.facing(False), rng), side[task.nodes] & (degrees(task.shown) > 0)
    shown, withheld = (
        sp.hstack([old[:, items], new[hidden][:, users].T], format="csr")
        for old, new in ((known.shown, task.shown), (known.withheld, task.withheld))
    )
    catalogues = {name: np.vstack([trial.table[items], x[hidden]]) for name, x in rows.items()}
    scores = {name: measures.ndcg(trial.table[users], x, shown, withheld) for name, x in catalogues.items()}
    return Scored(users, scores)


def _on_stand_in(
    problem: Problem, table: np.ndarray, hidden: np.ndarray, rng: np.random.Generator
) -> tuple[Trial, LinkTask, ByMethod]:
    x = torch.from_numpy(table).to(problem.x.device)
    trial = Trial(replace(problem, x=x, trusted=x.any(1).cpu().numpy()), hidden)
    task, inferred = _with_edges_withheld(trial, rng)
    return trial, task, _some(inferred, slice(SEARCHED_NODES))
