"""From a call to the change that it asks for. Nothing here changes the stream."""

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError
from ..models.depthlap import is_strict
from ..named.records import counted
from . import answers, records, updates
from .adjacency import NO_WEIGHTS, Adjacency, EdgeList
from .answers import Answer
from .arrivals import Arrivals
from .changes import Action, Change
from .formulas import RELATIVE_VARIANCE
from .state import State

_ROUNDING = 64  # Units in the last place of a row's largest number. A row that moves by less has not changed.


def adding(state: State, batch: Arrivals) -> tuple[Change, Answer]:
    """Infer a batch's new nodes, and return the change that adds them with the edges, and their rows."""
    if batch.first_id != state.num_nodes:
        raise InputError(
            f"first_id is {batch.first_id:,}, but another add has taken that id: the stream has "
            f"{state.num_nodes:,} nodes. Number the new nodes from there, and add them again."
        )
    guesses = answers.guessed(state, batch)
    x, reached, compute_spread, edges = answers.infer(state, batch, guesses, True)
    spread = compute_spread()
    error = spread[RELATIVE_VARIANCE]
    nodes, numbers = records.of_arrivals(state, state.array(x), reached, error, guesses, batch.types)
    change = Change(Action.ADD, batch.ids, nodes, numbers, edges, batch.texts, batch.relation_names)
    return change, Answer(x, reached, lambda: spread)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def refreshing(state: State, ids: ndarray) -> tuple[Change, Answer]:
    """Infer these sorted, distinct nodes again. Return the change that stores their rows, and the rows."""
    nothing = Arrivals.none(state.num_nodes)
    x, reached, compute_spread, _ = answers.infer(state, nothing, state.no_guesses, False, ids)
    spread = compute_spread()
    nodes, numbers = records.of_refreshed(state, ids, state.array(x), reached, spread[RELATIVE_VARIANCE])
    return Change(Action.REFRESH, ids, nodes, numbers), Answer(x, reached, lambda: spread)


def catching_up(state: State) -> tuple[Change, Answer, ndarray]:
    """Infer every inferred node again. Return the change, and the rows that move with their nodes' ids.

    The change also holds the stale nodes whose rows do not move, since those are stale no longer.
    """
    ids = state.having("inferred")
    change, answer = refreshing(state, ids)
    old = state.nodes(ids)
    rows = state.array(answer.x)
    rounding = _ROUNDING * np.finfo(state.number).eps * np.abs(rows).max(1)
    moves = np.abs(rows - state.row_array(ids)).max(1) > rounding
    moves |= change.nodes["known"] != old["known"]

    stays = ~moves
    change.numbers[stays] = state.numbers(ids[stays], state.layout.own_start)
    change.nodes["version"][stays] = old["version"][stays]
    change.nodes["side"][stays] = old["side"][stays]
    return restricted(change, moves | (old["stale"] > 0)), answer.take(np.flatnonzero(moves)), ids[moves]


def restricted(refresh: Change, kept: ndarray) -> Change:
    """Return the part of a refresh that concerns those of its nodes which the mask `kept` marks."""
    return Change(Action.REFRESH, refresh.ids[kept], refresh.nodes[kept], refresh.numbers[kept])


def check_some_are_left(state: State, num_refreshed: int) -> None:
    """Refuse to refresh this many distinct nodes if they are all that the stream has."""
    if 0 < num_refreshed == state.num_present:
        raise InputError("This would refresh every node, which leaves none to infer them from. Name fewer.")


def check_graph_tells(state: State, ids: ndarray) -> None:
    """Refuse to infer trained rows among these again if the model's graph said nothing about its table."""
    if not state.model.is_blind or not is_strict(state.model):
        return
    nodes = state.nodes(ids)
    trained = ids[(nodes["inferred"] == 0) & (nodes["known"] > 0)]
    if len(trained):
        raise InputError(
            f"The graph says nothing about this table, so {counted(len(trained), 'trained row')}, such as "
            f"that of {state.shown(trained[0])}, would be replaced by a blind guess. Check that the edges "
            "number the nodes as the table does. To replace them all the same, pass force=True."
        )


def cutting(state: State, edges: EdgeList, missing_ok: bool) -> Change:
    """Return the change that removes these edges. If one is not there, raise unless that is `missing_ok`.

    In a stream of facts, a pair without a relation stands for every fact from its first node to its second.
    """
    if state.typed and not len(edges.relations):
        present, lacking = _facts_between(state, edges.pairs)
    else:
        present, lacking = _looked_up(state, edges)
    if len(lacking) and not missing_ok:
        first, second = map(state.shown, lacking[0])
        example = f"from {first} to {second}" if state.typed else f"between {first} and {second}"
        raise InputError(
            f"edge_index has {counted(len(lacking), 'edge')} that the stream lacks, such as one {example}. "
            "Leave those out, or pass missing_ok=True; nothing was removed."
        )
    return Change(Action.REMOVE_EDGES, edges=present)


def _facts_between(state: State, pairs: ndarray) -> tuple[EdgeList, ndarray]:
    """Return the stored facts from the first to the second node of [E, 2] `pairs`, and the pairs without."""
    stored = state.edges_once(np.unique(pairs[:, 0]))
    stored_keys = stored.pairs[:, 0] << 32 | stored.pairs[:, 1]
    wanted_keys = pairs[:, 0] << 32 | pairs[:, 1]
    is_wanted = np.isin(stored_keys, wanted_keys)
    present = EdgeList(stored.pairs[is_wanted], NO_WEIGHTS, stored.relations[is_wanted])
    return present, pairs[~np.isin(wanted_keys, stored_keys)]


def _looked_up(state: State, edges: EdgeList) -> tuple[EdgeList, ndarray]:
    """Return those of the edges that the stream has, each once, and the pairs of those that it lacks."""
    ids, wanted = Adjacency.of(edges.pairs, edges.relations)
    commits = False
    exists = updates.cut(state.store, ids, wanted.rowptr, wanted.keys, commits)
    pairs = np.column_stack([ids[wanted.rows], wanted.others])
    once = wanted.at_head if state.typed else pairs[:, 0] < pairs[:, 1]
    relations = wanted.undirected_relations[once & exists] if state.typed else edges.relations
    return EdgeList(pairs[once & exists], NO_WEIGHTS, relations), pairs[once & ~exists]
