"""`grow`: read the model and the graph, resize, infer the new rows, refine them, and hand the model over."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..data.embedded_graph import Block
from ..errors import DepthLapWarning, InputError, reworded, silenced
from ..fitting.old_edges import check_has_old_edges
from ..inference.result import Prediction
from ..models.depthlap import DepthLap, fit_on, predict_on
from ..nn.embedding import DepthLapEmbedding
from ..reading.arguments import Arguments
from ..reading.graphs import has_node_types
from ..reading.pyg_data import node_store
from ..utils import checks
from ..utils.progress import progress_bar
from . import buffers, describing, layout, objective, reading
from .change import Change, changing
from .description import tables_of
from .embedding import grow_embedding
from .reading import Job
from .refinement import STEPS, Refinement, fewest_good
from .resizing import assign
from .result import Growth


@dataclass(frozen=True)
class _Refined:
    """The new rows as [new nodes, columns], the steps that led there, and each number of steps' merit."""

    rows: Tensor
    steps: int = 0
    merits: dict[int, float] = field(default_factory=dict)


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
        edge_type: Each edge's relation, which makes it a directed fact.
        num_nodes: The number of nodes, where the last ones have no edges.
        new_mask: The new nodes among the grown ids. The old rows go to the other ids, in order. By default,
            the new nodes are the ids past the model's rows. A mask that is as long as the table marks spare
            rows, which are filled in place.
        optimizer: The optimiser that trains the tables, or a list of them. The call is refused if its state
            cannot grow. One that is left out grows too if it can, and else refuses its next step.
        loss: From some edges' places in `edge_index`, or a dict of them by edge type, to the mean loss on
            those edges, as in training. It refines the new rows. Models of facts bring their own.
        refine_steps: How many steps to refine for. By default held-out new edges choose, from 0 to 80.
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
            if any(value is not None for value in (edge_type, loss, refine_steps, features, depthlap)):
                raise InputError(
                    "A DepthLapEmbedding takes only a graph, its weights, its nodes and an optimizer."
                )
            return grow_embedding(change, known, arguments, optimizer)

        seed = checks.count("seed", seed, 0)
        fitter = _fitter(depthlap, seed, progress)
        job = reading.read(arguments, known, change.parts, optimizer)
        _check_refining(job, loss, refine_steps)
        if not force:
            check_has_old_edges(job.graph, "pass force=True")
            reading.check_alignment(job, fitter)

        grown = _resize(change, job, known)
        if not job.shares:
            return _result(job, fitter, None, None, grown)
        inferred = _infer(job, fitter)
        loss = _loss_on_edges(job, loss, has_node_types(edge_index))
        refined = _refine(change, job, fitter, inferred, loss, refine_steps, seed, progress)
        _hand_over(change, job, refined.rows)
        return _result(job, fitter, inferred, refined, grown)


grow.register = tables_of.register  # type: ignore[attr-defined]


def _fitter(depthlap: DepthLap | None, seed: int, progress: bool | None) -> DepthLap:
    """The unfitted model that is to infer the new rows."""
    if depthlap is None:
        return DepthLap(seed=seed, progress=progress)
    if not isinstance(depthlap, DepthLap):
        raise InputError(f"depthlap must be a DepthLap or None, but is {checks.describe(depthlap)}.")
    return depthlap.unfitted()


def _check_refining(job: Job, loss: object, refine_steps: object) -> None:
    if loss is not None and not callable(loss):
        raise InputError(f"loss must be a function of edges' ids, but is {checks.describe(loss)}.")
    wants_steps = refine_steps is not None and checks.count("refine_steps", refine_steps, 0) > 0
    if wants_steps and loss is None and job.layout.description.loss is None:
        raise InputError("refine_steps needs a loss, and this model brings none. Pass loss too.")


def _resize(change: Change, job: Job, known: object) -> list[str]:
    """Make room in the tables, set the attributes that follow the graph, and name all that changed."""
    sets_own_counters = job.layout.description.attributes is not None
    grown = change.resize(job.layout.row_maps(job.data), job.optimizers, known if sets_own_counters else None)
    assign(change.undo, known, **job.attributes)
    owner = next((part.name for part in change.parts.modules if part.value is known), "model")
    return grown + [f"{owner}.{name}" for name in job.attributes]


def _infer(job: Job, fitter: DepthLap) -> Prediction:
    """Fit on the old rows, and put the posterior's rows for the new nodes in the tables."""
    fit_on(fitter, job.graph, needs_old_edges=False)
    inferred = predict_on(fitter, job.graph, only_new=True)
    for block in job.blocks_with_new_rows:
        buffers.fill(job, block, inferred)
    inferred.x = layout.in_own_units(job.shares, inferred.x)
    _store(job, inferred.x)
    return inferred


def _refine(
    change: Change,
    job: Job,
    fitter: DepthLap,
    inferred: Prediction,
    loss: Callable[[Tensor], Tensor] | None,
    steps: int | None,
    seed: int,
    progress: bool | None,
) -> _Refined:
    """Move the inferred rows by the loss, if there is one. Without `steps`, held-out edges say how far."""
    description = job.layout.description
    if loss is None or steps == 0:
        return _Refined(inferred.x)

    score = partial(description.score, job.data) if description.score else None
    gets_a_row = torch.cat([node_store(job.data, block.key).new_mask for block in job.graph.blocks])
    with (
        objective.guarded(change, job.shares, loss, score, seed) as guarded,
        progress_bar("refine", steps or 2 * STEPS[-1], progress) as bar,
    ):
        refinement = Refinement(guarded, job.graph.edges, gets_a_row, seed)
        merits = {}
        if steps is None:
            merits = refinement.merits(partial(_inferred_from, job, fitter), bar.update)
            steps = fewest_good(merits)
        return _Refined(refinement.run(inferred, steps, bar.update), steps, merits)


def _hand_over(change: Change, job: Job, rows: Tensor) -> None:
    """Store the final new rows, and let the optimisers follow."""
    _store(job, rows)
    for share in job.shares:
        if not bool(share.table.tensor[share.ids].isfinite().all()):
            raise InputError(
                f"Some new rows are not finite in {share.table.tensor.dtype}. Grow the model in float32, and "
                "convert it afterwards."
            )
    change.hand_over()


def _store(job: Job, rows: Tensor) -> None:
    """Put the new `rows`, [new nodes, columns], in the model's tables, as far as its constraints allow."""
    layout.write(job.shares, layout.constrained(job.shares, rows))


def _inferred_from(job: Job, fitter: DepthLap, edge_mask: Tensor) -> Prediction:
    """The new rows that some of the edges give."""
    with silenced(DepthLapWarning):  # What was worth saying was said of the whole graph.
        inferred = predict_on(
            fitter, replace(job.graph, edges=job.graph.edges.where(edge_mask)), only_new=True
        )
    inferred.x = layout.in_own_units(job.shares, inferred.x)
    return inferred


def _loss_on_edges(
    job: Job, loss: Callable[[Any], Tensor] | None, takes_types: bool
) -> Callable[[Tensor], Tensor] | None:
    """The caller's `loss`, or else the model's own, as a function of some edges' places in `job.graph`.

    The caller's gets those places by edge type if it `takes_types`, as the graph came so.
    """
    own_loss = job.layout.description.loss
    if loss is None and own_loss is not None:
        return _loss_on_edges(job, partial(own_loss, job.data), isinstance(job.data, HeteroData))
    if loss is None or not takes_types:
        return loss

    def on_edges(ids: Tensor) -> Tensor:
        ids_by_type = {}
        start = 0
        for key, count in job.edges_by_type.items():
            ids_by_type[key] = ids[(ids >= start) & (ids < start + count)] - start
            start += count
        return loss(ids_by_type)

    return on_edges


def _result(
    job: Job, fitter: DepthLap, inferred: Prediction | None, refined: _Refined | None, grown: list[str]
) -> Growth:
    """Report by node type. `inferred` and `refined` are None if no node got a row."""
    x = job.graph.x
    is_new = job.graph.new
    variance = x.new_zeros(len(is_new), dtype=torch.promote_types(x.dtype, torch.float32))
    reached = ~is_new
    if inferred is not None:
        variance[is_new] = inferred.variance
        reached[is_new] = inferred.reached

    def by_type(value_of: Callable[[Block], Tensor]) -> Tensor | dict[str | None, Tensor]:
        values = {block.key: value_of(block) for block in job.graph.blocks if block.key in job.layout.sizes}
        return values.get(None, values)

    return Growth(
        new_mask=by_type(lambda block: is_new[block.rows].clone()),
        old_ids=by_type(lambda block: (~is_new[block.rows]).nonzero().view(-1)),
        variance=by_type(lambda block: block.own_variance(variance[block.rows], x.size(1))),
        reached=by_type(lambda block: reached[block.rows]),
        choices=fitter.choices | {"refine_steps": refined.steps if refined else 0},
        scores=fitter.scores | {"refine_steps": refined.merits if refined else {}},
        grown=grown,
    )
