"""All that is needed to open what earlier releases stored: modules saved whole, and a model's keywords.

A pickle names each class by its module's path, and holds each attribute by its name. So whoever moves or
renames one of those adds it here. This file is imported with the package, and so imports no torch.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

State = dict[str, Any]  # The attributes of an object, as a pickle holds them.

_MOVED_MODULES = {
    "conv": "nn.conv",
    "covariance": "nn.covariance",
    "evaluation.estimate": "evaluation.terms",
    "graph": "data.graph",
    "inference.relations": "inference.messages.relations",
    "model": "models.depthlap",
    "node2vec_plus": "models.node2vec_plus",
    "parts": "inference",
    "parts.calibration": "inference.calibration",
    "parts.latent": "inference.latent",
    "parts.maps": "inference.maps",
    "parts.nodes": "inference.fitted_rows",
    "parts.prior": "inference.prior",
    "parts.space": "inference.space",
    "prediction": "inference.result",
    "predictor": "inference.predictor",
    "pyg_data": "reading.arguments",
    "settings": "fitting.settings",
    "transform": "transforms.embed_new_nodes",
    "transforms.pyg_data": "reading.arguments",
}
_RENAMED_CLASSES = {"Nodes": "FittedRows"}
_FORMER_STRETCH = 0.6  # What `stretch=True` stood for, and the default until there was a length law.


class _MovedModules(MetaPathFinder, Loader):
    """Lets a path that no longer exists be imported, as a module that hands out the moved one's classes."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old_path = name.partition(".")
        if package != __package__ or old_path not in _MOVED_MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        _, _, old_path = module.__name__.partition(".")
        moved = import_module(f"{__package__}.{_MOVED_MODULES[old_path]}")
        vars(module)["__getattr__"] = lambda name: getattr(moved, _RENAMED_CLASSES.get(name) or name)


sys.meta_path.append(_MovedModules())


def keywords(stored: dict[str, Any]) -> dict[str, Any]:
    """Today's values for the keywords of a `DepthLap` that any release has stored."""
    stretch = stored["stretch"]
    if isinstance(stretch, bool):
        stretch = _FORMER_STRETCH if stretch else 0.0
    if "length_law" not in stored and stretch == _FORMER_STRETCH:
        stretch = None
    return stored | {"stretch": stretch}


def model_state(state: State) -> State:
    """The state of a `DepthLap`. Up to 0.3.0 it held its parts, where it now holds what its file does."""
    if "stored" in state:
        return state
    state = dict(state)
    description = {"format_version": 4, "settings": vars(state.pop("_settings"))}
    for name in ("choices", "scores", "nodes_per_type", "names", "relation_names"):
        description[name] = state.pop(name, None)
    tensors = {}
    predictor = state["_modules"].get("predictor")
    if predictor is not None:
        tensors = predictor.state_dict(keep_vars=True)
        description["recipe"] = vars(predictor.recipe)
        description["channels"] = predictor.conv.channels
    modules = state["_modules"] | {"predictor": None}
    return state | {"_modules": modules, "stored": {"tensors": tensors, "description": description}}


def layer_state(state: State) -> State:
    """The state of a `DepthLapConv`. 0.1.0 had no solver, and up to 0.3.0 the starts were buffers alone."""
    state = dict(state)
    if "solver" not in state:
        solver_class = import_module(f"{__package__}.linalg.solver").Solver
        state["solver"] = solver_class(state.pop("tol"), state.pop("max_iter"))
    if "_starts" not in state:
        state["_starts"] = {name: state["_buffers"][name].tolist() for name in ("eta_start", "zeta_start")}
    return state


def transform_state(state: State) -> State:
    """The state of an `EmbedNewNodes`. Earlier ones had no `reached_attr`, and warned of every batch."""
    return {"_reached_attr": None, "_said_of_samples": ()} | state


def embedding_state(state: State) -> State:
    """The state of a `DepthLapEmbedding`. In 0.3.0 its constants were buffers."""
    if "ids" in state:
        return state
    return state | state["_buffers"] | {"_buffers": {}}


def prediction_state(state: State) -> State:
    """The state of a `Prediction`, which before 0.3.0 had no disagreement. Its rows did not stand back."""
    return {"_disagreement": float("nan"), "to_means": None} | state
