"""What the names of columns say, in a frame or in a file."""

import re
from collections.abc import Sequence

_NODE = r"(node|vertex|user|item|id|name|protein|gene|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head|subject)s?{_NODE}*|{_NODE}+(1|a|from|source)|u")
_TARGET = re.compile(
    rf"(target|tgt|dst|dest|destination|to|end|tail|object)s?{_NODE}*|{_NODE}+(2|b|to|target)|v"
)
WEIGHT = re.compile(r"(edge)?weights?|w")
_LIKE_WEIGHT = re.compile(
    r"(edge)?weights?|w|value|(play)?count|strength|(combined)?score|similarity|rating|freq(uency)?"
    r"|plays|clicks|views|listens|purchases|quantity|stars|confidence"
)
_TIME = re.compile(
    r".*(timestamp|datetime)s?|(edge|event|start|end|unix|creation|order|review)*(time|date|year)s?"
    r"|ts?|day|month|week|(created|updated)(at)?|since"
)
_KIND = re.compile(
    r"(user|customer|item|product|movie|(co)?author|paper|citing|cited|follower|followee|parent|child|friend"
    r"|person|gene|protein|page|node)s?(id|name)?[12ab]?"
)
_RELATION = re.compile(r"(relation(ship)?|rel|predicate|edgetype)(id|name|type)?")
_INITIALS = (["h", "r", "t"], ["s", "p", "o"])
_TWO_KINDS = (
    "user|customer|client|member|visitor|buyer|shopper|reviewer|listener|reader|session|playlist|basket"
    "|order|account|author|person|student|patient|drug|u",
    "item|product|movie|film|book|song|track|artist|article|paper|business|sku|asin|isbn|game|video|anime"
    "|news|tag|post|course|disease|i",
)
_TYPE = re.compile(
    r"(?i):(token|float|double|int|integer|long|short|string|boolean|date(time)?)(_seq|\[\])?$"
)
_ID_NAME = re.compile(
    r"(node|vertex|entity|item|user)(id|name|key|label)?|nodes|u?ids?|name|key|word|token|identifier"
)


def plain(name: str) -> str:
    """Return a column's name without case, punctuation, or the type that RecBole and Neo4j add to it."""
    of_neo4j = re.search(r"(?i):(start|end)_id(\(.*\))?$|:id(\(.*\))?$", name)
    if of_neo4j:
        name = of_neo4j[1] or "id"
    return re.sub(r"[\W_]+", "", (_TYPE.sub("", name) or name).casefold())


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(plain(name)) is not None


def named_ends(names: list[str]) -> tuple[int, int] | None:
    """Return the places of the sources and the targets among the columns' `names`, if those tell."""
    ends = _columns_like(["source", "target"], names) or _columns_like([_SOURCE, _TARGET], names)
    if ends:
        return ends
    spelled = [plain(name) for name in names[:100]]
    if spelled in _INITIALS:
        return 0, 2
    for column, name in enumerate(spelled):  # Such as character1 and character2.
        if re.fullmatch(r"\D{3,}1", name) and f"{name[:-1]}2" in spelled:
            return column, spelled.index(f"{name[:-1]}2")
    return None


def two_kinds(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the places of two `names` such as user and item, in that order, or None."""
    return _columns_like([f"({kinds})s?(id|idx|index|name|key|no)?" for kinds in _TWO_KINDS], names)


def _columns_like(patterns: Sequence[str | re.Pattern], names: Sequence[str]) -> tuple[int, int] | None:
    """Return the place of the first of `names` that matches each of two `patterns`, if both have one."""
    first, second = (
        [at for at, name in enumerate(names) if re.fullmatch(pattern, plain(name))] for pattern in patterns
    )
    return (first[0], second[0]) if first and second else None


def relation_column(names: Sequence[str]) -> int | None:
    """Return the place of the relations among the columns' `names`, if those tell."""
    if list(map(plain, names)) in _INITIALS:
        return 1
    return next((at for at, name in enumerate(names) if is_relation(name)), None)


def is_relation(name: str) -> bool:
    return name == ":TYPE" or _RELATION.fullmatch(plain(name)) is not None


def like_weight(name: str) -> bool:
    return _LIKE_WEIGHT.fullmatch(plain(name)) is not None


def is_time_name(name: str) -> bool:
    return _TIME.fullmatch(plain(name)) is not None


def names_a_kind(name: str) -> bool:
    """Whether a word names a kind of node, as author and customer_id do, and not a node, as David does."""
    return _KIND.fullmatch(plain(name)) is not None or re.search(r"(_id|_ID|[a-z]I[dD])$", name) is not None
