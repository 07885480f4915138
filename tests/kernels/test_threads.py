import _thread
import functools
import operator
import signal
import threading

import pytest
import torch

from depthlap_pyg.kernels import compiler, threads


@pytest.fixture(autouse=True, params=["torch's threads", "a plain pool"])
def three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if request.param == "a plain pool":
        monkeypatch.setattr(threads, "_on_torchs_threads", None)


def test_the_shares_cover_the_rows_and_answer_in_order():
    assert threads.over_rows(range, rows=10, work=10**9) == [range(3), range(3, 6), range(6, 10)]


def test_an_error_in_any_share_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.over_rows(lambda first, last: 1 / (first - 6), rows=10, work=10**9)


def test_an_interrupt_that_is_pending_as_the_threads_start_is_not_lost(monkeypatch, request):
    if (start := threads._on_torchs_threads) is None:
        pytest.skip("only OpenMP calls back into Python")

    def interrupted_start(*arguments):  # No line of Python runs between the two calls.
        list(map(operator.call, [_thread.interrupt_main, functools.partial(start, *arguments)]))

    # A run in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(threads, "_on_torchs_threads", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        threads.over_rows(range, rows=10, work=10**9)


def test_kernels_compile_off_the_main_thread_where_no_signal_reaches(monkeypatch):
    seen, scope = [], {}
    monkeypatch.setattr(compiler, "_explain_the_wait", lambda: seen.append(threading.current_thread()))
    exec("def one(): return 1", scope)
    assert compiler.kernel(scope["one"])() == 1 and seen and threading.main_thread() not in seen
