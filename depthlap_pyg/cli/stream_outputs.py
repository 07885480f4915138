"""A stream's rows, edges and nodes as files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError, warn
from ..io.outputs import Writers, check_outputs, write_outputs
from ..io.write import (
    LIST_SUFFIXES,
    VECTOR_SUFFIXES,
    check_ids_fit,
    check_suffix,
    check_values_fit,
    table_writers,
)
from ..named.records import SIDES, counted
from ..stream import NodeStream
from ..stream.node_stream import state_of
from .inputs import Say

Paths = Sequence[Path | None]


class StreamOutputs:
    """`tables` are --out and --target-out, and `ids` likewise for --ids-out."""

    def __init__(
        self, folder: Path, tables: Paths, lists: Paths = (), ids: Paths = (None, None), inputs: Iterable = ()
    ) -> None:
        check_outputs([*tables, *lists, *ids], [value for value in inputs if isinstance(value, Path)])
        for path in filter(None, [*tables, *lists, *ids]):
            if path not in ids:
                check_suffix(path, VECTOR_SUFFIXES if path in tables else LIST_SUFFIXES)
            if path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{path}: is inside the stream's folder. Write it elsewhere.")
        self.tables, self.ids = tables, ids

    def check_will_fit(self, stream: NodeStream, names: Sequence[str]) -> None:
        """Before a change, whose answer will have some of these nodes."""
        for path, (_, ids) in zip(self.tables, self._by_side(stream, names), strict=False):
            if path and path.suffix.lower() == ".npy":
                raise InputError(f"{path}: a .npy file has no ids, and these are only some rows. Write .npz.")
            if path:
                check_ids_fit(path, ids)
                check_values_fit(path, _array(stream.vectors([])).dtype)

    def writers(self, stream: NodeStream, rows: Any, keep_schema: bool = False) -> Writers:
        """For a `Prediction` or an `Export`."""
        names, writers = list(map(str, getattr(rows, "names", None) or rows.n_id.tolist())), Writers()
        for side, (places, ids) in enumerate(self._by_side(stream, names)):
            if path := self.tables[side]:
                form: Any = [*state_of(stream).forms.get("tables", ()), {}, {}][side]
                how: Any = {"form": form, "ids_out": self.ids[side], "keep": keep_schema}
                writers |= table_writers(
                    path, ids, _array(rows.x)[places], first_id=int(ids[:1] == ["1"]), **how
                )
            elif ids and any(self.tables):
                flag = "--target-out" if side else "--out"
                warn(f"The vectors of {counted(len(ids), SIDES[side])} were not written. {flag} writes them.")
        return writers

    def _by_side(self, stream: NodeStream, names: Sequence[str]) -> list[tuple[Any, list[str]]]:
        """Each table's places among the names, and its ids."""
        if not stream.two_sided:
            if self.tables[1]:
                raise InputError("--target-out is for two sides, and this stream has one. Use --out.")
            return [(slice(None), list(names))]
        places = [[i for i, name in enumerate(names) if name.startswith(side)] for side in SIDES]
        return [(own, [own_name(names[i]) for i in own]) for own in places]


def own_name(text: str) -> str:
    """Of a node on one of two sides."""
    return text.partition(":")[2]


def node_columns(stream: NodeStream, nodes: Sequence[Any]) -> dict[str, Any]:
    if not stream.two_sided:
        return {"id": list(map(str, nodes))}
    return {"id": list(map(own_name, nodes)), "side": [text.partition(":")[0] for text in nodes]}


def edge_columns(stream: NodeStream) -> dict[str, Any]:
    """Each edge once, from the first side to the second if there are two."""
    parts: Any = (None if part is None else part.numpy() for part in stream.edges(return_type=True))
    index, weight, relation = parts
    texts = [text or "" for text in stream.names or map(str, range(stream.num_nodes))]
    names = np.array(list(map(own_name, texts)) if stream.two_sided else texts, object)
    if relation is None:
        order = np.array([text.startswith(SIDES[1]) for text in texts]) if stream.two_sided else None
        once = index[0] < index[1] if order is None else order[index[1]]
        columns = dict(zip(SIDES, names[index[:, once]].tolist(), strict=True))
        return (
            columns
            if weight is None
            else columns | {"rating" if state_of(stream).rated else "weight": weight[once]}
        )
    relations = np.array(stream.relation_names or list(map(str, range(relation.max(initial=0) + 1))), object)
    heads, tails = names[index].tolist()
    columns = {"head": heads, "relation": relations[relation].tolist(), "tail": tails}
    return columns if weight is None else columns | {"weight": weight}


def write(say: Say, writers: Writers) -> None:
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")


def _array(rows: torch.Tensor) -> np.ndarray:
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()
