"""Extending a table to a grown graph with a fitted predictor."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..data.csr import CsrMatrix
from ..data.edges import Edges
from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs, as_complex
from ..data.nearby import are_few, near
from ..data.region import Region
from ..errors import InputError, UnreachedWarning, warn
from ..linalg import tables
from ..utils import checks
from ..utils.sampling import FEWEST
from ..utils.waits import ids_of
from . import budget
from .agreement import disagreement
from .fitted_rows import OldRows
from .messages import Reader
from .predictor import Predictor
from .result import Prediction
from .smoothing import smoothed

_MOST_UNIT = 10  # One edge counts this many times the prior, so weights that much smaller drown in it.


def check_against(predictor: Predictor, inputs: Inputs) -> Inputs:
    """The checks that need neither a pass over the table nor another process."""
    space, recipe, x = predictor.space, predictor.recipe, inputs.x
    checks.table("x", x, space.width)
    checks.tensor("The model", space.centers, x.device)
    if (inputs.node_type is None) != (recipe.num_types is None):
        raise InputError("node_type must be given to both fit and predict, or to neither.")
    if inputs.node_type is not None and recipe.num_types is not None:
        checks.ids("node_type", inputs.node_type, x.device, recipe.num_types)
    if (inputs.edges.relation is None) != (predictor.relations is None):
        raise InputError("edge_type must be given to both fit and predict, or to neither.")
    if inputs.edges.relation is not None and predictor.relations is not None:
        predictor.relations.warn_of_unseen(inputs.edges.relation)
    inputs = inputs.meaning(predictor.ratings is not None)
    if inputs.edges.weight is not None and predictor.ratings is not None:
        predictor.ratings.warn_of_another_scale(inputs.edges.weight)
    return inputs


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


def usable_features(predictor: Predictor, features: Features | None) -> Features | None:
    """`features`, checked against those of `fit`; None if the model does not use any."""
    width = predictor.recipe.num_features
    if features is None and predictor.prior is not None:
        warn("The model was fitted with features and called without them, so it uses the graph alone.")
    if features is not None and width is None:
        raise InputError("features were given, but the model was fitted without. Pass them to fit as well.")
    if features is not None and features.width != width:
        raise InputError(
            f"features must have the {width:,} columns that they had in fit, but have {features.width:,}. "
            "Encode old and new nodes with the same vocabulary."
        )
    return None if predictor.prior is None else features


def warn_unreached(count: int, total: int, with_features: int) -> None:
    """`with_features` of the `count` have any."""
    if with_features:
        warn(
            f"{with_features:,} of {total:,} new nodes were placed by their features alone, since they have "
            "no path to a trusted row. Their variance allows for that, and `reached` is False for them.",
            UnreachedWarning,
        )
    if count > with_features:
        warn(
            f"{count - with_features:,} of {total:,} new nodes have no path to a trusted row, so they get "
            "the prior mean, which is a mean of the old rows. `reached` is False for them.",
            UnreachedWarning,
        )


def warn_of_another_unit(predictor: Predictor, matrices: Iterable[CsrMatrix]) -> None:
    """The weights are set against the prior, so their unit matters. A few edges may well be unusual."""
    for edges in (one for one in matrices if min(one.num_rows, len(one.col)) >= FEWEST):
        typical = 1.0 if edges.weight is None else float(edges.weight[:: len(edges.col) // 1000 + 1].median())
        if warn_of_this_unit(predictor, typical):
            return


def warn_of_this_unit(predictor: Predictor, typical: float) -> bool:
    fitted = predictor.recipe.edge_weight
    if differs := not fitted / _MOST_UNIT <= typical <= fitted * _MOST_UNIT:
        warn(
            f"A typical edge weighs {typical:.3g} here, and {fitted:.3g} in fit. Give the weights in the "
            "same unit, or fit again."
        )
    return differs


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
            warn_of_another_unit(predictor, [graph, whole.rows])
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
