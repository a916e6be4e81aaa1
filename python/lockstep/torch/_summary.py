"""Reduces an fx graph to its collectives, in lockstep JSON, with keys that mean the same on every rank.

Node names cannot be keys: they count up in each rank's own order.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import or_
from typing import Any, TypedDict

import torch
from torch import fx

from lockstep import _binary
from lockstep._results import Error
from lockstep.torch import _collectives, _nodes
from lockstep.torch._effects import Effects

TAG = "lockstep"
HOW_TO_TAG = 'To name a collective alike on all ranks, trace it inside `with lockstep.torch.tag("name"):`.'

_LISTED_INPUTS = 3
_COUNTED = re.compile(r"^(_param_constant|_tensor_constant|(c_)?lifted_tensor_|primals_|tangents_)\d+$|___stack\d")


class Summary(TypedDict):
    groups: dict[str, list[int]]
    nodes: list[dict[str, Any]]  # in the order that they are written


def summarize(module: fx.GraphModule, effects: Effects) -> Summary:
    for name, child in module.named_children():
        if _collectives.communicates(child):
            raise Error(
                f"the subgraph {name} holds collectives, which lockstep cannot order. Move them out of the "
                "block that it was traced from: a checkpoint, an autograd.Function, a torch.cond or, under "
                "export, a no_grad or autocast."
            )
    _binary.warn(*_collectives.doubts(module.graph))

    ops = {n: _collectives.transfers(n) for n in module.graph.nodes if _collectives.is_collective(n)}
    names = {n: [n.name + (f"[{i}]" if i else "") for i in range(len(ts))] for n, ts in ops.items()}
    keys, forced = _keys(module.graph, effects, ops), _forced(effects, list(ops))
    summary = Summary(groups={}, nodes=[])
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
    named = {node: name for node in graph.nodes if (name := _input_name(node))}
    names = sorted(set(named.values()))
    bit = {name: 1 << i for i, name in enumerate(names)}
    derived: dict[fx.Node, int] = {}
    written: dict[Hashable, int] = defaultdict(int)

    def sources(node: fx.Node) -> int:
        return derived[node] | written[effects.memory(node)]

    origins = {}
    for node in graph.nodes:
        if ops.get(node):
            origins[node] = _spell([[names[i] for i in _bits(sources(n))] for n in ops[node][0].operands])
        if node in named:
            derived[node] = bit[named[node]]
        else:
            derived[node] = reduce(or_, map(sources, node.all_input_nodes), 0)
        for target in effects.writes[node]:
            written[effects.memory(target)] |= derived[node]
    return origins


def _input_name(node: fx.Node) -> str | None:
    """Returns an input's name, unless a tracer made it up by counting, in an order that is each rank's own."""
    if node.op not in ("placeholder", "get_attr") or not _nodes.may_be_tensor(node):
        return None
    name = str(node.meta["grapharg"].source.name if "grapharg" in node.meta else node.target)
    if node.op == "placeholder" and "source_fn_stack" in node.meta and "example_value" in node.meta:
        return None  # the result of an op in an earlier piece of a graph that DDP has split
    # make_fx numbers arguments as the caller lists them, but AOTAutograd as Dynamo met them.
    after_aot = "desc" in node.meta or torch._guards.TracingContext.try_get() is not None
    if after_aot and re.fullmatch(r"arg\d+_\d+", name):
        return None
    return None if _COUNTED.search(name) else name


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
