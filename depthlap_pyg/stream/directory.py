"""Names in place of ids. A name is known by its text, so 7 and "7" are one node, as they are in a file."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import InputError
from ..inference.result import Prediction
from ..named.matching import as_text
from ..named.records import SIDES, SideId, counted, shown


class NamedPrediction(Prediction):
    """A `Prediction` whose `names` gives the node of each row, as the caller spelled it."""

    names: list[Hashable]


def has_names(table: Any) -> bool:
    """Whether it is a dict, a frame or gensim's vectors, or a gensim model that was meant to be."""
    return isinstance(table, Mapping) or any(hasattr(table, mark) for mark in ("iloc", "key_to_index", "wv"))


class Names:
    """A removed node's name is free at once, but is known until it is erased. It is then None."""

    def __init__(
        self, nodes: list[str | None], relations: list[str] | None = None, sides: list[int] | None = None
    ) -> None:
        """`relations` are the model's, and then later ones. `sides` has the width of each one's features."""
        self.texts, self.relations, self.sides, self._removed = nodes, relations, sides, list[int]()
        self._ids: dict[Any, int] = {text: i for i, text in enumerate(nodes) if text is not None}

    def stored(self) -> dict[str, Any]:
        """The arguments that make it again."""
        return {"nodes": self.texts, "relations": self.relations, "sides": self.sides}

    def set_from(self, first_id: int, texts: Sequence[str]) -> None:
        """Name the nodes from `first_id` on. Names left there by an `add` that failed are dropped."""
        for text in self.texts[first_id:]:
            self._ids.pop(text, None)
        self.texts[first_id:] = texts
        self._ids.update(zip(texts, range(first_id, first_id + len(texts)), strict=True))

    def removing(self, ids: list[int]) -> list[Callable[[], Any]]:
        """Steps for `SharedLock.alone`."""
        return [partial(self._removed.extend, ids), partial(list, map(self._ids.pop, self.of(ids)))]

    def removed(self) -> set[str]:
        return set(self.of(self._removed))

    def present(self, num_nodes: int) -> list[str | None]:
        texts = self.texts[:num_nodes]
        for i in self._removed:
            texts[i] = None
        return texts

    def of(self, ids: Iterable[int]) -> list[Any]:
        return [self.texts[i] for i in ids]

    def text(self, name: Any) -> str:
        """With two sides, a node is given as "target:7" or as ("target", 7)."""
        if self.sides is None:
            return text_of(name)
        side, own = name if isinstance(name, tuple) and len(name) == 2 else str(name).partition(":")[::2]
        if side not in (*SIDES, 0, 1) or name in SIDES:
            raise InputError(
                f"This stream has two sides, and {shown(name)} does not say which it is on. Write a node of "
                "the edges' first column as 'source:NAME', and one of the second as 'target:NAME'."
            )
        return text_of(SideId(SIDES.index(side) if side in SIDES else int(side), own))

    def find(self, text: str, num_nodes: int) -> int | None:
        found = self._ids.get(text)
        return None if found is None or found >= num_nodes else found

    @staticmethod
    def listed(names: Any, argument: str = "ids") -> list[Hashable]:
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise InputError(f"{argument} must be a list of names, but is {shown(names)}. Put it in a list.")
        return names.tolist() if hasattr(names, "tolist") else list(names)

    def ids(self, names: Sequence[Hashable], num_nodes: int, argument: str, remedy: str) -> ndarray:
        ids = [self.find(self.text(name), num_nodes) for name in names]
        if None in ids:
            raise InputError(
                f"{argument} has {counted(ids.count(None), 'node')} without a vector, such as "
                f"{shown(names[ids.index(None)])}. {remedy}"
            )
        return np.array(ids, np.int64)

    def adding_relations(self, texts: Sequence[str]) -> Callable[[], None]:
        """A step likewise."""
        return partial(setattr, self, "relations", [*(self.relations or ()), *texts])

    def relation_numbers(self, texts: Sequence[str]) -> tuple[ndarray, list[str]]:
        """Each relation's number, and the relations that are new. Without names, a relation is its number."""
        if self.relations is None:
            if lacking := [text for text in texts if not text.isdecimal()]:
                raise InputError(
                    f"The model was fitted without the names of its relations, and one here is "
                    f"{shown(lacking[0])}. Give their numbers, or fit it through embed."
                )
            return np.array(list(map(int, texts)), np.int64), []
        number = dict(zip(self.relations, itertools.count()))
        new = [text for text in dict.fromkeys(texts) if text not in number]
        number |= zip(new, itertools.count(len(number)))
        return np.array([number[text] for text in texts], np.int64), new


def text_of(name: Any) -> str:
    if type(name) is SideId:
        return str(SideId(name.side, text_of(name.name)))
    return as_text(name if type(name) is str or type(name) is int else _plain(name))


def _plain(name: Any) -> Any:
    """The name with Python's own numbers and strings, whose text is the same in every process."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | bytes | Number) and type(name).__str__ is object.__str__:
        raise InputError(
            f"A name must be text, a number or a tuple of those, but one is a {type(name).__name__}."
        )
    return int(name) if isinstance(name, float) and name.is_integer() else name
