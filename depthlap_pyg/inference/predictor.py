"""Algorithm 1 of the paper, with the fitted model's additions in brackets.

    old rows -> h, a -> messages, summed over one and two steps -> (linear maps) -> (+ feature prior)
             -> posterior mean -> g -> (stretch, + centre) -> (step back)

A row has d numbers. The posterior is over states of s numbers: h is an old node's state, a its weight, and g
the network from a state to a row. U are the n unknown nodes and O the known ones. W = eta B + zeta B B is
the proximity of two nodes, and M the precision matrix that is made from it.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ..data.region import Region
from ..linalg.backend import needs_gradient
from ..nn.conv import DepthLapConv
from ..nn.operator import Operator
from ..nn.precision import Proximity
from ..utils.pieces import in_pieces, joined, sliced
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
from .space import STRETCH_POWER, Space, of_kind, stretch_factor
from .step_back import StepBack

PARTS: dict[str, type[Part]] = {
    "space": Space,
    "nodes": FittedRows,
    "calibration": Calibration,
    "maps": LinearMaps,
    "latent": Latent,
    "network": Network,
    "prior": FeaturePrior,
    "step_back": StepBack,
    **LEARNED,
}


class Predictor(Encoder):
    """All that `fit` has learned: a recipe, a layer, and the `PARTS`, of which those not given are None."""

    calibration: Calibration
    maps: LinearMaps | None
    network: Network | None
    relations: Relations | None
    ratings: Ratings | None
    step_back: StepBack | None

    def __init__(self, recipe: Recipe, conv: DepthLapConv, **parts: nn.Module | None) -> None:
        super().__init__()
        self.recipe = recipe
        self.conv = conv
        for name in PARTS:
            self.add_module(name, parts.get(name))

    def changed(
        self, recipe: Recipe | None = None, conv: DepthLapConv | None = None, **parts: nn.Module | None
    ) -> "Predictor":
        """Return a predictor that has what is given, and shares everything else with this one."""
        own_parts = {name: getattr(self, name) for name in PARTS}
        return Predictor(recipe or self.recipe, conv or self.conv, **(own_parts | parts))

    @property
    def messages(self) -> Messages:
        """The kind of message that edges carry: a learned one if the model has it, or else neighbours."""
        for part in self._modules.values():
            if isinstance(part, Messages):
                return part
        return NEIGHBOURS

    @property
    def per_column(self) -> bool:
        """Whether each column has its own eta, zeta and a."""
        return len(self.conv.eta_start) > 1

    @property
    def length_law(self) -> Tensor:
        """The length law, [kinds + 1, 4]. A model that has none gets the one that only stretches."""
        space = self.space
        if space.length_law is not None:
            return space.length_law
        law = space.centers.new_zeros(len(space.centers), 4)
        law[:, STRETCH_POWER] = self.recipe.stretch
        return law

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        """Return what the known rows and the features in `reader` say about the unknown nodes of `region`."""
        from_edges = self.messages.evidence(reader, region)
        return reader.with_guesses(from_edges, region.unknown)

    def infer(
        self, evidence: Evidence, *, step: int | None = None, stretch: bool = True
    ) -> tuple[Tensor, Uncertainty]:
        """Return the rows, [n, d], of the nodes that `evidence` is about, and what their variance needs.

        With a `step`, the work before and after the solve takes so many rows at a time, to save memory, and
        `evidence.first` is overwritten. Without `stretch`, the rows keep the posterior mean's own length.
        """
        size = len(evidence.first)
        proximity = self.proximity(evidence)
        strength = proximity.pull(evidence.first_mass, evidence.second_mass)  # W_UO 1
        feature_pull = self._feature_pull(evidence)
        precision = self._precision(proximity, strength, feature_pull)

        def right_side(some: slice) -> Tensor:
            own_pull = None if feature_pull is None else sliced(feature_pull, some)
            return self._right_side(evidence.rows(some), proximity, sliced(strength, some), own_pull)

        states = evidence.solve(precision, in_pieces(right_side, size, step, out=evidence.first))
        relative_lengths = []

        def finished_rows(some: slice) -> Tensor:
            rows, relative_length = self._rows(sliced(states, some), evidence.rows(some), stretch)
            relative_lengths.append(relative_length)
            return rows

        rows = in_pieces(finished_rows, size, step)
        return rows, self._uncertainty(evidence, precision, joined(relative_lengths), feature_pull)

    def _feature_pull(self, evidence: Evidence) -> Tensor | None:
        """Return what its features add to each unknown node's precision, [n, 1]; None without features."""
        if evidence.has_guess is None:
            return None
        weight = self.recipe.feature_weight * self.recipe.neighbour
        return evidence.has_guess[:, None].to(evidence.first) * weight

    def _precision(self, proximity: Proximity, strength: Tensor, feature_pull: Tensor | None) -> Operator:
        """Return M_UU, for nodes that known ones hold with `strength`, W_UO 1, which is [n, 1 or s]."""
        held = strength if feature_pull is None else strength + feature_pull
        if not self.recipe.neighbours_alike:
            proximity = replace(proximity, eta=torch.zeros_like(proximity.eta))
        return self.conv.precision(proximity, held)

    def _right_side(
        self, evidence: Evidence, proximity: Proximity, strength: Tensor, feature_pull: Tensor | None
    ) -> Tensor:
        """Return the right side, [n, s], of the solve for centred states. At its plainest it is W_UO h.

        The linear maps take their share in place of that average, and features pull towards their guess.
        """
        kind = evidence.kind
        center = of_kind(self.encoded(self.space.centers.to(strength)), kind)
        rhs = proximity.pull(evidence.first, evidence.second)
        rhs.addcmul_(strength, center, value=-1)  # The evidence sums states that are not centred.
        if self.maps is not None:
            rhs = rhs.lerp(strength * self.mapped(evidence), self.recipe.linear_share)
        if self.space.defaults is not None:
            without_evidence = of_kind(self.encoded(self.space.defaults.to(rhs)), kind)
            rhs = torch.where(strength > 0, rhs, without_evidence)
        if evidence.guess is not None and feature_pull is not None:
            guess = self.encoded(self.at_typical_length(evidence.guess, kind))
            rhs = rhs + feature_pull * guess
        return rhs

    def _rows(self, states: Tensor, evidence: Evidence, stretch: bool) -> tuple[Tensor, Tensor]:
        """Turn centred `states`, [n, s], which may be overwritten, into rows of the table, [n, d].

        Also returns each row's distance from the centre before the stretch, over the typical one, as [n, 1].
        """
        space = self.space
        kind = evidence.kind
        centered = self.decoded(states)
        relative_length = self._relative_lengths(centered, kind)
        center = space.center(kind).to(states)
        if not stretch:
            return center + centered, relative_length
        if space.length_law is None:
            factor = stretch_factor(relative_length, self.recipe.stretch)
        else:
            factor = space.lawful_stretch(relative_length, self.typical_edges(evidence), kind)
        out = None if needs_gradient(centered, center, factor) else centered
        rows = torch.addcmul(center, centered, factor, out=out)
        return self._stepped_back(self.normalised(rows)), relative_length

    def _stepped_back(self, means: Tensor) -> Tensor:
        """Return where the posterior `means`, [n, d], stand in the table. Most models leave them in place."""
        return means if self.step_back is None else self.step_back(means, self.recipe.unit_length)

    def way_to_means(self) -> Callable[[Tensor], Tensor] | None:
        """Return a function that undoes `_stepped_back` as of now, or None if that does nothing."""
        if self.step_back is None:
            return None
        return partial(copy.deepcopy(self.step_back).undone, unit_length=self.recipe.unit_length)

    def _uncertainty(
        self, evidence: Evidence, precision: Operator, relative_length: Tensor, feature_pull: Tensor | None
    ) -> Uncertainty:
        """Put aside what the variance needs. Most callers never read it, so next to nothing is computed.

        The model's own tensors are copied, since they may be changed in place before it is read.
        """
        if self.per_column:  # The variance takes the columns' mean, and calibration absorbs the difference.
            precision = precision.map(lambda factor: self.column_mean(factor.detach()))
        return Uncertainty(
            precision=replace(precision),  # A copy, which does not hold on to what the solve has cached.
            support=relative_length if evidence.explained is None else evidence.explained,
            feature_pull=feature_pull,
            kind=evidence.kind,
            coupling=evidence.coupling,
            neighbour=self.recipe.neighbour,
            factors=self.calibration.factors.clone(),
            with_features=evidence.guess is not None,
            typical_lengths=self.space.lengths.clone(),
            width=self.width,
        )

    def has_second(self, evidence: Evidence) -> Tensor:
        """Return a mask, [n], of the nodes whose mean over two steps exists and counts."""
        return (evidence.second_mass[:, 0] > 0) & (self.conv.zeta_start[0] > 0)

    def typical_edges(self, evidence: Evidence) -> Tensor:
        """Return how many edges of typical weight each node has to known nodes, and at least 1, as [n, 1]."""
        edges = self.column_mean(evidence.first_mass)
        if self.recipe.edge_weight != 1:
            edges = edges / self.recipe.edge_weight
        return edges.clamp_min(1)

    def at_typical_length(self, centered: Tensor, kind: Tensor | None) -> Tensor:
        """Scale `centered` rows, [n, d], to the length that is typical of old rows of their `kind`, [n]."""
        return centered * stretch_factor(self._relative_lengths(centered, kind))

    def _relative_lengths(self, centered: Tensor, kind: Tensor | None) -> Tensor:
        """Return the lengths of `centered` rows, [n, d], over the typical one of their `kind`, as [n, 1]."""
        return self.lengths(centered) / self.space.length(kind).to(centered)

    def normalised(self, rows: Tensor) -> Tensor:
        """Scale `rows`, [n, d], to length 1 if the old rows have that length, and else return them."""
        if not self.recipe.unit_length:
            return rows
        return rows / self.lengths(rows).clamp_min(1e-30)

    # Only `encoded` and the members below mix or pick columns. `distributed` overrides them, for a process
    # that holds just some of the columns.

    def proximity(self, evidence: Evidence) -> Proximity:
        """Return W on the region of `evidence`."""
        return self.conv.proximity(evidence.region, evidence.a, evidence.first.dtype)

    def mapped(self, evidence: Evidence) -> Tensor:
        """Return the centred states, [n, s], that the linear maps make of the means in `evidence`."""
        assert self.maps is not None
        mass = evidence.first_mass[:, 0]
        return self.maps(evidence.means(), mass, self.has_second(evidence), evidence.kind)

    def decoded(self, z: Tensor) -> Tensor:
        """Apply g, which turns centred states `z`, [n, s], into centred rows, [n, d]."""
        return z if self.network is None else self.network(z)

    def lengths(self, rows: Tensor) -> Tensor:
        """Return the length of each of the `rows`, [n, d], as [n, 1]."""
        return torch.linalg.vector_norm(rows, dim=1, keepdim=True)

    def column_mean(self, factor: Tensor) -> Tensor:
        """Return the mean over the columns of `factor`, [n, 1 or s], as [n, 1]."""
        return factor.mean(1, keepdim=True) if self.per_column else factor

    def total(self, partial: Tensor) -> Tensor:
        """Complete a `partial` sum over this process's columns. A single process has them all already."""
        return partial

    @property
    def width(self) -> int:
        """The number of the whole table's columns."""
        return self.space.width
