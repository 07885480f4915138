"""What the names of columns say, in a frame or in a file."""

import re

_NODE = r"(node|vertex|user|item|id|name|protein|gene|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head)s?{_NODE}*|{_NODE}+(1|a|from|source)|u")
_TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)s?{_NODE}*|{_NODE}+(2|b|to|target)|v")
WEIGHT = re.compile(r"(edge)?weights?|w")
_LIKE_WEIGHT = re.compile(
    r"(edge)?weights?|w|value|(play)?count|strength|(combined)?score|similarity|rating|freq(uency)?"
    r"|plays|clicks|stars|confidence"
)
_TIME = re.compile(r".*(time|timestamp|date|year)s?|ts?|day|month|week|(created|updated)(at)?|since")
_KIND = re.compile(
    r"(user|customer|item|product|movie|(co)?author|paper|citing|cited|follower|followee|parent|child|friend"
    r"|person|gene|protein|page|node)s?(id|name)?[12ab]?"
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
    """The columns with names such as source and target."""
    for patterns in (("source", "target"), (_SOURCE, _TARGET)):
        found = [[c for c, name in enumerate(names) if re.fullmatch(p, plain(name))] for p in patterns]
        if all(found):
            return found[0][0], found[1][0]
    spelled = [plain(name) for name in names[:100]]
    for column, name in enumerate(spelled):  # Such as character1 and character2.
        if re.fullmatch(r"\D{3,}1", name) and f"{name[:-1]}2" in spelled:
            return column, spelled.index(f"{name[:-1]}2")
    return None


def like_weight(name: str) -> bool:
    return _LIKE_WEIGHT.fullmatch(plain(name)) is not None


def is_time_name(name: str) -> bool:
    return _TIME.fullmatch(plain(name)) is not None


def names_a_kind(name: str) -> bool:
    """Such as author or customer_id, but not David."""
    return _KIND.fullmatch(plain(name)) is not None or re.search(r"(_id|_ID|[a-z]I[dD])$", name) is not None
