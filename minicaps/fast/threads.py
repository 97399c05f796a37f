"""Pieces of work on all cores. NumPy lets go of the interpreter's lock, so Python's threads do run side by side.

BLAS is held to one thread meanwhile. Its own threads spin while they wait, and so take the cores from ours, and from
any other process. The pieces depend on shapes alone and are added in order, so no result depends on the threads.

Ctrl-C may land between any two lines. So each clean-up can be done twice, threads meet only in queues written in C, and
the caller takes a lock that others wait for only while signals are put off.
"""

import os
import signal
import threading
from _thread import start_new_thread
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, cached_property, partial
from math import ceil
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]


class _Blas:
    """Its setting belongs to the whole process, in which several of a user's threads may be training."""

    def __init__(self) -> None:
        self.lock, self.holders, self.before = threading.Lock(), set[object](), list[int]()

    @cached_property
    def libraries(self) -> list[Any]:
        try:
            from threadpoolctl import ThreadpoolController
        except ImportError:  # as in a browser
            return []
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def threads(self) -> list[int]:
        """As the user has set them."""
        return self.before if self.holders else [library.get_num_threads() or 1 for library in self.libraries]

    def hold(self, holder: object) -> None:
        with self.lock:
            self.before = self.threads()
            self.holders.add(holder)
            self._set([1] * len(self.before))

    def hold_here(self) -> None:
        """With OpenMP or MKL, the setting is a thread's own."""
        with self.lock:
            if self.holders and any(library.get_num_threads() != 1 for library in self.libraries):
                self._set([1] * len(self.before))

    def release(self, holder: object) -> None:
        with self.lock:
            if self.holders == {holder}:
                self._set(self.before)
            self.holders.discard(holder)

    def after_fork(self) -> None:
        """The threads that held it are not in the child, and nor are those of a crew."""
        self.lock = threading.Lock()
        for holder in list(self.holders):
            self.release(holder)
        _in_piece.set(_crew.get() is not None)
        getattr(_crew.get(), "farewells", []).clear()

    def _set(self, numbers: list[int]) -> None:
        for library, number in zip(self.libraries, numbers, strict=True):
            library.set_num_threads(number)
            if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would heed no other thread again
                library.clear_controlling_thread()


class _Crew:
    """Threads that start when they are first needed. `Thread.start` is not safe from Ctrl-C, so these are bare ones."""

    def __init__(self) -> None:
        self.jobs, self.farewells = SimpleQueue[Any](), list[SimpleQueue[None]]()

    def run(self, job: Callable[[], None], times: int, answers: SimpleQueue[BaseException | None]) -> None:
        while len(self.farewells) < times:
            start_new_thread(self._serve, (farewell := SimpleQueue[None](),))
            self.farewells.append(farewell)
        for _ in range(times):
            self.jobs.put((partial(copy_context().run, job), answers))  # the context carries np.errstate along

    def dismiss(self) -> None:
        self.jobs.put(None)
        while self.farewells:
            self.farewells.pop().get()
        _undisturbed(partial(_blas.release, self))

    def _serve(self, farewell: SimpleQueue[None]) -> None:
        for job, answers in iter(self.jobs.get, None):
            try:
                _blas.hold_here()
                answers.put(job())
            except BaseException as error:
                answers.put(error)
        self.jobs.put(None)  # for the next thread
        farewell.put(None)


_blas, _in_piece, _crew = _Blas(), ContextVar("in_piece", default=False), ContextVar[_Crew | None]("crew", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.after_fork)


def _undisturbed(work: Callable[[], None]) -> None:
    """Ctrl-C, or a time limit's alarm, is heeded afterwards. Python 3.14 may otherwise leave a `with lock:` held."""
    handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    came, is_done = list[tuple[int, Any]](), False

    def put_off(number: int, frame: Any) -> None:
        if is_done:
            handlers[number](number, frame)
        else:
            came.append((number, frame))

    try:
        with suppress(ValueError):  # on any thread but the main one, where no signal lands
            for number in handlers:
                signal.signal(number, put_off)
        work()
    finally:
        try:
            with suppress(ValueError):
                for number, handler in reversed(handlers.items()):
                    signal.signal(number, handler)
        finally:
            is_done = True  # if an alarm has cut that short, `put_off` stays, and hands signals on
        for number, frame in came:
            put_off(number, frame)


def count() -> int:
    """The cores that this process may use, but no more threads than the user allows BLAS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = [int(text) for name in _VARIABLES if (text := os.environ.get(name, "").partition(",")[0]).isdigit()]
    return min(n for n in (cores, _quota(), *(_blas.threads() or asked)) if n)


@cache
def _quota(folder: Path = Path("/sys/fs/cgroup")) -> int:
    """A container's share of the processor, in cores, or 0."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
            return max(0, ceil(quota / period))
    return 0


def holding_blas(work: Callable[[], Result]) -> Result:
    """Calls of `each` within `work` share their threads. None of those outlives it."""
    if _crew.get():
        return work()
    crew, context = _Crew(), copy_context()
    context.run(_crew.set, crew)
    try:
        _undisturbed(partial(_blas.hold, crew))
        return context.run(work)
    finally:
        try:
            crew.dismiss()
        except BaseException:
            crew.dismiss()
            raise


def in_piece() -> bool:
    """Then all cores are busy already."""
    return _in_piece.get()


def each(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    pieces = list(pieces)
    if len(pieces) < 2 or in_piece():
        return in_turn(work, pieces)
    results: list[Any] = [None] * len(pieces)
    waiting = list(enumerate(pieces))[::-1]

    def take_turns() -> None:
        _in_piece.set(True)
        try:
            while turn := _next(waiting):
                results[turn[0]] = work(turn[1])
        finally:
            waiting.clear()  # after an exception or Ctrl-C, no other piece starts

    def share_out() -> list[Result]:
        crew: Any = _crew.get()
        others, answers = min(count(), len(pieces)) - 1, SimpleQueue[BaseException | None]()
        try:
            crew.run(take_turns, others, answers)
        except BaseException:
            waiting.clear()
            raise
        try:
            copy_context().run(take_turns)
        finally:
            errors = [error for _ in range(others) if (error := answers.get())]
        if errors:
            raise errors[0]
        return results

    return holding_blas(share_out)


def in_turn(work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
    return [work(piece) for piece in pieces]


def total(work: Callable[[Piece], Iterable[Any]], pieces: Iterable[Piece], over: Any = each) -> list[Any]:
    """The sums of the arrays that each piece gives. Those of the first piece are added into."""
    sums, early, lock, due = list[Any](), dict[int, list[Any]](), threading.Lock(), 0

    def add_those_due() -> None:
        nonlocal due
        while due in early:
            for k, term in enumerate(early.pop(due)):
                if due:
                    sums[k] += term
                else:
                    sums.append(term)
            due += 1

    def add(turn: tuple[int, Piece]) -> None:
        early[turn[0]] = list(work(turn[1]))
        if lock.acquire(blocking=False):  # nobody waits for it, so Ctrl-C may leave it held
            add_those_due()
            lock.release()

    over(add, enumerate(pieces))
    add_those_due()
    return sums


def _next(waiting: list[tuple[int, Piece]]) -> tuple[int, Piece] | None:
    with suppress(IndexError):
        return waiting.pop()
    return None
