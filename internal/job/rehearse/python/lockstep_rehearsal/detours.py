"""Tells where the rehearsal has sent the script down a path that it might not take on a cluster.

An error counts once it reaches the script's own code. Libraries try for optional things all the time, and the errors
that they catch for themselves are left alone.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
import os
import socket
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from lockstep_recorder import sites

from . import handlers, lacks, link, standing

_MOST_TOLD = 50
_TOOL = 4  # a number in sys.monitoring that is not set aside for debuggers and the like

_libraries: set[str] = set()  # that are not the script's own, even if they are installed from a checkout
_main_package = ""  # is the script's own, even if it is installed
_told: set[tuple[str, str]] = set()


class CannotRehearse(RuntimeError):
    """The script does something that is right on a cluster, and that a rehearsal cannot follow."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        give_up(self, "support")


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(": ")[:300]


def give_up(error: BaseException, lack: str, place: str = "") -> None:
    """Tells of an error that a cluster would not raise. The script may catch it, and skip what it would do there."""
    vars(error)["_lockstep_lacks"] = lack
    place = place or standing.line_at(sys._getframe())
    _tell("detour", place, {"error": summary(error), "lacks": lack})


def lack_behind(error: BaseException) -> str:
    return _given_up(error) or lacks.of(error)


def _given_up(error: BaseException) -> str:
    return next(filter(None, (vars(e).get("_lockstep_lacks") for e in lacks.chain(error))), "")


def _tell(kind: str, place: str, fields: dict[str, str]) -> None:
    if (kind, place) not in _told and sum(told == kind for told, _ in _told) < _MOST_TOLD:
        _told.add((kind, place))
        link.send_for_rank({kind: {"place": place, **fields}})


@functools.cache
def _role_of(filename: str) -> str:
    return sites.role_of(filename)


def _is_own_module(name: object, filename: str) -> bool:
    package = lacks.package_of(name)
    if _role_of(filename) == sites.LIBRARY:
        return package in (_main_package, "__main__")
    return _role_of(filename) == sites.USER and package not in _libraries and not filename.startswith("<")


def _is_own(frame: FrameType) -> bool:
    return _is_own_module(frame.f_globals.get("__name__"), frame.f_code.co_filename)


def own_caller() -> str:
    """Names the line that has called into Python's own library, if that line is the script's."""
    for frame in sites.frames_from(sys._getframe()):
        if _role_of(frame.f_code.co_filename) not in (sites.RECORDER, sites.RUNTIME):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}" if _is_own(frame) else ""
    return ""


def _raised(code: CodeType, offset: int, error: BaseException) -> None:
    """Python calls this in every frame that an error reaches."""
    if type(error) is not StopIteration and _is_own(sys._getframe(1)):
        _reached(error)


def _reached(error: BaseException) -> None:
    with contextlib.suppress(Exception):  # such as that of a faulty __str__, which must not replace the script's
        if not isinstance(error, Exception) or _given_up(error):
            return
        lack = lacks.of(error)
        if lack or isinstance(error, ImportError):
            frame, line = [step for step in traceback.walk_tb(error.__traceback__) if _is_own(step[0])][-1]
            place = f"{frame.f_code.co_filename}:{line}"
            if lack:
                give_up(error, lack, place)
            else:
                _absent(getattr(error, "name", None) or summary(error)[:100], place)


def _absent(module: str, place: str) -> None:
    # What Python and PyTorch lack is a matter of their versions.
    if lacks.package_of(module) not in (*sys.stdlib_module_names, "torch"):
        _tell("absent", place, {"module": module})


def _finding(find_spec: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(find_spec)
    def finding(name: str, package: str | None = None) -> Any:
        spec = find_spec(name, package)
        if spec is None and (place := own_caller()):
            _absent(name, place)
        return spec

    return finding


def _watch_connections(hidden_ports: list[int]) -> None:
    """The guard has a loopback of its own, so there the servers of this machine seem to be down."""
    connect, connect_ex = socket.socket.connect, socket.socket.connect_ex

    def failed(client: socket.socket, address: Any, number: int | None) -> None:
        if client.family == socket.AF_UNIX:
            lacks.server_hidden |= number == errno.ECONNREFUSED
        else:
            lacks.server_hidden |= address[1] in hidden_ports

    def connecting(self: socket.socket, address: Any) -> None:
        try:
            connect(self, address)
        except OSError as error:
            failed(self, address, error.errno)
            raise

    def trying(self: socket.socket, address: Any) -> int:
        number = connect_ex(self, address)
        if number:
            failed(self, address, number)
            error = OSError(number, os.strerror(number))
            if lacks.of(error) and (place := own_caller()):
                give_up(error, "network", place)
        return number

    socket.socket.connect, socket.socket.connect_ex = connecting, trying  # type: ignore[assignment, method-assign]


def prepare(plan: dict[str, Any], libraries: set[str]) -> None:
    """Runs before the libraries are imported."""
    global _main_package
    _libraries.update(libraries, lacks.GPU_LIBRARIES)
    if plan["module"] and lacks.package_of(plan["script"]) not in _libraries:
        _main_package = lacks.package_of(plan["script"])
    lacks.refused.update(["writes"] * plan["guarded"], ["network"] * plan["offline"])
    if plan["offline"]:
        _watch_connections(plan["hidden_ports"] or [])
    if sys.version_info >= (3, 12):
        # Python then writes to each function as it first runs. Done now, that copies no memory that ranks share.
        sys.monitoring.use_tool_id(_TOOL, "lockstep")
        sys.monitoring.set_events(_TOOL, sys.monitoring.events.RAISE)


def start() -> None:
    """Runs once the libraries have been imported."""
    importlib.util.find_spec = _finding(importlib.util.find_spec)
    if sys.version_info >= (3, 12):
        sys.monitoring.register_callback(_TOOL, sys.monitoring.events.RAISE, _raised)
    else:
        handlers.install(_is_own_module, _reached)
