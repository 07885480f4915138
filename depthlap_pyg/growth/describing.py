"""From whatever `grow` was given as a model to its description."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor, nn

from ..errors import InputError
from ..nn.embedding import DepthLapEmbedding
from ..utils import checks
from . import finding, pyg_models  # noqa: F401  (Importing PyG's descriptions registers them.)
from .description import Tables, as_list, is_registered, tables_of
from .parts import EMBEDDINGS, Parts
from .table import Table


def known_model(model: object, parts: Parts) -> object | None:
    """The model itself or the one module inside it whose class `grow` knows, or None if there is none.

    So it sees through `torch.compile`, `DistributedDataParallel` and a trainer's module.
    """
    if "pykeen.models" in sys.modules:
        from . import pykeen_models  # noqa: F401
    if _is_known(model):
        return model
    if not isinstance(model, nn.Module):
        return None
    known = [part for part in parts.modules if _is_known(part.value)]
    outermost = [part for part in known if not any(part.lies_in(other) for other in known)]
    if len(outermost) > 1:
        names = " and ".join(part.name for part in outermost)
        raise InputError(f"The module holds several models: {names}. Grow each in a call of its own.")
    return outermost[0].value if outermost else None


def describe(model: object, known: object | None, parts: Parts, has_node_types: bool) -> Tables | None:
    """Say where the model keeps its rows, or return None for a module in which they have to be found.

    Args:
        model: The argument of `grow`.
        known: What `known_model` found in it.
        parts: Its modules and tensors.
        has_node_types: Whether the graph has any.
    """
    if known is model:
        return tables_of(model)
    if known is not None:
        return _with_surroundings(tables_of(known), known, parts)
    if isinstance(model, EMBEDDINGS):
        return Tables(finding.with_rows(parts, len(Table.of(model))))
    tensors = [part.value for part in parts.tensors]
    if tensors and not parts.modules and not any(isinstance(tensor, nn.Parameter) for tensor in tensors):
        # It may be a parameter's `data`, which would grow while the parameter stayed as it was.
        raise InputError(
            "model must hold a parameter, but has plain tensors alone. Pass the parameter itself, or wrap "
            "the rows with nn.Parameter or nn.Embedding.from_pretrained."
        )
    if isinstance(model, Mapping) or (has_node_types and _is_dict_of_tables(model)):
        return Tables(dict(model.items()))  # type: ignore[attr-defined]
    if isinstance(model, Tensor | list | tuple):
        return Tables(model)
    if isinstance(model, nn.Module):
        return None
    raise InputError(
        f"model must be a module, a parameter, or a list or a dict of tables, but is "
        f"{checks.describe(model)}. Pass the part that holds the rows, or describe it with grow.register."
    )


def parts_around(known: object, parts: Parts) -> Parts:
    """A model's parts without the tensors of its module `known`."""
    inner = next(part for part in parts.modules if part.value is known)
    return replace(parts, tensors=[part for part in parts.tensors if not part.lies_in(inner)])


def _is_known(model: object) -> bool:
    return isinstance(model, DepthLapEmbedding) or is_registered(model)


def _is_dict_of_tables(model: object) -> bool:
    if not isinstance(model, nn.ModuleDict | nn.ParameterDict):
        return False
    members = [member for value in model.values() for member in as_list(value)]
    return all(isinstance(member, (*EMBEDDINGS, Tensor)) for member in members)


def _with_surroundings(inner: Tables, known: object, parts: Parts) -> Tables:
    """Extend the description of the module `known` to the model around it."""
    around = parts_around(known, parts)
    if any(isinstance(part.value, nn.Parameter) for part in around.tensors):
        # The outer module learns too, so the inner one's loss is not what trained the rows.
        inner = replace(inner, loss=None, score=None)

    if not isinstance(inner.embeddings, Mapping):
        own = as_list(inner.embeddings)
        return replace(inner, embeddings=own + finding.with_rows(around, len(Table.of(own[0]))))

    sizes = inner.sizes or {key: len(Table.of(as_list(own)[0])) for key, own in inner.embeddings.items()}
    if any(finding.with_rows(around, size) for size in sizes.values()):
        finding.refuse(parts, sizes, f"some lie outside its {type(known).__name__}")
    return inner
