"""Ways to a linear map from a node's neighbours to its row, and the law for that row's length."""

import torch
from torch import Tensor

from ..inference.maps import BOTH, FIRST_ONLY, SECOND_ONLY, LinearMaps, blended
from ..inference.predictor import Predictor
from ..inference.space import POOLED, Space, is_constant
from ..linalg.regression import ridge, ridge_from_averaging, spectrum
from ..utils.sampling import FEWEST
from .examples import Examples

_WHITENING = 0.75  # Least squares has 1, and the mean 0. Few edges want less than 1.
_FLOOR = 0.1  # Under each eigenvalue, as a share of their mean.
_PRIOR_SHARE = 0.1  # Of a typical node's edges: what the nodes that share them count as.


def regressed(predictor: Predictor, examples: Examples, summed: bool = False) -> Predictor:
    """Ridge regression of rows on their means, or if `summed` on their sums, as in a factorised matrix."""
    weight, bias = _blank(predictor)
    s, inputs = bias.size(2), {BOTH: slice(0, 2), FIRST_ONLY: slice(0, 1), SECOND_ONLY: slice(1, 2)}
    for kind in _kinds(predictor):
        own = examples.of_kind(kind)
        evidence, center = own.evidence, predictor.encoded(predictor.space.centers[kind, None])
        target = predictor.encoded(own.rows) - center
        if summed:  # The length law multiplies by the edges again.
            edges = predictor.typical_edges(evidence)
            target = target * edges.median() / edges if len(edges) else target
        centers = center.repeat(1, 2)
        means = evidence.means() - centers
        present = torch.stack([evidence.first_mass[:, 0] > 0, predictor.has_second(evidence)], 1)
        for pattern, halves in inputs.items():
            rows, columns = present[:, halves].all(1), slice(halves.start * s, halves.stop * s)
            fitted = ridge_from_averaging(means[rows, columns], target[rows])
            weight[kind, pattern, columns], bias[kind, pattern] = fitted.weight, fitted(-centers[0, columns])
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias))


def corrected(predictor: Predictor, examples: Examples) -> Predictor:
    """For learned messages: what the mean message leaves, by one map for few edges and one for many."""
    weight, bias = _blank(predictor)
    halfway, same = bias.new_ones(len(bias)), torch.eye(bias.size(2), device=bias.device).repeat(2, 1)
    weight, bias = weight + same, bias - predictor.space.centers[:, None]
    for kind in _kinds(predictor):
        own = examples.of_kind(kind)
        own = own.where(own.evidence.first_mass[:, 0] > 0)
        if (distinct := len(own.ids.unique())) >= FEWEST:
            mass = own.evidence.first_mass[:, 0]
            halfway[kind] = mass.median()
            means = blended(own.evidence.means(), mass, predictor.has_second(own.evidence), halfway[kind])
            fitted = ridge(means, own.rows - means @ same.to(means), copies=len(means) / distinct)
            weight[kind, FIRST_ONLY] += fitted.weight
            bias[kind, FIRST_ONLY] += fitted.bias
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias, halfway=halfway))


def folded_in(predictor: Predictor, examples: Examples) -> Predictor:
    """For two sides: the row whose inner products single out the node's neighbours among the other side."""
    (weight, bias), centers = _blank(predictor), predictor.space.centers
    d, halfway = bias.size(2), centers.new_zeros(len(centers))
    for kind in (0, 1):
        own, other = examples.of_kind(kind), examples.of_kind(1 - kind)
        varies = (~is_constant(own.rows)).to(centers)
        whitening = inverse_power(other.rows, _WHITENING) * varies
        first, second = own.evidence.means().chunk(2, dim=1)
        size = (second * varies).norm() if second.any() else (own.rows - centers[kind]).norm()
        weight[kind, :, :d] = whitening * size / (first @ whitening).norm().clamp_min(1e-30)
        weight[kind, :, d:] = varies.diag()
        # Where no node of its own side has a row, a regression stands in for their mean.
        weight[kind, FIRST_ONLY, d:] = inverse_power(first, 1) @ (first.T @ second) * varies
        halfway[kind] = _PRIOR_SHARE * own.evidence.first_mass.median()
    weight[POOLED, :, :d] = torch.eye(d, device=centers.device)  # A node on neither side gets the mean.
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias, halfway=halfway))


def inverse_power(rows: Tensor, power: float) -> Tensor:
    """`rows.T @ rows` to the power `-power`, with a floor, on the span of the rows."""
    values, basis = spectrum(rows)
    return basis * (values + (_FLOOR * values.mean()).clamp_min(1e-30)) ** -power @ basis.T


def with_length_law(predictor: Predictor, examples: Examples, stretch: float | None) -> Predictor:
    """Regress a true row's length on its node's edges and on the inferred row's length, in logarithms."""
    space, law = predictor.space, predictor.length_law.clone()
    for kind in _kinds(predictor):
        own = examples.of_kind(kind)
        true = (own.rows - space.centers[kind]).norm(dim=1, keepdim=True) / space.lengths[kind]
        inferred = predictor.infer(own.evidence)[1].relative_length[:, None]
        lengths = torch.cat([true, predictor.typical_edges(own.evidence), inferred], 1)
        logs = lengths[(lengths > 0).all(1)].log()
        if len(logs) >= FEWEST:
            true, edges, inferred = logs.split(1, dim=1)
            if stretch is None:
                law[kind, 2] = (1 - ridge(logs[:, 1:], true).weight[1, 0]).clamp(0, 1)
            rest = ridge(edges, true - (1 - law[kind, 2]) * inferred)
            law[kind, 0], law[kind, 1] = rest.bias[0], rest.weight[0, 0]
    if predictor.maps is not None and predictor.maps.halfway is not None and predictor.messages.averages:
        # A row of doubtful direction must not outscore old ones. Beside a constant column, though, length
        # sets the balance of a row's own scores.
        law[:, 3] = predictor.maps.halfway / predictor.recipe.edge_weight * ~space.centers.any(1)
    return predictor.changed(space=Space(**space.state_dict() | {"length_law": law}))


def _kinds(predictor: Predictor) -> list[int]:
    """A node's side may be undecided, but its type never is."""
    kinds = list(range(len(predictor.space.centers) - 1))
    return kinds if predictor.recipe.num_types else [*kinds, POOLED]


def _blank(predictor: Predictor) -> tuple[Tensor, Tensor]:
    centers, s = predictor.space.centers, predictor.conv.channels
    return centers.new_zeros(len(centers), 3, 2 * s, s), centers.new_zeros(len(centers), 3, s)
