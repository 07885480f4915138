"""What the commands do. Files are read and checked before torch is imported, so bad input fails at once."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, require
from ..io.labels import read_labels
from ..io.outputs import check_outputs, write_outputs
from ..io.write import (
    REPORT_SUFFIXES,
    VECTOR_SUFFIXES,
    check_ids_fit,
    check_suffix,
    check_values_fit,
    write_report,
    write_vectors,
)
from ..named.matching import Matched
from ..named.records import SIDES, counted
from .inputs import InputFiles, Say

if TYPE_CHECKING:
    from ..models.depthlap import DepthLap
    from ..named.model_calls import NewRows

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def embed(
    say: Say,
    *,
    out: Path | None,
    target_out: Path | None,
    report: Path | None,
    model: Path | None,
    only_new: bool,
    device: str,
    seed: int,
    settings: dict[str, Any],
    **inputs: Any,
) -> None:
    files = InputFiles(say, **inputs)
    outs = {side: path for side, path in enumerate((out, target_out)) if path}
    if not outs or (target_out and not files.two_sided):
        raise InputError(
            "Pass --out. With --target-vectors or --two-sided, --target-out may join or replace it."
        )
    check_settings(model, settings)
    check_outputs([*outs.values(), report], [model, *files.paths])
    for path in outs.values():
        check_suffix(path, VECTOR_SUFFIXES)
    if report:
        check_suffix(report, REPORT_SUFFIXES)
    matched = files.matched()
    skipped = [len(table.x) if only_new else 0 for table in matched.tables]
    ids = {side: list(map(str, matched.names_on(side)[skipped[side] :])) for side in outs}
    for side, path in outs.items():
        check_ids_fit(path, ids[side], matched.first_id + skipped[side])
        check_values_fit(path, matched.x.dtype)

    new = _new_rows(matched, model, {"seed": seed} | settings, device)
    writers: dict[Path, Callable[[Path], object]] = {}
    for side, path in outs.items():
        old = matched.tables[side].x
        x = new[side].x if only_new else np.concatenate([old, new[side].x], dtype=old.dtype)
        writers[path] = partial(write_vectors, ids=ids[side], x=x, first_id=matched.first_id + skipped[side])
    if report:
        writers[report] = partial(_write_report, new=new)
    write_outputs(writers)
    for side, rows in enumerate(new):
        count = counted(len(rows.ids), f"new {SIDES[side] if files.two_sided else 'node'}")
        unreached, uncertain = (~rows.report["reached"]).sum(), rows.report["uncertain"].sum()
        say(f"{count}: {unreached:,} unreached, {uncertain:,} uncertain")
        if side in outs:
            say(f"wrote {outs[side]}: {counted(len(ids[side]), 'vector')}")
        elif rows.ids:
            say(f"note: they were not written; pass {'--target-out' if side else '--out'}")
    if report:
        say(f"wrote {report}")


def _new_rows(matched: Matched, saved: Path | None, settings: dict[str, Any], device: str) -> list["NewRows"]:
    from ..models.depthlap import DepthLap
    from ..named.model_calls import checked_device, fit_by_name, predict_by_name

    place = checked_device(device)
    if not saved:
        fit_by_name(model := new_model(settings), matched, place)
        return predict_by_name(model, matched, place)
    model = DepthLap.load(saved)
    try:
        return predict_by_name(model, matched, place)
    except InputError as error:
        raise InputError(f"{saved}: does not go with these files. {error}") from error


def check_settings(model: Path | None, settings: dict[str, Any]) -> None:
    if model and settings:
        raise InputError(
            f"--set shapes a model before it is fitted, and {model} is fitted. Drop one of them."
        )


def new_model(settings: dict[str, Any]) -> "DepthLap":
    from ..models.depthlap import DepthLap

    try:
        return DepthLap(**settings)
    except (TypeError, InputError) as error:
        raise InputError(f"--set: {error}") from error


def _write_report(path: Path, new: list["NewRows"]) -> None:
    columns = {name: np.concatenate([rows.report[name] for rows in new]) for name in new[0].report}
    if len(new) == 2:
        columns["side"] = np.repeat(SIDES, [len(rows.ids) for rows in new])
    write_report(path, [str(name) for rows in new for name in rows.ids], columns)


def fit(say: Say, *, out: Path, device: str, seed: int, settings: dict[str, Any], **inputs: Any) -> None:
    files = InputFiles(say, **inputs)
    check_outputs([out], files.paths)
    matched = files.matched()

    from ..named.model_calls import checked_device, fit_by_name

    model = new_model({"seed": seed} | settings)
    fit_by_name(model, matched, checked_device(device))
    write_outputs({out: model.save})
    edges = counted(matched.old_edges.index.shape[1], "edge")
    say(f"wrote {out}: a model of {counted(matched.num_fitted, 'node')} and the {edges} among them")


def evaluate(
    say: Say,
    *,
    labels: Path | None,
    json_path: Path | None,
    figure: Path | None,
    device: str,
    seed: int,
    settings: dict[str, Any],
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
        first = matched.names_on(0)[: len(matched.tables[0].x)]  # Those of a second side go by "target:7".
        classes, summary = read_labels(
            labels, [*first, *matched.ids[len(first) : len(matched.x)]], files.encoding
        )
        say(f"read {labels}: {summary}")

    from .. import evaluation
    from ..named.model_calls import as_tensor, checked_device, old_graph

    place = checked_device(device)
    arguments, keywords = old_graph(matched, place)
    keywords |= {"labels": as_tensor(classes, place), "model": new_model({"seed": seed} | settings)}
    report = evaluation.evaluate(*arguments, **keywords, seed=seed)
    writers: dict[Path, Callable[[Path], object]] = {}
    if json_path:
        writers[json_path] = lambda path: path.write_text(report.to_json() + "\n", encoding="utf-8")
    if figure:
        writers[figure] = report.plot
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")
    return str(report)
