"""One table on one graph, whatever node types and graphs it was put together from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch_geometric.typing import EdgeType

from ..data.edges import Edges
from ..errors import InputError


@dataclass(frozen=True)
class Block:
    """One node type's share of the table. Its rows are zero outside its columns."""

    key: str | None  # None in a graph without types.
    rows: slice
    columns: slice

    def own_variance(self, variance: Tensor, width: int) -> Tensor:
        """The model's is a mean over the other types' columns too."""
        return variance[self.rows] * (width / (self.columns.stop - self.columns.start))


@dataclass(frozen=True)
class FlatNodes:
    x: Tensor  # New nodes at the end may have no row.
    new_mask: Tensor
    features: Tensor | None
    n_id: Tensor | None  # Counted within each node type.
    graph: Tensor | None  # In a batch, each node's graph.
    node_type: Tensor | None = None

    def select(self, ids: Tensor) -> "FlatNodes":
        given = {name: part.index_select(0, ids) for name, part in vars(self).items() if part is not None}
        return replace(self, **given)


@dataclass(frozen=True)
class FlatGraph:
    nodes: FlatNodes
    edges: Edges
    old_edges: Edges | None
    relation_keys: list[EdgeType] | None = None  # In a `HeteroData`, what each `relation` stands for.
    has_bare_types: bool = False  # Whether some node types have no table.
    type_names: Sequence[str | None] = (None,)

    def row_name(self, row: int) -> str:
        if (types := self.nodes.node_type) is None:
            return f"row {row}"
        return f"row {int((types[:row] == types[row]).sum())} of {self.type_names[int(types[row])]!r}"

    def model_ids(self, num_types: int, fitted_sizes: Sequence[int] | None) -> Tensor | None:
        """Ids for a model that was fitted on `fitted_sizes` nodes of each type. They last as types grow."""
        n_id, node_type = self.nodes.n_id, self.nodes.node_type
        if node_type is None and fitted_sizes is None:
            return n_id
        if n_id is None or node_type is None or fitted_sizes is None or len(fitted_sizes) > num_types:
            raise InputError(
                "The model was fitted on other node types than the data has. "
                "Fit it on data of the same kind, with EmbedNewNodes().fit(data)."
            )
        sizes = n_id.new_tensor([*fitted_sizes, *[0] * (num_types - len(fitted_sizes))])
        beyond = n_id - sizes[node_type]
        fitted = sizes.cumsum(0)[node_type] + beyond
        return torch.where(beyond < 0, fitted, sizes.sum() + beyond * num_types + node_type)

    def graphs(self) -> Iterator[tuple[Tensor, "FlatGraph"]]:
        """A batch's graphs and their nodes. PyG's `to_data_list` would miss what changed after batching."""
        graph = self.nodes.graph
        assert graph is not None
        members = _grouped(graph, 0)
        place = torch.empty_like(graph)
        for ids in members:
            place[ids] = torch.arange(len(ids), device=ids.device)

        def split(edges: Edges) -> Iterator[Edges]:
            source, target = graph[edges.index]
            if not torch.equal(source, target):
                raise InputError(
                    "An edge joins two graphs of the Batch. Give each graph's embedding a row for every "
                    "node before batching, so that PyG offsets the ids by the right amount."
                )
            for ids, own in zip(members, _grouped(source, len(members)), strict=True):
                yield replace(edges.where(own), index=place[edges.index[:, own]], size=None, end=len(ids))

        old = [None] * len(members) if self.old_edges is None else split(self.old_edges)
        for ids, edges, old_edges in zip(members, split(self.edges), old, strict=True):
            yield ids, replace(self, nodes=self.nodes.select(ids), edges=edges, old_edges=old_edges)


def _grouped(labels: Tensor, least: int) -> Sequence[Tensor]:
    return labels.argsort(stable=True).split(torch.bincount(labels, minlength=least).tolist())
