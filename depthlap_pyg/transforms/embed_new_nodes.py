"""The model as a PyG transform."""

import copy
import hashlib
from dataclasses import asdict
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import BaseTransform

from ..data.features import Features
from ..data.inputs import as_complex, as_real
from ..errors import InputError, UnreachedWarning, rows_named_by, silenced
from ..inference.suitability import GraphAloneWarning, warn_unreached
from ..models.depthlap import DepthLap
from ..utils import checks
from . import pyg_data
from .flat_graph import FlatGraph
from .model_calls import checked_model, fitted, fitted_width, model_ids, predicted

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

    _reached_attr: str | None = None  # For transforms that were pickled without one.
    _said_of_samples: tuple[type[Warning], ...] = ()  # The warnings that a loader's batches have had.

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
        weight_attr: str | None = pyg_data.WEIGHTS,
        relation_attr: str | None = pyg_data.RELATIONS,
        reached_attr: str | None = None,
    ) -> None:
        self.model = checked_model(model)
        self._inputs = pyg_data.Attributes(
            attr, mask_attr, features_attr, old_edges_attr, weight_attr, relation_attr
        )
        self._out_attr, self._variance_attr = attr if out_attr is None else out_attr, variance_attr
        self._reached_attr = reached_attr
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
        self.model = fitted(model, pyg_data.read(data, self._inputs)[0])
        return self

    def forward(self, data: AnyData) -> AnyData:
        flat, blocks = pyg_data.read(data, self._inputs, fitted_width(self.model))
        is_sampled = any("n_id" in store for store in data.node_stores)
        # A loader calls this for each of its batches, and the first warning of a kind holds for all.
        already_said = self._said_of_samples if is_sampled else ()
        with silenced(*already_said):
            if isinstance(data, Batch):
                x, variance, reached = self._embed_each(flat, len(blocks))
            else:
                x, variance, reached = self._embed(flat, len(blocks))
        if is_sampled and UnreachedWarning not in already_said:
            self._said_of_samples = (GraphAloneWarning,) if bool(reached.all()) else _OF_EVERY_BATCH
        attr = self._inputs.attr
        tables = [store[attr] for store in data.node_stores if attr in store]
        for block in blocks:
            store = pyg_data.node_store(data, block.key)
            given, is_complex = as_real(store.get(attr, tables[0]))
            own = x[block.rows, block.columns].to(checks.tensor("attr", given).dtype).contiguous()
            outputs = {self._out_attr: as_complex(own) if is_complex else own}
            if self._variance_attr is not None:
                outputs[self._variance_attr] = block.own_variance(variance, x.size(1))
            if self._reached_attr is not None:
                outputs[self._reached_attr] = reached[block.rows]
            for name, value in outputs.items():
                store[name] = value
                if isinstance(data, Batch):
                    _split_like(data, block.key, name, attr)
        return data

    def _embed_each(self, batch: FlatGraph, num_types: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return what `_embed` does, for each graph of a batch by itself. It warns once for them all."""
        x = torch.empty_like(batch.nodes.x)
        variance = x.new_empty(len(x), dtype=torch.promote_types(x.dtype, torch.float32))
        reached = torch.empty_like(batch.nodes.new_mask)
        already_said: tuple[type[Warning], ...] = (UnreachedWarning,)
        for ids, graph in batch.graphs():
            with silenced(*already_said):
                x[ids], variance[ids], reached[ids] = self._embed(graph, num_types)
            already_said = _OF_EVERY_BATCH

        unreached = (~reached).nonzero().view(-1)
        num_with_features = 0
        if len(unreached) and batch.nodes.features is not None:
            num_with_features = int(Features(batch.nodes.features, x.device).present(unreached).sum())
        warn_unreached(len(unreached), int(batch.nodes.new_mask.sum()), num_with_features)
        return x, variance, reached

    def _embed(self, flat: FlatGraph, num_types: int) -> tuple[Tensor, Tensor, Tensor]:
        """The whole table, the variances if they are wanted, and which nodes are reached."""
        nodes, model = flat.nodes, self.model
        variance_dtype = torch.promote_types(nodes.x.dtype, torch.float32)
        zeros = torch.zeros_like(nodes.new_mask, dtype=variance_dtype)
        if model is not None:
            n_id = model_ids(model, flat, num_types)
            if n_id is None and nodes.new_mask.all():  # Only old nodes need their true ids.
                n_id = torch.arange(len(zeros), device=zeros.device)
        elif len(zeros) and nodes.new_mask.all():
            raise InputError(
                "There are no old nodes to fit a model on. Mark only the nodes that lack a vector, or, ahead "
                "of a loader, fit on the whole graph with EmbedNewNodes().fit(data)."
            )
        elif nodes.new_mask.any():
            # Its ids are the rows, even on a subgraph.
            model, n_id = fitted(DepthLap(progress=False), flat), None
        else:
            with rows_named_by(flat.row_name):
                checks.finite_old_rows(nodes.x.isfinite().all(1))
            return nodes.x.detach().clone(), zeros, ~nodes.new_mask
        result = predicted(model, flat, n_id)
        variance = zeros if self._variance_attr is None else result.variance.to(variance_dtype)
        return result.x, variance, result.reached

    def _names(self) -> dict[str, Any]:
        outputs = {"out_attr": self._out_attr, "variance_attr": self._variance_attr}
        return asdict(self._inputs) | outputs | {"reached_attr": self._reached_attr}

    def __repr__(self) -> str:
        # A data set compares its pre_transform by repr, so that must change with the weights.
        settings = [] if self.model is None else [f"model={_digest(self.model)}"]
        unsaid = pyg_data.OPTIONAL
        settings += [f"{key}={name!r}" for key, name in self._names().items() if name != unsaid.get(key)]
        return f"{type(self).__name__}({', '.join(settings)})"


def _split_like(batch: Any, key: str | None, name: str, like: str) -> None:
    """Let `to_data_list` cut the attribute `name` as it cuts `like`."""
    for plan_name in ("_slice_dict", "_inc_dict"):
        if not hasattr(batch, plan_name):
            return
        plan = copy.copy(getattr(batch, plan_name))  # The input batch shares the original.
        entries = plan
        if key is not None:
            entries = plan[key] = dict(plan.get(key, {}))
        if like in entries:
            entries[name] = entries[like]
        elif key is not None:  # The type had no table.
            entries[name] = batch[key].ptr if plan_name == "_slice_dict" else None
        setattr(batch, plan_name, plan)


def _digest(model: DepthLap) -> str:
    """Not `storage.digest`: processed data sets have stored this one, and would warn if it changed."""
    digest = hashlib.sha256(repr((model, sorted(model.choices.items()), model.nodes_per_type)).encode())
    tensors = {} if model.predictor is None else model.predictor.state_dict(prefix="predictor.")
    for name, value in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()[:16]
