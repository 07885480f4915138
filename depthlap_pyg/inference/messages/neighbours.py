"""The paper's messages: a known node sends a h to its neighbours, and through them to theirs."""

import torch
from torch import Tensor

from ...data.arcs import Arcs
from ...data.edges import Edges
from ...data.graph import Graph
from ...data.region import Region
from ...linalg.backend import times
from ...nn.precision import Proximity
from ...utils.pieces import run_lengths
from ..evidence import Evidence, alone
from .base import ROW_COPIES, Messages, Reader, Shown


class Neighbours(Messages):
    name, averages = "neighbours", True

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return True

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        edges = graph.take(ids)
        return Arcs(edges.row, edges.col, torch.zeros_like(edges.col), edges.weights(dtype))

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        return reader.summed(arcs, len(ids), kind, lambda some: (some, reader.table.rows(some.sender)))

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        model, table = reader.model, reader.table
        a = model.node_weights(table.fit_id[region.nodes], table.dtype)
        orders = _orders(reader, model.conv.proximity(region, a, table.dtype))
        return Evidence(region, a, *orders, reader.kinds(region))

    def examples(self, reader: Reader, ids: Tensor, shown: Shown | None) -> Evidence:
        model, table, backend = reader.model, reader.table, reader.model.backend
        edges, neighbours = reader.graph.take(ids).compacted()
        whole, both = edges.weights(table.dtype), torch.cat([ids, neighbours])
        edges = edges if shown is None else edges.with_weight(whole * shown(edges.row))
        weights = model.node_weights(table.fit_id[both], table.dtype)
        own_a, a = (whole.new_ones(len(both), 1) if weights is None else weights).tensor_split([len(ids)])
        first = backend.weighted_product(edges, a, model.states(table, neighbours))
        second, second_mass = (
            backend.weighted_product(edges, a.square(), s) for s in _sums(reader, neighbours)
        )
        # What comes back to a node over two steps, out to a neighbour and home again, is no evidence.
        own = backend.product(edges.with_weight(edges.weights(table.dtype) * whole), a.square()) * own_a
        has_second = second_mass > own * 1.001
        return Evidence(
            Region.apart(len(ids), ids.device),
            None,
            first,
            (second - own * model.states(table, ids)) * has_second,
            backend.product(edges, a),
            (second_mass - own) * has_second,
            table.kind(ids),
            solve=alone,
        )


def _orders(reader: Reader, proximity: Proximity) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Both orders of h, and of 1."""
    table, region = reader.table, proximity.region
    if _reads_in_place(reader):
        fused = proximity.backend.two_steps(
            reader.graph, region, table.known, reader.row_weights, proximity.a_squared, table.x
        )
        if fused is not None:
            return fused.first, fused.second, *proximity.orders(fused.mass)
    if reader.budget is not None:
        return _orders_in_pieces(reader, proximity)
    sums, mass = _sums(reader, region.nodes)
    return *proximity.orders(sums), *proximity.orders(mass)


def _orders_in_pieces(reader: Reader, proximity: Proximity) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`Proximity.orders` is linear in the sums, so it can take them a few nodes at a time."""
    region, a, graph = proximity.region, proximity.a, reader.graph
    back, widths = region.rows.transposed(), (reader.model.conv.channels, 1 if a is None else a.size(1))
    totals = [proximity.eta.new_zeros(2, region.size, width) for width in widths]
    entries = max(reader.rows_in_budget(ROW_COPIES // 2), len(graph.col) // 256, 256)
    piece = (1 + graph.rowptr.diff()[region.nodes]).cumsum(0) // entries
    for places in torch.arange(len(piece), device=piece.device).split(run_lengths(piece)):
        to_unknown, touched = back.take(places).compacted()
        own = places[places < region.size]
        for (first, second), sums in zip(totals, _sums(reader, region.nodes[places]), strict=True):
            first[own] = sums[: len(own)]
            relayed = times(None if a is None else a[places].square(), sums)
            second.index_add_(0, touched, proximity.backend.product(to_unknown.transposed(), relayed))
    return totals[0][0], totals[0][1], totals[1][0], totals[1][1]


def _sums(reader: Reader, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """These nodes' sums over their known neighbours, of a h and of a."""
    model, table, backend = reader.model, reader.table, reader.model.backend
    if _reads_in_place(reader):
        return backend.sums_over(reader.graph, nodes, table.known, reader.row_weights, table.x)
    to_known, ids = reader.graph.take(nodes, keep=table.known).compacted()
    a = model.node_weights(table.fit_id[ids], table.dtype)
    return backend.sums_and_mass(to_known, a, model.states(table, ids))


def _reads_in_place(reader: Reader) -> bool:
    """The plain case reads the caller's table where it lies; any other gathers the rows that it needs."""
    x = reader.table.x
    return reader.model.latent is None and x.dtype == reader.table.dtype and x.is_contiguous()
