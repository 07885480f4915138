"""Each channel's message, by regression of a fact's one end on the other, and what that message is worth."""

import numpy as np
import torch
from torch import Tensor

from ..data.arcs import Arcs
from ..data.edges import Edges
from ..errors import InputError
from ..inference.facts import centered
from ..inference.fitted_rows import OldRows
from ..inference.messages.relations import Relations
from ..inference.predictor import Predictor
from ..linalg.regression import ridge
from .holdout import FEWEST, REGRESSION_ROWS, sample

MATRIX_NUMBERS = 2**28  # In all matrices together. Past that, the rarest channels share the pooled one.
_LEAST_WEIGHT = 1e-3  # So that a node whose facts all say nothing is still reached.


def fit_relations(predictor: Predictor, facts: Edges, table: OldRows, rng: np.random.Generator) -> Relations:
    """`facts` are between known nodes."""
    arcs = Arcs.into(facts, torch.arange(len(table.known), device=table.known.device), table.dtype)
    arcs = arcs[arcs.weight > 0]
    if not len(arcs):
        raise InputError("Relations are learned from facts between old nodes, and there are none. Add them.")

    def pairs(some: Arcs) -> tuple[Tensor, Tensor]:
        some = some[sample(some.weight > 0, REGRESSION_ROWS, rng)]
        return centered(predictor, table, some.sender), centered(predictor, table, some.receiver)

    inputs, target = pairs(arcs)
    pooled, counts, d = ridge(inputs, target), arcs.channel.bincount(), inputs.size(1)
    pooled_worth = _worth(pooled.error, target)
    common = counts.argsort(descending=True, stable=True)[: MATRIX_NUMBERS // d**2]
    common = common[counts[common] >= FEWEST]
    slot = counts.new_full((len(counts) + 1,), len(common))
    slot[common] = torch.arange(len(common), device=slot.device)
    matrices, bias = pooled.weight.repeat(len(common) + 1, 1, 1), pooled.bias.repeat(len(slot), 1)
    weight, start = bias.new_full((len(slot),), pooled_worth), 0
    for channel, count in zip(*arcs.runs, strict=True):
        inputs, target = pairs(arcs[start : start + count])
        start, rest = start + count, target - pooled(inputs)
        if slot[channel] < len(common):  # Fitting what the pooled map leaves shrinks towards it.
            own = ridge(inputs, rest)
            matrices[slot[channel]] += own.weight
            shift, error = own.bias, own.error
        else:
            shift = rest.sum(0) / (len(rest) + 1)
            error = float(rest.var(0).sum()) * (1 + 1 / count) if count > 1 else pooled.error
        bias[channel] += shift
        weight[channel] = (count * _worth(error, target) + FEWEST * pooled_worth) / (count + FEWEST)
    weight = weight.clamp_min(_LEAST_WEIGHT)
    seen = torch.nn.functional.pad(counts[::2] > 0, (0, 1))
    return Relations(
        matrices=matrices, slot=slot, bias=bias, weight=weight / weight[arcs.channel].mean(), seen=seen
    )


def _worth(error: float, target: Tensor) -> float:
    """The share of centred rows that a message with this expected error explains."""
    return max(0.0, 1 - error / max(float(target.square().sum(1).mean()), 1e-300))
