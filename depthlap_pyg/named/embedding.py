"""One call for tables and graphs whose nodes have names."""

from collections.abc import Hashable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..models.depthlap import DepthLap
from .containers import grown_like, is_a, spelled_like, to_vectors
from .edge_containers import to_edges
from .matching import Matched, known_ids, mark_refreshed, match
from .model_calls import check_numbering, checked_device, fit_by_name, predict_by_name
from .records import NewRows, Vectors
from .sides import match_sides, no_table


def embed(
    vectors: Any,
    graph: Any,
    *,
    features: Any = None,
    old_graph: Any = None,
    model: DepthLap | None = None,
    weight: str | None = "weight",
    refresh: Any = None,
    only_new: bool = False,
    error_column: bool = False,
    return_report: bool = False,
    device: str | torch.device = "cpu",
    seed: int = 0,
) -> Any:
    """Give a vector to each node of `graph` that has none in `vectors`.

    Ids are matched exactly or else as text, so a graph's node 7 finds gensim's key "7".

    Args:
        vectors: A gensim `KeyedVectors`, a dict, a pandas frame indexed by id, or a NumPy array or a
            tensor whose row i is node i. For two kinds of node, a pair of these, such as `(users, items)`,
            of which one may be None. The two ends of an edge are then different nodes, even if ids coincide.
        graph: The grown graph: a NetworkX graph, a SciPy sparse matrix whose row i is node i, an
            `edge_index`, a frame of edges, or a list of pairs, of (source, target, weight), or of
            (head, relation, tail). A frame's column named "relation" also makes its edges directed facts.
        features: Features of old and new nodes, in any form that `vectors` may take, or sparse.
        old_graph: The graph that was embedded, to fit on. By default, the edges among the old nodes.
            With it, `graph` may hold only the edges that have arrived.
        model: A fitted model is used as it is. One that is not is fitted in place, and remembers the
            ids, so that later calls may list them in any order.
        weight: The attribute or column that holds the edges' weights or ratings. None counts every edge as 1.
            Where nothing is called "weight", one with a name such as "count" or "rating" serves.
        refresh: Ids of old nodes to infer again, from their edges in `graph`, in place of their vectors.
            For two sides, a pair of such lists.
        only_new: Leave the old rows out of the result, except refreshed ones, which come first.
        error_column: End each row in the root of its expected squared error, for an index that searches by
            distance. See `Prediction.with_error_column`.
        return_report: Also return a dict from each new id to its `variance`, `reached` and `uncertain`.
        device: Where to compute. A fitted model that lies elsewhere is copied, and stays where it is.
        seed: Of the model that is fitted when none is given.

    Returns:
        A new object of the kind that `vectors` is, with the old rows unchanged and then the new ones.
        For a pair, a pair of them, and a pair of reports. A side without a table gets the other's kind.

    Example:
        >>> old = {"ann": [1.0, 0.0], "bo": [0.8, 0.2], "cy": [0.0, 1.0]}
        >>> list(embed(old, [("ann", "bo"), ("bo", "cy"), ("di", "ann")]))
        ['ann', 'bo', 'cy', 'di']
    """
    if model is not None and not isinstance(model, DepthLap):
        raise InputError(f"model must be a DepthLap, not a {type(model).__name__}. See DepthLap.load.")
    device = checked_device(device)
    model = DepthLap(seed=seed) if model is None else model
    matched = match_given(vectors, graph, old_graph, features, weight)
    if refresh is not None:
        lists = _by_side(refresh, "refresh", isinstance(vectors, tuple)).values()
        for table, names in zip(matched.tables, lists, strict=True):
            mark_refreshed(table, _listed(() if names is None else names), "refresh")
    if model.is_fitted:
        check_numbering(model, matched)
    else:
        fit_by_name(model, matched, device)
    new = predict_by_name(model, matched, device, error_column)
    given = vectors if new[1:] else [vectors]
    grown = [_grown(given, matched, side, rows, only_new) for side, rows in enumerate(new)]
    result, report = zip(*grown, strict=True) if new[1:] else grown[0]
    return (result, report) if return_report else result


def match_given(vectors: Any, graph: Any, old_graph: Any, features: Any, weight: str | None) -> Matched:
    two_sided = isinstance(vectors, tuple)
    tables = _tables(vectors, "vectors", two_sided)
    if (present := tables[0] or tables[-1]) is None:
        raise InputError("vectors holds None. Pass a table for at least one side.")
    read = partial(to_edges, weight=weight, known=known_ids(tables), two_sided=two_sided, signed=True)
    edges = read(graph, argument="graph")
    old_edges = None if old_graph is None else read(old_graph, argument="old_graph")
    features = [None, None] if features is None else _tables(features, "features", two_sided)
    if not two_sided:
        return match(present, edges, old_edges, features[0])
    nodes = edges.names_on(int(not tables[1]))
    rows = range(len(nodes) + edges.index.shape[1])  # Sparser numbers would leave most of an array empty.
    numbered = present.ids is None and all(isinstance(node, Integral) and int(node) in rows for node in nodes)
    return match_sides([table or no_table(present, numbered) for table in tables], edges, old_edges, features)


def _by_side(given: Any, argument: str, two_sided: bool) -> dict[str, Any]:
    if not two_sided:
        return {argument: given}
    if not isinstance(given, tuple) or len(given) != 2:
        raise InputError(f"{argument} must be a pair for two sides, such as (users, items) or (None, items).")
    return {f"{argument}[{side}]": part for side, part in enumerate(given)}


def _tables(tables: Any, argument: str, two_sided: bool) -> list[Vectors | None]:
    parts = _by_side(tables, argument, two_sided).items()
    return [None if table is None else to_vectors(table, origin) for origin, table in parts]


def _listed(names: Any) -> list:
    names = names.tolist() if hasattr(names, "tolist") else names
    if isinstance(names, Iterable) and not isinstance(names, str):
        listed = list(names)
        if all(isinstance(name, Hashable) and not isinstance(name, bool | np.bool_) for name in listed):
            return listed
    raise InputError('refresh must list ids, as ["ann", "bo"] does, and cannot be one id or a mask.')


def _grown(given: Any, matched: Matched, side: int, new: NewRows, only_new: bool) -> tuple[Any, dict]:
    table, example = matched.tables[side], given[side]
    if example is None:
        example, only_new = given[1 - side], True
        if table.ids is not None and matched.tables[1 - side].ids is None:  # An array cannot hold names.
            example = {"": example[0]}
        elif is_a(example, "pandas", "DataFrame"):
            example = example.iloc[:0].reset_index(drop=True)
    ids = spelled_like(new.ids, matched.names_on(side)[: len(table.x)]) if len(table.x) else new.ids
    report = {name: {k: v[row].item() for k, v in new.report.items()} for row, name in enumerate(ids)}
    return grown_like(example, table, new._replace(ids=ids), only_new), report
