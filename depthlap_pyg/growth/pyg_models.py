"""The descriptions of PyG's own models."""

from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import LightGCN, MetaPath2Vec, Node2Vec
from torch_geometric.nn.kge import KGEModel, TransE

from ..errors import InputError
from . import finding
from .description import Tables, tables_of
from .parts import Parts

_OF_NODE2VEC_GRAPH = ("num_nodes", "rowptr", "col")
_OF_METAPATH_GRAPH = ("rowptr_dict", "col_dict", "rowcount_dict")
_OF_METAPATH_TABLE = ("num_nodes_dict", "start", "end", "offset", "dummy_idx")


@tables_of.register
def _lightgcn(model: LightGCN) -> Tables:
    return Tables(finding.with_rows(Parts.of(model), len(model.embedding.weight)))


@tables_of.register
def _knowledge_graph(model: KGEModel) -> Tables:
    def loss(graph: Data, ids: Tensor) -> Tensor:
        head, tail = graph.edge_index[:, ids].long()
        return model.loss(head, graph.edge_type[ids].long(), tail)

    def score(graph: Data, ids: Tensor, head: Tensor, tail: Tensor) -> Tensor:
        return model(head, graph.edge_type[ids].long(), tail)

    parts = Parts.of(model)
    relations = finding.by_relation(parts, model.num_relations, model.num_nodes)
    has_loss = type(model).loss is not KGEModel.loss
    return Tables(
        finding.with_rows(parts, model.num_nodes),
        loss=loss if has_loss else None,
        score=score,
        norm=model.p_norm if isinstance(model, TransE) else None,
        num_relations=model.num_relations,
        relations=relations,
    )


@tables_of.register
def _node2vec(model: Node2Vec) -> Tables:
    def attributes(graph: Data) -> dict[str, Any]:
        walker = Node2Vec(graph.edge_index, 1, 1, 1, num_nodes=graph.num_nodes)
        return {name: getattr(walker, name) for name in _OF_NODE2VEC_GRAPH}

    return Tables(
        finding.with_rows(Parts.of(model), len(model.embedding.weight)), attributes, ranks_by_rows=False
    )


@tables_of.register
def _metapath2vec(model: MetaPath2Vec) -> Tables:
    def attributes(graph: HeteroData) -> dict[str, Any]:
        lacking = set(model.metapath) - set(graph.edge_types)
        if lacking:
            raise InputError(f"The graph lacks {min(lacking)}, which the metapath follows. Add those edges.")
        walker = MetaPath2Vec(
            {key: graph[key].edge_index for key in model.metapath},
            embedding_dim=1,
            metapath=model.metapath,
            walk_length=model.walk_length,
            context_size=model.context_size,
            num_nodes_dict=graph.num_nodes_dict,
        )
        return {name: getattr(walker, name) for name in (*_OF_METAPATH_GRAPH, *_OF_METAPATH_TABLE)}

    sizes = {key: model.end[key] - start for key, start in model.start.items()}
    return Tables(dict.fromkeys(sizes, model.embedding), attributes, sizes=sizes, ranks_by_rows=False)
