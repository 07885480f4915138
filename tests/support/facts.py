"""A ring of entities whose facts go forward by a relation's own number of steps."""

import numpy as np

SIZE, STEPS = 120, {"next to": 10, "faces": 45}
NAMES = [f"e{node}" for node in range(SIZE)]
TURNS = np.exp(2j * np.pi * np.arange(SIZE)[:, None] * np.arange(1, 4) / SIZE).astype(np.complex64)
TABLE = TURNS.view(np.float32)
OLD_FACTS = [(NAMES[i], kind, NAMES[(i + step) % SIZE]) for kind, step in STEPS.items() for i in range(SIZE)]
NEW_FACTS = [("before", "next to", "e50"), ("e50", "next to", "after"), ("e20", "faces", "across")]
FACTS = OLD_FACTS + NEW_FACTS
PLACES = {"before": 40, "after": 60, "across": 65}


def places(rows):
    """The old entity that each new one points at."""
    vectors = {name: np.asarray(rows[name]) for name in PLACES}
    return {name: int((TABLE @ row.view(row.real.dtype)).argmax()) for name, row in vectors.items()}
