"""Read PyG's `Data`, `HeteroData` and `Batch` as a `FlatGraph`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import N_KEYS
from torch_geometric.utils import lexsort

from ..data.edges import Edges
from ..data.features import as_tensor
from ..data.inputs import as_real
from ..errors import InputError
from ..utils import checks
from .flat_graph import Block, FlatGraph, FlatNodes

WEIGHTS, RELATIONS = "edge_weight", "edge_type"
OPTIONAL = {"weight_attr": WEIGHTS, "relation_attr": RELATIONS}  # PyG's names may be given and missing.


@dataclass(frozen=True)
class Attributes:
    """Where a data object holds what. The fields are named after the arguments that set them."""

    attr: str
    mask_attr: str | None
    features_attr: str | None = None
    old_edges_attr: str | None = None
    weight_attr: str | None = WEIGHTS
    relation_attr: str | None = RELATIONS


def read(data: Any, names: Attributes, width: int | None = None) -> tuple[FlatGraph, list[Block]]:
    """The graph, and each node type's block. Types follow each other in the order of their names.

    Types of one width share their columns, unless the model has another `width`. Else they lie side by side.
    A type without a table has all columns.
    """
    if not isinstance(data, Data | HeteroData):
        raise InputError(
            f"data must be a Data, HeteroData or Batch, but is {checks.describe(data)}. "
            "Wrap the tensors in a Data."
        )
    _check_attributes(data, names)
    keys = sorted(data.node_types) if isinstance(data, HeteroData) else [None]
    parts: dict[Any, FlatNodes] = {}
    for key in keys:
        with blaming(key):
            device = next((part.x.device for part in parts.values()), None)
            store, batched = node_store(data, key), isinstance(data, Batch)
            if names.attr in store:
                x = checks.table(names.attr, as_real(store[names.attr])[0], device=device)
                parts[key] = _nodes(store, x, names, data.num_edges, batched, key is not None)
    widths = [part.x.size(1) for part in parts.values()]
    shared = set(widths) == {width or widths[0]}
    columns = dict(zip(parts, [slice(0, own) for own in widths] if shared else _slices(widths), strict=True))
    like, whole = next(iter(parts.values())).x, slice(0, widths[0] if shared else sum(widths))
    for key in [key for key in keys if key not in parts]:
        with blaming(key):
            parts[key] = _without_table(data, key, like.new_zeros(0, whole.stop * shared), names)
    ordered = [parts[key] for key in keys]
    blocks = list(
        map(
            Block,
            keys,
            _slices([len(part.new_mask) for part in ordered]),
            [columns.get(key, whole) for key in keys],
        )
    )
    nodes = _stacked(ordered, shared) if isinstance(data, HeteroData) else ordered[0]
    edges = partial(_edges, data, blocks, nodes.x.device, names)
    old = None if names.old_edges_attr is None else edges(names.old_edges_attr)
    relation_keys = data.edge_types if isinstance(data, HeteroData) else None
    has_bare_types = len(columns) < len(keys)
    return FlatGraph(nodes, edges("edge_index", "adj_t"), old, relation_keys, has_bare_types, keys), blocks


def node_store(data: Data | HeteroData, key: str | None) -> Any:
    return data.node_stores[0] if key is None else data[key]


def stated_count(store: Any) -> int | None:
    """The nodes that a store's attributes count, as PyG would. It looks at no edge."""
    if "num_nodes" in store:
        return store.num_nodes
    per_node = (value for key, value in store.items() if key in N_KEYS or key == "node_id")
    return max((len(value) for value in per_node if isinstance(value, Tensor) and value.dim()), default=None)


def _padded(x: Tensor, rows: int) -> Tensor:
    # The pad of torch 2.7 refuses a table without columns.
    return x if len(x) == rows else torch.cat([x, x.new_zeros(rows - len(x), x.size(1))])


def _check_attributes(data: Data | HeteroData, names: Attributes) -> None:
    def refuse(what: str, remedy: str) -> InputError:
        return InputError(f"{what} is not in the data, which has {_contents(data) or 'nothing'}. {remedy}")

    for argument, name in vars(names).items():
        stores = data.edge_stores if argument in ("old_edges_attr", *OPTIONAL) else data.node_stores
        if name not in (None, OPTIONAL.get(argument)) and not any(name in store for store in stores):
            remedy = "Set that attribute, or name another."
            if argument == "mask_attr":
                remedy += " With mask_attr=None, the new nodes are those past the embedding's last row."
            raise refuse(f"{argument}={name!r}", remedy)
    if not any("edge_index" in store or "adj_t" in store for store in data.edge_stores):
        raise refuse("edge_index", "Set edge_index or adj_t.")
    if names.weight_attr == WEIGHTS and any(map(_hides_weights, data.edge_stores)):
        raise InputError(
            "edge_attr holds one number for each edge, which may be a weight, or a length or a label. Pass "
            "weight_attr='edge_attr' if those are the weights, or weight_attr=None if they are not."
        )
    if isinstance(data, Batch) and "index" not in (names.old_edges_attr or "index"):
        raise InputError(
            f"old_edges_attr must have 'index' in its name, or PyG does not batch it as edges, but is "
            f"{names.old_edges_attr!r}. Call it old_edge_index, say."
        )


def _hides_weights(store: Any) -> bool:
    """Whether an edge store has no weights, but numbers in `edge_attr` that would matter if they were."""
    values = store.get("edge_attr")
    if WEIGHTS in store or not isinstance(values, Tensor | np.ndarray) or values.shape[1:] not in ((), (1,)):
        return False
    return values.ndim > 0 and len(values) > 1 and bool(values.min() != values.max())


def _contents(data: Data | HeteroData) -> str:
    if isinstance(data, Data):
        return ", ".join(sorted(data.keys()))
    return "; ".join(
        f"{key}: {', '.join(sorted(store))}" for key, store in data.node_items() + data.edge_items()
    )


def _nodes(store: Any, x: Tensor, names: Attributes, num_edges: int, batched: bool, typed: bool) -> FlatNodes:
    mask = features = n_id = None
    if names.mask_attr is not None and names.mask_attr in store:
        mask = checks.mask(names.mask_attr, store[names.mask_attr], x.device)
    if names.features_attr is not None and names.features_attr in store:
        features = as_tensor(names.features_attr, store[names.features_attr], x.device)
        if features.layout != torch.strided:  # Only this sparse layout lets rows be selected.
            features = features.to_sparse_coo()
    if "n_id" in store:
        n_id = checks.ids("n_id", store.n_id, x.device)
    graph = store.get("batch") if batched else None
    if batched and any(part is None or len(part) != len(x) for part in (graph, x if mask is None else mask)):
        raise InputError(
            f"In a Batch, {names.attr} must have a row for every node, but it has {len(x):,} rows. "
            "Pad each graph's embedding before batching, or transform the graphs first."
        )

    counts = [len(x), *(len(part) for part in (mask, features) if part is not None and part.dim())]
    counts.append(0 if "num_nodes" in store else stated_count(store) or 0)
    mentioned = max(counts) + 2 * num_edges
    if "num_nodes" in store:
        counts = [store.num_nodes]
    elif mask is None and max(counts) == len(x) and not typed:
        edges = Edges.read(store.edge_index if "edge_index" in store else store.adj_t, None, x.device)
        counts.append(edges.count_nodes(len(x)))
    num_nodes = checks.plausible_size("num_nodes", max(counts), mentioned, len(x))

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


def _without_table(data: HeteroData, key: Any, x: Tensor, names: Attributes) -> FlatNodes:
    """A node type whose nodes are all unknown. `x` has no rows."""
    store = copy.copy(data[key])
    if stated_count(store) is None and "n_id" not in store:
        raise InputError(f"It has no {names.attr}, and nothing counts its nodes. Set its num_nodes.")
    store.num_nodes = stated_count(store) or len(store.get("n_id", ()))
    x = _padded(x, checks.plausible_size("num_nodes", store.num_nodes, 2 * data.num_edges))
    nodes = _nodes(store, x, names, data.num_edges, isinstance(data, Batch), True)
    return replace(nodes, new_mask=torch.ones_like(nodes.new_mask))


def _stacked(parts: list[FlatNodes], shared: bool) -> FlatNodes:
    def joined(values: list[Any]) -> Tensor | None:
        return None if values[0] is None else torch.cat(values)

    features = None
    if any(p.features is not None for p in parts):
        tables = [p.x.new_zeros(len(p.new_mask), 0) if p.features is None else p.features for p in parts]
        features = _block_diagonal(tables)
    tables = [_padded(p.x, len(p.new_mask)) for p in parts]
    return FlatNodes(
        torch.cat(tables) if shared else torch.block_diag(*tables),
        torch.cat([p.new_mask for p in parts]),
        features,
        joined([p.n_id for p in parts]),
        joined([p.graph for p in parts]),
        torch.cat([torch.full_like(p.new_mask, k, dtype=torch.long) for k, p in enumerate(parts)]),
    )


def _block_diagonal(tables: list[Tensor]) -> Tensor:
    """Give each table rows and columns of its own in one matrix of floats, sparse if any table is."""
    dtype = reduce(torch.promote_types, (table.dtype for table in tables), torch.float32)
    if all(table.layout == torch.strided for table in tables):
        return torch.block_diag(*(table.to(dtype) for table in tables))
    indices = []
    values = []
    num_rows = 0
    num_columns = 0
    for table in tables:
        entries = table.to_sparse_coo().coalesce()
        indices.append(entries.indices() + entries.indices().new_tensor([[num_rows], [num_columns]]))
        values.append(entries.values().to(dtype))
        num_rows += table.size(0)
        num_columns += table.size(1)
    index = torch.cat(indices, 1)
    shape = num_rows, num_columns
    return torch.sparse_coo_tensor(
        index, torch.cat(values), shape, device=index.device, check_invariants=False
    )


def _edges(
    data: Data | HeteroData, blocks: list[Block], device: torch.device, attributes: Attributes, *names: str
) -> Edges:
    weight_attr, relation_attr = attributes.weight_attr, attributes.relation_attr
    if isinstance(data, Data):
        store = data.edge_stores[0]
        edges = Edges.signed(*_edges_and_weights(store, names, weight_attr), device)
        edges.check_fit(blocks[0].rows.stop)
        relation = relation_attr and store.get(names[0].replace("edge_index", relation_attr))
        if "edge_index" in names[0] and isinstance(relation, Tensor):
            edges = (edges if names[0] in store else _as_listed(edges, len(relation))).typed(relation)
        return _sampled_once(edges, store, names)
    rows_of, relations = {block.key: block.rows for block in blocks}, []
    for number, (key, store) in enumerate(data.edge_items()):
        if not any(name in store for name in names):
            continue
        with blaming(key):
            if key[0] not in rows_of or key[2] not in rows_of:
                raise InputError("One of its node types is not in the data. Set that type's num_nodes.")
            ends = rows_of[key[0]], rows_of[key[2]]
            given = _edges_and_weights(store, names, weight_attr)
            edges = _sampled_once(
                Edges.between(*given, device, [e.stop - e.start for e in ends]), store, names
            )
        index = edges.index + edges.index.new_tensor([[e.start] for e in ends])
        relations.append((index, edges.weight, torch.full_like(index[0], number)))
    indices, weights, numbers = zip(*relations, strict=True)
    weight = None
    if any(w is not None for w in weights):
        weight = torch.cat([torch.ones(len(n), device=device) if w is None else w for _, w, n in relations])
    relation = None if relation_attr is None else torch.cat(numbers)
    return Edges(torch.cat(indices, 1), weight, None, blocks[-1].rows.stop, relation)


def _as_listed(adj_t: Edges, relations: int) -> Edges:
    """`ToSparseTensor` transposes the edges, and puts their attributes in the order of its rows."""
    if adj_t.index.size(1) != relations:
        raise InputError(
            f"adj_t has {adj_t.index.size(1):,} entries for {relations:,} relations, since it merges the "
            "facts of a pair. Use ToSparseTensor(remove_edge_index=False), or relation_attr=None."
        )
    ordered = adj_t.where(lexsort([adj_t.index[1], adj_t.index[0]]))
    return replace(ordered, index=ordered.index.flip(0), size=None)


def _edges_and_weights(store: Any, names: tuple[str, ...], weight_attr: str | None) -> tuple[Any, Any]:
    """The first of `names` that is there. `old_edge_index` has `old_edge_attr`, say, or `old_edge_weight`."""
    name = names[0]
    edges = next(store[one] for one in names if one in store)
    if weight_attr is None or name == "edge_index":
        return edges, None if weight_attr is None else store.get(weight_attr)
    places = name.replace("edge_index", weight_attr), name.replace("index", "weight")
    return edges, next((store[place] for place in places if place != name and place in store), None)


def _sampled_once(edges: Edges, store: Any, names: tuple[str, ...]) -> Edges:
    """A loader that samples with replacement repeats an edge with its `e_id`, and repeats would add up."""
    e_id, count = store.get("e_id"), edges.index.size(1)
    if names[0] != "edge_index" or not isinstance(e_id, Tensor) or e_id.shape != (count,) or count == 0:
        return edges
    # A matrix has put its entries in another order than e_id.
    keys = [edges.index[0] << 32 | edges.index[1], *([e_id] if "edge_index" in store else [])]
    order = lexsort(keys)
    differs = torch.stack([key[order].diff() != 0 for key in keys]).any(0)
    return edges.where(torch.cat([order[:1], order[1:][differs]]).sort().values)


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]


@contextmanager
def blaming(key: Any) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if key is None:
            raise
        raise InputError(f"In data[{key!r}]: {error}") from None
