"""Sizes beyond which a file is taken to be broken. docs/files.md states them."""

import os

from ..errors import InputError

LINE_LENGTH = 64 * 2**20
COLUMNS = 100_000
UNPACKED_BYTES = 128 * 2**20
UNPACKED_RATIO = 300
DECLARED_NODES = 100_000_000


def check_columns(count: int, place: str) -> None:
    if count > COLUMNS:
        raise InputError(f"{place}: has more columns than the limit of {COLUMNS:,}. Give each node a row.")


def check_unpacked(unpacked: int, packed: int, name: str) -> None:
    if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * packed):
        limit = f"{UNPACKED_BYTES >> 20} MiB and {UNPACKED_RATIO} times its size"
        raise InputError(f"{name}: unpacks to over {limit}, the limit. If it is sound, pass it unpacked.")


def check_nodes(count: int, entries: int, name: str) -> None:
    if count > DECLARED_NODES or count > 1_000_000 + 100 * entries:
        raise InputError(
            f"{name}: declares {count:,} nodes for {entries:,} entries. The limit is a million and 100 "
            f"for each entry, up to {DECLARED_NODES:,}. If the ids are sparse, pass a list of edges."
        )


def check_loaded(unpacked: int, packed: int, name: str) -> None:
    """For data that a library loads at once."""
    check_unpacked(unpacked, packed, name)
    check_memory(unpacked, name)


def check_memory(size: int, name: str) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else size
    if size > memory:
        raise InputError(f"{name}: needs {size >> 30:,} GiB, and this machine has {memory >> 30:,}.")
