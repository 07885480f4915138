"""The short list of models that `fit` chooses from, simplest first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.graph import Graph
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..inference.space import Space, is_constant
from ..utils.sampling import FEWEST, sample
from . import maps, start
from .examples import Examples
from .holdout import cosine
from .settings import Settings


class Candidate(NamedTuple):
    linear_map: str | None = None
    linear_share: float = 0.0
    length_law: bool = False


BY_ROWS = {
    "plain": Candidate(),
    "plain with length law": Candidate(length_law=True),
    "half linear": Candidate("mean", 0.5),
    "linear": Candidate("mean", 1.0),
    "linear with length law": Candidate("mean", 1.0, True),
    "sum": Candidate("sum", 1.0, True),
}
BY_EDGES = {"fold_in": Candidate("fold_in", 1.0, True)} | BY_ROWS
CORRECTIONS = {name: one for name, one in BY_ROWS.items() if one.linear_map != "sum"}


def allowed(candidates: dict[str, Candidate], settings: Settings, whole_map: bool) -> dict[str, Candidate]:
    """The candidates that the keywords leave. With `whole_map`, averaging has no share by default."""
    law = settings.length_law
    if law is None and (settings.stretch is not None or settings.variant == "full"):
        law = False
    kept: dict[str, Candidate] = {}
    for name, one in candidates.items():
        if one.linear_map is None:
            fits = not (whole_map or settings.must_map)
        else:
            fits = settings.may_map and settings.linear_map in (None, one.linear_map)
            only_whole = whole_map or settings.linear_share or settings.variant == "linear"
            fits = fits and not (only_whole and one.linear_share < 1)
            one = one._replace(linear_share=settings.linear_share or one.linear_share)
        if one.linear_map in (None, "mean"):
            one = one._replace(length_law=one.length_law if law is None else law)
        else:
            fits = fits and settings.may_fold_in
        if fits and one not in kept.values():
            kept[name] = one
    return kept


@dataclass
class Workshop:
    """Fits candidates on some examples. Those with a map know the nodes' kinds."""

    plain: Predictor
    table: OldRows
    graph: Graph
    settings: Settings
    examples: Examples

    def __post_init__(self) -> None:
        self._mapped: dict[str, Predictor] = {}

    def fitted(self, candidate: Candidate) -> Predictor:
        predictor, examples, name = self.plain, self.examples, candidate.linear_map
        if name is not None:
            if name not in self._mapped:
                self._mapped[name] = self._with_map(name)
            predictor = self._mapped[name]
            recipe = replace(predictor.recipe, linear_share=candidate.linear_share)
            predictor = predictor.changed(recipe)
        elif candidate.length_law and self.settings.eta is None:
            predictor = start.with_weaker_prior(predictor, self.settings)
        if candidate.length_law:
            predictor = maps.with_length_law(predictor, examples, self.settings.stretch)
        return predictor

    def _with_map(self, name: str) -> Predictor:
        predictor, settings = self.plain.changed(space=self._space(name != "mean")), self.settings
        if not predictor.messages.averages:
            rng = np.random.default_rng(self.settings.seed)
            few = Examples.with_few_edges(predictor, self.table, self.graph, self.examples.ids, rng)
            return maps.corrected(predictor, few)
        alike = settings.neighbours_alike
        if alike is None:
            alike = name == "mean" and self._neighbours_alike(predictor)
        if not alike:
            predictor = predictor.changed(
                replace(predictor.recipe, neighbours_alike=False), self._unlike.conv
            )
        if name == "fold_in":
            return maps.folded_in(predictor, self.examples)
        return maps.regressed(predictor, self.examples, summed=name == "sum")

    @cached_property
    def _unlike(self) -> Predictor:
        """Only two-step neighbours can tie new nodes together then, so they count however dense the graph."""
        return start.with_second_order(self.plain, self.graph, self.settings, start.SECOND_ORDER_SHARE)

    def _space(self, from_origin: bool) -> Space:
        table, num_types = self.table, self.plain.recipe.num_types
        num_kinds = num_types or (0 if table.side is None else 2)
        if table.side is None and not from_origin:
            return self.plain.space
        ids = sample(table.known, start.SAMPLE, np.random.default_rng(self.settings.seed))
        return Space.of(table.rows(ids), table.kind(ids), num_kinds, self.settings.center, from_origin)

    def _neighbours_alike(self, predictor: Predictor) -> bool:
        """Whether a node is at least half as like its neighbours as those two steps away."""
        evidence = self.examples.evidence
        center = predictor.encoded(predictor.space.center(evidence.kind))
        truth, both = predictor.encoded(self.examples.rows) - center, evidence.second_mass[:, 0] > 0
        first, second = (cosine(half - center, truth)[both].mean() for half in evidence.means().chunk(2, 1))
        return self.table.side is None and not (int(both.sum()) >= FEWEST and bool(first < second / 2))


def has_own_constants(examples: Examples) -> bool:
    """Whether a column is constant on one side alone. Averaging over the other side would spoil it."""
    sides = [rows for kind in (0, 1) if len(rows := examples.of_kind(kind).rows) >= FEWEST]
    return any(bool((is_constant(rows) & ~is_constant(examples.rows)).any()) for rows in sides)
