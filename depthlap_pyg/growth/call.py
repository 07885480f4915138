"""`grow`: read the model and the graph, resize, infer the new rows, refine them, and hand the model over."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..data.embedded_graph import Block
from ..errors import InputError, reworded
from ..fitting.old_edges import check_has_old_edges
from ..models.depthlap import DepthLap
from ..nn.embedding import DepthLapEmbedding
from ..reading.arguments import Arguments
from ..reading.graphs import has_node_types
from ..utils import checks
from ..utils.waits import marked
from . import describing, reading
from .change import Change, changing
from .description import tables_of
from .embedding import grow_embedding
from .reading import Job
from .refinement import Filled, Wishes, fill
from .resizing import assign
from .result import Growth
from .scoring import Functions


def grow(
    model: Any,
    edge_index: Any,
    edge_weight: Any = None,
    edge_type: Tensor | None = None,
    num_nodes: Any = None,
    new_mask: Any = None,
    optimizer: Any = None,
    *,
    loss: Callable[[Any], Tensor] | None = None,
    score: Any = None,
    refresh: Any = None,
    refine_steps: int | None = None,
    features: Any = None,
    depthlap: DepthLap | None = None,
    seed: int = 0,
    progress: bool | None = None,
    force: bool = False,
) -> Growth:
    """Give a trained model rows for a grown graph's new nodes, in place. Old rows stay bit for bit.

    If it fails, the model and the optimiser are as they were.

    Args:
        model: A module, which may be compiled or in `DistributedDataParallel`. Every tensor in it that has a
            row for each node grows, with the attributes that count nodes. Or those tensors themselves: an
            embedding or a parameter, a list of them, or a dict of those by node type. `Tables` describes a
            class for which neither will do.
        edge_index: The whole grown graph, in any form that `DepthLap.predict` takes. A `Data`'s attributes
            stand in for the keywords. With node types it is a `HeteroData` or a dict by edge type, and
            `edge_weight`, `num_nodes`, `new_mask` and `features` are dicts by type too. A type
            without a table gets none, and passes evidence on between its neighbours.
        edge_weight: One weight or rating per edge.
        edge_type: Each edge's relation, which makes it a directed fact. A relation that the model lacks
            gets a row too.
        num_nodes: The number of nodes, where the last ones have no edges.
        new_mask: The new nodes among the grown ids. The old rows go to the other ids, in order. By default,
            the new nodes are the ids past the model's rows. A mask that is as long as the table marks spare
            rows, which are filled in place.
        optimizer: The optimiser that trains the tables, or a list of them. The call is refused if its state
            cannot grow. One that is left out grows too if it can, and else refuses its next step.
        loss: From some edges' places in `edge_index`, or a dict of them by edge type, to the mean loss on
            those edges, as in training. It refines the new rows. Models of facts bring their own.
        score: From source ids and target ids of one shape to the model's score for each pair, or a dict of
            such functions by edge type, whose ids count within each node type. It refines the new rows of a
            recommender in place of `loss`. By default it is the inner product, plus any biases.
        refresh: Rows to infer again as if their nodes were new, as ids or a mask, or a dict of those by node
            type. All other old rows stay bit for bit.
        refine_steps: How many steps to refine for. By default held-out new edges choose. With 0, the rows
            are those of `DepthLap.predict`.
        features: A row for each node, as for `DepthLap.fit`.
        depthlap: A `DepthLap` whose keywords to fit with. It is not changed.
        seed: Fixes every random draw, those that `loss` takes from torch, NumPy or `random` too.
        progress: Show bars. None shows them on a terminal only.
        force: Go on even if the table's rows do not seem to belong to the graph's nodes, or the graph has
            hardly any old edges.

    Example:
        >>> embedding = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0, 0.0], [0.9, 0.2], [0.0, 1.0]]))
        >>> growth = grow(embedding, torch.tensor([[0, 1, 3], [1, 2, 0]]))
        >>> embedding.num_embeddings, growth.new_mask.tolist()
        (4, [False, False, False, True])
    """
    arguments = Arguments(
        model, edge_index, edge_weight, new_mask, features, num_nodes=num_nodes, edge_type=edge_type
    )
    with reworded({"x": "the table"}), changing(model) as change, change.on_all_ranks():
        known = describing.known_model(model, change.parts)
        if isinstance(known, DepthLapEmbedding):
            not_for_it = (edge_type, loss, score, refresh, refine_steps, features, depthlap)
            if any(value is not None for value in not_for_it):
                raise InputError(
                    "A DepthLapEmbedding takes only a graph, its weights, its nodes and an optimizer."
                )
            return grow_embedding(change, known, arguments, optimizer)

        seed = checks.count("seed", seed, 0)
        fitter = _fitter(depthlap, seed, progress)
        job = reading.read(arguments, known, change.parts, optimizer, refresh)
        functions = Functions.read(job, loss, score, has_node_types(edge_index))
        steps = None if refine_steps is None else checks.count("refine_steps", refine_steps, 0)
        if not force:
            check_has_old_edges(job.graph, "pass force=True")
            reading.check_alignment(job, fitter)

        grown = _resize(change, job, known)
        filled = fill(change, job, functions, Wishes(fitter, depthlap is None, steps, seed, progress))
        _hand_over(change, job)
        return _result(job, filled, grown)


grow.register = tables_of.register  # type: ignore[attr-defined]


def _fitter(depthlap: DepthLap | None, seed: int, progress: bool | None) -> DepthLap:
    """The unfitted model that is to infer the new rows."""
    if depthlap is None:
        return DepthLap(seed=seed, progress=progress)
    if not isinstance(depthlap, DepthLap):
        raise InputError(f"depthlap must be a DepthLap or None, but is {checks.describe(depthlap)}.")
    return depthlap.unfitted()


def _resize(change: Change, job: Job, known: object) -> list[str]:
    """Make room in the tables, set the attributes that follow the graph, and name all that changed."""
    sets_own_counters = job.layout.description.attributes is not None
    grown = change.resize(job.row_maps(), job.optimizers, known if sets_own_counters else None)
    assign(change.undo, known, **job.attributes)
    owner = next((part.name for part in change.parts.modules if part.value is known), "model")
    return grown + [f"{owner}.{name}" for name in job.attributes]


def _hand_over(change: Change, job: Job) -> None:
    """Check the final new rows, and let the optimisers follow."""
    for share in job.shares:
        if not bool(share.table.tensor[share.ids].isfinite().all()):
            raise InputError(
                f"Some new rows are not finite in {share.table.tensor.dtype}. Grow the model in float32, and "
                "convert it afterwards."
            )
    change.hand_over()


def _result(job: Job, filled: Filled, grown: list[str]) -> Growth:
    """Report by node type."""
    inferred = filled.inferred
    choice = filled.choice
    x = job.graph.x
    is_new = job.graph.new
    variance = x.new_zeros(len(is_new), dtype=torch.promote_types(x.dtype, torch.float32))
    reached = ~is_new
    if inferred is not None:
        variance[is_new] = inferred.posterior.variance.to(variance)
        reached[is_new] = inferred.reached

    def by_type(value_of: Callable[[Block], Tensor]) -> Tensor | dict[str | None, Tensor]:
        values = {block.key: value_of(block) for block in job.graph.blocks if block.key in job.layout.sizes}
        return values.get(None, values)

    return Growth(
        new_mask=by_type(lambda block: job.added(block).clone()),
        old_ids=by_type(lambda block: marked(~job.added(block))),
        variance=by_type(lambda block: block.own_variance(variance[block.rows], x.size(1))),
        reached=by_type(lambda block: reached[block.rows]),
        choices=filled.fitter.choices | {"refine_steps": choice.steps, "stand_back_by": choice.amount},
        scores=filled.fitter.scores
        | {"refine_steps": choice.gains_of_steps, "stand_back_by": choice.gains_of_amounts},
        grown=grown,
    )
