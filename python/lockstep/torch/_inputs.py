"""Names a graph's inputs alike on every rank, or not at all.

Tracers number many inputs in the order that they meet them, which is the very thing that ranks may differ in.
"""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from lockstep.torch import _nodes

_COUNTED = re.compile(
    r"^(_param_constant|_tensor_constant|(c_)?lifted_tensor_|primals_|tangents_)\d+$"
    r"|___stack\d"
    r"|\blist\(|\bdict\.keys\("  # Dynamo's place in a set, or in a dict whose keys are objects
)
_LITERALS = (str, int, float, bytes, type(None))


def names(graph: fx.Graph) -> dict[fx.Node, str]:
    found = {n: _name(n) for n in graph.nodes if n.op in ("placeholder", "get_attr")} | _dict_entries(graph)
    return {node: name for node, name in found.items() if name and _nodes.may_be_tensor(node)}


def _name(node: fx.Node) -> str | None:
    name = str(node.meta["grapharg"].source.name if "grapharg" in node.meta else node.target)
    if node.op == "placeholder" and "source_fn_stack" in node.meta and "example_value" in node.meta:
        return None  # the result of an op in an earlier piece of a graph that DDP has split
    # make_fx numbers arguments as the caller lists them, but AOTAutograd as Dynamo met them.
    after_aot = "desc" in node.meta or torch._guards.TracingContext.try_get() is not None
    if after_aot and re.fullmatch(r"arg\d+_\d+", name):
        return None
    return None if _COUNTED.search(name) else name


def _dict_entries(graph: fx.Graph) -> dict[fx.Node, str | None]:
    """Names the arguments that lie in dicts by their keys, where make_fx numbers them as they were inserted."""
    info = getattr(graph._codegen, "pytree_info", None)
    placeholders = graph.find_nodes(op="placeholder")
    if info is None or info.in_spec.num_leaves != len(placeholders):
        return {}
    found: dict[fx.Node, str | None] = {}
    for node, path in zip(placeholders, _paths(info.in_spec), strict=True):
        if any(in_dict for in_dict, _ in path):
            literal = all(_is_literal(key) for _, key in path)
            found[node] = "args" + "".join(f"[{key!r}]" for _, key in path) if literal else None
    return found


def _paths(spec: Any) -> Iterator[tuple[tuple[bool, object], ...]]:
    """Yields the way to each leaf. A step is a key or an index, after whether it is a key."""
    if spec.is_leaf():
        yield ()
        return
    in_dict = spec.type in (dict, OrderedDict, defaultdict, fx.immutable_collections.immutable_dict)
    keys = spec.context[1] if spec.type is defaultdict else spec.context if in_dict else range(spec.num_children)
    for key, child in zip(keys, spec.children(), strict=True):
        yield from (((in_dict, key), *rest) for rest in _paths(child))


def _is_literal(key: object) -> bool:
    return all(map(_is_literal, key)) if isinstance(key, tuple) else isinstance(key, _LITERALS)
