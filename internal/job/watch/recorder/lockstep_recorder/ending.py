"""Records how the process ends. One that a signal kills leaves no such record."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any

from . import log, sites

if TYPE_CHECKING:
    from .recorder import Holder

_asked: dict[str, Any] = {}  # the fields for the latest exit that the program asked for


def at_exit(holder: Holder) -> None:
    # A prompt and pytest leave errors there that did not end the program.
    error = None if hasattr(sys, "ps1") or "_pytest.main" in sys.modules else getattr(sys, "last_value", None)
    _record(holder, describe(1, error) if error is not None else _asked or {"code": 0})


def watch_exit_calls(holder: Holder) -> None:
    """Python shows its handlers no exit code, and multiprocessing turns an error into one, or skips them."""
    sys_exit, os_exit = sys.exit, os._exit

    @functools.wraps(sys_exit)
    def noting_exit(code: Any = None) -> Any:
        if threading.current_thread() is threading.main_thread() and not (code and _asked.get("code")):
            _asked.clear()
            _asked.update(describe(code, sys.exc_info()[1]))
        sys_exit(code)

    @functools.wraps(os_exit)
    def recording_exit(status: int) -> Any:
        _record(holder, _asked if status and _asked.get("code") else describe(status, sys.exc_info()[1]))
        os_exit(status)

    sys.exit, os._exit = noting_exit, recording_exit


def describe(code: Any, error: BaseException | None) -> dict[str, Any]:
    code = code & 0xFF if isinstance(code, int) else int(code is not None)
    if error is None or not code:
        return {"code": code, "frames": sites.stack_of(sys._getframe())}
    frames = [sites.describe(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
    # The error's message is left out, since it may hold a tensor's values.
    return {"code": code, "error": type(error).__name__, "frames": sites.shown(frames[::-1])}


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
