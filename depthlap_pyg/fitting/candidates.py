"""The short list of models that `fit` chooses from, simplest first, and how each is fitted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.graph import Graph
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..inference.space import Space, is_constant
from ..nn.conv import DepthLapConv
from ..utils.sampling import FEWEST, sample
from . import maps, start
from .examples import Examples
from .holdout import cosine
from .lengths import with_length_law
from .settings import Settings


class Candidate(NamedTuple):
    """A way to get a row from a node's neighbours. The fields are the keywords of `DepthLap` that name it."""

    linear_map: str | None = None
    linear_share: float = 0.0
    length_law: bool = False


PLAIN = Candidate()

# Those that are judged by how near they come to the true rows.
BY_ROWS = {
    "plain": PLAIN,
    "plain with length law": Candidate(length_law=True),
    "half linear": Candidate("mean", 0.5),
    "linear": Candidate("mean", 1.0),
    "linear with length law": Candidate("mean", 1.0, length_law=True),
    "sum": Candidate("sum", 1.0, length_law=True),
}
# Those for two sides, which are judged by how they rank the other side.
BY_EDGES = {"fold_in": Candidate("fold_in", 1.0, length_law=True)} | BY_ROWS
# Those for learned messages, as of relations, where a map only corrects the mean message.
CORRECTIONS = {name: one for name, one in BY_ROWS.items() if one.linear_map != "sum"}


def allowed(candidates: dict[str, Candidate], settings: Settings, whole_map: bool) -> dict[str, Candidate]:
    """Return the named candidates that the keywords in `settings` allow, with the values that those set.

    With `whole_map`, plain averaging is ruled out, and so is its share in a map unless a keyword sets one.
    """
    length_law = settings.length_law
    if length_law is None and (settings.stretch is not None or settings.variant == "full"):
        length_law = False

    kept: dict[str, Candidate] = {}
    for name, candidate in candidates.items():
        if not _is_allowed(candidate, settings, whole_map):
            continue
        if candidate.linear_map is not None and settings.linear_share:
            candidate = candidate._replace(linear_share=settings.linear_share)
        if length_law is not None and not _needs_length_law(candidate):
            candidate = candidate._replace(length_law=length_law)
        if candidate not in kept.values():
            kept[name] = candidate
    return kept


def _is_allowed(candidate: Candidate, settings: Settings, whole_map: bool) -> bool:
    """Whether the keywords in `settings`, and `whole_map`, leave room for the candidate's linear map."""
    if candidate.linear_map is None:
        return not (whole_map or settings.must_map)
    if not settings.may_map or settings.linear_map not in (None, candidate.linear_map):
        return False
    share_is_settled = whole_map or settings.linear_share or settings.variant == "linear"
    if share_is_settled and candidate.linear_share < 1:
        return False
    return settings.may_fold_in or not _needs_length_law(candidate)


def _needs_length_law(candidate: Candidate) -> bool:
    return candidate.linear_map in ("sum", "fold_in")


@dataclass
class CandidateFitter:
    """Fits candidates on one set of examples. Candidates with the same kind of map share its fit."""

    plain: Predictor  # The plain posterior, which every candidate starts from.
    table: OldRows
    graph: Graph
    settings: Settings
    examples: Examples

    def __post_init__(self) -> None:
        self._with_maps: dict[str, Predictor] = {}

    def fitted(self, candidate: Candidate) -> Predictor:
        """Return the predictor that `candidate` names, fitted on the examples."""
        predictor = self.plain
        linear_map = candidate.linear_map
        if linear_map is not None:
            if linear_map not in self._with_maps:
                self._with_maps[linear_map] = self._fit_map(linear_map)
            predictor = self._with_maps[linear_map]
            predictor = predictor.changed(replace(predictor.recipe, linear_share=candidate.linear_share))
        elif candidate.length_law and self.settings.eta is None:
            predictor = start.with_weaker_prior(predictor, self.settings)
        if candidate.length_law:
            predictor = with_length_law(predictor, self.examples, self.settings.stretch)
        return predictor

    def _fit_map(self, linear_map: str) -> Predictor:
        """Return the plain predictor with a "mean", "sum" or "fold_in" map for each kind of node."""
        predictor = self.plain.changed(space=self._space(from_origin=linear_map != "mean"))
        if not predictor.messages.averages:
            rng = np.random.default_rng(self.settings.seed)
            examples = Examples.with_few_edges(predictor, self.table, self.graph, self.examples.ids, rng)
            return maps.corrected(predictor, examples)

        neighbours_alike = self.settings.neighbours_alike
        if neighbours_alike is None:
            neighbours_alike = linear_map == "mean" and self._are_neighbours_alike(predictor)
        if not neighbours_alike:
            recipe = replace(predictor.recipe, neighbours_alike=False)
            predictor = predictor.changed(recipe, self._layer_for_unlike_neighbours)
        if linear_map == "fold_in":
            return maps.folded_in(predictor, self.examples)
        return maps.regressed(predictor, self.examples, summed=linear_map == "sum")

    @cached_property
    def _layer_for_unlike_neighbours(self) -> DepthLapConv:
        """A layer whose second order counts however dense the graph is, as nothing else ties new nodes."""
        return start.with_second_order(self.plain, self.graph, self.settings, start.SECOND_ORDER_SHARE).conv

    def _space(self, from_origin: bool) -> Space:
        """Return each kind's centre and typical length, measured from its mean or else `from_origin`."""
        table = self.table
        if table.side is None and not from_origin:
            return self.plain.space
        num_kinds = start.count_kinds(table, self.plain.recipe)
        ids = sample(table.known, start.SAMPLE, np.random.default_rng(self.settings.seed))
        return Space.of(table.rows(ids), table.kind(ids), num_kinds, self.settings.center, from_origin)

    def _are_neighbours_alike(self, predictor: Predictor) -> bool:
        """Whether a node is at least half as like its neighbours as it is like the nodes two steps away."""
        if self.table.side is not None:
            return False
        evidence = self.examples.evidence
        has_second = evidence.second_mass[:, 0] > 0
        if int(has_second.sum()) < FEWEST:
            return True
        center = predictor.encoded(predictor.space.center(evidence.kind))
        truth = predictor.encoded(self.examples.rows) - center
        first_mean, second_mean = evidence.means().chunk(2, 1)
        like_first = cosine(first_mean - center, truth)[has_second].mean()
        like_second = cosine(second_mean - center, truth)[has_second].mean()
        return bool(like_first >= like_second / 2)


def has_own_constants(examples: Examples) -> bool:
    """Whether a column is constant on one of two sides alone. Averaging over the other would spoil it."""
    varies_overall = ~is_constant(examples.rows)
    for side in (0, 1):
        rows = examples.of_kind(side).rows
        if len(rows) >= FEWEST and bool((is_constant(rows) & varies_overall).any()):
            return True
    return False
