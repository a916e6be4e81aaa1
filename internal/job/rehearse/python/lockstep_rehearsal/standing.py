"""Whether a rank can move. `serialize` asks when all ranks have calls that have not finished."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from types import FrameType
from typing import Any

from lockstep_recorder import sites

from . import link

_FUTEX = {"x86_64": "202"}.get(os.uname().machine, "98")  # the number of the system call


def recorder() -> Any:
    """Returns None until the rank has made a group."""
    hooks = sys.modules["lockstep_recorder.pytorch"].attached
    return hooks.holder.recorder if hooks else None


def line_of(frames: list[tuple[str, int]]) -> str:
    """Names the innermost of the user's lines, or else of a library's."""
    for role in sites.USER, sites.LIBRARY, sites.FRAMEWORK:
        for file, line in frames:
            if sites.role_of(file) == role and not file.startswith("<"):
                return f"{file}:{line}"
    return ""


def line_at(frame: FrameType | None) -> str:
    return line_of([(f.f_code.co_filename, f.f_lineno) for f in sites.frames_from(frame)])


def answer() -> dict[str, Any]:
    """Has the recorder write down where the threads are, and says whether they all wait for other ranks."""
    place = line_at(sys._current_frames().get(threading.main_thread().ident or 0))
    current = recorder()
    if current is None:
        return {"blocked": False, "place": place}
    current.framework.tick()
    current.framework.waits = _waits
    requests = list(link.unfinished.values())
    threads = current.pulse.stand_now([request.call for request in requests if request.call and request.wait])
    waiting = [thread for thread in list(current.threads.values()) if thread.waiting]
    blocked = (
        any("waits" in thread for thread in threads)
        and all("waits" in thread or "parked" in thread for thread in threads)
        and all(_is_asleep(thread.native_id) for thread in waiting)
        and not _any_other_runs()
    )
    return {"blocked": blocked, "place": place}


def _waits(thread: Any, frames: list[FrameType], idle: bool) -> dict[str, Any]:
    """Finds a wait that the recorder does not see, as that of DDP's reducer for its buckets."""
    calls = [request.call for request in list(link.unfinished.values()) if request.call is not None]
    top = sys._current_frames().get(thread.ident)
    if not calls or top is None or not _is_asleep(thread.native_id):
        return {}
    file = top.f_code.co_filename
    role = sites.role_of(file)
    is_program = role in (sites.USER, sites.LIBRARY)
    if role == sites.RUNTIME or (is_program and "wait(" not in linecache.getline(file, top.f_lineno)):
        return {}  # for a lock or a queue of its own
    return {"waits": [recorder().back(call) for call in calls]}


def _system_call(thread: int | str) -> list[str]:
    try:
        with open(f"/proc/self/task/{thread}/syscall") as file:
            return file.read().split()
    except OSError:  # it has just ended
        return []


def _is_asleep(thread: int) -> bool:
    """Reports whether a thread waits for another with no time limit. One that waits for the GIL has a limit."""
    call = _system_call(thread)
    return call[:1] == [_FUTEX] and call[4] == "0x0"


def _any_other_runs() -> bool:
    own = str(threading.get_native_id())
    return any(_system_call(thread) == ["running"] for thread in os.listdir("/proc/self/task") if thread != own)
