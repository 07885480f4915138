"""Extending a table to a grown graph with a fitted predictor."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.inputs import Inputs, as_complex
from ..data.nearby import are_few, near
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
    predictor: Predictor, inputs: Inputs, copy_to: Tensor | None = None, may_train: bool = False
) -> OldRows:
    """The rows of inputs that have passed `check_against`, as the fitted model sees them."""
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
    return replace(table, node_type=inputs.node_type)


class _Nearby(NamedTuple):
    table: OldRows
    edges: Edges


def _read_nearby(predictor: Predictor, inputs: Inputs) -> _Nearby | None:
    """The table and the edges around a few new nodes, having read no other row.

    None if there are many, or if a row that they depend on has changed: all rows must be checked then.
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
    wanted: Tensor | slice  # The places of the new nodes among them,
    places: Tensor  # and those nodes' places in the result.


def extend(
    predictor: Predictor,
    inputs: Inputs,
    graph: Graph | None = None,
    *,
    only_new: bool = False,
    smoothing: float = 0.0,
    memory_budget: int | None = None,
    may_train: bool = False,
    checks_unit: bool = False,
) -> Prediction:
    """The grown table, or its new rows alone, for inputs that have passed `check_against`.

    Without a `graph`, as much of one as is needed is made from the edges, with no gradients to them.
    """
    x = inputs.x
    new = inputs.new
    new_ids = marked(new)
    out = tables.allocate(len(new_ids) if only_new else len(new), x)
    nearby = _read_nearby(predictor, inputs) if only_new and graph is None else None
    if nearby is None:
        table = read_table(predictor, inputs, None if only_new else out[: len(x)], may_train)
    else:
        table = nearby.table
    features = usable_features(predictor, inputs.features)
    lacks_row = ~table.known
    if graph is None:
        edges = inputs.edges.detached() if nearby is None else nearby.edges
        if nearby is None and not smoothing:
            edges = near(edges, lacks_row)
        graph = Graph.of(edges, len(new), sort=False)
    unknown = marked(lacks_row)
    are_all_new = len(unknown) == len(new_ids)
    if not are_all_new:
        # An untrusted old node with edges is solved for too, since it passes evidence on. Its row stays.
        unknown = unknown[new[unknown] | (graph.rowptr[unknown + 1] > graph.rowptr[unknown])]
    reached = torch.ones(len(out), dtype=torch.bool, device=x.device)
    solved: list[_Solved] = []

    def places_of(ids: Tensor) -> Tensor:
        return torch.searchsorted(new_ids, ids) if only_new else ids

    if len(new_ids) or (smoothing and len(unknown)):
        whole = Region.of(graph, unknown)
        if checks_unit and (inputs.edges.weight is not None or predictor.recipe.edge_weight != 1):
            check_units(predictor, [graph, whole.rows])
        unreached = unknown[whole.unreached(new[unknown])]
        reached.index_fill_(0, places_of(unreached), False)
        reader = Reader(predictor, graph, table, features, memory_budget)
        for region in [whole] if memory_budget is None else budget.packs(reader, whole):
            if memory_budget is None:
                rows, uncertainty = predictor.infer(predictor.evidence(reader, region))
            else:
                rows, uncertainty = budget.infer(predictor, reader, region)
            wanted = slice(None) if are_all_new else marked(new[region.unknown])
            places = places_of(region.unknown[wanted])
            solved.append(_Solved(uncertainty, wanted, places))
            if smoothing:
                out[region.unknown] = rows.to(x.dtype)
            else:
                out.index_copy_(0, places, rows[wanted].to(x.dtype))
            del rows
        with_features = (
            0 if features is None or not len(unreached) else int(features.present(unreached).sum())
        )
        warn_unreached(len(unreached), len(new_ids), with_features)
    if smoothing:
        out = smoothed(predictor, out.to(table.dtype), graph, features, smoothing).to(x.dtype)

    ids = new_ids if only_new else torch.arange(len(new), device=x.device)
    return Prediction(
        as_complex(out) if inputs.is_complex else out,
        partial(_variance, solved, len(out), table.dtype, x.device),
        reached,
        ids if inputs.n_id is None else inputs.n_id[ids],
        partial(disagreement, predictor, table, inputs.edges, new),
    )


def _variance(solved: list[_Solved], size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The variance of each of the result's rows, which is 0 for an old one."""
    variance = torch.zeros(size, dtype=dtype, device=device)
    for some in solved:
        variance[some.places] = some.uncertainty.variance()[some.wanted]
    return variance
