"""Describes an fx graph's collectives in lockstep JSON, with the few more fields that `serialize fx` reads."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, TypedDict

import torch.distributed as dist
from torch import fx

from lockstep._results import Error
from lockstep.torch import _collectives, _nodes, _operands, _unseen
from lockstep.torch._collectives import Transfer
from lockstep.torch._effects import Effects

TAG = "lockstep"
_SIZES = ("shape", "send_counts", "recv_counts")


class _Rank(TypedDict):
    rank: int
    nodes: list[dict[str, Any]]  # in the order that they are written


class Summary(TypedDict):
    lockstep: int
    groups: dict[str, list[int]]
    ranks: list[_Rank]  # only this one


def summarize(module: fx.GraphModule, effects: Effects) -> tuple[Summary, dict[str, Transfer]]:
    """Returns the summary, and what each of its nodes stands for."""
    for name, child in module.named_children():
        if _collectives.communicates(child):
            raise Error(
                f"the subgraph {name} holds collectives, which lockstep cannot order. Move them out of the "
                "block that it was traced from: a checkpoint, an autograd.Function, a torch.cond or, under "
                "export, a no_grad or autocast."
            )

    graph = module.graph
    ops = {n: _collectives.transfers(n) for n in graph.nodes if _collectives.is_collective(n)}
    # The first transfer of a batch has the name of its fx node.
    names = {n: [n.name + (f"[{i}]" if i else "") for i in range(len(ts))] for n, ts in ops.items()}
    listed = [node for node in ops if ops[node]]
    inputs, after = _nearest(_fed_by(graph, effects, listed), listed), _nearest(_forced(effects, listed), listed)
    operands, opaque = _operands.identities(graph, effects, ops), _unseen.places(graph)
    nodes, described = [], {}
    for node in listed:
        tag = node.meta.get("custom", {}).get(TAG)
        shared = {
            "inputs": [name for earlier in inputs[node] for name in names[earlier]],
            "after": [name for earlier in after[node] for name in names[earlier]],
            "operand": operands.get(node),
            "source": _nodes.source(node),
            "tagged": None if tag is None else str(tag),
            "opaque": opaque[node.name],
        }
        for name, transfer in zip(names[node], ops[node], strict=True):
            nodes.append({"name": name, **transfer.fields, **shared})
            described[name] = transfer
    groups = {t.fields["group"]: t.members for t in described.values() if t.members}
    rank = dist.get_rank() if dist.is_initialized() else 0
    return Summary(lockstep=1, groups=groups, ranks=[_Rank(rank=rank, nodes=nodes)]), described


def rearrange(summary: Summary, order: Sequence[fx.Node]) -> None:
    """Lists a summary's nodes as the graph's are now written."""
    place = {node.name: i for i, node in enumerate(order)}
    summary["ranks"][0]["nodes"].sort(key=lambda node: place[node.get("batch", node["name"])])


def outline(summary: Summary) -> object:
    """Returns what is equal for two summaries that differ in nothing but their sizes."""
    return summary["groups"], [node | dict.fromkeys(_SIZES) for node in summary["ranks"][0]["nodes"]]


# Below, a set of collectives is an int with a bit for each.


def _fed_by(graph: fx.Graph, effects: Effects, ops: list[fx.Node]) -> dict[fx.Node, int]:
    """Returns the collectives that surely feed each node. Aliases do not count: two views may not overlap."""
    bit = {node: 1 << i for i, node in enumerate(ops)}
    fed_by: dict[fx.Node, int] = {}
    holds: dict[fx.Node, int] = {}
    for node in graph.nodes:
        fed_by[node] = _union(holds[n] for n in node.all_input_nodes)
        holds[node] = fed_by[node] | bit.get(node, 0)
        for target in effects.writes[node]:
            holds[target] |= holds[node]
    return fed_by


def _forced(effects: Effects, ops: list[fx.Node]) -> dict[fx.Node, int]:
    """Returns the collectives that each node must follow."""
    bit = {node: 1 << i for i, node in enumerate(ops)}
    forced: dict[fx.Node, int] = {}
    for node, after in effects.after.items():
        forced[node] = _union(forced[n] | bit.get(n, 0) for n in after)
    return forced


def _nearest(before: Mapping[fx.Node, int], ops: list[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """Keeps, of the collectives before each one, those that are not before another of them."""
    nearest: dict[fx.Node, list[fx.Node]] = {node: [] for node in ops}
    for node in ops:
        earlier = before[node]
        while earlier:
            latest = earlier.bit_length() - 1
            nearest[node].append(ops[latest])
            earlier &= ~(before[ops[latest]] | 1 << latest)
    return nearest


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
