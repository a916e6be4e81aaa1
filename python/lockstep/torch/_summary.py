"""Reduces an fx graph to its collectives, in lockstep JSON, with keys that mean the same on every rank.

Node names cannot be keys: they count up in each rank's own order.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import or_
from typing import Any, TypedDict

from torch import fx

from lockstep._results import Error
from lockstep.torch import _collectives, _inputs, _nodes, _unseen
from lockstep.torch._effects import Effects

TAG = "lockstep"
HOW_TO_TAG = 'To name a collective alike on all ranks, trace it inside `with lockstep.torch.tag("name"):`.'

_LISTED_INPUTS = 3
_JOINS = ("cat", "concat", "concatenate", "stack", "hstack", "vstack", "flatten_dense_tensors")
_KEEP_LAYOUT = (
    *("mul", "imul", "div", "truediv", "itruediv", "clone", "detach", "contiguous"),
    *("view", "reshape", "flatten", "to", "to_copy", "float", "double", "half", "bfloat16"),
)


class Summary(TypedDict):
    groups: dict[str, list[int]]
    nodes: list[dict[str, Any]]  # in the order that they are written
    places: dict[str, _unseen.Place]  # by fx node


def summarize(module: fx.GraphModule, effects: Effects) -> Summary:
    for name, child in module.named_children():
        if _collectives.communicates(child):
            raise Error(
                f"the subgraph {name} holds collectives, which lockstep cannot order. Move them out of the "
                "block that it was traced from: a checkpoint, an autograd.Function, a torch.cond or, under "
                "export, a no_grad or autocast."
            )

    ops = {n: _collectives.transfers(n) for n in module.graph.nodes if _collectives.is_collective(n)}
    names = {n: [n.name + (f"[{i}]" if i else "") for i in range(len(ts))] for n, ts in ops.items()}
    keys, forced = _keys(module.graph, effects, ops), _forced(effects, list(ops))
    summary = Summary(groups={}, nodes=[], places=_unseen.places(module.graph))
    for node, transfers in ops.items():
        after = [name for earlier in forced[node] for name in names[earlier]]
        for name, key, transfer in zip(names[node], keys[node], transfers, strict=True):
            summary["groups"][transfer.fields["group"]] = transfer.members
            summary["nodes"].append({"name": name, "key": key, "after": after, **transfer.fields})
    return summary


def node_name(name: str) -> str:
    """Returns the fx node of a summary's node, several of which stand for one batch."""
    return name.partition("[")[0]


def _keys(
    graph: fx.Graph, effects: Effects, ops: dict[fx.Node, list[_collectives.Transfer]]
) -> dict[fx.Node, list[str]]:
    origins, fed_by = _origins(graph, effects, ops), _fed_by(graph, effects, list(ops))
    keys: dict[fx.Node, list[str]] = defaultdict(list)
    alike: dict[tuple[str, str], int] = defaultdict(int)
    owners: dict[tuple[str, str], fx.Node] = {}
    for i, (node, transfers) in enumerate(ops.items()):
        tag = node.meta.get("custom", {}).get(TAG)
        for transfer in transfers:
            group, key = transfer.fields["group"], transfer.signature
            if tag is not None:
                key += f" tagged {tag}"
            elif transfer.operands:
                key += f" of {origins[node]}"
            # Of those alike, one that is computed from another is the later on every rank.
            repeats = (fed_by[node] & alike[group, key]).bit_count()
            alike[group, key] |= 1 << i
            key += f" #{repeats + 1}" if repeats else ""
            if (group, key) in owners:
                raise Error(
                    f"{_nodes.describe(owners[group, key])} and {_nodes.describe(node)} cannot be told apart: "
                    f'both are "{key}" in group {group}. {HOW_TO_TAG}'
                )
            owners[group, key] = node
            keys[node].append(key)
    return keys


# Below, a set of inputs or of collectives is an int with a bit for each.


def _origins(graph: fx.Graph, effects: Effects, ops: dict[fx.Node, list[_collectives.Transfer]]) -> dict[fx.Node, str]:
    """Says which named inputs each collective's operands derive from, by data or by writes to their memory."""
    named = _inputs.names(graph)
    names = sorted(set(named.values()))
    bit = {name: 1 << i for i, name in enumerate(names)}
    derived: dict[fx.Node, int] = {}
    written: dict[Hashable, int] = defaultdict(int)

    def sources(node: fx.Node) -> int:
        return derived[node] | written[effects.memory(node)]

    def listed(operand: fx.Node, elementwise: bool) -> list[str]:
        parts = _parts(operand) if elementwise else [operand]
        return list(dict.fromkeys(names[i] for part in (*parts, operand) for i in _bits(sources(part))))

    origins = {}
    for node in graph.nodes:
        if ops.get(node):
            # A gather or an all-to-all passes data on as it is, so each rank may lay it out in its own way.
            elementwise = ops[node][0].fields["op"] not in ("allgather", "alltoall")
            origins[node] = _spell([listed(n, elementwise) for n in ops[node][0].operands])
        if node in named:
            derived[node] = bit[named[node]]
        else:
            derived[node] = reduce(or_, map(sources, node.all_input_nodes), 0)
        for target in effects.writes[node]:
            written[effects.memory(target)] |= derived[node]
    return origins


def _parts(operand: fx.Node) -> Iterator[fx.Node]:
    """Yields the tensors that were joined to make a bucket, in order, or else the operand alone."""
    pending, seen = [operand], set()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        name = _nodes.target_name(node).strip("_") if node.op.startswith("call_") else ""
        first = _nodes.nodes_in(node.args[:1] or node.kwargs.get("tensors"))
        if first and (name in _JOINS or name in _KEEP_LAYOUT):
            pending += reversed(first)
        else:
            yield node


def _spell(operands: list[list[str]]) -> str:
    text = "; ".join(", ".join(names) or "no named input" for names in operands)
    names = [name for names in operands for name in names]
    if len(names) <= _LISTED_INPUTS:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{', '.join(names[:_LISTED_INPUTS])} and {len(names) - _LISTED_INPUTS} more ({digest})"


def _fed_by(graph: fx.Graph, effects: Effects, ops: list[fx.Node]) -> dict[fx.Node, int]:
    """Returns the collectives that surely feed each node. Aliases do not count: two views may not overlap."""
    bit = {node: 1 << i for i, node in enumerate(ops)}
    fed_by: dict[fx.Node, int] = {}
    holds: dict[fx.Node, int] = {}
    for node in graph.nodes:
        fed_by[node] = reduce(or_, (holds[n] for n in node.all_input_nodes), 0)
        holds[node] = fed_by[node] | bit.get(node, 0)
        for target in effects.writes[node]:
            holds[target] |= holds[node]
    return fed_by


def _forced(effects: Effects, ops: list[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """Returns the nearest collectives that each collective must follow."""
    bit = {node: 1 << i for i, node in enumerate(ops)}
    reach: dict[fx.Node, int] = {}
    nearest: dict[fx.Node, list[fx.Node]] = {node: [] for node in ops}
    for node, after in effects.after.items():
        earlier = reduce(or_, (reach[n] for n in after), 0)
        reach[node] = earlier | bit.get(node, 0)
        while earlier and node in bit:
            nearest[node].append(latest := ops[earlier.bit_length() - 1])
            earlier &= ~reach[latest]
    return nearest


def _bits(mask: int) -> Iterator[int]:
    return (i for i, digit in enumerate(reversed(f"{mask:b}")) if digit == "1")
