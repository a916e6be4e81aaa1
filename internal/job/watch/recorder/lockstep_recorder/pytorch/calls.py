"""The hooks that see each call.

Every call passes the dispatcher as a c10d op, whether Python, C++ or compiled code makes it, so a kernel for each op
records it. A wrapper around each method of ProcessGroup adds what only Python's callers have: the Work that they will
wait for.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from types import CodeType
from typing import Any

import torch

from ..recorder import FAILED, FINISHED, REFUSED, Call, Holder, Recorder
from . import identity, ops
from .groups import Groups, Lane
from .works import Works

_C = torch._C
ProcessGroup = _C._distributed_c10d.ProcessGroup
_ReduceOp = _C._distributed_c10d.ReduceOp
_DEFAULT_MILLISECONDS = _C._distributed_c10d._DEFAULT_PG_TIMEOUT.total_seconds() * 1000

_METHODS = """
    allreduce allreduce_coalesced broadcast reduce gather scatter barrier send recv recv_anysource
    allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced
    all_gather_single all_gather_single_coalesced alltoall alltoall_base all_to_all_single
    reduce_scatter _reduce_scatter_base reduce_scatter_tensor_coalesced
    reduce_scatter_single reduce_scatter_single_coalesced
""".split()  # noqa: SIM905


class _Local(threading.local):
    arguments: Any = None  # of the method of ProcessGroup that this thread is in
    issued: Any = None  # the call that the kernel recorded for it, and its tensors


_local = _Local()


def _opaque(wrapper: Any, original: Any) -> Any:
    """Makes a wrapper pass for the original. torch.compile breaks its graph at either."""
    functools.update_wrapper(wrapper, original, ("__name__", "__doc__"), ())
    wrapper._torchdynamo_disable = True
    return wrapper


class Hooks:
    def __init__(self, holder: Holder, groups: Groups, works: Works) -> None:
        self._holder, self._groups, self._works = holder, groups, works
        self._library = torch.library.Library("c10d", "IMPL")
        # No other op is slowed by a kernel at this key, and it is reached on every thread and in every mode.
        self._below = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)
        for name in ops.OPS:
            if hasattr(torch.ops.c10d, name):
                self._library.impl(name, self._kernel(name), "BackendSelect", with_keyset=True)
        for name in _METHODS:
            if hasattr(ProcessGroup, name):
                original = getattr(ProcessGroup, name)
                wrapper = self._method(original)
                wrapper = self._direct(wrapper) if name == "allreduce" else wrapper
                setattr(ProcessGroup, name, _opaque(wrapper, original))
        self._hook_batches()

    def _kernel(self, name: str) -> Any:
        overload = getattr(torch.ops.c10d, name).default
        names = [argument.name for argument in overload._schema.arguments]
        redispatch, holder, below = overload._handle.redispatch_boxed, self._holder, self._below

        def kernel(keys: Any, *args: Any) -> Any:
            recorder, call = holder.recorder, None
            if recorder is not None:
                try:
                    call = self._issue(recorder, name, dict(zip(names, args)), args)
                except Exception as error:
                    holder.give_up(error)
            if call is None:
                return redispatch(keys & below, *args)
            blocks, from_python = name == "monitored_barrier_", _local.arguments is not None
            arguments, _local.arguments = _local.arguments, None  # a backend may make calls of its own
            try:
                result = redispatch(keys & below, *args)
            except BaseException as error:
                self._works.end(call, FAILED if blocks or _is_failure(error) else REFUSED)
                raise
            finally:
                _local.arguments = arguments
            if blocks:
                self._works.end(call, FINISHED)
            elif not from_python:
                self._works.hold(call, result[-1] if isinstance(result, tuple) else result)
            return result

        return kernel

    def _issue(self, recorder: Recorder, name: str, given: dict[str, Any], args: Any) -> Call | None:
        op = ops.OPS[name]
        operands = ops.tensors_in(args[op.operand])
        if not operands or operands[0].is_meta or isinstance(operands[0], torch._subclasses.FakeTensor):
            return None  # a compiler is tracing the call
        pg = ProcessGroup.unbox(given["process_group"])
        lane = self._groups.lane(pg, operands[0].device)
        if lane is None:
            return None
        self._works.poll(recorder)
        group, frame = lane.group, sys._getframe(2) if sys._getframe(1).f_back else None
        what = ops.what(name, given, args, operands, _reduction(given.get("reduce_op")), not group.streamed)
        bucket = identity.bucket(operands[0]) if name == "allreduce_" else None
        call = recorder.issue(identity.caller(recorder, frame), group, what, ops.describe, bucket, _stream(operands[0]))
        if name == "monitored_barrier_":
            # A program that sets a limit of its own may well go on after it.
            recorder.wait(call, bounded=given["timeout"] != _DEFAULT_MILLISECONDS)
        elif _local.arguments is not None:
            sends = op.results is None or (op.kind == "broadcast" and what.slot == pg.rank())
            kind = "recv_any" if name == "recv_any_source_" else op.kind
            _local.issued = call, [] if sends else ops.tensors_in(args[op.results or 0]), operands, kind
        return call

    def _method(self, original: Any) -> Any:
        def method(pg: Any, *args: Any, **kwargs: Any) -> Any:
            outer = _local.arguments, _local.issued
            _local.arguments, _local.issued = (*args, *kwargs.values()), None
            try:
                work, issued = original(pg, *args, **kwargs), _local.issued
            finally:
                _local.arguments, _local.issued = outer
            if issued is not None:
                self._works.adopt(work, *issued)
            return work

        return method

    def _direct(self, method: Any) -> Any:
        """A kernel in Python costs more than all the rest of the recorder. Programs make small all-reduces by the
        thousand, so where the dispatcher would do nothing but pass one to the backend, this does so itself."""
        holder, works, lanes = self._holder, self._works, self._groups.lanes
        keys_of, included = _C._dispatch_keys, _C._dispatch_tls_local_include_set
        profiling = _C._autograd._profiler_enabled
        tracked = getattr(_C._distributed_c10d, "_allow_inflight_collective_as_graph_input", bool)
        no_lanes: dict[str, Lane | None] = {}
        options = _C._distributed_c10d.AllreduceOptions
        usual = _C.DispatchKeySet(_C.DispatchKey.BackendSelect) | _C.DispatchKeySet(_C.DispatchKey.ADInplaceOrView)
        plain = {device: _plain_keys(device.upper()) for device in ("cpu", "cuda")}
        # Where its options tell that this function is going to wait, it also takes None for a call that has finished.
        all_reduce = _code_of("all_reduce") if hasattr(options, "asyncOp") else None

        def allreduce(pg: Any, *args: Any, **kwargs: Any) -> Any:
            recorder = holder.recorder
            if recorder is None or len(args) != 2 or type(args[1]) is not options or type(args[0]) is not list:
                return method(pg, *args, **kwargs)
            tensors, opts = args
            tensor = tensors[0] if len(tensors) == 1 else None
            if tensor is None or type(tensor) is not torch.Tensor or tensor.requires_grad:
                return method(pg, *args, **kwargs)
            device = "cpu" if tensor.is_cpu else "cuda"
            lane = lanes.get(id(pg), no_lanes).get(device)
            if lane is None or lane.backend is None or kwargs or profiling() or tracked():
                return method(pg, *args, **kwargs)
            if not (keys_of(tensor) == plain[device] and included() == usual):
                return method(pg, *args)
            try:
                what = "allreduce_", tensor.dtype, (tensor.shape,), hash(opts.reduceOp)
                frame, stream = sys._getframe(1), device == "cuda" and _stream(tensor)
                call = recorder.issue(frame, lane.group, what, ops.describe, None, stream)
            except Exception as error:
                holder.give_up(error)
                return method(pg, *args)
            try:
                work = lane.backend.allreduce(tensors, opts)
            except BaseException as error:
                works.end(call, FAILED if _is_failure(error) else REFUSED)
                raise
            if frame.f_code is all_reduce and not (lane.group.streamed or opts.asyncOp):
                return works.finish(work, call)
            works.adopt(work, call, tensors, tensors, "allreduce")
            return work

        return allreduce

    def _hook_batches(self) -> None:
        c10d, holder = torch.distributed.distributed_c10d, self._holder
        check, start, end = c10d._check_p2p_op_list, ProcessGroup._start_coalescing, ProcessGroup._end_coalescing

        def open_batch(size: int) -> None:
            if holder.recorder is not None:
                thread = holder.recorder.thread()
                thread.batch, thread.batched = size, []

        def checking(transfers: Any) -> None:  # the first thing that batch_isend_irecv does
            check(transfers)
            open_batch(len(transfers))

        def starting(pg: Any, *args: Any, **kwargs: Any) -> None:
            start(pg, *args, **kwargs)
            open_batch(-1)

        def ending(pg: Any, *args: Any, **kwargs: Any) -> Any:
            calls = holder.recorder.thread().batched if holder.recorder is not None else []
            open_batch(0)
            if calls:  # only now does the backend launch them, and perhaps connect to their peers
                calls[-1].thread.waiting = calls[-1]
            try:
                work = end(pg, *args, **kwargs)
            finally:
                if calls:
                    calls[-1].thread.waiting = None
            if calls:
                calls[-1].others = calls[:-1]
                self._works.adopt(work, calls[-1], [], [], "")
            return work

        c10d._check_p2p_op_list = _opaque(checking, check)
        ProcessGroup._start_coalescing, ProcessGroup._end_coalescing = _opaque(starting, start), _opaque(ending, end)


def _code_of(name: str) -> CodeType | None:
    """Returns the code of one of PyTorch's functions, unless the program has put its own in that place."""
    c10d = torch.distributed.distributed_c10d
    code = getattr(inspect.unwrap(getattr(c10d, name)), "__code__", None)
    return code if code is not None and code.co_filename == c10d.__file__ else None


def _plain_keys(device: str) -> Any:
    """Returns the dispatch keys of a dense tensor that nothing wraps."""
    names = device, "ADInplaceOrView", "Autograd" + device, "Autocast" + device
    return functools.reduce(lambda a, b: a | b, (_C.DispatchKeySet(getattr(_C.DispatchKey, name)) for name in names))


def _stream(tensor: Any) -> int:
    return int(_C._cuda_getCurrentRawStream(tensor.get_device())) if tensor.is_cuda else 0


def _reduction(boxed: Any) -> int | None:
    if boxed is None:
        return None
    for argument in _local.arguments or ():
        op = getattr(argument, "reduceOp", argument)
        if isinstance(op, (_ReduceOp, _ReduceOp.RedOpType)):
            return hash(op)
    return int(boxed.op()) if boxed._has_method("op") else None  # older versions hide it from Python


def _is_failure(error: BaseException) -> bool:
    """Tells an error of the network or of a peer from a backend's refusal of the arguments."""
    return not isinstance(error, Exception) or isinstance(error, _C._DistError) or "onnection" in str(error)
