import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minicaps.fast import threads

pytestmark = pytest.mark.skipif(not threads._blas.libraries, reason="this BLAS cannot be controlled")


def blas_threads():
    ours = {library.filepath for library in threads._blas.libraries}
    return {info["num_threads"] for info in threadpool_info() if info["filepath"] in ours}


@pytest.fixture
def two(monkeypatch):
    """Two threads, of which none is left afterwards, and BLAS as it was."""
    monkeypatch.setattr(threads, "count", lambda: 2)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    before = set(sys._current_frames())
    with threadpool_limits(2, "blas"):
        yield
        assert blas_threads() == {2}
    assert any(time.sleep(0.01) or set(sys._current_frames()) <= before for _ in range(1000))


def test_pieces_run_side_by_side_with_one_blas_thread_and_the_callers_errstate(two):
    meeting = threading.Barrier(2, timeout=30)
    with np.errstate(over="ignore"):
        seen = threads.each(lambda k: (meeting.wait() * 0 + k, blas_threads(), np.geterr()["over"]), range(4))
    assert seen == [(k, {1}, "ignore") for k in range(4)]


def test_terms_are_added_in_order_whichever_is_ready_first(two):
    assert threads.total(lambda k: [time.sleep(0.05 * (k == 0)) or str(k)], range(6)) == ["012345"]


@pytest.mark.parametrize("in_main", [True, False])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_on_any_thread_is_raised_and_stops_the_other_pieces(error, in_main, two):
    caller, meeting, begun = threading.current_thread(), threading.Barrier(2, timeout=30), []

    def work(k):
        begun.append(k)
        if k < 2 and meeting.wait() >= 0 and (threading.current_thread() is caller) == in_main:
            raise error
        time.sleep(0.01)

    with pytest.raises(error):
        threads.each(work, range(1000))
    assert len(begun) < 1000


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timers")
def test_ctrl_c_while_waiting_for_another_thread(two):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        threads.each(time.sleep, [0.05, 1])
    signal.signal(signal.SIGALRM, before)


def test_a_users_thread_holds_blas_too(two):
    threads.each(abs, [1, 2])
    seen = []
    (thread := threading.Thread(target=lambda: seen.append(threads.holding_blas(blas_threads)))).start()
    thread.join()
    assert seen == [{1}]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timers")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_blas_as_it_was(two, rng):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in rng.uniform(1e-5, 1e-3, 300):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                threads.each(abs, [1, 2])
            time.sleep(0.01)
            raise KeyboardInterrupt  # Python drops one that lands in a finaliser
        assert not threads._blas.holders
    signal.signal(signal.SIGALRM, before)


def in_child():
    sys.exit(0 if threads.each(abs, [-1, -2, -3]) == [1, 2, 3] and blas_threads() == {2} else 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_trains(two):
    begun, done = threading.Event(), threading.Event()
    training = threading.Thread(target=threads.each, args=(lambda _: begun.set() or done.wait(30), range(2)))
    training.start()
    begun.wait(30)
    (child := multiprocessing.get_context("fork").Process(target=in_child, daemon=True)).start()
    child.join(30)
    done.set()
    training.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("limit", [
    "os.environ['OMP_NUM_THREADS'] = '1'", "os.environ['OPENBLAS_NUM_THREADS'] = '1'",
    "import numpy, threadpoolctl; threadpoolctl.threadpool_limits(1)",
    "os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])", "",
])
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity") or threads._quota() == 1, reason="needs Linux, and two cores")
def test_the_count_follows_the_users_limits(limit):
    code = f"import os\n{limit}\nfrom minicaps.fast import threads\nprint(threads.holding_blas(threads.count))"
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    found = int(subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True).stdout)
    assert (found == 1) == (bool(limit) or len(os.sched_getaffinity(0)) == 1)


@pytest.mark.parametrize(("files", "cores"), [
    ({"cpu.max": "150000 100000"}, 2), ({"cpu.max": "max 100000"}, 0), ({}, 0),
    ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 0),
])
def test_a_containers_quota(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._quota(tmp_path) == cores


INTERRUPTED = """
import faulthandler, os, signal, time
import numpy as np, minicaps as mc
from minicaps.fast import pieces

faulthandler.dump_traceback_later(100, exit=True)
pieces._TINY_STEP = pieces._SMALL_STEP = 0
pieces._LARGE_PIECE = 1
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
model, rng = mc.accelerated(mc.Model(mc.Dense(4, 2), mc.CrossEntropy())), np.random.default_rng(0)
x, labels = rng.random((64, 4)), np.arange(64) % 2
mc.fit(model, x, labels, progress=False)
for delay in rng.uniform(1e-3, 1e-2, 400):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        mc.fit(model, x, labels, epochs=20, batch_size=32, progress=False)
        time.sleep(0.02)
    except KeyboardInterrupt:
        pass
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no timers")
def test_ctrl_c_never_hangs_fit():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    result = subprocess.run([sys.executable, "-c", INTERRUPTED], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["True"], result.stderr
