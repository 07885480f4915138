"""From a call to the change that it asks for. Nothing here changes the stream."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError
from ..named.records import counted, shown
from . import updates
from .answers import Answer
from .arrivals import NO_EDGES, NO_WEIGHTS, Arrivals
from .calls import Batch
from .contents import Contents
from .store import Adjacency
from .updates import Action, Change

_ROUNDING = 64  # Units in the last place of a row's largest number. A row that moves by less has not changed.


def adding(contents: Contents, batch: Batch) -> tuple[Change, Answer]:
    state, (arrivals, _, texts, relations) = contents.state, batch
    if arrivals.first_id != state.num_nodes:
        raise InputError(
            f"first_id is {arrivals.first_id:,}, but another add has taken that id: the stream has "
            f"{state.num_nodes:,} nodes. Number the new nodes from there, and add them again."
        )
    guesses = contents.inference.guesses(arrivals)
    answer = contents.inference.run(arrivals, guesses, True).settled()
    nodes, numbers = state.added(
        state.array(answer.x), answer.reached, answer.spread()[1], guesses, arrivals.types
    )
    parts: Any = arrivals.ids, nodes, numbers, *answer.pairs
    return Change(Action.ADD, *parts)._replace(node_names=texts, relation_names=relations), answer


def refreshing(contents: Contents, chosen: ndarray) -> tuple[Change, Answer]:
    """For sorted, distinct ids."""
    state, inference = contents.state, contents.inference
    if len(chosen) == state.num_nodes - state.num_removed > 0:
        raise InputError("This would refresh every node, which leaves none to infer them from. Name fewer.")
    nothing = Arrivals(NO_EDGES, NO_WEIGHTS, state.num_nodes, 0, None)
    answer = inference.run(nothing, inference.no_guesses, False, chosen).settled()
    nodes, numbers = state.refreshed(chosen, state.array(answer.x), answer.reached, answer.spread()[1])
    nodes["version"] = state.version + 1
    return Change(Action.REFRESH, chosen, nodes, numbers), answer


def catching_up(contents: Contents) -> tuple[Change, Answer, ndarray]:
    """Refresh every inferred node. The answer is for those whose rows change, whose ids come last."""
    state = contents.state
    ids = state.having("inferred")
    change, answer = refreshing(contents, ids)
    old, old_rows, rows = state.nodes(ids), state.array(state.rows(ids)), state.array(answer.x)
    noise = _ROUNDING * np.finfo(state.number).eps * np.abs(rows).max(1)
    moved = (np.abs(rows - old_rows).max(1) > noise) | (change.nodes["known"] != old["known"])
    change.numbers[~moved] = state.numbers(ids[~moved], state.layout.own_start, state.layout.total)
    for field in ("version", "side"):
        change.nodes[field][~moved] = old[field][~moved]
    kept = moved | (old["stale"] > 0)
    change = Change(Action.REFRESH, ids[kept], change.nodes[kept], change.numbers[kept])
    return change, answer.take(np.flatnonzero(moved)), ids[moved]


def cutting(contents: Contents, pairs: ndarray, relations: ndarray) -> Change:
    """Without relations, a pair stands for every fact from its first node to its second."""
    state = contents.state
    if state.typed and not len(relations):
        stored, _, relations = state.edges_once(np.unique(pairs[:, 0]))
        keys, wanted = stored[:, 0] << 32 | stored[:, 1], pairs[:, 0] << 32 | pairs[:, 1]
        lacking, chosen = pairs[~np.isin(wanted, keys)], np.isin(keys, wanted)
        pairs, relations = stored[chosen], relations[chosen]
    else:
        ids, edges = Adjacency.of(pairs, relations)
        listed = np.column_stack([ids[edges.rows], edges.others])
        once = edges.relations % 2 == 0 if state.typed else listed[:, 0] < listed[:, 1]
        lacking = listed[once & ~updates.cut(state.store, ids, edges.rowptr, edges.keys, False)]
    if len(lacking):
        ends = lacking[0].tolist()
        first, second = map(shown, ends if contents.names is None else contents.names.of(ends))
        example = f"from {first} to {second}" if state.typed else f"between {first} and {second}"
        raise InputError(
            f"edge_index has {counted(len(lacking), 'edge')} that the stream lacks, such as one {example}. "
            "Leave those out; nothing was removed."
        )
    return Change(Action.REMOVE_EDGES, pairs=pairs, relations=relations)


def to_bytes(answer: Answer, number: np.dtype) -> ndarray:
    """What a receipt keeps of an answer."""
    rows = answer.x.double().numpy()
    return np.column_stack([rows, answer.spread()[0], answer.reached]).astype(number).view(np.uint8)


def from_bytes(contents: Contents, data: ndarray) -> Answer:
    state = contents.state
    values = data.view(state.number).reshape(-1, state.layout.width + 2)
    x = torch.from_numpy(values[:, :-2].copy()).to(state.table_dtype)
    return Answer(x, values[:, -1] > 0, lambda: values[None, :, -2].copy())
