"""Sizes beyond which a file is taken to be broken. docs/files.md states them."""

import os

from ..errors import InputError

LINE_LENGTH = 64 * 2**20
COLUMNS = 100_000
UNPACKED_BYTES = 128 * 2**20
UNPACKED_RATIO = 300
DECLARED_NODES = 100_000_000
_NODES_WITHOUT_ENTRIES = 1_000_000
_NODES_PER_ENTRY = 100


def check_columns(count: int, place: str) -> None:
    """Refuse a table with too many columns. `place` names its file, and perhaps a line."""
    if count > COLUMNS:
        raise InputError(
            f"{place}: has more columns than the limit of {COLUMNS:,}. If it has a column for each node, "
            "transpose it."
        )


def check_unpacked(unpacked: int, packed: int, name: str) -> None:
    """Refuse a file whose `packed` bytes unpack to implausibly many."""
    if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * packed):
        limit = f"{UNPACKED_BYTES >> 20} MiB and {UNPACKED_RATIO} times its size"
        raise InputError(f"{name}: unpacks to over {limit}, the limit. If it is sound, pass it unpacked.")


def check_nodes(count: int, entries: int, name: str) -> None:
    """Refuse a matrix or a graph that declares far more nodes than its entries could mention."""
    if count > min(DECLARED_NODES, _NODES_WITHOUT_ENTRIES + _NODES_PER_ENTRY * entries):
        raise InputError(
            f"{name}: declares {count:,} nodes for {entries:,} entries. The limit is a million and 100 "
            f"for each entry, up to {DECLARED_NODES:,}. If the ids are sparse, pass a list of edges."
        )


def check_loaded(unpacked: int, packed: int, name: str) -> None:
    """Refuse data that is loaded all at once if it unpacks to implausibly many bytes, or would not fit."""
    check_unpacked(unpacked, packed, name)
    check_memory(unpacked, name)


def check_memory(size: int, name: str) -> None:
    """Refuse to load more bytes than the machine has memory, where the system tells how much that is."""
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > memory:
        raise InputError(f"{name}: needs {size >> 30:,} GiB, and this machine has {memory >> 30:,}.")
