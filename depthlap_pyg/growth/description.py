"""How a class of model tells `grow` what it needs to know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from torch import Tensor, nn

from .table import Constraint, TableLike

OfOneType = TableLike | Sequence[TableLike]


@dataclass(frozen=True)
class Tables:
    """Where a model keeps its rows. Return one from a function that `grow.register` has for your class.

    Args:
        embeddings: The table, or several that make one row side by side, or a dict of those by node type. A
            table is an `nn.Embedding`, an `nn.EmbeddingBag`, a parameter or a buffer.
        attributes: From the grown graph, a `Data` or `HeteroData`, to the model's attributes that change. By
            default, the integers that count the tables' rows follow them.
        loss: From that graph and some of its edges' ids to the model's mean loss on those edges.
        score: From that graph, edges' ids, and a head and a tail for each in place of its own, to how likely
            the model finds them. With it, ranks judge how far to refine, which they do better than the loss.
            It cannot go with node types.
        norm: The p of the norm by which the model divides each row before it uses it, if it does.
        sizes: If node types share one table, end to end, the rows of each. Any further rows stay last.
        constraints: For a table, a function from some of its rows to the nearest that the model allows.
        num_relations: How many relations the model knows, if its edges are facts.
        relations: The tables with a row for each relation. One that has inverses too holds relation r in row
            2r, and its inverse in the next.
        ranks_by_rows: False if the model does not recommend by inner products of its rows, though those
            may rank its edges. They then refine nothing.

    Example:
        >>> from depthlap_pyg import grow
        >>> class Scorer(nn.Module):
        ...     def __init__(self, num_nodes):
        ...         super().__init__()
        ...         self.rows = nn.Embedding(num_nodes, 8)
        ...         self.words = nn.Embedding(5000, 8)
        >>> @grow.register(Scorer)
        ... def _(model):
        ...     return Tables(model.rows)
    """

    embeddings: OfOneType | Mapping[str, OfOneType]
    attributes: Callable[[Any], dict[str, Any]] | None = None
    loss: Callable[[Any, Any], Tensor] | None = None
    score: Callable[[Any, Tensor, Tensor, Tensor], Tensor] | None = None
    norm: float | None = None
    sizes: Mapping[str, int] | None = None
    constraints: Mapping[TableLike, Constraint] | None = None
    num_relations: int | None = None
    relations: Sequence[TableLike] = ()
    ranks_by_rows: bool = True


@singledispatch
def tables_of(model: object) -> Tables:
    """The description of a model whose class has been registered."""
    raise NotImplementedError(type(model))


def is_registered(model: object) -> bool:
    return tables_of.dispatch(type(model)) is not tables_of.dispatch(object)


def as_list(given: object) -> list[Any]:
    """The tables of one node type, whether one or several were given."""
    is_several = isinstance(given, list | tuple | nn.ModuleList | nn.ParameterList)
    return list(given) if is_several else [given]  # type: ignore[call-overload]
