"""The first step of `grow`: reading the model and the graph, and checking that they belong together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..data.embedded_graph import Block, EmbeddedGraph, Key
from ..errors import DepthLapWarning, InputError, silenced
from ..models.depthlap import DepthLap, fit_on, predict_on
from ..named.records import Vectors
from ..reading import by_number
from ..reading.arguments import Arguments
from ..reading.graphs import BareGraph, blaming, has_node_types, read_graph
from ..reading.pyg_data import AnyData
from ..utils import checks
from ..utils.modules import seeded
from . import alignment, describing, finding, graphs, optimizers
from .layout import Layout, Share
from .parts import Parts


@dataclass(frozen=True)
class Job:
    """A model and its grown graph, read and checked. Nothing has changed yet.

    Attributes:
        layout: The model's tables.
        graph: The grown graph with the old rows at their new ids. Its edges are in the order that was
            given, type after type. All nodes of a type without a table are new in it.
        data: The same graph as the model's class sees it, with `num_nodes` for each node type, and a
            `new_mask` of the nodes that get a row.
        edges_by_type: How many edges each edge type has, in the order of `graph`. Empty without types.
        shares: Which table is to hold which part of the new rows.
        attributes: The attributes that the model's class wants set for this graph.
        optimizers: Those that the caller passed.
    """

    layout: Layout
    graph: EmbeddedGraph
    data: AnyData
    edges_by_type: dict[tuple[str, ...], int]
    shares: list[Share]
    attributes: dict[str, Any]
    optimizers: list[Optimizer]

    @property
    def blocks_with_new_rows(self) -> list[Block]:
        with_table = [block for block in self.graph.blocks if block.key in self.layout.sizes]
        return [block for block in with_table if bool(self.graph.new[block.rows].any())]


def read(arguments: Arguments, known: object | None, parts: Parts, optimizer: object) -> Job:
    """Read the `arguments` of `grow`, whose `x` is the model. `known` is its module of a registered class."""
    model = arguments.x
    bare = None
    description = describing.describe(model, known, parts, has_node_types(arguments.graph))
    if description is None:  # Only the graph's sizes can tell which tensors are per node.
        device = next(
            (part.value.device for part in parts.tensors if not part.value.is_meta), torch.device("cpu")
        )
        bare = read_graph(arguments, device)
        description = finding.find(parts, graphs.Outline.of(bare, device))
    layout = Layout(description)
    given_optimizers = optimizers.checked(optimizer, layout.tensors)
    if bare is None:
        if description.num_relations is not None:
            arguments = arguments._replace(holds_facts=True)
        bare = read_graph(arguments, layout.device, [key for key in layout.sizes if key is not None])
    edges_by_type = {tuple(key): edges.index.size(1) for key, edges in bare.edges.items() if key}
    if None in layout.sizes:
        bare = bare.with_one_type()
    if description.num_relations is not None:
        _check_facts(bare, known or model, description.num_relations)

    graph = by_number.joined(_tables(layout, bare), bare, arguments, layout.device)
    graph = replace(graph, n_id=None, may_merge=True)  # The model is fitted on these very nodes.
    gets_a_row = {block.key: graph.new[block.rows] & (block.key in layout.sizes) for block in graph.blocks}
    data = graphs.as_data(bare, arguments.graph, gets_a_row, layout.device)
    with seeded(0, layout.device):  # A class may build a second model to learn its attributes.
        attributes = description.attributes(data) if description.attributes else {}
    shares = layout.shares(data, graph.blocks, graph.new)
    return Job(layout, graph, data, edges_by_type, shares, attributes, given_optimizers)


def _tables(layout: Layout, bare: BareGraph) -> Mapping[Key, Vectors]:
    """Return the old rows of each node type that has a table, at their ids in the grown graph."""
    tables = {}
    for key in layout.sizes:
        with blaming(key):
            new_mask = graphs.checked_mask(bare, key, layout.sizes[key], layout.width, layout.device)
            tables[key] = Vectors(None, layout.old_rows(key, new_mask), "the table")
    return tables


def check_alignment(job: Job, fitter: DepthLap) -> None:
    """Refuse if the rows of a type that grows seem to be those of other nodes."""
    for block in job.blocks_with_new_rows:
        rows = job.graph.x[block.rows, block.columns]
        is_new = job.graph.new[block.rows]
        is_old = ~is_new[: len(rows)] & rows.any(1)
        with blaming(block.key):
            alignment.check_rows_fit_nodes(
                alignment.OldNodes(rows, is_old, first_id=block.rows.start, num_new=int(is_new.sum())),
                job.graph.edges,
                changes_stored_rows=not job.layout.row_map(job.data, block.key).only_appends,
                infer_hidden=partial(_infer_hidden, job.graph, block, fitter),
            )


def _infer_hidden(graph: EmbeddedGraph, block: Block, fitter: DepthLap, ids: Tensor) -> Tensor:
    """The rows that some old nodes of a block, by their ascending `ids` in it, would get if they were new."""
    ids = block.rows.start + ids
    hidden = replace(graph, new_mask=graph.new.index_fill(0, ids, True))
    model = fitter.unfitted(progress=False)
    with silenced(DepthLapWarning):  # The fit on all old rows says what is worth saying.
        fit_on(model, hidden, needs_old_edges=False)
        inferred = predict_on(model, hidden, only_new=True)
    place_among_new = hidden.new.cumsum(0)[ids] - 1
    return inferred.x[place_among_new, block.columns]


def _check_facts(graph: BareGraph, model: object, num_relations: int) -> None:
    """Refuse unless each edge has one of the model's relations, by its number."""
    edges = graph.edges.get(None)
    if edges is None or edges.relation is None or edges.relation_names is not None:
        raise InputError(
            f"A {type(model).__name__} needs the number of each fact's relation. Pass edge_type."
        )
    rule = f"below the model's number of relations, {num_relations:,}"
    remedy = "grow adds entities and no relations, so leave those facts out."
    checks.entries("edge_type", edges.relation, edges.relation < num_relations, rule, remedy)
