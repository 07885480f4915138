"""What the commands of `depthlap stream` do. All that can be checked is checked before the stream changes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, warn
from ..io.outputs import Writers
from ..io.write import write_list
from ..named.records import counted
from ..stream import NodeStream
from ..stream.folder import check_unused
from .commands import check_handing_back, check_settings, fitted
from .inputs import InputFiles, Say
from .stream_inputs import StreamFiles, lasting_flags
from .stream_outputs import StreamOutputs, edge_columns, node_columns, write


def create(say: Say, *, folder: Path, model: Path | None, **flags: Any) -> None:
    check_unused(folder)
    check_settings(model, flags["settings"])
    matched = InputFiles(say, **flags).matched()
    matched.edges.reading["flags"] = lasting_flags(flags, matched)
    with fitted(say, matched, model, flags) as ready:
        stream = NodeStream(ready, matched, None)
    stream.save(folder)
    _say_written(say, folder, stream)


def replace(say: Say, *, folder: Path, **inputs: Any) -> None:
    if not (inputs["vectors"] or inputs["target_vectors"]):
        raise InputError("Pass the retrained table as --vectors, or a second side's as --target-vectors.")
    with NodeStream.open(folder) as stream:
        given = StreamFiles(say, stream, inputs)
        stream.replace_table(given.tables(), features=given.features())
    _say_written(say, folder, stream)


def _say_written(say: Say, folder: Path, stream: NodeStream) -> None:
    facts = stream.info()
    say(f"wrote {folder}: {counted(facts['nodes'], 'node')}, of which {facts['inferred']:,} inferred")


def add(
    say: Say, *, folder: Path, node_types: Path | None, batch_id: str | None, out: Path | None,
    target_out: Path | None, **inputs: Any,
) -> None:  # fmt: skip
    outs = StreamOutputs(folder, [out, target_out], inputs=[node_types, *inputs.values()])
    with NodeStream.open(folder) as stream:
        given, version = StreamFiles(say, stream, inputs), stream.version
        graph = given.graph()
        if batch_id is None:
            given.check_only_arrivals(graph)
        outs.check_will_fit(stream, given.new(graph))
        added = stream.add(**given.batch(graph, node_types), batch_id=batch_id)
    if stream.version == version and batch_id is not None:
        say("this batch was added before, so nothing has changed")
    say(f"{counted(len(added.x), 'new node')}: {int((~added.reached).sum()):,} unreached")
    write(say, outs.writers(stream, added))


def remove(
    say: Say, *, folder: Path, names: Sequence[str], nodes: Path | None, side: str | None, **inputs: Any
) -> None:
    options = {name: inputs.pop(name) for name in ("missing_ok", "batch_id")}
    if bool(names or nodes) == bool(inputs["edges"]):
        raise InputError("Give either nodes, by name or with --nodes, or --edges.")
    with NodeStream.open(folder) as stream:
        given, version = StreamFiles(say, stream, inputs), stream.version
        if inputs["edges"]:
            stream.remove_edges(**given.edges(given.graph(signed=True)), **options)
            removed = f"the edges of {inputs['edges']}"
        else:
            removed = counted(len(stream.remove(given.nodes(names, nodes, side), **options)), "node")
    if stream.version == version and options["batch_id"] is not None:
        say("this batch was removed before, so nothing has changed")
    else:
        say(f"removed {removed}; `depthlap stream compact` erases them from the disk")


def refresh(
    say: Say, *, folder: Path, names: Sequence[str], nodes: Path | None, side: str | None, out: Path | None,
    target_out: Path | None, **inputs: Any,
) -> None:  # fmt: skip
    outs = StreamOutputs(folder, [out, target_out], inputs=[nodes])
    with NodeStream.open(folder) as stream:
        chosen = StreamFiles(say, stream, inputs).nodes(names, nodes, side) if names or nodes else None
        outs.check_will_fit(stream, [name for name in stream.names or () if name is not None])
        changed = stream.refresh(chosen)
    say(f"{counted(len(changed.x), 'vector')} changed")
    write(say, outs.writers(stream, changed))


def export(
    say: Say, *, folder: Path, out: Path | None, target_out: Path | None, edges_out: Path | None,
    since: int | None, removed_out: Path | None, ids_out: Path | None, target_ids_out: Path | None,
    keep_schema: bool, error_column: bool,
) -> int:  # fmt: skip
    """Return the version."""
    if not (out or target_out or edges_out or removed_out):
        raise InputError("Name what to write: --out, --edges-out or --removed-out.")
    if removed_out and since is None:
        raise InputError("--removed-out needs --since. Pass the version that the last export printed, or 0.")
    check_handing_back([out, target_out], [ids_out, target_ids_out], keep_schema, error_column)
    outs = StreamOutputs(folder, [out, target_out], [edges_out, removed_out], [ids_out, target_ids_out])
    stream, writers = NodeStream.open(folder, read_only=True), Writers()
    if out or target_out or removed_out:
        rows = stream.export(since, error_column=error_column)
        writers |= outs.writers(stream, rows, keep_schema)
        removed = rows.removed.tolist() if rows.removed_names is None else rows.removed_names
        if removed and not removed_out:
            warn(f"{counted(len(removed), 'node')} left since that version. --removed-out lists them.")
        if removed_out and None in removed:
            raise InputError(
                f"compact has erased the names of {counted(removed.count(None), 'node')} that left since "
                f"version {since}. Export the whole table this time, and from now on export before compact."
            )
        if removed_out:
            writers[removed_out] = partial(write_list, columns=node_columns(stream, removed))
    if edges_out:
        writers[edges_out] = partial(write_list, columns=edge_columns(stream))
    write(say, writers)
    return stream.version


def compact(say: Say, *, folder: Path) -> None:
    with NodeStream.open(folder) as stream:
        stream.compact()
    say(f"compacted {folder}")


def info(say: Say, *, folder: Path) -> dict[str, Any]:
    return NodeStream.open(folder, read_only=True).info()
