"""Sends a graph to the binary without its weights, and finds what came back changed.

The plan's edges are not enough to go by: leaving a branch or a function may
take new nodes, or new control outputs.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from lockstep import _binary
from lockstep._results import Error, Plan

# Keys and shapes are the only constants that are read, and a shape has 254 sizes at most.
_INTEGERS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
_LARGEST_KEPT = 4096


@dataclass
class Changes:
    """What a rewrite added to a graph or a function."""

    nodes: list[tf.compat.v1.NodeDef] = field(default_factory=list)
    controls: dict[str, list[str]] = field(default_factory=dict)  # new control inputs of old nodes
    returns: dict[str, str] = field(default_factory=dict)  # a function's new control outputs
    functions: dict[str, "Changes"] = field(default_factory=dict)  # a graph's changed functions


class Request:
    """A graph and its targets, which travel inside it since there may be too many for a command line."""

    def __init__(self, graph_def: tf.compat.v1.GraphDef, targets: Sequence[str]) -> None:
        """Takes over `graph_def`, and empties its constants."""
        self._graph_def = graph_def
        self.library = copy.deepcopy(graph_def.library).function  # with its constants
        graph_def.ClearField("debug_info")
        for nodes in (graph_def.node, *(f.node_def for f in graph_def.library.function)):
            _drop_weights(nodes)
        meta = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
        meta.collection_def["train_op"].node_list.value.extend(targets)
        self.data: bytes = meta.SerializeToString()

    def rewrite(self, flags: Sequence[str]) -> tuple[Plan, Changes]:
        plan, data = _binary.rewrite_bytes(self.data, flags)
        if data == self.data:
            return plan, Changes()
        old, new = self._graph_def, tf.compat.v1.MetaGraphDef.FromString(data).graph_def
        changes = _compare(old.node, new.node)
        for before, after in zip(old.library.function, new.library.function, strict=True):
            if before != after:
                changed = changes.functions[after.signature.name] = _compare(before.node_def, after.node_def)
                changed.returns = {k: v for k, v in sorted(after.control_ret.items()) if k not in before.control_ret}
        return plan, changes


def _drop_weights(nodes: Iterable[tf.compat.v1.NodeDef]) -> None:
    for node in nodes:
        if node.op in ("Const", "HostConst"):
            tensor = node.attr["value"].tensor
            if tensor.dtype not in _INTEGERS or tensor.ByteSize() > _LARGEST_KEPT:
                _keep_type(tensor)


def _keep_type(tensor: Any) -> None:
    if tensor.tensor_shape.dim:  # a scalar may be a predicate, and weighs nothing
        for descriptor, _ in tensor.ListFields():
            if descriptor.name not in ("dtype", "tensor_shape"):
                tensor.ClearField(descriptor.name)


def _compare(old: Sequence[tf.compat.v1.NodeDef], new: Sequence[tf.compat.v1.NodeDef]) -> Changes:
    """Relies on a rewrite only appending: nodes to a body, and control inputs to a node."""
    changes = Changes(nodes=list(new[len(old) :]))
    for before, after in zip(old, new, strict=False):
        if before != after:
            kept, added = after.input[: len(before.input)], after.input[len(before.input) :]
            if (before.name, before.input) != (after.name, kept) or not all(name[0] == "^" for name in added):
                raise Error(f"the rewrite changed {before.name} in a way that this package cannot apply")
            changes.controls[after.name] = [name[1:] for name in added]
    return changes
