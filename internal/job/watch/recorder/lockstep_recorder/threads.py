"""Whether the calls of two threads are ordered.

A call counts as ordered after another thread's if its own thread has since done anything that might have waited:
it joined a thread, or used an event, a queue, a future or a semaphore. All of those but the first are built on
threading.Condition. This errs towards "ordered", since ranks that really interleave differently show it anyway.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from .sites import Site


class Thread:
    """What the recorder knows of a thread that has made a call."""

    def __init__(self) -> None:
        self.ident, self.native_id = threading.get_ident(), threading.get_native_id()
        python = threading._active.get(self.ident)  # type: ignore[attr-defined]
        # A thread that the framework started, as for a backward pass, works in the order of the one that it serves.
        self.native = python is None or isinstance(python, threading._DummyThread)
        self.name = "" if self.native or python is threading.main_thread() else str(python.name)
        self.clock = time.pthread_getcpuclockid(self.ident) if hasattr(time, "pthread_getcpuclockid") else None
        self.waiting: Any = None  # the call that it is blocked in
        self.bounded = False  # it will stop waiting by itself
        self.site: Site | None = None  # of its latest call
        self.batch = 0  # how many more calls belong to the batch that it is launching
        self.batched: list[Any] = []  # the calls of that batch so far

    def cpu_seconds(self) -> float:
        return time.process_time() if self.clock is None else time.clock_gettime(self.clock)


class _Local(threading.local):
    thread: Thread | None = None
    synchronised = float("inf")  # how many calls the process had made when this thread last may have waited


local = _Local()


def watch_synchronisation(calls_so_far: Callable[[], int]) -> None:
    leave = threading.Condition.__exit__

    @functools.wraps(leave)
    def noting_exit(self: Any, *args: Any) -> Any:
        local.synchronised = calls_so_far()
        return leave(self, *args)

    def noting_return(method: Any) -> Any:
        @functools.wraps(method)
        def noting(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            finally:
                local.synchronised = calls_so_far()

        return noting

    threading.Condition.__exit__ = noting_exit  # type: ignore[method-assign]
    for name in "join", "is_alive":
        setattr(threading.Thread, name, noting_return(getattr(threading.Thread, name)))
