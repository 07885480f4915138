"""What `grow` needs to know of each class of model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import LightGCN, MetaPath2Vec, Node2Vec
from torch_geometric.nn.kge import KGEModel, TransE

from ..data.edges import Edges
from ..errors import InputError
from ..utils import checks

Embeddings = nn.Embedding | Sequence[nn.Embedding]


@dataclass(frozen=True)
class Tables:
    """Where a model keeps its rows. Return one from a function that `grow.register` has for your class.

    Args:
        embeddings: The table, or several that make one row side by side, or a dict of those by node type.
        attributes: From the grown graph, a `Data` or `HeteroData`, to the model's attributes that change.
        loss: From that graph and some of its edges' ids to the model's mean loss on those edges.
        score: From that graph, edges' ids, and a head and a tail for each in place of its own, to how likely
            the model finds them. With it, ranks judge how far to refine, which they do better than the loss.
            It cannot go with node types.
        norm: The p of the norm by which the model divides each row before it uses it, if it does.
        sizes: If node types share one table, end to end, the rows of each. Any further rows stay last.

    Example:
        >>> from depthlap_pyg import grow
        >>> class Scorer(nn.Module):
        ...     def __init__(self, num_nodes):
        ...         super().__init__()
        ...         self.size = num_nodes
        ...         self.rows, self.bias = nn.Embedding(num_nodes, 8), nn.Embedding(num_nodes, 1)
        >>> @grow.register(Scorer)
        ... def _(model):
        ...     return Tables([model.rows, model.bias], lambda graph: {"size": graph.num_nodes})
    """

    embeddings: Embeddings | Mapping[str, Embeddings]
    attributes: Callable[[Any], dict[str, Any]] | None = None
    loss: Callable[[Any, Any], Tensor] | None = None
    score: Callable[[Any, Tensor, Tensor, Tensor], Tensor] | None = None
    norm: float | None = None
    sizes: Mapping[str, int] | None = None


@singledispatch
def tables_of(model: Any) -> Tables:
    raise InputError(
        f"grow does not know where {checks.describe(model)} keeps its rows. Pass its embedding: an "
        "nn.Embedding, or a dict of them by node type. Or describe the class with grow.register."
    )


def _edge_ids(store: Any, model: nn.Module) -> Tensor:
    """For a model that reads the edges itself."""
    edges = store.get("edge_index")
    if not isinstance(edges, Tensor) or edges.layout != torch.strided:
        raise InputError(f"A {type(model).__name__} takes no sparse matrix. Pass a [2, E] edge_index.")
    return Edges.read(edges).index


@tables_of.register(nn.Embedding)
@tables_of.register(Mapping)
@tables_of.register(nn.ModuleDict)
def _bare(model: Any) -> Tables:
    return Tables(model if isinstance(model, nn.Embedding) else dict(model.items()))


@tables_of.register
def _lightgcn(model: LightGCN) -> Tables:
    return Tables(model.embedding, lambda graph: {"num_nodes": graph.num_nodes})


@tables_of.register
def _knowledge_graph(model: KGEModel) -> Tables:
    def attributes(graph: Data) -> dict[str, Any]:
        if graph.get("edge_type") is None:
            raise InputError(f"A {type(model).__name__} needs each fact's relation. Pass edge_type.")
        relation = checks.ids("edge_type", graph.edge_type, _edge_ids(graph, model).device)
        rule = f"below the model's number of relations, {model.num_relations:,}"
        remedy = "grow adds entities and no relations, so leave those facts out."
        checks.entries("edge_type", relation, relation < model.num_relations, rule, remedy)
        return {"num_nodes": graph.num_nodes}

    def loss(graph: Data, ids: Tensor) -> Tensor:
        head, tail = graph.edge_index[:, ids].long()
        return model.loss(head, graph.edge_type[ids].long(), tail)

    tables = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.Embedding)]
    return Tables(
        [part for name, part in tables if part.num_embeddings == model.num_nodes and "rel" not in name],
        attributes,
        None if type(model).loss is KGEModel.loss else loss,
        lambda graph, ids, head, tail: model(head, graph.edge_type[ids].long(), tail),
        model.p_norm if isinstance(model, TransE) else None,
    )


@tables_of.register
def _node2vec(model: Node2Vec) -> Tables:
    def attributes(graph: Data) -> dict[str, Any]:
        walker = Node2Vec(_edge_ids(graph, model), 1, 1, 1, num_nodes=graph.num_nodes)
        return {name: getattr(walker, name) for name in ("num_nodes", "rowptr", "col")}

    return Tables(model.embedding, attributes)


@tables_of.register
def _metapath2vec(model: MetaPath2Vec) -> Tables:
    def attributes(graph: HeteroData) -> dict[str, Any]:
        if lacking := set(model.metapath) - set(graph.edge_types):
            raise InputError(f"The graph lacks {min(lacking)}, which the metapath follows. Add those edges.")
        walks = model.metapath, model.walk_length, model.context_size
        edges = {key: _edge_ids(graph[key], model) for key in model.metapath}
        walker = MetaPath2Vec(edges, 1, *walks, num_nodes_dict=graph.num_nodes_dict)
        names = (
            "rowptr_dict",
            "col_dict",
            "rowcount_dict",
            "num_nodes_dict",
            "start",
            "end",
            "offset",
            "dummy_idx",
        )
        return {name: getattr(walker, name) for name in names}

    sizes = {key: model.end[key] - start for key, start in model.start.items()}
    return Tables(dict.fromkeys(sizes, model.embedding), attributes, sizes=sizes)
