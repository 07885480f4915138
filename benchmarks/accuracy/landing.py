"""Draw docs/figures/landing.png: Cora's new nodes among the old ones."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from ..common import output
from .cases import draw_case
from .methods import prediction

TOPICS = {  # In the order of Planetoid's class numbers.
    "Theory": "#E69F00",
    "Reinforcement learning": "#56B4E9",
    "Genetic algorithms": "#009E73",
    "Neural networks": "#0072B2",
    "Probabilistic methods": "#D55E00",
    "Case-based reasoning": "#CC79A7",
    "Rule learning": "#6B5B3E",
}


def main() -> None:
    case = draw_case("Cora", 10, 0, output.argument_parser(__doc__).parse_args().data_dir)
    shown = case.known | case.split.new_mask
    rows = prediction(case, case.split.grown_edges, features=False).x[shown] - case.x[case.known].mean(0)
    points = TSNE(metric="cosine", perplexity=40, random_state=0).fit_transform(rows.numpy())
    is_new, colours = (
        case.split.new_mask[shown].numpy(),
        np.array(list(TOPICS.values()))[case.split.labels.argmax(1)[shown]],
    )

    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    old_look, new_look = (
        {"s": 12, "alpha": 0.3, "linewidths": 0},
        {"s": 34, "edgecolors": "k", "linewidths": 0.6},
    )
    for members, look, title in ((~is_new, old_look, "old papers"), (is_new, new_look, "new papers")):
        axes.scatter(*points[members].T, c=colours[members], **look)
        axes.scatter([], [], c="0.5", label=f"{members.sum():,} {title}", **look)
    for topic, colour in TOPICS.items():
        axes.scatter([], [], c=colour, marker="s", label=topic)
    axes.set_title(
        "New Cora papers, placed from their citations alone (t-SNE; colour is the true topic)", size=11
    )
    axes.set_axis_off()
    figure.legend(loc="outside center right", frameon=False)
    output.FIGURES.mkdir(exist_ok=True)
    figure.savefig(output.FIGURES / "landing.png", dpi=110)


if __name__ == "__main__":
    main()
