"""Algorithm 1 of the paper, with the fitted model's additions in brackets.

old rows -> h, a -> messages, summed over one and two steps -> (linear maps) -> (+ feature prior)
         -> posterior mean -> g -> (stretch, + centre)
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..data.region import Region
from ..linalg.backend import needs_gradient
from ..nn.conv import DepthLapConv
from ..nn.operator import Operator
from ..nn.precision import Proximity
from ..utils.pieces import in_pieces
from .calibration import Calibration
from .encoder import Encoder, Recipe
from .evidence import Evidence
from .fitted_rows import FittedRows
from .latent import Latent, Network
from .maps import LinearMaps
from .messages import LEARNED, NEIGHBOURS, Messages, Ratings, Reader, Relations
from .part import Part
from .prior import FeaturePrior
from .result import Uncertainty
from .space import Space, of_kind, stretch_factor

PARTS: dict[str, type[Part]] = {
    "space": Space,
    "nodes": FittedRows,
    "calibration": Calibration,
    "maps": LinearMaps,
    "latent": Latent,
    "network": Network,
    "prior": FeaturePrior,
    **LEARNED,
}


class Predictor(Encoder):
    calibration: Calibration
    maps: LinearMaps | None
    network: Network | None
    relations: Relations | None
    ratings: Ratings | None

    def __init__(self, recipe: Recipe, conv: DepthLapConv, **parts: nn.Module | None) -> None:
        super().__init__()
        self.recipe, self.conv = recipe, conv
        for name in PARTS:
            self.add_module(name, parts.get(name))

    @property
    def messages(self) -> Messages:
        return next((part for part in self._modules.values() if isinstance(part, Messages)), NEIGHBOURS)

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        return reader.with_guesses(self.messages.evidence(reader, region), region.unknown)

    def infer(
        self, evidence: Evidence, *, step: int | None = None, stretch: bool = True
    ) -> tuple[Tensor, Uncertainty]:
        """The unknown nodes' rows, and what their variance needs.

        To save memory, it can take `step` rows at a time. It then overwrites the evidence.
        """
        size = len(evidence.first)
        proximity = self.proximity(evidence)
        strength = proximity.pull(evidence.first_mass, evidence.second_mass)  # W_UO 1
        precision = self._precision(evidence, proximity, strength)

        def right_side(some: slice) -> Tensor:
            return self._right_side(evidence.rows(some), proximity, strength[some])

        z = evidence.solve(precision, in_pieces(right_side, size, step, evidence.first))
        lengths = []

        def finish(some: slice) -> Tensor:
            rows, length = self._rows(z[some], evidence.rows(some), stretch)
            lengths.append(length)
            return rows

        rows = in_pieces(finish, size, step)
        return rows, self._uncertainty(evidence, precision, torch.cat(lengths))

    def _precision(self, evidence: Evidence, proximity: Proximity, strength: Tensor) -> Operator:
        """M_UU, given the `strength` W_UO 1 with which known nodes hold each unknown one."""
        held = strength if evidence.has_guess is None else strength + self._feature_pull(evidence)
        if not self.recipe.neighbours_alike:
            proximity = replace(proximity, eta=torch.zeros_like(proximity.eta))
        return self.conv.precision(proximity, held)

    def _right_side(self, evidence: Evidence, proximity: Proximity, strength: Tensor) -> Tensor:
        """W_UO h for centred h, with the linear maps' share in place of averaging, and the features' pull."""
        kind = evidence.kind
        center = of_kind(self.encoded(self.space.centers.to(strength)), kind)
        rhs = proximity.pull(evidence.first, evidence.second).addcmul_(strength, center, value=-1)
        if self.maps is not None:
            rhs = rhs.lerp(strength * self.mapped(evidence), self.recipe.linear_share)
        if self.space.defaults is not None:
            rhs = torch.where(strength > 0, rhs, of_kind(self.encoded(self.space.defaults.to(rhs)), kind))
        if evidence.guess is not None:
            guess = self.encoded(self.at_typical_length(evidence.guess, kind))
            rhs = rhs + self._feature_pull(evidence) * guess
        return rhs

    def _rows(self, z: Tensor, evidence: Evidence, stretch: bool) -> tuple[Tensor, Tensor]:
        """The table's rows for centred states, and their relative lengths before the stretch. Uses up z."""
        centered, space, kind = self.decoded(z), self.space, evidence.kind
        length = self.lengths(centered) / space.length(kind).to(z)
        center = space.center(kind).to(z)
        if not stretch:
            return center + centered, length
        if space.length_law is None:
            factor = stretch_factor(length, self.recipe.stretch)
        else:
            factor = space.lawful_stretch(length, self.typical_edges(evidence), kind)
        out = None if needs_gradient(centered, center, factor) else centered
        return self.normalised(torch.addcmul(center, centered, factor, out=out)), length

    def has_second(self, evidence: Evidence) -> Tensor:
        """Which nodes have a second mean for the maps."""
        return (evidence.second_mass[:, 0] > 0) & (self.conv.zeta_start[0] > 0)

    def typical_edges(self, evidence: Evidence) -> Tensor:
        """How many typical edges to known nodes each node has, and at least 1."""
        return (self.column_mean(evidence.first_mass) / self.recipe.edge_weight).clamp_min(1)

    def _uncertainty(self, evidence: Evidence, precision: Operator, length: Tensor) -> Uncertainty:
        """Per-column parameters enter the variance by their mean; calibration absorbs the difference."""
        return Uncertainty(
            precision.map(lambda factor: self.column_mean(factor.detach())),
            (length if evidence.explained is None else evidence.explained)[:, 0].detach(),
            self._feature_pull(evidence)[:, 0],
            self.recipe.neighbour,
            self.calibration.factors[int(evidence.guess is not None)].to(length, copy=True),
            self.space.length(evidence.kind)[:, 0].to(length).square() / self.width,
            evidence.coupling,
        )

    def proximity(self, evidence: Evidence) -> Proximity:
        return self.conv.proximity(evidence.region, evidence.a, evidence.first.dtype)

    def _feature_pull(self, evidence: Evidence) -> Tensor:
        """What its features add to each unknown node's precision."""
        if evidence.has_guess is None:
            return evidence.first.new_zeros(len(evidence.first), 1)
        weight = self.recipe.feature_weight * self.recipe.neighbour
        return evidence.has_guess[:, None].to(evidence.first) * weight

    def at_typical_length(self, centered: Tensor, kind: Tensor | None) -> Tensor:
        return centered * stretch_factor(self.lengths(centered) / self.space.length(kind).to(centered))

    def normalised(self, rows: Tensor) -> Tensor:
        return rows / self.lengths(rows).clamp_min(1e-30) if self.recipe.unit_length else rows

    # Only `encoded` and the members from here to `width` mix columns, so `distributed` must override them.

    def mapped(self, evidence: Evidence) -> Tensor:
        assert self.maps is not None
        return self.maps(
            evidence.means(), evidence.first_mass[:, 0], self.has_second(evidence), evidence.kind
        )

    def decoded(self, z: Tensor) -> Tensor:
        return z if self.network is None else self.network(z)

    def lengths(self, rows: Tensor) -> Tensor:
        return torch.linalg.vector_norm(rows, dim=1, keepdim=True)

    def column_mean(self, factor: Tensor) -> Tensor:
        return factor.mean(1, keepdim=True) if self.per_column else factor

    def total(self, partial: Tensor) -> Tensor:
        """A sum over whole rows, from that over the columns at hand."""
        return partial

    @property
    def width(self) -> int:
        return self.space.width

    @property
    def length_law(self) -> Tensor:
        """The space's, or else the one that is the stretch alone."""
        space = self.space
        if space.length_law is not None:
            return space.length_law
        return space.centers.new_tensor([0, 0, self.recipe.stretch, 0]).repeat(len(space.centers), 1)

    @property
    def per_column(self) -> bool:
        return len(self.conv.eta_start) > 1

    def changed(
        self, recipe: Recipe | None = None, conv: DepthLapConv | None = None, **parts: nn.Module | None
    ) -> "Predictor":
        """A predictor that shares all other parts with this one."""
        kept = {name: getattr(self, name) for name in PARTS}
        return Predictor(recipe or self.recipe, conv or self.conv, **kept | parts)
