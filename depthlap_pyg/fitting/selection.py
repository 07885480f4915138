"""Choosing among the plain, linear and full models on held-out old nodes, and calibrating the choice.

Hiding an old node leaks: its neighbours' rows were trained with it present, so they predict it better than
they would a new node, and a richer model learns to exploit that. A richer model must therefore gain by a
wide margin, and eta, zeta and the weight of features are not simply set to what scores best.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.maps import LinearMaps
from ..inference.predictor import Predictor
from ..inference.prior import FeaturePrior
from ..inference.reader import Reader
from ..inference.space import Space
from . import start
from .holdout import FEWEST, Holdout, cosine, sample, sure_mean
from .settings import Settings
from .sides import find_sides
from .training import train
from .trust import survey

# Gains are in the mean cosine of held-out nodes to their true rows.
_LINEAR_RAMP = (0.08, 0.25)  # The linear map's share grows from 0 to 1 over these gains.
_ALIKE_RAMP = (0.15, 0.35)  # Over these cosines of the neighbours' mean, that share gives way to averaging.
_FULL_MARGIN = 0.1
_FEATURE_RAMP = (0.04, 0.2)  # Features count from 0 to 1 neighbour over these cosines of their own.
_FEATURE_MARGIN = 0.02  # What a weight above one neighbour must gain.
# Each penalty, and the gain that it must show. A light one wins small gains by learning rare words by heart.
_FEATURE_RIDGES = {0.3: 0.15, 3.0: 0.0, 30.0: 0.0}
_USUAL_RIDGE = 3.0
_REGRESSION_ROWS = 20_000


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    choices: dict[str, Any]
    scores: dict[str, float]


def fit(
    x: Tensor,
    graph: Graph,
    old: Tensor,
    trusted: Tensor | None,
    features: Features | None,
    node_type: Tensor | None,
    settings: Settings,
) -> Fitted:
    """`graph` has a node per row of `x`, and edges between old nodes only."""
    if settings.center_shift and features is not None and settings.feature_weight != 0:
        raise InputError("center_shift cannot go with features, which set the prior themselves. Drop one.")
    rng = np.random.default_rng(settings.seed)
    nodes, table, trust_isolated = survey(x, graph, old, trusted, settings, rng)
    if not torch.equal(table.known, old):
        graph = graph.among(table.known)
    search = _Search(nodes, replace(table, node_type=node_type), graph, settings, rng)
    search.try_linear()
    # Reported before training moves them, so that the same keywords give the same fit.
    eta, zeta = float(search.best.conv.eta_start[0]), float(search.best.conv.zeta_start[0])
    search.try_full()
    search.calibrate(None)
    ridge = None if features is None else search.add_features(features)
    shift = search.shift_center()
    best, recipe = search.best, search.best.recipe
    choices = {
        "variant": "full" if best.latent else "linear" if best.maps else "plain",
        "eta": eta,
        "zeta": zeta,
        "degree_power": start.degree_power(graph, settings),
        "center_shift": shift,
        "linear_share": recipe.linear_share,
        "neighbours_alike": recipe.neighbours_alike,
        "bipartite": nodes.side is not None,
        "unit_length": recipe.unit_length,
        "trust_isolated": trust_isolated,
        "feature_weight": recipe.feature_weight,
        "feature_ridge": ridge,
    }
    return Fitted(best, choices, search.scores)


class _Search:
    def __init__(
        self,
        nodes: FittedRows,
        table: OldRows,
        graph: Graph,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.table, self.graph, self.settings = table, graph, settings
        self.best = start.plain_predictor(nodes, table, graph, settings, rng)
        self.holdout = Holdout.draw(graph, table.known, rng)
        # A generator per stage, so that overriding one choice leaves the others' samples as they were.
        self.rng = dict(zip(("encoder", "linear", "full", "features", "variance"), rng.spawn(5), strict=True))
        self.scores: dict[str, float] = {}
        self.center = self.best.space.center(None)
        if settings.latent_dim not in (None, self.best.space.width):
            self.best = start.with_encoder(self.best, table, settings, self.rng["encoder"])

    def cosines(self, predictor: Predictor, table: OldRows, features: Features | None = None) -> Tensor:
        return self.holdout.cosines(predictor, table, self.center, features)

    def try_linear(self) -> None:
        settings, table, rng = self.settings, self.table, self.rng["linear"]
        forced = settings.variant == "linear" or settings.linear_share or settings.bipartite
        forced = bool(forced) or table.node_type is not None
        if table.node_type is not None and not settings.may_map:
            raise InputError("node_type needs the linear map. Drop variant='plain' or linear_share=0.")
        if not (settings.may_map and (forced or self.holdout.decides)):
            return
        seeks_sides = settings.bipartite is not False and table.node_type is None
        sides = find_sides(self.graph, table, rng) if seeks_sides else None
        if settings.bipartite and sides is None and table.node_type is None:
            raise InputError(
                "bipartite=True, but the old graph has no edges or an odd cycle. Pass node_type to name "
                "each node's side, or leave bipartite out."
            )
        table = table if sides is None else replace(table, side=sides[0])
        linear = self._with_maps(table, rng)
        share = 1.0 if settings.linear_share is None else settings.linear_share
        if self.holdout.decides:
            # Seen from its own side's centre, or knowing the side would score.
            self.center = linear.space.center(table.kind(self.holdout.ids))
            score = self.cosines(linear, table)
            likeness, differ = self._compare_neighbours(linear, table)
            if settings.neighbours_alike is None and differ:
                linear = start.with_second_order(linear, self.graph, settings, start.SECOND_ORDER_SHARE)
                linear = linear.changed(replace(linear.recipe, neighbours_alike=False))
                score = self.cosines(linear, table)
            self.scores["linear"] = float(score.mean())
            if not forced:
                plain = self.cosines(self.best, self.table)
                self.scores["plain"] = float(plain.mean())
                share = start.ramp(sure_mean(score - plain), _LINEAR_RAMP)
                # Where averaging works it keeps a node near its neighbours, which link scores rely on.
                share *= 1 - start.ramp(likeness, _ALIKE_RAMP) * (0.5 if differ else 1)
        if share > 0:
            self.best, self.table = linear.changed(replace(linear.recipe, linear_share=share)), table
            if sides is not None:
                self.best.nodes.side, self.best.nodes.side_rule = with_default(sides[0], 0), sides[1]

    def _compare_neighbours(self, linear: Predictor, table: OldRows) -> tuple[float, bool]:
        """The cosine of a row to its neighbours' mean, and whether those two steps away are more its kind."""
        ids = self.holdout.ids
        means, present = _means_around(linear, table, self.graph, ids)
        center = linear.encoded(linear.space.center(table.kind(ids)))
        truth = linear.encoded(table.rows(ids)) - center
        first, second = (cosine(half - center, truth) for half in means.chunk(2, dim=1))
        both = present.all(1)
        differ = table.side is not None or bool(first[both].mean() < second[both].mean() / 2)
        return float(first[present[:, 0]].mean()), differ

    def _with_maps(self, table: OldRows, rng: np.random.Generator) -> Predictor:
        num_types = None if table.node_type is None else int(table.node_type.max()) + 1
        num_kinds = num_types or (0 if table.side is None else 2)
        predictor = self.best
        if num_kinds:
            ids = sample(table.known, start.SAMPLE, rng)
            space = Space.of(table.rows(ids), table.kind(ids), num_kinds, self.settings.center)
            predictor = predictor.changed(space=space)
        table = table.hiding(self.holdout.ids)
        ids = sample(table.known, _REGRESSION_ROWS, rng)
        kind, (means, present) = table.kind(ids), _means_around(predictor, table, self.graph, ids)
        target = predictor.encoded(table.rows(ids) - predictor.space.center(kind))
        maps = LinearMaps.fit(means, present, target, kind, num_kinds)
        return predictor.changed(replace(predictor.recipe, linear_share=1.0, num_types=num_types), maps=maps)

    def try_full(self) -> None:
        settings, table, rng = self.settings, self.table, self.rng["full"]
        if settings.variant == "full":
            self.best, self.scores["steps"] = train(self.best, table, self.holdout, settings, rng)
            if self.holdout.decides:
                self.scores["full"] = float(self.cosines(self.best, table).mean())
        elif settings.variant == "auto" and self.holdout.decides:
            simpler = self.cosines(self.best, table)
            # The map may have been turned down for exploiting the leak; a network must not win by it.
            rival = max(float(simpler.mean()), self.scores.get("linear", -1))
            needed = rival - float(simpler.mean()) + _FULL_MARGIN
            if rival + _FULL_MARGIN >= 1:
                return

            def hopeless(predictor: Predictor, step: int) -> bool:
                gain = float((self.cosines(predictor, table) - simpler).mean())
                return gain < needed * min(1, (step - 10) / 100)

            full, steps = train(self.best, table, self.holdout, settings, rng, hopeless)
            score = self.cosines(full, table)
            self.scores |= {"full": float(score.mean()), "steps": steps}
            if sure_mean(score - simpler) > needed:
                self.best = full

    def add_features(self, features: Features) -> float | None:
        """Measure what the features are worth, and keep them if anything. Returns the ridge penalty."""
        table, weight, ridge = self.table, self.settings.feature_weight, self.settings.feature_ridge
        self.best.recipe = replace(self.best.recipe, num_features=features.width)
        ids = sample(table.known, _REGRESSION_ROWS, self.rng["features"])
        ids, held = ids[features.present(ids)], self.holdout.ids[features.present(self.holdout.ids)]
        others = ids[~torch.isin(ids, held)]
        if weight == 0 or len(others) == 0 or (weight is None and len(held) < FEWEST):
            return ridge

        def centered(ids: Tensor) -> Tensor:
            return table.rows(ids) - self.best.space.center(table.kind(ids))

        def regression(ids: Tensor, ridge: float) -> FeaturePrior:
            return FeaturePrior.fit(features, ids, centered(ids), ridge, self.best.backend)

        measures = len(held) >= FEWEST
        ridges = list(_FEATURE_RIDGES) if ridge is None and measures else [ridge or _USUAL_RIDGE]
        tried = {ridge: self.best.changed(prior=regression(others, ridge)) for ridge in ridges}
        ridge = ridges[0]
        if measures:
            # Without centring all rows share a direction, and guessing it must not count as worth.
            base = centered(others).mean(0)
            worth = {
                r: cosine(p.guess(features, held, table.dtype) - base, centered(held) - base)
                for r, p in tried.items()
            }
            ridge = max(worth, key=lambda r: float(worth[r].mean()) - _FEATURE_RIDGES.get(r, 0))
            self.scores["features"] = float(worth[ridge].mean())
        if weight is None:
            weight = self._feature_weight(
                tried[ridge], features, start.ramp(sure_mean(worth[ridge]), _FEATURE_RAMP)
            )
        if weight > 0:
            self.best = _with_feature_weight(tried[ridge], weight)
            self.calibrate(features)
            self.best.prior = regression(ids, ridge)
        return ridge

    def _feature_weight(self, predictor: Predictor, features: Features, least: float) -> float:
        """The leak favours the graph, so held-out nodes may raise the weight but never lower it."""
        if least == 0 or not self.holdout.decides:
            return least
        weight, score = least, self.cosines(_with_feature_weight(predictor, least), self.table, features)
        for _ in range(5):
            heavier = self.cosines(_with_feature_weight(predictor, 4 * weight), self.table, features)
            if sure_mean(heavier - score) <= _FEATURE_MARGIN:
                break
            weight, score = 4 * weight, heavier
        return weight

    def shift_center(self) -> float:
        """Returns `center_shift`. Maps, networks and the feature prior were fitted around the mean."""
        best, settings = self.best, self.settings
        if not settings.center or settings.center_shift == 0 or best.maps or best.latent or best.prior:
            return 0.0
        shift, way = start.center_shift(best, self.table, self.graph, settings)
        if shift:
            best.space.centers = best.space.centers + (shift * way).to(best.space.centers)
            self.calibrate(None)
        return shift

    def calibrate(self, features: Features | None) -> None:
        if not self.holdout.decides:
            return
        count, signals, errors = len(self.holdout.ids), [], []
        for holdout in (self.holdout, self.holdout.deepened(self.rng["variance"])):
            rows, uncertainty = self.best.infer(holdout.evidence(self.best, self.table, features))
            error = (rows - self.table.rows(holdout.hidden)).double().square().mean(1) / uncertainty.scale
            signals.append(uncertainty.signals()[:count])
            errors.append(error[:count])
        self.best.calibration.fit(features is not None, torch.cat(signals), torch.cat(errors))


def _with_feature_weight(predictor: Predictor, weight: float) -> Predictor:
    return predictor.changed(replace(predictor.recipe, feature_weight=weight))


def _means_around(predictor: Predictor, table: OldRows, graph: Graph, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Known nodes' first- and second-order means, without the node itself, and which of them exist."""
    region = Region.of(graph, ids)
    evidence = Reader(predictor, graph, OldRows(table.x, table.known, table.fit_id)).evidence(region)
    # What comes back to a node over two steps, out to a neighbour and home again.
    a = evidence.first.new_ones(len(region.nodes), 1) if evidence.a is None else evidence.a
    squares = region.rows.with_weight(region.rows.weights(table.dtype).square())
    own = predictor.backend.product(squares, a.square()) * a[: len(ids)]
    has_second = (evidence.second_mass > own * 1.001) & (predictor.conv.zeta_start[0] > 0)
    second, second_mass = evidence.second - own * predictor.states(table, ids), evidence.second_mass - own
    means = replace(evidence, second=second, second_mass=second_mass * has_second).means()
    return means, torch.cat([evidence.first_mass > 0, has_second], dim=1)
