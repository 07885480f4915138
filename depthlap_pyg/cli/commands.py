"""What the commands do. Files are read and checked before torch is imported, so bad input fails at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, require, rows_named_by
from ..io.ids import read_labels
from ..io.outputs import Writers, check_outputs, write_outputs
from ..io.write import REPORT_SUFFIXES, VECTOR_SUFFIXES, check_suffix, table_writers, write_report
from ..named.matching import Matched
from ..named.records import SIDES, NewRows, counted
from .inputs import InputFiles, Say

if TYPE_CHECKING:
    from ..models.depthlap import DepthLap

_FLAG_OF_KEYWORD = {
    "strict=False": "--set strict=false",
    "ratings=False": "--no-ratings",
    "ratings=True": "--ratings",
}


def embed(say: Say, *, report: Path | None, model: Path | None, only_new: bool, **flags: Any) -> None:
    outs, ids_outs = ([flags.pop(flag), flags.pop(f"target_{flag}")] for flag in ("out", "ids_out"))
    files = InputFiles(say, in_place=any(ids_outs) and not only_new, **flags)
    if not any(outs) or (outs[1] and not files.two_sided):
        raise InputError("Pass --out. With --target-vectors or --two-sided, there is --target-out too.")
    check_handing_back(outs, ids_outs, flags["keep_schema"], flags["error_column"])
    check_settings(model, flags["settings"])
    check_outputs([*outs, *ids_outs, report], [model, *files.paths])
    for path in filter(None, outs):
        check_suffix(path, VECTOR_SUFFIXES)
    if report:
        check_suffix(report, REPORT_SUFFIXES)
    matched = files.matched()

    def writers_of(new: list[NewRows]) -> Writers:
        writers = Writers()
        for side, table in enumerate(matched.tables):
            if path := outs[side]:
                names, start = matched.names_on(side), len(table.x) if only_new else 0
                ids = new[side].ids if new and only_new else names[start:]
                x = table.x if not new else new[side].x if only_new else new[side].grown(table.x)
                form = {"form": table.form, "ids_out": ids_outs[side], "keep": flags["keep_schema"]}
                writers |= table_writers(path, [*map(str, ids)], x, first_id=table.first_id + start, **form)
        return writers

    writers_of([])  # Check before the work.
    writers = writers_of(new := _new_rows(say, matched, model, flags))
    if report:
        writers[report] = partial(_write_report, new=new)
    write_outputs(writers)
    for side, rows in enumerate(new):
        say(_summary(rows, len(matched.tables[side].x), SIDES[side] if files.two_sided else "node"))
        if outs[side]:
            written = len(rows.ids if only_new else matched.names_on(side))
            say(f"wrote {outs[side]}: {counted(written, 'vector')}")
        elif rows.ids:
            say(f"note: they were not written; pass {'--target-out' if side else '--out'}")
    if not np.isnan(figure := new[0].disagreement):
        say(f"disagreement of their neighbours: {figure:.2f} (0 is none, and 1 that of strangers)")
    for path in filter(None, [*ids_outs, report]):
        say(f"wrote {path}")


def _summary(rows: NewRows, num_old: int, noun: str) -> str:
    refreshed, placed = (rows.places < num_old).sum(), np.sum(rows.report.get("from_features", 0))
    unreached, uncertain = (~rows.report["reached"]).sum() - placed, rows.report["uncertain"].sum()
    nodes = counted(len(rows.ids) - refreshed, f"new {noun}") + f" and {refreshed:,} refreshed" * bool(
        refreshed
    )
    counts = (
        f"{placed:,} from features, " * bool(placed) + f"{unreached:,} unreached, {uncertain:,} uncertain"
    )
    return f"{nodes}: {counts}"


def _new_rows(say: Say, matched: Matched, saved: Path | None, flags: dict[str, Any]) -> list[NewRows]:
    from ..named.model_calls import checked_device, predict_by_name

    with fitted(say, matched, saved, flags) as model:
        return predict_by_name(model, matched, checked_device(flags["device"]), flags["error_column"])


@contextmanager
def fitted(
    say: Say, matched: Matched, saved: Path | None, flags: dict[str, Any], gives_rows: bool = True
) -> Iterator["DepthLap"]:
    """Yield the `saved` model, which is then blamed for errors, or one that is fitted as the flags say.

    A command that `gives_rows` stops here if the graph says nothing about the table.
    """
    from ..models.depthlap import DepthLap, is_strict
    from ..named.model_calls import check_numbering, checked_device, fit_by_name

    with _advice_as_flags():
        model = DepthLap.load(saved) if saved else _unfitted(flags)
        if not saved:
            fit_by_name(model, matched, checked_device(flags["device"]))
        if gives_rows and model.is_blind and is_strict(model):
            graph = f"The graph that {saved} was fitted on" if saved else matched.old_edges.origin
            raise InputError(
                f"{graph} says nothing about the vectors, or about one side's, so new nodes would get their "
                "mean. Check that the edges number the nodes as the table does. If they do, fit with "
                "strict=False."
            )
        _say_what_the_numbers_are(say, model, matched)
        try:
            if saved:
                check_numbering(model, matched)
            yield model
        except InputError as error:
            if not saved:
                raise
            raise InputError(f"{saved}: does not go with these files. {error}") from error


def _say_what_the_numbers_are(say: Say, model: "DepthLap", matched: Matched) -> None:
    """Note whether `model` takes the edges' numbers for ratings or for weights, where either could be."""
    from ..models.depthlap import predictor_of

    ratings = predictor_of(model).ratings
    if ratings is not None:
        meaning = "an inner product"
        if ratings.unit is not None:
            meaning += f" times {float(ratings.unit):.4g}"
        if ratings.offset:
            meaning += f" plus {float(ratings.offset):.4g}"
        say(f"note: took the edges' numbers for ratings, each {meaning} (see --no-ratings)")
    elif matched.edges.weight is not None and matched.node_type is not None:
        say("note: took the edges' numbers for weights, so a low one is mild liking (see --ratings)")


@contextmanager
def _advice_as_flags() -> Iterator[None]:
    """Reword the keywords that the model's errors advise, as the flags that set them."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for keyword, flag in _FLAG_OF_KEYWORD.items():
            message = message.replace(keyword, flag)
        raise InputError(message) from error


def check_handing_back(outs: list, ids_outs: list, keep_schema: bool, error_column: bool) -> None:
    if any(ids_out and not out for out, ids_out in zip(outs, ids_outs, strict=True)):
        raise InputError("--ids-out needs --out, and --target-ids-out needs --target-out.")
    if error_column and keep_schema:
        raise InputError("--error-column adds a column, for which --keep-schema has no place. Drop one.")


def check_settings(model: Path | None, settings: dict[str, Any]) -> None:
    if model and settings:
        raise InputError(f"--set and --ratings shape a fit, and {model} is fitted. Drop one.")


def _unfitted(flags: dict[str, Any]) -> "DepthLap":
    from ..models.depthlap import DepthLap

    try:
        return DepthLap(**{"seed": flags["seed"]} | flags["settings"])
    except (TypeError, InputError) as error:
        raise InputError(f"--set: {error}") from error


def _write_report(path: Path, new: list[NewRows]) -> None:
    columns = {name: np.concatenate([rows.report[name] for rows in new]) for name in new[0].report}
    if new[1:]:
        columns["side"] = np.repeat(SIDES, [len(rows.ids) for rows in new])
    write_report(path, [str(name) for rows in new for name in rows.ids], columns)


def fit(say: Say, *, out: Path, **flags: Any) -> None:
    files = InputFiles(say, **flags)
    check_outputs([out], files.paths)
    matched = files.matched()
    with fitted(say, matched, None, flags, gives_rows=False) as model:
        write_outputs({out: model.save})
    edges = counted(matched.old_edges.index.shape[1], "edge")
    say(f"wrote {out}: a model of {counted(matched.num_fitted, 'node')} and the {edges} among them")


def evaluate(
    say: Say, *, labels: Path | None, json_path: Path | None, figure: Path | None, device: str, **flags: Any
) -> None:
    files = InputFiles(say, **flags)
    check_outputs([json_path, figure], [labels, *files.paths])
    if figure:
        check_suffix(figure, (".png", ".svg", ".pdf"))
        require("matplotlib", "report")
    matched = files.matched()
    classes: Any = None
    if labels:
        first = matched.names_on(0)[: len(matched.tables[0].x)]  # Those of a second side go by "target:7".
        ids = [*first, *matched.ids[len(first) : len(matched.x)]]
        classes, summary = read_labels(labels, ids, files.encoding)
        say(f"read {labels}: {summary}")

    from .. import evaluation
    from ..named.model_calls import checked_device, fit_arguments

    model = _unfitted(flags)
    with _advice_as_flags(), rows_named_by(matched.row_name):
        arguments = fit_arguments(model, matched, checked_device(device))
        report = evaluation.evaluate(**arguments, labels=classes, model=model, seed=flags["seed"])
    writers = Writers()
    if json_path:
        writers[json_path] = lambda path: path.write_text(report.to_json() + "\n", encoding="utf-8")
    if figure:
        writers[figure] = report.plot
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")
    print(report)
