"""Follow a file of arrivals, retries and deletions, and keep a FAISS index in step with the stream.

Every event has an id, so reading the file from its start after a crash changes nothing twice.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np
import torch

from depthlap_pyg import DepthLap, NodeStream, embed, node2vec

CLUBS = 4  # Member v belongs to club v % 4, and befriends earlier members of it.


def befriend(v: int, present: set[int], rng: random.Random) -> list[tuple[int, int]]:
    club = sorted(other for other in present if other % CLUBS == v % CLUBS)
    return [(v, other) for other in rng.sample(club, min(5, len(club)))]


def start(folder: Path, members: int, rng: random.Random) -> None:
    pairs = [pair for v in range(members) for pair in befriend(v, set(range(v)), rng)]
    x = node2vec(torch.tensor(pairs).T, dim=16, walk_length=20, window=5)
    table = dict(enumerate(x.numpy()))
    model = DepthLap(seed=0)
    embed(table, pairs, model=model)  # Fits the model by name.
    NodeStream(model, table, pairs).save(folder)


def produce(path: Path, members: int, rng: random.Random) -> None:
    """Play the queue, which delivers one event in five a second time, a little later."""
    present = set(range(members))
    events = []
    for v in range(members, 2 * members):
        events.append({"id": f"join {v}", "edges": befriend(v, present, rng)})
        present.add(v)
        if rng.random() < 0.2:
            gone = rng.choice(sorted(present))
            present.remove(gone)
            events.append({"id": f"leave {v}", "leave": [gone]})
    with path.open("a", buffering=1) as file:
        for i, event in enumerate(events):
            print(json.dumps(event), file=file)
            if rng.random() < 0.2:
                print(json.dumps(events[max(i - 5, 0)]), file=file)
        print(json.dumps({"end": True}), file=file)


def follow(path: Path) -> Iterator[dict]:
    """Yield the events of a file that is still being written, until one says that it has ended."""
    with path.open() as file:
        line = ""
        while True:
            line += file.readline()
            if not line.endswith("\n"):
                time.sleep(0.05)
                continue
            event = json.loads(line)
            if "end" in event:
                return
            line = ""
            yield event


class Index:
    """The stream's rows under their ids, which are never given twice."""

    def __init__(self, stream: NodeStream) -> None:
        rows = stream.export()
        self.faiss = faiss.IndexIDMap2(faiss.IndexFlatL2(rows.x.size(1)))
        self.put(rows.x, rows.n_id)

    def put(self, x: torch.Tensor, n_id: torch.Tensor) -> None:
        self.drop(n_id)
        self.faiss.add_with_ids(x.numpy(), n_id.numpy())

    def drop(self, n_id: torch.Tensor) -> None:
        self.faiss.remove_ids(n_id.numpy())


def consume(stream: NodeStream, path: Path) -> Index:
    index = Index(stream)
    for count, event in enumerate(follow(path), 1):
        if "leave" in event:
            index.drop(stream.remove(event["leave"], batch_id=event["id"]))
        else:
            # A repeat returns the first answer, which a refresh may have outdated since.
            version = stream.version
            added = stream.add(event["edges"], batch_id=event["id"])
            if stream.version > version:
                index.put(added.x, added.n_id)
        if count % 100 == 0:
            changed = stream.refresh()
            index.put(changed.x, changed.n_id)
            stream.compact()  # It erases those who left. Right after a refresh, it changes no row.
    return index


def main(members: int, root: Path) -> None:
    rng = random.Random(0)
    events = root / "events.jsonl"
    start(root / "stream", members, rng)
    events.touch()
    threading.Thread(target=produce, args=(events, members, rng)).start()
    with NodeStream.open(root / "stream") as stream:
        index = consume(stream, events)
        rows = stream.export()
        print(stream.info())
    indexed = index.faiss.reconstruct_batch(rows.n_id.numpy())
    in_step = index.faiss.ntotal == len(rows.x) and np.array_equal(indexed, rows.x)
    print(f"The index holds exactly the stream's rows: {in_step}")
    club = {node: int(name) % CLUBS for node, name in zip(rows.n_id.tolist(), rows.names, strict=True)}
    _, found = index.faiss.search(rows.x.numpy(), 2)
    _itself, nearest = found.T
    score = np.mean([club[node] == club[other] for node, other in zip(club, nearest, strict=True)])
    print(f"Members whose nearest neighbour is in their club (0.25 by chance): {score:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=1000)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().members, Path(scratch))
