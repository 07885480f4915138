"""The first step of `grow`: reading the model and the graph, and checking that they belong together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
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
from ..reading.pyg_data import AnyData, node_store
from ..utils import checks
from ..utils.modules import seeded
from . import alignment, describing, finding, graphs, optimizers
from .layout import Layout, Share, constrained
from .parts import Parts
from .relations import NewRelations
from .resizing import RowMap

EdgeType = tuple[str, ...]


@dataclass(frozen=True)
class Job:
    """A model and its grown graph, read and checked. Nothing has changed yet.

    Attributes:
        layout: The model's tables.
        graph: The grown graph with the old rows at their new ids. Its edges are in the order that was
            given, type after type. All nodes of a type without a table are new in it, and so are those whose
            rows are to be inferred again.
        data: The same graph as the model's class sees it, with `num_nodes` for each node type, and a
            `new_mask` of the nodes that had no row.
        edges_by_type: How many edges each edge type has, in the order of `graph`. Empty without types.
        shares: Which table is to hold which part of the new rows.
        attributes: The attributes that the model's class wants set for this graph.
        optimizers: Those that the caller passed.
        new_relations: The relations of the facts that the model lacks, if any.
    """

    layout: Layout
    graph: EmbeddedGraph
    data: AnyData
    edges_by_type: dict[EdgeType, int]
    shares: list[Share]
    attributes: dict[str, Any]
    optimizers: list[Optimizer]
    new_relations: NewRelations | None

    @property
    def blocks_with_new_rows(self) -> list[Block]:
        return [block for block in self.graph.blocks if bool(self.added(block).any())]

    @property
    def has_facts(self) -> bool:
        """Whether the graph has one type of node, and a relation for each edge."""
        return not self.edges_by_type and self.graph.edges.relation is not None

    @property
    def ranks_facts(self) -> bool:
        """Whether the model's class also gives a score for those facts."""
        return self.has_facts and self.layout.description.score is not None

    @cached_property
    def places_by_type(self) -> dict[EdgeType, range]:
        """Where the edges of each type lie among those of `graph`."""
        bounds = pairwise([0, *accumulate(self.edges_by_type.values())])
        return {key: range(*own) for key, own in zip(self.edges_by_type, bounds, strict=True)}

    def blocks_of(self, key: EdgeType | None) -> tuple[Block, Block]:
        """Where the sources and the targets of an edge type lie in `graph`, which may have no types."""
        blocks = {block.key: block for block in self.graph.blocks}
        if key is None or None in blocks:
            return self.graph.blocks[0], self.graph.blocks[0]
        return blocks[key[0]], blocks[key[-1]]

    def added(self, block: Block) -> Tensor:
        """Which nodes of one type had no row and get one, as a mask over that type."""
        return node_store(self.data, block.key).new_mask

    @cached_property
    def gets_a_row(self) -> Tensor:
        """Which nodes get a row or another one, [nodes]."""
        return torch.cat(
            [self.graph.new[one.rows] & (one.key in self.layout.sizes) for one in self.graph.blocks]
        )

    def row_maps(self) -> dict[Tensor, RowMap]:
        """Where the rows of each tensor that changes go. Call it before they are resized."""
        maps = self.layout.row_maps(
            self.data, {one.key: self.gets_a_row[one.rows] for one in self.graph.blocks}
        )
        return maps if self.new_relations is None else maps | self.new_relations.row_maps()

    def constrained(self, rows: Tensor) -> Tensor:
        """The nearest rows to the new `rows`, [new nodes, columns], that the model allows and tells apart."""
        norm = self.layout.description.norm
        if norm is not None:
            is_vector = self._is_vector
            length = (rows * is_vector).norm(norm, dim=1, keepdim=True).clamp_min(1e-30)
            rows = torch.where(is_vector, rows * (self._usual_length / length), rows)
        return constrained(self.shares, rows)

    @cached_property
    def _is_vector(self) -> Tensor:
        """Which columns are no biases, [columns]."""
        is_bias = self.layout.is_bias(self.graph)
        return torch.ones_like(self.graph.x[0], dtype=torch.bool) if is_bias is None else ~is_bias

    @cached_property
    def _usual_length(self) -> Tensor:
        """The one length of the old rows in `graph`, if the model divides each by its own."""
        old = self.graph.x[~self.graph.new[: len(self.graph.x)]].float()
        return (old * self._is_vector).norm(self.layout.description.norm, dim=1).max()


def read(arguments: Arguments, known: object | None, parts: Parts, optimizer: object, refresh: Any) -> Job:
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
    new_relations = None
    if description.num_relations is not None:
        relation = _relations_of(bare, known or model).to(layout.device)
        new_relations = NewRelations.of(layout, relation, known or model)

    graph = by_number.joined(_tables(layout, bare), bare, arguments, layout.device)
    graph = replace(graph, n_id=None, may_merge=True)  # The model is fitted on these very nodes.
    added = {block.key: graph.new[block.rows] & (block.key in layout.sizes) for block in graph.blocks}
    data = graphs.as_data(bare, arguments.graph, added, layout.device)
    with seeded(0, layout.device):  # A class may build a second model to learn its attributes.
        attributes = description.attributes(data) if description.attributes else {}
    if refresh is not None:
        graph = replace(graph, new_mask=graph.new | _refreshed(graph, layout, refresh))
    shares = layout.shares(data, graph.blocks, graph.new)
    return Job(layout, graph, data, edges_by_type, shares, attributes, given_optimizers, new_relations)


def _refreshed(graph: EmbeddedGraph, layout: Layout, refresh: Any) -> Tensor:
    """Return the mask, [nodes], of the rows that the argument `refresh` lists or marks."""
    if not isinstance(refresh, Mapping):
        if len(layout.sizes) > 1:
            raise InputError(f"refresh must be a dict of ids by the node types {list(layout.sizes)}.")
        refresh = dict.fromkeys(layout.sizes, refresh)
    blocks = {block.key: block for block in graph.blocks if block.key in layout.sizes}
    mask = torch.zeros_like(graph.new)
    for key, given in refresh.items():
        if key not in blocks:
            raise InputError(
                f"refresh has the key {key!r}, which is no node type that has a table. Rename it."
            )
        own = mask[blocks[key].rows]
        if isinstance(given, list | tuple | range | set | frozenset):
            given = np.array(list(given), dtype=None if len(given) else np.int64)
        with blaming(key):
            given = checks.tensor("refresh", checks.moved(given, mask.device))
            if given.dtype == torch.bool:  # As long as the table was, or as it will be.
                only_appends = not bool(graph.new[blocks[key].rows][: layout.sizes[key]].any())
                lengths = [len(own), layout.sizes[key]] if only_appends else [len(own)]
                own[: len(given)] = checks.mask("refresh", given, mask.device, lengths)
            elif given.numel():
                own[checks.ids("refresh", given, mask.device, limit=len(own))] = True
    return mask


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
                alignment.OldNodes(
                    rows, is_old, first_id=block.rows.start, num_new=int(job.added(block).sum())
                ),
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


def _relations_of(graph: BareGraph, model: object) -> Tensor:
    """Return the number of each fact's relation, [facts], which a `model` of facts needs."""
    edges = graph.edges.get(None)
    if edges is None or edges.relation is None or edges.relation_names is not None:
        raise InputError(
            f"A {type(model).__name__} needs the number of each fact's relation. Pass edge_type."
        )
    return edges.relation
