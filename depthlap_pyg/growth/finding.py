"""Finding the tensors that have a row for each node, in a model that does not say which they are.

The lengths of its tables are matched to the graph's node types, and every tensor of such a length then
belongs to that type. Wherever another reading is possible, the call is refused.
"""

from collections.abc import Iterable
from typing import NoReturn

import torch
from torch import Tensor

from ..data.embedded_graph import Key
from ..errors import InputError
from .counters import NODE_WORDS, check_undivided, counters_of
from .description import Tables
from .graphs import Outline
from .parts import EMBEDDINGS, Part, Parts, is_layer, words_of
from .table import TableLike

_RELATION_WORDS = {"rel", "relation"}
_MOST_ROWS_OF_A_SIDE_TABLE = 64  # Such as one of weekdays or genres.
_SLACK = 1.25  # A table may be so much longer than the edges show, since its last nodes may have none.


def find(parts: Parts, graph: Outline) -> Tables:
    """Describe a model of a class that nobody registered."""
    lengths = _lengths_by_type(parts, graph)
    of_type = {
        key: [part for part in _of_length(parts, length, graph.num_nodes) if _may_belong(part, key, graph)]
        for key, length in lengths.items()
    }
    _check_types_are_plain(parts, graph, of_type)
    _check_none_is_left_behind(parts, graph, of_type)
    for length in lengths.values():
        check_undivided(parts, length, "Pass grow the table itself, and set those two afterwards.")

    if None not in of_type:
        return Tables({str(key): _as_tables(own) for key, own in of_type.items()})
    relations = _by_relation(parts, graph.num_relations, lengths[None]) if graph.num_relations else []
    num_relations = max((len(part.value) for part in relations), default=None)
    return Tables(_as_tables(of_type[None]), num_relations=num_relations, relations=_as_tables(relations))


def with_rows(parts: Parts, num_nodes: int) -> list[TableLike]:
    """The tensors with a row for each node, in a model that is known to have `num_nodes` of one type."""
    return _as_tables(_of_length(parts, num_nodes, [None]))


def by_relation(parts: Parts, num_relations: int, num_nodes: int) -> list[TableLike]:
    """The tensors with a row for each relation, or two with inverses."""
    return _as_tables(_by_relation(parts, num_relations, num_nodes))


def refuse(parts: Parts, keys: Iterable[Key], reason: str) -> NoReturn:
    """Raise the error that lists the model's candidates, and shows the call that says which are per node."""
    candidates = parts.outside_layers
    listed = ", ".join(f"{_expression(part)} {list(part.value.shape)}" for part in candidates) or "none"
    tables = iter([_expression(part) for part in candidates if _is_table(part)])
    by_type = {key: f"[{next(tables, 'table')}, ...]" for key in keys}
    example = by_type.get(None) or "{" + ", ".join(f'"{key}": {own}' for key, own in by_type.items()) + "}"
    raise InputError(
        f"grow cannot tell which of the model's tensors have a row for each node: {reason}. The candidates "
        f"are {listed}. Pass the right ones in the form grow({example}, graph), and then set the model's "
        "counts of nodes. Or describe its class with grow.register."
    )


def _lengths_by_type(parts: Parts, graph: Outline) -> dict[Key, int]:
    """How many rows the model has for each node type that has any."""
    candidates = _candidate_lengths(parts, graph)
    said: dict[Key, int] = {}
    for key in graph.num_nodes:
        lengths = _lengths_said(parts, graph, key, candidates)
        if len(lengths) == 1:
            said[key] = lengths.pop()

    # The longest table fits the fewest types, so it chooses first.
    guessed: dict[Key, int] = {}
    unexplained = []
    for length in sorted(candidates - set(said.values()), reverse=True):
        fitting = [key for key in graph.num_nodes if _fits(length, key, graph)]
        free = [key for key in fitting if key not in said and key not in guessed]
        outdoes_a_name = any(said.get(key, length) < length and key not in graph.masks for key in fitting)
        if len(free) > 1 or outdoes_a_name:
            refuse(parts, graph.num_nodes, f"the table of {length:,} rows can be read in several ways")
        if free:
            guessed[free[0]] = length
        else:
            unexplained.append(length)

    if guessed and unexplained:
        refuse(parts, graph.num_nodes, f"the table of {unexplained[0]:,} rows might be one of nodes too")
    if not said and not guessed:
        refuse(parts, graph.num_nodes, "no table has a length that suits the graph")
    return said | guessed


def _candidate_lengths(parts: Parts, graph: Outline) -> set[int]:
    """The lengths of the tables, without those of relations, of weight matrices and of side tables."""
    tables = [part for part in parts.outside_layers if _is_table(part) and not _is_of_relations(part)]
    widths = _widths(tables)
    lengths = {len(part.value) for part in tables if _is_embedding(part) or len(part.value) not in widths}
    lengths = lengths - {graph.num_relations, 2 * graph.num_relations} or lengths

    def is_side_table(length: int) -> bool:
        if length > _MOST_ROWS_OF_A_SIDE_TABLE or 4 * length > max(lengths):
            return False
        small_types = [key for key, count in graph.num_nodes.items() if count <= 2 * length]
        return not any(_fits(length, key, graph) for key in small_types)

    return {length for length in lengths if not is_side_table(length)}


def _lengths_said(parts: Parts, graph: Outline, key: Key, candidates: set[int]) -> set[int]:
    """The lengths that a dict's key, the type's mask, or else the names in the model give to a node type."""
    tables = [part for part in parts.outside_layers if _is_table(part)]
    keyed = {len(part.value) for part in tables if _is_kept_under(key, part)}
    if keyed:
        return keyed
    if key in graph.masks:
        mask = graph.masks[key]
        num_old = len(mask) - int(mask.sum())
        return {num_old, len(mask)} & {len(part.value) for part in tables if not _is_of_relations(part)}
    named = {len(part.value) for part in tables if _is_named_for(key, part.words)}
    for module in parts.modules:
        named |= {one.value for one in counters_of(module) if _is_named_for(key, words_of(one.attribute))}
    return named & candidates


def _of_length(parts: Parts, length: int, keys: Iterable[Key]) -> list[Part[Tensor]]:
    """The dense tensors with so many rows that are not by relation. The graph's node types are `keys`."""
    own = [
        part
        for part in parts.outside_layers
        if len(part.value) == length
        and part.value.layout == torch.strided
        and not _is_of_relations(part)
        and (_is_embedding(part) or length not in part.value.shape[1:])
    ]
    relation_lengths = {len(part.value) for part in parts.outside_layers if _is_of_relations(part)}
    if length in _widths(own) | relation_lengths:
        for part in own:
            if not _is_embedding(part) and not _is_named_for(None, part.words):
                refuse(parts, keys, f"the {length:,} entries of {part.name} may be by column or by relation")
    return own


def _by_relation(parts: Parts, num_relations: int, num_nodes: int) -> list[Part[Tensor]]:
    """The tensors that are by relation, as their names or their lengths say."""
    widths = _widths(parts.tensors)
    lengths = {num_relations, 2 * num_relations} - {num_nodes}
    found = []
    for part in parts.outside_layers:
        may_be_by_column = len(part.value) in widths and not _is_embedding(part)
        signs = [
            len(part.value) in lengths,
            _is_of_relations(part) and (_is_table(part) or len(part.value) == num_relations),
        ]
        needed = 2 if may_be_by_column else 1
        if sum(signs) >= needed and part.value.layout == torch.strided:
            found.append(part)
    return found


def _check_types_are_plain(parts: Parts, graph: Outline, of_type: dict[Key, list[Part[Tensor]]]) -> None:
    """Refuse if tensors that were given to one node type might be of another type, or of the relations."""
    for key, own in of_type.items():
        unkeyed = [part for part in own if not _is_kept_under(key, part)]
        if not own:
            refuse(parts, graph.num_nodes, "no dense table has a length that suits the graph")
        length = len(own[0].value)
        for other, theirs in of_type.items():
            if other != key and set(unkeyed) & set(theirs):
                refuse(parts, graph.num_nodes, f"{key!r} and {other!r} both have {length:,} rows")

        tables = [part for part in own if _is_table(part) and part.value.shape[1:].numel() > 1]
        unnamed = [part for part in tables if not _is_named_for(key, part.words)]
        is_rivalled = length == graph.num_relations or any(
            _fits(length, other, graph) for other in graph.num_nodes if other not in of_type
        )
        if len(tables) > 1 and unnamed and is_rivalled:
            refuse(parts, graph.num_nodes, f"not all tables of {length:,} rows need be of the same nodes")


def _check_none_is_left_behind(parts: Parts, graph: Outline, of_type: dict[Key, list[Part[Tensor]]]) -> None:
    """Refuse if a tensor that would not grow has the nodes' size, as an output layer or an adjacency may."""
    found = [part for own in of_type.values() for part in own]
    lengths = [len(own[0].value) for own in of_type.values()]
    telling = {*lengths, sum(lengths)} - _widths(found)
    for part in parts.tensors:
        if part not in found and not _is_of_relations(part) and telling & set(part.value.shape):
            reason = f"{part.name}, of shape {list(part.value.shape)}, may follow the nodes too"
            refuse(parts, graph.num_nodes, reason)


def _fits(length: int, key: Key, graph: Outline) -> bool:
    return length <= graph.num_nodes[key] * (1 if key in graph.stated else _SLACK)


def _may_belong(part: Part[Tensor], key: Key, graph: Outline) -> bool:
    """False for a tensor that a dict keeps under the name of another node type."""
    return not any(_is_kept_under(other, part) for other in graph.num_nodes if other != key)


def _is_kept_under(key: Key, part: Part[Tensor]) -> bool:
    return f'["{key}"]' in part.name


def _is_named_for(key: Key, words: set[str]) -> bool:
    if key is None:
        return bool(words & NODE_WORDS)
    return bool(words_of(key)) and words_of(key) <= words


def _is_of_relations(part: Part[Tensor]) -> bool:
    return bool(part.words & _RELATION_WORDS)


def _is_embedding(part: Part[Tensor]) -> bool:
    return isinstance(part.holder, EMBEDDINGS) and part.value is part.holder.weight


def _is_table(part: Part[Tensor]) -> bool:
    holds_numbers = part.value.is_floating_point() or part.value.is_complex()
    return holds_numbers and part.value.dim() > 1 and not is_layer(part.holder)


def _widths(tensors: Iterable[Part[Tensor]]) -> set[int]:
    return {size for part in tensors for size in part.value.shape[1:]}


def _as_tables(tensors: Iterable[Part[Tensor]]) -> list[TableLike]:
    """The tensors, with each embedding in place of its weight."""
    return [
        part.holder if isinstance(part.holder, EMBEDDINGS) and _is_embedding(part) else part.value
        for part in tensors
    ]


def _expression(part: Part[Tensor]) -> str:
    """How the user would pass this tensor to `grow`."""
    return part.name.removesuffix(".weight") if _is_embedding(part) else part.name
