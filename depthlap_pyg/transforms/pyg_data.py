"""Read PyG's `Data`, `HeteroData` and `Batch` as a `FlatGraph`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from ..data.edges import Edges
from ..errors import InputError
from ..utils import checks
from .flat_graph import Block, FlatGraph, FlatNodes


@dataclass(frozen=True)
class Attributes:
    """Where a data object holds what. The fields are named after the arguments that set them."""

    attr: str
    mask_attr: str | None
    features_attr: str | None = None
    old_edges_attr: str | None = None


def read(data: Any, names: Attributes) -> tuple[FlatGraph, list[Block]]:
    """The graph, and each node type's block. Types follow each other in the order of their names."""
    if not isinstance(data, Data | HeteroData):
        raise InputError(
            f"data must be a Data, HeteroData or Batch, but is {checks.describe(data)}. "
            "Wrap the tensors in a Data."
        )
    _check_attributes(data, names)
    keys = sorted(data.node_types) if isinstance(data, HeteroData) else [None]
    parts: list[FlatNodes] = []
    for key in keys:
        with _blaming(key):
            device = parts[0].x.device if parts else None
            parts.append(
                _nodes(node_store(data, key), names, device, isinstance(data, Batch), key is not None)
            )
    rows, columns = _slices([len(p.new_mask) for p in parts]), _slices([p.x.size(1) for p in parts])
    blocks = list(map(Block, keys, rows, columns))
    nodes = _stacked(parts) if isinstance(data, HeteroData) else parts[0]
    edges = _edges(data, blocks, nodes.x.device, "edge_index", "adj_t")
    old = None if names.old_edges_attr is None else _edges(data, blocks, nodes.x.device, names.old_edges_attr)
    return FlatGraph(nodes, edges, old), blocks


def node_store(data: Data | HeteroData, key: str | None) -> Any:
    return data.node_stores[0] if key is None else data[key]


def _padded(x: Tensor, rows: int) -> Tensor:
    return x if len(x) == rows else torch.nn.functional.pad(x, (0, 0, 0, rows - len(x)))


def _check_attributes(data: Data | HeteroData, names: Attributes) -> None:
    def refuse(what: str, remedy: str) -> InputError:
        return InputError(f"{what} is not in the data, which has {_contents(data) or 'nothing'}. {remedy}")

    for argument, name in vars(names).items():
        stores = data.edge_stores if argument == "old_edges_attr" else data.node_stores
        if name is not None and not any(name in store for store in stores):
            remedy = "Set that attribute, or name another."
            if argument == "mask_attr":
                remedy += " With mask_attr=None, the new nodes are those past the embedding's last row."
            raise refuse(f"{argument}={name!r}", remedy)
    for store in data.node_stores:
        if names.attr not in store:
            remedy = "Give each node type an embedding, or drop the type with node_type_subgraph."
            raise refuse(f"attr={names.attr!r} of node type {store._key!r}", remedy)
    if not any("edge_index" in store or "adj_t" in store for store in data.edge_stores):
        raise refuse("edge_index", "Set edge_index or adj_t.")
    if isinstance(data, Batch) and "index" not in (names.old_edges_attr or "index"):
        raise InputError(
            f"old_edges_attr must have 'index' in its name, or PyG does not batch it as edges, but is "
            f"{names.old_edges_attr!r}. Call it old_edge_index, say."
        )


def _contents(data: Data | HeteroData) -> str:
    if isinstance(data, Data):
        return ", ".join(sorted(data.keys()))
    return "; ".join(
        f"{key}: {', '.join(sorted(store))}" for key, store in data.node_items() + data.edge_items()
    )


def _nodes(
    store: Any, names: Attributes, device: torch.device | None, batched: bool, typed: bool
) -> FlatNodes:
    x = checks.table(names.attr, store[names.attr], device=device)
    mask = features = n_id = None
    if names.mask_attr is not None and names.mask_attr in store:
        mask = checks.mask(names.mask_attr, store[names.mask_attr], x.device)
    if names.features_attr is not None and names.features_attr in store:
        features = checks.tensor(names.features_attr, store[names.features_attr], x.device)
        features = checks.table(names.features_attr, features) if typed else features
    if "n_id" in store:
        n_id = checks.ids("n_id", store.n_id, x.device)
    graph = store.get("batch") if batched else None
    if batched and any(part is None or len(part) != len(x) for part in (graph, x if mask is None else mask)):
        raise InputError(
            f"In a Batch, {names.attr} must have a row for every node, but it has {len(x):,} rows. "
            "Pad each graph's embedding before batching, or transform the graphs first."
        )

    per_node = {names.mask_attr: mask, names.features_attr: features, "n_id": n_id, "x": store.get("x")}
    counts = [len(x), *(len(part) for part in per_node.values() if isinstance(part, Tensor) and part.dim())]
    if "num_nodes" in store:
        counts = [store.num_nodes]
    elif mask is None and max(counts) == len(x) and not typed:
        counts.append(_adjacency(store, x.device, ("edge_index", "adj_t")).count_nodes(len(x)))
    num_nodes = checks.count("num_nodes", max(counts), len(x), checks.MAX_NODES)

    ids = torch.arange(num_nodes, device=x.device)
    new_mask = ids >= len(x)
    if mask is not None:
        checks.one_per_node(str(names.mask_attr), len(mask), [len(x), num_nodes])
        new_mask[: len(mask)] |= mask
    for name, part in ((names.features_attr, features), ("n_id", n_id)):
        if part is not None:
            checks.one_per_node(str(name), len(part), [num_nodes])
    if typed and n_id is None:
        n_id = ids if graph is None else ids - store.ptr[graph]
    return FlatNodes(x, new_mask, features, n_id, graph)


def _stacked(parts: list[FlatNodes]) -> FlatNodes:
    def joined(values: list[Any]) -> Tensor | None:
        return None if values[0] is None else torch.cat(values)

    features = None
    if any(p.features is not None for p in parts):
        tables = [p.x.new_zeros(len(p.new_mask), 0) if p.features is None else p.features for p in parts]
        features = torch.block_diag(*tables)
    return FlatNodes(
        torch.block_diag(*[_padded(p.x, len(p.new_mask)) for p in parts]),
        torch.cat([p.new_mask for p in parts]),
        features,
        joined([p.n_id for p in parts]),
        joined([p.graph for p in parts]),
        torch.cat([torch.full_like(p.new_mask, k, dtype=torch.long) for k, p in enumerate(parts)]),
    )


def _edges(data: Data | HeteroData, blocks: list[Block], device: torch.device, *names: str) -> Edges:
    if isinstance(data, Data):
        edges = _adjacency(data.edge_stores[0], device, names)
        edges.check_fit(blocks[0].rows.stop)
        return edges
    rows_of, relations = {block.key: block.rows for block in blocks}, []
    for key, store in data.edge_items():
        if not any(name in store for name in names):
            continue
        with _blaming(key):
            if key[0] not in rows_of or key[2] not in rows_of:
                raise InputError("One of its node types has no embedding. Add one, or delete the relation.")
            ends = rows_of[key[0]], rows_of[key[2]]
            edges = Edges.between(*_edges_and_weights(store, names), device, [e.stop - e.start for e in ends])
        relations.append((edges.index + edges.index.new_tensor([[e.start] for e in ends]), edges.weight))
    weight = None
    if any(w is not None for _, w in relations):
        weight = torch.cat([torch.ones(i.size(1), device=device) if w is None else w for i, w in relations])
    return Edges(torch.cat([index for index, _ in relations], 1), weight, None, blocks[-1].rows.stop)


def _adjacency(store: Any, device: torch.device, names: tuple[str, ...]) -> Edges:
    return Edges.read(*_edges_and_weights(store, names), device)


def _edges_and_weights(store: Any, names: tuple[str, ...]) -> tuple[Any, Any]:
    """The first of `names` that is there. The weights of `old_edge_index` are `old_edge_weight`."""
    name = names[0]
    edges = next(store[one] for one in names if one in store)
    return edges, store.get(name.replace("index", "weight")) if "index" in name else None


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]


@contextmanager
def _blaming(key: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if key is None:
            raise
        raise InputError(f"In data[{key!r}]: {error}") from None
