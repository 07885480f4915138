"""The half of a fitted model that reads old rows. Messages are made from what it gives.

A row has d numbers. A node sends its state h, of s numbers, times its weight a.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..data.features import Features
from ..linalg import Backend
from ..linalg.backend import times
from ..nn.conv import DepthLapConv
from .fitted_rows import FittedRows, OldRows
from .latent import Latent
from .prior import FeaturePrior
from .space import Space


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What prediction needs besides tensors. It is stored, so a saved model does not follow new defaults."""

    stretch: float  # A classifier reads a short row as doubt. 0 leaves lengths, and 1 makes them typical.
    unit_length: bool  # Whether new rows are scaled to length 1.
    trust_zero_rows: bool  # Whether an old row of zeros is evidence.
    neighbour: float  # eta times a typical edge weight: what one neighbour adds to a node's precision.
    neighbours_alike: bool = True  # If not, an edge between two unknown nodes does not pull them together.
    linear_share: float = 0.0  # How far the linear maps replace averaging, from 0 to 1.
    feature_weight: float = 0.0  # How many neighbours a node's features count as.
    num_features: int | None = None  # None if `fit` had no features.
    num_types: int | None = None  # None if `fit` had no node types.
    edge_weight: float = 1.0  # The weight of a typical edge in `fit`.


class Encoder(nn.Module):
    """The parts of a fitted model that turn old rows into states and weights, and features into guesses."""

    recipe: Recipe
    conv: DepthLapConv
    space: Space
    nodes: FittedRows
    latent: Latent | None
    prior: FeaturePrior | None

    @property
    def backend(self) -> Backend:
        """The layer's way of taking sparse products, on the model's device."""
        return self.conv.backend_on(self.space.centers.device)

    def centered(self, table: OldRows, ids: Tensor) -> Tensor:
        """Return the rows of the known nodes `ids`, [n], less the centre of their kind, as [n, d]."""
        center = self.space.center(table.kind(ids)).to(table.dtype)
        return table.rows(ids).sub_(center)

    def encoded(self, rows: Tensor) -> Tensor:
        """Return the states, [n, s], that `rows`, [n, d], have before any training."""
        return rows if self.latent is None else self.latent.encode(rows)

    def states(self, table: OldRows, ids: Tensor) -> Tensor:
        """Return the states h, [n, s], of the known nodes `ids`, [n], with what training has added."""
        h = self.encoded(table.rows(ids))
        return h if self.latent is None else self.latent.shifted(h, table.fit_id[ids])

    @property
    def has_node_weights(self) -> bool:
        """Whether any node's weight a can be other than 1."""
        are_learned = self.latent is not None and self.latent.damping is not None
        return are_learned or self.nodes.weight is not None

    def node_weights(self, fit_id: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Return the weights a, [n, 1 or s], of the nodes that had the rows `fit_id`, [n], in `fit`.

        A `fit_id` of -1 has the weight 1. Returns None if all nodes have.
        """
        a = None if self.nodes.weight is None else self.nodes.weight[fit_id, None]
        undamped = None if self.latent is None else self.latent.undamped(fit_id)
        if undamped is not None:
            a = times(a, undamped)
        return None if a is None else a.to(dtype)

    def guess(self, features: Features, ids: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the centred rows, [n, d], that their features suggest for the nodes `ids`, [n]."""
        assert self.prior is not None
        return self.prior(features, ids, dtype, self.backend)
