"""MPI ranks that exchange data, and that all fail if one does.

Every exchange begins with a meeting. A rank that fails goes to one more meeting and says so, and whatever the others
had come for, they raise its error. If they do not come, it ends the job.
"""

import os
import pickle
import platform
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

World: TypeAlias = Any  # an mpi4py communicator, or None for one process
T = TypeVar("T")

_PATIENCE = 30.0  # seconds that a failed rank waits for the others


class Team:
    """A context that every rank of `world` enters. All must then call the same methods in the same order."""

    def __init__(self, world: World) -> None:
        self.rank: int = 0 if world is None else world.rank
        self.size: int = 1 if world is None else world.size
        self.is_leader = self.rank == 0  # only it prints and writes
        self._world, self._arrival, self._has_failed, self._undo = world, None, False, ExitStack()

    def __enter__(self) -> Self:
        if self.size > 1:
            self._own = self._world.Dup()  # so that no message of the user's is taken for one of ours
            self._undo.callback(self._own.Free)
            self._keep_to_own_cores()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._undo:
            if not self._has_failed:
                self.gather(None, "the end", error)

    def gather(self, value: T, purpose: str = "a value", error: BaseException | None = None) -> list[T]:
        """A meeting. Gives every rank's value."""
        if self.size == 1:
            return [value]
        said = purpose, pickle.dumps(value), error and _report(error)
        self._wait_for_all(error)
        purposes, values, reports = zip(*self._own.allgather(said), strict=True)
        self._has_failed = any(reports) or len(set(purposes)) > 1
        if error is None and any(reports):
            raise next(_relayed(rank, *report) for rank, report in enumerate(reports) if report)
        if error is None and self._has_failed:
            raise ValueError(f"the MPI ranks are out of step: they came for {' and for '.join(purposes)}")
        return list(map(pickle.loads, values))

    def anyone(self, says: bool) -> bool:
        return any(self.gather(says, "a vote"))

    def total(self, mine: np.ndarray, purpose: str) -> np.ndarray:
        total = np.empty_like(mine)
        self.gather(None, purpose)
        self._own.Allreduce(mine, total)
        return total

    def from_leader(self, make: Callable[[], T]) -> T:
        """What `make` gives on rank 0. No other rank calls it."""
        if self.size == 1:
            return make()
        from mpi4py.util import pkl5  # which can send more than 2 GB

        value = make() if self.is_leader else None
        self.gather(None, "a broadcast")
        return pkl5.Intracomm(self._own).bcast(value)

    def _wait_for_all(self, error: BaseException | None) -> None:
        self._arrival = arrival = self._arrival or self._own.Ibarrier()  # Ctrl-C may have cut the last wait short
        began = time.monotonic()
        while not arrival.Test():
            if (waited := time.monotonic() - began) > _PATIENCE and error is not None:
                traceback.print_exception(error)
                print(f"error: MPI rank {self.rank} failed, and the others do not answer", file=sys.stderr, flush=True)
                time.sleep(0.5)  # the launcher drops output that it has not yet passed on
                self._world.Abort(1)
            if waited > 0.001:  # MPI's own wait would keep a core busy
                time.sleep(min(0.01, waited / 50))
        self._arrival = None

    def _keep_to_own_cores(self) -> None:
        """Hold BLAS, and so our threads, to this rank's share of its machine. A launcher may have bound it to some."""
        from threadpoolctl import ThreadpoolController

        places, blas = self.gather({(platform.node(), core) for core in _cores()}), ThreadpoolController()
        users, mine = Counter(place for each in places for place in each), places[self.rank]
        share = max(1, len(mine) // max(users[place] for place in mine))
        allowed = [pool["num_threads"] for pool in blas.select(user_api="blas").info()]
        self._undo.enter_context(blas.limit(limits=min([share, *allowed]), user_api="blas"))


def _cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _report(error: BaseException) -> tuple[bytes, str]:
    text = "".join(traceback.format_exception(error)).strip()
    with suppress(Exception):
        return pickle.dumps(error), text
    return b"", text


def _relayed(rank: int, packed: bytes, text: str) -> BaseException:
    """Of the same class if it can be, so that every rank takes the same `except`."""
    error: BaseException = RuntimeError(text.splitlines()[-1])
    with suppress(Exception):
        error = pickle.loads(packed)
    error.add_note(f"(on MPI rank {rank})")
    error.__cause__ = RuntimeError(f"on MPI rank {rank}:\n{text}")
    return error
