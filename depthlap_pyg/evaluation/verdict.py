"""The report's last line.

The neighbours' rows may have been trained with a hidden node present, which helps averaging most. So cosine
alone would call useful features harmful. Labels decide where there are enough, and else a stand-in table.
"""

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

_FEWEST_NODES, _NODES_TO_RULE_OUT = 20, 100
# In points. A smaller difference is not worth having, even where it is certain.
_WORTHWHILE, _LARGE = 1.0, 5.0
_USELESS_COSINE, _BEYOND_THE_LEAK = 10.0, 20.0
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

Verdict = tuple[str, str]  # The outcome's key, and the sentence.


def verdict(overall: dict[str, Row], features: bool) -> Verdict:
    outcome, sentence = _of_new_nodes(overall, features)
    old = overall.get("old_mrr")
    if not old or old[OURS].high > min(_CROWDED * old[TRUE_ROWS].mean, old[TRUE_ROWS].mean - _WORTHWHILE):
        return outcome, sentence
    search, remedy = "inner product", "for a trained model, use grow"
    if column := old.get(ERROR_COLUMN):
        search = "distance"
        remedy = f"for an index, with_error_column() or --error-column gives {column.mean:.1f}, and {remedy}"
    return outcome, (
        f"{sentence} In a search by {search}, the inferred rows crowd out old answers, whose MRR falls from "
        f"{old[BEFORE].mean:.1f} to {old[OURS].mean:.1f}: {remedy}."
    )


def _of_new_nodes(overall: dict[str, Row], features: bool) -> Verdict:
    enough = {measure: row for measure, row in overall.items() if row[LEAD].nodes >= _FEWEST_NODES}
    if "accuracy" in enough:
        outcome, sentence = _with_labels(enough["accuracy"])
    elif "rmse" in enough:
        return _with_ratings(enough["rmse"])
    elif "stand_in_ndcg" in enough:
        outcome, sentence = _with_two_sides(enough["stand_in_ndcg"], enough.get("catalogue_ndcg"))
    elif "cosine" in enough:
        outcome, sentence = _without_labels(enough["cosine"], enough.get("stand_in_auc"), features)
    else:
        return "inconclusive", "Too few nodes could be scored to tell the methods apart."
    losses = [measure for measure in _VETOES if measure in overall and _trails(overall[measure][LEAD])]
    if outcome == "better" and losses:
        row = overall[worst := min(losses, key=lambda measure: overall[measure][LEAD].mean)]
        gain = sentence[sentence.index("leads") : -1]
        links = None if "accuracy" in enough else enough.get("stand_in_auc")
        advice = (
            ", and neighbours say little about each other, so check with labels" if _is_weak(links) else ""
        )
        return "mixed", (
            f"It depends on the use: DepthLap {gain}, but trails "
            f"{RIVALS[_rival(row)]} by {-row[LEAD].mean:.1f} points of {_VETOES[worst]}{advice}."
        )
    return outcome, sentence


def _with_ratings(row: Row) -> Verdict:
    """Errors as points, in percent of that of the mean rating, where higher is better."""
    best, unit = min(row[method] for method in METHODS if method in row), 100 / (row[CHANCE].mean or 1)
    if best.nodes >= _NODES_TO_RULE_OUT and (row[CHANCE].mean - best.mean) * unit < _WORTHWHILE:
        return "nothing_works", "Nothing works here: no method has a lower RMSE than the mean rating."
    points = {method: Estimate(-unit * e.mean, 0, 0, e.nodes) for method, e in row.items()}
    points[LEAD] = Estimate(unit * row[LEAD].mean, unit * row[LEAD].low, unit * row[LEAD].high, best.nodes)
    outcome, sentence = _compare(points, "RMSE saved, in percent of the mean rating's")
    if outcome == "worse" and _rival(points) == LEAST_SQUARES and points[LEAD].high > -_LARGE:
        return "inconclusive", f"{sentence[:-1]}, but the leak can explain that much."
    return outcome, sentence


def _with_two_sides(row: Row, catalogue: Row | None) -> Verdict:
    best, popular = _best(row), row[CHANCE]
    if (
        best.nodes >= _NODES_TO_RULE_OUT
        and best.low <= popular.mean
        and best.mean < popular.mean + _WORTHWHILE
    ):
        return "nothing_works", (
            f"Nothing works here: the best method has an NDCG of {best.mean:.1f} by inner product, where "
            f"ranking by popularity has {popular.mean:.1f}."
        )
    outcome, sentence = _compare(row, "stand-in NDCG")
    if (
        outcome != "better"
        and catalogue
        and (gap := catalogue[OURS].mean - catalogue[_rival(row)].mean) > _LARGE
    ):
        sentence = f"{sentence[:-1]}, but it leads by {gap:.1f} where old and new items are ranked together."
    return outcome, sentence


def _with_labels(row: Row) -> Verdict:
    best, chance = _best(row), row[CHANCE]
    if best.low > (bar := chance.high + _WORTHWHILE):
        return _compare(row, "accuracy")
    if best.nodes < _NODES_TO_RULE_OUT or best.mean > chance.mean + _LARGE:
        return (
            "inconclusive",
            "Too few labelled nodes could be scored to tell whether any method beats guessing.",
        )
    cause = "" if row[TRUE_ROWS].low > bar else ", and the true rows do not predict them either"
    return "nothing_works", (
        f"Nothing works for these labels: the best method gets {best.mean:.0f} % right where guessing the "
        f"commonest gets {chance.mean:.0f} %{cause}."
    )


def _without_labels(cosine: Row, links: Row | None, features: bool) -> Verdict:
    best, lead = _best(cosine), cosine[LEAD]
    if best.low <= 0 or best.mean < _USELESS_COSINE:
        return "nothing_works", (
            f"Nothing works here: no method comes near the true rows (cosine {best.mean:z.0f} % at best)."
        )
    # The leak never explains a large lead. It does explain a loss, and with features a loss of any size.
    if lead.low > _LARGE or (lead.high < -_BEYOND_THE_LEAK and not features):
        return _compare(cosine, "cosine")
    if links is None:
        return "inconclusive", "Too few nodes have two neighbours to tell the methods apart without labels."
    outcome, sentence = _compare(links, "stand-in link AUC")
    if outcome != "better" and _is_weak(links):
        return "doubtful", (
            "Nothing is shown to work here: DepthLap does not beat averaging, and a node's neighbours say "
            f"little about each other (stand-in link AUC {_best(links).mean:.0f}), so check with labels."
        )
    return outcome, sentence


def _compare(row: Row, measure: str) -> Verdict:
    lead, rival = row[LEAD], RIVALS[_rival(row)]
    others = rival if _rival(row) in (FOLD_IN, LEAST_SQUARES, MEAN_ROW) else "averaging"
    size = f"points of {measure} (95 % interval {lead.low:+z.1f} to {lead.high:+z.1f})"
    evidence = f"against {rival}, DepthLap scores {lead.mean:+z.1f} {size}."
    if lead.low > 0 and lead.mean >= _WORTHWHILE:
        return "better", f"DepthLap is better than {others} here: it leads {rival} by {lead.mean:.1f} {size}."
    if _trails(lead):
        return "worse", f"{others.capitalize()} is better here: {evidence}"
    if lead.high > _LARGE:
        return "inconclusive", f"Too few nodes could be scored to tell: {evidence}"
    return "as_good", f"{others.capitalize()} is as good here: {evidence}"


def _is_weak(links: Row | None) -> bool:
    return links is not None and _best(links).high < _WEAK_AUC


def _trails(lead: Estimate) -> bool:
    return lead.high < 0 and lead.mean <= -_WORTHWHILE


def _rival(row: Row) -> str:
    return max((method for method in RIVALS if method in row), key=lambda method: row[method].mean)


def _best(row: Row) -> Estimate:
    return max(row[method] for method in METHODS if method in row)
