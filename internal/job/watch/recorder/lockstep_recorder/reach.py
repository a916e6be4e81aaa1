"""Whether a thread may yet make a call, judged by the code that it can reach."""

from __future__ import annotations

import inspect
import itertools
import re
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from . import sites
from .threads import Thread

_MOST_OBJECTS = 64  # whose attributes are searched for the functions that a thread may call
_CALLS = re.compile(
    r"all_?(reduce|gather|to_all)|broadcast|barrier|scatter|isend|^(send|i?recv|reduce|gather)(_object.*)?$"
)
# A function that names the package communicates, unless it does so to ask one of these.
_PACKAGES, _QUESTIONS = re.compile(r"^dist$|distributed"), {"get_rank", "get_world_size", "is_initialized"}
_RUNS_TASKS = {("concurrent.futures.thread", "_worker"), ("multiprocessing.pool", "worker")}


def may_call(frames: list[FrameType], python: Any, thread: Thread | None) -> bool:
    """Tells a thread that may yet make a call from one that only logs, loads data or draws a progress bar."""
    code = [f.f_code for f in frames if sites.role_of(f.f_code.co_filename) != sites.RUNTIME]
    if thread and thread.site and any(c is earlier for c in code for earlier in thread.site.code):
        return True
    # A pool's task may be followed by any other, or by a callback.
    if any((f.f_globals.get("__name__"), f.f_code.co_name) in _RUNS_TASKS for f in frames[1:]):
        return True
    if any(_CALLS.search(name) for c in code for name in c.co_names):  # a library's function, too
        return True
    scopes = [(f.f_code, f.f_globals, _locals_of(f)) for f in frames if _is_users(f.f_code)]
    later: Any = getattr(python, "function", None)  # of a threading.Timer
    if hasattr(later, "__code__"):
        scopes.append((later.__code__, later.__globals__, [getattr(later, "__self__", None)]))
    seen = set()
    while scopes:  # the program's functions on its stack, and those that they can reach
        function, names, objects = scopes.pop()
        if id(function) in seen or not _is_users(function):
            continue
        seen.add(id(function))
        if _communicates(function.co_names):
            return True
        objects = _reached([*objects, *map(names.get, function.co_names)], function.co_names)
        scopes += [(f.__code__, f.__globals__, objects) for f in objects if type(f) is FunctionType]
    return False


def _is_users(code: CodeType) -> bool:
    return sites.role_of(code.co_filename) == sites.USER


def _communicates(names: tuple[str, ...]) -> bool:
    if any(map(_CALLS.search, names)):
        return True
    return any(map(_PACKAGES.search, names)) and not _QUESTIONS.intersection(names)


def _locals_of(frame: FrameType) -> list[Any]:
    code = frame.f_code
    read = sites.variables([frame], 0, *code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return read(frame) if read else []


def _reached(objects: list[Any], names: tuple[str, ...]) -> list[Any]:
    """Adds the attributes of some names to the objects, and theirs in turn. It runs none of the program's code."""
    reached = {id(o): o for o in objects}
    queue = list(reached.values())
    for value in itertools.islice(queue, _MOST_OBJECTS):
        if type(value) in (MethodType, staticmethod, classmethod):
            more = [value.__func__, getattr(value, "__self__", None)]
        else:
            more = [inspect.getattr_static(value, name, None) for name in names]
        for other in more:
            if id(other) not in reached:
                reached[id(other)] = other
                queue.append(other)
    return queue
