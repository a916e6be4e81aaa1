"""Waits, and how far calls have got.

Python waits for a call through its Work. C++ does so unseen, as DDP's reducer does, so the Works of its calls are
held until they have finished, and a thread's stack shows whether it is blocked in one.
"""

from __future__ import annotations

import collections
import linecache
import os
import weakref
from types import FrameType
from typing import Any

import torch

from .. import sites
from ..recorder import FAILED, FINISHED, QUEUED, Call, Holder, Recorder
from ..threads import Thread
from . import early

Work = torch._C._distributed_c10d.Work

_MOST_HELD, _MOST_LAUNCHED = 4096, 16
_FROM_ANY: Any = ()  # in place of a call's others, if it receives from any rank
_is_completed, _wait = Work.is_completed, Work.wait


class Works:
    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._calls: dict[int, Call] = {}  # by the id of a Work that Python has, and has not waited for
        self._held: collections.deque[Call] = collections.deque(maxlen=_MOST_HELD)
        self._finished: list[Call] = []  # of which the records have yet to tell
        self._early = early.Guards(holder)
        self._launched: collections.deque[Call] = collections.deque(maxlen=_MOST_LAUNCHED)  # by C++, on a device
        os.register_at_fork(after_in_child=self._forget)
        get_future = Work.get_future

        def waiting(work: Any, *args: Any, **kwargs: Any) -> Any:
            call, recorder = self._calls.pop(id(work), None), holder.recorder
            if call is None or recorder is None:
                return _wait(work, *args, **kwargs)
            bounded = any(args) or any(kwargs.values()) if args or kwargs else False
            try:
                if call.guards is not None or self._early.calls:
                    self._early.waited(recorder, call)
                recorder.wait(call, bounded)
            except Exception as error:
                holder.give_up(error)
            try:
                result = _wait(work, *args, **kwargs)
            except BaseException as error:
                if isinstance(error, RuntimeError) and (not bounded or _is_completed(work)):
                    self.end(call, FAILED)
                else:  # the program only stopped waiting, and may wait again
                    self._calls[id(work)], recorder.thread().waiting = call, None
                raise
            call.work = None
            if call.group.streamed:
                self.end(call, QUEUED)
            else:
                outcome = work._source_rank() if call.others is _FROM_ANY else FINISHED
                self.end(call, outcome)
                if self._early.calls:
                    self._early.heard(call, outcome)
            return result

        def taking_future(work: Any) -> Any:
            call = self._calls.pop(id(work), None)
            if call is not None:
                self._early.release(call)
                self._hold(call, work)
            return get_future(work)

        def polling(work: Any) -> Any:
            completed = _is_completed(work)
            call = self._calls.pop(id(work), None) if completed else None
            if call is not None:
                self._early.release(call)
                self.end(call, FINISHED)
            return completed

        for name, hook in ("wait", waiting), ("get_future", taking_future), ("is_completed", polling):
            hook.__name__, hook.__doc__ = name, getattr(Work, name).__doc__
            hook._torchdynamo_disable = True  # type: ignore[attr-defined]
            setattr(Work, name, hook)

    def _forget(self) -> None:
        # A child must not touch its parent's Works, even to destroy them.
        self._inherited, self._held = self._held, collections.deque(maxlen=_MOST_HELD)
        self._calls.clear()
        self._finished.clear()
        self._launched.clear()

    def end(self, call: Call, outcome: int) -> None:
        recorder = self._holder.recorder
        if recorder is not None:
            try:
                for other in call.others or ():
                    recorder.done(other, outcome)
                recorder.done(call, outcome)
            except Exception as error:
                self._holder.give_up(error)

    def adopt(self, work: Any, call: Call, results: list[Any], operands: list[Any], kind: str) -> None:
        """Takes the Work of a call that Python made."""
        call.thread.waiting = None
        if call.thread.batch < 0:  # the whole batch will have one
            return
        if work is None:  # the call went to the current stream, so what follows there waits for it
            self.end(call, QUEUED)
            return
        calls, key = self._calls, id(work)
        calls[key] = call
        call.work = weakref.ref(work, lambda _: calls.pop(key, None))
        if kind == "recv_any":
            call.others = _FROM_ANY
        if call.site.own or self._early.calls:
            try:
                self._early.guard(call, results, operands, kind)
            except Exception as error:
                self._holder.give_up(error)

    def finish(self, work: Any, call: Call) -> None:
        """Waits for a call that blocks the host, in place of a caller that was about to.

        Nothing hangs on the news that it has finished. So that is left for the next poll, or for the time in which
        the backend works on the next call.
        """
        self._record_finished()
        try:
            _wait(work)
        except RuntimeError:
            self.end(call, FAILED)
            raise
        finally:
            call.thread.waiting = None
        self._finished.append(call)
        if self._early.calls:
            self._early.heard(call, FINISHED)

    def _record_finished(self) -> None:
        while self._finished:
            try:
                call = self._finished.pop()
            except IndexError:  # another thread has taken it
                return
            self.end(call, FINISHED)

    def hold(self, call: Call, boxed: Any) -> None:
        """Takes the Work of a call that C++ made."""
        call.thread.waiting = None
        try:
            self._hold(call, None if call.group.streamed else Work.unbox(boxed))
        except Exception as error:
            self._holder.give_up(error)

    def _hold(self, call: Call, work: Any) -> None:
        call.work = None
        if call.group.streamed:  # holding its Work would hold its tensors, and so the device's memory
            self._launched.append(call)
        elif work is not None:
            call.work = work
            self._held.append(call)

    def poll(self, recorder: Recorder, everything: bool = False) -> None:
        """Records the end of the held calls that have finished: of all, or only of the oldest."""
        self._record_finished()
        if not self._held:
            return
        with recorder.lock:
            while self._held and _is_completed(self._held[0].work):
                self._finish(recorder, self._held.popleft())
            for call in [c for c in self._held if _is_completed(c.work)] if everything else ():
                self._held.remove(call)
                self._finish(recorder, call)

    def _finish(self, recorder: Recorder, call: Call) -> None:
        work, call.work = call.work, None
        recorder.done(call, FINISHED if _succeeded(work) else FAILED)

    def inferred(self, thread: Thread, frames: list[FrameType], idle: bool) -> dict[str, Any]:
        """Works out what a thread that stays at one instruction is waiting for."""
        recorder = self._holder.recorder
        if recorder is None or not frames:
            return {}
        top = frames[0]
        line = linecache.getline(top.f_code.co_filename, top.f_lineno or 0)
        if any(f.f_code.co_name == "destroy_process_group" for f in frames[:3]):
            return {"device": True}
        if sites.role_of(top.f_code.co_filename) == sites.RUNTIME or "sleep(" in line:
            return {}
        held, place = list(self._held), sites.place_of(top)[0]
        # A functional collective is waited for by an op, and others through a future.
        in_op = top.f_code.co_filename.endswith(("torch/_ops.py", "torch/futures/__init__.py"))
        if not in_op and ".wait()" not in line and "wait_tensor" not in line:
            held = [call for call in held if call.site.place[-len(place) :] == place]  # it has not returned since
        if held and idle:
            return {"waits": [recorder.back(call) for call in held]}
        while self._launched:  # C++ has made its stream wait for these by now, or is about to
            recorder.done(self._launched.popleft(), QUEUED)
        return {"device": True} if any(group.streamed for group in recorder.groups) else {}


def _succeeded(work: Any) -> bool:
    try:
        return bool(_wait(work))  # which returns at once
    except RuntimeError:
        return False
