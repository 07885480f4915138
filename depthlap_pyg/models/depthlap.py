"""The model that users fit, call and store."""

import copy
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Never, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import migrations
from ..data.embedded_graph import EmbeddedGraph, as_real
from ..errors import InputError, NotFittedError
from ..fitting import edge_gaps, steps
from ..fitting.likeness import links_strangers
from ..fitting.old_edges import check_has_old_edges
from ..fitting.settings import Keyword, Settings
from ..inference import grown_table, suitability
from ..inference.fitted_rows import UNSEEN, OldRows
from ..inference.predictor import Predictor
from ..inference.result import Prediction
from ..inference.smoothing import smoothing_strength
from ..reading.arguments import Arguments
from ..reading.reader import read
from ..reading.results import handed_back
from ..utils import checks
from ..utils.modules import eager, tied
from . import numbering, storage

Rows = Tensor | np.ndarray

_DESCRIBED = (
    "choices",
    "scores",
    "nodes_per_type",
    "names",
    "relation_names",
    "is_blind",
    "likeness",
    "edge_gap",
)
_PUBLISHED: dict[str, Any] = {
    "variant": "full",
    "per_column": True,
    "linear_share": 0.0,
    "neighbours_alike": True,
    "unit_length": False,
    "trust_isolated": True,
    "trust_zero_rows": True,
    "center": False,
    "stretch": 0.0,
    "degree_power": 0.0,
}


class DepthLap(nn.Module):
    """Vectors for a graph's new nodes, in the space of its old embedding.

    `fit` needs the old graph and its table, and no labels. It makes the choices that are None below on
    held-out old nodes, and `choices` reads them back under the same names. All arguments are keywords.
    Most programs need none, or some of the first nine. The last block is for the paper's learned model: see
    `published`.

    Args:
        seed: Fixes every random draw of `fit`.
        variant: "plain" (the posterior mean), "linear" (with a linear map of first- and second-order means),
            "full" (the paper's learned model), or "auto".
        ratings: Whether `edge_weight` holds ratings, which the rows' inner products should give, and not
            weights. None finds out from the old edges.
        stretch: From 0 to 1, how far a new row's distance from the mean is moved to the old rows' typical
            one, on a log scale and by at most 10 times. None is 0.6 for most tables.
        feature_weight: How many neighbours a node's features count as. 0 drops them.
        refine: Whether `embed`, `grow`, the transform and the command let like users and items teach the new
            ones, where `fit` finds two tables that rank each other. `predict` and streams never do.
        stand_back: Whether new rows may stand back from their mean where they would crowd out old answers, as
            in a knowledge graph that is searched by distance. Held-out edges choose how far.
        strict: False takes input as it is that looks like a mistake: wild rows, ids that seem not to match,
            weights in another unit than in `fit`, and a graph that says nothing about the table.
        progress: Show a bar while training, and in a long fit. None shows it on a terminal only.

    Other Parameters:
        eta: The weight of an edge. None follows the edge weights.
        zeta: The weight of a shared neighbour. None follows the degrees; 0 turns second order off.
        degree_power: The node weight a starts at (median degree / degree) to this power, at most 1. None is
            0 on a sparse graph and 0.25 on a dense one.
        linear_share: From 0 to 1, how far the linear map replaces plain averaging.
        linear_map: "mean" (a regression on the neighbours' mean), "sum" (on their sum, as in a factorised
            matrix), or "fold_in" (for two sides: the row whose inner products single out its neighbours).
        length_law: Whether a new row gets the length that old rows with such edges have.
        neighbours_alike: Whether an edge between two new nodes pulls them together.
        bipartite: Whether each side of the graph gets its own centre, length and linear map.
        unit_length: Whether new rows are scaled to length 1.
        trust_isolated: Whether old rows without an edge in `fit` are evidence.
        trust_zero_rows: Take an all-zero old row as evidence.
        feature_ridge: The penalty of the regression from features to rows.
        center: Take the prior mean from the old rows, rather than zero.
        center_shift: From 0 to 1, how far the prior mean moves from the old rows' mean to the mean of their
            neighbours' averages. Above 0 it needs variant="plain". None is 0.
        tol, max_iter, backend: As in `DepthLapConv`.

    The paper's model learns each old node's state h and weight a, eta and zeta, and a network g from states
    to rows. These keywords shape it:

    Other Parameters:
        latent_dim: The width s of h; by default the table's. Needs variant="full".
        hidden_units: The width of g's hidden layer. 0 makes g the identity.
        learn_latent: Learn h, rather than keep it at the old rows.
        learn_node_weights: Learn a, rather than keep its start.
        per_column: Learn a, eta and zeta for each column. Needs variant="full".
        max_steps: The most training steps.
        episodes_per_step: Sampled neighbourhoods in one step; fewer are taken if they are large.
        learning_rate: Adam's rate for h and a. That of g is a third of it, and that of eta and zeta 5 times.
        patience: Steps without a better held-out error before training stops. None runs `max_steps`.

    Attributes:
        choices: After `fit`, the automatic choices by keyword.
        scores: After `fit`, each candidate's score on held-out nodes, where 1 is perfect and 0 a blind
            guess, and the training steps kept.
        is_blind: After `fit`, whether the graph says nothing about the rows, or about those of one of two
            node types. Such new nodes get the mean row.
        likeness: After `fit`, how like the rows of two nodes with a shared neighbour are, from 0 for
            strangers to 1. None if that is not beyond chance.
        nodes_per_type: After `fit` with `node_type`, how many nodes of each type it was given.
        names: After `fit` on a table with names, those of its rows. `save` keeps them.
        relation_names: The same for the relations.

    Example:
        >>> x = torch.tensor([[1.0, 0.5], [3.0, 0.5], [-1.0, 2.0]])
        >>> model = DepthLap(seed=0).fit(x, torch.tensor([[0, 1], [1, 2]]))
        >>> result = model.predict(x, torch.tensor([[0, 1, 3, 3], [1, 2, 0, 1]]))
        >>> result.x.shape, torch.equal(result.x[:3], x)
        (torch.Size([4, 2]), True)
    """

    predictor: Predictor | None
    _place: Tensor  # Empty. It follows `to`, so that a model that is not fitted knows where to load.

    def __init__(
        self,
        *,
        seed: int = 0,
        variant: str = "auto",
        ratings: bool | None = None,
        stretch: float | None = None,
        feature_weight: float | None = None,
        refine: bool = True,
        stand_back: bool = True,
        strict: bool = True,
        progress: bool | None = None,
        # What `fit` chooses or measures, and the solver.
        eta: float | None = None,
        zeta: float | None = None,
        degree_power: float | None = None,
        linear_share: float | None = None,
        linear_map: str | None = None,
        length_law: bool | None = None,
        neighbours_alike: bool | None = None,
        bipartite: bool | None = None,
        unit_length: bool | None = None,
        trust_isolated: bool | None = None,
        trust_zero_rows: bool = False,
        feature_ridge: float | None = None,
        center: bool = True,
        center_shift: float | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        backend: str = "auto",
        # The paper's learned model.
        latent_dim: int | None = None,
        hidden_units: int = 64,
        learn_latent: bool = True,
        learn_node_weights: bool = True,
        per_column: bool = False,
        max_steps: int = 500,
        episodes_per_step: int = 64,
        learning_rate: float = 0.01,
        patience: int | None = 30,
        **options: Never,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in _DEFAULTS}
        if options:
            raise TypeError(f"DepthLap has no option {min(options)!r}. Its options are {', '.join(given)}.")
        super().__init__()
        self._settings = Settings(**given)
        self.choices: dict[str, Keyword] = {}
        self.scores: dict[str, float] = {}
        self.is_blind: bool | None = None
        self.likeness: float | None = None
        self.edge_gap: list[float] | None = None  # What `edge_gaps.usual_range` gave in `fit`.
        self.nodes_per_type: list[int] | None = None
        self.names: list[str] | None = None
        self.relation_names: list[str] | None = None
        self.add_module("predictor", None)
        self.register_buffer("_place", torch.empty(0), persistent=False)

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

    def unfitted(self, **changes: Any) -> Self:
        """A new model with the same keywords, but for any that are given."""
        return type(self)(**asdict(self._settings) | changes)

    def fit(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: Any = None,
        new_mask: Any = None,
        *,
        features: Any = None,
        trusted: Any = None,
        node_type: Any = None,
        edge_type: Any = None,
    ) -> Self:
        """Learn from the old nodes and the edges among them. Pass the graph that was embedded if you have it.

        The arguments are those of `predict`. If `fit` fails, the model stays as it was.
        """
        arguments = Arguments(
            x, edge_index, edge_weight, new_mask, features, trusted, node_type=node_type, edge_type=edge_type
        )
        with torch.inference_mode(False), torch.no_grad():
            fit_on(self, read(arguments))
        return self

    def predict(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: Any = None,
        new_mask: Any = None,
        *,
        features: Any = None,
        trusted: Any = None,
        num_nodes: Any = None,
        n_id: Any = None,
        node_type: Any = None,
        edge_type: Any = None,
        only_new: bool = False,
        memory_budget: int | None = None,
        smooth_old: bool | float = False,
    ) -> Prediction:
        """Embed the new nodes of the grown graph. Old rows come back bit for bit.

        Args:
            x: The old table, real or complex, as a tensor or a NumPy array, which may be memory-mapped. Or a
                dict of those by node type, for which the keywords and the results are dicts too. Or any table
                or pair of tables that `embed` takes, which comes back in the same kind of container. Or,
                without `edge_index`, a `Data` or `HeteroData` that holds the table as `x`.
            edge_index: The grown graph, undirected: [2, E] ids, a sparse matrix, a NetworkX graph, a frame of
                edges, a list of pairs, of (source, target, weight) or of (head, relation, tail), a dict of
                those by edge type, or a `Data` or `HeteroData`, whose attributes stand in for the keywords.
            edge_weight: One weight >= 0 per edge, or one rating if `fit` found ratings.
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
        graph = read(
            Arguments(
                x,
                edge_index,
                edge_weight,
                new_mask,
                features,
                trusted,
                num_nodes,
                n_id,
                node_type,
                edge_type,
                predictor,
            )
        )
        result = predict_on(self, graph, only_new=only_new, smoothing=smoothing, memory_budget=memory_budget)
        return handed_back(graph, result, only_new)

    @eager
    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        edge_weight: Any = None,
        new_mask: Any = None,
        *,
        features: Any = None,
        trusted: Any = None,
        num_nodes: Any = None,
        n_id: Any = None,
        node_type: Any = None,
        edge_type: Any = None,
    ) -> Tensor:
        """The rows of `predict`, with gradients to `x`, `edge_weight` and the model's parameters.

        `x` may be in training: unlike `predict`, this does not object that its rows have moved since `fit`.
        """
        predictor = predictor_of(self)
        given = read(
            Arguments(
                x,
                edge_index,
                edge_weight,
                new_mask,
                features,
                trusted,
                num_nodes,
                n_id,
                node_type,
                edge_type,
                predictor,
            )
        )
        graph = suitability.check_against(predictor, as_in_fit(self, given))
        with graph.computing():
            adjacency = predictor.conv.graph(graph.edges, graph.num_nodes)
            result = grown_table.extend(predictor, graph, adjacency, may_train=True)
            result.x = tied(result.x, *self.parameters(), adjacency.weight)
        return handed_back(given, result, only_new=False).x

    def trusted_rows(self, x: Rows, new_mask: Tensor | None = None, n_id: Tensor | None = None) -> Tensor:
        """Which nodes `predict` takes as evidence by default.

        An old row is not if it is all zero, or if it had no edge in `fit` and such rows looked untrained.
        """
        predictor = predictor_of(self)
        real_x, _ = as_real(x)
        table = checks.table("x", real_x, predictor.space.width, predictor.space.centers.device)
        no_edges = table.new_zeros(2, 0, dtype=torch.long)
        graph = EmbeddedGraph.by_number(table, no_edges, None, new_mask, n_id=n_id)
        trust_zero_rows = predictor.recipe.trust_zero_rows
        return predictor.nodes.read(table, graph.new, graph.n_id, None, trust_zero_rows).known

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically."""
        storage.write(path, predictor_of(self).state_dict(), self._description())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save`, onto the CPU."""
        tensors, description = storage.read(path)
        model = cls(**_keywords(description["settings"]))
        model._restore(tensors, description)
        return model

    def _description(self) -> dict[str, Any]:
        """Return all of the model that is no tensor, fit for JSON."""
        description = {name: getattr(self, name) for name in _DESCRIBED}
        description["settings"] = asdict(self._settings)
        if self.predictor is not None:
            description |= storage.describe(self.predictor)
        return description

    def _restore(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        """Become the stored model that has these tensors and this description."""
        settings = Settings(**_keywords(description["settings"]))
        tensors = storage.widened(tensors, settings)
        self.predictor = storage.assembled(tensors, description, settings, self.predictor)
        self._settings = settings
        for name in _DESCRIBED:
            setattr(self, name, description.get(name))
        if self.predictor is not None:
            self._place = self.predictor.space.centers.new_empty(0)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move and cast as any module does, but take no tensor below float32, and leave ids and masks so.

        A prediction computes in the table's precision, and float32 at least, whatever the model's dtype is.
        The model's numbers follow the table's and the weights' units, which half precision may not hold.
        """

        def without_narrowing(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            stays_precise = tensor.is_floating_point() and converted.dtype in (torch.float32, torch.float64)
            if converted.dtype == tensor.dtype or stays_precise:
                return converted
            return tensor.to(converted.device)

        return super()._apply(without_narrowing, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + storage.DESCRIPTION] = storage.packed(self._description())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take on the stored model's parts, into which torch then copies its tensors."""
        packed = state.pop(prefix + storage.DESCRIPTION, None)
        inner = f"{prefix}predictor."
        tensors = {key.removeprefix(inner): value for key, value in state.items() if key.startswith(inner)}
        if packed is None and tensors:
            storage.check_fitted_alike(self.predictor, tensors)
        if packed is not None or tensors:
            description = self._description() if packed is None else storage.unpacked(packed)
            # A model on meta has no place of its own, so the tensors stay where they are.
            device = None if self._place.is_meta else self._place.device
            copies = {key: value.detach().to(device=device, copy=True) for key, value in tensors.items()}
            self._restore(copies, description)
            self.train(self.training)
            # With assign=True torch takes these as they are, so they must not be of half precision either.
            for key, value in storage.widened(tensors, self._settings).items():
                state[inner + key] = value
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """Hold what the model's file holds in place of its parts, so that those are free to move."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _DESCRIBED}
        del state["_settings"]
        state["_modules"] = self._modules | {"predictor": None}
        state["stored"] = {
            "tensors": {} if self.predictor is None else dict(self.predictor.state_dict(keep_vars=True)),
            "description": self._description() | {"format_version": storage.FORMAT_VERSION},
        }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(migrations.model_state(state))
        stored = state.pop("stored")
        tensors = stored["tensors"]
        storage.check_version("The pickled model", stored["description"]["format_version"])
        super().__setstate__(state)
        self.register_buffer("_place", self._buffers.get("_place", torch.empty(0)), persistent=False)
        self._restore({key: value.detach() for key, value in tensors.items()}, stored["description"])
        for key, value in tensors.items():
            if isinstance(value, nn.Parameter):  # An optimiser in the same pickle holds this very object.
                part, name = key.split(".")
                setattr(self.get_submodule(f"predictor.{part}"), name, value)
        self.train(self.training)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the parts as they are, with any hooks, which a pickle leaves out."""
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(super().__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        given = asdict(self._settings).items()
        shown = [f"{name}={value!r}" for name, value in given if value != _DEFAULTS[name] or name == "seed"]
        return f"{type(self).__name__}({', '.join(shown)})"


_DEFAULTS: dict[str, Any] = DepthLap.__init__.__kwdefaults__ or {}


def _keywords(stored: dict[str, Any]) -> dict[str, Any]:
    """Return today's keywords for those that any release has stored, with defaults for what it lacked."""
    return _DEFAULTS | migrations.keywords(stored)


def predictor_of(model: DepthLap) -> Predictor:
    """Return the fitted parts of `model`, or refuse a model that is not fitted."""
    if model.predictor is None:
        raise NotFittedError("This DepthLap is not fitted. Call fit(x, edge_index) first, or DepthLap.load.")
    return model.predictor


def is_strict(model: DepthLap) -> bool:
    """Whether `model` refuses input that looks like a mistake."""
    return model._settings.strict


def checked_model(model: object) -> DepthLap | None:
    """Return the argument `model` if it is a `DepthLap` or None, and else refuse it."""
    if not isinstance(model, DepthLap | None):
        raise InputError(
            f"model must be a DepthLap or None, but is {checks.describe(model)}. Read a saved one with "
            "DepthLap.load, and take a transform's from its .model."
        )
    return model


def settings_of(model: DepthLap) -> Settings:
    """Return the keywords that `model` was made with."""
    return model._settings


def fit_on(model: DepthLap, graph: EmbeddedGraph, needs_old_edges: bool = True) -> None:
    """Fit `model` in place on a graph that has been read. Every entry point that fits comes here.

    Unless it `needs_old_edges`, the caller answers for a graph that has hardly any.
    """
    with torch.inference_mode(False), torch.no_grad(), graph.computing():
        given = graph
        graph = numbering.for_fit(given, model._settings)
        # A mean of the neighbours is a fair guess, unless those have a table of their own.
        if needs_old_edges and graph.node_type is not None and is_strict(model):
            check_has_old_edges(given, "fit with strict=False")
        with graph.naming_rows():
            fitted = steps.fit(graph, model._settings)
        model._place = graph.x.new_empty(0)
    model.predictor = fitted.predictor
    model.choices = fitted.choices
    model.scores = fitted.scores
    model.is_blind = fitted.is_blind
    model.likeness = fitted.likeness
    model.edge_gap = None
    if usual_likeness(model):
        model.edge_gap = edge_gaps.usual_range(
            graph.edges.index, fitted.predictor.nodes.signature, graph.node_type
        )
    model.nodes_per_type = None if graph.node_type is None else graph.node_type.bincount().tolist()
    model.names = None if graph.names is None else [str(name) for name in graph.names[: len(graph.x)]]
    relation_names = graph.edges.relation_names
    model.relation_names = None if relation_names is None else [str(name) for name in relation_names]


def predict_on(
    model: DepthLap,
    graph: EmbeddedGraph,
    *,
    only_new: bool = False,
    smoothing: float = 0.0,
    memory_budget: int | None = None,
) -> Prediction:
    """Infer the new nodes of a graph that has been read. Every entry point that predicts comes here."""
    predictor = predictor_of(model)
    graph = suitability.check_against(predictor, as_in_fit(model, graph))
    with torch.no_grad(), graph.computing(), graph.naming_rows():
        index = graph.edges.index
        if model.edge_gap and edge_gaps.are_unusual(
            index, predictor.nodes.signature, graph.n_id, model.edge_gap
        ):
            check_numbering(model, graph)
        return grown_table.extend(
            predictor,
            graph,
            only_new=only_new,
            smoothing=smoothing,
            memory_budget=memory_budget,
            checks_unit=True,
        )


def as_in_fit(model: DepthLap, graph: EmbeddedGraph) -> EmbeddedGraph:
    """Return `graph` with the numbers that the fitted `model` has for its nodes and relations."""
    if not (graph.blocks or graph.may_merge):  # It came as plain tensors.
        return graph
    numbering.refuse_mismatches(graph, model._settings)
    has_relations = predictor_of(model).relations is not None
    return replace(
        graph,
        edges=numbering.relations_in_fit(graph.edges, graph.may_merge, has_relations, model.relation_names),
        n_id=numbering.ids_in_fit(graph, model.names, model.nodes_per_type),
    )


def usual_likeness(model: DepthLap) -> float | None:
    """Return the likeness against which to check the numbering of a graph, or None if `model` checks none."""
    # One side of a table of ratings may show no likeness at all, and a batch may touch only that side.
    return model.likeness if is_strict(model) and predictor_of(model).ratings is None else None


def check_numbering(model: DepthLap, graph: EmbeddedGraph) -> None:
    """Refuse a graph that says nothing about its table, if the one that `model` was fitted on did."""
    table = OldRows(
        graph.x, ~graph.new, torch.full_like(graph.new, UNSEEN, dtype=torch.long), node_type=graph.node_type
    )
    if links_strangers(graph.edges.index, table, usual_likeness(model)):
        raise InputError(
            f"{graph.edges.origin} says nothing about the vectors, though the graph that the model was "
            "fitted on did. Check that it numbers the nodes as the table does. If so, fit with strict=False."
        )
