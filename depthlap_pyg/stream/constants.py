"""A fitted model as plain arrays, for the kernels that predict a few nodes without calling torch."""

from dataclasses import fields
from typing import NamedTuple

import torch
from numpy import ndarray
from torch import Tensor

from ..inference.predictor import Predictor
from ..inference.prior import FeaturePrior

# All that the kernels either compute with or can do without. A model with more goes through its own code.
_KNOWN_TENSORS = {
    "conv": {"eta_start", "zeta_start", "eta_log_gain", "zeta_log_gain"},
    "space": {"centers", "lengths", "length_law", "defaults"},
    "nodes": {"probe", "tolerance", "signature", "trusted", "weight", "side", "side_rule"},
    "calibration": {"factors"},
    "maps": {"weight", "bias", "halfway"},
    "latent": {"slot", "shift", "damping", "encoder", "unit"},
    "network": {"decoder", "inner", "inner_bias", "outer", "outer_bias", "unit"},
    "prior": {"column_scale", "column_mean", "weight", "bias"},
    "step_back": {"size", "inward", "center", "planes", "angles"},
}
_KNOWN_FIELDS = {
    "edge_weight",
    "feature_weight",
    "linear_share",
    "neighbour",
    "neighbours_alike",
    "num_features",
    "num_types",
    "stretch",
    "trust_zero_rows",
    "unit_length",
}


def kernels_know(predictor: Predictor) -> bool:
    """Return whether the kernels know every part, tensor and setting of a model, apart from its messages.

    A field of the recipe counts once it leaves its default.
    """
    for field in fields(predictor.recipe):
        if field.name not in _KNOWN_FIELDS and getattr(predictor.recipe, field.name) != field.default:
            return False
    for name, part in predictor.named_children():
        if part is predictor.messages:  # `local` applies those.
            continue
        if name not in _KNOWN_TENSORS or not _KNOWN_TENSORS[name].issuperset(part.state_dict()):
            return False
    return True


class Constants(NamedTuple):
    """A predictor's tensors as arrays. Those of a part that it lacks are empty.

    A row has d columns and a state s. `kinds` counts the node types or sides, and a last kind for all nodes.
    """

    eta: ndarray  # [s] The weight of an edge.
    zeta: ndarray  # [s] The weight of a shared neighbour.
    centers: ndarray  # [kinds, d] The prior means.
    encoded_centers: ndarray  # [kinds, s] The prior means as states.
    defaults: ndarray  # [kinds, s] The centred state of a node without evidence, where that is not 0.
    lengths: ndarray  # [kinds] The typical length of a centred row.
    length_law: ndarray  # [kinds, 4] How an inferred row is stretched.
    factors: ndarray  # [2, signals] The variance curve without features, and with them.
    map_weight: ndarray  # [kinds, 3, 2 s, s] The linear maps, for both orders and for either alone.
    map_bias: ndarray  # [kinds, 3, s]
    halfway: ndarray  # [kinds] The mass at which the maps count both orders alike.
    encoder: ndarray  # [d, s] From a row to a state.
    decoder: ndarray  # [s, d] From a state to a row.
    inner: ndarray  # [s + 1, hidden] The network's first layer, with its bias last, in the table's units.
    outer: ndarray  # [hidden + 1, d] Its second layer, likewise.
    step_directions: ndarray  # [k, d] Those in which a row stands back: inward, or two for each plane.
    step_center: ndarray  # [d] Where a step inward leads.
    step_angles: ndarray  # [planes, d] From a row to its angles in a step aside, blind to the planes.
    step_size: float
    neighbour: float  # What one typical neighbour adds to a node's precision.
    linear_share: float  # How far the maps replace averaging, from 0 to 1.
    feature_pull: float  # What its features add to a node's precision.
    per_column: bool  # Whether each column has its own eta, zeta and node weights.
    has_types: bool
    has_sides: bool
    neighbours_alike: bool  # Whether an edge between two unknown nodes pulls them together.
    edge_weight: float  # The weight of a typical edge.
    unit_length: bool  # Whether new rows are scaled to length 1.

    @classmethod
    def of(cls, predictor: Predictor, dtype: torch.dtype) -> "Constants":
        def array(values: Tensor | None, dims: int = 2) -> ndarray:
            """An empty stand-in has the same `dims`, so that one compiled kernel serves all models."""
            if values is None:
                values = torch.empty([0] * dims, device="cpu")
            return as_array(values, dtype)

        conv = predictor.conv
        recipe = predictor.recipe
        space = predictor.space
        maps = predictor.maps
        network = predictor.network
        inner = None
        outer = None
        if network is not None and network.inner is not None and network.outer is not None:
            inner = _with_bias(network.inner / network.unit, network.inner_bias)
            outer = _with_bias(network.outer, network.outer_bias) * network.unit
        step = predictor.step_back
        directions = None if step is None else step.inward
        angles = None
        if step is not None and step.planes is not None and step.angles is not None:
            directions = step.planes
            angles = (step.angles - step.planes.T @ (step.planes @ step.angles)).T
        return cls(
            eta=array(conv.eta.expand(conv.channels)),
            zeta=array(conv.zeta.expand(conv.channels)),
            centers=array(space.centers),
            encoded_centers=array(predictor.encoded(space.centers.to(dtype))),
            defaults=array(None if space.defaults is None else predictor.encoded(space.defaults.to(dtype))),
            lengths=array(space.lengths),
            length_law=array(predictor.length_law),
            factors=array(predictor.calibration.factors),
            map_weight=array(None if maps is None else maps.weight, dims=4),
            map_bias=array(None if maps is None else maps.bias, dims=3),
            halfway=array(None if maps is None else maps.halfway, dims=1),
            encoder=array(None if predictor.latent is None else predictor.latent.encoder),
            decoder=array(None if network is None else network.decoder),
            inner=array(inner),
            outer=array(outer),
            step_directions=array(directions),
            step_center=array(None if step is None else step.center, dims=1),
            step_angles=array(angles),
            step_size=0.0 if step is None else float(step.size),
            neighbour=float(recipe.neighbour),
            linear_share=float(recipe.linear_share),
            feature_pull=float(recipe.feature_weight * recipe.neighbour),
            per_column=predictor.per_column,
            has_types=recipe.num_types is not None,
            has_sides=predictor.nodes.side is not None,
            neighbours_alike=bool(recipe.neighbours_alike),
            edge_weight=float(recipe.edge_weight),
            unit_length=bool(recipe.unit_length),
        )


class Regression(NamedTuple):
    """The model's regression from a node's F features to its row of d columns, as arrays."""

    scale: ndarray  # [F] Each feature's factor.
    mean: ndarray  # [F], or empty for counts, which are not centred but scaled to length 1.
    weight: ndarray  # [F, d]
    bias: ndarray  # [d]

    @classmethod
    def of(cls, prior: FeaturePrior, dtype: torch.dtype) -> "Regression":
        mean = prior.column_scale[:0] if prior.column_mean is None else prior.column_mean
        return cls(
            scale=as_array(prior.column_scale, torch.float64),
            mean=as_array(mean, torch.float64),
            weight=as_array(prior.weight, dtype),
            bias=as_array(prior.bias, dtype),
        )


def as_array(values: Tensor, dtype: torch.dtype) -> ndarray:
    """Return a tensor on the CPU as a contiguous array of this dtype, which may share its memory."""
    return values.detach().to(dtype).contiguous().numpy()


def _with_bias(weight: Tensor, bias: Tensor | None) -> Tensor:
    last_row = weight.new_zeros(1, weight.size(1)) if bias is None else bias[None]
    return torch.cat([weight, last_row])
