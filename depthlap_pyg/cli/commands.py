"""What the commands do. Files are read and checked before torch is imported, so bad input fails at once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, require
from ..io.labels import read_labels
from ..io.outputs import check_outputs, write_outputs
from ..io.write import (
    REPORT_SUFFIXES,
    VECTOR_SUFFIXES,
    check_ids_fit,
    check_suffix,
    write_report,
    write_vectors,
)
from ..named.records import counted
from .inputs import InputFiles, Say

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
    files = InputFiles(say, **inputs)
    check_outputs([out, report], [model, *files.paths])
    check_suffix(out, VECTOR_SUFFIXES)
    if report:
        check_suffix(report, REPORT_SUFFIXES)
    matched = files.matched()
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
    files = InputFiles(say, **inputs)
    check_outputs([out], files.paths)
    matched = files.matched()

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
    files = InputFiles(say, **inputs)
    check_outputs([json_path, figure], [labels, *files.paths])
    if figure:
        check_suffix(figure, _FIGURE_SUFFIXES)
        require("matplotlib", "report")
    matched = files.matched()
    classes = None
    if labels:
        classes, summary = read_labels(labels, matched.ids[: len(matched.x)], files.encoding)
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
