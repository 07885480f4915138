"""Whether a batch suits the stream's model. These are the checks of `predict`, made before any change."""

import numpy as np
import torch

from ..data.edges import Edges
from ..data.graph import Graph
from ..inference.messages import Ratings, Relations
from ..inference.suitability import check_units
from ..utils.sampling import FEWEST
from .arrivals import Arrivals
from .state import State

_SAMPLE = 1000  # The edges whose weights stand for all.
_PLAINLY_THE_SAME_UNIT = 2  # The ratio of typical weights up to which a batch needs no closer look.


def check_batch(state: State, batch: Arrivals) -> None:
    """Let the model object to a batch's weights or ratings, and warn of relations that it never saw."""
    if state.averages:
        if batch.num_new >= FEWEST:
            _check_unit(state, batch)
        return
    messages = state.messages
    if isinstance(messages, Ratings):
        messages.warn_of_another_scale(torch.from_numpy(batch.weight))
    elif isinstance(messages, Relations):
        if batch.num_new >= FEWEST:
            _check_unit(state, batch)
        if not messages.seen.numpy().take(batch.relations, mode="clip").all():
            names = None if state.names is None else [*(state.names.relations or ()), *batch.relation_names]
            messages.warn_of_unseen(torch.from_numpy(batch.relations), names)


def _check_unit(state: State, batch: Arrivals) -> None:
    """Compare the batch's weights with those of `fit`, once repeats are added up and zeros are dropped."""
    weight = batch.weight if len(batch.weight) else None
    typical = 1.0 if weight is None else np.median(weight[:_SAMPLE])
    ratio = typical / state.predictor.recipe.edge_weight
    if batch.edges.shape[1] < FEWEST or 1 / _PLAINLY_THE_SAME_UNIT <= ratio <= _PLAINLY_THE_SAME_UNIT:
        return
    ids, places = np.unique(batch.edges.ravel(), return_inverse=True)
    edges = Edges.read(
        torch.from_numpy(places.reshape(2, -1)), None if weight is None else torch.from_numpy(weight)
    )
    check_units(state.predictor, [Graph.of(edges, len(ids), sort=False)])
