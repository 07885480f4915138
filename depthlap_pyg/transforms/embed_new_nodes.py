"""The model as a PyG transform."""

import hashlib
from dataclasses import asdict, replace
from typing import Any, Self, TypeVar

import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import BaseTransform

from .. import migrations
from ..data.embedded_graph import EmbeddedGraph, as_real
from ..errors import InputError, UnreachedWarning, reworded, silenced
from ..inference.result import Prediction
from ..inference.suitability import GraphAloneWarning, warn_unreached
from ..models.depthlap import DepthLap, checked_model, fit_on, predict_on
from ..models.refining import predict_and_refine
from ..reading.arguments import RELATIONS, WEIGHTS, Attributes
from ..reading.pyg_data import node_store
from ..reading.results import Share
from ..utils import checks
from ..utils.waits import marked
from .data_objects import OPTIONAL, graphs_of, read_data, split_like, terms_of

AnyData = TypeVar("AnyData", Data, HeteroData)

_OF_EVERY_BATCH = (UnreachedWarning, GraphAloneWarning)


class EmbedNewNodes(BaseTransform):
    """Gives the new nodes of a `Data`, `HeteroData` or `Batch` rows in the space of its embedding.

    It reads the graph from `edge_index` and its weights, or from `adj_t`, and a subgraph's ids from `n_id`.
    In a `HeteroData` each node type has an embedding of any width, and a mask if it has new nodes. A type
    without an embedding needs only `num_nodes`: evidence flows through its nodes, and they get rows too.

    Args:
        model: A fitted `DepthLap`. Without one, each call fits its own, per graph of a `Batch`, and keeps
            nothing.
        attr: The embedding. Outside a `Batch`, new nodes at the end need no row.
        out_attr: Where the completed embedding goes; by default it replaces `attr`.
        mask_attr: The mask of new nodes. With None, they are the nodes past the embedding's last row.
        features_attr: Features that old and new nodes both have.
        variance_attr: Where each node's expected squared error goes.
        old_edges_attr: The edges that were embedded, for fitting. The weights of `old_edge_index` are read
            from `old_edge_weight`. By default, fitting uses the edges among the old nodes.
        weight_attr: The edges' weights, of shape [E] or [E, 1]. With None, every edge counts 1.
        relation_attr: The relation of each edge of a `Data`, which makes it a directed fact. With None, the
            relations of a `HeteroData` are merged too.
        reached_attr: Where the mask goes that is False for a new node with no path to a trusted row.

    Example:
        >>> x = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]])
        >>> data = Data(x, torch.tensor([[0, 0], [1, 2]]), new_mask=torch.tensor([False, False, True]))
        >>> int(EmbedNewNodes()(data).x[2].argmax())
        0
    """

    def __init__(
        self,
        model: DepthLap | None = None,
        *,
        attr: str = "x",
        out_attr: str | None = None,
        mask_attr: str | None = "new_mask",
        features_attr: str | None = None,
        variance_attr: str | None = None,
        old_edges_attr: str | None = None,
        weight_attr: str | None = WEIGHTS,
        relation_attr: str | None = RELATIONS,
        reached_attr: str | None = None,
    ) -> None:
        self.model = checked_model(model)
        self._inputs = Attributes(attr, mask_attr, features_attr, old_edges_attr, weight_attr, relation_attr)
        self._out_attr = attr if out_attr is None else out_attr
        self._variance_attr = variance_attr
        self._reached_attr = reached_attr
        self._said_of_samples: tuple[
            type[Warning], ...
        ] = ()  # The warnings that a loader's batches have had.
        for argument, name in self._names().items():
            if not (isinstance(name, str) or (name is None and argument != "attr")):
                raise InputError(f"{argument} must be an attribute's name, but is {checks.describe(name)}.")
        for argument, name in (("variance_attr", variance_attr), ("reached_attr", reached_attr)):
            if name is not None and list(self._names().values()).count(name) > 1:
                raise InputError(f"{argument}={name!r} would overwrite another. Give it its own name.")

    def fit(self, data: Data | HeteroData) -> Self:
        """Fit `model`, or a default one, on the old nodes of `data`, and keep it for later calls."""
        if isinstance(data, Batch):
            raise InputError("A model belongs to one graph, but data is a Batch. Fit on one of its graphs.")
        model = DepthLap() if self.model is None else self.model
        graph = read_data(data, self._inputs, None)
        with reworded(terms_of(self._inputs)):
            fit_on(model, graph)
        self.model = model
        return self

    def forward(self, data: AnyData) -> AnyData:
        graph = read_data(data, self._inputs, self.model)
        is_sampled = any("n_id" in store for store in data.node_stores)
        # A loader calls this for each of its batches, and the first warning of a kind holds for all.
        already_said = self._said_of_samples if is_sampled else ()
        with reworded(terms_of(self._inputs)), silenced(*already_said):
            result = (
                self._embed_each(data, graph) if isinstance(data, Batch) else self._embed(graph, is_sampled)
            )
        if is_sampled and UnreachedWarning not in already_said:
            self._said_of_samples = (GraphAloneWarning,) if bool(result.reached.all()) else _OF_EVERY_BATCH

        for block in graph.blocks:
            share = Share(result, block, block.rows)
            outputs = {self._out_attr: share.rows()}
            if self._variance_attr is not None:
                outputs[self._variance_attr] = share.variance()
            if self._reached_attr is not None:
                outputs[self._reached_attr] = result.reached[block.rows]
            for name, value in outputs.items():
                node_store(data, block.key)[name] = value
                if isinstance(data, Batch):
                    split_like(data, block.key, name, self._inputs.attr)
        return data

    def _embed_each(self, batch: Batch, whole: EmbeddedGraph) -> Prediction:
        """Return what `_embed` does, for each graph of a `batch` by itself. It warns once for them all."""
        result = _unchanged(whole)
        already_said: tuple[type[Warning], ...] = (UnreachedWarning,)
        for ids, graph in graphs_of(batch, whole):
            with silenced(*already_said):
                own = self._embed(graph, is_sampled=False)
            result.x[ids] = as_real(own.x)[0]
            result.reached[ids] = own.reached
            if self._variance_attr is not None:
                result.variance[ids] = own.variance
            already_said = _OF_EVERY_BATCH

        unreached = marked(~result.reached)
        num_with_features = 0
        if len(unreached) and whole.features is not None:
            num_with_features = int(whole.features.present(unreached).sum())
        warn_unreached(len(unreached), int(whole.new.sum()), num_with_features)
        return result

    def _embed(self, graph: EmbeddedGraph, is_sampled: bool) -> Prediction:
        """Return a row for each node of one `graph`, from the transform's model or from one fitted here."""
        # A sample lacks most teachers, and a node should get the same row in each sample that holds it.
        predict = predict_on if is_sampled else predict_and_refine
        num_new = int(graph.new.sum()) if graph.n_id is None or self.model is None else 0
        if self.model is not None:
            if num_new == graph.num_nodes:  # It is a sample without ids, which only old nodes would need.
                graph = replace(graph, n_id=torch.arange(num_new, device=graph.x.device))
            return predict(self.model, graph)
        if num_new == 0:
            with graph.naming_rows():
                checks.finite_old_rows(graph.x.isfinite().all(1))
            return _unchanged(graph)
        if num_new == graph.num_nodes:
            raise InputError(
                "There are no old nodes to fit a model on. Mark only the nodes that lack a vector, or, ahead "
                "of a loader, fit on the whole graph with EmbedNewNodes().fit(data)."
            )
        model = DepthLap(progress=False)
        fit_on(model, graph)
        return predict(model, replace(graph, n_id=None))  # Its ids are the rows, even on a subgraph.

    def _names(self) -> dict[str, Any]:
        """Return the value of each argument that names an attribute."""
        outputs = {"out_attr": self._out_attr, "variance_attr": self._variance_attr}
        return asdict(self._inputs) | outputs | {"reached_attr": self._reached_attr}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(migrations.transform_state(state))

    def __repr__(self) -> str:
        # A data set compares its pre_transform by repr, so that must change with the weights.
        settings = [] if self.model is None else [f"model={_digest(self.model)}"]
        settings += [f"{key}={name!r}" for key, name in self._names().items() if name != OPTIONAL.get(key)]
        return f"{type(self).__name__}({', '.join(settings)})"


def _unchanged(graph: EmbeddedGraph) -> Prediction:
    """Return a copy of the table of `graph` as the prediction for a graph without new nodes."""
    variance = graph.x.new_zeros(graph.num_nodes, dtype=torch.promote_types(graph.x.dtype, torch.float32))
    ids = torch.arange(graph.num_nodes, device=graph.x.device)
    return Prediction(graph.x.detach().clone(), variance, torch.ones_like(graph.new), ids)


def _digest(model: DepthLap) -> str:
    """Return a short hash of a model. Processed data sets have stored it, and would warn if it changed."""
    digest = hashlib.sha256(repr((model, sorted(model.choices.items()), model.nodes_per_type)).encode())
    tensors = {} if model.predictor is None else model.predictor.state_dict(prefix="predictor.")
    for name, value in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:16]
