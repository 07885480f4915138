"""What the commands do. Files are read and checked before torch is imported, so bad input fails at once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, require
from ..io.labels import read_labels
from ..io.outputs import check_outputs, write_outputs
from ..io.read import read_edges, read_vectors
from ..io.write import (
    REPORT_SUFFIXES,
    VECTOR_SUFFIXES,
    check_ids_fit,
    check_suffix,
    write_report,
    write_vectors,
)
from ..named.matching import Matched, match
from ..named.records import EdgeOptions, NamedEdges, VectorOptions, Vectors, counted

Say = Callable[[str], None]

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def embed(
    say: Say,
    *,
    out: Path,
    report: Path | None,
    model: Path | None,
    only_new: bool,
    device: str,
    seed: int,
    **inputs: Any,
) -> None:
    check_outputs([out, report], [model, *_paths(inputs)])
    check_suffix(out, VECTOR_SUFFIXES)
    if report:
        check_suffix(report, REPORT_SUFFIXES)
    matched = _read(say, **inputs)
    num_old = len(matched.x)
    skipped = num_old if only_new else 0
    ids = [str(name) for name in matched.ids[skipped:]]
    check_ids_fit(out, ids, matched.first_id + skipped)

    from ..models.depthlap import DepthLap
    from ..named.model_calls import checked_device, fit_by_name, predict_by_name

    place = checked_device(device)
    if model:
        fitted = DepthLap.load(model)
    else:
        fitted = DepthLap(seed=seed)
        fit_by_name(fitted, matched, place)
    try:
        new = predict_by_name(fitted, matched, place)
    except InputError as error:
        if not model:
            raise
        raise InputError(f"{model}: does not go with these files. {error}") from error

    x = new.x if only_new else np.concatenate([matched.x, new.x], dtype=matched.x.dtype)
    writers = {out: lambda path: write_vectors(path, ids, x, matched.first_id + skipped)}
    if report:
        writers[report] = lambda path: write_report(path, list(map(str, new.ids)), new.report)
    write_outputs(writers)
    unreached, uncertain = int((~new.report["reached"]).sum()), int(new.report["uncertain"].sum())
    say(f"{counted(len(new.ids), 'new node')}: {unreached:,} unreached, {uncertain:,} uncertain")
    say(f"wrote {out}: {counted(len(x), 'vector')}" + (f"; and {report}" if report else ""))


def fit(say: Say, *, out: Path, device: str, seed: int, **inputs: Any) -> None:
    check_outputs([out], _paths(inputs))
    matched = _read(say, **inputs)

    from ..models.depthlap import DepthLap
    from ..named.model_calls import checked_device, fit_by_name

    model = DepthLap(seed=seed)
    fit_by_name(model, matched, checked_device(device))
    write_outputs({out: model.save})
    edges = counted(matched.old_edges.index.shape[1], "edge")
    say(f"wrote {out}: a model of {counted(len(matched.x), 'node')} and the {edges} among them")


def evaluate(
    say: Say,
    *,
    labels: Path | None,
    json_path: Path | None,
    figure: Path | None,
    device: str,
    seed: int,
    **inputs: Any,
) -> str:
    """Return the table."""
    check_outputs([json_path, figure], [labels, *_paths(inputs)])
    if figure:
        check_suffix(figure, _FIGURE_SUFFIXES)
        require("matplotlib", "report")
    matched = _read(say, **inputs)
    classes = None
    if labels:
        classes, summary = read_labels(labels, matched.ids[: len(matched.x)], inputs["encoding"])
        say(f"read {labels}: {summary}")

    from .. import evaluation
    from ..named.model_calls import as_tensor, checked_device, old_graph

    place = checked_device(device)
    arguments, keywords = old_graph(matched, place)
    report = evaluation.evaluate(*arguments, **keywords, labels=as_tensor(classes, place), seed=seed)
    writers: dict[Path, Callable[[Path], object]] = {}
    if json_path:
        writers[json_path] = lambda path: path.write_text(report.to_json() + "\n", encoding="utf-8")
    if figure:
        writers[figure] = report.plot
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")
    return str(report)


def _paths(inputs: dict[str, Any]) -> list[Path]:
    return [value for value in inputs.values() if isinstance(value, Path)]


def _read(
    say: Say,
    *,
    vectors: Path,
    edges: Path,
    features: Path | None,
    old_edges: Path | None = None,
    first_id: int | None,
    encoding: str | None,
    **flags: Any,
) -> Matched:
    def table_from(path: Path, options: VectorOptions) -> Vectors:
        table = read_vectors(path, options)
        _summarise(say, table, f"{counted(len(table.x), 'row')} of {counted(table.x.shape[1], 'number')}")
        return table

    def graph_from(path: Path) -> NamedEdges:
        graph = read_edges(path, known, edge_options)
        _summarise(say, graph, f"{counted(graph.index.shape[1], 'edge')}, {counted(len(graph.ids), 'node')}")
        return graph

    repeated = flags["repeated_ids"]
    table = table_from(vectors, VectorOptions(flags["id_column"], flags["vector_header"], repeated, encoding))
    known = set(map(str, range(len(table.x) + (first_id or 0)) if table.ids is None else table.ids))
    edge_options = EdgeOptions(
        layout=flags["edge_layout"],
        endpoints=flags["endpoints"],
        weights=flags["weights"],
        negative=flags["negative_weights"],
        header=flags["edge_header"],
        encoding=encoding,
    )
    feature_options = VectorOptions(flags["feature_id_column"], None, repeated, encoding, features=True)
    matched = match(
        table,
        graph_from(edges),
        graph_from(old_edges) if old_edges else None,
        table_from(features, feature_options) if features else None,
        first_id,
    )
    for note in matched.notes:
        say(f"note: {note}")
    return matched


def _summarise(say: Say, read: Vectors | NamedEdges, size: str) -> None:
    say(f"read {read.origin}: {size} ({read.layout})")
    for note in read.notes:
        say(f"  note: {note}")
