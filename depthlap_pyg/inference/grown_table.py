"""Extending a table to a grown graph with a fitted predictor."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs, as_complex
from ..data.region import Region
from ..errors import InputError, UnreachedWarning, warn
from ..utils import checks
from .budget import BudgetedReader
from .fitted_rows import OldRows
from .predictor import Predictor
from .reader import Reader
from .result import Prediction
from .smoothing import smoothed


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
    return inputs


def read_table(predictor: Predictor, inputs: Inputs) -> OldRows:
    """The rows of inputs that have passed `check_against`, as the fitted model sees them."""
    given = inputs.x, inputs.new, inputs.n_id, inputs.trusted
    table = predictor.nodes.read(*given, predictor.recipe.trust_zero_rows, predictor.total)
    if not bool(table.known.any()) and inputs.n_id is None:  # A subgraph may well hold no evidence.
        raise checks.no_evidence()
    return replace(table, node_type=inputs.node_type)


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


def warn_unreached(count: int, total: int, with_features: bool) -> None:
    if count:
        source = "their features alone, or " * with_features + "a mean of the old rows"
        warn(
            f"{count:,} of {total:,} new nodes have no path to a trusted row, so they get the prior mean: "
            f"{source}. `reached` is False for them.",
            UnreachedWarning,
        )


def extend(
    predictor: Predictor,
    inputs: Inputs,
    graph: Graph,
    *,
    only_new: bool = False,
    smoothing: float = 0.0,
    memory_budget: int | None = None,
) -> Prediction:
    table, features = read_table(predictor, inputs), usable_features(predictor, inputs.features)
    x, new, device = inputs.x, inputs.new, inputs.x.device
    new_ids = new.nonzero().view(-1)
    everyone = torch.arange(len(new), device=device)
    out = _allocate(len(new_ids) if only_new else len(new), x)
    if not only_new:
        out[: len(x)] = x
    place = new.cumsum(0) - 1 if only_new else everyone
    reached, later = torch.ones(len(out), dtype=torch.bool, device=device), []
    # An untrusted old node is solved for like a new one, since it passes evidence on; its row stays as given.
    unknown = (new | (~table.known & (graph.rowptr.diff() > 0))).nonzero().view(-1)
    if len(new_ids) or (smoothing and len(unknown)):
        whole = Region.of(graph, unknown)
        reached[place[new_ids]] = whole.reached()[new[unknown]]
        reader, regions = Reader(predictor, graph, table, features), iter([whole])
        if memory_budget is not None:
            reader = BudgetedReader(predictor, graph, table, features, budget=memory_budget)
            regions = reader.packs(whole)
        for region in regions:
            rows, uncertainty = reader.infer(region)
            wanted = new[region.unknown]
            places = place[region.unknown[wanted]]
            if smoothing:
                out[region.unknown] = rows.to(x.dtype)
            else:
                out.index_copy_(0, places, (rows if len(places) == len(rows) else rows[wanted]).to(x.dtype))
            later.append((places, wanted, uncertainty))
            del rows
        warn_unreached(int((~reached).sum()), len(new_ids), features is not None)
    if smoothing:
        out = smoothed(predictor, out.to(table.dtype), graph, features, smoothing).to(x.dtype)
    size, dtype = len(out), table.dtype

    def variance() -> Tensor:
        values = torch.zeros(size, dtype=dtype, device=device)
        for places, wanted, uncertainty in later:
            values[places] = uncertainty.variance()[wanted]
        return values

    n_id = everyone if inputs.n_id is None else inputs.n_id.clone()
    out = as_complex(out) if inputs.is_complex else out
    return Prediction(out, variance, reached, n_id[new_ids] if only_new else n_id)


def _allocate(rows: int, like: Tensor) -> Tensor:
    large = rows * like.size(1) > 2**20
    if large and like.device.type == "cpu" and like.dtype in (torch.float32, torch.float64):
        # NumPy asks the system for huge pages, which makes filling a large table several times faster.
        return torch.from_numpy(np.empty((rows, like.size(1)), f"f{like.element_size()}"))
    return like.new_empty(rows, like.size(1))
