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
    """A column's name without case or punctuation, or a type as RecBole and Neo4j add it."""
    if typed := re.search(r"(?i):(start|end)_id(\(.*\))?$|:id(\(.*\))?$", name):
        name = typed[1] or "id"
    return re.sub(r"[\W_]+", "", (_TYPE.sub("", name) or name).casefold())


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(plain(name)) is not None


def named_ends(names: list[str]) -> tuple[int, int] | None:
    for patterns in (("source", "target"), (_SOURCE, _TARGET)):
        if ends := _columns_like(patterns, names):
            return ends
    spelled = [plain(name) for name in names[:100]]
    if spelled in _INITIALS:
        return 0, 2
    for column, name in enumerate(spelled):  # Such as character1 and character2.
        if re.fullmatch(r"\D{3,}1", name) and f"{name[:-1]}2" in spelled:
            return column, spelled.index(f"{name[:-1]}2")
    return None


def two_kinds(names: Sequence[str]) -> tuple[int, int] | None:
    """The columns with names such as user and item, in that order."""
    return _columns_like([f"({kinds})s?(id|idx|index|name|key|no)?" for kinds in _TWO_KINDS], names)


def _columns_like(patterns: Sequence[str | re.Pattern], names: Sequence[str]) -> tuple[int, int] | None:
    found = [[c for c, name in enumerate(names) if re.fullmatch(p, plain(name))] for p in patterns]
    return (found[0][0], found[1][0]) if all(found) else None


def relation_column(names: Sequence[str]) -> int | None:
    if list(map(plain, names)) in _INITIALS:
        return 1
    return next((c for c, n in enumerate(names) if is_relation(n)), None)


def is_relation(name: str) -> bool:
    return name == ":TYPE" or _RELATION.fullmatch(plain(name)) is not None


def like_weight(name: str) -> bool:
    return _LIKE_WEIGHT.fullmatch(plain(name)) is not None


def is_time_name(name: str) -> bool:
    return _TIME.fullmatch(plain(name)) is not None


def names_a_kind(name: str) -> bool:
    """Such as author or customer_id, but not David."""
    return _KIND.fullmatch(plain(name)) is not None or re.search(r"(_id|_ID|[a-z]I[dD])$", name) is not None
