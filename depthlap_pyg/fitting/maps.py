"""Three ways to fit a linear map from a node's neighbours to its row.

Each returns the predictor that it was given with `maps` added. A map reads a node's first-order mean (of its
neighbours) and its second-order mean (of theirs) side by side.
"""

import torch
from torch import Tensor

from ..inference.maps import BOTH, FIRST_ONLY, NUM_PATTERNS, SECOND_ONLY, LinearMaps, blended
from ..inference.predictor import Predictor
from ..inference.space import POOLED, is_constant
from ..linalg.regression import ridge, ridge_from_averaging, spectrum
from ..utils.sampling import FEWEST
from .examples import Examples

_WHITENING = 0.75  # Least squares has 1, and the mean 0. Few edges want less than 1.
_FLOOR = 0.1  # Under each eigenvalue, as a share of their mean.
_PRIOR_SHARE = 0.1  # Of a typical node's edges: what the nodes that share them count as.


def regressed(predictor: Predictor, examples: Examples, summed: bool = False) -> Predictor:
    """Return `predictor` with maps that are ridge regressions of the examples' rows on two means.

    Those are the mean of a node's neighbours and that of the nodes two steps away. Each kind of node gets a
    regression on both, and one on each alone.
    With `summed`, a row is taken to grow with its node's number of edges, as in a factorised matrix.
    """
    weight, bias = _zero_maps(predictor)
    width = predictor.conv.channels
    for kind in kinds_to_fit(predictor):
        own = examples.of_kind(kind)
        center = predictor.encoded(predictor.space.centers[kind, None])
        target = predictor.encoded(own.rows) - center
        if summed and len(target):  # The length law multiplies by the edges again.
            num_edges = predictor.typical_edges(own.evidence)
            target = target * num_edges.median() / num_edges

        both_centers = center.repeat(1, 2)
        means = own.evidence.means() - both_centers
        has_first = own.evidence.first_mass[:, 0] > 0
        has_second = predictor.has_second(own.evidence)
        for pattern, rows, columns in (
            (BOTH, has_first & has_second, slice(0, 2 * width)),
            (FIRST_ONLY, has_first, slice(0, width)),
            (SECOND_ONLY, has_second, slice(width, 2 * width)),
        ):
            regression = ridge_from_averaging(means[rows, columns], target[rows])
            weight[kind, pattern, columns] = regression.weight
            # The regression read centred means, and the map will read them as they are.
            bias[kind, pattern] = regression(-both_centers[0, columns])
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias))


def corrected(predictor: Predictor, examples: Examples) -> Predictor:
    """For learned messages, as of relations: regress what a node's mean message misses of its row.

    There is no second order then. The map's two halves serve nodes with many edges and with few.
    """
    weight, bias = _zero_maps(predictor)
    halfway = bias.new_ones(len(bias))
    # Uncorrected, the map adds its two halves up, which gives the mean message, and centres that.
    add_halves = torch.eye(predictor.conv.channels, device=bias.device).repeat(2, 1)
    weight = weight + add_halves
    bias = bias - predictor.space.centers[:, None]
    for kind in kinds_to_fit(predictor):
        own = examples.of_kind(kind)
        own = own.where(own.evidence.first_mass[:, 0] > 0)
        num_nodes = len(own.ids.unique())
        if num_nodes < FEWEST:
            continue
        mass = own.evidence.first_mass[:, 0]
        halfway[kind] = mass.median()
        means = blended(own.evidence.means(), mass, predictor.has_second(own.evidence), halfway[kind])
        missed = own.rows - means @ add_halves.to(means)
        regression = ridge(means, missed, copies=len(means) / num_nodes)
        weight[kind, FIRST_ONLY] += regression.weight
        bias[kind, FIRST_ONLY] += regression.bias
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias, halfway=halfway))


def folded_in(predictor: Predictor, examples: Examples) -> Predictor:
    """For two sides: map to the row whose inner products single out a node's neighbours on the other side.

    That is the neighbours' mean, whitened by the other side's rows. The second mean, which is of nodes on
    the node's own side, steadies it while the edges are few.
    """
    weight, bias = _zero_maps(predictor)
    centers = predictor.space.centers
    width = predictor.conv.channels
    halfway = centers.new_zeros(len(centers))
    for side in (0, 1):
        own = examples.of_kind(side)
        opposite = examples.of_kind(1 - side)
        varies = (~is_constant(own.rows)).to(centers)  # A constant column comes from the centre alone.
        whitening = inverse_power(opposite.rows, _WHITENING) * varies
        first, second = own.evidence.means().chunk(2, dim=1)

        # The two halves are blended, so the first is scaled to the size of the second.
        wanted_size = (second * varies).norm() if second.any() else (own.rows - centers[side]).norm()
        whitened_size = (first @ whitening).norm().clamp_min(1e-30)
        weight[side, :, :width] = whitening * wanted_size / whitened_size
        weight[side, :, width:] = varies.diag()
        # Where no node of its own side has a row, a regression stands in for their mean.
        weight[side, FIRST_ONLY, width:] = inverse_power(first, 1) @ (first.T @ second) * varies
        halfway[side] = _PRIOR_SHARE * own.evidence.first_mass.median()
    # A node on neither side gets its neighbours' mean.
    weight[POOLED, :, :width] = torch.eye(width, device=centers.device)
    return predictor.changed(maps=LinearMaps(weight=weight, bias=bias, halfway=halfway))


def inverse_power(rows: Tensor, power: float) -> Tensor:
    """For `rows` of [n, d], return `rows.T @ rows` to the power `-power`, as [d, d].

    The eigenvalues are raised by a floor first, and directions that the rows do not span get 0.
    """
    values, basis = spectrum(rows)
    floor = (_FLOOR * values.mean()).clamp_min(1e-30)
    return basis * (values + floor) ** -power @ basis.T


def kinds_to_fit(predictor: Predictor) -> list[int]:
    """Return the kinds of node that need a fit of their own: each type or side, and perhaps all together.

    A new node's side may be undecided, and it then gets the pooled fit. Its type never is.
    """
    kinds = list(range(len(predictor.space.centers) - 1))
    return kinds if predictor.recipe.num_types else [*kinds, POOLED]


def _zero_maps(predictor: Predictor) -> tuple[Tensor, Tensor]:
    """Return zeros for the weight, [kinds + 1, 3, 2 s, s], and the bias, [kinds + 1, 3, s], of the maps."""
    centers = predictor.space.centers
    width = predictor.conv.channels
    weight = centers.new_zeros(len(centers), NUM_PATTERNS, 2 * width, width)
    bias = centers.new_zeros(len(centers), NUM_PATTERNS, width)
    return weight, bias
