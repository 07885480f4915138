"""From a call to the change that it asks for. Nothing here changes the stream."""

from functools import partial

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError
from ..named.records import counted, shown
from . import answers, updates
from .answers import Answer
from .arrivals import Arrivals
from .log import Receipt, Revise
from .state import State
from .store import Adjacency
from .updates import Action, Change

_ROUNDING = 64  # Units in the last place of a row's largest number. A row that moves by less has not changed.


def adding(state: State, batch: Arrivals) -> tuple[Change, Answer]:
    if batch.first_id != state.num_nodes:
        raise InputError(
            f"first_id is {batch.first_id:,}, but another add has taken that id: the stream has "
            f"{state.num_nodes:,} nodes. Number the new nodes from there, and add them again."
        )
    guesses = answers.guessed(state, batch)
    answer = answers.infer(state, batch, guesses, True).settled()
    own = state.added(state.array(answer.x), answer.reached, answer.spread()[1], guesses, batch.types)
    change = Change(Action.ADD, batch.ids, *own, *answer.pairs)  # type: ignore[arg-type]
    return change._replace(node_names=batch.texts, relation_names=batch.relation_names), answer


def refreshing(state: State, chosen: ndarray) -> tuple[Change, Answer]:
    """For sorted, distinct ids."""
    if len(chosen) == state.num_nodes - state.num_removed > 0:
        raise InputError("This would refresh every node, which leaves none to infer them from. Name fewer.")
    answer = answers.infer(state, Arrivals.none(state.num_nodes), state.no_guesses, False, chosen).settled()
    nodes, numbers = state.refreshed(chosen, state.array(answer.x), answer.reached, answer.spread()[1])
    nodes["version"] = state.version + 1
    return Change(Action.REFRESH, chosen, nodes, numbers), answer


def catching_up(state: State) -> tuple[Change, Answer, ndarray]:
    """Refresh every inferred node. The answer is for those whose rows change, whose ids come last."""
    ids = state.having("inferred")
    change, answer = refreshing(state, ids)
    old, old_rows, rows = state.nodes(ids), state.array(state.rows(ids)), state.array(answer.x)
    noise = _ROUNDING * np.finfo(state.number).eps * np.abs(rows).max(1)
    moved = (np.abs(rows - old_rows).max(1) > noise) | (change.nodes["known"] != old["known"])
    change.numbers[~moved] = state.numbers(ids[~moved], state.layout.own_start)
    for field in ("version", "side"):
        change.nodes[field][~moved] = old[field][~moved]
    kept = moved | (old["stale"] > 0)
    change = Change(Action.REFRESH, ids[kept], change.nodes[kept], change.numbers[kept])
    return change, answer.take(np.flatnonzero(moved)), ids[moved]


def cutting(state: State, pairs: ndarray, relations: ndarray, missing_ok: bool) -> Change:
    """Without relations, a pair stands for every fact from its first node to its second."""
    if state.typed and not len(relations):
        stored, _, relations = state.edges_once(np.unique(pairs[:, 0]))
        keys, wanted = stored[:, 0] << 32 | stored[:, 1], pairs[:, 0] << 32 | pairs[:, 1]
        lacking, chosen = pairs[~np.isin(wanted, keys)], np.isin(keys, wanted)
        pairs, relations = stored[chosen], relations[chosen]
    else:
        ids, edges = Adjacency.of(pairs, relations)
        listed = np.column_stack([ids[edges.rows], edges.others])
        once = edges.relations % 2 == 0 if state.typed else listed[:, 0] < listed[:, 1]
        exists = updates.cut(state.store, ids, edges.rowptr, edges.keys, False)
        lacking, pairs = listed[once & ~exists], listed[once & exists]
        relations = edges.relations[once & exists].astype(np.int64) // 2 if state.typed else relations
    if len(lacking) and not missing_ok:
        ends = lacking[0].tolist()
        first, second = map(shown, ends if state.names is None else state.names.of(ends))
        example = f"from {first} to {second}" if state.typed else f"between {first} and {second}"
        raise InputError(
            f"edge_index has {counted(len(lacking), 'edge')} that the stream lacks, such as one {example}. "
            "Leave those out, or pass missing_ok; nothing was removed."
        )
    return Change(Action.REMOVE_EDGES, pairs=pairs, relations=relations)


def to_bytes(answer: Answer, number: np.dtype) -> ndarray:
    """What a receipt keeps of an answer."""
    rows = answer.x.double().numpy()
    return np.column_stack([rows, answer.spread()[0], answer.reached]).astype(number).view(np.uint8)


def from_bytes(state: State, data: ndarray) -> Answer:
    values = data.view(state.number).reshape(-1, state.layout.width + 2)
    x = torch.from_numpy(values[:, :-2].copy()).to(state.table_dtype)
    return Answer(x, values[:, -1] > 0, lambda: values[None, :, -2].copy())


def revising(state: State, is_retrained: bool = False) -> Revise:
    """What becomes of a receipt beside the next table. An answer from another table would mean nothing."""
    rows = to_bytes(answers.stored(state, np.arange(state.num_nodes)), state.number) if is_retrained else None
    return partial(Receipt.revised, removed=state.column("removed") > 0, answers=rows)
