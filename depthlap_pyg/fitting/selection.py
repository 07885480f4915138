"""`fit`: try a short list of candidates on held-out old nodes, and refit the simplest that none beats."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs
from ..errors import InputError
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.predictor import Predictor
from . import candidates, start
from .candidates import BY_EDGES, BY_ROWS, WITH_RELATIONS, Candidate, Workshop
from .examples import Examples
from .features import fit_features
from .holdout import REGRESSION_ROWS, Holdout, sample
from .losses import EdgeLoss, RowLoss, beats, margin, simplest
from .settings import Settings
from .sides import are_two_sides, find_sides, stand_ins
from .training import train
from .trust import survey

_EXPLAINED = 1 / 3  # Below this loss on rows, nothing of another kind is tried.


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    choices: dict[str, Any]
    scores: dict[str, float]


def fit(inputs: Inputs, settings: Settings) -> Fitted:
    if settings.center_shift and inputs.features is not None and settings.feature_weight != 0:
        raise InputError("center_shift cannot go with features, which set the prior themselves. Drop one.")
    if inputs.node_type is not None and not settings.may_map:
        raise InputError("node_type needs the linear map. Drop variant='plain' or linear_share=0.")
    if inputs.edges.relation is not None and (name := settings.against_relations):
        raise InputError(f"{name}={getattr(settings, name)!r} cannot go with edge_type. Drop one.")
    rng, graph = np.random.default_rng(settings.seed), Graph.of(inputs.edges.detached(), inputs.num_nodes)
    x, old, trusted, invented = _table(inputs, graph, settings)
    graph = graph if bool(old.all()) else graph.among(old)
    graph, old = graph.first(len(x)), old[: len(x)]
    nodes, table, trust_isolated = survey(x, graph, old, trusted, settings, rng)
    if not torch.equal(table.known, old):
        graph = graph.among(table.known)
    if len(invented) and settings.linear_map is None and settings.variant != "full":
        settings = replace(settings, linear_map="fold_in")
    search = _Search(nodes, replace(table, node_type=inputs.node_type), graph, settings, rng)
    choices = search.run(inputs.features)
    nodes.signature[invented] = torch.nan
    return Fitted(search.best, choices | {"trust_isolated": trust_isolated}, search.scores)


def _table(inputs: Inputs, graph: Graph, settings: Settings) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """The rows, the old and the trusted nodes, with stand-ins for a side that has no table; and their ids."""
    x, old, trusted = inputs.x.detach(), ~inputs.new, inputs.trusted
    if inputs.node_type is None or graph.facts is not None:
        return x, old, trusted, old.new_zeros(0, dtype=torch.long)
    backend = start.layer(settings, 1, 1, 0, x).backend_on(x.device)
    ids, rows = stand_ins(x, graph, old, inputs.node_type, backend)
    if len(ids):
        more = len(old) - len(x)
        x = torch.nn.functional.pad(x.to(rows), (0, 0, 0, more)).index_copy(0, ids, rows)
        old = old.index_fill(0, ids, True)
        if trusted is not None:
            trusted = torch.nn.functional.pad(trusted, (0, more)).index_fill(0, ids, True)
    return x, old, trusted, ids


class _Search:
    def __init__(
        self, nodes: FittedRows, table: OldRows, graph: Graph, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.table, self.graph, self.settings = table, graph, settings
        self.best = start.plain_predictor(nodes, table, graph, settings, rng)
        self.holdout = Holdout.draw(graph, table.known, rng)
        # A generator per stage, so that overriding one choice leaves the others' samples as they were.
        stages = ("encoder", "linear", "full", "features", "variance", "sides", "edges")
        self.rng = dict(zip(stages, rng.spawn(len(stages)), strict=True))
        self.scores: dict[str, float] = {}
        if settings.latent_dim not in (None, self.best.space.width):
            self.best = start.with_encoder(self.best, table, settings, self.rng["encoder"])

    def run(self, features: Features | None) -> dict[str, Any]:
        """Leaves the model in `best`, and returns the keywords that make it."""
        settings, sides = self.settings, self.find_sides()
        table = self.table if sides is None else replace(self.table, side=sides[0])
        candidate, refitted = self.choose(table)
        if sides is not None and candidate.linear_map is not None:
            self.table = table
            self.best.nodes.side, self.best.nodes.side_rule = with_default(sides[0], 0), sides[1]
        # Reported before training moves them, so that the same keywords give the same fit.
        eta, zeta = float(self.best.conv.eta_start[0]), float(self.best.conv.zeta_start[0])
        if settings.center_shift:
            way = start.way_to_averages(self.best, table, self.graph)
            self.best.space.centers = self.best.space.centers + settings.center_shift * way
        if settings.variant == "full":
            self.best, self.scores["steps"] = train(
                self.best, self.table, self.holdout, settings, self.rng["full"]
            )
            if self.holdout.decides:
                self.scores["full"] = 1 - float(
                    RowLoss(self.holdout, self.table, self.best)(self.best).mean()
                )
        self.calibrate(None)
        ridge = None if features is None else self.add_features(features)
        if refitted is not None and self.best.latent is None:
            self.best = self.best.changed(maps=refitted.maps, space=refitted.space)
        best, recipe = self.best, self.best.recipe
        return {
            "variant": "full" if best.latent else "linear" if best.maps else "plain",
            "eta": eta,
            "zeta": zeta,
            "degree_power": start.degree_power(self.graph, settings),
            "center_shift": settings.center_shift or 0.0,
            **candidate._asdict(),
            "neighbours_alike": recipe.neighbours_alike,
            "bipartite": best.nodes.side is not None,
            "unit_length": recipe.unit_length,
            "feature_weight": recipe.feature_weight,
            "feature_ridge": ridge,
        }

    def find_sides(self) -> tuple[Tensor, Tensor] | None:
        settings = self.settings
        if settings.bipartite is False or self.table.node_type is not None or not settings.may_map:
            return None
        sides = None if self.graph.facts else find_sides(self.graph, self.table, self.rng["sides"])
        if settings.bipartite and sides is None:
            raise InputError(
                "bipartite=True, but the old graph has no edges or an odd cycle. Pass node_type to name "
                "each node's side, or leave bipartite out."
            )
        return sides

    def choose(self, table: OldRows) -> tuple[Candidate, Predictor | None]:
        """Leaves the winner in `best`, fitted without the held-out nodes. Returns it fitted on all, too."""
        settings, graph, holdout, plain = self.settings, self.graph, self.holdout, self.best
        two_sided = are_two_sides(graph, table) and graph.facts is None
        typed = table.node_type is not None or (graph.facts is not None and settings.may_map)
        if settings.linear_map == "fold_in" and not two_sided:
            raise InputError(
                "linear_map='fold_in' needs two sides, with every edge from one to the other. Leave it out."
            )
        listed = WITH_RELATIONS if graph.facts else BY_EDGES if settings.linear_map == "fold_in" else BY_ROWS
        listed = candidates.allowed(listed, settings, typed)
        if list(listed.values()) == [Candidate()]:
            return Candidate(), None
        ids = sample(table.known & (graph.rowptr.diff() > 0), REGRESSION_ROWS, self.rng["linear"])
        examples = Examples.of(plain, table, graph, ids)
        whole_map = typed or (two_sided and settings.may_map and candidates.has_own_constants(examples))
        if whole_map and not typed:
            listed = candidates.allowed(listed, settings, whole_map)
        everyone = Workshop(plain, table, graph, settings, examples)
        others = replace(everyone, examples=examples.where(~torch.isin(ids, holdout.ids)))
        name = next(iter(listed))
        if holdout.decides:
            by_rows = RowLoss(holdout, table, plain)
            loss: Callable[[Predictor], Tensor] = by_rows
            if two_sided and settings.may_map and float(by_rows(plain).mean()) > _EXPLAINED:
                by_edges = EdgeLoss(holdout, table, plain, self.rng["edges"])
                if by_edges.applies():
                    listed, loss = candidates.allowed(BY_EDGES, settings, whole_map), by_edges
            losses = {name: loss(others.fitted(one)) for name, one in listed.items()}
            self.scores |= {name: 1 - float(values.mean()) for name, values in losses.items()}
            name = simplest(losses)
            if (
                loss is by_rows
                and settings.variant == "auto"
                and (first := self.try_network(others, listed, losses, by_rows))
            ):
                return first, None
        self.best = others.fitted(listed[name])
        return listed[name], everyone.fitted(listed[name])

    def try_network(
        self, workshop: Workshop, listed: dict[str, Candidate], losses: dict[str, Tensor], loss: RowLoss
    ) -> Candidate | None:
        """Train the full model where nothing simpler explains the rows. If it wins, returns its start."""
        rival = min(losses.values(), key=lambda values: float(values.mean()))
        starts = {name: values for name, values in losses.items() if not listed[name].length_law}
        if float(rival.mean()) < _EXPLAINED or not starts or self.graph.facts is not None:
            return None

        def hopeless(predictor: Predictor, step: int) -> bool:
            behind = float((rival - loss(predictor)).mean()) < margin(rival) * min(1, (step - 10) / 100)
            return (
                behind and float(rival.mean()) < 1
            )  # Where all else is no better than a guess, it gets time.

        candidate = listed[simplest(starts)]
        full, steps = train(
            workshop.fitted(candidate), loss.table, self.holdout, self.settings, self.rng["full"], hopeless
        )
        self.scores |= {"full": 1 - float((values := loss(full)).mean()), "steps": steps}
        if not beats(values, rival):
            return None
        self.best = full
        return candidate

    def add_features(self, features: Features) -> float | None:
        """Returns the ridge penalty."""
        loss = RowLoss(self.holdout, self.table, self.best)
        found = fit_features(self.best, features, loss, self.settings, self.rng["features"])
        self.best = found.held_out
        if found.score is not None:
            self.scores["features"] = found.score
        if found.prior is not None:
            self.calibrate(features)
            self.best.prior = found.prior
        return found.ridge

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
