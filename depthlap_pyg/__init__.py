"""Vectors for a graph's new nodes, in the space of its old embedding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    ConvergenceWarning,
    DepthLapError,
    DepthLapWarning,
    InputError,
    NotFittedError,
    StorageError,
    UnreachedWarning,
)

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .evaluation import Report, evaluate
    from .inference.result import Prediction
    from .models.depthlap import DepthLap
    from .models.node2vec import node2vec
    from .models.node2vec_plus import Node2VecPlusPlus
    from .named.embedding import embed
    from .nn.conv import DepthLapConv
    from .stream import NodeStream
    from .transforms.embed_new_nodes import EmbedNewNodes
    from .transforms.subgraph import exact_subgraph

# Imported on first use, so that `depthlap --help` does not wait for torch.
_MODULE_OF = {
    "DepthLap": "models.depthlap",
    "DepthLapConv": "nn.conv",
    "EmbedNewNodes": "transforms.embed_new_nodes",
    "Node2VecPlusPlus": "models.node2vec_plus",
    "NodeStream": "stream",
    "Prediction": "inference.result",
    "Report": "evaluation",
    "embed": "named.embedding",
    "evaluate": "evaluation",
    "exact_subgraph": "transforms.subgraph",
    "node2vec": "models.node2vec",
}

__all__ = [
    "ConvergenceWarning",
    "DepthLap",
    "DepthLapConv",
    "DepthLapError",
    "DepthLapWarning",
    "EmbedNewNodes",
    "InputError",
    "Node2VecPlusPlus",
    "NodeStream",
    "NotFittedError",
    "Prediction",
    "Report",
    "StorageError",
    "UnreachedWarning",
    "embed",
    "evaluate",
    "exact_subgraph",
    "node2vec",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__
