"""The first step of `grow`: reading the model and the graph, and checking that they belong together."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch_geometric.data import Data, HeteroData

from ..errors import DepthLapWarning, InputError, silenced
from ..models.depthlap import DepthLap
from ..transforms import pyg_data
from ..transforms.flat_graph import Block, FlatGraph
from ..transforms.model_calls import fitted, predicted
from ..utils import checks
from ..utils.modules import seeded
from . import alignment, describing, graphs, optimizers
from .layout import Layout, Share
from .parts import Parts
from .pyg_models import edge_ids


@dataclass(frozen=True)
class Job:
    """A model and its grown graph, read and checked. Nothing has changed yet.

    Attributes:
        layout: The model's tables.
        data: The graph as the model's class sees it, with `num_nodes` and `new_mask` for each node type.
        flat: The same graph with all types in one range of ids, and with the old rows.
        blocks: Each node type's rows and columns in `flat`.
        shares: Which table is to hold which part of the new rows.
        attributes: The attributes that the model's class wants set for this graph.
        optimizers: Those that the caller passed.
    """

    layout: Layout
    data: Data | HeteroData
    flat: FlatGraph
    blocks: list[Block]
    shares: list[Share]
    attributes: dict[str, Any]
    optimizers: list[Optimizer]

    @property
    def blocks_with_new_rows(self) -> list[Block]:
        with_table = [block for block in self.blocks if block.key in self.layout.sizes]
        return [block for block in with_table if bool(self.flat.nodes.new_mask[block.rows].any())]


def read(
    model: object, known: object | None, parts: Parts, graph: Any, keywords: dict[str, Any], optimizer: object
) -> Job:
    """Read the arguments of `grow`.

    `known` is the model's module of a registered class, if any. `keywords` overrule the graph's attributes.
    """
    outline = partial(graphs.outline, graph, keywords)
    description = describing.describe(model, known, parts, graphs.has_node_types(graph), outline)
    layout = Layout(description)
    given_optimizers = optimizers.checked(optimizer, layout.tensors)

    data = graphs.read(graph, keywords, layout.sizes, layout.device, layout.width)
    if description.num_relations is not None:
        _check_facts(data, known or model, description.num_relations)
    with seeded(0, layout.device):  # A class may build a second model to learn its attributes.
        attributes = description.attributes(data) if description.attributes else {}
    flat, blocks = layout.flattened(data)
    shares = layout.shares(data, blocks, flat.nodes.new_mask)
    return Job(layout, data, flat, blocks, shares, attributes, given_optimizers)


def check_alignment(job: Job, fitter: DepthLap) -> None:
    """Refuse if the rows of a type that grows seem to be those of other nodes."""
    for block in job.blocks_with_new_rows:
        rows = job.flat.nodes.x[block.rows, block.columns]
        is_new = job.flat.nodes.new_mask[block.rows]
        is_old = ~is_new[: len(rows)] & rows.any(1)
        with pyg_data.blaming(block.key):
            alignment.check_rows_fit_nodes(
                alignment.OldNodes(rows, is_old, first_id=block.rows.start, num_new=int(is_new.sum())),
                job.flat.edges,
                changes_stored_rows=not job.layout.row_map(job.data, block.key).only_appends,
                infer_hidden=partial(_infer_hidden, job.flat, block, fitter),
            )


def _infer_hidden(flat: FlatGraph, block: Block, fitter: DepthLap, ids: Tensor) -> Tensor:
    """The rows that some old nodes of a block, by their ascending `ids` in it, would get if they were new."""
    ids = block.rows.start + ids
    nodes = replace(flat.nodes, new_mask=flat.nodes.new_mask.index_fill(0, ids, True))
    hidden = replace(flat, nodes=nodes)
    with silenced(DepthLapWarning):  # The fit on all old rows says what is worth saying.
        inferred = predicted(fitted(fitter.unfitted(progress=False), hidden), hidden, only_new=True)
    place_among_new = nodes.new_mask.cumsum(0)[ids] - 1
    return inferred.x[place_among_new, block.columns]


def _check_facts(data: Data | HeteroData, model: object, num_relations: int) -> None:
    """Refuse unless each edge has one of the model's relations."""
    if not isinstance(data, Data) or data.get("edge_type") is None:
        raise InputError(f"A {type(model).__name__} needs each fact's relation. Pass edge_type.")
    relation = checks.ids("edge_type", data.edge_type, edge_ids(data, model).device)
    rule = f"below the model's number of relations, {num_relations:,}"
    remedy = "grow adds entities and no relations, so leave those facts out."
    checks.entries("edge_type", relation, relation < num_relations, rule, remedy)
