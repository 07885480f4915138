"""Names in place of ids. A name is known by its text, so 7 and "7" are one node, as they are in a file."""

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import InputError
from ..inference.result import Prediction
from ..named.records import SIDES, SideId, as_text, counted, shown
from .changes import Action, Change
from .lock import Step

ABSENT = -1  # In place of the id, for a name that no node has.

_SURROGATE = re.compile("[\ud800-\udfff]")


class NamedPrediction(Prediction):
    """A `Prediction` whose `names` gives the node of each row, as the caller spelled it."""

    names: list[Hashable]


class Names:
    """The names of a stream's nodes and relations.

    A removed node's name is free at once for another node, but is remembered until the node is erased.

    Args:
        nodes: The text of each id's name, or None for an erased node.
        relations: The name of each relation, if the model has any: first its own, then those met later.
        sides: For two sides, the number of features that each has. Otherwise None.
    """

    def __init__(
        self, nodes: list[str | None], relations: list[str] | None = None, sides: list[int] | None = None
    ) -> None:
        self.texts = nodes
        self.relations = relations
        self.sides = sides
        self._removed: list[int] = []  # The ids of the removed nodes whose names are still in `texts`.
        self._ids: dict[str | None, int] = {text: i for i, text in enumerate(nodes) if text is not None}

    @classmethod
    def of_numbers(cls, num_nodes: int) -> "Names":
        """Return the names of nodes that are called by their ids."""
        return cls([str(node) for node in range(num_nodes)])

    def stored(self, num_nodes: int) -> dict[str, Any]:
        """Return the arguments that make these names again, fit for JSON, without those of removed nodes."""
        return {"nodes": self.present(num_nodes), "relations": self.relations, "sides": self.sides}

    def erased(self, num_nodes: int) -> "Names":
        """Return a copy that has forgotten the names of the removed nodes."""
        return Names(**self.stored(num_nodes))

    def prepare(self, change: Change, first_id: int) -> list[Step]:
        """Get ready for a change whose new nodes begin at `first_id`, and return the steps that complete it.

        The new names are entered at once, since `find` hides them until the stream has their nodes. They take
        the place of any that a failed change has left.
        """
        for text in self.texts[first_id:]:
            self._ids.pop(text, None)
        self.texts[first_id:] = change.node_names
        self._ids.update(zip(change.node_names, itertools.count(first_id)))
        if change.action is Action.REMOVE:
            ids = change.ids.tolist()
            # A step may run no Python code, which is why this is a lazy `map` and not a loop.
            free_the_names: Step = partial(list, map(self._ids.pop, self.of(ids)))
            return [partial(self._removed.extend, ids), free_the_names]
        if change.relation_names:
            relations = [*(self.relations or ()), *change.relation_names]
            return [partial(setattr, self, "relations", relations)]
        return []

    def removed(self) -> set[str]:
        """Return the names of the nodes that are removed and not yet erased."""
        return set(self.of(self._removed))

    def present(self, num_nodes: int) -> list[str | None]:
        """Return the name of each of the first `num_nodes` ids, or None where the node was removed."""
        texts = self.texts[:num_nodes]
        for node in self._removed:
            texts[node] = None
        return texts

    def of(self, ids: Iterable[int]) -> list[Any]:
        """Return the text of each of these nodes' names. That of an erased node is None."""
        return [self.texts[node] for node in ids]

    def text(self, name: Any) -> str:
        """Return the text that a caller's name is known by. With two sides, ("target", 7) is "target:7"."""
        if self.sides is None:
            return text_of(name)
        if isinstance(name, tuple) and len(name) == 2:
            side, own = name
        else:
            side, _, own = text_of(name).partition(":")
        if side not in (*SIDES, 0, 1) or name in SIDES:
            raise InputError(
                f"This stream has two sides, and {shown(name)} does not say which it is on. Write a node of "
                "the edges' first column as 'source:NAME', and one of the second as 'target:NAME'."
            )
        number = SIDES.index(side) if side in SIDES else int(side)
        return text_of(SideId(number, own))

    def find(self, text: str, num_nodes: int) -> int | None:
        """Return the id of the node with this name in a stream of `num_nodes`, or None if there is none."""
        node = self._ids.get(text)
        return None if node is None or node >= num_nodes else node

    def ids(self, names: Iterable[Hashable], num_nodes: int) -> ndarray:
        """Return the id of each of a caller's names in a stream of `num_nodes`, or `ABSENT`."""
        nodes = (self.find(self.text(name), num_nodes) for name in names)
        return np.array([ABSENT if node is None else node for node in nodes], np.int64)

    def relation_numbers(self, texts: Sequence[str]) -> tuple[ndarray, list[str]]:
        """Return the number of each relation, and the names of those that are new and get the next numbers.

        If the model knows no names of relations, each must be a number.
        """
        if self.relations is None:
            unknown = [text for text in texts if not text.isdecimal()]
            if unknown:
                raise InputError(
                    f"The model was fitted without the names of its relations, and one here is "
                    f"{shown(unknown[0])}. Give their numbers, or fit it through embed."
                )
            return np.array([int(text) for text in texts], np.int64), []
        number_of = dict(zip(self.relations, itertools.count()))
        new = [text for text in dict.fromkeys(texts) if text not in number_of]
        check_writable(new)
        number_of.update(zip(new, itertools.count(len(number_of))))
        return np.array([number_of[text] for text in texts], np.int64), new


def check_found(ids: ndarray, names: Sequence[Hashable], argument: str, remedy: str) -> None:
    """Raise `InputError` if any of the `ids` that were looked up for these names is `ABSENT`."""
    lacking = np.flatnonzero(ids == ABSENT)
    if len(lacking):
        raise InputError(
            f"{argument} has {counted(len(lacking), 'node')} without a vector, such as "
            f"{shown(names[lacking[0]])}. {remedy}"
        )


def check_writable(texts: list[str]) -> None:
    """Raise `InputError` if one of these names cannot be encoded as UTF-8."""
    if "".join(texts).isascii():
        return
    for text in texts:
        if _SURROGATE.search(text):
            raise InputError(
                f"The name {shown(text)} has half a character, such as a cut emoji, which no file can hold. "
                "Cut text between characters, and decode it strictly."
            )


def text_of(name: Any) -> str:
    """Return the text of a name, which may be a string, a number, a tuple of those, or a `SideId`."""
    if type(name) is str or type(name) is int:
        return as_text(name)
    if type(name) is SideId:
        return str(SideId(name.side, text_of(name.name)))
    return as_text(_plain(name))


def own_name(text: str) -> str:
    """Return the name of a node on one of two sides without its side: "7" for "target:7"."""
    _, _, name = text.partition(":")
    return name


def side_of(text: str) -> str:
    """Return the side of a node on one of two sides: "target" for "target:7"."""
    side, _, _ = text.partition(":")
    return side


def _plain(name: Any) -> Hashable:
    """Return the name with Python's own numbers and strings, whose text is the same in every process."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    if isinstance(name, np.generic):
        name = name.item()
    has_text = isinstance(name, str | Number) or type(name).__str__ is not object.__str__
    if isinstance(name, bytes) or not has_text:
        raise InputError(
            f"A name must be text, a number or a tuple of those, but one is a {type(name).__name__}. "
            "Convert or decode it."
        )
    if isinstance(name, float) and name.is_integer():
        return int(name)
    return name
