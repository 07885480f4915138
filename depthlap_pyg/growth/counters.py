"""The attributes that count a model's nodes, such as `num_nodes`, and their values after a resize."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

from torch import Tensor, nn

from ..errors import InputError
from .parts import EMBEDDINGS, Part, Parts, is_layer, words_of

NODE_WORDS = {"node", "entity", "ent", "vertex", "vertice"}

# An attribute can equal the number of nodes by chance, so its name must also suit a count of nodes.
_COUNTING_WORDS = {"num", "number", "n", "nb", "count", "total", "size", "len", "max", "id"}
_OTHER_WORDS = words_of(
    "batch hidden dim channels width features factors latent layers heads classes labels epochs steps iter "
    "iterations samples negatives neg neighbors neighbours walks context window seq workers edges old per"
)
_NOUNS = NODE_WORDS | {"user", "item", "row"}
_STEM = 3  # Letters, so that `num_relations` matches `rel_emb`.
_MOST_TABLES_IN_A_TOTAL = 4


@dataclass(frozen=True)
class Counter:
    """An integer attribute of a module that may count nodes."""

    module: Part[nn.Module]
    attribute: str
    value: int

    @property
    def name(self) -> str:
        return f"{self.module.name}.{self.attribute}"


def counters_of(module: Part[nn.Module]) -> list[Counter]:
    """The module's own integer attributes whose names suit a count of nodes."""
    if is_layer(module.value):
        return []
    found = []
    for attribute, value in vars(module.value).items():
        words = words_of(attribute)
        suits_a_count = words & (_COUNTING_WORDS | _NOUNS) and not words & _OTHER_WORDS
        if type(value) is int and suits_a_count:
            found.append(Counter(module, attribute, value))
    return found


def changed_counters(
    parts: Parts, new_lengths: Mapping[Tensor, int], left_alone: object = None
) -> Iterator[tuple[Counter, int]]:
    """Each counter that changes when some tensors get the `new_lengths`, with its new value.

    Call it before the tensors change. The module `left_alone` has its counters set by other means.
    """
    for module in parts.modules:
        weight = getattr(module.value, "weight", None)
        has_weight = isinstance(weight, nn.Parameter)
        if isinstance(weight, nn.Parameter) and weight in new_lengths:
            if isinstance(module.value, EMBEDDINGS):
                yield Counter(module, "num_embeddings", len(weight)), new_lengths[weight]
            if isinstance(module.value, nn.Linear):
                yield Counter(module, "out_features", len(weight)), new_lengths[weight]
        if module.value is left_alone:
            continue
        for counter in counters_of(module):
            if counter.attribute == "num_embeddings" and isinstance(module.value, EMBEDDINGS) and has_weight:
                continue
            value = _new_value(counter, parts.outside_layers, new_lengths)
            if value != counter.value:
                yield counter, value


def check_undivided(parts: Parts, length: int, remedy: str) -> None:
    """Refuse a table of this length if two counters divide it, as `num_users` and `num_items` may."""
    lengths = {len(part.value) for part in parts.outside_layers}
    for module in parts.modules:
        unexplained = [counter for counter in counters_of(module) if counter.value not in lengths]
        for one, other in combinations(unexplained, 2):
            if one.value + other.value == length:
                raise InputError(
                    f"{one.name} and {other.name} share the {length:,} rows of one table, and nothing says "
                    f"how many of the new rows each gains. {remedy}"
                )


def _new_value(counter: Counter, tensors: list[Part[Tensor]], new_lengths: Mapping[Tensor, int]) -> int:
    """The new length of the tensors that have as many rows as the counter says."""
    matching = [part for part in tensors if len(part.value) == counter.value]
    if not matching:
        return _new_total(counter, tensors, new_lengths)

    stems = {word[:_STEM] for word in words_of(counter.attribute) - _COUNTING_WORDS}
    clues = [
        lambda part: part.lies_in(counter.module),
        lambda part: any(word[:_STEM] in stems for word in part.words),
        lambda part: part.value.dim() > 1,
    ]
    for clue in clues:
        matching = list(filter(clue, matching)) or matching
    values = {new_lengths.get(part.value, counter.value) for part in matching}
    if len(values) > 1:
        names = " or of ".join(part.name for part in matching)
        raise InputError(
            f"{counter.name} may count the rows of {names}, which will differ. Name it after the one that "
            "it counts, or build the model at its new size."
        )
    return values.pop()


def _new_total(counter: Counter, tensors: list[Part[Tensor]], new_lengths: Mapping[Tensor, int]) -> int:
    """The new value of a counter that adds up several tables, or its present value if it does not."""
    if not words_of(counter.attribute) & (NODE_WORDS | {"total"}):
        return counter.value
    tables = [part.value for part in tensors if part.value.dim() > 1]
    changes = sorted({(len(table), new_lengths.get(table, len(table))) for table in tables})
    for count in range(2, _MOST_TABLES_IN_A_TOTAL + 1):
        for chosen in combinations(changes, count):
            if sum(before for before, _ in chosen) == counter.value:
                return sum(after for _, after in chosen)
    return counter.value
