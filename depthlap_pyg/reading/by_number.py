"""Join tables whose row i is node i with their graph. Node types follow each other in one range of ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.edges import Edges
from ..data.embedded_graph import Block, EmbeddedGraph, Key, as_real
from ..data.features import Features
from ..errors import InputError, reworded
from ..named.matching import no_table
from ..named.records import Vectors
from ..utils import checks
from .arguments import Arguments
from .graphs import NODE_KEYWORDS, BareGraph, EdgeSets, Said, blaming

_COMPARED_ROWS = 1000


def joined(
    tables: Mapping[Key, Vectors], bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Check the `tables` of some or all node types against their graph, and put it all on `device`."""
    if None in tables:
        graph = _without_types(tables[None], bare.with_one_type(), arguments, device)
    else:
        graph = _with_types(tables, bare, arguments, device)
    graph = replace(graph, may_merge=arguments.edge_type is None)
    return graph if arguments.old_graph is None else _with_old_edges(graph)


def _without_types(
    table: Vectors, bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    graph = _one_type(table, bare.nodes[None], bare.edges[None], arguments, device)
    old_edges = bare.old_edges.get(None)
    if old_edges is not None:
        old_edges.check_fit(graph.num_nodes)
    block = _block(None, graph, slice(0, graph.num_nodes), slice(0, graph.x.size(1)), table)
    return replace(graph, old_edges=old_edges, blocks=[block])


def _with_types(
    tables: Mapping[Key, Vectors], bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Return the graph of several node types, with one table for all.

    Types of one width share their columns, unless the fitted model is wider. Otherwise they lie side by side.
    A type without a table has all columns.
    """
    if arguments.node_type is not None:
        raise InputError("node_type cannot go with a table for each type, which tell it. Leave it out.")
    _count_by_matrices(bare, tables)
    of_bare_types = no_table(next(iter(tables.values())), is_numbered=True)
    parts = {}
    for key, said in bare.nodes.items():
        with blaming(key):
            parts[key] = _one_type(tables.get(key, of_bare_types), said, bare.ends(key), arguments, device)

    widths = {key: part.x.size(1) for key, part in parts.items() if key in tables}
    width = max(widths.values()) if arguments.predictor is None else arguments.predictor.width
    columns = {}
    if set(widths.values()) != {width}:
        width = sum(widths.values())
        columns = _slices(widths)
    rows = _slices({key: part.num_nodes for key, part in parts.items()})
    blocks = [
        _block(key, part, rows[key], columns.get(key, slice(0, width)), tables.get(key, of_bare_types))
        for key, part in parts.items()
    ]
    return replace(
        _stacked(list(parts.values()), blocks, width),
        edges=_in_one_range(bare.edges, blocks, device),
        old_edges=_in_one_range(bare.old_edges, blocks, device) if bare.old_edges else None,
    )


def _with_old_edges(graph: EmbeddedGraph) -> EmbeddedGraph:
    """Add the old edges to the graph's, if those lack most of them. One in both counts as it arrived."""
    old = graph.old_edges
    assert old is not None
    old_keys, keys = Edges.joined([old, graph.edges]).keys().tensor_split([old.index.size(1)])
    is_repeated = torch.isin(old_keys, keys)
    is_fitted = graph.fitted_nodes()[old.index].all(0)
    if 2 * int(is_repeated[is_fitted].sum()) >= int(is_fitted.sum()):
        return graph
    return replace(graph, edges=Edges.joined([old.where(~is_repeated), graph.edges]))


def _block(key: Key, part: EmbeddedGraph, rows: slice, columns: slice, table: Vectors) -> Block:
    return Block(key, rows, columns, table, 0 if part.features is None else part.features.width)


def _one_type(
    table: Vectors, said: Said, edges: Edges, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Check what is `said` of the nodes of one type against their `table` and their `edges`."""
    keywords = {name: checks.moved(said.get(name), device) for name in NODE_KEYWORDS}
    x, is_complex = as_real(table.x)
    x = checks.table("x", checks.moved(x, device))
    lengths = [len(x), *getattr(keywords["new_mask"], "shape", ())]
    if keywords["num_nodes"] is None and said.get("counted", 0) > max(lengths):
        keywords["num_nodes"] = said["counted"]
    graph = replace(EmbeddedGraph.by_number(x, edges.to(device), **keywords), is_complex=is_complex)

    predictor = arguments.predictor
    can_use_features = predictor is None or predictor.recipe.num_features is not None
    if graph.features is None and can_use_features and _holds_features(said.get("x"), graph):
        with reworded({}, "In the graph's own 'x', which is read as features unless you delete it: "):
            features = Features.read(_without_nan_rows(checks.moved(said["x"], device)), device)
            if features.num_rows < graph.num_nodes:
                rest = Features.none(graph.num_nodes - features.num_rows, device)
                features = Features.block_diagonal([features, rest], device)
            checks.one_per_node("features", features.num_rows, [graph.num_nodes])
        graph = replace(graph, features=features)
    return graph


def _holds_features(x: Any, graph: EmbeddedGraph) -> bool:
    """Whether the attribute `x` of a data object holds features, and not ids or a copy of the table."""
    if len(getattr(x, "shape", ())) != 2 or not (hasattr(x, "dtype") and x.shape[0] * x.shape[1]):
        return False
    old_ids = (~graph.new).nonzero().view(-1)
    if x.shape[0] == len(old_ids) < graph.num_nodes:  # Whatever it holds, it is of no new node.
        return False
    if scipy.sparse.issparse(x) or (isinstance(x, Tensor) and x.layout != torch.strided):
        return True
    x = checks.tensor("x", as_real(x)[0]).detach()
    is_identity = len(x) == x.size(1) == int(x.count_nonzero()) and bool((x.diagonal() == 1).all())
    ids = old_ids[old_ids < len(x)][:: len(old_ids) // _COMPARED_ROWS + 1]
    own = x[ids.to(x.device)].to(graph.x.device, torch.float64)
    of_table = graph.x[ids, : x.size(1)].double()  # A model's row may end in its biases.
    is_table = len(ids) > 0 and own.shape == of_table.shape and torch.allclose(own, of_table, rtol=0.01)
    return not (is_identity or is_table)


def _without_nan_rows(x: Any) -> Any:
    """Return a matrix with zeros for each row that is all NaN, which says that a node has no features."""
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        return x
    is_missing = x.isnan().all(1, keepdim=True)
    return x.masked_fill(is_missing, 0) if bool(is_missing.any()) else x


def _count_by_matrices(bare: BareGraph, tables: Mapping[Key, Vectors]) -> None:
    """Let the sides of each matrix count nodes, and refuse one that fits the tables only if transposed."""
    for edge_type, edges in bare.edges.items():
        if edge_type is None or edges.shape is None:
            continue
        keys = edge_type.source, edge_type.target
        num_rows = np.array([len(tables[key].x) if key in tables else 0 for key in keys])
        if (edges.shape < num_rows).any() and (edges.shape[::-1] >= num_rows).all():
            raise InputError(
                f"{edges.origin} is a matrix that is read as {edges.shape[0]:,} of {keys[0]!r} and "
                f"{edges.shape[1]:,} of {keys[1]!r}, which the tables outnumber. Transpose it: under an edge "
                "type, a matrix has a row for each target, as adj_t has."
            )
        for key, count in zip(keys, edges.shape, strict=True):
            bare.nodes[key]["counted"] = max(count, bare.nodes[key].get("counted", 0))


def _stacked(parts: Sequence[EmbeddedGraph], blocks: Sequence[Block], width: int) -> EmbeddedGraph:
    """Return the nodes of all `parts` as one graph, each in its block of a table of this `width`."""
    device = parts[0].x.device
    tables = []
    trusted = []
    features = []
    n_id = []
    for part, block in zip(parts, blocks, strict=True):
        rows = part.x if len(part.x) else part.x.new_zeros(0, block.columns.stop - block.columns.start)
        num_lacking = part.num_nodes - len(rows)
        tables.append(pad(rows, (block.columns.start, width - block.columns.stop, 0, num_lacking)))
        trusted.append(~part.new if part.trusted is None else pad(part.trusted, (0, num_lacking)))
        features.append(part.features or Features.none(part.num_nodes, device))
        n_id.append(torch.arange(part.num_nodes, device=device) if part.n_id is None else part.n_id)
    return EmbeddedGraph(
        x=torch.cat(tables),
        edges=parts[0].edges,
        num_nodes=blocks[-1].rows.stop,
        new_mask=torch.cat([part.new for part in parts]),
        trusted=torch.cat(trusted) if any(part.trusted is not None for part in parts) else None,
        features=Features.block_diagonal(features, device) if any(part.features for part in parts) else None,
        n_id=torch.cat(n_id),
        node_type=torch.cat([torch.full_like(ids, number) for number, ids in enumerate(n_id)]),
        is_complex=all(part.is_complex for part in parts),
        type_keys=[block.key for block in blocks],
        blocks=blocks,
    )


def _in_one_range(edge_sets: EdgeSets, blocks: Sequence[Block], device: torch.device) -> Edges:
    """Return the edges of all types as one list, with the ids that the `blocks` give to their ends."""
    first_id = {block.key: block.rows.start for block in blocks}
    parts = []
    for edge_type, edges in edge_sets.items():
        assert edge_type is not None
        offsets = edges.index.new_tensor([[first_id[edge_type.source]], [first_id[edge_type.target]]])
        parts.append(replace(edges, index=edges.index + offsets, shape=None, end=blocks[-1].rows.stop))
    return Edges.joined(parts).to(device)


def _slices(sizes: dict[Key, int]) -> dict[Key, slice]:
    """Return a slice of each of these `sizes`. They follow each other from 0."""
    bounds = pairwise([0, *accumulate(sizes.values())])
    return {key: slice(start, stop) for key, (start, stop) in zip(sizes, bounds, strict=True)}
