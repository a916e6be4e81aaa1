"""A thread that records where the others are, once the process has made no call for a while.

From this the watcher knows a rank that is blocked from one that is busy, and can show the stack of either.
"""

from __future__ import annotations

import _thread
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import log, reach, sites

if TYPE_CHECKING:
    from .recorder import Recorder

TICK = 0.25
_EAGER_TICKS = 24  # for these, every tick leaves a record; after them, every fourth


class Pulse:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stop = _thread.allocate_lock()
        self._busy = _thread.allocate_lock()
        self._places: dict[int, tuple[tuple[int, ...], float]] = {}  # of each thread at the last tick, and its CPU time
        # If a thread holds the GIL this one falls silent, and the watcher asks for the stacks by a signal.
        self._signal = getattr(signal, "SIGRTMAX", 4) - 4
        if self._signal and signal.getsignal(self._signal) == signal.SIG_DFL:
            faulthandler.register(self._signal, recorder.alive, all_threads=True)
        else:
            self._signal = 0

    def start(self, give_up: Callable[[Exception], None]) -> None:
        self._stop.acquire()
        _thread.start_new_thread(self._run, (give_up,))  # which the program's threading.enumerate() does not show

    def stop(self) -> None:
        """A thread that comes back from C++ while Python shuts down aborts the process."""
        if self._stop.locked():
            self._stop.release()
            self._busy.acquire(timeout=1)

    def _run(self, give_up: Callable[[Exception], None]) -> None:
        recorder, position, quiet = self._recorder, None, 0
        try:
            # The program's signals must wake its main thread, and not this one.
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {self._signal, signal.SIGSEGV})
            if self._signal:
                self._say_how_to_ask()
            with self._busy:
                while not self._stop.acquire(timeout=TICK) and not recorder.stopped:
                    recorder.framework.tick()
                    quiet = quiet + 1 if position == (recorder.log.segment, recorder.log.at) else 0
                    position = recorder.log.segment, recorder.log.at
                    if quiet == 0:
                        self._places = {}
                    elif quiet <= _EAGER_TICKS or quiet % 4 == 0:
                        position = self._stand(position)
        except Exception as error:
            give_up(error)

    def _say_how_to_ask(self) -> None:
        """The signal goes to this thread, since it would cut short a system call of any other."""
        line = f"{os.getpid()} {threading.get_native_id()} {self._signal} {threading.main_thread().ident}\n"
        os.write(self._recorder.alive, line.encode())

    def stand_now(self, queued: list[Any]) -> list[dict[str, Any]]:
        """Records where the threads are, in place of a pulse, and returns that. It returns none if they have moved.

        `queued` holds the calls that a device has not finished. Any of them may be what holds up a thread that waits.
        """
        recorder = self._recorder
        position = recorder.log.segment, recorder.log.at
        self._threads()  # only at a second look is a thread seen to stay
        threads = self._threads()
        with recorder.lock:
            if position != (recorder.log.segment, recorder.log.at):
                return []
            for stand in threads:
                if "waits" in stand:
                    stand["waits"] = list(dict.fromkeys([*stand["waits"], *map(recorder.back, queued)]))
            recorder.make_room()
            recorder.write(log.STAND, threads=threads, behind=[])
        return threads

    def _stand(self, position: tuple[int, int]) -> tuple[int, int]:
        recorder = self._recorder
        fields = {"threads": self._threads(), "behind": recorder.framework.behind()}
        with recorder.lock:
            if position != (recorder.log.segment, recorder.log.at):
                return position  # a call came meanwhile
            recorder.make_room()
            recorder.write(log.STAND, **fields)
            return recorder.log.segment, recorder.log.at

    def _threads(self) -> list[dict[str, Any]]:
        recorder, tops = self._recorder, sys._current_frames()
        del tops[threading.get_ident()]
        for ident in [i for i, thread in list(recorder.threads.items()) if i not in tops and not thread.native]:
            del recorder.threads[ident]
        main, places, self._places = threading.main_thread().ident, self._places, {}
        stands, wakeable, may_wake = [], [], False
        for ident, top in sorted(tops.items(), key=lambda item: item[0] != main):
            frames = [f for f in sites.frames_from(top) if sites.role_of(f.f_code.co_filename) != sites.RECORDER]
            thread, python = recorder.threads.get(ident), threading._active.get(ident)  # type: ignore[attr-defined]
            stand: dict[str, Any] = {"thread": "" if ident == main else str(getattr(python, "name", "native"))}
            waiting = thread and thread.waiting
            if thread and waiting:
                stand.update({} if thread.bounded else {"waits": [recorder.back(waiting)]})
            elif thread:
                place, seconds = self._places[ident] = sites.place_of(top)[0], _cpu_seconds(thread)
                if ident in places and places[ident][0] == place:
                    stand.update(recorder.framework.waits(thread, frames, seconds - places[ident][1] < TICK / 50))
            if len(stand) == 1 and _parked(frames, ident == main):
                stand["parked"] = True
                if ident == main or reach.may_call(frames, python, thread):
                    wakeable.append(stand)
            elif len(stand) == 1 and ident != main and not reach.may_call(frames, python, thread):
                may_wake = may_wake or any(sites.role_of(f.f_code.co_filename) == sites.USER for f in frames)
                continue
            stand["frames"] = sites.stack_of(top)
            stands.append(stand)
        if may_wake:  # a thread of the program's runs, and those that are parked may be waiting for it
            for stand in wakeable:
                del stand["parked"]
        return stands


def _cpu_seconds(thread: Any) -> float:
    try:
        return float(thread.cpu_seconds())
    except OSError:  # it has just ended
        return time.monotonic()


def _parked(frames: list[FrameType], main: bool) -> bool:
    """Reports whether a thread waits for another, so that it can only go on if that one does."""
    names = []
    for frame in frames:
        if sites.role_of(frame.f_code.co_filename) != sites.RUNTIME:
            break
        names.append((frame.f_code.co_filename.rpartition("/")[2], frame.f_code.co_name))
    if names[:1] == [("thread.py", "_worker")]:  # of a pool, with nothing to do
        return True
    if not names or names[0][0] != "threading.py" or names[0][1] == "run":
        return False
    if any(f.f_locals.get("timeout") not in (None, -1) for f in frames[: len(names)]):
        return False
    # A main thread that waits for a queue or an event may well be waiting for its data.
    return not main or any(name in ("join", "_shutdown", "result", "_python_exit") for _, name in names)
