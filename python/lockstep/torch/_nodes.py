"""Reads fx nodes alike, whether Dynamo, export or make_fx wrote them."""

import operator
import re
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


def graphs(module: torch.nn.Module) -> list[fx.Graph]:
    """Returns a module's graph and its subgraphs."""
    return [m.graph for m in module.modules() if isinstance(getattr(m, "graph", None), fx.Graph)]


def overloads(node: fx.Node) -> list[Any]:
    """Returns the operators that a node may call. Dynamo leaves the overload open."""
    if isinstance(node.target, torch._ops.OpOverload):
        return [node.target]
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return [getattr(node.target, name) for name in node.target.overloads()]
    return []


def op_name(node: fx.Node) -> tuple[str, str]:
    """Returns an operator's namespace and name, or two empty strings."""
    found = overloads(node)
    namespace, _, name = (found[0]._schema.name if found else "").partition("::")
    return namespace, name


def target_name(node: fx.Node) -> str:
    return op_name(node)[1] or str(getattr(node.target, "__name__", node.target))


def arguments(node: fx.Node, overload: Any) -> dict[str, Any]:
    return dict(zip((a.name for a in overload._schema.arguments), node.args, strict=False)) | dict(node.kwargs)


def nodes_in(argument: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.node.map_arg(argument, found.append)
    return found


def example(node: fx.Node) -> Any:
    """Returns the value that the node had when it was traced, or None."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("example_value", node.meta.get("val"))


def tensors(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(example(node)) if isinstance(leaf, torch.Tensor)]


def may_be_tensor(node: fx.Node) -> bool:
    return example(node) is None or bool(tensors(node))


def is_distributed(node: fx.Node) -> bool:
    """Reports whether a node gives a DTensor, whose ops may communicate unseen."""
    return any(hasattr(t, "device_mesh") for t in tensors(node))


def source(node: fx.Node) -> str | None:
    """Returns the innermost line of the user's that made a node, as in "train.py:12 in step"."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return "{}:{} in {}".format(*own[-1]) if own else None


def describe(node: fx.Node) -> str:
    return f"{node.name} ({line})" if (line := source(node)) else str(node.name)
