"""Results kept on disk, so that an interrupted run goes on where it stopped."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import depthlap_pyg
from depthlap_pyg.utils.atomic import atomic_path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Cache:
    folder: Path

    def path(self, name: str, inputs: list[Any]) -> Path:
        digest = hashlib.sha256()
        for part in [FORMAT_VERSION, *inputs]:
            digest.update(np.asarray(part).tobytes() if hasattr(part, "shape") else repr(part).encode())
        return self.folder / f"{name}-{digest.hexdigest()[:16]}.npz"

    def get(
        self, name: str, inputs: list[Any], compute: Callable[[], dict[str, Any]], *, redo: bool = False
    ) -> dict[str, np.ndarray]:
        """The arrays that `compute` returns, filed under `name` and a digest of `inputs`."""
        path = self.path(name, inputs)
        if redo or not path.exists():
            arrays = compute()
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as scratch, scratch.open("wb") as file:
                np.savez(file, **arrays)
        with np.load(path) as stored:
            return dict(stored)

    def records(
        self, name: str, inputs: list[Any], compute: Callable[[], list[dict[str, float]]]
    ) -> list[dict[str, float]]:
        """The same for a list of records that all have the same keys."""

        def as_columns() -> dict[str, list[float]]:
            found = compute()
            return {key: [record[key] for record in found] for key in found[0]}

        stored = self.get(name, inputs, as_columns)
        return [dict(zip(stored, values, strict=True)) for values in zip(*stored.values(), strict=True)]


@cache
def source_digest() -> str:
    """Part of the key of DepthLap's results, so that a change to the package recomputes those alone."""
    files = sorted(Path(depthlap_pyg.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
