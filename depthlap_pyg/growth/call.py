"""`grow`: read the graph, make room, infer the new rows, and refine them."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..errors import DepthLapWarning, InputError, silenced, warn
from ..fitting.losses import tells_apart
from ..inference.result import Prediction
from ..models.depthlap import DepthLap
from ..nn.embedding import DepthLapEmbedding
from ..transforms import pyg_data
from ..transforms.flat_graph import Block, FlatGraph
from ..transforms.model_calls import fitted, predicted
from ..utils import checks
from ..utils.modules import seeded
from ..utils.progress import progress_bar
from . import embedding, graphs, resizing
from .classes import Tables, tables_of
from .layout import Layout, write
from .refinement import STEPS, Refinement, fewest_good

_LAST_NODES = range(40, 200)  # How many of the last old nodes show whether the ids have shifted.


@dataclass(frozen=True)
class Growth:
    """What `grow` did. With node types, each of the first four is a dict by type.

    A `DepthLapEmbedding` has no `variance` or `reached`, and its one choice is the number of `new_rows`.

    Attributes:
        new_mask: Which of the grown table's rows are new.
        old_ids: Where each old row is now.
        variance: Each row's expected squared error per column, before refining. It is 0 for an old row.
        reached: False for a new node with no path to a trained row.
        choices: The `choices` of the `DepthLap` that was fitted, and `refine_steps`.
        scores: Its `scores`, and under "refine_steps" what held-out edges made of each number of steps.
    """

    new_mask: Any
    old_ids: Any
    variance: Any
    reached: Any
    choices: dict[str, Any]
    scores: dict[str, Any]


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
) -> Growth:
    """Give a trained model rows for a grown graph's new nodes, in place. Old rows stay bit for bit.

    If it fails, the model and the optimiser are as they were.

    Args:
        model: An `nn.Embedding`, a dict of them by node type, a `LightGCN`, `KGEModel`, `Node2Vec`,
            `MetaPath2Vec` or `DepthLapEmbedding`, or a class that `grow.register` has: see `Tables`.
        edge_index: The whole grown graph, as ids, a sparse matrix or a `Data`, whose attributes stand in for
            the next four arguments. With node types it is a `HeteroData` or a dict by edge type, and
            `edge_weight`, `num_nodes`, `new_mask` and `features` are dicts by type too. A type
            without a table gets none, and passes evidence on between its neighbours.
        edge_weight: One weight or rating per edge.
        edge_type: Each edge's relation, which makes it a directed fact.
        num_nodes: The number of nodes, where the last ones have no edges.
        new_mask: The new nodes among the grown ids. The old rows go to the other ids, in order. By default,
            the new nodes are the ids past the model's rows.
        optimizer: The optimiser that trains the tables, or a list of them, to go on training with.
        loss: From some edges' places in `edge_index`, or a dict of them by edge type, to the mean loss on
            those edges, as in training. It refines the new rows. A `KGEModel` brings its own.
        refine_steps: How many steps to refine for. By default held-out new edges choose, from 0 to 80.
        features: A row for each node, as for `DepthLap.fit`.
        depthlap: A `DepthLap` whose keywords to fit with. It is not changed.
        seed: Fixes every random draw, those of `loss` from torch's generator too.
        progress: Show bars. None shows them on a terminal only.

    Example:
        >>> embedding = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0, 0.0], [0.9, 0.2], [0.0, 1.0]]))
        >>> growth = grow(embedding, torch.tensor([[0, 1, 3], [1, 2, 0]]))
        >>> embedding.num_embeddings, growth.new_mask.tolist()
        (4, [False, False, False, True])
    """
    if isinstance(model, DepthLapEmbedding):
        if any(value is not None for value in (edge_type, loss, refine_steps, features, depthlap)):
            raise InputError(
                "A DepthLapEmbedding takes only a graph, its weights, its nodes and an optimizer."
            )
        return _grow_embedding(model, edge_index, edge_weight, num_nodes, new_mask, optimizer)
    tables = tables_of(model)
    layout = Layout(tables)
    optimizers = resizing.checked_optimizers(optimizer, layout.tables)
    _check_options(tables, loss, refine_steps, depthlap)
    fitter = DepthLap(seed=seed, progress=progress) if depthlap is None else depthlap.unfitted()
    given = {"edge_weight": edge_weight, "edge_type": edge_type, "num_nodes": num_nodes, "new_mask": new_mask}
    with torch.inference_mode(False), torch.no_grad(), seeded(seed, layout.device), ExitStack() as undo:
        data = graphs.read(edge_index, given | {"features": features}, layout.sizes, layout.device)
        resizing.assign(undo, model, **tables.attributes(data) if tables.attributes else {})
        masks = layout.masks(data)
        for table, new in masks.items():
            resizing.insert_rows(undo, table, new)
        flat, blocks = layout.flattened(data)
        shares = layout.shares(data, blocks, flat.nodes.new_mask)
        inferred, steps, merits = None, 0, dict[int, float]()
        if shares:
            inferred = predicted(fitted(fitter, flat), flat, only_new=True)
            _warn_if_shifted(fitter, flat)
            write(shares, inferred.x)
        if loss is None and tables.loss:
            loss = partial(tables.loss, data)
        if inferred and loss and refine_steps != 0:
            score = partial(tables.score, data) if tables.score else None
            new = torch.cat([pyg_data.node_store(data, block.key).new_mask for block in blocks])
            work = Refinement(partial(_on_edges, loss, data), score, shares, flat.edges, new, seed)
            with work.prepared(model), progress_bar("refine", refine_steps or 2 * STEPS[-1], progress) as bar:
                merits = {} if refine_steps else work.merits(partial(_with, fitter, flat), bar.update)
                steps = refine_steps or fewest_good(merits)
                work.run(inferred, steps, bar.update)
        for one in optimizers:
            for table, new in masks.items():
                resizing.insert_state(undo, one, table.weight, new)
        by_type = _by_type(flat, [block for block in blocks if block.key in layout.sizes], inferred)
        undo.pop_all()
    choices, scores = fitter.choices | {"refine_steps": steps}, fitter.scores | {"refine_steps": merits}
    return Growth(**by_type, choices=choices, scores=scores)


grow.register = tables_of.register  # type: ignore[attr-defined]


def _grow_embedding(
    model: DepthLapEmbedding, graph: Any, edge_weight: Any, num_nodes: Any, new_mask: Any, optimizer: Any
) -> Growth:
    optimizers = resizing.checked_optimizers(optimizer, [model.table])
    nodes, new = embedding.read(model, graph, edge_weight, num_nodes, new_mask)
    with torch.inference_mode(False), torch.no_grad(), ExitStack() as undo:
        new_rows = embedding.add_rows(undo, model, nodes, new)
        for one in optimizers:
            resizing.insert_state(undo, one, model.table.weight, new_rows)
        undo.pop_all()
    old_ids = tuple((~own).nonzero().view(-1) for own in new.split(nodes.sizes))
    choices = {"new_rows": int(new_rows.sum())}
    return Growth(nodes.split(new), old_ids if len(old_ids) > 1 else old_ids[0], None, None, choices, {})


def _check_options(tables: Tables, loss: Any, refine_steps: Any, depthlap: Any) -> None:
    if loss is not None and not callable(loss):
        raise InputError(f"loss must be a function of edges' ids, but is {checks.describe(loss)}.")
    if (
        refine_steps is not None
        and checks.count("refine_steps", refine_steps, 0)
        and not (loss or tables.loss)
    ):
        raise InputError("refine_steps needs a loss, and this model brings none. Pass loss too.")
    if not isinstance(depthlap, DepthLap | None):
        raise InputError(f"depthlap must be a DepthLap or None, but is {checks.describe(depthlap)}.")


def _with(fitter: DepthLap, flat: FlatGraph, edges: Tensor) -> Prediction:
    with silenced(DepthLapWarning):  # What was worth saying was said of the whole graph.
        return predicted(fitter, replace(flat, edges=flat.edges.where(edges)), only_new=True)


def _on_edges(loss: Callable[[Any], Tensor], data: Data | HeteroData, ids: Tensor) -> Tensor:
    """The edges of a `HeteroData` are numbered type after type."""
    if isinstance(data, Data):
        return loss(ids)
    by_type, start = {}, 0
    for key, store in data.edge_items():
        by_type[key] = ids[(ids >= start) & (ids < start + store.num_edges)] - start
        start += store.num_edges
    return loss(by_type)


def _warn_if_shifted(fitter: DepthLap, flat: FlatGraph) -> None:
    """Wherever nodes were inserted, the last rows are then those of other nodes, and their edges show it."""
    nodes, linked = flat.nodes, torch.zeros_like(flat.nodes.new_mask)
    linked[flat.edges.index[:, ~nodes.new_mask[flat.edges.index].any(0)]] = True
    usable = linked & fitter.trusted_rows(nodes.x, nodes.new_mask)
    for kind in [None] if nodes.node_type is None else nodes.node_type[nodes.new_mask].unique():
        ids = (usable if kind is None else usable & (nodes.node_type == kind)).nonzero().view(-1)
        last = ids[len(ids) - min(len(ids) // 5, _LAST_NODES.stop) :]
        if len(last) < _LAST_NODES.start:
            continue
        hidden = replace(nodes, new_mask=nodes.new_mask.index_fill(0, last, True))
        with silenced(DepthLapWarning):
            found = predicted(fitter, replace(flat, nodes=hidden), only_new=True)
        if not tells_apart(found.x[torch.searchsorted(found.n_id, last)], nodes.x[last]):
            warn(
                "The table does not fit the graph: its last rows have nothing to do with their edges. If "
                "new nodes lie among the old ids, as new users do ahead of the items, mark them in new_mask."
            )
            return


def _by_type(flat: FlatGraph, blocks: list[Block], inferred: Prediction | None) -> dict[str, Any]:
    x, new = flat.nodes.x, flat.nodes.new_mask
    variance, reached = x.new_zeros(len(new), dtype=torch.promote_types(x.dtype, torch.float32)), ~new
    if inferred is not None:
        variance[new], reached[new] = inferred.variance, inferred.reached

    def each(value: Callable[[Block], Tensor]) -> Any:
        return value(blocks[0]) if blocks[0].key is None else {block.key: value(block) for block in blocks}

    return {
        "new_mask": each(lambda block: new[block.rows].clone()),
        "old_ids": each(lambda block: (~new[block.rows]).nonzero().view(-1)),
        "variance": each(lambda block: block.own_variance(variance, x.size(1))),
        "reached": each(lambda block: reached[block.rows]),
    }
