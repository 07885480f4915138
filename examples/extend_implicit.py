"""Add new users and items to a trained `implicit` model, and serve them from its own `recommend`."""

import argparse

import numpy as np
import scipy.sparse as sp
from implicit.cpu.bpr import BayesianPersonalizedRanking

from depthlap_pyg import embed


def main(users: int) -> float:
    rng, items = np.random.default_rng(0), users // 2
    taste, genre = rng.integers(5, size=users), rng.integers(5, size=items)
    chance = np.where(taste[:, None] == genre, 60, 1) / items
    bought = sp.csr_matrix(rng.random(chance.shape) < chance, dtype=np.float32)

    # The model in service has seen nine tenths of each side. BPR has no fold-in of its own.
    old_users, old_items = users * 9 // 10, items * 9 // 10
    settings = {"factors": 16, "learning_rate": 0.05, "num_threads": 1, "random_state": 0}
    serving = BayesianPersonalizedRanking(**settings)
    serving.fit(bought[:old_users, :old_items], show_progress=False)

    # The rows and columns of the matrix that lie past the tables are the new users and items.
    tables = embed((serving.user_factors, serving.item_factors), bought)

    # Serve from a fresh model. The old one has cached its tables' norms, and ALS their Gram matrices too.
    model = BayesianPersonalizedRanking(**settings)
    model.user_factors, model.item_factors = tables
    similar, _ = model.similar_items(np.arange(old_items, items), N=5)
    print(f"Similar items in a new item's genre: {np.mean(genre[similar] == genre[old_items:, None]):.3f}")

    new_users = np.arange(old_users, users)
    recommended, _ = model.recommend(new_users, bought[new_users], N=5)
    print(
        f"Recommendations that are new items (0.1 of the catalogue): {np.mean(recommended >= old_items):.3f}"
    )
    return float(np.mean(genre[recommended] == taste[new_users, None]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2000)
    print(f"Recommendations in a new user's genre (0.2 by chance): {main(**vars(parser.parse_args())):.3f}")
