"""The plain posterior, with starting values that are read off the table and the graph."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.edges import Edges
from ..data.graph import Graph
from ..inference.calibration import Calibration
from ..inference.encoder import Recipe
from ..inference.fitted_rows import FittedRows, OldRows, with_default
from ..inference.latent import Latent, Network
from ..inference.messages import Reader, kind_for
from ..inference.predictor import Predictor
from ..inference.space import Space
from ..nn.conv import DepthLapConv
from ..utils.sampling import sample
from .settings import STRETCH, Settings

SAMPLE = 100_000  # The most rows behind a mean or a length.
SECOND_ORDER_SHARE = 0.3  # What two-step neighbours weigh on a sparse graph, where direct ones weigh 1.
_NEIGHBOUR = 10.0  # One typical neighbour's pull, where the prior's is 1.
_SPARSE_DEGREE = 3.0  # Up to this mean degree a graph is sparse.
_DENSE_DEGREE = 8.0  # Above this one it is dense.
_DENSE_POWER = 0.25  # The `degree_power` of a dense graph.


def plain_predictor(
    nodes: FittedRows,
    table: OldRows,
    graph: Graph,
    loose: Edges,
    edge_weight: float,
    settings: Settings,
    rng: np.random.Generator,
) -> Predictor:
    """Build the posterior with no map and no training, at values that follow the degrees and weights.

    `graph` has the edges among the known rows of `table`, and `loose` those that touch a node type without
    a table. `edge_weight` is the weight of a typical edge. `nodes` becomes the predictor's record of the
    rows, and gets their starting node weights here.
    """
    ids = sample(table.known, SAMPLE, rng)
    rows = table.rows(ids)
    messages = kind_for(loose)

    power = degree_power(graph, settings, messages.averages)
    if power > 0 and len(graph.col):
        nodes.weight = with_default(_hub_size(graph).to(table.dtype).pow(-power), 1)

    eta = _NEIGHBOUR / edge_weight if settings.eta is None else settings.eta
    default_stretch = STRETCH if messages.averages else 0.0
    recipe = Recipe(
        stretch=default_stretch if settings.stretch is None else settings.stretch,
        unit_length=_have_unit_length(rows) if settings.unit_length is None else settings.unit_length,
        trust_zero_rows=settings.trust_zero_rows,
        neighbour=eta * edge_weight or _NEIGHBOUR,
        neighbours_alike=settings.neighbours_alike is not False,
        num_types=None if table.node_type is None else int(table.node_type.max()) + 1,
        edge_weight=edge_weight,
    )

    space = Space.of(rows, table.kind(ids), count_kinds(table, recipe), settings.center)
    if loose.index.numel() and settings.center:
        _center_on_neighbours(space, table, loose, rng)
    conv = layer(settings, space.width, eta=eta, zeta=0, like=rows)
    predictor = Predictor(recipe, conv, space=space, nodes=nodes, calibration=Calibration.start(rows))
    if settings.center_shift:
        space.centers = space.centers + settings.center_shift * _way_to_averages(predictor, table, graph)

    if not messages.averages:
        predictor.add_module(messages.name, messages.learn(Reader(predictor, graph, table), loose, rng))
        return predictor
    # Two-step neighbours help where direct ones are few. On a dense graph they are nearly everyone.
    sparseness = min(1.0, _SPARSE_DEGREE / max(_mean_degree(graph), 1))
    return with_second_order(predictor, graph, settings, SECOND_ORDER_SHARE * sparseness**2)


def count_kinds(table: OldRows, recipe: Recipe) -> int:
    """Return the number of node types, or else 2 for a graph with two sides, or else 0."""
    if recipe.num_types:
        return recipe.num_types
    return 0 if table.side is None else 2


def _have_unit_length(rows: Tensor) -> bool:
    """Whether the rows of an [n, d] table were scaled to length 1. One-hot rows were not: they are labels."""
    if not bool(((rows.norm(dim=1) - 1).abs() < 0.01).all()):
        return False
    return bool((rows.count_nonzero(1) > 1).any())


def _center_on_neighbours(space: Space, table: OldRows, loose: Edges, rng: np.random.Generator) -> None:
    """In `space`, move the centre of each type without a table to the mean of the rows that it touches.

    `loose` has the edges that touch such a type.
    """
    assert table.node_type is not None
    known = pad(table.known, (0, len(table.node_type) - len(table.known)))
    node, neighbour = torch.cat([loose.index, loose.index.flip(0)], 1)
    chosen = sample(known[neighbour], SAMPLE, rng)
    node_type = table.node_type[node[chosen], None].expand(-1, space.width)
    space.centers.scatter_reduce_(0, node_type, table.rows(neighbour[chosen]), "mean", include_self=False)


def degree_power(graph: Graph, settings: Settings, averages: bool) -> float:
    """Return the power of its degree by which a hub counts less, for a model that `averages` or not.

    On a dense graph a hub says little about each neighbour. On a sparse one it may be all the evidence.
    """
    if settings.degree_power is not None:
        return settings.degree_power
    is_dense = _mean_degree(graph) > _DENSE_DEGREE
    return _DENSE_POWER if is_dense and averages else 0.0


def _hub_size(graph: Graph) -> Tensor:
    """Return each node's degree over the median degree, and at least 1, as [nodes]."""
    degree = graph.rowptr.diff().double()
    return (degree / degree[degree > 0].median()).clamp_min(1)


def _way_to_averages(predictor: Predictor, table: OldRows, graph: Graph) -> Tensor:
    """Return the step, [d], from the linked nodes' mean row to the mean of their neighbours' averages.

    The latter is where a node lands, on average, once it has edges.
    """
    strength = graph.row_sums(torch.float64)[:, None]
    is_linked = strength > 0
    # What a row counts for in all nodes' averages together, less what it counts for in the mean.
    in_averages = predictor.backend.product(graph, torch.where(is_linked, 1 / strength, 0))
    excess = (in_averages - is_linked.double())[:, 0]
    excess /= max(int(is_linked.sum()), 1)
    way = excess.new_zeros(predictor.space.width)
    for ids in excess.nonzero().view(-1).split(SAMPLE):
        way += excess[ids] @ table.rows(ids).double()
    return way.to(table.dtype)


def _mean_degree(graph: Graph) -> float:
    """Return the mean number of neighbours of the nodes that have any."""
    num_linked = int((graph.rowptr.diff() > 0).sum())
    return len(graph.col) / max(1, num_linked)


def with_second_order(predictor: Predictor, graph: Graph, settings: Settings, share: float) -> Predictor:
    """Return `predictor` with a zeta at which two-step neighbours weigh `share` times the direct ones.

    That holds for the median node of `graph`. A zeta in `settings` is used as it is.
    """
    eta = float(predictor.conv.eta_start[0])
    zeta = settings.zeta
    if zeta is None:
        first_order_pull = predictor.recipe.neighbour / predictor.recipe.edge_weight
        zeta = share * first_order_pull / _two_steps_per_step(predictor, graph)
    conv = layer(settings, predictor.conv.channels, eta, zeta, like=predictor.space.centers)
    return predictor.changed(conv=conv)


def _two_steps_per_step(predictor: Predictor, graph: Graph) -> float:
    """Return the median, over nodes, of the weight of their two-step paths over that of their edges."""
    if predictor.nodes.weight is None:
        node_weight = torch.ones(graph.num_nodes, 1, dtype=torch.float64, device=graph.device)
    else:
        node_weight = predictor.nodes.weight[:-1, None].double()  # The last is for nodes that fit never saw.
    one_step = predictor.backend.product(graph, node_weight)
    two_steps = predictor.backend.product(graph, node_weight.square() * one_step)
    ratio = (two_steps / one_step)[one_step > 0]
    return float(ratio.median()) if len(ratio) else predictor.recipe.edge_weight


def with_weaker_prior(predictor: Predictor, settings: Settings) -> Predictor:
    """Return `predictor` with edges that count ten times more against the prior.

    Where a row's length is a position, as in a layout, a pull towards the centre would move the node.
    """
    eta = _NEIGHBOUR * float(predictor.conv.eta_start[0])
    zeta = settings.zeta or _NEIGHBOUR * float(predictor.conv.zeta_start[0])
    conv = layer(settings, predictor.conv.channels, eta, zeta, like=predictor.space.centers)
    recipe = replace(predictor.recipe, neighbour=_NEIGHBOUR * predictor.recipe.neighbour)
    return predictor.changed(recipe, conv)


def layer(settings: Settings, channels: int, eta: float, zeta: float, like: Tensor) -> DepthLapConv:
    """Build a layer that starts at `eta` and `zeta`, with the dtype and device of the tensor `like`."""
    num_values = channels if settings.per_column else 1
    return settings.layer(channels, like.new_full((num_values,), eta), like.new_full((num_values,), zeta))


def with_encoder(
    predictor: Predictor, table: OldRows, settings: Settings, rng: np.random.Generator
) -> Predictor:
    """Return `predictor` with states h of the width `settings.latent_dim`, which is not the table's.

    A narrower state starts as a row's leading principal components, and a wider one as the row followed by
    random mixtures of its columns. The network starts as the way back from states to rows.
    """
    space = predictor.space
    latent_dim = settings.latent_dim
    assert latent_dim is not None
    rows = table.rows(sample(table.known, SAMPLE, rng))
    rows = (rows - space.center(None)) / space.entry_size
    if latent_dim < space.width:
        encoder = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -latent_dim:].contiguous()
    else:
        mixtures = rng.standard_normal((space.width, latent_dim - space.width)) / space.width**0.5
        encoder = torch.from_numpy(np.hstack([np.eye(space.width), mixtures])).to(rows)

    eta = float(predictor.conv.eta_start[0])
    zeta = float(predictor.conv.zeta_start[0])
    return predictor.changed(
        conv=layer(settings, latent_dim, eta, zeta, like=rows),
        latent=Latent(encoder=encoder),
        network=Network(decoder=torch.linalg.pinv(encoder).contiguous(), unit=space.entry_size),
    )
