"""The half of a fitted model that reads old rows. Messages are made from what it gives."""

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
    unit_length: bool
    trust_zero_rows: bool
    neighbour: float  # eta times a typical edge weight: what one neighbour adds to a node's precision.
    neighbours_alike: bool = True  # If not, an edge between two unknown nodes does not pull them together.
    linear_share: float = 0.0
    feature_weight: float = 0.0  # In neighbours.
    num_features: int | None = None
    num_types: int | None = None
    edge_weight: float = 1.0  # A typical one.


class Encoder(nn.Module):
    recipe: Recipe
    conv: DepthLapConv
    space: Space
    nodes: FittedRows
    latent: Latent | None
    prior: FeaturePrior | None

    def centered(self, table: OldRows, ids: Tensor) -> Tensor:
        return table.rows(ids).sub_(self.space.center(table.kind(ids)).to(table.dtype))

    def node_weights(self, fit_id: Tensor, dtype: torch.dtype) -> Tensor | None:
        """a, or None if it is 1 everywhere."""
        a = None if self.nodes.weight is None else self.nodes.weight[fit_id, None]
        undamped = None if self.latent is None else self.latent.undamped(fit_id)
        a = a if undamped is None else times(a, undamped)
        return None if a is None else a.to(dtype)

    def states(self, table: OldRows, ids: Tensor) -> Tensor:
        """h of known nodes."""
        h = self.encoded(table.rows(ids))
        return h if self.latent is None else self.latent.shifted(h, table.fit_id[ids])

    def guess(self, features: Features, ids: Tensor, dtype: torch.dtype) -> Tensor:
        """The centred rows that the features suggest, before any stretch."""
        assert self.prior is not None
        return self.prior(features, ids, dtype, self.backend)

    def encoded(self, rows: Tensor) -> Tensor:
        return rows if self.latent is None else self.latent.encode(rows)

    @property
    def backend(self) -> Backend:
        return self.conv.backend_on(self.space.centers.device)
