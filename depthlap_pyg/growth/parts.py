"""A list of the modules and tensors in a model, by the names that its user would write."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from ..models.depthlap import DepthLap
from ..nn.conv import DepthLapConv

EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)

_BY_KEY = (Mapping, nn.ModuleDict, nn.ParameterDict)
_NO_LAYERS = (*EMBEDDINGS, nn.ModuleDict, nn.ParameterDict, nn.ModuleList, nn.ParameterList, nn.Sequential)
_PACKAGES_OF_LAYERS = (
    "torch.nn.modules.",
    "torch_geometric.nn.conv.",
    "torch_geometric.nn.dense.",
    "torch_geometric.nn.norm.",
)

Value = TypeVar("Value", Tensor, nn.Module)


@dataclass(frozen=True, eq=False)
class Part(Generic[Value]):
    """A module or a tensor of a model.

    Attributes:
        name: The expression that reaches it, such as `model.tables["user"].weight`.
        value: The module or the tensor.
        holder: The module, dict or list that holds it, or None for the model itself.
    """

    name: str
    value: Value
    holder: object

    def lies_in(self, module: "Part[nn.Module]") -> bool:
        return self.name.startswith((f"{module.name}.", f"{module.name}["))

    @property
    def words(self) -> set[str]:
        return words_of(self.name.removeprefix("model"))


@dataclass(frozen=True)
class Parts:
    """All modules of a model, and all its tensors that have a dimension. Each tensor is listed once."""

    modules: list[Part[nn.Module]]
    tensors: list[Part[Tensor]]

    @classmethod
    def of(cls, model: object) -> "Parts":
        """List a module or a tensor, or a dict or a list of those."""
        modules: list[Part[nn.Module]] = []
        tensors: list[Part[Tensor]] = []
        seen: set[int] = set()

        def visit(name: str, value: object, holder: object) -> None:
            # Our own layers keep tensors by node, which they look after themselves.
            if id(value) in seen or isinstance(value, DepthLap | DepthLapConv):
                return
            seen.add(id(value))
            if isinstance(value, nn.Module):
                modules.append(Part(name, value, holder))
            if isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and value.dim():
                tensors.append(Part(name, value, holder))
            for key, member in members_of(value):
                visit(name + _step(value, key), member, value)

        visit("model", model, None)
        return cls(modules, tensors)

    @property
    def outside_layers(self) -> list[Part[Tensor]]:
        """All tensors but those of `nn.Linear` and its like, which seldom have a row for each node."""
        return [part for part in self.tensors if not is_layer(part.holder)]


def is_layer(module: object) -> bool:
    """Whether this is one of torch's or PyG's own layers, other than an embedding or a container."""
    if type(module) is nn.Module or isinstance(module, _NO_LAYERS):
        return False
    return type(module).__module__.startswith(_PACKAGES_OF_LAYERS)


def words_of(name: str) -> set[str]:
    """The lower-case words of a name in snake case or camel case, without a plural's s."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return {re.sub(r"ies$", "y", word.lower()).removesuffix("s") for word in words}


def members_of(value: object) -> Iterator[tuple[object, object]]:
    """The key and the value of all that a module, dict or list holds directly."""
    if isinstance(value, nn.Module):
        yield from value.named_parameters(recurse=False)
        yield from value.named_buffers(recurse=False)
        yield from ((key, member) for key, member in vars(value).items() if isinstance(member, Tensor))
        yield from value.named_children()
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def _step(holder: object, key: object) -> str:
    """The text that leads from a holder to one of its members: `["user"]`, `[0]` or `.weight`."""
    if isinstance(holder, _BY_KEY):
        return f'["{key}"]'
    if str(key).isdigit():
        return f"[{key}]"
    return f".{key}"
