"""Graphs as Python programs hold them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError, warn
from .containers import as_array, is_a
from .graphs import are_facts, from_ends, from_matrix, from_networkx, from_triples, with_relations
from .headers import is_time_name, like_weight, named_ends, relation_column, two_kinds
from .kinds import with_kinds
from .records import NamedEdges, checked_edges, shown

Known = Set[str] | bool  # Whether triples are facts, or the ids with a vector as text, which help to tell.

_SAMPLED_ROWS = 1000


def to_edges(
    graph: Any, weight: str | None, argument: str, known: Known = frozenset(), two_sided: bool = False
) -> NamedEdges:
    known = known is True or (not two_sided and known)
    if is_a(graph, "torch", "Tensor") and str(graph.layout) != "torch.strided":
        graph = as_array(graph)
    if is_a(graph, "networkx", "Graph"):
        edges = _from_graph(graph, weight, argument, two_sided)
    elif scipy.sparse.issparse(graph):
        edges = from_matrix(graph, argument)
    elif is_a(graph, "torch", "Tensor"):
        if graph.ndim != 2 or len(graph) != 2 or graph.is_floating_point():
            raise InputError(f"{argument}, as a tensor, must be an edge_index: integers of shape [2, E].")
        edges = from_ends(as_array(graph), None, argument)
    elif is_a(graph, "pandas", "DataFrame"):
        edges = _from_frame(graph, weight, argument, known, two_sided)
    elif isinstance(graph, np.ndarray):
        if graph.shape[1:] != (2,) and (graph.shape[1:] != (3,) or graph.dtype.kind not in "UO"):
            raise InputError(
                f"{argument}, as an array, must hold pairs, [E, 2], but its shape is {list(graph.shape)}. "
                "Transpose an edge_index, wrap an adjacency matrix in scipy.sparse.csr_array, and pass "
                "triples of numbers as a list or a frame."
            )
        edges = _from_rows(graph.tolist(), weight, argument, known)
    elif isinstance(graph, Iterable) and not isinstance(graph, str | bytes | dict):
        edges = _from_rows(list(graph), weight, argument, known)
    else:
        raise InputError(
            f"{argument} must be a NetworkX graph, a SciPy sparse matrix, a DataFrame, an edge_index or "
            f"a list of pairs, but it is a {type(graph).__name__}."
        )
    if weight is None:
        edges = replace(edges, weight=None)
    edges = checked_edges(edges, remedy="Drop those edges, or pass weight=None to count every edge as 1.")
    return with_kinds(edges, two_sided or None)


def _check_weight(weight: str | None, found: bool, argument: str) -> None:
    if weight not in (None, "weight") and not found:
        raise InputError(f"weight names an attribute or a column of {argument}, but no edge has {weight!r}.")


def _from_graph(graph: Any, weight: str | None, argument: str, two_sided: bool) -> NamedEdges:
    attributes = [data for *_, data in graph.edges(data=True)]
    _check_weight(weight, any(weight in data for data in attributes), argument)
    edges = from_networkx(graph, weight, argument, two_sided)
    if graph.is_directed() and any("relation" in data for data in attributes):
        return with_relations(edges, (data.get("relation") for data in attributes))
    return edges


def _from_frame(frame: Any, weight: str | None, argument: str, known: Known, two_sided: bool) -> NamedEdges:
    names = [str(name) for name in frame.columns]
    weights = [c for c, name in enumerate(names) if weight and name.casefold() == weight.casefold()][:1]
    _check_weight(weight, bool(weights), argument)
    relation, ends = relation_column(names), named_ends(names)
    if weight and not weights and (two_sided or not ends):
        weights = [c for c, name in enumerate(names) if like_weight(name) and len(names) > 2]
    free = [c for c, name in enumerate(names) if c not in (relation, *weights) and not like_weight(name)]
    if len(free) == len(names) == 3 and _hold_facts(frame.to_numpy(), known):
        relation, free = 1, [0, 2]
    free = free if len(free) == 2 else [c for c in free if not is_time_name(names[c])]
    chosen = ends or (two_kinds(names) if two_sided or len(free) != 2 else None) or free
    if len(chosen) != 2 or len(weights) > 1:
        raise InputError(
            f"{argument} must have two columns, or two named source and target, beside one of weights and "
            f"one named relation, but it has {names[:8]}. Drop the others, or name the weights with weight=."
        )
    unused = [names[c] for c in free if c not in chosen and frame.dtypes.iloc[c].kind in "fiu"]
    if weight and unused and not (weights or ends):
        warn(
            f"{argument}'s column {shown(unused[0])} is not used. Name it with weight=, or pass weight=None."
        )
    used = frame.iloc[:, [*chosen, *weights, *([] if relation is None else [relation])]]
    if used.isna().to_numpy().any():
        raise InputError(f"{argument} has missing values in {list(used.columns)}. Call dropna() on those.")
    rows = used.iloc[:, : 2 + len(weights)].itertuples(index=False, name=None)
    edges = replace(_from_items(rows, weight, argument), end_names=[names[c] for c in chosen])
    return edges if relation is None else with_relations(edges, used.iloc[:, -1].tolist())


def _from_rows(rows: list, weight: str | None, argument: str, known: Known) -> NamedEdges:
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if not _hold_facts(rows, known):
        return _from_items(rows, weight, argument)
    for position, row in enumerate(rows):
        if not _is_triple_of_ids(row):
            raise InputError(
                f"{argument} holds facts, (head, relation, tail), but item {position} is {shown(row)}."
            )
    edges = from_triples(((head, tail, None) for head, _, tail in rows), argument)
    return with_relations(edges, (row[1] for row in rows))


def _hold_facts(rows: Sequence, known: Known) -> bool:
    if isinstance(known, bool):
        return known
    sample = [row for row in rows[:: len(rows) // _SAMPLED_ROWS + 1] if _is_triple_of_ids(row)]
    sample = [row for row in sample if isinstance(row[2], str | tuple | np.integer) or type(row[2]) is int]
    return bool(sample) and are_facts([list(map(str, ids)) for ids in zip(*sample, strict=True)], known)


def _is_triple_of_ids(row: Any) -> bool:
    return isinstance(row, tuple | list | np.ndarray) and len(row) == 3 and all(map(_is_id, row))


def _from_items(items: Iterable, weight: str | None, argument: str) -> NamedEdges:
    def triples() -> Iterator[tuple[Hashable, Hashable, Any]]:
        for position, edge in enumerate(items):
            if (
                not isinstance(edge, tuple | list)
                or len(edge) not in (2, 3)
                or not all(map(_is_id, edge[:2]))
            ):
                raise InputError(
                    f"{argument} must hold (source, target) or (source, target, weight), with hashable ids "
                    f"that are not None or NaN, but item {position} is {shown(edge)}."
                )
            value = edge[2] if len(edge) == 3 and weight is not None else None
            yield edge[0], edge[1], value.get(weight) if isinstance(value, Mapping) else value

    return from_triples(triples(), argument)


def _is_id(value: Any) -> bool:
    return isinstance(value, Hashable) and value is not None and value == value
