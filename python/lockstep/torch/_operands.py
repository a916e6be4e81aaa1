"""Names what each collective moves, by the graph's inputs that it derives from."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import reduce
from operator import or_

from torch import fx

from lockstep.torch import _inputs, _nodes
from lockstep.torch._collectives import Transfer
from lockstep.torch._effects import Effects

_LISTED_INPUTS = 3
_JOINS = ("cat", "concat", "concatenate", "stack", "hstack", "vstack", "flatten_dense_tensors")
_KEEP_LAYOUT = (
    *("mul", "imul", "div", "truediv", "itruediv", "clone", "detach", "contiguous"),
    *("view", "reshape", "flatten", "to", "to_copy", "float", "double", "half", "bfloat16"),
)


def identities(graph: fx.Graph, effects: Effects, ops: dict[fx.Node, list[Transfer]]) -> dict[fx.Node, str]:
    """Says which named inputs each collective's operands derive from, by data or by writes to their memory."""
    # A set of inputs is an int with a bit for each.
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
        if ops.get(node) and ops[node][0].operands:
            # A gather or an all-to-all passes data on as it is, so each rank may lay it out in its own way.
            elementwise = ops[node][0].fields["op"] not in ("allgather", "alltoall", "gather", "scatter")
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


def _bits(mask: int) -> Iterator[int]:
    return (i for i, digit in enumerate(reversed(f"{mask:b}")) if digit == "1")
