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

SAMPLE = 100_000  # Rows behind a mean or a length.
_NEIGHBOUR = 10.0  # One typical neighbour's pull, where the prior's is 1.
SECOND_ORDER_SHARE = 0.3  # Of the direct neighbours' weight, on a graph of up to this mean degree:
_SPARSE_DEGREE = 3.0
_DENSE_DEGREE = 8.0  # Above this mean degree a graph is dense,
_DENSE_POWER = 0.25  # and this is its `degree_power`.


def plain_predictor(
    nodes: FittedRows,
    table: OldRows,
    graph: Graph,
    loose: Edges,
    settings: Settings,
    rng: np.random.Generator,
) -> Predictor:
    """The posterior with starting values that follow the graph's degrees and weights."""
    ids, messages = sample(table.known, SAMPLE, rng), kind_for(loose)
    rows = table.rows(ids)
    unit_length = settings.unit_length
    if unit_length is None:
        unit_length = rows.size(1) > 1 and bool(((rows.norm(dim=1) - 1).abs() < 0.01).all())
        unit_length = unit_length and bool((rows.count_nonzero(1) > 1).any())  # One-hot rows are labels.
    power = degree_power(graph, settings, messages.averages)
    if power > 0 and len(graph.col):
        nodes.weight = with_default(_hub_size(graph).to(table.dtype).pow(-power), 1)
    edge_weight = 1.0 if graph.weight is None or not len(graph.col) else float(graph.weight.median())
    eta = _NEIGHBOUR / edge_weight if settings.eta is None else settings.eta
    recipe = Recipe(
        stretch=STRETCH * messages.averages if settings.stretch is None else settings.stretch,
        unit_length=unit_length,
        trust_zero_rows=settings.trust_zero_rows,
        neighbour=eta * edge_weight or _NEIGHBOUR,
        neighbours_alike=settings.neighbours_alike is not False,
        num_types=None if table.node_type is None else int(table.node_type.max()) + 1,
        edge_weight=edge_weight,
    )
    space = Space.of(rows, table.kind(ids), recipe.num_types or 2 * (table.side is not None), settings.center)
    if loose.index.numel() and settings.center:
        _center_on_neighbours(space, table, loose, rng)
    predictor = Predictor(
        recipe,
        layer(settings, space.width, eta, 0, rows),
        space=space,
        nodes=nodes,
        calibration=Calibration.start(rows),
    )
    if settings.center_shift:
        space.centers = space.centers + settings.center_shift * _way_to_averages(predictor, table, graph)
    if not messages.averages:
        predictor.add_module(messages.name, messages.learn(Reader(predictor, graph, table), loose, rng))
        return predictor
    # Two-step neighbours help where direct ones are few. On a dense graph they are nearly everyone.
    share = SECOND_ORDER_SHARE * min(1.0, _SPARSE_DEGREE / max(_mean_degree(graph), 1)) ** 2
    return with_second_order(predictor, graph, settings, share)


def _center_on_neighbours(space: Space, table: OldRows, loose: Edges, rng: np.random.Generator) -> None:
    """A type without a table lies among the rows that it touches."""
    assert table.node_type is not None
    known = pad(table.known, (0, len(table.node_type) - len(table.known)))
    bare, other = torch.cat([loose.index, loose.index.flip(0)], 1)
    chosen = sample(known[other], SAMPLE, rng)
    kind, rows = table.node_type[bare[chosen], None].expand(-1, space.width), table.rows(other[chosen])
    space.centers.scatter_reduce_(0, kind, rows, "mean", include_self=False)


def degree_power(graph: Graph, settings: Settings, averages: bool) -> float:
    """On a dense graph a hub says little about each neighbour. On a sparse one it may be all the evidence."""
    if settings.degree_power is not None:
        return settings.degree_power
    return _DENSE_POWER * (_mean_degree(graph) > _DENSE_DEGREE and averages)


def _hub_size(graph: Graph) -> Tensor:
    """Each node's degree over the median degree, and at least 1."""
    degree = graph.rowptr.diff().double()
    return (degree / degree[degree > 0].median()).clamp_min(1)


def _way_to_averages(predictor: Predictor, table: OldRows, graph: Graph) -> Tensor:
    """From the mean row to the mean of neighbours' averages, where a node lands once it has edges."""
    strength, backend = graph.row_sums(torch.float64)[:, None], predictor.backend
    linked = strength > 0
    # What a row counts for in all nodes' averages together, less what it counts for in the mean.
    excess = (backend.product(graph, torch.where(linked, 1 / strength, 0)) - linked.double())[:, 0]
    excess /= max(int(linked.sum()), 1)
    way = excess.new_zeros(predictor.space.width)
    for ids in excess.nonzero().view(-1).split(SAMPLE):
        way += excess[ids] @ table.rows(ids).double()
    return way.to(table.dtype)


def _mean_degree(graph: Graph) -> float:
    return len(graph.col) / max(1, int((graph.rowptr.diff() > 0).sum()))


def with_second_order(predictor: Predictor, graph: Graph, settings: Settings, share: float) -> Predictor:
    """Set zeta so that a typical node's two-step neighbours weigh `share` times its direct ones."""
    like, zeta = predictor.space.centers, settings.zeta
    eta = float(predictor.conv.eta_start[0])
    if zeta is None:
        a = like.new_ones(graph.num_nodes + 1) if predictor.nodes.weight is None else predictor.nodes.weight
        a, product = a[:-1, None].double(), predictor.backend.product
        first = product(graph, a)
        ratio = (product(graph, a.square() * first) / first)[first > 0]
        pull = predictor.recipe.neighbour / predictor.recipe.edge_weight
        zeta = share * pull / (float(ratio.median()) if len(ratio) else 1.0)
    return predictor.changed(conv=layer(settings, predictor.conv.channels, eta, zeta, like))


def with_weaker_prior(predictor: Predictor, settings: Settings) -> Predictor:
    """Where length is position, a pull towards the centre moves a node. So edges count ten times more."""
    conv, recipe = predictor.conv, predictor.recipe
    eta, zeta = (_NEIGHBOUR * float(value[0]) for value in (conv.eta_start, conv.zeta_start))
    conv = layer(settings, conv.channels, eta, settings.zeta or zeta, predictor.space.centers)
    return predictor.changed(replace(recipe, neighbour=_NEIGHBOUR * recipe.neighbour), conv)


def layer(settings: Settings, channels: int, eta: float, zeta: float, like: Tensor) -> DepthLapConv:
    start = like.new_tensor([eta, zeta])[:, None].expand(2, channels if settings.per_column else 1)
    return settings.layer(channels, start[0], start[1])


def with_encoder(
    predictor: Predictor, table: OldRows, settings: Settings, rng: np.random.Generator
) -> Predictor:
    """Start an h of another width: the leading principal components, or the row and random mixtures of it."""
    space, s = predictor.space, settings.latent_dim
    assert s is not None
    rows = (table.rows(sample(table.known, SAMPLE, rng)) - space.center(None)) / space.entry_size
    if s < space.width:
        encoder = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -s:].contiguous()
    else:
        extra = rng.standard_normal((space.width, s - space.width)) / space.width**0.5
        encoder = torch.from_numpy(np.hstack([np.eye(space.width), extra])).to(rows)
    conv = layer(settings, s, float(predictor.conv.eta_start[0]), float(predictor.conv.zeta_start[0]), rows)
    network = Network(decoder=torch.linalg.pinv(encoder).contiguous(), unit=space.entry_size)
    return predictor.changed(conv=conv, latent=Latent(encoder=encoder), network=network)
