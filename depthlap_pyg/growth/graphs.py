"""The grown graph, however it was given, as one `Data` or `HeteroData` that counts and marks its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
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
_MOST_BARE_CELLS = 2**29  # In the rows of nodes that nothing mentions. That is 2 GiB of float32.


@dataclass(frozen=True)
class Outline:
    """What a graph says of its size before the model's tables are known. Without node types, the key is None.

    Attributes:
        num_nodes: For each node type, the number of nodes that is stated, or else that the edges mention.
        stated: The types whose number is stated, and so exact.
        masks: The `new_mask` of each type that has one.
        num_relations: The highest relation in `edge_type` plus one, or 0.
    """

    num_nodes: dict[str | None, int]
    stated: set[str | None]
    masks: dict[str | None, Tensor]
    num_relations: int


def has_node_types(graph: object) -> bool:
    return isinstance(graph, HeteroData) or (isinstance(graph, Mapping) and not isinstance(graph, Data))


def outline(graph: Any, given: dict[str, Any]) -> Outline:
    """Count the graph's nodes and relations. `given` has the keywords that overrule its attributes."""
    data = _gathered(graph, given, set())
    num_nodes = {}
    stated = set()
    masks = {}
    for key in _node_types(data):
        store = pyg_data.node_store(data, key)
        count = store.get("num_nodes")
        with pyg_data.blaming(key):
            if "new_mask" in store:
                mask = checks.tensor("new_mask", store.new_mask)
                masks[key] = checks.mask("new_mask", mask, mask.device)
                count = len(mask)
            if count is not None:
                stated.add(key)
            num_nodes[key] = (
                _highest_id(data, key) + 1 if count is None else checks.count("num_nodes", count, 0)
            )
    relations = data.get("edge_type") if isinstance(data, Data) else None
    num_relations = 0
    if relations is not None:
        relations = checks.tensor("edge_type", relations)
        num_relations = (
            int(checks.ids("edge_type", relations, relations.device).max()) + 1 if len(relations) else 0
        )
    return Outline(num_nodes, stated, masks, num_relations)


def read(
    graph: Any, given: dict[str, Any], rows: Mapping[Any, int], device: torch.device, width: int
) -> Data | HeteroData:
    """`given` has the keywords that overrule the graph's attributes, and `rows` each type's old rows.

    `width` is the number of columns that a node's row takes.
    """
    is_typed = has_node_types(graph)
    if is_typed == (None in rows):
        wanted = "one table, so pass edge_index or a Data" if is_typed else "node types, so pass a HeteroData"
        raise InputError(f"The graph is {checks.describe(graph)}, but the model has {wanted}.")
    data = _gathered(graph, given, set(rows))
    for store in data.stores:
        arrays = {name: part for name, part in store.items() if isinstance(part, Tensor | np.ndarray)}
        store.update({name: checks.tensor(name, part).to(device) for name, part in arrays.items()})
    keys = _node_types(data)
    if strangers := set(rows) - set(keys):
        raise InputError(f"The graph has no node type {min(strangers)!r}, only {keys}. Rename its table.")
    for key in keys:
        with pyg_data.blaming(key):
            _mark(data, key, rows.get(key), device, width)
    return data


def _gathered(graph: Any, given: dict[str, Any], table_keys: set[Any]) -> Data | HeteroData:
    """The graph's own attributes and the keywords in one new object, unchecked."""
    is_typed = has_node_types(graph)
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
    types = {*table_keys, *data.node_types, *data.edge_types, *_ends(data)} if is_typed else {None}
    for name, value in given.items():
        if value is not None and is_typed != isinstance(value, Mapping):
            raise InputError(f"{name} must {'' if is_typed else 'not '}be a dict by type, like the graph.")
        for key, part in (value or {}).items() if is_typed else [(None, value)]:
            if key not in types:
                raise InputError(f"{name} has the key {key!r}, which is no type of the graph. Rename it.")
            if part is not None:
                (data if key is None else data[key])[name] = part
    return data


def _node_types(data: Data | HeteroData) -> list[Any]:
    return sorted({*data.node_types, *_ends(data)}) if isinstance(data, HeteroData) else [None]


def _highest_id(data: Data | HeteroData, key: str | None) -> int:
    """Of the nodes of one type that have an edge, or -1."""
    highest = -1
    for store in data.edge_stores:
        edges = store.get("edge_index", store.get("adj_t"))
        if edges is None:
            continue
        index = Edges.listed(edges, None, None).index if key else Edges.signed(edges, None, None).index
        ends = [end for end in (0, 1) if key is None or store._key[2 * end] == key]
        if ends and index.numel():
            highest = max(highest, int(index[ends].max()))
    return highest


def _ends(data: HeteroData) -> set[str]:
    return {end for key in data.edge_types for end in key[::2]}


def _mark(
    data: Data | HeteroData, key: str | None, rows: int | None, device: torch.device, width: int
) -> None:
    """Set a type's `num_nodes` and `new_mask`. Without a table, none of its nodes gets a new row."""
    store = pyg_data.node_store(data, key)
    mask, count = store.get("new_mask"), store.get("num_nodes")
    marks_spare_rows = mask is not None and len(checks.mask("new_mask", mask, device)) == rows
    if mask is not None:
        # The graph need not count the rows that stay spare.
        if marks_spare_rows and count is not None and checks.count("num_nodes", count, 0) < len(mask):
            count = len(mask)
        count = len(checks.mask("new_mask", mask, device, [] if count is None else [count]))
    elif count is None:
        count = _mentioned(data, key, rows or 0, device)
    if checks.count("num_nodes", count, 0, checks.MAX_NODES) < (rows or 0):
        raise InputError(
            f"The graph has {count:,} nodes, but the table has {rows:,} rows. Count every node, old and "
            "new. To fill spare rows, mark them in a new_mask that is as long as the table."
        )
    if mask is None:
        mentioned = (rows or 0) + 2 * sum(map(_count_edges, data.edge_stores))
        checks.plausible_size("num_nodes", count, mentioned)
        if (count - mentioned) * width > _MOST_BARE_CELLS and "features" not in store:
            raise InputError(
                f"num_nodes asks for {count:,} rows of {width:,} columns, but the rows and edges mention at "
                f"most {mentioned:,} nodes. If that many are meant, mark them in new_mask."
            )
    if mask is None or rows is None:
        mask = torch.arange(count, device=device) >= (count if rows is None else rows)
    elif (unmarked := count - int(mask.sum())) != rows and not marks_spare_rows:
        raise InputError(
            f"new_mask leaves {unmarked:,} nodes unmarked, but the table has {rows:,} rows. Mark exactly the "
            "nodes that have no row yet."
        )
    store.num_nodes, store.new_mask = int(count), checks.tensor("new_mask", mask)


def _count_edges(store: Any) -> int:
    edges = store.get("edge_index", store.get("adj_t"))
    if isinstance(edges, Tensor) and edges.layout == torch.strided:
        return edges.numel() // 2
    return 0 if edges is None else Edges.listed(edges, None, None).index.size(1)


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
