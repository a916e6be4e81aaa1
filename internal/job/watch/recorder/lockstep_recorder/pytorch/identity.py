"""What tells apart calls that look alike: the FSDP module, DDP's bucket, or the program's own line and loop."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from .. import operands, sites
from ..recorder import Recorder
from ..source import Parameter, Way
from ..threads import local
from . import gradients, ops

# Through these parts of PyTorch, a line of the program still stands for one call of its choice.
_THIN = (
    "distributed/distributed_c10d.py", "distributed/c10d_logger.py", "distributed/_functional_collectives",
    "distributed/nn/functional.py", "distributed/tensor/", "distributed/_tensor/", "autograd/function.py",
    "_ops.py", "_compile.py", "_dynamo/", "utils/_contextlib.py",
)  # fmt: skip

# FSDP's functions that communicate for one module: the variable that holds its state, and how that names it.
_FSDP: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "unshard": ("self", lambda state: state._module_fqn if hasattr(state, "_module_fqn") else _flat_name(state)),
    "post_backward": ("self", lambda state: state._module_fqn),
    "_post_backward_hook": ("handle", lambda handle: _flat_name(handle)),
}

_models: list[weakref.ref[Any]] = []  # each DistributedDataParallel, in the order of their making
_buckets: dict[str, int] = {}  # how many each has been seen to use


def _flat_name(handle: Any) -> Any:
    """FSDP 1 keeps no module's name, so the order in which they were wrapped stands for it."""
    state = getattr(getattr(handle, "_fully_sharded_module", None), "__class__", type(None)).__name__
    return None if getattr(handle, "_handle_index", None) is None else f"{state} {handle._handle_index}"


def _within_torch(filename: str) -> str:
    return filename[len(sites.framework_roots[0]) :] if filename.startswith(sites.framework_roots[0]) else ""


def inspect(site: sites.Site, frame: FrameType, op: str) -> None:
    _identify(site, frame, op)
    if local.thread is not None and local.thread.native and not any(f["role"] == sites.USER for f in site.frames):
        site.frames += sites.stack_of(_in_backward())  # a hook's own stack does not show who asked for the pass


def _identify(site: sites.Site, frame: FrameType, op: str) -> None:
    frames = list(sites.frames_from(frame))
    files = [_within_torch(f["file"]) for f in site.frames]
    roles = [f["role"] for f in site.frames]
    first = next((i for i, role in enumerate(roles) if role in (sites.USER, sites.LIBRARY)), len(roles))
    for depth, file in enumerate(files[:first]):
        function = site.code[depth].co_name
        if "fsdp/" in file and function in _FSDP:
            site.operand = _module_probe(frames, depth, *_FSDP[function])
            return
        if file == "nn/parallel/distributed.py" and function == "__init__":
            site.operand = functools.partial(_note_model, sites.variables(frames, depth, "self"))
            return

    # Under Join, a rank that has run out of data stands in for its calls from elsewhere.
    if op not in ops.OPS or "distributed/algorithms/join.py" in files:
        return
    if not all(file.startswith(_THIN) for file in files[:first] if file):
        return
    # Ranks may rightly call backward from different lines, so a hook's stack counts only up to there.
    site.chosen = next((i for i, code in enumerate(site.code) if code.co_name == "_engine_run_backward"), len(roles))
    if first >= site.chosen:
        return
    called = next((code for i, code in enumerate(site.code[:first]) if files[i]), None)  # the innermost of PyTorch's
    functions = [code.co_name for i, code in enumerate(site.code[:first]) if files[i] and code.co_name != "wrapper"]
    text = site.texts.get(first)
    waits = text is not None and not text.may_pass("async_op", 2)
    starts = called is None or functions[-1:] in (["isend"], ["irecv"], ["batch_isend_irecv"])
    site.own = len(functions) <= 2 and all("c10d" in file for file in files[:first] if file) and (starts or not waits)
    if site.own and text is not None:
        site.mentioned = _mentioned_probe(frames[first:], text.mentioned())

    kind = ops.OPS[op].kind
    in_place = kind in ("allreduce", "broadcast", "reduce")
    if kind not in ("send", "recv", "barrier"):
        second = not in_place and "c10d" in "".join(files[first - 1 : first]) and kind not in ("gather", "scatter")
        by_name = [Parameter(name, None, Way()) for name in ("input", "input_tensor", "obj", "object_list")]
        sources = operands.follow(site, frames, [Parameter("tensor", int(second), Way()), *by_name], in_place)
        named = _logged_probe(frames) or gradients.probe(site, frames, sources)
        if named is None:
            operands.add_owner(site, frames)
        else:
            site.operand = named


def _mentioned_probe(frames: list[FrameType], names: list[str]) -> Callable[[], list[Any]]:
    """Takes the frames from that of the program's call outwards."""
    code, read = frames[0].f_code, sites.variables(frames, 0, *names)

    def mentioned() -> list[Any]:
        frame = next((f for f in sites.frames_from(sys._getframe()) if f.f_code is code), None)
        return read(frame) if read and frame else []

    return mentioned


def _logged_probe(frames: list[FrameType]) -> sites.Probe | None:
    """Lightning's `log` keeps each value in an object, which later sums it."""
    for depth, frame in enumerate(frames):
        if frame.f_code.co_filename.endswith("logger_connector/result.py"):
            read = sites.variables(frames, depth, "self")
            if read is not None and _logged_name(read(frames[0])[0]):
                return lambda frame: _logged_name(read(frame)[0])
    return None


def _logged_name(result: Any) -> str | None:
    name = getattr(getattr(result, "__dict__", {}).get("meta"), "name", None)
    return name if isinstance(name, str) else None


def _module_probe(frames: list[FrameType], depth: int, variable: str, name_of: Callable[[Any], Any]) -> sites.Probe:
    read = sites.variables(frames, depth, variable)

    def module(frame: FrameType) -> str | None:
        state = read(frame)[0] if read else None
        name = None if state is None else name_of(state)
        return None if name is None else "FSDP module " + (name or "(root)")

    return module


def _note_model(read: Callable[[FrameType], list[Any]] | None, frame: FrameType) -> None:
    """Takes the place of a probe for the calls of DDP's constructor, which have no identity."""
    model = read(frame)[0] if read else None
    if model is not None and not any(known() is model for known in _models):
        _models.append(weakref.ref(model))


def bucket(tensor: Any) -> str | None:
    """Names the bucket that DDP's reducer is sending. It sends the same tensor in every step."""
    name = tensor.__dict__.get("_lockstep_bucket")
    if name is None and _models:
        parameter = getattr(torch._C._current_autograd_node(), "variable", None)
        if parameter is None or tensor.dim() != 1 or not _from_reducer():
            return None
        for number, known in enumerate(_models, 1):
            model = known()
            if model is not None and any(p is parameter for p in model.parameters()):
                owner = f"DDP model {number}"
                _buckets[owner] = _buckets.get(owner, 0) + 1
                name = tensor._lockstep_bucket = f"buffer {_buckets[owner]} of {owner}"
                break
    return name  # type: ignore[no-any-return]


def _from_reducer() -> bool:
    frames = (f for f in sites.frames_from(sys._getframe()) if sites.role_of(f.f_code.co_filename) != sites.RECORDER)
    caller = next(frames, None)
    return caller is None or caller.f_code.co_name == "_engine_run_backward"


def caller(recorder: Recorder, frame: FrameType | None) -> FrameType | None:
    """Returns the frame that a call is put down to.

    On a GPU, the backward pass runs on a thread of PyTorch's own. Where no hook in Python is running there, the call
    belongs to the thread that asked for the pass.
    """
    if frame is not None or not (local.thread or recorder.thread()).native:
        return frame
    return _in_backward()


def _in_backward() -> FrameType | None:
    tops = sys._current_frames().values()
    return next((top for top in tops if top.f_code.co_name == "_engine_run_backward"), None)
