"""node2vec++: an embedding and the model that extends it, trained together."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, softplus
from torch_geometric.typing import Adj

from ..data.graph import Graph
from ..errors import InputError, NotFittedError
from ..inference.latent import Latent, Network
from ..inference.result import Prediction
from ..kernels.walks import random_walks
from ..nn.conv import DepthLapConv
from ..utils import checks
from ..utils.progress import progress_bar
from .depthlap import DepthLap, predictor_of

_HIDDEN_UNITS, _HIDDEN_SHARE = 64, 0.2
_NEGATIVES_PER_PAIR, _NEGATIVES_PER_WALK = 5, 16  # A walk's pairs share one draw of negatives.
_FEWEST_WALKS = 64


class Node2VecPlusPlus:
    """The end-to-end variant of Ma, Cui and Zhu (2018), for a graph that has no embedding yet.

    Each step hides a fifth of the nodes, predicts their states with `DepthLapConv`, and lowers node2vec's
    skip-gram loss on the vectors that g makes of all states, over h, a, eta, zeta and g. A step covers the
    whole graph, on the CPU.

    Args:
        dim: The number of columns.
        walk_length, window, p, q: As in `node2vec`.
        steps: Training steps. The walks of one step visit each node about once.
        learning_rate: Adam's first rate, which falls to 0. That of g is a tenth of it.
        seed: Fixes every random draw.
        progress: Show a bar while training. None shows it on a terminal only.

    Example:
        >>> ring = torch.stack([torch.arange(8), torch.arange(8).roll(1)])
        >>> trained = Node2VecPlusPlus(dim=4, steps=10).fit(ring)
        >>> grown = torch.cat([ring, torch.tensor([[8, 8], [0, 1]])], dim=1)
        >>> trained.x.shape, trained.predict(grown).x.shape
        (torch.Size([8, 4]), torch.Size([9, 4]))
    """

    def __init__(
        self,
        *,
        dim: int = 128,
        walk_length: int = 40,
        window: int = 5,
        p: float = 1.0,
        q: float = 1.0,
        steps: int = 200,
        learning_rate: float = 0.03,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        checks.choice("progress", progress, (True, False, None))
        self._dim, self._steps, self._window = checks.counts(dim=dim, steps=steps, window=window)
        self._walk_length = checks.count("walk_length", walk_length, 2)
        self._p, self._q = checks.number("p", p, positive=True), checks.number("q", q, positive=True)
        self._rate = checks.number("learning_rate", learning_rate, positive=True)
        if self._rate > 1:
            raise InputError(
                f"learning_rate must be at most 1, or training diverges, but is {learning_rate}."
            )
        self._seed, self._progress = checks.count("seed", seed, 0), progress
        self._fitted: tuple[Tensor, DepthLap] | None = None

    @property
    def x(self) -> Tensor:
        """The embedding g(h), [N, dim]. A node without edges has a zero row."""
        return self._result()[0]

    @property
    def model(self) -> DepthLap:
        """The trained h, a, eta, zeta and g, as a `DepthLap` for the table `x`, to save or stream with."""
        return self._result()[1]

    def fit(
        self, edge_index: Adj, edge_weight: Tensor | None = None, *, num_nodes: int | None = None
    ) -> Self:
        """Train on an undirected graph. `num_nodes` is by default the largest id plus one."""
        with torch.inference_mode(False), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            with torch.no_grad():
                given = Graph.from_edges(edge_index, edge_weight, num_nodes)
                weight = None if given.weight is None else given.weight.detach().cpu()
                graph = Graph.from_edges(torch.stack([given.row, given.col]).cpu(), weight, given.num_nodes)
            if not len(graph.col):
                raise InputError("edge_index has no edge between two nodes, so there is nothing to train on.")
            rng = np.random.default_rng(self._seed)
            encoder = _Encoder(graph, self._dim, rng)
            with torch.enable_grad():
                self._train(encoder, graph, rng)
            with torch.no_grad():
                self._fitted = encoder.exported(self._seed)
        return self

    def predict(
        self,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        new_mask: Tensor | None = None,
        *,
        num_nodes: int | None = None,
    ) -> Prediction:
        """Embed the new nodes of the grown graph: `model.predict` on `x`."""
        return self.model.predict(self.x, edge_index, edge_weight, new_mask, num_nodes=num_nodes)

    def _train(self, encoder: "_Encoder", graph: Graph, rng: np.random.Generator) -> None:
        contexts = nn.Parameter(torch.zeros_like(encoder.h))
        groups: list[dict] = [
            {"params": [encoder.h, encoder.a_logit, contexts, *encoder.conv.parameters()]},
            {"params": encoder.g.parameters(), "lr": self._rate / 10},
        ]
        optimizer = torch.optim.Adam(groups, self._rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, self._steps)
        noise = graph.row_sums(torch.float64).numpy() ** 0.75
        connected = np.flatnonzero(noise)
        num_walks = max(len(connected) // self._walk_length, _FEWEST_WALKS)
        bar = progress_bar("node2vec++", self._steps, self._progress)
        for _ in range(self._steps):
            starts, seed = rng.choice(connected, num_walks), int(rng.integers(2**63))
            walks = torch.from_numpy(
                random_walks(*graph.arrays(), starts, self._walk_length, p=self._p, q=self._q, seed=seed)
            )
            negatives = torch.from_numpy(
                rng.choice(len(noise), (num_walks, _NEGATIVES_PER_WALK), p=noise / noise.sum())
            )
            hidden = torch.zeros(graph.num_nodes, dtype=torch.bool)
            hidden[rng.choice(connected, int(_HIDDEN_SHARE * len(connected)), replace=False)] = True
            scores = encoder(walks, hidden) @ embedding(torch.cat([walks, negatives], dim=1), contexts).mT
            loss = _skip_gram_loss(scores, self._window)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            bar.update()
        bar.close()

    def _result(self) -> tuple[Tensor, DepthLap]:
        if self._fitted is None:
            raise NotFittedError("This Node2VecPlusPlus is not fitted. Call fit(edge_index) first.")
        return self._fitted


def _skip_gram_loss(scores: Tensor, window: int) -> Tensor:
    """`scores` is [walks, length, length + negatives]: each node against its walk, then against noise."""
    # Without this offset, dozens of steps would go to learning it as a direction common to all rows.
    length, scores = scores.size(1), scores - math.log(_NEGATIVES_PER_PAIR)
    gap = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    nearness = (window + 1 - gap).clamp_min(0).fill_diagonal_(0)  # As from word2vec's random window.
    attraction = (softplus(-scores[..., :length]) * (nearness * length / nearness.sum())).sum()
    return attraction + _NEGATIVES_PER_PAIR * softplus(scores[..., length:]).mean(2).sum()


class _Encoder(nn.Module):
    """From the states of one graph's nodes to their vectors."""

    def __init__(self, graph: Graph, dim: int, rng: np.random.Generator) -> None:
        super().__init__()

        def normal(scale: float, *shape: int) -> Tensor:
            return scale * torch.from_numpy(rng.standard_normal(shape, np.float32))

        self.edges = torch.stack([graph.row, graph.col]), graph.weight
        self.connected = graph.rowptr.diff() > 0
        self.h = nn.Parameter(normal(0.1, graph.num_nodes, dim))
        self.a_logit = nn.Parameter(torch.full((graph.num_nodes,), 3.0, dtype=torch.float32))
        # A neighbour starts at 3 times the prior's pull, and two-step neighbours at a tenth of direct ones.
        strength = graph.row_sums(torch.float64)
        eta = 3 / float(graph.weights(torch.float64).median())
        zeta = 0.1 * eta * float(strength.sum() / strength.square().sum())
        self.conv = DepthLapConv(dim, eta, zeta, tol=1e-2, cached=True)
        self.g = Network(
            inner=normal((3 * dim) ** -0.5, dim, _HIDDEN_UNITS),
            inner_bias=self.h.new_zeros(_HIDDEN_UNITS),
            outer=self.h.new_zeros(_HIDDEN_UNITS, dim),
            outer_bias=self.h.new_zeros(dim),
            unit=self.h.new_ones(()),
        )

    def forward(self, nodes: Tensor, hidden: Tensor) -> Tensor:
        """The vectors of `nodes`, with the states of hidden ones predicted from the rest."""
        states = self.conv(self.h, *self.edges, hidden, self.a_logit.sigmoid())
        return self.g(embedding(nodes.ravel(), states)).unflatten(0, nodes.shape)

    def exported(self, seed: int) -> tuple[Tensor, DepthLap]:
        """The table, and a model that predicts from it as this encoder does."""
        x = self.g(self.h) * self.connected[:, None]
        model = DepthLap(
            seed=seed,
            variant="plain",
            eta=float(self.conv.eta),
            zeta=float(self.conv.zeta),
            center=False,
            stretch=0.0,
            unit_length=False,
            degree_power=0.0,
        ).fit(x, *self.edges)
        latent = Latent(
            slot=pad(torch.arange(1, len(x) + 1), (0, 1)),
            shift=pad(self.h - x, (0, 0, 1, 0)),
            damping=pad(1 - self.a_logit.sigmoid()[:, None], (0, 0, 1, 0)),
            unit=x.new_ones(()),
        )
        model.predictor = predictor_of(model).changed(latent=latent, network=self.g)
        model.choices["variant"] = "full"
        return x, model
