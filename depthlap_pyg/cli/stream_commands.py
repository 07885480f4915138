"""What the commands of `depthlap stream` do. All that can be checked is checked before the stream changes.

Each function takes `say`, which prints a line of progress, and the command's arguments under their names.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, reworded, warn
from ..io.outputs import Writers
from ..io.write import write_list
from ..named.records import counted
from ..stream import NodeStream
from ..stream.arrivals import MissingRelationsError
from ..stream.folder import check_unused
from ..stream.node_stream import state_of
from .commands import check_handing_back, check_settings, fitted
from .inputs import InputFiles, Say
from .stream_inputs import StreamFiles, lasting_flags
from .stream_outputs import StreamOutputs, edge_columns, node_columns, write

# How the remedies in a stream's errors read on the command line.
_AS_FLAGS = {
    "force=True": "--force",
    "missing_ok=True": "--missing-ok",
    "fit with strict=False": "create the stream with --set strict=false",
    "For an index that goes by id, pass by_id=True.": "",
}


@contextmanager
def _opened(folder: Path, read_only: bool = False) -> Iterator[NodeStream]:
    """Open a stream for the block, whose errors then name flags in place of Python's keywords."""
    try:
        with reworded(_AS_FLAGS), NodeStream.open(folder, read_only=read_only) as stream:
            yield stream
    except MissingRelationsError as error:
        raise InputError(
            "The stream holds facts, and these edges have no relations. Name their column with --relations."
        ) from error


def create(say: Say, *, folder: Path, model: Path | None, **flags: Any) -> None:
    """Write a new stream to `folder` from the files in `flags`, with the saved `model` or one fitted here."""
    check_unused(folder)
    check_settings(model, flags["settings"])
    files = InputFiles(say, **flags)
    graph = files.embedded()
    with fitted(say, graph, model, flags) as ready:
        stream = NodeStream(ready, graph)
    # The stream stores how its files were read, to read later ones alike.
    tables = [block.table for block in graph.blocks]
    reading = files.edge_reading | {"flags": lasting_flags(flags, tables)}
    state_of(stream).forms = {"edges": reading, "tables": [table.form for table in tables]}
    stream.save(folder)
    _say_written(say, folder, stream)


def replace(say: Say, *, folder: Path, missing_ok: bool, force: bool, **inputs: Any) -> None:
    """Let the table in the files of `inputs` take over the stream in `folder`."""
    if not (inputs["vectors"] or inputs["target_vectors"]):
        raise InputError("Pass the retrained table as --vectors, or a second side's as --target-vectors.")
    with _opened(folder) as stream:
        files = StreamFiles(say, stream, inputs)
        stream.replace_table(files.tables(), features=files.features(), missing_ok=missing_ok, force=force)
    _say_written(say, folder, stream)


def _say_written(say: Say, folder: Path, stream: NodeStream) -> None:
    counts = stream.info()
    say(f"wrote {folder}: {counted(counts['nodes'], 'node')}, of which {counts['inferred']:,} inferred")


def add(
    say: Say,
    *,
    folder: Path,
    node_types: Path | None,
    batch_id: str | None,
    force: bool,
    out: Path | None,
    target_out: Path | None,
    **inputs: Any,
) -> None:
    """Add the batch in the files of `inputs` to the stream in `folder`, and write the new nodes' rows."""
    outputs = StreamOutputs(folder, [out, target_out], inputs=[node_types, *inputs.values()])
    with _opened(folder) as stream:
        version = stream.version
        files = StreamFiles(say, stream, inputs)
        graph = files.graph()
        files.check_spelling(graph, refuses=not force)
        if not force:
            files.check_numbering(graph)
            if batch_id is None:
                files.check_only_arrivals(graph)
        outputs.check_will_fit(stream, files.new_names(graph))
        added = stream.add(**files.batch(graph, node_types), batch_id=batch_id)
    if batch_id is not None and stream.version == version:
        say("this batch was added before, so nothing has changed")
    say(f"{counted(len(added.x), 'new node')}: {int((~added.reached).sum()):,} unreached")
    write(say, outputs.writers(stream, added))


def remove(
    say: Say,
    *,
    folder: Path,
    names: Sequence[str],
    nodes: Path | None,
    side: str | None,
    missing_ok: bool,
    batch_id: str | None,
    **inputs: Any,
) -> None:
    """Remove from the stream in `folder` the `names` and those in the file `nodes`, or a file's edges."""
    if bool(names or nodes) == bool(inputs["edges"]):
        raise InputError("Give either nodes, by name or with --nodes, or --edges.")
    with _opened(folder) as stream:
        version = stream.version
        files = StreamFiles(say, stream, inputs)
        if inputs["edges"]:
            graph = files.graph(signed=True)
            files.check_spelling(graph, refuses=False)
            stream.remove_edges(**files.edges(graph), missing_ok=missing_ok, batch_id=batch_id)
            removed = f"the edges of {inputs['edges']}"
        else:
            ids = stream.remove(files.nodes(names, nodes, side), missing_ok=missing_ok, batch_id=batch_id)
            removed = counted(len(ids), "node")
    if batch_id is not None and stream.version == version:
        say("this batch was removed before, so nothing has changed")
    else:
        say(f"removed {removed}; `depthlap stream compact` erases them from the disk")


def refresh(
    say: Say,
    *,
    folder: Path,
    names: Sequence[str],
    nodes: Path | None,
    side: str | None,
    force: bool,
    out: Path | None,
    target_out: Path | None,
    **inputs: Any,
) -> None:
    """Infer again the `names` and those in the file `nodes`, or all inferred nodes, and write the rows."""
    outputs = StreamOutputs(folder, [out, target_out], inputs=[nodes])
    with _opened(folder) as stream:
        chosen = StreamFiles(say, stream, inputs).nodes(names, nodes, side) if names or nodes else None
        outputs.check_will_fit(stream, [name for name in stream.names or () if name is not None])
        changed = stream.refresh(chosen, force=force)
    say(f"{counted(len(changed.x), 'vector')} changed")
    write(say, outputs.writers(stream, changed))


def export(
    say: Say,
    *,
    folder: Path,
    out: Path | None,
    target_out: Path | None,
    edges_out: Path | None,
    since: int | None,
    removed_out: Path | None,
    ids_out: Path | None,
    target_ids_out: Path | None,
    keep_schema: bool,
    error_column: bool,
) -> int:
    """Write the files that were asked for, and return the version of the stream that they show."""
    if not (out or target_out or edges_out or removed_out):
        raise InputError("Name what to write: --out, --edges-out or --removed-out.")
    if removed_out and since is None:
        raise InputError("--removed-out needs --since. Pass the version that the last export printed, or 0.")
    tables = [out, target_out]
    id_files = [ids_out, target_ids_out]
    check_handing_back(tables, id_files, keep_schema, error_column)
    outputs = StreamOutputs(folder, tables, lists=[edges_out, removed_out], ids=id_files)
    writers = Writers()
    with _opened(folder, read_only=True) as stream:
        if out or target_out or removed_out:
            rows = stream.export(since, error_column=error_column)
            writers |= outputs.writers(stream, rows, keep_schema)
            removed = rows.removed.tolist() if rows.removed_names is None else rows.removed_names
            if removed_out:
                writers[removed_out] = partial(write_list, columns=node_columns(stream, removed))
            elif removed:
                warn(f"{counted(len(removed), 'node')} left since that version. --removed-out lists them.")
        if edges_out:
            writers[edges_out] = partial(write_list, columns=edge_columns(stream))
    write(say, writers)
    return stream.version


def compact(say: Say, *, folder: Path) -> None:
    with _opened(folder) as stream:
        version = stream.version
        stream.compact()
    if stream.version > version:
        say(
            f"refreshed the vectors that were made from removed nodes; `export --since {version}` writes them"
        )
    say(f"compacted {folder}")


def info(say: Say, *, folder: Path) -> dict[str, float]:
    return NodeStream.open(folder, read_only=True).info()
