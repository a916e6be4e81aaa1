"""What each c10d op does, from its arguments. No tensor's values are read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch


class Op(NamedTuple):
    name: str  # as the program knows it
    kind: str
    operand: int  # the argument that holds what this rank contributes or, if it only receives, what it gets
    results: int | None = 0  # the argument that the call writes to


OPS = {
    "allreduce_": Op("all_reduce", "allreduce", 0),
    "allreduce_coalesced_": Op("all_reduce_coalesced", "allreduce", 0),
    "broadcast_": Op("broadcast", "broadcast", 0),
    "reduce_": Op("reduce", "reduce", 0),
    "allgather_": Op("all_gather", "allgather", 1),
    "_allgather_base_": Op("all_gather", "allgather", 1),
    "allgather_coalesced_": Op("all_gather_coalesced", "allgather", 1),
    "allgather_into_tensor_coalesced_": Op("all_gather_coalesced", "allgather", 1),
    "reduce_scatter_": Op("reduce_scatter", "reducescatter", 1),
    "_reduce_scatter_base_": Op("reduce_scatter", "reducescatter", 1),
    "reduce_scatter_tensor_coalesced_": Op("reduce_scatter_coalesced", "reducescatter", 1),
    "gather_": Op("gather", "gather", 1),
    "scatter_": Op("scatter", "scatter", 0),
    "alltoall_": Op("all_to_all", "alltoall", 1),
    "alltoall_base_": Op("all_to_all", "alltoall", 1),
    "barrier": Op("barrier", "barrier", 0, None),
    "monitored_barrier_": Op("monitored_barrier", "barrier", 0, None),
    "send": Op("send", "send", 0, None),
    "recv_": Op("recv", "recv", 0),
    "recv_any_source_": Op("recv", "recv", 0),
}

_REDUCTIONS = {int(op): name.lower() for name, op in torch._C._distributed_c10d.ReduceOp.RedOpType.__members__.items()}
_REDUCTIONS = {number: name.replace("product", "prod") for number, name in _REDUCTIONS.items()}


class What(NamedTuple):
    """All that tells one op from another. It is built for every call, and spelled out once."""

    op: str
    dtype: Any
    shapes: Any  # of the operands
    reduction: int | None = None
    slot: int | None = None  # of the root or the peer
    tag: int = 0
    send: tuple[int, ...] = ()
    recv: tuple[int, ...] = ()


def tensors_in(argument: Any) -> list[Any]:
    if not isinstance(argument, (list, tuple)):
        return [argument]
    return [tensor for item in argument for tensor in tensors_in(item)]


def what(name: str, given: dict[str, Any], args: Any, operands: list[Any], reduction: int | None, tags: bool) -> What:
    """Takes the op's arguments by position and by name. Only some backends heed a transfer's tag."""
    shapes: Any = tuple(t.shape if t.layout is torch.strided else None for t in operands)
    slot = given.get("root_rank", given.get("dst", given.get("src", -1 if name == "recv_any_source_" else None)))
    send: Any = ()
    recv: Any = ()
    if name == "alltoall_base_":
        send, recv = _rows(args[1], given["input_split_sizes"]), _rows(args[0], given["output_split_sizes"])
        if not send and not recv and args[0].numel() == args[1].numel():
            return What(name, operands[0].dtype, shapes)
        members = torch._C._distributed_c10d.ProcessGroup.unbox(given["process_group"]).size()
        send, recv = (c or (t.numel() // members,) * members for c, t in ((send, args[1]), (recv, args[0])))
    elif name == "alltoall_":
        send, recv = _sizes(args[1]), _sizes(args[0])
    elif name == "reduce_scatter_" and len(set(shapes)) > 1:
        send = _sizes(operands)
    elif name in ("allgather_", "gather_") and set(_sizes(tensors_in(args[0]))) - {operands[0].numel()}:
        recv = _sizes(tensors_in(args[0]))
    return What(name, operands[0].dtype, shapes, reduction, slot, given.get("tag", 0) if tags else 0, send, recv)


def _sizes(tensors: list[Any]) -> tuple[int, ...]:
    return tuple(t.numel() for t in tensors)


def _rows(tensor: Any, splits: list[int]) -> tuple[int, ...]:
    width = math.prod(tensor.shape[1:])
    return tuple(rows * width for rows in splits)


def describe(key: Any) -> dict[str, Any]:
    """Returns the fields of an OP record."""
    w = What(*key)
    op, dtype = OPS[w.op], str(w.dtype).rpartition(".")[2]
    fields: dict[str, Any] = {"name": op.name, "kind": op.kind}
    if op.kind != "barrier":
        fields["tensors"] = [{"dtype": dtype, "shape": shape and list(shape)} for shape in w.shapes]
    elif op.name != "barrier":
        fields["attrs"] = op.name
    if w.reduction is not None:
        fields["reduce"] = _REDUCTIONS.get(w.reduction, "")
    if w.slot is not None:
        fields["peer" if op.kind in ("send", "recv") else "root"] = w.slot
    return {**fields, **{name: value for name, value in (("tag", w.tag), ("send", w.send), ("recv", w.recv)) if value}}
