"""Whether a batch suits the stream's model: the checks of `predict` and `embed`, made before any change."""

import numpy as np
import torch
from numpy import ndarray

from ..data.edges import Edges
from ..data.graph import Graph
from ..fitting.likeness import MOST_NODES, links_strangers
from ..inference.fitted_rows import UNSEEN, OldRows
from ..inference.messages import Ratings, Relations
from ..inference.suitability import check_units
from ..models.depthlap import usual_likeness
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
        messages.check_scale(torch.from_numpy(batch.weight))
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


def is_misnumbered(state: State, edges: ndarray, ids: ndarray) -> bool:
    """Return whether nodes that share a neighbour in a batch are hardly more alike than strangers.

    That is the mark of edges in another numbering. `edges` is [2, E], with places in `ids`, which has the
    stream's id of each node or -1.
    """
    # Nodes from all over the stream show how alike strangers are.
    others = np.arange(0, state.num_nodes, state.num_nodes // MOST_NODES + 1)
    ids = np.concatenate([ids, others])
    stored = ids.clip(min=0)
    nodes = state.nodes(stored)
    is_evidence = (ids >= 0) & (nodes["known"] > 0) & (nodes["removed"] == 0)
    table = OldRows(
        x=state.rows(stored),
        known=torch.from_numpy(is_evidence),
        fit_id=torch.full((len(ids),), UNSEEN, device="cpu"),
        node_type=torch.from_numpy(nodes["type"].astype(np.int64)) if state.num_types else None,
    )
    return links_strangers(torch.from_numpy(edges), table, usual_likeness(state.model))
