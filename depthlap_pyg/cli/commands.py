"""What the commands do. Files are read and checked before torch is imported, so bad input fails at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, require, reworded
from ..io.ids import read_labels
from ..io.outputs import Writers, check_outputs, write_outputs
from ..io.write import REPORT_SUFFIXES, VECTOR_SUFFIXES, check_suffix, table_writers, write_report
from ..named.graphs import TWO_SIDED, TWO_SIDED_IN_PYTHON
from ..named.records import SIDES, NewRows, SideId, counted
from .inputs import InputFiles, Say

if TYPE_CHECKING:
    from ..data.embedded_graph import EmbeddedGraph
    from ..models.depthlap import DepthLap

_FLAG_OF_KEYWORD = {
    "strict=False": "--set strict=false",
    "ratings=False": "--no-ratings",
    "ratings=True": "--ratings",
    "Pass edge_type, or facts as (head, relation, tail).": "See --relations.",
    TWO_SIDED_IN_PYTHON: TWO_SIDED,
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
    graph = files.embedded(flags["device"])
    refreshed = files.refreshed(graph)

    def writers_of(new: list[NewRows]) -> Writers:
        """Return what writes each side's table with its `new` rows, or without any if the list is empty."""
        writers = Writers()
        for side, block in enumerate(graph.blocks):
            path = outs[side]
            if not path:
                continue
            table = block.table
            start = len(table.x) if only_new else 0
            ids = graph.names_in(block)[start:]
            x = table.x
            if new and only_new:
                ids = new[side].ids
                x = new[side].x
            elif new:
                x = new[side].grown(table.x)
            form = {"form": table.form, "ids_out": ids_outs[side], "keep": flags["keep_schema"]}
            writers |= table_writers(path, [*map(str, ids)], x, first_id=table.first_id + start, **form)
        return writers

    from ..models.embed import new_rows

    writers_of([])  # Check before the work.
    with fitted(say, graph, model, flags) as ready:
        new = new_rows(ready, graph, refreshed, flags["error_column"])
    writers = writers_of(new)
    if report:
        writers[report] = partial(_write_report, new=new)
    write_outputs(writers)
    for side, (block, rows) in enumerate(zip(graph.blocks, new, strict=True)):
        say(_summary(rows, len(block.table.x), SIDES[side] if files.two_sided else "node"))
        if outs[side]:
            written = len(rows.ids if only_new else graph.names_in(block))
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


@contextmanager
def fitted(
    say: Say, graph: "EmbeddedGraph", saved: Path | None, flags: dict[str, Any], gives_rows: bool = True
) -> Iterator["DepthLap"]:
    """Yield the `saved` model, which is then blamed for errors, or one that is fitted as the flags say.

    A command that `gives_rows` stops here if the graph says nothing about the table.
    """
    from ..models.depthlap import DepthLap, check_numbering, fit_on, is_strict

    with reworded(_FLAG_OF_KEYWORD):
        model = DepthLap.load(saved) if saved else _unfitted(flags)
        if not saved:
            fit_on(model, graph)
        if gives_rows and model.is_blind and is_strict(model):
            origin = (
                f"The graph that {saved} was fitted on" if saved else (graph.old_edges or graph.edges).origin
            )
            raise InputError(
                f"{origin} says nothing about the vectors, or about one side's, so new nodes would get their "
                "mean. Check that the edges number the nodes as the table does. If they do, fit with "
                "strict=False."
            )
        _say_what_the_numbers_are(say, model, graph)
        try:
            if saved:
                check_numbering(model, graph)
            yield model
        except InputError as error:
            if not saved:
                raise
            raise InputError(f"{saved}: does not go with these files. {error}") from error


def _say_what_the_numbers_are(say: Say, model: "DepthLap", graph: "EmbeddedGraph") -> None:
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
    elif graph.edges.weight is not None and graph.node_type is not None:
        say("note: took the edges' numbers for weights, so a low one is mild liking (see --ratings)")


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
    graph = files.embedded(flags["device"])
    with fitted(say, graph, None, flags, gives_rows=False) as model:
        write_outputs({out: model.save})
    is_fitted = graph.fitted_nodes()
    edges = counted(int(is_fitted[(graph.old_edges or graph.edges).index].all(0).sum()), "edge")
    say(f"wrote {out}: a model of {counted(int(is_fitted.sum()), 'node')} and the {edges} among them")


def evaluate(
    say: Say, *, labels: Path | None, json_path: Path | None, figure: Path | None, device: str, **flags: Any
) -> None:
    files = InputFiles(say, **flags)
    check_outputs([json_path, figure], [labels, *files.paths])
    if figure:
        check_suffix(figure, (".png", ".svg", ".pdf"))
        require("matplotlib", "report")
    graph = files.embedded(device)
    classes: Any = None
    if labels:
        first, *second = (block.table.row_ids for block in graph.blocks)
        ids = [*first, *(SideId(1, name) for names in second for name in names)]  # Those go by "target:7".
        classes, summary = read_labels(labels, ids, files.encoding)
        say(f"read {labels}: {summary}")

    from .. import evaluation

    model = _unfitted(flags)
    with reworded(_FLAG_OF_KEYWORD):
        report = evaluation.evaluate(graph, labels=classes, model=model, seed=flags["seed"])
    writers = Writers()
    if json_path:
        writers[json_path] = lambda path: path.write_text(report.to_json() + "\n", encoding="utf-8")
    if figure:
        writers[figure] = report.plot
    write_outputs(writers)
    for path in writers:
        say(f"wrote {path}")
    print(report)
