"""What the commands of `depthlap stream` do. All that can be checked is checked before the stream changes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, warn
from ..io.outputs import check_outputs, write_outputs
from ..io.write import LIST_SUFFIXES, VECTOR_SUFFIXES, check_ids_fit, check_suffix, write_list, write_vectors
from ..models.depthlap import DepthLap
from ..named.model_calls import checked_device, fit_by_name
from ..named.records import counted
from ..stream import NodeStream
from ..stream.folder import check_unused
from .inputs import InputFiles, Say
from .stream_inputs import StreamFiles

Writers = dict[Path, Callable[[Path], object]]


def create(say: Say, *, folder: Path, model: Path | None, device: str, seed: int, **inputs: Any) -> None:
    check_unused(folder)
    matched = InputFiles(say, **inputs).matched()
    fitted = DepthLap.load(model) if model else DepthLap(seed=seed)
    if not model:
        fit_by_name(fitted, matched, checked_device(device))
    try:
        stream = NodeStream(fitted, matched, None)
    except InputError as error:
        if not model:
            raise
        raise InputError(f"{model}: does not go with these files. {error}") from error
    stream.save(folder)
    facts = stream.info()
    say(f"wrote {folder}: {counted(facts['nodes'], 'node')}, of which {facts['inferred']:,} inferred")


def add(
    say: Say, *, folder: Path, node_types: Path | None, batch_id: str | None, out: Path | None, **inputs: Any
) -> None:
    files = InputFiles(say, **inputs)
    _check_outputs(folder, [out], [], [node_types, *files.paths])
    with NodeStream.open(folder) as stream:
        given, version = StreamFiles(stream, files), stream.version
        graph = given.graph()
        if batch_id is None:
            given.check_only_arrivals(graph)
        _check_ids_fit(out, given.new(graph))
        added = stream.add(**given.batch(graph, node_types), batch_id=batch_id)
    if stream.version == version and batch_id is not None:
        say("this batch was added before, so nothing has changed")
    say(f"{counted(len(added.x), 'new node')}: {int((~added.reached).sum()):,} unreached")
    _write(say, _vector_writers(out, added))


def remove(
    say: Say, *, folder: Path, names: Sequence[str], nodes: Path | None, batch_id: str | None, **inputs: Any
) -> None:
    files = InputFiles(say, **inputs)
    if bool(names or nodes) == bool(files.edges):
        raise InputError("Give either nodes, by name or with --nodes, or --edges.")
    with NodeStream.open(folder) as stream:
        given, version = StreamFiles(stream, files), stream.version
        if files.edges:
            graph = given.graph()
            stream.remove_edges(**given.edges(graph), batch_id=batch_id)
            removed = f"the edges of {files.edges}"
        else:
            removed = counted(len(stream.remove(given.nodes(names, nodes), batch_id=batch_id)), "node")
    if stream.version == version and batch_id is not None:
        say("this batch was removed before, so nothing has changed")
    else:
        say(f"removed {removed}; `depthlap stream compact` erases them from the disk")


def refresh(
    say: Say, *, folder: Path, names: Sequence[str], nodes: Path | None, out: Path | None, **inputs: Any
) -> None:
    _check_outputs(folder, [out], [], [nodes])
    with NodeStream.open(folder) as stream:
        given = StreamFiles(stream, InputFiles(say, **inputs))
        _check_ids_fit(out, [name for name in stream.names or () if name is not None])
        changed = stream.refresh(given.nodes(names, nodes) if names or nodes else None)
    say(f"{counted(len(changed.x), 'vector')} changed")
    _write(say, _vector_writers(out, changed))


def export(
    say: Say, *, folder: Path, out: Path | None, edges_out: Path | None, since: int | None,
    removed_out: Path | None,
) -> int:  # fmt: skip
    """Return the version."""
    if not (out or edges_out or removed_out):
        raise InputError("Name what to write: --out, --edges-out or --removed-out.")
    if removed_out and since is None:
        raise InputError("--removed-out needs --since. Pass the version that the last export printed, or 0.")
    _check_outputs(folder, [out], [edges_out, removed_out], [])
    stream, writers = NodeStream.open(folder, read_only=True), Writers()
    if out or removed_out:
        rows = stream.export(since)
        writers |= _vector_writers(out, rows)
        removed = rows.removed.tolist() if rows.removed_names is None else rows.removed_names
        if removed and not removed_out:
            warn(f"{counted(len(removed), 'node')} left since that version. --removed-out lists them.")
        if removed_out and None in removed:
            raise InputError(
                f"compact has erased the names of {counted(removed.count(None), 'node')} that left since "
                f"version {since}. Export the whole table this time, and from now on export before compact."
            )
        if removed_out:
            writers[removed_out] = lambda path: write_list(path, {"id": list(map(str, removed))})
    if edges_out:
        writers[edges_out] = lambda path: write_list(path, _edge_columns(stream))
    _write(say, writers)
    return stream.version


def compact(say: Say, *, folder: Path) -> None:
    with NodeStream.open(folder) as stream:
        stream.compact()
    say(f"compacted {folder}")


def info(say: Say, *, folder: Path) -> dict[str, Any]:
    return NodeStream.open(folder, read_only=True).info()


def _check_outputs(
    folder: Path, tables: list[Path | None], lists: list[Path | None], inputs: list[Path | None]
) -> None:
    check_outputs([*tables, *lists], inputs)
    for paths, suffixes in ((tables, VECTOR_SUFFIXES), (lists, LIST_SUFFIXES)):
        for path in filter(None, paths):
            check_suffix(path, suffixes)
            if path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{path}: is inside the stream's folder. Write it elsewhere.")


def _check_ids_fit(out: Path | None, names: Sequence[str]) -> None:
    if out and out.suffix.lower() == ".npy":
        raise InputError(f"{out}: a .npy file has no ids, and these are only some rows. Write .npz or .csv.")
    if out:
        check_ids_fit(out, names)


def _vector_writers(out: Path | None, rows: Any) -> Writers:
    """For a `Prediction` or an `Export`."""
    if out is None:
        return {}
    ids = list(map(str, getattr(rows, "names", None) or rows.n_id.tolist()))
    x = (rows.x.float() if str(rows.x.dtype) == "torch.bfloat16" else rows.x).numpy()
    first_id = int(ids[:1] == ["1"])
    check_ids_fit(out, ids, first_id)
    return {out: lambda path: write_vectors(path, ids, x, first_id)}


def _edge_columns(stream: NodeStream) -> dict[str, Any]:
    index, weight = stream.edges()
    once = index[0] < index[1]
    names = np.array(stream.names or list(map(str, range(stream.num_nodes))), object)
    columns = dict(zip(("source", "target"), names[index[:, once].numpy()].tolist(), strict=True))
    return columns if weight is None else columns | {"weight": weight[once].numpy()}


def _write(say: Say, writers: Writers) -> None:
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")
