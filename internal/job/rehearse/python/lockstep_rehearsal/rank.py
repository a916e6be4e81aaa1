"""Runs the script in a process that has just been forked, and tells how it failed."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import gc
import os
import runpy
import sys
import threading
import traceback
import types
from typing import Any

from lockstep_recorder import ending, sites

from . import detours, lacks, link, preload, standing

_MOST_LINES = 60


def run(plan: dict[str, Any], rank: int) -> int:
    from . import generators, hollow

    faulthandler.enable(all_threads=False)
    link.connect(plan["socket"], rank, standing.answer)
    preload.tell_rank(rank, int(os.environ["LOCAL_RANK"]))
    generators.reseed()
    hollow.Mode().__enter__()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    code = 0
    try:
        if plan["module"]:
            runpy._run_module_as_main(plan["script"])  # type: ignore[attr-defined]
        else:
            main.__file__ = os.path.abspath(plan["script"])
            exec(preload.code_of(main.__file__), vars(main))
    except BaseException as error:
        code = _exit_code(error)
        if code:
            link.send({"failure": describe(error, code)})
            sys.last_value = error  # for the recorder
    _finish(main)
    return code


def _exit_code(error: BaseException) -> int:
    return int(ending.describe(error.code, None)["code"]) if isinstance(error, SystemExit) else 1


def _finish(main: types.ModuleType) -> None:
    """Does what Python does at its end, for all that the script has made."""
    threading._shutdown()  # type: ignore[attr-defined]
    link.await_device()
    atexit._run_exitfuncs()
    vars(main).clear()  # which closes the files that it left open
    gc.collect()
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def describe(error: BaseException, code: int) -> dict[str, Any]:
    report = traceback.TracebackException.from_exception(error)
    frames = [f for f in report.stack if sites.role_of(f.filename) != sites.RECORDER]
    place = standing.line_of([(f.filename, f.lineno or 0) for f in reversed(frames)])
    if isinstance(error, SyntaxError) and not place:
        place = f"{error.filename}:{error.lineno}"
    if isinstance(error, SystemExit):
        return {"code": code, "place": place, "error": "" if isinstance(error.code, int) else str(error.code)}
    report.stack[:] = frames
    lines = "".join(report.format()).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["  ..."]
    lack = detours.lack_behind(error) or ("gpu" if lacks.is_of_gpu_library(error) else "")
    return {"code": code, "place": place, "error": detours.summary(error), "traceback": lines, "lacks": lack}
