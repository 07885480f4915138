"""One call for tables and graphs whose nodes have names."""

from typing import Any

import torch

from ..errors import InputError
from ..models.depthlap import DepthLap
from .containers import grown_like, spelled_like, to_edges, to_vectors
from .matching import match
from .model_calls import checked_device, fit_by_name, predict_by_name


def embed(
    vectors: Any,
    graph: Any,
    *,
    features: Any = None,
    old_graph: Any = None,
    model: DepthLap | None = None,
    weight: str | None = "weight",
    only_new: bool = False,
    return_report: bool = False,
    device: str | torch.device = "cpu",
    seed: int = 0,
) -> Any:
    """Give a vector to each node of `graph` that has none in `vectors`.

    Ids are matched exactly or else as text, so a graph's node 7 finds gensim's key "7".

    Args:
        vectors: A gensim `KeyedVectors`, a dict, a pandas frame indexed by id, or a NumPy array or a
            tensor whose row i is node i.
        graph: The grown graph: a NetworkX graph, a SciPy sparse matrix whose row i is node i, an
            `edge_index`, a frame of edges, or a list of pairs or of (source, target, weight).
        features: Features of old and new nodes, in any form that `vectors` may take.
        old_graph: The graph that was embedded, to fit on. By default, the edges among the old nodes.
            With it, `graph` may hold only the edges that have arrived.
        model: A fitted model is used as it is. One that is not is fitted in place, and remembers the
            ids, so that later calls may list them in any order.
        weight: The attribute or column that holds the edges' weights. None counts every edge as 1.
        only_new: Leave the old rows out of the result.
        return_report: Also return a dict from each new id to its `variance`, `reached` and `uncertain`.
        device: Where to compute.
        seed: Of the model that is fitted when none is given.

    Returns:
        A new object of the kind that `vectors` is, with the old rows unchanged and then the new ones.

    Example:
        >>> old = {"ann": [1.0, 0.0], "bo": [0.8, 0.2], "cy": [0.0, 1.0]}
        >>> list(embed(old, [("ann", "bo"), ("bo", "cy"), ("di", "ann")]))
        ['ann', 'bo', 'cy', 'di']
    """
    if model is not None and not isinstance(model, DepthLap):
        raise InputError(
            f"model must be a DepthLap, but it is a {type(model).__name__}. Open a file with DepthLap.load."
        )
    device = checked_device(device)
    model = DepthLap(seed=seed) if model is None else model
    table = to_vectors(vectors, "vectors")
    matched = match(
        table,
        to_edges(graph, weight, "graph"),
        None if old_graph is None else to_edges(old_graph, weight, "old_graph"),
        None if features is None else to_vectors(features, "features"),
    )
    if not model.is_fitted:
        fit_by_name(model, matched, device)
    new = predict_by_name(model, matched, device)
    ids = spelled_like(new.ids, matched.ids[: len(table.x)])
    result = grown_like(vectors, table, ids, new.x, only_new)
    if not return_report:
        return result
    report = {
        name: {key: column[row].item() for key, column in new.report.items()} for row, name in enumerate(ids)
    }
    return result, report
