"""The kernels of c10d's ops. Each sends what the rank gives over the link, and writes what comes back."""

from __future__ import annotations

import ctypes
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import groups, link, marks, streams, works

_c10d = torch._C._distributed_c10d
_REDUCTIONS = {int(op): name.lower() for name, op in _c10d.ReduceOp.RedOpType.__members__.items()}
_REDUCIBLE = {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"}
_OF_BOOLS = {"sum": "max", "product": "min"}

Tensors = Sequence[Any]


def _size(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def _bytes_of(tensor: Any) -> bytes:
    dense = tensor.detach().resolve_conj().contiguous() if not tensor.is_contiguous() or tensor.is_conj() else tensor
    return ctypes.string_at(dense.data_ptr(), _size(dense))


def _land(outputs: Tensors, result: dict[str, Any], data: bytes) -> None:
    """Writes a result behind autograd's back, as a backend does."""
    at = 0
    with torch._C.DisableTorchFunction():
        for tensor in outputs:
            size, storage = _size(tensor), tensor.untyped_storage()
            piece, at = data[at : at + size], at + size
            if storage.mark & marks.HOLLOW:
                continue
            if result["hollow"]:
                marks.make_up(tensor)
                continue
            dense = tensor if tensor.is_contiguous() else marks.empty(tensor.shape, dtype=tensor.dtype)
            ctypes.memmove(dense.data_ptr(), piece, len(piece))
            if dense is not tensor:
                tensor.data.copy_(dense)
            if result["made_up"]:
                storage.mark |= marks.MADE_UP
            elif size == storage.nbytes():
                storage.mark &= ~marks.MADE_UP


class Call:
    """One rank's part in a call. The tensors that it gives, and those that it takes, count as if joined end to end."""

    def __init__(self, pg: Any, kind: str, operand: Any) -> None:
        self.group = groups.of(_c10d.ProcessGroup.unbox(pg), operand.device.type)
        self.gpu = marks.gpu_of(operand)
        self.members, self.fields = self.group.members, self.group.fields(kind)

    def to(self, peer: int, tag: int = 0) -> Call:
        """Sets the root, or the other end of a transfer. NCCL knows no tags."""
        _require(0 <= peer < self.members, f"invalid rank {peer} for a group of {self.members}")
        self.fields.update(peer=peer, tag=tag if self.group.backend != "nccl" else 0)
        return self

    def is_root(self) -> bool:
        return bool(self.fields["peer"] == self.group.slot)

    def reducing(self, op: Any, tensors: Tensors) -> Call:
        reduction, dtype = _REDUCTIONS[int(op.op())], str(tensors[0].dtype).rpartition(".")[2]
        if dtype == "bool":
            reduction, dtype = _OF_BOOLS.get(reduction, reduction), "uint8"
        self.fields.update(dtype=dtype, reduction=reduction.replace("product", "prod").replace("premul_", ""))
        self.fields["made_up"] = reduction == "premul_sum"  # whose factor is hidden from Python
        self.fields["hollow"] = dtype not in _REDUCIBLE or any(t.dtype != tensors[0].dtype for t in tensors)
        return self

    def start(self, gives: Tensors, takes: Tensors, value: Any, parts: Sequence[int] | None = None) -> Any:
        if self.group.backend == "fake":
            return works.finished(value).boxed()
        for tensor in takes:
            if self.gpu >= 0 and marks.of(tensor) & marks.LOOSE:
                marks.place(tensor, self.gpu)
        fields, mark = self.fields, functools.reduce(lambda mark, tensor: mark | marks.of(tensor), gives, 0)
        fields.update(
            gives=sum(map(_size, gives)), takes=sum(map(_size, takes)), parts=parts,
            hollow=fields.get("hollow") or bool(mark & marks.HOLLOW),
            made_up=fields.get("made_up") or bool(mark & marks.MADE_UP),
            blind=all(marks.of(tensor) & marks.HOLLOW for tensor in takes),
        )  # fmt: skip
        data = b"" if fields["hollow"] else b"".join(map(_bytes_of, gives))
        return works.start(self.group, fields, data, functools.partial(_land, takes), value).boxed()


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _blocks(tensor: Any, members: int) -> Tensors:
    return list(tensor.view(members, tensor.numel() // members))


def _by_member(lists: Sequence[Tensors]) -> Tensors:
    return [tensor for of_member in zip(*lists, strict=True) for tensor in of_member]


def _one_each(tensors: Tensors, call: Call) -> Tensors:
    _require(len(tensors) == call.members, f"expected a list of {call.members} tensors, and got {len(tensors)}")
    return tensors


def _whole_and_part(whole: Any, part: Any, call: Call) -> None:
    _require(whole.dtype == part.dtype, "the output and input tensors must have the same type")
    sizes = f"{whole.numel()} elements are not {call.members} times {part.numel()}"
    _require(whole.numel() == part.numel() * call.members, "the sizes do not fit the group: " + sizes)


def _allreduce(tensors: Tensors, pg: Any, op: Any, *_: Any) -> Any:
    call = Call(pg, "allreduce", tensors[0]).reducing(op, tensors)
    if not tensors[0].is_sparse:
        return call.start(tensors, tensors, tensors)
    dense = [tensor.to_dense() for tensor in tensors]
    work = call.start(dense, dense, tensors)
    works.block(_c10d.Work.unbox(work))
    for tensor, total in zip(tensors, dense, strict=True):
        tensor.copy_(total.to_sparse(tensor.sparse_dim()))
    return work


def _reduce(tensors: Tensors, pg: Any, op: Any, root: int, *_: Any) -> Any:
    call = Call(pg, "reduce", tensors[0]).to(root).reducing(op, tensors)
    return call.start(tensors, tensors if call.is_root() else [], tensors)


def _broadcast(tensors: Tensors, pg: Any, root: int, *_: Any) -> Any:
    call = Call(pg, "broadcast", tensors[0]).to(root)
    return call.start(tensors, [], tensors) if call.is_root() else call.start([], tensors, tensors)


def _allgather(outputs: Sequence[Tensors], inputs: Tensors, pg: Any, *_: Any) -> Any:
    call = Call(pg, "allgather", inputs[0])
    return call.start(inputs, _one_each(outputs[0], call), outputs[0])


def _allgather_lists(outputs: Sequence[Tensors], inputs: Tensors, pg: Any, *_: Any) -> Any:
    call = Call(pg, "allgather", inputs[0])
    takes = [tensor for of_member in _one_each(outputs, call) for tensor in of_member]
    return call.start(inputs, takes, takes)


def _allgather_flat(outputs: Tensors, inputs: Tensors, pg: Any, *_: Any) -> Any:
    call = Call(pg, "allgather", inputs[0])
    for whole, part in zip(outputs, inputs, strict=True):
        _whole_and_part(whole, part, call)
    takes = outputs if len(outputs) == 1 else _by_member([_blocks(whole, call.members) for whole in outputs])
    return call.start(inputs, takes, outputs)


def _reduce_scatter(outputs: Tensors, inputs: Sequence[Tensors], pg: Any, op: Any, *_: Any) -> Any:
    call = Call(pg, "reducescatter", inputs[0][0]).reducing(op, inputs[0])
    return call.start(_one_each(inputs[0], call), outputs, outputs, list(map(_size, inputs[0])))


def _reduce_scatter_flat(outputs: Tensors, inputs: Tensors, pg: Any, op: Any, *_: Any) -> Any:
    call = Call(pg, "reducescatter", inputs[0]).reducing(op, inputs)
    for whole, part in zip(inputs, outputs, strict=True):
        _whole_and_part(whole, part, call)
    gives = inputs if len(inputs) == 1 else _by_member([_blocks(whole.contiguous(), call.members) for whole in inputs])
    return call.start(gives, outputs, outputs, [sum(map(_size, outputs))] * call.members)


def _gather(outputs: Sequence[Tensors], inputs: Tensors, pg: Any, root: int, *_: Any) -> Any:
    call = Call(pg, "gather", inputs[0]).to(root)
    takes = _one_each(outputs[0], call) if call.is_root() else []
    return call.start(inputs, takes, takes)


def _scatter(outputs: Tensors, inputs: Sequence[Tensors], pg: Any, root: int, *_: Any) -> Any:
    call = Call(pg, "scatter", outputs[0]).to(root)
    gives = _one_each(inputs[0], call) if call.is_root() else []
    return call.start(gives, outputs, outputs, list(map(_size, gives)))


def _alltoall(outputs: Tensors, inputs: Tensors, pg: Any, *_: Any) -> Any:
    call = Call(pg, "alltoall", inputs[0])
    return call.start(_one_each(inputs, call), _one_each(outputs, call), outputs, list(map(_size, inputs)))


def _alltoall_flat(output: Any, given: Any, pg: Any, output_rows: list[int], input_rows: list[int], *_: Any) -> Any:
    call = Call(pg, "alltoall", given)
    _split(output, output_rows, call.members)
    return call.start([given], [output], [output], _split(given, input_rows, call.members))


def _split(tensor: Any, rows: list[int], members: int) -> list[int]:
    rows = rows or [len(tensor) // members] * members
    if len(rows) != members or sum(rows) != len(tensor) or min(rows) < 0:
        raise RuntimeError(f"Split sizes don't match total dim 0 size: {len(tensor)} rows for {members} ranks")
    return [count * math.prod(tensor.shape[1:]) * tensor.element_size() for count in rows]


def _barrier(tensor: Any, pg: Any, *_: Any) -> Any:
    return Call(pg, "barrier", tensor).start([], [], [])


def _monitored_barrier(tensor: Any, pg: Any, *_: Any) -> None:
    works.block(_c10d.Work.unbox(_barrier(tensor, pg)))


def _send(tensors: Tensors, pg: Any, peer: int, tag: int) -> Any:
    return Call(pg, "send", tensors[0]).to(peer, tag).start(tensors, [], tensors)


def _recv(tensors: Tensors, pg: Any, peer: int, tag: int) -> Any:
    return Call(pg, "recv", tensors[0]).to(peer, tag).start([], tensors, tensors)


def _recv_from_any(tensors: Tensors, pg: Any, tag: int) -> Any:
    call = Call(pg, "recv", tensors[0])
    if call.group.backend == "nccl":
        raise RuntimeError("ProcessGroupNCCL does not support recvAnysource")
    call.fields.update(peer=-1, tag=tag)
    return call.start([], tensors, tensors)


_KERNELS: dict[str, Callable[..., Any]] = {
    "allreduce_": _allreduce,
    "allreduce_coalesced_": _allreduce,
    "reduce_": _reduce,
    "broadcast_": _broadcast,
    "allgather_": _allgather,
    "allgather_coalesced_": _allgather_lists,
    "_allgather_base_": lambda output, given, *rest: _allgather_flat([output], [given], *rest),
    "allgather_into_tensor_coalesced_": _allgather_flat,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": lambda output, given, *rest: _reduce_scatter_flat([output], [given], *rest),
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_flat,
    "gather_": _gather,
    "scatter_": _scatter,
    "alltoall_": _alltoall,
    "alltoall_base_": _alltoall_flat,
    "barrier": _barrier,
    "monitored_barrier_": _monitored_barrier,
    "send": _send,
    "recv_": _recv,
    "recv_any_source_": _recv_from_any,
}

_library = torch.library.Library("c10d", "IMPL")


def _kernel(name: str) -> Callable[..., Any]:
    overload, start = getattr(torch.ops.c10d, name).default, _KERNELS[name]
    returns_operand = len(overload._schema.returns) == 2

    def kernel(*args: Any) -> Any:
        with torch._C.DisableTorchFunction(), marks.plain():
            work = start(*args)
        return (args[0], work) if returns_operand else work

    def capturing(*args: Any) -> Any:
        if streams.capture is None:
            return kernel(*args)
        return streams.capture.record(overload, args, {}, lambda: kernel(*args))

    return capturing


def _count_step(*_: Any) -> None:
    link.steps += 1


def install() -> None:
    works.install()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that PyTorch's own kernels are replaced
        for name in _KERNELS:
            _library.impl(name, _kernel(name), "CPU")
        _library.impl("allreduce_", _kernel("allreduce_"), "SparseCPU")
    register_optimizer_step_post_hook(_count_step)
