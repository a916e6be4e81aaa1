"""Recognizes PyTorch's communicating operators, and reads their signatures."""

import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import fx

from lockstep._results import Error
from lockstep.torch import _nodes

NAMESPACES = ("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_WAITS = ("wait_tensor", "wait_tensors", "_wrap_tensor_autograd")
_LOCAL = (*_WAITS, "check_for_nan", "mesh_get_process_group")

# By an operator's name less its underscores; the first prefix that fits counts.
_KINDS = {
    "allreduce": "allreduce",
    "allgather": "allgather",
    "reducescatter": "reducescatter",
    "alltoall": "alltoall",
    "sharddimalltoall": "alltoall",
    "gather": "gather",
    "scatter": "scatter",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "barrier": "barrier",
    "monitoredbarrier": "barrier",
    "isend": "send",
    "send": "send",
    "irecv": "recv",
    "recv": "recv",
}
_OPERANDS = ("input", "inputs", "input_tensor", "input_tensors", "input_list", "tensor", "tensors", "self", "shard")
_REDUCTIONS: dict[int, str] = {int(op): name.lower() for name, op in dist.ReduceOp.RedOpType.__members__.items()}


class Transfer(NamedTuple):
    """One collective, send or receive. A node has one, unless it is a batch."""

    fields: dict[str, Any]  # as lockstep JSON has them
    members: list[int]
    operands: list[fx.Node]  # those whose origin should be equal too
    sized: list[fx.Node]  # those whose shapes are in the fields


def is_collective(node: fx.Node) -> bool:
    namespace, name = _nodes.op_name(node)
    return namespace in NAMESPACES and name not in _LOCAL


def completes_in_place(node: fx.Node) -> bool:
    """Reports whether a node fills in, or holds, its arguments, though its schema may not say so."""
    namespace, name = _nodes.op_name(node)
    return namespace == "c10d" or (namespace in NAMESPACES and name in (*_WAITS, "isend", "irecv", "batch_p2p_ops"))


def communicates(module: torch.nn.Module) -> bool:
    return any(is_collective(node) for graph in _nodes.graphs(module) for node in graph.nodes)


def transfers(node: fx.Node) -> list[Transfer]:
    _, name = _nodes.op_name(node)
    args = _nodes.arguments(node, _nodes.overloads(node)[0])
    group, members = _group(node, args)
    if name == "batch_p2p_ops":
        listed = zip(args["op_list"], args["peer_list"], args["tag_list"], args["tensors"], strict=True)
        return [
            _point_to_point(node, {"op": op.removeprefix("i"), "group": group, "batch": node.name}, members, *rest)
            for op, *rest in listed
        ]
    kind = next((k for prefix, k in _KINDS.items() if name.replace("_", "").startswith(prefix)), None)
    if kind is None:
        raise Error(f"{_nodes.describe(node)}: lockstep does not know the collective {node.target}")
    fields: dict[str, Any] = {"op": kind, "group": group}
    # Only the root of a scatter has inputs.
    operand = args["output_tensors"] if name == "scatter_" else next(args[a] for a in _OPERANDS if a in args)
    if kind in ("send", "recv"):
        return [_point_to_point(node, fields, members, args.get("dst", args.get("src")), args["tag"], operand)]

    operands = [] if kind == "barrier" else _nodes.nodes_in(operand)
    if reduction := args.get("reduce_op", args.get("reduceOp")):
        fields["reduce"] = _reduction(reduction)
    if (root := args.get("src", args.get("root_rank"))) is not None:
        fields["root"] = _global_rank(node, members, root)
    if kind == "alltoall":  # its ranks may each send a different amount
        fields |= _types(operands, shaped=False) | _splits(args, operand, members)
        return [Transfer(fields, members, operands, [])]
    return [Transfer(fields | _types(operands), members, operands, operands)]


def _point_to_point(
    node: fx.Node, fields: dict[str, Any], members: list[int], peer: Any, tag: int, operand: Any
) -> Transfer:
    if not dist.is_initialized():
        raise Error(f"{_nodes.describe(node)}: sends and receives can be ordered only once the process group is up")
    sized = _nodes.nodes_in(operand)
    ends = {"peer": _global_rank(node, members, peer), "tag": tag if isinstance(tag, int) else None}
    return Transfer(fields | ends | _types(sized), members, [], sized)


def _group(node: fx.Node, args: dict[str, Any]) -> tuple[str, list[int]]:
    """Returns a group's name and its members, which the graph does not hold."""
    group = args.get("group_name", args.get("process_group"))
    if isinstance(group, fx.Node):
        group = _nodes.example(group)
        group = getattr(group, "real_obj", group)
    if isinstance(group, torch.ScriptObject):
        group = dist.ProcessGroup.unbox(group)
    if isinstance(group, str):
        if not dist.is_initialized():
            return group, []
        try:
            group = dist.distributed_c10d._resolve_process_group(group)
        except RuntimeError:
            raise Error(f"{_nodes.describe(node)}: this rank has no process group named {group!r}") from None
    if not isinstance(group, dist.ProcessGroup):
        raise Error(f"{_nodes.describe(node)}: the graph does not show which process group {node.target} uses")
    members = dist.get_process_group_ranks(group)
    # The groups that one split makes may share a name.
    whole = len(members) == dist.get_world_size()
    return group.group_name if whole else f"{group.group_name}@{min(members)}", members


def _global_rank(node: fx.Node, members: list[int], rank: Any) -> int:
    if not isinstance(rank, int) or rank < 0 or (members and rank >= len(members)):
        raise Error(f"{_nodes.describe(node)}: its root or peer, {rank}, is not a fixed rank of its group")
    return members[rank] if members else rank


def _reduction(value: Any) -> str:
    if not isinstance(value, fx.Node):
        return str(value).lower()
    boxed = _nodes.example(value)
    return _REDUCTIONS[getattr(boxed, "real_obj", boxed).op()]


def _types(operands: list[fx.Node], *, shaped: bool = True) -> dict[str, Any]:
    """Returns the fields for the type and shape of a collective's tensors."""
    types = [_type(operand, shaped=shaped) for operand in operands]
    return types[0] if len(types) == 1 else {"tensors": types}


def _type(node: fx.Node, *, shaped: bool) -> dict[str, Any]:
    for t in _nodes.tensors(node):
        shape = [size if isinstance(size, int) else None for size in t.shape]
        return {"dtype": str(t.dtype).removeprefix("torch."), "shape": shape if shaped else None}
    return {}


def _splits(args: dict[str, Any], operand: Any, members: list[int]) -> dict[str, Any]:
    """Returns an all-to-all's counts, where they are constants. PyTorch counts rows, in the order of `members`."""
    fields = {}
    for field, rows, tensor in (
        ("send_counts", args.get("input_split_sizes"), operand),
        ("recv_counts", args.get("output_split_sizes"), args.get("output", operand)),
    ):
        shape = _type(tensor, shaped=True).get("shape") if isinstance(tensor, fx.Node) else None
        if shape and None not in shape[1:] and members and isinstance(rows, list | tuple) and len(rows) == len(members):
            by_rank, row = dict(zip(members, rows, strict=True)), math.prod(shape[1:])
            fields[field] = [n * row if isinstance(n := by_rank[rank], int) else None for rank in sorted(members)]
    return fields
