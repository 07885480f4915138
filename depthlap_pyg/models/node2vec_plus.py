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

_HIDDEN_UNITS = 64  # Of the network g.
_HIDDEN_SHARE = 0.2  # Of the nodes, in each step.
_NEGATIVES_PER_PAIR = 5
_NEGATIVES_PER_WALK = 16  # A walk's pairs share one draw of negatives.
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
        self._dim = checks.count("dim", dim)
        self._steps = checks.count("steps", steps)
        self._window = checks.count("window", window)
        self._walk_length = checks.count("walk_length", walk_length, 2)
        self._p = checks.number("p", p, positive=True)
        self._q = checks.number("q", q, positive=True)
        self._rate = checks.number("learning_rate", learning_rate, positive=True)
        if self._rate > 1:
            raise InputError(
                f"learning_rate must be at most 1, or training diverges, but is {learning_rate}."
            )
        self._seed = checks.count("seed", seed, 0)
        self._progress = progress
        self._fitted: tuple[Tensor, DepthLap] | None = None

    @property
    def x(self) -> Tensor:
        """The embedding g(h), [N, dim]. A node without edges has a zero row."""
        x, _ = self._result()
        return x

    @property
    def model(self) -> DepthLap:
        """The trained h, a, eta, zeta and g, as a `DepthLap` for the table `x`, to save or stream with."""
        _, model = self._result()
        return model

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
        """Lower the skip-gram loss of the encoder's vectors on random walks of `graph`, in place."""
        contexts = nn.Parameter(torch.zeros_like(encoder.h))  # Skip-gram's second table, which is not kept.
        groups: list[dict] = [
            {"params": [encoder.h, encoder.a_logit, contexts, *encoder.conv.parameters()]},
            {"params": encoder.g.parameters(), "lr": self._rate / 10},
        ]
        optimizer = torch.optim.Adam(groups, self._rate, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(
            optimizer, start_factor=1, end_factor=0, total_iters=self._steps
        )
        # As in word2vec, a node is drawn as a negative by its frequency to the power 3/4.
        chance_as_negative = graph.row_sums(torch.float64).numpy() ** 0.75
        connected = np.flatnonzero(chance_as_negative)
        chance_as_negative = chance_as_negative / chance_as_negative.sum()
        num_walks = max(len(connected) // self._walk_length, _FEWEST_WALKS)
        num_hidden = int(_HIDDEN_SHARE * len(connected))

        with progress_bar("node2vec++", self._steps, self._progress) as bar:
            for _ in range(self._steps):
                walks = self._walks(graph, rng.choice(connected, num_walks), rng)
                negatives = rng.choice(
                    graph.num_nodes, (num_walks, _NEGATIVES_PER_WALK), p=chance_as_negative
                )
                hidden = torch.zeros(graph.num_nodes, dtype=torch.bool)
                hidden[rng.choice(connected, num_hidden, replace=False)] = True

                vectors = encoder(walks, hidden)
                others = embedding(torch.cat([walks, torch.from_numpy(negatives)], dim=1), contexts)
                loss = _skip_gram_loss(vectors @ others.mT, self._window)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                bar.update()

    def _walks(self, graph: Graph, starts: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return the node ids of one random walk from each of `starts`, [starts, walk_length]."""
        seed = int(rng.integers(2**63))
        walks = random_walks(*graph.arrays(), starts, self._walk_length, p=self._p, q=self._q, seed=seed)
        return torch.from_numpy(walks)

    def _result(self) -> tuple[Tensor, DepthLap]:
        """Return the trained table and its model, or refuse if there are none yet."""
        if self._fitted is None:
            raise NotFittedError("This Node2VecPlusPlus is not fitted. Call fit(edge_index) first.")
        return self._fitted


def _skip_gram_loss(scores: Tensor, window: int) -> Tensor:
    """Return word2vec's loss with negative sampling, summed over all places of all walks.

    `scores` is [walks, length, length + negatives]. It has the inner products of each node on a walk with the
    nodes of that walk, and then with the walk's negatives. Nodes up to `window` steps apart attract.
    """
    length = scores.size(1)
    # Without this offset, dozens of steps would go to learning it as a direction common to all rows.
    scores = scores - math.log(_NEGATIVES_PER_PAIR)
    steps_apart = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    nearness = (window + 1 - steps_apart).clamp_min(0).fill_diagonal_(0)  # As from word2vec's random window.
    pair_weight = nearness * length / nearness.sum()
    attraction = (softplus(-scores[..., :length]) * pair_weight).sum()
    repulsion = softplus(scores[..., length:]).mean(2).sum()
    return attraction + _NEGATIVES_PER_PAIR * repulsion


class _Encoder(nn.Module):
    """The paper's model on one graph: each node's state h and weight a, the layer, and the network g."""

    def __init__(self, graph: Graph, dim: int, rng: np.random.Generator) -> None:
        super().__init__()

        def normal(scale: float, *shape: int) -> Tensor:
            return scale * torch.from_numpy(rng.standard_normal(shape, np.float32))

        self.edge_index = torch.stack([graph.row, graph.col])
        self.edge_weight = graph.weight
        self.connected = graph.rowptr.diff() > 0
        self.h = nn.Parameter(normal(0.1, graph.num_nodes, dim))
        self.a_logit = nn.Parameter(torch.full((graph.num_nodes,), 3.0, dtype=torch.float32))
        # A neighbour starts at 3 times the prior's pull, and two-step neighbours at a tenth of direct ones.
        strength = graph.row_sums(torch.float64)
        eta = 3 / float(graph.weights(torch.float64).median())
        zeta = 0.1 * eta * float(strength.sum() / strength.square().sum())
        self.conv = DepthLapConv(dim, eta=eta, zeta=zeta, tol=1e-2, cached=True)
        self.g = Network(
            inner=normal((3 * dim) ** -0.5, dim, _HIDDEN_UNITS),
            inner_bias=self.h.new_zeros(_HIDDEN_UNITS),
            outer=self.h.new_zeros(_HIDDEN_UNITS, dim),
            outer_bias=self.h.new_zeros(dim),
            unit=self.h.new_ones(()),
        )

    def forward(self, nodes: Tensor, hidden: Tensor) -> Tensor:
        """Return the vectors, [..., dim], of the ids `nodes`. States in the mask `hidden` are predicted."""
        states = self.conv(self.h, self.edge_index, self.edge_weight, hidden, self.a_logit.sigmoid())
        return self.g(embedding(nodes.ravel(), states)).unflatten(0, nodes.shape)

    def exported(self, seed: int) -> tuple[Tensor, DepthLap]:
        """Return the table g(h), [nodes, dim], and a model that predicts from it as this encoder does."""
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
        ).fit(x, self.edge_index, self.edge_weight)
        # Node i gets slot i + 1. Slot 0 stays zero, for the nodes that were not trained on.
        latent = Latent(
            slot=pad(torch.arange(1, len(x) + 1), (0, 1)),
            shift=pad(self.h - x, (0, 0, 1, 0)),
            damping=pad(1 - self.a_logit.sigmoid()[:, None], (0, 0, 1, 0)),
            unit=x.new_ones(()),
        )
        model.predictor = predictor_of(model).changed(latent=latent, network=self.g)
        model.choices["variant"] = "full"
        return x, model
