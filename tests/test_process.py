"""Using the package leaves no mark on the rest of the process."""

import os
import subprocess
import sys

import pytest

MARKS = """
import multiprocessing, threading, warnings
import numba, numpy as np, torch, torch_geometric
from numba.core import event
from numba.experimental import jitclass

def run(source):
    exec(source, scope := {"np": np})
    return numba.njit(scope["f"])

def marks():
    listeners = sum(map(len, event._registered.values()))
    random = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    return listeners, [*warnings.filters], random, multiprocessing.get_start_method(allow_none=True)

x, edges = torch.randn(300, 8).numpy(), torch.randint(330, (2, 2000))
x.flags.writeable = False
seed, draw = run("def f(): np.random.seed(1)"), run("def f(): return np.random.random()")
seed(); expected = draw(); seed()
import scipy.optimize, scipy.sparse.linalg, torch._dynamo  # They set filters of their own.
before, threads = marks(), threading.active_count()

from depthlap_pyg import DepthLap
DepthLap(variant="full", max_steps=2, progress=True).fit(x, edges).predict(x, edges).variance
assert marks() == before and draw() == expected and threading.active_count() == threads

@jitclass([("value", numba.int64)])
class Box:
    def __init__(self):
        self.value = 3

assert Box().value == 3 and run("def f(x): return x + x")(2) == 4
"""

THREADS = """
import os, threading, torch
from depthlap_pyg.kernels import threads

torch.set_num_threads(8)
seen, table = set(), torch.ones(10**6)
for _ in range(20):
    table.add_(1)
    seen |= set(os.listdir("/proc/self/task"))
    threads.over_rows(range, rows=4, work=10**9)
print(len(seen - set(os.listdir("/proc/self/task"))), threading.active_count())
"""


def test_numba_warnings_generators_and_multiprocessing_stay_as_they_were():
    subprocess.run([sys.executable, "-c", MARKS], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("openmp", ["1", "0"])
def test_no_thread_is_destroyed_and_openmp_can_be_turned_off(openmp):
    output = subprocess.check_output(
        [sys.executable, "-c", THREADS], env=os.environ | {"DEPTHLAP_OPENMP": openmp}
    )
    ended, in_python = map(int, output.split())
    assert ended == 0 and (in_python > 1) == (openmp == "0")
