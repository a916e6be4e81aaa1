"""Runs the script in a process that has just been forked, and tells how it failed."""

from __future__ import annotations

import atexit
import contextlib
import errno
import faulthandler
import gc
import os
import re
import runpy
import socket
import sys
import threading
import traceback
import types
from typing import Any

from lockstep_recorder import ending, sites

from . import link, preload, standing

# What goes wrong only because there is no GPU.
_NEEDS_GPU = re.compile(
    r"with arguments from the '(CPU|Meta)' backend|not compiled with CUDA|not linked with support for cuda"
    r"|CUDA_HOME|libcuda|libnccl|libnvidia|NVML|nvcc|nvidia-smi|NVIDIA driver|active drivers|no CUDA-capable"
    r"|(must|to) be (a |on )?(CUDA|GPU)|is_cuda\(\)|cpu tensor\?|dummy base class|ATen_cuda|not recognized: cuda"
    r"|'torch\._C[\w.]*' has no attribute '_\w*(cuda|nccl|scatter|gather|broadcast)",
    re.IGNORECASE,
)
_GPU_LIBRARIES = {
    "apex", "bitsandbytes", "causal_conv1d", "cuda", "cupy", "deep_ep", "deep_gemm", "flash_attn", "flashinfer",
    "liger_kernel", "mamba_ssm", "nvidia", "pycuda", "pynvml", "transformer_engine", "triton", "xformers",
}  # fmt: skip
_MOST_LINES = 60


class CannotRehearse(RuntimeError):
    """The script does something that is right on a cluster, and that a rehearsal cannot follow."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        give_up(self, "support")


def give_up(error: Exception, lacks: str) -> None:
    """Tells of an error that a cluster would not raise. The script may catch it, and skip what it would do there."""
    place = standing.line_at(sys._getframe())
    link.send({"failure": {"code": 1, "place": place, "error": _summary(error), "traceback": [], "lacks": lacks}})


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0].rstrip(": ")[:300]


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
            with open(main.__file__, "rb") as file:
                exec(compile(file.read(), main.__file__, "exec"), vars(main))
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
    return {"code": code, "place": place, "error": _summary(error), "traceback": lines, "lacks": _lacks(error)}


def _lacks(error: BaseException | None) -> str:
    """Says what the script lacked that it would have had on a cluster, if anything."""
    for _ in range(16):  # of the errors that led to this one
        if error is None:
            break
        modules = {str(f.f_globals.get("__name__")) for f, _ in traceback.walk_tb(error.__traceback__)}
        modules.add(str(getattr(error, "name", "")) if isinstance(error, ImportError) else "")
        number = getattr(error, "errno", None)
        if isinstance(error, CannotRehearse):
            return "support"
        if _NEEDS_GPU.search(str(error)) or {name.partition(".")[0] for name in modules} & _GPU_LIBRARIES:
            return "gpu"
        if isinstance(error, socket.gaierror) or number == errno.ENETUNREACH or "Offline" in type(error).__name__:
            return "network"
        if number in (errno.EROFS, errno.EOVERFLOW, errno.EXDEV):
            return "writes"
        error = error.__cause__ or error.__context__
    return ""
