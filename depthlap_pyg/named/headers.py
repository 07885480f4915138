"""What the names of columns say, in a frame or in a file."""

import re

_NODE = r"(node|vertex|user|item|id|name|protein|gene|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head)s?{_NODE}*|{_NODE}+(1|a|from|source)|u")
_TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)s?{_NODE}*|{_NODE}+(2|b|to|target)|v")
WEIGHT = re.compile(r"(edge)?weights?|w")
_LIKE_WEIGHT = re.compile(r"value|count|strength|(combined)?score|similarity|rating|freq(uency)?")
_ID_NAME = re.compile(
    r"(node|vertex|entity|item|user)(id|name|key|label)?|nodes|u?ids?|name|key|word|token|identifier"
)


def plain(name: str) -> str:
    """A column's name without case or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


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


def named_weight(names: list[str]) -> int | None:
    matches = (c for p in (WEIGHT, _LIKE_WEIGHT) for c, name in enumerate(names) if p.fullmatch(plain(name)))
    return next(matches, None)
