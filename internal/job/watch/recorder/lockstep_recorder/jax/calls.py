"""Which job the process is in, and what is recorded of each execution."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import jax

from .. import sites
from ..recorder import FAILED, QUEUED, REFUSED, Call, Framework, Holder, Recorder
from ..threads import Thread, local
from . import identity, modules, trial, values
from .dispatch import Dispatch, Listener
from .modules import Module
from .progress import Progress

_ROOT = os.path.dirname(jax.__file__) + os.sep
_INSIDE = _ROOT, os.path.dirname(__file__) + os.sep
_MULTIHOST = _ROOT + "experimental/multihost_utils.py"
_LONGEST_NAME = 200


class HooksDoNotFit(Exception):
    """They are private to JAX, and this version has changed them."""


class Jax(Framework, Listener):
    """Is made as the import of JAX ends, so that an exit is recorded before JAX waits for the others to exit."""

    def __init__(self, dispatch: Dispatch | None) -> None:
        sites.framework_roots.append(_ROOT)
        self.name = f"JAX {jax.__version__}"
        self.holder = Holder(self)
        self._dispatch = dispatch
        self._progress = Progress()
        self._launching: dict[Thread, Call] = {}
        self._place: tuple[int, int] | None = None  # its rank, and the size of its job
        self._tried = False
        self._unfit = ""  # why, if the hooks do not fit
        self._hook_distributed()
        try:
            if dispatch is None:
                raise ImportError("it has no pxla")
            dispatch.listener = self
            dispatch.install()
            self._hook_transfers()
        except Exception as error:
            self._unfit = repr(error)

    def _hook_distributed(self) -> None:
        from jax._src.distributed import State

        initialize, shutdown = State.initialize, State.shutdown

        @functools.wraps(initialize)
        def initializing(state: Any, *args: Any, **kwargs: Any) -> None:
            initialize(state, *args, **kwargs)
            try:
                # Machines spell the host in different ways. A process that ends waits for the others, unless they
                # are to go on without it.
                together = not getattr(jax.config, "jax_enable_recoverability", False)
                port = state.coordinator_address.rpartition(":")[2]
                self._join(port, state.process_id, state.num_processes, together)
            except Exception as error:
                self.holder.give_up(error)

        @functools.wraps(shutdown)
        def shutting_down(state: Any, *args: Any, **kwargs: Any) -> None:
            try:
                if self.holder.recorder is not None and state.client is not None:
                    self.holder.recorder.leave()
                    self._place, self._progress = None, Progress()
            except Exception as error:
                self.holder.give_up(error)
            shutdown(state, *args, **kwargs)

        State.initialize, State.shutdown = initializing, shutting_down

    def _hook_transfers(self) -> None:
        from jax._src import dispatch

        def transferring(*args: Any, **kwargs: Any) -> Any:
            try:
                if self.holder.recorder is not None:
                    self.holder.recorder.note("unseen", "copies between processes by jax.device_put")
            except Exception as error:
                self.holder.give_up(error)
            initialize(*args, **kwargs)

        transfer = getattr(dispatch, "_DeferredCrossHostTransferArg", None)
        if transfer is not None:
            initialize, transfer.__init__ = transfer.__init__, transferring

    def _join(self, job: str, rank: int, size: int, together: bool) -> None:
        recorder = self.holder.start()
        if recorder is not None:
            recorder.join(job, rank, size, together=together)
            self._place = rank, size
            if self._unfit:
                self._step_aside(self._unfit)

    def _join_without_coordinator(self, module: Module) -> None:
        """TPUs find each other without jax.distributed, and any devices stay connected after its shutdown."""
        if self._place is None:
            self._join("", *module.place, together=False)

    def _step_aside(self, why: str) -> None:
        """Says so at once, since the job may hang before there is a verdict. A process in no job is silent."""
        self._unfit = why
        if self.holder.recorder is not None:
            print(f"serialize: this process is not watched, since the hooks do not fit {self.name}", file=sys.stderr)
            self.holder.give_up(HooksDoNotFit(f"{self.name}: {why}"))

    def module_of(self, executable: Any) -> Module | None:
        try:
            module = None if self._unfit and self._place else modules.module_of(executable)
            if module is None:
                return None
            self._join_without_coordinator(module)
            if self._place not in (None, module.place) and len(module.members) < module.place[1]:
                raise RuntimeError("jax.process_index() is not the process_id that jax.distributed was given")
            if self.holder.recorder is not None and self._dispatch is not None and not self._tried:
                self._tried = True
                if not trial.fits(self._dispatch):
                    self._step_aside("they missed the calls of a trial")
            self._progress.can_tell_idle &= module.on_cpu and not module.calls_back
        except (AttributeError, TypeError) as error:
            self._step_aside(repr(error))
            return None
        except Exception as error:
            self.holder.give_up(error)
            return None
        return None if self.holder.recorder is None else module

    def bypassed(self) -> None:
        self._step_aside("a call passed them by")

    def choose(self, module: Module, args: Sequence[Any]) -> Sequence[int]:
        try:
            return values.choose(module, args) if module.chooses else ()
        except Exception as error:
            self.holder.give_up(error)
            return ()

    def before(self, module: Module, chosen: dict[int, Any]) -> None:
        recorder = self.holder.recorder
        if recorder is None:
            return
        try:
            self._join_without_coordinator(module)
            if local.thread in self._launching:  # on the fast path, an error leaves no trace
                recorder.done(self._launching.pop(local.thread), FAILED)
            frame, entry = _caller(sys._getframe(1))
            name, barrier = module.name, None
            if entry is not None and entry.f_code.co_filename == _MULTIHOST:
                name = entry.f_code.co_name
                if name == "sync_global_devices":
                    barrier = str(entry.f_locals.get("name"))[:_LONGEST_NAME]
            digests = self._digests(chosen) if chosen else ()
            call = recorder.issue(frame, module.group(recorder), (module, name, barrier, digests), self._describe)
            call.thread.waiting = None  # `waits` tells, since it can check that the thread is still there
            self._launching[call.thread] = call
        except Exception as error:
            self.holder.give_up(error)

    def _digests(self, chosen: dict[int, Any]) -> tuple[tuple[int, str], ...]:
        local_work = any(isinstance(x, jax.Array) and not x._committed for x in chosen.values())
        may_wait = local_work and not self._progress.unfinished()
        return tuple((i, values.digest(x, may_wait)) for i, x in chosen.items())

    def _describe(self, what: Any) -> dict[str, Any]:
        module, name, barrier, digests = what
        module.write(self.holder.recorder)
        fields = {"name": name, "kind": module.kind, "module": module.digest}
        if barrier is not None:
            fields.update(kind="barrier", attrs=f"name={barrier}")
        if digests:
            fields["values"] = {module.first_argument + i: digest for i, digest in digests}
        return fields

    def after(self, module: Module, results: Sequence[Any]) -> None:
        recorder = self.holder.recorder
        if recorder is None:
            return
        try:
            call = self._launching.pop(local.thread, None)  # type: ignore[arg-type]
            if call is None:
                self._step_aside("a call was only seen after its launch")
                return
            self._progress.launched(call, module, results)
            recorder.done(call, QUEUED)
        except Exception as error:
            self.holder.give_up(error)

    def failed(self, module: Module, error: BaseException) -> None:
        recorder, call = self.holder.recorder, self._launching.pop(local.thread, None)  # type: ignore[arg-type]
        try:
            if recorder is not None and call is not None:
                recorder.done(call, _outcome(error))
        except Exception as ours:
            self.holder.give_up(ours)

    def inspect(self, site: sites.Site, frame: FrameType, what: Any) -> None:
        _, name, barrier, _ = what
        if barrier is None:
            identity.inspect(site, frame, rooted=name == "broadcast_one_to_all")

    def tick(self) -> None:
        self._progress.tick()
        # This is also called as the program ends. If its thread has left a launch unfinished, that raised an error.
        if self.holder.recorder is not None and local.thread in self._launching:
            self.holder.recorder.done(self._launching.pop(local.thread), FAILED)

    def waits(self, thread: Thread, frames: list[FrameType], idle: bool) -> dict[str, Any]:
        recorder: Recorder | None = self.holder.recorder
        if recorder is None or not frames:
            return {}
        call = self._launching.get(thread)
        there = call is not None and sites.place_of(_caller(frames[0])[0])[0] == call.site.place
        return self._progress.waits(frames[0], recorder.back(call) if call and there else None, idle)

    def behind(self) -> list[dict[str, int]]:
        return self._progress.behind(list(self._launching.values()))


def _caller(frame: FrameType | None) -> tuple[FrameType | None, FrameType | None]:
    """Returns the program's frame that called into JAX, and the frame that it called."""
    entry = None
    while frame is not None and frame.f_code.co_filename.startswith(_INSIDE):
        entry, frame = frame, frame.f_back
    return frame, entry


def _outcome(error: BaseException) -> int:
    if isinstance(error, FloatingPointError) or type(error).__name__ == "InternalFloatingPointError":
        return QUEUED  # it ran, and jax_debug_nans disliked the result
    ran = type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError") or not isinstance(error, Exception)
    return FAILED if ran else REFUSED
