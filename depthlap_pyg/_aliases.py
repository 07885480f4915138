"""Module paths of earlier releases, by which programs import their classes and checkpoints name them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# fmt: off
MOVED = {
    "conv": "nn.conv", "covariance": "nn.covariance", "model": "models.depthlap",
    "embedder": "models.node2vec", "node2vec_plus": "models.node2vec_plus", "prediction": "inference.result",
    "transform": "transforms.embed_new_nodes", "subgraph": "transforms.subgraph",
    # What the pickles of those classes hold.
    "graph": "data.graph", "settings": "fitting.settings", "pyg_data": "transforms.pyg_data",
    "predictor": "inference.predictor", "parts": "inference", "parts.nodes": "inference.fitted_rows",
    **{f"parts.{name}": f"inference.{name}" for name in ("calibration", "latent", "maps", "prior", "space")},
    "evaluation.estimate": "evaluation.terms",
    "inference.relations": "inference.messages.relations",
}
# fmt: on
_RENAMED = {"Nodes": "FittedRows"}


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        return ModuleSpec(name, self, is_package=True) if package == __package__ and old in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        moved = import_module(f"{__package__}.{MOVED[module.__name__.partition('.')[2]]}")
        vars(module)["__getattr__"] = lambda name: getattr(moved, _RENAMED.get(name) or name)


sys.meta_path.append(_Aliases())
