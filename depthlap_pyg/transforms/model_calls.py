"""Fitting and calling a model on a `FlatGraph`."""

from typing import Any

from torch import Tensor

from ..errors import InputError, NotFittedError, rows_named_by
from ..inference.result import Prediction
from ..models.depthlap import DepthLap
from ..utils import checks
from . import relations
from .flat_graph import FlatGraph


def checked_model(model: Any) -> DepthLap | None:
    if not isinstance(model, DepthLap | None):
        raise InputError(
            f"model must be a DepthLap or None, but is {checks.describe(model)}. "
            "Read a saved model with DepthLap.load, and take a transform's from its .model."
        )
    return model


def fitted_width(model: DepthLap | None) -> int | None:
    return None if model is None or model.predictor is None else model.predictor.width


def model_ids(model: DepthLap, flat: FlatGraph, num_types: int) -> Tensor | None:
    if not model.is_fitted:
        raise NotFittedError(
            "The model is not fitted. Call EmbedNewNodes(model).fit(data) or model.fit first."
        )
    return flat.model_ids(num_types, model.nodes_per_type)


def fitted(model: DepthLap, flat: FlatGraph) -> DepthLap:
    nodes, (edges, names) = flat.nodes, relations.for_fit(flat, model)
    types = {"node_type": nodes.node_type, "edge_type": edges.relation}
    with rows_named_by(flat.row_name):
        model.fit(nodes.x, edges.index, edges.weight, nodes.new_mask, features=nodes.features, **types)
    model.relation_names = names
    return model


def predicted(
    model: DepthLap, flat: FlatGraph, n_id: Tensor | None = None, only_new: bool = False
) -> Prediction:
    nodes, edges = flat.nodes, relations.for_prediction(flat, model)
    types = {"node_type": nodes.node_type, "edge_type": edges.relation}
    given: dict[str, Any] = {"features": nodes.features, "n_id": n_id, "only_new": only_new} | types
    with rows_named_by(flat.row_name):
        return model.predict(nodes.x, edges.index, edges.weight, nodes.new_mask, **given)
