"""Graphs as Python programs hold them. A form that `to_edges` learns, every entry point takes."""

import re
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..errors import InputError, warn
from . import graphs
from .containers import as_array, is_a
from .headers import is_id_name, is_time_name, like_weight, named_ends, plain, relation_column, two_kinds
from .records import NamedEdges, checked_edges, shown

_SAMPLED_ROWS = 1000
_ROW_COUNTER = re.compile(r"unnamed\d+|index|level\d+|(edge|row)(id|index|key|no)?")
_IF_NEGATIVE = "Drop those edges, or their weights. If they are ratings, fit with ratings=True."
_AS_FRAME = "a frame with the columns head, relation and tail, or source, target and weight"


class Hints(NamedTuple):
    """What an entry point knows of a graph before it is read."""

    origin: str  # The argument that it came as.
    two_sided: bool = False  # Whether an edge's two ends are different kinds of node, even if ids coincide.
    weight: str | None = "weight"  # The attribute or column of the weights. With None, every edge counts 1.
    holds_facts: bool | None = None  # Whether triples are (head, relation, tail). None finds out.
    known: Set[str] = frozenset()  # The ids with a vector, as text, which help to find out.


def is_edge_index(graph: Any, pairs_first: bool) -> bool:
    """Whether `graph` is a dense tensor, or an array that has a column for each edge, and not a row.

    An array of shape [2, 2] could be either, and holds two pairs only with `pairs_first`.
    """
    if isinstance(graph, np.ndarray) and graph.dtype.kind in "biuf" and graph.ndim == 2 and len(graph) == 2:
        return not (pairs_first and graph.shape[1] == 2)
    return is_a(graph, "torch", "Tensor") and str(graph.layout) == "torch.strided"


def to_edges(graph: Any, hints: Hints) -> NamedEdges:
    """Read a graph in any form but PyG's `Data`. Its numbers may be negative, and then have a `refusal`."""
    origin = hints.origin
    if is_a(graph, "torch_sparse", "SparseTensor"):
        graph = graph.to_scipy(layout="coo")
    if is_edge_index(graph, pairs_first=True):
        ends = as_array(graph)
        if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
            raise InputError(f"{origin}, with a column for each edge, must be integers of shape [2, E].")
        edges = graphs.from_ends(ends, None, origin)
    elif scipy.sparse.issparse(graph) or is_a(graph, "torch", "Tensor"):
        edges = graphs.from_matrix(as_array(graph), origin)
    elif is_a(graph, "networkx", "Graph"):
        edges = _from_networkx(graph, hints)
    elif is_a(graph, "pandas", "DataFrame"):
        edges = _from_frame(graph, hints)
    elif isinstance(graph, np.ndarray):
        holds_triples = graph.shape[1:] == (3,) and graph.dtype.kind in "UO"
        if graph.shape[1:] != (2,) and not holds_triples:
            raise InputError(
                f"{origin}, as an array, must be [2, E] or [E, 2], not {list(graph.shape)}. Pass triples as "
                f"{_AS_FRAME}, and wrap an adjacency matrix in scipy.sparse.csr_array."
            )
        edges = _from_rows(graph.tolist(), hints)
    elif hasattr(graph, "__iter__") and not isinstance(graph, str | bytes | dict):
        edges = _from_rows([row.tolist() if hasattr(row, "tolist") else row for row in graph], hints)
    else:
        raise InputError(
            f"{origin} must be a NetworkX graph, a Data, a sparse matrix, a DataFrame, [2, E] ids or a list "
            f"of pairs, but it is a {type(graph).__name__}."
        )
    if not hints.weight:
        edges = replace(edges, weight=None)
    return checked_edges(graphs.with_kinds(edges, hints.two_sided or None), "keep", _IF_NEGATIVE)


def _from_networkx(graph: Any, hints: Hints) -> NamedEdges:
    attributes = [data for _, _, data in graph.edges(data=True)]
    edges = graphs.from_networkx(graph, _weight_among(attributes, hints), hints.origin, hints.two_sided)
    if graph.is_directed() and any("relation" in data for data in attributes):
        return graphs.with_relations(edges, (data.get("relation") for data in attributes))
    return edges


def _weight_among(attributes: list[Mapping], hints: Hints) -> str | None:
    """Return which of the edges' `attributes` has the weights: the one named, or one such as "count"."""
    if not hints.weight or not attributes or any(hints.weight in data for data in attributes):
        return hints.weight
    _check_weight_is_optional(hints)
    keys = {key for data in attributes for key in data}
    found = sorted(key for key in keys if isinstance(key, str) and like_weight(key))
    found = [key for key in found if all(isinstance(data.get(key, 1), Real) for data in attributes)]
    if len(found) > 1:
        raise InputError(f"The edges of {hints.origin} have {found}. {_how_to_choose(hints, 'the weights')}")
    return found[0] if found else None


def _check_weight_is_optional(hints: Hints) -> None:
    """Refuse a graph that lacks the weights of the `hints`, if the caller has named those."""
    if hints.weight != "weight":
        raise InputError(
            f"weight names an attribute or a column of {hints.origin}, but no edge has {hints.weight!r}."
        )


def _how_to_choose(hints: Hints, what: str, name: str = "") -> str:
    """Say how to use `what`, which is called `name`. Only `embed`, which takes a "graph", has a keyword."""
    if hints.origin.endswith("graph"):
        return f"To use {what}, pass weight={name or '...'}. To use none, pass weight=None."
    return f"To use {what}, use the name 'weight'. Drop what holds no weights."


def _from_frame(frame: Any, hints: Hints) -> NamedEdges:
    """Read a frame with a row for each edge. Its columns' names say which are ends, weights and relations."""
    names = [str(name) for name in frame.columns]
    relation = relation_column(names)
    weights = _weight_columns(frame, names, hints)
    ends = named_ends(names)
    free = [at for at, name in enumerate(names) if at not in (relation, *weights) and not like_weight(name)]
    middle_is_open = len(free) == len(names) == 3 and 1 not in (ends or two_kinds(names) or ())
    if middle_is_open and _hold_facts(frame.to_numpy(), hints):
        relation = 1
        free = [0, 2]
    if len(free) != 2:
        free = [at for at in free if not is_time_name(names[at])]
    if ends is None and (hints.two_sided or len(free) != 2):
        ends = two_kinds(names)
    used = [*(ends or free), *weights]
    if len(ends or free) != 2 or len(weights) > 1:
        raise InputError(
            f"{hints.origin} must have two columns, or two named source and target, beside one of weights "
            f"and one named relation, but it has {names[:8]}. Drop the others. "
            + _how_to_choose(hints, "one as the weights")
        )

    for at, name in enumerate(names):
        if hints.weight and at not in (*used, relation):
            _check_unused(name, frame.iloc[:, at], bool(weights), relation is not None, hints)
    needed = frame.iloc[:, used if relation is None else [*used, relation]]
    if needed.isna().to_numpy().any():
        raise InputError(
            f"{hints.origin} has missing values in {list(needed.columns)}. Call dropna() on those."
        )
    edges = _from_items(list(frame.iloc[:, used].itertuples(index=False, name=None)), hints)
    edges.end_names = [names[at] for at in used[:2]]
    return edges if relation is None else graphs.with_relations(edges, frame.iloc[:, relation].tolist())


def _weight_columns(frame: Any, names: list[str], hints: Hints) -> list[int]:
    """Return the place of the column of weights that the `hints` name, or else of all that sound like one."""
    if not hints.weight:
        return []
    named = [at for at, name in enumerate(names) if name.casefold() == hints.weight.casefold()]
    if named:
        return named[:1]
    _check_weight_is_optional(hints)
    found = [at for at, name in enumerate(names) if like_weight(name) and len(names) > 2]
    if named_ends(names) and not hints.two_sided:  # A column of words, such as "value", is then merely spare.
        return [at for at in found if frame.dtypes.iloc[at].kind in "fiu"]
    return found


def _check_unused(name: str, column: Any, has_weights: bool, has_relations: bool, hints: Hints) -> None:
    """Refuse a frame's spare `column` if it may hold the weights, and warn if it may hold the relations."""
    if is_id_name(name) or _ROW_COUNTER.fullmatch(plain(name)) or is_time_name(name):
        return
    subject = f"{hints.origin}'s column {shown(name)}"
    if column.dtype.kind in "fiu":
        if not has_weights and column.nunique() > 1:
            raise InputError(
                f"{subject} may hold the edges' weights. {_how_to_choose(hints, 'it', shown(name))}"
            )
    elif not has_relations:
        warn(f"{subject} is not used. Call it 'relation' if it is one, or drop it.")


def _from_rows(rows: list, hints: Hints) -> NamedEdges:
    """Read pairs, (source, target, weight or attributes), or (head, relation, tail)."""
    if _hold_facts(rows, hints):
        _check_items(rows, (3,), f"{hints.origin} holds facts, (head, relation, tail)")
        edges = graphs.from_triples(((head, tail, None) for head, _, tail in rows), hints.origin)
        return graphs.with_relations(edges, (relation for _, relation, _ in rows))
    edges = _from_items(rows, hints)
    if hints.holds_facts is None and graphs.could_be_facts(edges, hints.known, hints.two_sided):
        raise InputError(f"{hints.origin} may hold numbered facts, or weights. Pass {_AS_FRAME}.")
    return edges


def _hold_facts(rows: Sequence, hints: Hints) -> bool:
    """Whether `rows` are (head, relation, tail), as the `hints` say or a sample of them shows."""
    if hints.holds_facts is not None:
        return hints.holds_facts and not (len(rows) and _has_ids(rows[0], (2,)))
    sample = [row for row in rows[:: len(rows) // _SAMPLED_ROWS + 1] if _has_ids(row, (3,))]
    sample = [row for row in sample if isinstance(row[2], str | tuple | np.integer) or type(row[2]) is int]
    columns = [list(map(str, column)) for column in zip(*sample, strict=True)]
    return bool(sample) and graphs.are_facts(columns, hints.known)


def _from_items(items: list, hints: Hints) -> NamedEdges:
    """Read pairs of ids, each of which may be followed by a weight or a dict of attributes."""
    _check_items(items, (2, 3), f"{hints.origin} must hold two ids and perhaps a weight, with no None or NaN")
    thirds = [item[2] if len(item) == 3 and hints.weight else None for item in items]
    key = _weight_among([third for third in thirds if isinstance(third, Mapping)], hints)
    weights = (third.get(key) if isinstance(third, Mapping) else third for third in thirds)
    triples = ((item[0], item[1], weight) for item, weight in zip(items, weights, strict=True))
    return graphs.from_triples(triples, hints.origin)


def _check_items(items: list, lengths: tuple[int, ...], rule: str) -> None:
    """Refuse `items` unless each has one of the `lengths` and begins with ids. The error states `rule`."""
    for position, item in enumerate(items):
        if not _has_ids(item, lengths):
            raise InputError(f"{rule}, but item {position} is {shown(item)}.")


def _has_ids(row: object, lengths: tuple[int, ...]) -> bool:
    """Whether `row` has one of the `lengths`, and begins with `lengths[0]` usable ids."""
    if not isinstance(row, tuple | list | np.ndarray) or len(row) not in lengths:
        return False
    return all(isinstance(one, Hashable) and one is not None and one == one for one in row[: lengths[0]])
