"""One call for tables and graphs whose nodes have names."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..data.embedded_graph import EmbeddedGraph
from ..data.numbered import each_side
from ..errors import InputError, UnreachedWarning, reworded, silenced
from ..named.records import NewRows
from ..reading import by_name, results
from ..reading.arguments import WEIGHTS, Arguments, Attributes
from ..reading.reader import read
from .depthlap import DepthLap, check_numbering, checked_model, fit_on, predictor_of
from .refining import predict_and_refine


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
            For a `HeteroData`, also a dict of arrays or tensors by node type.
        graph: The grown graph, in any form that `DepthLap.predict` takes. Here an array of shape [2, 2] has
            an edge in each row.
        features: Features of old and new nodes, in any form that `vectors` may take, or sparse.
        old_graph: The graph that was embedded, to fit on. By default, the edges among the old nodes.
            With it, `graph` may hold only the edges that have arrived.
        model: A fitted model is used as it is. One that is not is fitted in place, and remembers the
            ids, so that later calls may list them in any order.
        weight: The attribute or column that holds the edges' weights or ratings. None counts every edge as 1.
            Where nothing is called "weight", one with a name such as "count" or "rating" serves.
        refresh: Ids of old nodes to infer again, from their edges in `graph`, in place of their vectors.
            For two sides, a pair of such lists, and with node types a dict of them.
        only_new: Leave the old rows out of the result, except refreshed ones, which come first.
        error_column: End each row in the root of its expected squared error, for an index that searches by
            distance. See `Prediction.with_error_column`.
        return_report: Also return a dict from each new id to its `variance`, `reached` and `uncertain`.
        device: Where to compute. A fitted model that lies elsewhere is copied, and stays where it is.
        seed: Of the model that is fitted when none is given.

    Returns:
        A new object of the kind that `vectors` is, with the old rows unchanged and then the new ones.
        Reports come as a pair or a dict if the tables do. A side without a table gets the other's kind.

    Example:
        >>> old = {"ann": [1.0, 0.0], "bo": [0.8, 0.2], "cy": [0.0, 1.0]}
        >>> list(embed(old, [("ann", "bo"), ("bo", "cy"), ("di", "ann")]))
        ['ann', 'bo', 'cy', 'di']
    """
    model = checked_model(model) or DepthLap(seed=seed)
    arguments = Arguments(
        vectors,
        graph,
        features=features,
        predictor=model.predictor,
        device=checked_device(device),
        attributes=Attributes(weight_attr=WEIGHTS if weight == "weight" else weight),
        weight_keyword="weight",
        goes_by_name=True,
        old_graph=old_graph,
        weight=weight,
    )
    with reworded({"x": "vectors", "edge_index": "graph"}):
        embedded = read(arguments)
        refreshed = _refreshed(embedded, refresh)
        if model.is_fitted:
            check_numbering(model, embedded)
        else:
            fit_on(model, embedded)
        new = new_rows(model, embedded, refreshed, error_column)

    tables = []
    reports = []
    for block, rows in zip(embedded.blocks, new, strict=True):
        tables.append(results.in_container(embedded, block, rows, only_new))
        if return_report:
            columns = rows.report.items()
            reports.append(
                {
                    node: {name: values[at].item() for name, values in columns}
                    for at, node in enumerate(rows.ids)
                }
            )
    grown = results.like_the_tables(embedded, tables)
    return (grown, results.like_the_tables(embedded, reports)) if return_report else grown


def _refreshed(graph: EmbeddedGraph, refresh: Any) -> Tensor:
    """Return the mask, [N], of the old nodes that the argument `refresh` names."""
    if graph.names is not None or not graph.type_keys:
        lists = each_side("refresh", refresh, len(graph.blocks))
    elif refresh is None or (isinstance(refresh, dict) and set(refresh) <= set(graph.type_keys)):
        lists = [(refresh or {}).get(key) for key in graph.type_keys]
    else:
        raise InputError(
            f"refresh must be a dict of lists by the node types {graph.type_keys}, like vectors."
        )
    return by_name.refreshed(graph, lists, ["refresh"] * len(lists))


def new_rows(model: DepthLap, graph: EmbeddedGraph, refreshed: Tensor, error_column: bool) -> list[NewRows]:
    """Return each table's rows for the new nodes and for those that the mask `refreshed`, [N], marks."""
    if next(model.buffers()).device != graph.x.device:
        model = copy.deepcopy(model).to(graph.x.device)
    with silenced(UnreachedWarning):  # The report says that by name.
        result = predict_and_refine(model, replace(graph, new_mask=graph.new | refreshed), only_new=True)
    return results.new_rows(graph, result, refreshed, error_column, predictor_of(model).prior is not None)


def checked_device(name: str | torch.device) -> torch.device:
    """Return the device with this `name`, after trying it."""
    try:
        probe = torch.zeros(1, device=torch.device(name))
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0][:200].rstrip(".")
        raise InputError(f"The device '{name}' cannot be used: {cause}. Choose cpu or cuda:0.") from error
    return probe.device
