"""Finds the places in an fx graph that may communicate without showing it."""

import inspect
from collections import Counter

import torch
from torch import fx

from lockstep.torch import _collectives, _nodes

_LOCAL_NAMESPACES = ("aten", "prims", "profiler", "quantized", "quantized_decomposed", *_collectives.NAMESPACES)
_LOCAL_PACKAGES = ("torch", "builtins", "operator", "_operator", "math", "numpy", "lockstep")
# Dynamo's own functions that call the user's: for an autograd.Function under allow_in_graph, and for nonstrict_trace.
_STAND_INS = ("trampoline", "flat_apply")

# Where a collective stands among such calls: for each callee, how many come before it, and how many in all.
Place = dict[str, list[int]]


def doubts(module: fx.GraphModule) -> list[str]:
    nodes = [node for graph in _nodes.graphs(module) for node in graph.nodes]
    opaque = {_callee(node) for node in nodes if _is_opaque(node)}
    found = []
    if any(map(_nodes.is_distributed, nodes)):
        found.append("the collectives that DTensor ops issue are not in the graph")
    if opaque:
        found.append(f"any collectives inside {', '.join(sorted(opaque))} are not in the graph")
    return [f"{what}, so lockstep cannot order or check them" for what in found]


def places(graph: fx.Graph) -> dict[str, Place]:
    """Returns the place of each collective, which no move changes: nothing crosses these calls."""
    seen = Counter[str]()
    before = {}
    for node in graph.nodes:
        if _collectives.is_collective(node):
            before[node.name] = seen.copy()
        seen.update(_hiders(node))
    return {name: {callee: [counts[callee], seen[callee]] for callee in seen} for name, counts in before.items()}


def _hiders(node: fx.Node) -> list[str]:
    if node.op == "get_attr" and isinstance(body := _nodes.example(node), fx.GraphModule):
        return [callee for inner in body.graph.nodes for callee in _hiders(inner)]
    if _is_opaque(node):
        return [_callee(node)]
    return [f"DTensor's {_callee(node)}"] if node.op.startswith("call_") and _nodes.is_distributed(node) else []


def _is_opaque(node: fx.Node) -> bool:
    if node.op == "call_module":
        called = node.graph.owning_module.get_submodule(node.target)
        return not (isinstance(called, fx.GraphModule) or type(called).__module__.startswith("torch.export."))
    if node.op != "call_function" or inspect.ismethoddescriptor(node.target):
        return False
    if namespace := _nodes.op_name(node)[0]:
        return namespace not in _LOCAL_NAMESPACES
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return not any(isinstance(_nodes.example(n), fx.GraphModule) for n in node.all_input_nodes)
    home = getattr(node.target, "__module__", None) or ""
    if home.startswith("torch.distributed."):
        return not home.startswith("torch.distributed.tensor.")
    return home.partition(".")[0] not in _LOCAL_PACKAGES or _callee(node).startswith(_STAND_INS)


def _callee(node: fx.Node) -> str:
    namespace, name = _nodes.op_name(node)
    return f"{namespace}::{name}" if namespace else _nodes.target_name(node)
