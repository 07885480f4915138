"""The report's last line.

The neighbours' rows may have been trained with a hidden node present, which helps averaging most. So cosine
alone would call useful features harmful. Labels decide where there are enough, and else a stand-in table.
"""

from typing import NamedTuple

from .terms import (
    BEFORE,
    CHANCE,
    ERROR_COLUMN,
    FOLD_IN,
    LEAD,
    LEAST_SQUARES,
    MEAN_ROW,
    METHODS,
    OURS,
    RIVALS,
    TRUE_ROWS,
    Estimate,
    Row,
)

_FEWEST_NODES = 20  # For a measure to decide.
_NODES_TO_RULE_OUT = 100  # To say that nothing works.
# These four are in points.
_WORTHWHILE = 1.0  # A smaller difference is not worth having, even where it is certain.
_LARGE = 5.0
_USELESS_COSINE = 10.0
_BEYOND_THE_LEAK = 20.0  # A loss of cosine that the leak cannot explain.
_CROWDED = 0.8  # The share of what old queries score beside the true rows.
_WEAK_AUC = 80.0  # Citation graphs score 85 and more, and the actor graph 75.
# What users of a table see directly. DepthLap is not called better while it trails in one of these.
_VETOES = {
    "length": "length",
    "frozen_link_auc": "frozen link AUC",
    "fact_mrr": "MRR",
    "ndcg": "NDCG on your own table",
    "catalogue_ndcg": "NDCG over the whole catalogue",
}


class Verdict(NamedTuple):
    outcome: str  # A key for programs, such as "better".
    sentence: str


def verdict(overall: dict[str, Row], features: bool) -> Verdict:
    """Judge the scores over all degrees, `overall[measure][method]`. `features` says if DepthLap had any."""
    outcome, sentence = _of_new_nodes(overall, features)
    if "old_mrr" in overall:
        sentence += _remark_on_crowding(overall["old_mrr"])
    return Verdict(outcome, sentence)


def _remark_on_crowding(old_queries: Row) -> str:
    """Return a further sentence if old nodes' searches surely suffer from the inferred rows, or else ""."""
    beside_true_rows = old_queries[TRUE_ROWS].mean
    if old_queries[OURS].high > min(_CROWDED * beside_true_rows, beside_true_rows - _WORTHWHILE):
        return ""
    search = "inner product"
    remedy = "for a trained model, use grow"
    if ERROR_COLUMN in old_queries:
        search = "distance"
        regained = old_queries[ERROR_COLUMN].mean
        remedy = f"for an index, with_error_column() or --error-column gives {regained:.1f}, and {remedy}"
    return (
        f" In a search by {search}, the inferred rows crowd out old answers, whose MRR falls from "
        f"{old_queries[BEFORE].mean:.1f} to {old_queries[OURS].mean:.1f}: {remedy}."
    )


def _of_new_nodes(overall: dict[str, Row], features: bool) -> Verdict:
    """Judge by the most telling measure that has enough nodes. A loss in another makes a win "mixed"."""
    enough = {measure: row for measure, row in overall.items() if row[LEAD].nodes >= _FEWEST_NODES}
    if "accuracy" in enough:
        found = _with_labels(enough["accuracy"])
    elif "rmse" in enough:
        return _with_ratings(enough["rmse"])
    elif "stand_in_ndcg" in enough:
        found = _with_two_sides(enough["stand_in_ndcg"], enough.get("catalogue_ndcg"))
    elif "cosine" in enough:
        found = _without_labels(enough["cosine"], enough.get("stand_in_auc"), features)
    else:
        return Verdict("inconclusive", "Too few nodes could be scored to tell the methods apart.")

    lost = [measure for measure in _VETOES if measure in overall and _trails(overall[measure][LEAD])]
    if found.outcome != "better" or not lost:
        return found
    worst = min(lost, key=lambda measure: overall[measure][LEAD].mean)
    row = overall[worst]
    gain = found.sentence[found.sentence.index("leads") :].removesuffix(".")
    sentence = (
        f"It depends on the use: DepthLap {gain}, but trails "
        f"{RIVALS[_best_rival(row)]} by {-row[LEAD].mean:.1f} points of {_VETOES[worst]}."
    )
    if "accuracy" not in enough and _is_weak(enough.get("stand_in_auc")):
        sentence = _continued(sentence, "and neighbours say little about each other, so check with labels")
    return Verdict("mixed", sentence)


def _with_ratings(rmse: Row) -> Verdict:
    """Judge by the RMSE. A point is then 1 % of the RMSE of guessing the mean rating."""
    best = min(rmse[method] for method in METHODS if method in rmse)
    points_per_unit = 100 / (rmse[CHANCE].mean or 1)
    if best.nodes >= _NODES_TO_RULE_OUT and (rmse[CHANCE].mean - best.mean) * points_per_unit < _WORTHWHILE:
        return Verdict(
            "nothing_works", "Nothing works here: no method has a lower RMSE than the mean rating."
        )

    # As for other measures, more points are better. Only the lead's interval is read.
    points = {name: Estimate(-points_per_unit * one.mean, 0, 0, one.nodes) for name, one in rmse.items()}
    lead = rmse[LEAD]
    points[LEAD] = Estimate(
        points_per_unit * lead.mean, points_per_unit * lead.low, points_per_unit * lead.high, best.nodes
    )
    found = _compare(points, "RMSE saved, in percent of the mean rating's")
    if found.outcome == "worse" and _best_rival(points) == LEAST_SQUARES and points[LEAD].high > -_LARGE:
        return Verdict("inconclusive", _continued(found.sentence, "but the leak can explain that much"))
    return found


def _with_two_sides(ndcg: Row, catalogue: Row | None) -> Verdict:
    """Judge by the stand-in `ndcg`, and mention a large lead where the whole `catalogue` is ranked."""
    best = _best(ndcg)
    by_popularity = ndcg[CHANCE].mean
    beats_popularity = best.low > by_popularity or best.mean >= by_popularity + _WORTHWHILE
    if best.nodes >= _NODES_TO_RULE_OUT and not beats_popularity:
        return Verdict(
            "nothing_works",
            f"Nothing works here: the best method has an NDCG of {best.mean:.1f} by inner product, where "
            f"ranking by popularity has {by_popularity:.1f}.",
        )
    found = _compare(ndcg, "stand-in NDCG")
    if found.outcome == "better" or catalogue is None:
        return found
    lead = catalogue[OURS].mean - catalogue[_best_rival(ndcg)].mean
    if lead <= _LARGE:
        return found
    remark = f"but it leads by {lead:.1f} where old and new items are ranked together"
    return Verdict(found.outcome, _continued(found.sentence, remark))


def _with_labels(accuracy: Row) -> Verdict:
    """Judge by the frozen classifier's `accuracy`, if any method surely beats guessing."""
    best = _best(accuracy)
    chance = accuracy[CHANCE]
    above_guessing = chance.high + _WORTHWHILE
    if best.low > above_guessing:
        return _compare(accuracy, "accuracy")
    if best.nodes < _NODES_TO_RULE_OUT or best.mean > chance.mean + _LARGE:
        return Verdict(
            "inconclusive",
            "Too few labelled nodes could be scored to tell whether any method beats guessing.",
        )
    sentence = (
        f"Nothing works for these labels: the best method gets {best.mean:.0f} % right where guessing the "
        f"commonest gets {chance.mean:.0f} %."
    )
    if accuracy[TRUE_ROWS].low <= above_guessing:
        sentence = _continued(sentence, "and the true rows do not predict them either")
    return Verdict("nothing_works", sentence)


def _without_labels(cosine: Row, links: Row | None, features: bool) -> Verdict:
    """Judge by the `cosine` to the true rows where that is decisive, and else by the stand-in's `links`."""
    best = _best(cosine)
    if best.low <= 0 or best.mean < _USELESS_COSINE:
        return Verdict(
            "nothing_works",
            f"Nothing works here: no method comes near the true rows (cosine {best.mean:z.0f} % at best).",
        )
    # The leak never explains a large lead. It does explain a loss, and with features a loss of any size.
    lead = cosine[LEAD]
    if lead.low > _LARGE or (lead.high < -_BEYOND_THE_LEAK and not features):
        return _compare(cosine, "cosine")
    if links is None:
        return Verdict(
            "inconclusive", "Too few nodes have two neighbours to tell the methods apart without labels."
        )
    found = _compare(links, "stand-in link AUC")
    if found.outcome != "better" and _is_weak(links):
        return Verdict(
            "doubtful",
            "Nothing is shown to work here: DepthLap does not beat averaging, and a node's neighbours say "
            f"little about each other (stand-in link AUC {_best(links).mean:.0f}), so check with labels.",
        )
    return found


def _compare(row: Row, measure: str) -> Verdict:
    """Judge by DepthLap's lead over the best rival in `row`. `measure` is that score's name in a sentence."""
    lead = row[LEAD]
    best_rival = _best_rival(row)
    rival = RIVALS[best_rival]
    others = rival if best_rival in (FOLD_IN, LEAST_SQUARES, MEAN_ROW) else "averaging"
    points = f"points of {measure} (95 % interval {lead.low:+z.1f} to {lead.high:+z.1f})"
    if lead.low > 0 and lead.mean >= _WORTHWHILE:
        return Verdict(
            "better", f"DepthLap is better than {others} here: it leads {rival} by {lead.mean:.1f} {points}."
        )
    evidence = f"against {rival}, DepthLap scores {lead.mean:+z.1f} {points}."
    if _trails(lead):
        return Verdict("worse", f"{others.capitalize()} is better here: {evidence}")
    if lead.high > _LARGE:
        return Verdict("inconclusive", f"Too few nodes could be scored to tell: {evidence}")
    return Verdict("as_good", f"{others.capitalize()} is as good here: {evidence}")


def _continued(sentence: str, clause: str) -> str:
    """Return `sentence` with a comma and `clause` before its full stop."""
    return f"{sentence.removesuffix('.')}, {clause}."


def _is_weak(links: Row | None) -> bool:
    """Whether no method's stand-in link AUC reaches that of a graph whose neighbours say much."""
    return links is not None and _best(links).high < _WEAK_AUC


def _trails(lead: Estimate) -> bool:
    """Whether a lead is surely negative, and by enough to matter."""
    return lead.high < 0 and lead.mean <= -_WORTHWHILE


def _best_rival(row: Row) -> str:
    """Return the key of the method, other than DepthLap, with the highest mean in `row`."""
    return max((method for method in RIVALS if method in row), key=lambda method: row[method].mean)


def _best(row: Row) -> Estimate:
    """Return the estimate of the method, DepthLap included, with the highest mean in `row`."""
    return max(row[method] for method in METHODS if method in row)
