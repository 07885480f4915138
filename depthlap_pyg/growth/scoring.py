"""What a model says of edges: the arguments `loss` and `score`, or its class's, in the graph's numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor
from torch_geometric.data import HeteroData

from ..errors import InputError
from ..refining import stand_ins
from ..refining.rows import Loss, Score
from ..utils import checks
from .objective import checked_loss, checked_score
from .reading import EdgeType, Job


@dataclass(frozen=True)
class Functions:
    """The model's loss and scores, checked. They take edges and nodes by their ids in `Job.graph`.

    Attributes:
        loss: The caller's, or else that of the model's class.
        scores: The same for scores, by edge type. Without node types the key is None.
        given: The caller's own functions.
    """

    loss: Loss | None
    scores: dict[EdgeType | None, Score]
    given: list[object]

    @property
    def run_users_code(self) -> bool:
        return self.loss is not None or bool(self.scores)

    @classmethod
    def read(cls, job: Job, loss: Any, score: Any, takes_types: bool) -> "Functions":
        """Check the arguments `loss` and `score`. The first gets ids by edge type if it `takes_types`."""
        description = job.layout.description
        device = job.layout.device
        if loss is not None and not callable(loss):
            raise InputError(f"loss must be a function of edges' ids, but is {checks.describe(loss)}.")
        by_type = _scores_by_type(job, score)
        given = [*by_type.values(), *([] if loss is None else [loss])]

        scores = {key: _on_graph_ids(job, key, function) for key, function in by_type.items()}
        if not scores and description.score is not None:
            scores = {None: checked_score(partial(description.score, job.data), device)}
        if loss is None and description.loss is not None:
            loss = partial(description.loss, job.data)
            takes_types = isinstance(job.data, HeteroData)
        if loss is not None:
            loss = checked_loss(partial(_by_edge_type, job, loss) if takes_types else loss, device)
        elif scores and job.has_facts:
            loss = stand_ins.softmax_loss(scores[None], job.graph.edges.index, job.graph.num_nodes)
        return cls(loss, scores, given)


def _scores_by_type(job: Job, score: Any) -> dict[EdgeType | None, Callable[..., Tensor]]:
    """Check the argument `score`, and return its functions by edge type, or under None if there is none."""
    if score is None:
        return {}
    if job.has_facts:
        raise InputError(
            "score takes a source and a target, so it cannot tell the relations of edge_type apart. Pass "
            "loss, or describe the model's class with grow.register."
        )
    edge_types = list(job.edges_by_type)
    if not isinstance(score, Mapping):
        if len({frozenset(key[::2]) for key in edge_types}) > 1:
            raise InputError(f"score must be a dict by edge type, such as {{{edge_types[0]}: function}}.")
        score = {edge_types[0] if edge_types else None: score}
    for key, function in score.items():
        is_known = key in edge_types if edge_types else key is None
        if not is_known:
            remedy = f"Its edge types are {edge_types}." if edge_types else "Pass the function alone."
            raise InputError(f"score has the key {key!r}, which is no edge type of the graph. {remedy}")
        if not callable(function):
            raise InputError(
                f"score must be a function of source ids and target ids, but is {checks.describe(function)}."
            )
    return dict(score)


def _on_graph_ids(job: Job, key: EdgeType | None, function: Callable[..., Tensor]) -> Score:
    """The caller's score for one edge type, whose ids count within each node type, as a `Score`."""
    source_block, target_block = job.blocks_of(key)

    def score(_edges: Tensor, source: Tensor, target: Tensor) -> Tensor:
        return function(source - source_block.rows.start, target - target_block.rows.start)

    return checked_score(score, job.layout.device)


def _by_edge_type(job: Job, loss: Callable[[Any], Tensor], ids: Tensor) -> Tensor:
    """The `loss` on the graph's edges `ids`, which it takes as a dict of places within each edge type."""
    return loss(
        {
            key: ids[(ids >= own.start) & (ids < own.stop)] - own.start
            for key, own in job.places_by_type.items()
        }
    )
