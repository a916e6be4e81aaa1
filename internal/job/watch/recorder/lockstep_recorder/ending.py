"""Records how the process ends. One that a signal kills leaves no such record."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import threading
import traceback
from types import FrameType
from typing import TYPE_CHECKING, Any

from . import log, sites

if TYPE_CHECKING:
    from .recorder import Holder

_failure: dict[str, Any] = {}  # the fields for the exit or the error that is ending the program, if its code is not 0


def at_exit(holder: Holder) -> None:
    # A prompt and pytest leave errors there that did not end the program.
    error = None if hasattr(sys, "ps1") or "_pytest.main" in sys.modules else getattr(sys, "last_value", None)
    _record(holder, describe(1, error) if error is not None else _failure or {"code": 0})


def watch_exits(holder: Holder) -> None:
    """Python shows its handlers no exit code, and multiprocessing turns an error into one, or skips them."""
    os_exit, print_exc = os._exit, traceback.print_exc

    @functools.wraps(os_exit)
    def recording_exit(status: int) -> Any:
        _record(holder, _failure if status and _failure else describe(status, sys.exc_info()[1]))
        os_exit(status)

    @functools.wraps(print_exc)
    def noting_error(*args: Any, **kwargs: Any) -> None:
        _note(sys._getframe().f_back, 1, sys.exc_info()[1])
        print_exc(*args, **kwargs)

    os._exit, traceback.print_exc = recording_exit, noting_error
    os.register_at_fork(after_in_child=_failure.clear)
    with contextlib.suppress(ImportError, AttributeError):  # this Python has no ctypes
        _watch_exit_codes()


def _watch_exit_codes() -> None:
    """No hook sees the SystemExit that ends a program, but whoever ends it must read the exception's code."""
    import ctypes

    modified, code = ctypes.pythonapi.PyType_Modified, vars(SystemExit)["code"]

    def noting_code(error: SystemExit) -> Any:
        _note(sys._getframe().f_back, code.__get__(error), error)
        return code.__get__(error)

    (attributes,) = gc.get_referents(vars(SystemExit))  # a built-in type only shows a view of them
    attributes["code"] = property(noting_code, code.__set__, code.__delete__)
    modified(ctypes.py_object(SystemExit))


def _note(handler: FrameType | None, code: Any, error: BaseException | None) -> None:
    """The program may catch an exit and go on. It ends if the handler is Python itself, or multiprocessing."""
    final = handler is None or handler.f_globals.get("__name__") == "multiprocessing.process"
    if final and not _failure and threading.current_thread() is threading.main_thread():
        with contextlib.suppress(Exception):  # an error here would change the program's exit code
            fields = describe(code, error)
            _failure.update(fields if fields["code"] else {})


def leaving() -> dict[str, Any]:
    """Describes how this thread leaves its job, which may be in the "finally" of a rank that is crashing."""
    error = sys.exc_info()[1]
    return describe(error.code if isinstance(error, SystemExit) else int(isinstance(error, Exception)), error)


def describe(code: Any, error: BaseException | None) -> dict[str, Any]:
    code = code & 0xFF if isinstance(code, int) else int(code is not None)
    if error is None or not code:
        return {"code": code, "frames": sites.stack_of(sys._getframe())}
    if isinstance(error, SystemExit) and isinstance(error.__context__, Exception):
        error = error.__context__
    trace = error.__traceback__
    frames = [sites.describe(f.f_code, line) for f, line in traceback.walk_tb(trace)][::-1]
    frames += sites.stack_of(trace.tb_frame.f_back) if trace else []
    # The error's message is left out, since it may hold a tensor's values.
    name = "" if isinstance(error, SystemExit) else type(error).__name__
    return {"code": code, "error": name, "frames": sites.shown(frames)}


def handling() -> str:
    """Describes the error that this thread is handling. A rank that cleans up after one makes other calls."""
    error = sys.exc_info()[1]
    frames = describe(1, error)["frames"] if isinstance(error, Exception) else []
    at = next((f for f in frames if f["role"] == sites.USER), None)
    return f"{type(error).__name__} from {at['file']}:{at['line']}" if at else ""


def _record(holder: Holder, fields: dict[str, Any]) -> None:
    recorder = holder.recorder
    if recorder is not None:
        with contextlib.suppress(Exception):  # there is nothing left to give up
            recorder.pulse.stop()
            recorder.framework.tick()
            recorder.write(log.EXIT, **fields)
