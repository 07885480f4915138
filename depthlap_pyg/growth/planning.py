"""What is to move a model's new rows: its loss, like nodes that teach by its score, both, or nothing."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..models.depthlap import DepthLap, settings_of
from ..models.refining import ranked_links
from ..refining import linking, stand_ins
from ..refining.rows import Links, Loss, Rows, Score
from .reading import EdgeType, Job
from .scoring import Functions


@dataclass(frozen=True)
class Plan:
    """How the new rows are to be refined. The fields are those of a `Refiner`."""

    links: list[Links] = field(default_factory=list)
    loss: Loss | None = None
    is_taught: bool = False


@dataclass(frozen=True)
class Planner:
    """Looks at what a model gives, and at how its scores fit the old edges.

    Attributes:
        job: The model and its graph.
        functions: The model's loss and scores.
        fitter: The `DepthLap` that inferred the new rows. For a model that ranks facts it may not be fitted.
        rows: The rows of all nodes.
        known: Which of those are evidence, [nodes].
        rng: Draws the edges on which a score is tried.
    """

    job: Job
    functions: Functions
    fitter: DepthLap
    rows: Rows
    known: Tensor
    rng: np.random.Generator

    def plan(self) -> Plan:
        loss = self.functions.loss
        if self.job.ranks_facts:
            return Plan([self._facts()], loss)

        scores = self.functions.scores or self._score_of_one_table()
        squared_error = self._squared_error(scores)
        if squared_error is not None:
            return Plan(loss=loss or squared_error)
        if self.fitter.choices["ratings"]:  # A low rating is no edge to rank high.
            return Plan(loss=loss)
        if not scores:
            links = self._ranked_by_inner_products()
            return Plan(links, loss, is_taught=bool(links))

        links = [self._links(key, score) for key, score in scores.items()]
        links = [some for some in links if linking.has_teachers(some, self.known)]
        # Among nodes of one kind, neighbours say more than like nodes do, and a loss hears them.
        if loss is not None and all(len(some.asking_ends) == 2 for some in links):
            return Plan(links, loss)
        return Plan(links, is_taught=bool(links))

    @property
    def _takes_part(self) -> Tensor:
        """The nodes that have a trained row or get a new one, [nodes]."""
        return self.known | self.job.gets_a_row

    def _facts(self) -> Links:
        edges = self.job.graph.edges
        ids = torch.arange(edges.index.size(1), device=self.known.device)
        can_be = self._takes_part.expand(2, -1)
        return Links(
            ids, edges.index, can_be, self.functions.scores[None], edges.relation, asking_ends=(0, 1)
        )

    def _score_of_one_table(self) -> dict[EdgeType | None, Score]:
        """The usual score where users and items share a table and a bias, which no inner product adds up."""
        layout = self.job.layout
        is_bias = layout.is_bias(self.job.graph)
        is_recommender = self.fitter.choices["ratings"] or self.fitter.choices["refine"]
        if is_bias is None or not is_recommender or not layout.description.ranks_by_rows:
            return {}
        if self.functions.loss is not None:  # Only a score that the caller gave may replace the loss.
            return {}
        return {None: stand_ins.with_biases(self.rows, layout.units(self.job.graph), is_bias)}

    def _squared_error(self, scores: dict[EdgeType | None, Score]) -> Loss | None:
        """The loss of the one score among `scores`, if it predicts the numbers on its edges."""
        edges = self.job.graph.edges
        if edges.weight is None or len(scores) != 1:
            return None
        ((key, score),) = scores.items()
        rated = self._links(key, score, are_ratings=True)
        return stand_ins.squared_error(rated, edges.index.size(1), self.known, self.rng)

    def _links(self, key: EdgeType | None, score: Score, are_ratings: bool = False) -> Links:
        """The edges of one type, or all for None, with their `score`."""
        edges = self.job.graph.edges
        places = range(edges.index.size(1)) if key is None else self.job.places_by_type[key]
        ids = torch.arange(places.start, places.stop, device=self.known.device)
        source_block, target_block = self.job.blocks_of(key)
        can_be = self.known.new_zeros(2, len(self.known))
        can_be[0, source_block.rows] = True
        can_be[1, target_block.rows] = True
        has_one_kind = source_block is target_block
        if has_one_kind:  # Users and items may share a table.
            sides = linking.sides_of(edges.where(ids), None, len(self.known))
            if sides is not None:
                can_be = sides
                has_one_kind = False
        links = linking.between(edges, ids, can_be & self._takes_part, score, are_ratings)
        if not has_one_kind:
            return links
        return replace(links, asking_ends=(0, 1), is_mutual=linking.is_symmetric(links, self.known, self.rng))

    def _ranked_by_inner_products(self) -> list[Links]:
        """The edges that the rows' inner products were trained to rank."""
        if not self.job.layout.description.ranks_by_rows or not settings_of(self.fitter).refine:
            return []
        if self.fitter.choices["refine"]:
            graph = self.job.graph
            sides = linking.sides_of(graph.edges, graph.node_type, graph.num_nodes)
            return [] if sides is None else ranked_links(graph.edges, sides, self.rows, self.known)
        if self.fitter.relation_names is None:
            return []

        # With several types of edge, `fit` does not look at ranks.
        found: list[Links] = []
        for key in self.job.edges_by_type:
            source_block, target_block = self.job.blocks_of(key)
            if source_block is target_block or source_block.columns != target_block.columns:
                continue
            links = self._links(key, self.rows.inner_products)
            if any(_are_reverses(links, earlier) for earlier in found):
                continue
            if linking.has_teachers(links, self.known) and linking.ranks_old_edges(
                links, self.known, self.rng
            ):
                found.append(links)
        return found


def _are_reverses(one: Links, other: Links) -> bool:
    """Whether two types of edge seem to list the same pairs, each from its own end."""
    return len(one.ids) == len(other.ids) and torch.equal(one.can_be.flip(0), other.can_be)
