"""Graphs as Python programs hold them."""

import re
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError, warn
from . import graphs
from .containers import as_array, is_a
from .graphs import with_kinds
from .headers import is_id_name, is_time_name, like_weight, named_ends, plain, relation_column, two_kinds
from .records import NamedEdges, checked_edges, shown

Known = Set[str] | bool  # Whether triples are facts, or the ids with a vector as text, which help to tell.

_SAMPLED_ROWS = 1000
_COUNTER = re.compile(
    r"unnamed\d+|index|level\d+|(edge|row)(id|index|key|no)?"
)  # A column that numbers rows.
_NEGATIVE = "Drop those edges, or pass weight=None. For ratings, pass model=DepthLap(ratings=True)."
_NO_RELATION = "Add it, or leave all relations out."
_AS_FRAME = "a frame with the columns head, relation and tail, or source, target and weight"


def to_edges(
    graph: Any,
    weight: str | None,
    argument: str,
    known: Known = frozenset(),
    two_sided: bool = False,
    signed: bool = False,
) -> NamedEdges:
    if is_a(graph, "torch", "Tensor") and str(graph.layout) != "torch.strided":
        graph = as_array(graph)
    if is_a(graph, "networkx", "Graph"):
        edges = _from_graph(graph, weight, argument, two_sided)
    elif scipy.sparse.issparse(graph):
        edges = graphs.from_matrix(graph, argument)
    elif is_a(graph, "torch", "Tensor"):
        if graph.ndim != 2 or len(graph) != 2 or graph.is_floating_point():
            raise InputError(f"{argument}, as a tensor, must be an edge_index: integers of shape [2, E].")
        edges = graphs.from_ends(as_array(graph), None, argument)
    elif is_a(graph, "pandas", "DataFrame"):
        edges = _from_frame(graph, weight, argument, known, two_sided)
    elif hasattr(graph, "__iter__") and not isinstance(graph, str | bytes | dict):
        is_array = isinstance(graph, np.ndarray)
        if is_array and graph.shape[1:] != (2,) and (graph.shape[1:] != (3,) or graph.dtype.kind not in "UO"):
            raise InputError(
                f"{argument}, as an array, must be [E, 2], not {list(graph.shape)}. Transpose an edge_index, "
                f"wrap an adjacency matrix in scipy.sparse.csr_array, and pass triples as {_AS_FRAME}."
            )
        edges = _from_rows(graph.tolist() if is_array else list(graph), weight, argument, known, two_sided)
    else:
        raise InputError(
            f"{argument} must be a NetworkX graph, a SciPy sparse matrix, a DataFrame, an edge_index or "
            f"a list of pairs, but it is a {type(graph).__name__}."
        )
    edges = with_kinds(edges if weight else replace(edges, weight=None), two_sided or None)
    return checked_edges(edges, "keep" if signed else None, _NEGATIVE)


def _check_weight(weight: str | None, found: bool, argument: str) -> None:
    if weight not in (None, "weight") and not found:
        raise InputError(f"weight names an attribute or a column of {argument}, but no edge has {weight!r}.")


def _from_graph(graph: Any, weight: str | None, argument: str, two_sided: bool) -> NamedEdges:
    attributes = [data for *_, data in graph.edges(data=True)]
    _check_weight(weight, any(weight in data for data in attributes), argument)
    weight = _weight_among(attributes, weight, argument)
    edges = graphs.from_networkx(graph, weight, argument, two_sided)
    if graph.is_directed() and any("relation" in data for data in attributes):
        return graphs.with_relations(edges, (data.get("relation") for data in attributes), _NO_RELATION)
    return edges


def _weight_among(attributes: list[Mapping], weight: str | None, argument: str) -> str | None:
    """Return which of the edges' `attributes` has the weights: `weight`, or else one such as "count"."""
    if weight != "weight" or any(weight in data for data in attributes):
        return weight
    keys = {key for data in attributes for key in data}
    found = sorted(key for key in keys if isinstance(key, str) and like_weight(key))
    found = [key for key in found if all(isinstance(data.get(key, 1), Real) for data in attributes)]
    if len(found) > 1:
        raise InputError(
            f"The edges of {argument} have {found}. Name the weights with weight=, or pass weight=None."
        )
    return found[0] if found else weight


def _check_unused(name: str, column: Any, has_weights: bool, has_relations: bool, argument: str) -> None:
    """Refuse a frame's spare `column` if it may hold the weights, and warn if it may hold the relations."""
    is_counter = is_id_name(name) or _COUNTER.fullmatch(plain(name)) is not None
    if is_counter or is_time_name(name):
        return
    if column.dtype.kind in "fiu":
        if not has_weights and column.nunique() > 1:
            raise InputError(
                f"{argument}'s column {shown(name)} may hold the edges' weights. If it does, pass "
                f"weight={shown(name)} or call it 'weight'. If not, pass weight=None or drop it."
            )
    elif not has_relations:
        warn(f"{argument}'s column {shown(name)} is not used. Call it 'relation' if it is one, or drop it.")


def _from_frame(frame: Any, weight: str | None, argument: str, known: Known, two_sided: bool) -> NamedEdges:
    names = [str(name) for name in frame.columns]
    weights = [c for c, name in enumerate(names) if weight and name.casefold() == weight.casefold()][:1]
    _check_weight(weight, bool(weights), argument)
    relation, ends = relation_column(names), named_ends(names)
    if weight and not weights and len(names) > 2:
        weights = [c for c, name in enumerate(names) if like_weight(name)]
        if ends and not two_sided:  # A column of words, such as "value", is then merely spare.
            weights = [c for c in weights if frame.dtypes.iloc[c].kind in "fiu"]
    free = [c for c, name in enumerate(names) if c not in (relation, *weights) and not like_weight(name)]
    is_open = len(free) == len(names) == 3 and 1 not in (ends or two_kinds(names) or ())
    if is_open and _hold_facts(frame.to_numpy(), known):
        relation, free = 1, [0, 2]
    free = free if len(free) == 2 else [c for c in free if not is_time_name(names[c])]
    chosen = ends or (two_kinds(names) if two_sided or len(free) != 2 else None) or free
    if len(chosen) != 2 or len(weights) > 1:
        raise InputError(
            f"{argument} must have two columns, or two named source and target, beside one of weights and "
            f"one named relation, but it has {names[:8]}. Drop the others, or name the weights with weight=."
        )
    for c, name in enumerate(names):
        if weight and c not in (*chosen, *weights, relation):
            _check_unused(name, frame.iloc[:, c], bool(weights), relation is not None, argument)
    used = frame.iloc[:, [*chosen, *weights, *([] if relation is None else [relation])]]
    if used.isna().to_numpy().any():
        raise InputError(f"{argument} has missing values in {list(used.columns)}. Call dropna() on those.")
    rows = used.iloc[:, : 2 + len(weights)].itertuples(index=False, name=None)
    edges = replace(_from_items([*rows], weight, argument), end_names=[names[c] for c in chosen])
    return (
        edges if relation is None else graphs.with_relations(edges, used.iloc[:, -1].tolist(), _NO_RELATION)
    )


def _from_rows(rows: list, weight: str | None, argument: str, known: Known, two_sided: bool) -> NamedEdges:
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if _hold_facts(rows, known):
        _check_items(rows, (3,), f"{argument} holds facts, (head, relation, tail)")
        edges = graphs.from_triples(((head, tail, None) for head, _, tail in rows), argument)
        return graphs.with_relations(edges, (row[1] for row in rows), _NO_RELATION)
    edges = _from_items(rows, weight, argument)
    if not isinstance(known, bool) and graphs.could_be_facts(edges, known, two_sided):
        raise InputError(f"{argument} may hold numbered facts, or weights. Pass {_AS_FRAME}.")
    return edges


def _hold_facts(rows: Sequence, known: Known) -> bool:
    if isinstance(known, bool):
        return known
    sample = [row for row in rows[:: len(rows) // _SAMPLED_ROWS + 1] if _has_ids(row, (3,))]
    sample = [row for row in sample if isinstance(row[2], str | tuple | np.integer) or type(row[2]) is int]
    return bool(sample) and graphs.are_facts(
        [list(map(str, ids)) for ids in zip(*sample, strict=True)], known
    )


def _from_items(items: list, weight: str | None, argument: str) -> NamedEdges:
    _check_items(items, (2, 3), f"{argument} must hold two ids and perhaps a weight, with no None or NaN")
    attributes = [item[2] for item in items if len(item) == 3 and isinstance(item[2], Mapping)]
    weight = _weight_among(attributes, weight, argument)
    triples = ((source, target, rest[0] if rest and weight else None) for source, target, *rest in items)
    triples = ((u, v, value.get(weight) if isinstance(value, Mapping) else value) for u, v, value in triples)
    return graphs.from_triples(triples, argument)


def _check_items(items: list, lengths: tuple[int, ...], rule: str) -> None:
    for position, item in enumerate(items):
        if not _has_ids(item, lengths):
            raise InputError(f"{rule}, but item {position} is {shown(item)}.")


def _has_ids(row: Any, lengths: tuple[int, ...]) -> bool:
    fits = isinstance(row, tuple | list | np.ndarray) and len(row) in lengths
    return fits and all(isinstance(i, Hashable) and i is not None and i == i for i in row[: lengths[0]])
