"""The model that users fit, call and store."""

import json
import os
from dataclasses import asdict, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj

from ..data.inputs import Inputs, as_real
from ..errors import InputError, NotFittedError
from ..fitting import steps
from ..fitting.settings import STRETCH, Settings
from ..inference import grown_table
from ..inference.predictor import PARTS, Predictor, Recipe
from ..inference.result import Prediction
from ..inference.smoothing import smoothing_strength
from ..utils import checks
from ..utils.eager import eager
from . import storage

Rows = Tensor | np.ndarray

_PUBLISHED: dict[str, Any] = {
    "variant": "full",
    "per_column": True,
    "linear_share": 0.0,
    "neighbours_alike": True,
    "unit_length": False,
    "trust_isolated": True,
    "trust_zero_rows": True,
    "center": False,
    "stretch": False,
    "degree_power": 0.0,
}


class DepthLap(nn.Module):
    """Vectors for a graph's new nodes, in the space of its old embedding.

    `fit` needs the old graph and its table, and no labels. It makes the choices that are None below on
    held-out old nodes, and `choices` reads them back under the same names. All arguments are keywords.

    Args:
        seed: Fixes every random draw of `fit`.
        variant: "plain" (the posterior mean), "linear" (with a linear map of first- and second-order means),
            "full" (with learned h, a, eta, zeta and g), or "auto".
        eta: The weight of an edge. None follows the edge weights.
        zeta: The weight of a shared neighbour. None follows the degrees; 0 turns second order off.
        degree_power: The node weight a starts at (median degree / degree) to this power, at most 1. None is
            0 on a sparse graph and 0.25 on a dense one.
        center_shift: From 0 to 1, how far the prior mean moves from the old rows' mean to the mean of their
            neighbours' averages. Above 0 it needs variant="plain". None is 0.
        linear_share: From 0 to 1, how far the linear map replaces plain averaging.
        linear_map: "mean" (a regression on the neighbours' mean), "sum" (on their sum, as in a factorised
            matrix), or "fold_in" (for two sides: the row whose inner products single out its neighbours).
        length_law: Whether a new row gets the length that old rows with such edges have.
        stretch: From 0 to 1, how far a new row's distance from the mean is moved to the old rows' typical
            one, on a log scale and by at most 10 times. None is 0.6, or what the length law measures.
        neighbours_alike: Whether an edge between two new nodes pulls them together.
        bipartite: Whether each side of the graph gets its own centre, length and linear map.
        unit_length: Whether new rows are scaled to length 1.
        trust_isolated: Whether old rows without an edge in `fit` are evidence.
        feature_weight: How many neighbours a node's features count as. 0 drops them.
        feature_ridge: The penalty of the regression from features to rows.
        center: Take the prior mean from the old rows, rather than zero.
        trust_zero_rows: Take an all-zero old row as evidence.
        latent_dim: The width s of h; by default the table's. Needs variant="full".
        hidden_units: The width of g's hidden layer. 0 makes g the identity.
        learn_latent: Learn h, rather than keep it at the old rows.
        learn_node_weights: Learn a, rather than keep its start.
        per_column: Learn a, eta and zeta for each column. Needs variant="full".
        max_steps: The most training steps.
        episodes_per_step: Sampled neighbourhoods in one step; fewer are taken if they are large.
        learning_rate: Adam's rate for h and a. That of g is a third of it, and that of eta and zeta 5 times.
        patience: Steps without a better held-out error before training stops. None runs `max_steps`.
        tol, max_iter, backend: As in `DepthLapConv`.
        progress: Show a bar while training, and in a long fit. None shows it on a terminal only.

    Attributes:
        choices: After `fit`, the automatic choices by keyword.
        scores: After `fit`, each candidate's score on held-out nodes, where 1 is perfect and 0 a blind
            guess, and the training steps kept.
        nodes_per_type: After `fit` with `node_type`, how many nodes of each type it was given.
        names: Optional names of the fitted table's rows, which `save` keeps and `fit` clears.
        relation_names: The same for the relations.

    Example:
        >>> x = torch.tensor([[1.0, 0.5], [3.0, 0.5], [-1.0, 2.0]])
        >>> model = DepthLap(seed=0).fit(x, torch.tensor([[0, 1], [1, 2]]))
        >>> result = model.predict(x, torch.tensor([[0, 1, 3, 3], [1, 2, 0, 1]]))
        >>> result.x.shape, torch.equal(result.x[:3], x)
        (torch.Size([4, 2]), True)
    """

    predictor: Predictor | None
    relation_names: list[str] | None = None

    def __init__(self, *, seed: int = 0, **options: Any) -> None:
        super().__init__()
        allowed = [field.name for field in fields(Settings)]
        if unknown := sorted(options.keys() - allowed):
            raise TypeError(f"DepthLap has no option {unknown[0]!r}. Its options are {', '.join(allowed)}.")
        self._settings = Settings(seed=seed, **options)
        self.choices: dict[str, Any] = {}
        self.scores: dict[str, float] = {}
        self.nodes_per_type: list[int] | None = None
        self.names: list[str] | None = None
        self.relation_names = None
        self.add_module("predictor", None)

    @classmethod
    def published(cls, **options: Any) -> Self:
        """The paper's model: h, a, eta and zeta per column, g(z) = z + MLP(z), and none of our additions."""
        return cls(**_PUBLISHED | options)

    @classmethod
    def hlgp(cls, **options: Any) -> Self:
        """The paper's hLGP: the published model with the identity for g."""
        return cls.published(**{"hidden_units": 0} | options)

    @property
    def is_fitted(self) -> bool:
        return self.predictor is not None

    def unfitted(self) -> Self:
        """A new model with the same keywords."""
        return type(self)(**asdict(self._settings))

    def fit(
        self,
        x: Rows,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        new_mask: Tensor | None = None,
        *,
        features: Any = None,
        trusted: Tensor | str | None = None,
        node_type: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Self:
        """Learn from the old nodes and the edges among them. Pass the graph that was embedded if you have it.

        The arguments are those of `predict`. If `fit` fails, the model stays as it was.
        """
        with torch.inference_mode(False), torch.no_grad():
            inputs = Inputs.read(
                x, edge_index, edge_weight, new_mask, features, trusted, node_type, edge_type=edge_type
            )
            with inputs.computing():
                fitted = steps.fit(inputs, self._settings)
        self.predictor, self.choices, self.scores = fitted.predictor, fitted.choices, fitted.scores
        self.nodes_per_type = None if inputs.node_type is None else inputs.node_type.bincount().tolist()
        self.names = self.relation_names = None
        return self

    @torch.no_grad()
    def predict(
        self,
        x: Rows,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        new_mask: Tensor | None = None,
        *,
        features: Any = None,
        trusted: Tensor | str | None = None,
        num_nodes: int | None = None,
        n_id: Tensor | None = None,
        node_type: Tensor | None = None,
        edge_type: Tensor | None = None,
        only_new: bool = False,
        memory_budget: int | None = None,
        smooth_old: bool | float = False,
    ) -> Prediction:
        """Embed the new nodes of the grown graph. Old rows come back bit for bit.

        Args:
            x: The old table, real or complex, as a tensor or a NumPy array, which may be memory-mapped.
            edge_index: The grown graph, undirected, as [2, E] ids or a sparse matrix.
            edge_weight: One weight >= 0 per edge.
            new_mask: The rows to infer. Nodes past the end of `x` are new in any case.
            features: A dense or sparse matrix with a row per node. A row of zeros means none.
            trusted: Which old rows are evidence, as a mask or "all". By default, `trusted_rows`.
            num_nodes: The number of nodes, where the last ones have no edges.
            n_id: For a subgraph, the id that each of its nodes had in `fit`.
            node_type: Each node's type, from 0, if `fit` had them. Each type gets its own linear map.
            edge_type: Each edge's relation, from 0, if `fit` had them. An edge is then a directed fact,
                listed once, and two nodes may share several. A plain directed graph has one relation.
            only_new: Return the new rows alone; `n_id` of the result says whose they are.
            memory_budget: Bytes for the solver's working rows, beside the graph and the new rows.
            smooth_old: Also smooth the old rows, which **changes them**: for classifiers that are refitted
                afterwards. A number sets the strength; True is 6.
        """
        predictor = predictor_of(self)
        smoothing = smoothing_strength(predictor, smooth_old)
        if memory_budget is not None:
            memory_budget = checks.count("memory_budget", memory_budget)
        if smoothing and (only_new or memory_budget):
            raise InputError("smooth_old rewrites the whole table, so drop only_new and memory_budget.")
        given = x, edge_index, edge_weight, new_mask, features, trusted, node_type, num_nodes, n_id, edge_type
        inputs = grown_table.check_against(predictor, Inputs.read(*given))
        with inputs.computing():
            return grown_table.extend(
                predictor, inputs, only_new=only_new, smoothing=smoothing, memory_budget=memory_budget
            )

    @eager
    def forward(
        self,
        x: Rows,
        edge_index: Adj,
        edge_weight: Tensor | None = None,
        new_mask: Tensor | None = None,
        *,
        features: Any = None,
        trusted: Tensor | str | None = None,
        num_nodes: int | None = None,
        n_id: Tensor | None = None,
        node_type: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """The rows of `predict`, with gradients to `x`, `edge_weight` and the model's parameters."""
        predictor = predictor_of(self)
        given = x, edge_index, edge_weight, new_mask, features, trusted, node_type, num_nodes, n_id, edge_type
        inputs = grown_table.check_against(predictor, Inputs.read(*given))
        with inputs.computing():
            graph = predictor.conv.graph(inputs.edges, inputs.num_nodes)
            return grown_table.extend(predictor, inputs, graph).x

    def trusted_rows(self, x: Rows, new_mask: Tensor | None = None, n_id: Tensor | None = None) -> Tensor:
        """Which nodes `predict` takes as evidence by default.

        An old row is not if it is all zero, or if it had no edge in `fit` and such rows looked untrained.
        """
        predictor, x = predictor_of(self), checks.table("x", as_real(x)[0])
        inputs = Inputs.read(x, x.new_zeros(2, 0, dtype=torch.long), None, new_mask, n_id=n_id)
        checks.table("x", x, predictor.space.width, predictor.space.centers.device)
        zeros = predictor.recipe.trust_zero_rows
        return predictor.nodes.read(x, inputs.new, inputs.n_id, None, zeros).known

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        predictor = predictor_of(self)
        tensors = dict(predictor.state_dict())
        if self.names is not None:
            text = bytearray(json.dumps(self.names).encode())
            tensors["names.json"] = torch.frombuffer(text, dtype=torch.uint8)
        description = {
            "settings": asdict(self._settings),
            "recipe": asdict(predictor.recipe),
            "channels": predictor.conv.channels,
            "choices": self.choices,
            "scores": self.scores,
            "nodes_per_type": self.nodes_per_type,
            "relation_names": self.relation_names,
        }
        storage.write(path, tensors, description)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save`, onto the CPU."""
        tensors, description = storage.read(path)
        stored: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            part, name = key.split(".")
            stored.setdefault(part, {})[name] = value
        settings = description["settings"]
        if "length_law" not in settings and settings["stretch"] == STRETCH:
            del settings["stretch"]  # It was the default when that file was written.
        model = cls(**settings)
        layer = stored["conv"]
        conv = model._settings.layer(description["channels"], layer["eta_start"], layer["zeta_start"])
        conv.load_state_dict(layer)
        parts = {name: part(**stored[name]) for name, part in PARTS.items() if name in stored}
        model.predictor = Predictor(Recipe(**description["recipe"]), conv, **parts)
        model.choices, model.scores = description["choices"], description["scores"]
        model.nodes_per_type = description["nodes_per_type"]
        model.relation_names = description.get("relation_names")
        if "names" in stored:
            model.names = json.loads(stored["names"]["json"].numpy().tobytes())
        return model

    def __repr__(self) -> str:
        given, defaults = asdict(self._settings), asdict(Settings())
        shown = [
            f"{name}={value!r}" for name, value in given.items() if value != defaults[name] or name == "seed"
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def predictor_of(model: DepthLap) -> Predictor:
    if model.predictor is None:
        raise NotFittedError("This DepthLap is not fitted. Call fit(x, edge_index) first, or DepthLap.load.")
    return model.predictor


def takes_relations(model: DepthLap) -> bool:
    """Whether its keywords can go with `edge_type`."""
    return model._settings.against_relations is None
