"""One round: hide some nodes, let every method infer them, and score each node by every measure."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch

from . import link_predictor, measures, ratings, stand_ins
from .labels import FrozenClassifier
from .links import MOST_CANDIDATES, SEARCHED_NODES, LinkTask
from .search import Search
from .study import Study, degrees
from .terms import CHANCE, ERROR_COLUMN, OURS, TRUE_ROWS, ByMethod, Scored
from .trial import Trial

STEPS = 4  # Of a round, for the progress bar.
_TRAINING_NODES = 20_000  # The most that a classifier is fitted on.
USERS, ITEMS = False, True  # A node's side.

ByMeasure = dict[str, Scored]


def score_round(
    study: Study, hidden: np.ndarray, rng: np.random.Generator, step_done: Callable[[], object]
) -> ByMeasure:
    """Hide the nodes `hidden`, which are in random order, and score them by every measure that applies.

    `step_done` is called `STEPS` times along the way.
    """
    trial = Trial(study, hidden)
    step_done()
    scores = _on_the_users_table(trial, rng, step_done)
    step_done()

    old_adjacency = trial.old_adjacency
    visible = trial.visible
    del trial  # Its copy of the table and its model need not stay beside the stand-ins'.
    if old_adjacency.nnz and not study.has_ratings:
        scores |= _on_stand_ins(study, hidden, old_adjacency, visible, rng)
    step_done()
    return scores


def _on_the_users_table(trial: Trial, rng: np.random.Generator, step_done: Callable[[], object]) -> ByMeasure:
    """Score the hidden nodes first with half of their edges withheld, and then with all of them."""
    study = trial.study
    searches_by_distance = study.side is None and not study.has_ratings
    # In a large round so few nodes lose edges that the others can be scored from the same inference.
    is_large = len(trial.hidden) >= 10 * SEARCHED_NODES
    needs_error_column = searches_by_distance and (is_large or study.has_relations)
    task, inferred = _with_edges_withheld(trial, rng, needs_error_column)
    step_done()

    if study.has_ratings:
        scores = {"rmse": ratings.squared_errors(trial, task, inferred[OURS])}
    else:
        scores = _link_measures(trial, task, _rows_of(inferred, slice(SEARCHED_NODES)), rng)
    if not study.has_true_rows:
        return scores

    search = None if study.has_ratings else Search(trial, rng.spawn(1)[0])
    if search is not None and study.has_relations:
        scores["fact_mrr"] = search.withheld_facts(task, inferred)
    if is_large:
        with_all_edges = slice(SEARCHED_NODES, None)
    else:
        with_all_edges = slice(None)
        inferred = trial.infer(study.adjacency, searches_by_distance)
    nodes = trial.hidden[with_all_edges]
    scores |= _row_measures(trial, nodes, _rows_of(inferred, with_all_edges), rng)
    if search is not None:
        rows = {name: values[with_all_edges] for name, values in inferred.items()}
        scores["old_mrr"] = search.old_queries(nodes, rows)
    return scores


def _on_stand_ins(
    study: Study,
    hidden: np.ndarray,
    old_adjacency: sp.csr_array,
    visible: np.ndarray,
    rng: np.random.Generator,
) -> ByMeasure:
    """Score the `hidden` nodes' links on tables made from `old_adjacency`, which lacks those nodes."""

    def score(table: np.ndarray, measure: Callable[[Trial, LinkTask, ByMethod], Scored]) -> Scored:
        x = torch.from_numpy(table).to(study.x.device)
        trial = Trial(replace(study, graph=replace(study.graph, x=x), trusted=x.any(1).cpu().numpy()), hidden)
        task, inferred = _with_edges_withheld(trial, rng)
        return measure(trial, task, _rows_of(inferred, slice(SEARCHED_NODES)))

    scores = {}
    if study.has_true_rows:
        table = stand_ins.diffused(old_adjacency, rng)
        if table.any():
            scores["stand_in_auc"] = score(table, _cosine_auc)
    if study.side is not None:
        table = stand_ins.rebuilt(study.x.cpu().numpy(), old_adjacency, visible, study.side)
        if table.any():
            scores["stand_in_ndcg"] = score(table, partial(_ndcg, rng=rng))
    return scores


def _with_edges_withheld(
    trial: Trial, rng: np.random.Generator, with_error_column: bool = False
) -> tuple[LinkTask, ByMethod]:
    """Withhold half of the first hidden nodes' edges. Return that task, and the rows of all hidden nodes."""
    adjacency = trial.study.adjacency
    task = LinkTask.draw(adjacency, trial.hidden[:SEARCHED_NODES], trial.visible, rng, trial.study.side)
    return task, trial.infer(task.remaining(adjacency), with_error_column)


def _rows_of(inferred: ByMethod, nodes: slice) -> ByMethod:
    """Return each method's rows for some nodes. The error column is left out: only a search can use it."""
    return {name: rows[nodes] for name, rows in inferred.items() if name != ERROR_COLUMN}


def _row_measures(trial: Trial, nodes: np.ndarray, inferred: ByMethod, rng: np.random.Generator) -> ByMeasure:
    """Compare each method's `inferred` rows for `nodes` with their true rows, and with their labels."""
    rows = {name: trial.centered(values) for name, values in inferred.items()}
    true = trial.centered(trial.table[nodes])

    def against_true(measure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Scored:
        by_method = {name: measure(values, true) for name, values in rows.items()}
        return Scored(nodes, by_method | {CHANCE: np.zeros(len(nodes))})

    scores = {"cosine": against_true(measures.cosine)}
    scores["retrieval"] = Scored(nodes[:SEARCHED_NODES], _retrieval(trial, rows, true, rng))
    # With sides or relations, a mean lies in the wrong place, and its length is right only by accident.
    if trial.study.side is None and trial.study.facts is None:
        scores["length"] = against_true(measures.length)

    labels = trial.study.labels
    if labels is not None and labels[trial.visible].any():
        training = rng.permutation(np.flatnonzero(trial.visible & labels.any(1)))[:_TRAINING_NODES]
        classifier = FrozenClassifier(trial.centered(trial.table[training]), labels[training])
        accuracy = {name: classifier.accuracy(values, labels[nodes]) for name, values in rows.items()}
        accuracy[TRUE_ROWS] = classifier.accuracy(true, labels[nodes])
        accuracy[CHANCE] = classifier.chance(labels[nodes])
        scores["accuracy"] = Scored(nodes, accuracy)
    return scores


def _retrieval(trial: Trial, rows: ByMethod, true: np.ndarray, rng: np.random.Generator) -> ByMethod:
    """For each method, return the share of a `true` row's nearest visible rows that its own row finds too.

    All rows come centred. Only the first few thousand are scored.
    """
    ids = np.sort(rng.permutation(np.flatnonzero(trial.visible))[:MOST_CANDIDATES])
    candidates = measures.unit(trial.centered(trial.table[ids]))
    wanted = measures.nearest(true[:SEARCHED_NODES], candidates)
    scores = {}
    for name, values in rows.items():
        scores[name] = measures.overlap(measures.nearest(values[:SEARCHED_NODES], candidates), wanted)
    scores[CHANCE] = np.full(len(wanted), 100 * wanted.shape[1] / len(candidates))
    return scores


def _link_measures(trial: Trial, task: LinkTask, rows: ByMethod, rng: np.random.Generator) -> ByMeasure:
    """Score how well each method's `rows` for the nodes of `task` find their withheld edges."""
    study = trial.study
    scores = {}
    if study.has_true_rows:
        rows = rows | {TRUE_ROWS: trial.table[task.nodes]}
        scores["link_auc"] = _cosine_auc(trial, task, rows)
        scores["frozen_link_auc"] = _with_chance_auc(task, link_predictor.frozen_auc(trial, task, rows, rng))
    if study.side is not None:
        scores["ndcg"] = _ndcg(trial, task, rows, rng)
        if study.has_true_rows:
            scores["catalogue_ndcg"] = _catalogue_ndcg(trial, task, study.side, rows, rng)
    return scores


def _cosine_auc(trial: Trial, task: LinkTask, rows: ByMethod) -> Scored:
    """Score how often a node's withheld neighbours are closer than strangers, by the centred cosine."""
    centered = {name: trial.centered(values) for name, values in rows.items()}
    return _with_chance_auc(task, task.auc(centered, lambda ids: trial.centered(trial.table[ids])))


def _with_chance_auc(task: LinkTask, scores: ByMethod) -> Scored:
    """Add an AUC of 50 as chance, for each node of `task` that has a score."""
    return Scored(task.nodes, scores | {CHANCE: np.where(np.isnan(scores[OURS]), np.nan, 50)})


def _ndcg(trial: Trial, task: LinkTask, rows: ByMethod, rng: np.random.Generator) -> Scored:
    """Score how each node of `task` ranks the other side by inner product. Chance ranks by popularity."""
    queries_and_tables = {name: (values, trial.table) for name, values in rows.items()}
    popularity = degrees(trial.old_adjacency)[:, None].astype(float)
    queries_and_tables[CHANCE] = np.ones((len(task.nodes), 1)), popularity

    scores = {name: np.full(len(task.nodes), np.nan) for name in queries_and_tables}
    for side in (USERS, ITEMS):
        targets = task.candidates(trial.facing(side), rng)
        for name, (queries, table) in queries_and_tables.items():
            # A node has no withheld edge on its own side, so it gets a score in one of the two passes.
            scores[name] = np.fmax(scores[name], task.ndcg(queries, table, targets))
    return Scored(task.nodes, scores)


def _catalogue_ndcg(
    trial: Trial, task: LinkTask, side: np.ndarray, rows: ByMethod, rng: np.random.Generator
) -> Scored:
    """Score visible users who rank the visible items and those of `task` together, by inner product.

    A new item whose row is too long, or too short, shows here.
    """
    users = rng.permutation(trial.facing(ITEMS))[:SEARCHED_NODES]
    users_task = LinkTask.draw(trial.old_adjacency, users, trial.visible, rng)
    old_items = users_task.candidates(trial.facing(USERS), rng)
    is_new_item = side[task.nodes] & (degrees(task.shown) > 0)

    def to_catalogue(of_users: sp.csr_array, of_hidden: sp.csr_array) -> sp.csr_array:
        """Join two sets of edges into one of [users, old items and then new ones]."""
        return sp.hstack([of_users[:, old_items], of_hidden[is_new_item][:, users].T], format="csr")

    shown = to_catalogue(users_task.shown, task.shown)
    withheld = to_catalogue(users_task.withheld, task.withheld)
    scores = {}
    for name, values in rows.items():
        catalogue = np.vstack([trial.table[old_items], values[is_new_item]])
        scores[name] = measures.ndcg(trial.table[users], catalogue, shown, withheld)
    return Scored(users, scores)
