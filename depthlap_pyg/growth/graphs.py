"""The grown graph, however it was given, as one `Data` or `HeteroData` that counts and marks its nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..data.edges import Edges
from ..errors import InputError
from ..transforms import pyg_data
from ..utils import checks

_OF_NODES, _OF_EDGES = ("num_nodes", "new_mask", "features"), ("edge_weight", "edge_type")


def read(
    graph: Any, given: dict[str, Any], rows: Mapping[Any, int], device: torch.device
) -> Data | HeteroData:
    """`given` has the keywords that overrule the graph's attributes, and `rows` each type's old rows."""
    is_typed = isinstance(graph, HeteroData) or (isinstance(graph, Mapping) and not isinstance(graph, Data))
    if is_typed == (None in rows):
        wanted = "one table, so pass edge_index or a Data" if is_typed else "node types, so pass a HeteroData"
        raise InputError(f"The graph is {checks.describe(graph)}, but the model has {wanted}.")
    if not isinstance(graph, Data | HeteroData):
        edges, graph = graph, HeteroData() if is_typed else Data()
        for key, edge_index in edges.items() if is_typed else [(None, edges)]:
            (graph[key] if is_typed else graph)["edge_index"] = edge_index
    data = HeteroData() if is_typed else Data()
    for old in graph.node_stores:
        store = pyg_data.node_store(data, old._key)
        store.update({"new_mask": old.get("new_mask"), "num_nodes": pyg_data.stated_count(old)})
    for old in graph.edge_stores:
        store = data[old._key] if is_typed else data
        store.update({name: old[name] for name in ("edge_index", "adj_t", *_OF_EDGES) if name in old})
    types = {*rows, *data.node_types, *data.edge_types, *_ends(data)} if is_typed else {None}
    for name, value in given.items():
        if value is not None and is_typed != isinstance(value, Mapping):
            raise InputError(f"{name} must {'' if is_typed else 'not '}be a dict by type, like the graph.")
        for key, part in (value or {}).items() if is_typed else [(None, value)]:
            if key not in types:
                raise InputError(f"{name} has the key {key!r}, which is no type of the graph. Rename it.")
            if part is not None:
                (data if key is None else data[key])[name] = part
    for store in data.stores:
        arrays = {name: part for name, part in store.items() if isinstance(part, Tensor | np.ndarray)}
        store.update({name: checks.tensor(name, part).to(device) for name, part in arrays.items()})
    keys: list[Any] = sorted({*data.node_types, *_ends(data)}) if is_typed else [None]
    if strangers := set(rows) - set(keys):
        raise InputError(f"The graph has no node type {min(strangers)!r}, only {keys}. Rename its table.")
    for key in keys:
        with pyg_data.blaming(key):
            _mark(data, key, rows.get(key), device)
    return data


def _ends(data: HeteroData) -> set[str]:
    return {end for key in data.edge_types for end in key[::2]}


def _mark(data: Data | HeteroData, key: str | None, rows: int | None, device: torch.device) -> None:
    """Set a type's `num_nodes` and `new_mask`. Without a table, none of its nodes gets a new row."""
    store = pyg_data.node_store(data, key)
    mask, count = store.get("new_mask"), store.get("num_nodes")
    if mask is not None:
        count = len(checks.mask("new_mask", mask, device, [] if count is None else [count]))
    elif count is None:
        count = _mentioned(data, key, rows or 0, device)
    if checks.count("num_nodes", count, 0, checks.MAX_NODES) < (rows or 0):
        raise InputError(
            f"The graph has {count:,} nodes, but the table has {rows:,} rows. Count every node, old and new."
        )
    if mask is None or rows is None:
        mask = torch.arange(count, device=device) >= (count if rows is None else rows)
    elif (unmarked := count - int(mask.sum())) != rows:
        raise InputError(
            f"new_mask leaves {unmarked:,} nodes unmarked, but the table has {rows:,} rows. Mark exactly the "
            "nodes that have no row yet."
        )
    store.num_nodes, store.new_mask = int(count), checks.tensor("new_mask", mask)


def _mentioned(data: Data | HeteroData, key: str | None, rows: int, device: torch.device) -> int:
    counts = [rows]
    for store in data.edge_stores:
        edges = store.get("edge_index", store.get("adj_t"))
        if key is None and edges is not None:
            counts.append(Edges.signed(edges, None, device).count_nodes(rows))
        elif "edge_index" in store:
            index = Edges.read(edges, None, device).index
            ends = (index[end].expand(2, -1) for end in (0, 1) if store._key[2 * end] == key)
            counts += [Edges.read(ids).count_nodes(rows) for ids in ends]
    return max(counts)
