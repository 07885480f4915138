"""A stream's rows, edges and nodes as files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from ..errors import InputError, warn
from ..inference.result import Prediction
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
from ..stream.names import own_name, side_of
from ..stream.node_stream import state_of
from ..stream.views import Export
from .inputs import Say

Paths = Sequence[Path | None]
Columns = dict[str, ndarray | list[str]]  # By name. A list holds ids, which are written as text.


class _Side(NamedTuple):
    """The nodes that go to one side's file."""

    places: slice | list[int]  # Among all that are written.
    ids: list[str]  # Their names without the side.


class StreamOutputs:
    """The files that a command is to write, checked before its work begins.

    Args:
        folder: The stream's, inside which nothing may be written.
        tables: --out and --target-out.
        lists: Files for edges or nodes.
        ids: --ids-out and --target-ids-out.
        inputs: The values of the command's other flags. No path among them may be overwritten.
    """

    def __init__(
        self,
        folder: Path,
        tables: Paths,
        lists: Paths = (),
        ids: Paths = (None, None),
        inputs: Iterable[object] = (),
    ) -> None:
        outputs = [*tables, *lists, *ids]
        check_outputs(outputs, [value for value in inputs if isinstance(value, Path)])
        for path in filter(None, tables):
            check_suffix(path, VECTOR_SUFFIXES)
        for path in filter(None, lists):
            check_suffix(path, LIST_SUFFIXES)
        for path in filter(None, outputs):
            if path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{path}: is inside the stream's folder. Write it elsewhere.")
        self._tables = tables
        self._ids = ids

    def check_will_fit(self, stream: NodeStream, names: Sequence[str]) -> None:
        """Before a change, refuse formats that could not hold its answer, which has some of these nodes."""
        for path, side in zip(self._tables, self._by_side(stream, names), strict=False):
            if path is None:
                continue
            if path.suffix.lower() == ".npy":
                raise InputError(f"{path}: a .npy file has no ids, and these are only some rows. Write .npz.")
            check_ids_fit(path, side.ids)
            check_values_fit(path, _array(stream.vectors([])).dtype)

    def writers(self, stream: NodeStream, rows: Prediction | Export, keep_schema: bool = False) -> Writers:
        """Return the writers that put a stream's rows into the tables, each side's into its own."""
        nodes = getattr(rows, "names", None) or rows.n_id.tolist()
        forms = state_of(stream).forms.get("tables", [])
        writers = Writers()
        for number, side in enumerate(self._by_side(stream, list(map(str, nodes)))):
            path = self._tables[number]
            if path is not None:
                writers |= table_writers(
                    path,
                    side.ids,
                    _array(rows.x)[side.places],
                    first_id=1 if side.ids[:1] == ["1"] else 0,
                    form=forms[number] if number < len(forms) else {},
                    ids_out=self._ids[number],
                    keep=keep_schema,
                )
            elif side.ids and any(self._tables):
                flag = "--target-out" if number else "--out"
                which = counted(len(side.ids), SIDES[number])
                warn(f"The vectors of {which} were not written. {flag} writes them.")
        return writers

    def _by_side(self, stream: NodeStream, names: Sequence[str]) -> list[_Side]:
        """Divide these nodes among the stream's sides, of which there may be just one."""
        if not stream.two_sided:
            _, target_out = self._tables
            if target_out:
                raise InputError("--target-out is for two sides, and this stream has one. Use --out.")
            return [_Side(slice(None), list(names))]
        sides = []
        for side in SIDES:
            places = [place for place, name in enumerate(names) if side_of(name) == side]
            sides.append(_Side(places, [own_name(names[place]) for place in places]))
        return sides


def node_columns(stream: NodeStream, nodes: Sequence[str | int]) -> Columns:
    """Return the columns of a file that lists these nodes, with their sides if there are two."""
    texts = list(map(str, nodes))
    if not stream.two_sided:
        return {"id": texts}
    return {"id": list(map(own_name, texts)), "side": list(map(side_of, texts))}


def edge_columns(stream: NodeStream) -> Columns:
    """Return the columns of a file with each edge once. With two sides, it goes from source to target."""
    edge_index, weight, relation = stream.edges(return_type=True)
    first, second = edge_index.numpy()
    texts = [text or "" for text in stream.names or map(str, range(stream.num_nodes))]
    names = np.array(list(map(own_name, texts)) if stream.two_sided else texts, object)

    columns: Columns
    if relation is None:
        if stream.two_sided:
            is_target = np.array([side_of(text) == "target" for text in texts])
            listed = is_target[second]
        else:
            listed = first < second
        columns = {"source": names[first[listed]].tolist(), "target": names[second[listed]].tolist()}
    else:
        listed = np.ones(len(first), bool)  # The stream lists a fact only once.
        numbers = relation.tolist()
        relation_names = stream.relation_names
        relations = [relation_names[number] if relation_names else str(number) for number in numbers]
        columns = {"head": names[first].tolist(), "relation": relations, "tail": names[second].tolist()}
    if weight is not None:
        columns["rating" if state_of(stream).rated else "weight"] = weight.numpy()[listed]
    return columns


def write(say: Say, writers: Writers) -> None:
    """Put all the files in place, and say so."""
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")


def _array(rows: torch.Tensor) -> ndarray:
    """Return rows as an array. NumPy has no bfloat16, and float32 holds each such number exactly."""
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()
