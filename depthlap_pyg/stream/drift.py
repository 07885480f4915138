"""How far a stream's table has moved from a trained one, and whether its feed makes sense."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from ..inference import agreement, grown_table
from ..utils.sampling import FEWEST
from . import local
from .adjacency import NO_IDS
from .arrivals import Arrivals
from .state import State
from .surroundings import SAMPLED


def drift(state: State) -> float:
    """Return `NodeStream.drift`: the mean of the nodes' own shares, and what a broken feed adds."""
    if not state.num_present:
        return 0.0
    total = max(float(state.totals["drift"]), 0.0)  # Rounding may leave it just below 0.
    discord = state.discord_at.get(state.version)
    if discord is None:
        discord = _discord(state)
        state.discord_at = {state.version: discord}
    return total / state.num_present + discord


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def disagreement(state: State, batch: Arrivals, chosen: ndarray = NO_IDS) -> float:
    """Return how unlike each other the neighbours of a batch's new nodes and of the `chosen` nodes are.

    The figure is 0 if they always agree, about 1 if no more than strangers do, and NaN for too few nodes.
    """
    ids = np.concatenate([chosen, state.num_nodes + np.arange(batch.num_new)])
    if len(ids) < FEWEST:
        return math.nan
    task = local.task_of(state, batch, chosen, state.no_guesses)
    inputs = local.subgraph(state, task, ids, batch.listed(state.num_nodes, state.rated), SAMPLED)
    predictor = state.predictor.changed(nodes=state.lenient_rows)
    table = grown_table.read_table(predictor, replace(inputs, new_mask=torch.zeros_like(inputs.new)))
    return agreement.disagreement(predictor, table, inputs.edges, inputs.new)


def _discord(state: State) -> float:
    """Return the share of inferred nodes, times how far the latest ones' neighbours disagree beyond reason.

    Arrivals always agree somewhat less than trained nodes do. So their disagreement counts only from halfway
    between that of the trained nodes and 1, which is that of strangers.
    """
    inferred = state.having("inferred")
    nothing = Arrivals.none(state.num_nodes)
    latest = disagreement(state, nothing, inferred[-agreement.MOST_NODES :])
    if math.isnan(latest):
        return 0.0
    trained = np.flatnonzero((state.column("inferred") | state.column("removed")) == 0)
    step = len(trained) // agreement.MOST_NODES + 1
    usual = np.nan_to_num(disagreement(state, nothing, trained[::step]))
    excess = max(2 * latest - 1 - usual, 0.0)
    return float(excess * len(inferred) / (len(inferred) + len(trained)))
