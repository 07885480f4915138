"""Extending a table to a grown graph with a fitted predictor."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph, as_complex
from ..data.graph import Graph
from ..data.nearby import are_few, may_be_few, near
from ..data.region import Region
from ..linalg import tables
from ..utils.waits import marked
from . import budget
from .agreement import disagreement
from .fitted_rows import OldRows
from .messages import Reader
from .predictor import Predictor
from .result import Prediction, Uncertainty
from .smoothing import smoothed
from .suitability import check_units, usable_features, warn_unreached


def read_table(
    predictor: Predictor, inputs: EmbeddedGraph, copy_to: Tensor | None = None, may_train: bool = False
) -> OldRows:
    """Return the rows of `inputs`, which have passed `check_against`, as the fitted model sees them.

    `copy_to`, [rows, d], gets a copy of them. If the table `may_train`, they may have moved since `fit`.
    """
    table = predictor.nodes.read(
        inputs.x,
        inputs.new,
        inputs.n_id,
        inputs.trusted,
        predictor.recipe.trust_zero_rows,
        predictor.total,
        needs_evidence=inputs.n_id is None,  # A subgraph may well hold none.
        copy_to=copy_to,
        may_train=may_train,
    )
    return table if inputs.node_type is None else replace(table, node_type=inputs.node_type)


class _Nearby(NamedTuple):
    table: OldRows
    edges: Edges


def _read_nearby(predictor: Predictor, inputs: EmbeddedGraph) -> _Nearby | None:
    """Return the table and the edges around a few new nodes, having read no other row.

    Returns None if there are many, or if a row that they depend on has changed: all must be checked then.
    """
    edges = inputs.edges.detached()
    if inputs.n_id is not None or not are_few(edges, inputs.new):
        return None
    table = predictor.nodes.as_fitted(inputs.x, inputs.new, inputs.trusted)
    if table is None or not table.known.any():
        return None
    picked = near(edges, ~table.known)
    if picked is edges:
        return None
    used = torch.zeros_like(inputs.new).index_fill_(0, picked.index.flatten(), True) & ~inputs.new
    if not predictor.nodes.are_unchanged(inputs.x, marked(used)):
        return None
    return _Nearby(replace(table, node_type=inputs.node_type), picked)


class _Solved(NamedTuple):
    """What the variance needs of some unknown nodes that were solved for together."""

    uncertainty: Uncertainty
    wanted: Tensor | None  # The places of the new nodes among them, or None if all are new,
    places: Tensor  # and those nodes' places in the result.


def extend(
    predictor: Predictor,
    inputs: EmbeddedGraph,
    graph: Graph | None = None,
    *,
    only_new: bool = False,
    smoothing: float = 0.0,
    memory_budget: int | None = None,
    may_train: bool = False,
    checks_unit: bool = False,
) -> Prediction:
    """Return the grown table, or its new rows alone, for `inputs` that have passed `check_against`.

    Without a `graph`, as much of one as is needed is made from the edges, with no gradients to them. See
    `DepthLap.predict` and `read_table` for the keywords. With `checks_unit`, weights in another unit than
    those of `fit` are refused.
    """
    x = inputs.x
    new = inputs.new
    ids = _ids_of_result(inputs, only_new)
    out = tables.allocate(len(ids), x)
    nearby = _read_nearby(predictor, inputs) if only_new and graph is None else None
    if nearby is None:
        table = read_table(predictor, inputs, None if only_new else out[: len(x)], may_train)
    else:
        table = nearby.table
    features = usable_features(predictor, inputs.features)
    if graph is None:
        edges = inputs.edges.detached() if nearby is None else nearby.edges
        if nearby is None and not smoothing and may_be_few(edges):
            edges = near(edges, ~table.known)
        graph = Graph.of(edges, inputs.num_nodes, sort=False)

    # An untrusted old node with edges is solved for too, since it passes evidence on. Its row stays.
    takes_part = torch.logical_or(new, graph.rowptr.diff())
    unknown = marked(takes_part > table.known)  # This is "and not" in one operation.
    num_new = len(ids) if only_new else _count_new(inputs)
    are_all_new = len(unknown) == num_new
    reached = torch.ones(len(ids), dtype=torch.bool, device=x.device)
    solved: list[_Solved] = []

    def places_of(nodes: Tensor) -> Tensor:
        return torch.searchsorted(ids, nodes) if only_new else nodes

    if num_new or (smoothing and len(unknown)):
        whole = Region.in_few_launches(graph, unknown)
        if checks_unit and (inputs.edges.weight is not None or predictor.recipe.edge_weight != 1):
            check_units(predictor, [graph, whole.rows])
        unreached = whole.unreached(new[unknown])
        reader = Reader(predictor, graph, table, features, memory_budget)
        for region in [whole] if memory_budget is None else budget.packs(reader, whole):
            if memory_budget is None:
                rows, uncertainty = predictor.infer(predictor.evidence(reader, region))
            else:
                rows, uncertainty = budget.infer(predictor, reader, region)
            wanted = None if are_all_new else marked(new[region.unknown])
            places = places_of(_at(region.unknown, wanted))
            solved.append(_Solved(uncertainty, wanted, places))
            if smoothing:
                out[region.unknown] = rows.to(x.dtype)
            else:
                out.index_copy_(0, places, _at(rows, wanted).to(x.dtype))
            del rows
        if len(unreached):
            unreached = unknown[unreached]
            reached.index_fill_(0, places_of(unreached), False)
            num_with_features = 0 if features is None else int(features.present(unreached).sum())
            warn_unreached(len(unreached), num_new, num_with_features)
    if smoothing:
        out = smoothed(predictor, out.to(table.dtype), graph, features, smoothing).to(x.dtype)

    return Prediction(
        as_complex(out) if inputs.is_complex else out,
        partial(_variance, solved, len(ids), table.dtype, x.device),
        reached,
        ids if inputs.n_id is None else inputs.n_id[ids],
        partial(disagreement, predictor, table, inputs.edges, new),
        predictor.way_to_means(),
    )


def _ids_of_result(inputs: EmbeddedGraph, only_new: bool) -> Tensor:
    """Return the ids of all nodes, or `only_new` ones. Without a mask, no device need be waited for."""
    if only_new and inputs.new_mask is not None:
        return marked(inputs.new_mask)
    return torch.arange(len(inputs.x) if only_new else 0, inputs.num_nodes, device=inputs.x.device)


def _count_new(inputs: EmbeddedGraph) -> int:
    if inputs.new_mask is None:
        return inputs.num_nodes - len(inputs.x)
    return int(inputs.new_mask.count_nonzero())


def _at(values: Tensor, places: Tensor | None) -> Tensor:
    """Return the entries of `values` at these `places`, or all of them for None."""
    return values if places is None else values[places]


def _variance(solved: list[_Solved], size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the variance of each of the result's `size` rows, which is 0 for an old one."""
    variance = torch.zeros(size, dtype=dtype, device=device)
    for some in solved:
        variance[some.places] = _at(some.uncertainty.variance(), some.wanted)
    return variance
