"""Extending a table to a grown graph with a fitted predictor."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.inputs import Inputs, as_complex
from ..data.nearby import are_few, near
from ..data.region import Region
from ..linalg import tables
from ..utils.waits import ids_of
from . import budget
from .agreement import disagreement
from .fitted_rows import OldRows
from .messages import Reader
from .predictor import Predictor
from .result import Prediction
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


def _read_nearby(predictor: Predictor, inputs: Inputs) -> tuple[OldRows, Edges] | None:
    """The table and the edges around a few new nodes, having read no other row.

    None if there are many, or if a row that they depend on has changed: all rows must be checked then.
    """
    edges, x = inputs.edges.detached(), inputs.x
    if inputs.n_id is not None or not are_few(edges, inputs.new):
        return None
    table = predictor.nodes.as_fitted(x, inputs.new, inputs.trusted)
    if table is None or not table.known.any() or (picked := near(edges, ~table.known)) is edges:
        return None
    used = torch.zeros_like(inputs.new).index_fill_(0, picked.index.flatten(), True) & ~inputs.new
    if not predictor.nodes.are_unchanged(x, *ids_of(used)):
        return None
    return replace(table, node_type=inputs.node_type), picked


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
    """Without a `graph`, as much of one as is needed is made from the edges, with no gradients to them."""
    x, new, device = inputs.x, inputs.new, inputs.x.device
    out = None if only_new else tables.allocate(len(new), x)
    table, edges = (only_new and graph is None and _read_nearby(predictor, inputs)) or (None, None)
    table = table or read_table(predictor, inputs, None if out is None else out[: len(x)], may_train)
    features, open_rows = usable_features(predictor, inputs.features), ~table.known
    if graph is None:
        edges = edges or (inputs.edges.detached() if smoothing else near(inputs.edges.detached(), open_rows))
        graph = Graph.of(edges, len(new), sort=False)
    # An untrusted old node is solved for like a new one, since it passes evidence on; its row stays as given.
    new_ids, unknown = ids_of(new, new | (open_rows & (graph.rowptr.diff() > 0)))
    out = tables.allocate(len(new_ids), x) if out is None else out
    reached, later = torch.ones(len(out), dtype=torch.bool, device=device), []

    def places_of(ids: Tensor) -> Tensor:
        return torch.searchsorted(new_ids, ids) if only_new else ids

    if len(new_ids) or (smoothing and len(unknown)):
        whole = Region.of(graph, unknown)
        unreached = whole.unreached(new[unknown])
        reached.index_fill_(0, places_of(unknown[unreached]), False)
        reader = Reader(predictor, graph, table, features, memory_budget)
        for region in [whole] if memory_budget is None else budget.packs(reader, whole):
            if memory_budget is None:
                rows, uncertainty = predictor.infer(predictor.evidence(reader, region))
            else:
                rows, uncertainty = budget.infer(predictor, reader, region)
            wanted = (
                torch.searchsorted(unknown, new_ids) if region is whole else ids_of(new[region.unknown])[0]
            )
            places = places_of(region.unknown[wanted])
            if smoothing:
                out[region.unknown] = rows.to(x.dtype)
            else:
                out.index_copy_(0, places, (rows if len(places) == len(rows) else rows[wanted]).to(x.dtype))
            later.append((places, wanted, uncertainty))
            del rows
        guessed = len(unreached) and features is not None and int(features.present(unknown[unreached]).sum())
        warn_unreached(len(unreached), len(new_ids), guessed)
        if checks_unit and (inputs.edges.weight is not None or predictor.recipe.edge_weight != 1):
            check_units(predictor, [graph, whole.rows])
    if smoothing:
        out = smoothed(predictor, out.to(table.dtype), graph, features, smoothing).to(x.dtype)
    size, dtype = len(out), table.dtype

    def variance() -> Tensor:
        values = torch.zeros(size, dtype=dtype, device=device)
        for places, wanted, uncertainty in later:
            values[places] = uncertainty.variance()[wanted]
        return values

    out = as_complex(out) if inputs.is_complex else out
    ids = new_ids if only_new else torch.arange(len(new), device=device)
    ids = ids if inputs.n_id is None else inputs.n_id[ids]
    return Prediction(out, variance, reached, ids, partial(disagreement, predictor, table, inputs.edges, new))
