"""Fitting the length law, for tables in which the length of a row means something."""

import torch

from ..inference.predictor import Predictor
from ..inference.space import DOUBT, EDGE_POWER, LOG_FACTOR, STRETCH_POWER, Space
from ..linalg.regression import ridge
from ..utils.sampling import FEWEST
from .examples import Examples
from .maps import kinds_to_fit


def with_length_law(predictor: Predictor, examples: Examples, stretch: float | None) -> Predictor:
    """Return `predictor` with a law that gives an inferred row the length of like examples' true rows.

    For each kind of node, the true length is regressed on the number of edges and on the inferred length,
    all in logarithms. A `stretch` that is given fixes the part of the inferred length.
    """
    space = predictor.space
    law = predictor.length_law.clone()
    for kind in kinds_to_fit(predictor):
        own = examples.of_kind(kind)
        true_length = (own.rows - space.centers[kind]).norm(dim=1, keepdim=True) / space.lengths[kind]
        _, uncertainty = predictor.infer(own.evidence)
        num_edges = predictor.typical_edges(own.evidence)
        sizes = torch.cat([true_length, num_edges, uncertainty.relative_length[:, None]], 1)
        logs = sizes[(sizes > 0).all(1)].log()
        if len(logs) < FEWEST:
            continue
        log_true, log_edges, log_inferred = logs.split(1, dim=1)
        if stretch is None:
            _, power_of_inferred = ridge(torch.cat([log_edges, log_inferred], 1), log_true).weight[:, 0]
            law[kind, STRETCH_POWER] = (1 - power_of_inferred).clamp(0, 1)
        log_stretched = (1 - law[kind, STRETCH_POWER]) * log_inferred
        rest = ridge(log_edges, log_true - log_stretched)
        law[kind, LOG_FACTOR] = rest.bias[0]
        law[kind, EDGE_POWER] = rest.weight[0, 0]

    maps = predictor.maps
    if maps is not None and maps.halfway is not None and predictor.messages.averages:
        # This is a fold-in. A row of doubtful direction must not outscore old ones, so it is shortened.
        # Beside a constant column, though, length sets the balance of a row's own scores.
        has_constant_column = space.centers.any(1)
        law[:, DOUBT] = maps.halfway / predictor.recipe.edge_weight * ~has_constant_column
    return predictor.changed(space=Space(**space.state_dict() | {"length_law": law}))
